/* A progress bar on stderr. It is drawn only on a terminal, and only once a run has taken a moment. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress_bar {
	bool wanted;
	bool drawn;
	int64_t next_draw_ns;
};

/* printing: results are written during the run, which a bar must not be mixed into. */
void progress_start(struct progress_bar *progress, bool printing);

/* part: from 0 to 1, or negative if unknown. */
void progress_show(struct progress_bar *progress, double part, uint64_t lines);
void progress_clear(struct progress_bar *progress);
