/* Draws offered and admitted traffic as an SVG picture, which is valid both inside HTML and as a file of its own. */
#pragma once

#include <stdio.h>

#include "cli/replay/timeline.h"

struct plot_panel {
	const char *title;
	size_t offered, admitted; /* indexes of the timeline's series */
};

/* Draws the panels one below the other, on the same time axis. */
void plot_panels(FILE *out, const struct timeline *timeline, const struct plot_panel *panels, size_t count);
