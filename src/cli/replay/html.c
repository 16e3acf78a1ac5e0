#include "cli/replay/html.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>
#include <stdio.h>

#include "cli/common/errors.h"
#include "cli/common/format.h"
#include "rules/config/algorithm_names.h"

#define PLOTTED_RULES_MAX (TIMELINE_PLOTS_MAX - 1)
#define OFFERED_COLOUR "#cfd6df"
#define ADMITTED_COLOUR "#1769aa"

enum {
	WIDTH = 900,
	LEFT = 70,
	PLOT_WIDTH = 790,
	LEGEND_HEIGHT = 30,
	TITLE_HEIGHT = 28,
	PLOT_HEIGHT = 100,
	PANEL_HEIGHT = TITLE_HEIGHT + PLOT_HEIGHT + 28,
	TIME_LABELS = 6,
};

static const char page_start[] =
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
        "<meta name=\"viewport\" content=\"width=device-width\">\n<title>Penstock replay</title>\n"
        "<style>body{font-family:sans-serif;color:#223;max-width:900px;margin:2em auto;padding:0 1em}"
        "pre{background:#f3f5f8;padding:1em;overflow-x:auto}</style>\n<h1>Penstock replay</h1>\n";

/* A shadow rule's plot shows what it would have let through. */
void html_count(struct timeline *timeline, int64_t time_ns, const struct penstock_answer *answer)
{
	const bool admitted = answer->verdict == PENSTOCK_ALLOW;
	timeline_count(timeline, 0, time_ns, admitted, answer->wait_ns);
	for (const struct penstock_outcome *outcome = answer->outcomes;
	     outcome < answer->outcomes + answer->outcome_count; outcome++)
		if (outcome->rule->index < PLOTTED_RULES_MAX)
			timeline_count(timeline, 1 + outcome->rule->index, time_ns,
			               admitted && outcome->decision.verdict == PENSTOCK_ALLOW,
			               MAX(answer->wait_ns, outcome->decision.wait_ns));
}

static double x_of(const struct timeline *timeline, size_t bin)
{
	return LEFT + PLOT_WIDTH * (double)bin / (double)MAX(timeline->bins_used, 1);
}

static uint64_t highest(const struct timeline *timeline, const uint64_t *bins)
{
	uint64_t most = 1;
	for (size_t bin = 0; bin < timeline->bins_used; bin++)
		most = MAX(most, bins[bin]);
	return most;
}

/* A bin with any traffic is at least one pixel high, however large the peak is. */
static void draw_series(FILE *out, const struct timeline *timeline, const uint64_t *bins, uint64_t top,
                        const char *colour)
{
	fprintf(out, "<path fill=\"%s\" d=\"M%d %d", colour, LEFT, PLOT_HEIGHT);
	for (size_t bin = 0; bin < timeline->bins_used; bin++) {
		const uint64_t *count = &bins[bin];
		if (bin + 1 < timeline->bins_used && count[0] == count[1])
			continue;
		const double height = *count ? MAX(PLOT_HEIGHT * (double)*count / (double)top, 1) : 0;
		fprintf(out, "V%.1fH%.1f", PLOT_HEIGHT - height, x_of(timeline, bin + 1));
	}
	fprintf(out, "V%dZ\"/>\n", PLOT_HEIGHT);
}

static void draw_time_axis(FILE *out, const struct timeline *timeline)
{
	const int64_t span_ns = (int64_t)timeline->bins_used * timeline->bin_ns;
	const char *format = span_ns > PENSTOCK_DAY ? "%Y-%m-%d %H:%M" : "%H:%M:%S";
	size_t step = timeline->bins_used / TIME_LABELS + 1;
	step += step > 5 ? (10 - step % 10) % 10 : 0;
	for (size_t bin = 0; bin <= timeline->bins_used; bin += step) {
		const int64_t time_ns = timeline->start_ns + (int64_t)bin * timeline->bin_ns;
		fprintf(out, "<path stroke=\"#778\" d=\"M%.1f %dv4\"/>", x_of(timeline, bin), PLOT_HEIGHT);
		fprintf(out, "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%s", x_of(timeline, bin),
		        PLOT_HEIGHT + 17, utc_text(time_ns / PENSTOCK_SECOND, format).text);
		if (timeline->bin_ns < PENSTOCK_SECOND)
			fprintf(out, ".%03" PRId64, time_ns % PENSTOCK_SECOND / PENSTOCK_MILLISECOND);
		fputs("</text>\n", out);
	}
}

