#include "cli/replay/timeline.h"

#include <glib.h>

#include "penstock/limit.h"
#include "util/macros.h"

void timeline_init(struct timeline *timeline, size_t series_count)
{
	*timeline = (struct timeline){ .bin_ns = PENSTOCK_MILLISECOND, .series_count = series_count };
	timeline->series = g_malloc0_n(series_count, sizeof *timeline->series);
}

void timeline_destroy(struct timeline *timeline)
{
	g_free(timeline->series);
}

/* Each width is a multiple of the one before, so bins merge exactly. */
static int64_t next_width(int64_t bin_ns)
{
	static const int64_t widths_ms[] = { 5,       10,      50,       100,      500,     1000,
		                             5000,    10000,   30000,    60000,    300000,  600000,
		                             1800000, 3600000, 10800000, 21600000, 86400000 };
	for (size_t index = 0; index < LENGTH_OF(widths_ms); index++)
		if (widths_ms[index] * PENSTOCK_MILLISECOND > bin_ns)
			return widths_ms[index] * PENSTOCK_MILLISECOND;
	return 2 * bin_ns;
}

static void widen(struct timeline *timeline)
{
	const int64_t bin_ns = next_width(timeline->bin_ns);
	const size_t factor = (size_t)(bin_ns / timeline->bin_ns);
	const size_t lead = (size_t)(timeline->start_ns % bin_ns / timeline->bin_ns);
	for (size_t series = 0; series < timeline->series_count; series++) {
		uint64_t *bins = timeline->series[series];
		for (size_t index = 0; index < timeline->bins_used; index++) {
			const uint64_t count = bins[index];
			bins[index] = 0;
			bins[(lead + index) / factor] += count;
		}
	}
	timeline->bins_used = (lead + timeline->bins_used - 1) / factor + 1;
	timeline->start_ns -= timeline->start_ns % bin_ns;
	timeline->bin_ns = bin_ns;
}

void timeline_count(struct timeline *timeline, size_t series, int64_t time_ns)
{
	if (!timeline->bins_used)
		timeline->start_ns = time_ns - time_ns % timeline->bin_ns;
	while (time_ns - timeline->start_ns >= TIMELINE_BINS * timeline->bin_ns)
		widen(timeline);
	const size_t index = (size_t)((time_ns - timeline->start_ns) / timeline->bin_ns);
	timeline->series[series][index]++;
	timeline->bins_used = MAX(timeline->bins_used, index + 1);
}
