/* Collects the lines of an access log that could not be parsed or decided. */
#pragma once

#include <stdint.h>

#define DAMAGED_LINES_LISTED_MAX 100

struct damaged_lines {
	uint64_t count;
	struct damaged_line {
		uint64_t number;
		char cause[160];
	} listed[DAMAGED_LINES_LISTED_MAX];
};

void damaged_lines_add(struct damaged_lines *damaged, uint64_t line, const char *cause);

/* List them on stderr. */
void damaged_lines_report(struct damaged_lines *damaged, const char *file_name);
