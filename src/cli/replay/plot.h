/* Offered and admitted traffic as an SVG picture that also stands alone. */
#pragma once

#include <stdio.h>

#include "cli/replay/timeline.h"

struct plot_panel {
	const char *title;
	size_t offered, admitted; /* series */
};

/* One below the other, on the same time axis. */
void plot_panels(FILE *out, const struct timeline *timeline, const struct plot_panel *panels, size_t count);
