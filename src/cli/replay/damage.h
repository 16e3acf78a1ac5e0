/* The lines of an access log that could not be decided. */
#pragma once

#include <stdint.h>

#define DAMAGE_LISTED_MAX 100

struct damage {
	uint64_t count;
	struct damaged_line {
		uint64_t number;
		char cause[160];
	} listed[DAMAGE_LISTED_MAX];
};

void damage_add(struct damage *damage, uint64_t line, const char *cause);

/* List them on stderr. */
void damage_report(struct damage *damage, const char *file_name);
