/* The main function of a program that runs seeds and checks their histories.
 *
 * Usage: PROGRAM [FIRST_SEED COUNT | SEED]
 * A seed alone also prints its whole history. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct simulation {
	uint64_t usual_seeds;
	void (*make_plan)(void);
	bool (*check)(void);
	bool (*summarize)(void); /* prints what was checked, and returns whether every check applied at least once */
};

int seeds_main(int count, char **arguments, struct simulation simulation);
