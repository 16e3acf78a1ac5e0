#include "cli/replay/damaged_lines.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/common/errors.h"

void damaged_lines_add(struct damaged_lines *damaged, uint64_t line, const char *cause)
{
	if (damaged->count++ >= DAMAGED_LINES_LISTED_MAX)
		return;
	struct damaged_line *entry = &damaged->listed[damaged->count - 1];
	entry->number = line;
	snprintf(entry->cause, sizeof entry->cause, "%s", cause);
}

static int compare_numbers(const void *left, const void *right)
{
	const struct damaged_line *a = left, *b = right;
	return (a->number > b->number) - (a->number < b->number);
}

void damaged_lines_report(struct damaged_lines *damaged, const char *file_name)
{
	const size_t listed =
	        damaged->count < DAMAGED_LINES_LISTED_MAX ? (size_t)damaged->count : DAMAGED_LINES_LISTED_MAX;
	qsort(damaged->listed, listed, sizeof *damaged->listed, compare_numbers);
	for (size_t i = 0; i < listed; i++)
		print_error("%s: line %" PRIu64 " is damaged and was skipped: %s", file_name, damaged->listed[i].number,
		            damaged->listed[i].cause);
	if (damaged->count > listed)
		print_error("%s: %" PRIu64 " more damaged lines were skipped", file_name, damaged->count - listed);
}
