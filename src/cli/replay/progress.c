#include "cli/replay/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/clock.h"

#define BAR_CELLS 24
#define REDRAW_NS (100 * PENSTOCK_MILLISECOND)
#define CLEAR_LINE "\r\033[K"

/* A pipe counts, since it often ends in a pager or a filter. */
static bool stdout_may_reach_terminal(void)
{
	struct stat out;
	return isatty(STDOUT_FILENO) || fstat(STDOUT_FILENO, &out) || S_ISFIFO(out.st_mode);
}

void progress_start(struct progress_bar *progress, bool printing)
{
	*progress = (struct progress_bar){
		.wanted = isatty(STDERR_FILENO) && !(printing && stdout_may_reach_terminal()),
		.next_draw_ns = system_monotonic_ns() + REDRAW_NS,
	};
}

void progress_show(struct progress_bar *progress, double part, uint64_t lines)
{
	if (!progress->wanted || system_monotonic_ns() < progress->next_draw_ns)
		return;
	progress->next_draw_ns = system_monotonic_ns() + REDRAW_NS;
	progress->drawn = true;
	if (part < 0) {
		fprintf(stderr, CLEAR_LINE "%" PRIu64 " lines", lines);
		return;
	}
	char bar[BAR_CELLS + 1] = { 0 };
	memset(bar, '#', (size_t)(part * BAR_CELLS));
	fprintf(stderr, CLEAR_LINE "[%-*s] %3d%%  %" PRIu64 " lines", BAR_CELLS, bar, (int)(part * 100), lines);
}

void progress_clear(struct progress_bar *progress)
{
	if (progress->drawn)
		fputs(CLEAR_LINE, stderr);
	progress->drawn = false;
}
