#include "cli/replay/html.h"

#include <errno.h>
#include <glib.h>

#include "cli/common/errors.h"

static const char page_start[] =
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
        "<meta name=\"viewport\" content=\"width=device-width\">\n<title>Penstock replay</title>\n"
        "<style>body{font-family:sans-serif;color:#223;max-width:900px;margin:2em auto;padding:0 1em}"
        "pre{background:#f3f5f8;padding:1em;overflow-x:auto}</style>\n<h1>Penstock replay</h1>\n";

static size_t plotted_rules(const struct html_report *report)
{
	return MIN(penstock_rules_count(report->rules), HTML_PLOTTED_RULES_MAX);
}

void html_report_init(struct html_report *report, const struct penstock_rules *rules)
{
	report->rules = rules;
	timeline_init(&report->timeline, 2 * (1 + plotted_rules(report)));
}

void html_report_destroy(struct html_report *report)
{
	timeline_destroy(&report->timeline);
}

static void count(struct html_report *report, size_t panel, int64_t time_ns, bool admitted, int64_t wait_ns)
{
	timeline_count(&report->timeline, 2 * panel, time_ns);
	if (admitted)
		timeline_count(&report->timeline, 2 * panel + 1, time_ns + wait_ns);
}

/* A shadow rule's plot shows what it would have let through. */
void html_report_add(struct html_report *report, int64_t time_ns, const struct penstock_answer *answer)
{
	const bool admitted = answer->verdict == PENSTOCK_ALLOW;
	count(report, 0, time_ns, admitted, answer->wait_ns);
	for (const struct penstock_outcome *outcome = answer->outcomes;
	     outcome < answer->outcomes + answer->outcome_count; outcome++)
		if (outcome->rule->index < HTML_PLOTTED_RULES_MAX)
			count(report, 1 + outcome->rule->index, time_ns,
			      admitted && outcome->decision.verdict == PENSTOCK_ALLOW,
			      MAX(answer->wait_ns, outcome->decision.wait_ns));
}

static void write_page(FILE *out, const struct html_report *report, const char *summary,
                       const struct comparison *comparison)
{
	g_autofree char *escaped = g_markup_escape_text(summary, -1);
	fputs(page_start, out);
	plot_panels(out, &report->timeline, &(struct plot_panel){ "All traffic", 0, 1 }, 1);
	fprintf(out, "<pre>%s</pre>\n", escaped);
	if (comparison) {
		fputs("<h2>The four algorithms</h2>\n", out);
		comparison_plot(out, comparison);
	}
	struct plot_panel panels[HTML_PLOTTED_RULES_MAX];
	for (size_t index = 0; index < plotted_rules(report); index++)
		panels[index] = (struct plot_panel){ penstock_rules_at(report->rules, index)->name, 2 * index + 2,
			                             2 * index + 3 };
	if (plotted_rules(report) < penstock_rules_count(report->rules))
		fprintf(out, "<h2>The first %d rules</h2>\n", HTML_PLOTTED_RULES_MAX);
	else
		fputs("<h2>By rule</h2>\n", out);
	plot_panels(out, &report->timeline, panels, plotted_rules(report));
	fputs("</html>\n", out);
}

int html_report_write(const struct html_report *report, const char *summary, const struct comparison *comparison,
                      const char *path)
{
	FILE *out = fopen(path, "w");
	if (out) {
		write_page(out, report, summary, comparison);
		const bool failed = ferror(out);
		if (fclose(out) == 0 && !failed)
			return EXIT_OK;
	}
	print_error("cannot write %s: %s", path, strerror(errno));
	return EXIT_FAILED;
}
