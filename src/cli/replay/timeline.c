#include "cli/replay/timeline.h"

#include <glib.h>

#include "penstock/limit.h"
#include "util/macros.h"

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

/* Makes one bin of each `factor`. The first new bin starts `lead` old ones before the first old bin. */
static void merge_bins(uint64_t *bins, size_t used, size_t lead, size_t factor)
{
	for (size_t index = 0; index < used; index++) {
		const uint64_t count = bins[index];
		bins[index] = 0;
		bins[(lead + index) / factor] += count;
	}
}

static void widen(struct timeline *timeline)
{
	const int64_t bin_ns = next_width(timeline->bin_ns);
	const size_t factor = (size_t)(bin_ns / timeline->bin_ns);
	const size_t lead = (size_t)(timeline->start_ns % bin_ns / timeline->bin_ns);
	for (size_t plot = 0; plot < timeline->plots_used; plot++) {
		merge_bins(timeline->plots[plot].offered, timeline->bins_used, lead, factor);
		merge_bins(timeline->plots[plot].admitted, timeline->bins_used, lead, factor);
	}
	timeline->bins_used = (lead + timeline->bins_used - 1) / factor + 1;
	timeline->start_ns -= timeline->start_ns % bin_ns;
	timeline->bin_ns = bin_ns;
}

static void count_in(struct timeline *timeline, uint64_t *bins, int64_t time_ns)
{
	if (!timeline->bins_used)
		timeline->start_ns = time_ns - time_ns % timeline->bin_ns;
	while (time_ns - timeline->start_ns >= TIMELINE_BINS * timeline->bin_ns)
		widen(timeline);
	const size_t index = (size_t)((time_ns - timeline->start_ns) / timeline->bin_ns);
	bins[index]++;
	timeline->bins_used = MAX(timeline->bins_used, index + 1);
}

void timeline_count(struct timeline *timeline, size_t plot, int64_t time_ns, bool admitted, int64_t wait_ns)
{
	timeline->plots_used = MAX(timeline->plots_used, plot + 1);
	count_in(timeline, timeline->plots[plot].offered, time_ns);
	if (admitted)
		count_in(timeline, timeline->plots[plot].admitted, time_ns + wait_ns);
}
