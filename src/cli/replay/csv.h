/* Parses CSV with a header, as RFC 4180 has it and as spreadsheets write it. */
#pragma once

#include "cli/replay/input.h"
#include "cli/replay/record.h"

#define CSV_COLUMNS_MAX RECORD_VALUES_MAX

/* A cell is an offset and not a pointer, since a row moves when a line break inside quotes extends it. */
struct csv_cell {
	size_t start, length;
};

struct csv {
	const struct traffic_fields *known;
	char separator;
	size_t column_count;
	size_t named_count;             /* a separator at the end of the header adds a column with no name */
	size_t fields[CSV_COLUMNS_MAX]; /* of each column */
	struct csv_cell cells[CSV_COLUMNS_MAX];
	char problem[160];
};

/* Split the row that starts on `line`, which grows by any more lines that it spans; with a NULL `input` it may span
 * none. Its bytes are rewritten. Returns: NULL, or a phrase that says what is wrong. */
const char *csv_split(struct line_reader *input, struct input_line *line, char separator,
                      struct csv_cell cells[CSV_COLUMNS_MAX], size_t *count);

/* Take the line as the header, if commas, semicolons, tabs or bars split it into names of which one is `time`. */
bool csv_read_header(struct csv *csv, const struct traffic_fields *fields, struct input_line line);

/* Read the row that starts on `line`, and any more lines that it spans. An empty cell gives an empty value.
 * Returns: NULL, or a phrase that says what is wrong. A row with nothing in it leaves the record with no values. */
const char *csv_parse(struct csv *csv, struct line_reader *input, const struct input_line *line,
                      struct traffic_record *record);