static void draw_plot(FILE *out, const struct timeline *timeline, const struct plot *plot, const char *name,
                      size_t position)
{
	const uint64_t top = MAX(highest(timeline, plot->offered), highest(timeline, plot->admitted));
	g_autofree char *title = g_markup_escape_text(name, -1);
	fprintf(out, "<g transform=\"translate(0 %zu)\">\n", LEGEND_HEIGHT + position * PANEL_HEIGHT + TITLE_HEIGHT);
	fprintf(out, "<text x=\"%d\" y=\"-8\" font-size=\"14\" font-weight=\"bold\">%s</text>\n", LEFT, title);
	draw_series(out, timeline, plot->offered, top, OFFERED_COLOUR);
	draw_series(out, timeline, plot->admitted, top, ADMITTED_COLOUR);
	fprintf(out, "<path fill=\"none\" stroke=\"#778\" d=\"M%d 0h4V%dh%d\"/>\n", LEFT - 4, PLOT_HEIGHT, PLOT_WIDTH);
	fprintf(out, "<text x=\"%d\" y=\"4\" text-anchor=\"end\">%" PRIu64 "</text>\n", LEFT - 8, top);
	fprintf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">0</text>\n", LEFT - 8, PLOT_HEIGHT + 4);
	draw_time_axis(out, timeline);
	fputs("</g>\n", out);
}

static void draw_legend(FILE *out, int64_t bin_ns)
{
	static const char key[] =
	        "<rect x=\"%d\" y=\"10\" width=\"12\" height=\"12\" fill=\"%s\"/><text x=\"%d\" y=\"20\">%s</text>\n";
	fprintf(out, key, LEFT, OFFERED_COLOUR, LEFT + 18, "offered");
	fprintf(out, key, LEFT + 90, ADMITTED_COLOUR, LEFT + 108, "admitted, when it went ahead");
	static const char *const units[] = { " d", " h", " min", " s", " ms", NULL, " ns" };
	fprintf(out, "<text x=\"%d\" y=\"20\" text-anchor=\"end\">requests per %s; times in UTC</text>\n",
	        LEFT + PLOT_WIDTH, duration_text(bin_ns, units).text);
}

/* Draws `count` plots from the one at `first`, one below the other, as an SVG picture that is also valid as a file of
 * its own. */
static void draw_plots(FILE *out, const struct timeline *timeline, size_t first, const char *const *names, size_t count)
{
	fprintf(out,
	        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 %d %zu\" font-family=\"sans-serif\" "
	        "font-size=\"12\" fill=\"#223\" role=\"img\">\n<title>Offered and admitted requests over time</title>\n"
	        "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
	        WIDTH, LEGEND_HEIGHT + count * PANEL_HEIGHT);
	draw_legend(out, timeline->bin_ns);
	for (size_t index = 0; index < count; index++)
		draw_plot(out, timeline, &timeline->plots[first + index], names[index], index);
	fputs("</svg>\n", out);
}

static void write_page(FILE *out, const struct html_report *report)
{
	g_autofree char *escaped = g_markup_escape_text(report->summary, -1);
	fputs(page_start, out);
	draw_plots(out, report->traffic, 0, (const char *[]){ "All traffic" }, 1);
	fprintf(out, "<pre>%s</pre>\n", escaped);
	if (report->algorithms) {
		fputs("<h2>The four algorithms</h2>\n", out);
		draw_plots(out, report->algorithms, 0, ps_algorithm_names, ALGORITHM_COUNT);
	}
	const char *names[PLOTTED_RULES_MAX];
	const size_t plotted = MIN(penstock_rules_count(report->rules), PLOTTED_RULES_MAX);
	for (size_t index = 0; index < plotted; index++)
		names[index] = penstock_rules_at(report->rules, index)->name;
	if (plotted < penstock_rules_count(report->rules))
		fprintf(out, "<h2>The first %d rules</h2>\n", PLOTTED_RULES_MAX);
	else
		fputs("<h2>By rule</h2>\n", out);
	draw_plots(out, report->traffic, 1, names, plotted);
	fputs("</html>\n", out);
}

int html_write(const struct html_report *report, const char *path)
{
	FILE *out = fopen(path, "w");
	if (out) {
		write_page(out, report);
		const bool failed = ferror(out);
		if (fclose(out) == 0 && !failed)
			return EXIT_OK;
	}
	print_error("cannot write %s: %s", path, strerror(errno));
	return EXIT_FAILED;
}
