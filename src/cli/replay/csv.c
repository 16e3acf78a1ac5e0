#include "cli/replay/csv.h"

#include <stdio.h>
#include <stdlib.h>

struct csv_row {
	struct line_reader *input; /* NULL if the row may not go on to the next line */
	struct input_line line;
	size_t at;
	char separator;
};

static bool is_padding(const struct csv_row *row, size_t at)
{
	const char c = row->line.bytes[at];
	return c == ' ' || (c == '\t' && row->separator != '\t');
}

static void skip_padding(struct csv_row *row)
{
	while (row->at < row->line.length && is_padding(row, row->at))
		row->at++;
}

static bool next_is(const struct csv_row *row, char expected)
{
	return row->at < row->line.length && row->line.bytes[row->at] == expected;
}

static void read_plain(struct csv_row *row, struct csv_cell *cell)
{
	const char *separator = memchr(row->line.bytes + row->at, row->separator, row->line.length - row->at);
	cell->start = row->at;
	row->at = separator ? (size_t)(separator - row->line.bytes) : row->line.length;
	cell->length = row->at - cell->start;
	while (cell->length && is_padding(row, cell->start + cell->length - 1))
		cell->length--;
}

/* Doubled quotes are made single in place. */
static const char *read_quoted(struct csv_row *row, struct csv_cell *cell)
{
	*cell = (struct csv_cell){ .start = ++row->at };
	for (;;) {
		char *bytes = row->line.bytes;
		const char *quote = memchr(bytes + row->at, '"', row->line.length - row->at);
		const size_t end = quote ? (size_t)(quote - bytes) : row->line.length;
		memmove(bytes + cell->start + cell->length, bytes + row->at, end - row->at);
		cell->length += end - row->at;
		row->at = end;
		if (!quote) {
			const enum input_status status = row->input ? input_extend(row->input, &row->line) : INPUT_END;
			if (status != INPUT_LINE)
				return status == INPUT_TOO_LONG ? "a quote is not closed within 1 MiB"
				                                : "a quote is never closed";
			continue;
		}
		row->at++;
		if (!next_is(row, '"'))
			break;
		row->at++;
		bytes[cell->start + cell->length++] = '"';
	}
	skip_padding(row);
	if (row->at < row->line.length && !next_is(row, row->separator))
		return "text follows a closing quote; write a quote inside quotes as \"\"";
	return NULL;
}

static const char *split(struct csv_row *row, struct csv_cell *cells, size_t *count)
{
	for (*count = 0; *count < CSV_COLUMNS_MAX; row->at++) {
		struct csv_cell *cell = &cells[(*count)++];
		skip_padding(row);
		if (next_is(row, '"')) {
			const char *problem = read_quoted(row, cell);
			if (problem)
				return problem;
		} else {
			read_plain(row, cell);
		}
		if (row->at == row->line.length)
			return NULL;
	}
	return "the row has more than 4096 cells";
}

const char *csv_split(struct line_reader *input, struct input_line *line, char separator,
                      struct csv_cell cells[CSV_COLUMNS_MAX], size_t *count)
{
	struct csv_row row = { .input = input, .line = *line, .separator = separator };
	const char *problem = split(&row, cells, count);
	*line = row.line;
	return problem;
}

static struct penstock_text cell_text(const struct csv_row *row, struct csv_cell cell)
{
	return (struct penstock_text){ row->line.bytes + cell.start, cell.length };
}

static bool names_time(struct csv *csv, const struct traffic_fields *fields, struct csv_row row)
{
	if (split(&row, csv->cells, &csv->column_count))
		return false;
	bool has_time = false;
	for (size_t i = 0; i < csv->column_count; i++) {
		csv->fields[i] = fields_find(fields, cell_text(&row, csv->cells[i]));
		has_time |= csv->fields[i] == fields->time;
		if (csv->cells[i].length)
			csv->named_count = i + 1;
	}
	return has_time;
}

bool csv_read_header(struct csv *csv, const struct traffic_fields *fields, struct input_line line)
{
	struct input_line copy = { .bytes = malloc(line.length + 1), .length = line.length };
	bool found = false;
	csv->known = fields;
	for (const char *separator = ",;\t|"; copy.bytes && *separator && !found; separator++) {
		memcpy(copy.bytes, line.bytes, line.length);
		csv->separator = *separator;
		found = names_time(csv, fields, (struct csv_row){ .line = copy, .separator = *separator });
	}
	free(copy.bytes);
	return found;
}

/* Returns: the comma or point of a number that has exactly one, between digits, or else NULL. */
static char *find_decimal_mark(char *number, size_t length)
{
	char *mark = NULL;
	for (char *at = number; at < number + length; at++) {
		if (is_digit(*at))
			continue;
		if (mark || (*at != ',' && *at != '.') || at == number || at == number + length - 1)
			return NULL;
		mark = at;
	}
	return mark;
}

/* Spreadsheets separate cells by semicolons where the comma is the decimal mark, and there a point may group digits. */
static const char *use_decimal_point(struct csv *csv, size_t field, char *number, size_t length)
{
	if (field == FIELD_UNUSED || (field != csv->known->time && !csv->known->is_amount[field]))
		return NULL;
	char *mark = find_decimal_mark(number, length);
	if (!mark)
		return NULL;
	const bool may_group = mark - number <= 3 && number[0] != '0' && number + length - mark == 4;
	if (may_group && field != csv->known->time) {
		snprintf(csv->problem, sizeof csv->problem,
		         "the amount %.*s may have decimals or grouped digits; separate the cells by commas, and write "
		         "it with a decimal point and no grouping",
		         (int)length, number);
		return csv->problem;
	}
	*mark = '.';
	return NULL;
}

FLATTEN const char *csv_parse(struct csv *csv, struct line_reader *input, const struct input_line *line,
                              struct traffic_record *record)
{
	struct csv_row row = { .input = input,
		               .line = { line->bytes, line->length, line->number },
		               .separator = csv->separator };
	size_t count;
	const char *problem = split(&row, csv->cells, &count);
	if (problem)
		return problem;
	size_t filled = count;
	while (filled && !csv->cells[filled - 1].length)
		filled--;
	if (!filled)
		return NULL;
	if (count < csv->named_count || filled > csv->column_count) {
		snprintf(csv->problem, sizeof csv->problem, "the row has %zu cell%s, but the header has %zu", count,
		         count == 1 ? "" : "s", csv->column_count);
		return csv->problem;
	}
	for (size_t i = 0; i < csv->named_count && !problem; i++) {
		const struct csv_cell cell = csv->cells[i];
		if (csv->separator == ';')
			problem = use_decimal_point(csv, csv->fields[i], row.line.bytes + cell.start, cell.length);
		record_add(record, csv->fields[i], cell_text(&row, cell));
	}
	return problem;
}
