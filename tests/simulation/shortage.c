#include "simulation/shortage.h"

#include <stdio.h>

#include "simulation/memory.h"

static size_t allocations, first_failing;
static bool is_running, lasts, has_failed_one, is_over;

static bool fails(void)
{
	const size_t number = allocations++;
	const bool does_fail = !is_over && (lasts ? number >= first_failing : number == first_failing);
	has_failed_one |= does_fail;
	return does_fail;
}

int shortage_report_failure(void **state)
{
	(void)state;
	if (is_running && has_failed_one)
		printf("Allocation %zu had failed%s.\n", first_failing, lasts ? ", and those after it" : "");
	is_running = false;
	shortage_pause();
	return 0;
}

void shortage_reported(const char *step)
{
	if (!has_failed_one || is_over)
		fail_msg("this failed with memory to spare: %s", step);
	is_over = true;
}

void shortage_end(void)
{
	is_over |= has_failed_one;
}

void shortage_pause(void)
{
	memory_fails = NULL;
}

void shortage_resume(void)
{
	memory_fails = fails;
}

static void run_story(void (*story)(void), size_t failing, bool is_lasting)
{
	allocations = 0;
	first_failing = failing;
	lasts = is_lasting;
	has_failed_one = is_over = false;
	shortage_resume();
	is_running = true;
	story();
	is_running = false;
	shortage_pause();
}

size_t fail_each_allocation(void (*story)(void))
{
	run_story(story, SIZE_MAX, false);
	const size_t count = allocations;
	for (size_t failing = 0; failing < count; failing++) {
		run_story(story, failing, false);
		run_story(story, failing, true);
	}
	return count;
}
