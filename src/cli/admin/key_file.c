#include "cli/admin/key_file.h"

#include <errno.h>

#include "cli/common/errors.h"
#include "cli/common/format.h"
#include "cli/replay/csv.h"
#include "node/overrides/key_mask.h"
#include "util/json_writer.h"

#define NO_COLUMN SIZE_MAX

/* An export may well have one of these for a rule that has no use for it, and then it is ignored. */
static const struct {
	const char *name;
	const char *needs; /* a flag of the rule, or NULL */
} detail_columns[] = {
	{ "at", NULL }, { "tier", "tiered" }, { "limit", "limit_from" }, { "billing_date", "billing_date" }
};

struct key_reader {
	const struct key_file_form *form;
	struct line_reader *input;
	struct input_line line;
	char separator; /* 0 until the first row */
	bool has_columns;
	size_t key_count, column_count;
	size_t keys[KEY_ATTRIBUTES_MAX], value, details[LENGTH_OF(detail_columns)]; /* the column of each */
	struct csv_cell cells[CSV_COLUMNS_MAX];
	size_t cell_count; /* not counting empty ones at the end */
	struct buffer row;
	char problem[1024];
};

__attribute__((format(printf, 2, 3))) static const char *describe(struct key_reader *reader, const char *format, ...)
{
	va_list values;
	va_start(values, format);
	vsnprintf(reader->problem, sizeof(reader->problem), format, values);
	va_end(values);
	return reader->problem;
}

static struct penstock_text cell_at(const struct key_reader *reader, size_t column)
{
	if (column >= reader->cell_count)
		return TEXT("");
	return (struct penstock_text){ reader->line.bytes + reader->cells[column].start, reader->cells[column].length };
}

static const char *key_name(const struct key_reader *reader, size_t index)
{
	const char *name = json_string_value(json_array_get(json_object_get(reader->form->rule, "key"), index));
	return name ? name : "";
}

/* ---- Finding the columns ---- */

/* The comma comes last, since a file that has another separator may use it as the decimal mark. */
static char choose_separator(struct key_reader *reader)
{
	const size_t needed = greatest(reader->key_count + (reader->form->value_name != NULL), 2);
	for (const char *separator = "\t;|"; *separator; separator++) {
		g_autofree char *bytes = g_memdup2(reader->line.bytes, reader->line.length);
		struct input_line copy = { .bytes = bytes, .length = reader->line.length };
		size_t count;
		if (!csv_split(NULL, &copy, *separator, reader->cells, &count) && count >= needed)
			return *separator;
	}
	return ',';
}

static size_t find_column(const struct key_reader *reader, const char *const *names)
{
	for (; *names; names++)
		for (size_t column = 0; column < reader->cell_count; column++)
			if (text_is(cell_at(reader, column), *names))
				return column;
	return NO_COLUMN;
}

static size_t find_key_column(const struct key_reader *reader, size_t index)
{
	const char *name = key_name(reader, index), *dot = strchr(name, '.');
	return find_column(reader, NAMES(name, dot ? dot + 1 : name, reader->key_count == 1 ? "key" : name));
}

/* The key's columns may have any names if no other column could be taken for them. */
static const char *read_header(struct key_reader *reader)
{
	bool is_taken[CSV_COLUMNS_MAX] = { 0 };
	for (size_t i = 0; reader->form->has_details && i < LENGTH_OF(detail_columns); i++) {
		const size_t column = find_column(reader, NAMES(detail_columns[i].name));
		const char *needs = detail_columns[i].needs;
		if (column != NO_COLUMN)
			is_taken[column] = true;
		if (!needs || json_is_true(json_object_get(reader->form->rule, needs)))
			reader->details[i] = column;
	}
	size_t named = 0, others[CSV_COLUMNS_MAX], other_count = 0, unnamed = 0;
	for (size_t column = 0; column < reader->cell_count; column++)
		if (column != reader->value && !is_taken[column])
			others[other_count++] = column;
	for (size_t i = 0; i < reader->key_count; i++) {
		reader->keys[i] = find_key_column(reader, i);
		named += reader->keys[i] != NO_COLUMN;
		unnamed = reader->keys[i] == NO_COLUMN ? i : unnamed;
	}
	if (named == reader->key_count)
		return NULL;
	if (named || other_count != reader->key_count)
		return describe(reader, "the header needs a column named %s", key_name(reader, unnamed));
	memcpy(reader->keys, others, other_count * sizeof(*others));
	return NULL;
}

/* Sets *is_header to whether the first row names the columns. If not, they are the key's values and then the value. */
static const char *find_columns(struct key_reader *reader, bool *is_header)
{
	const char *name = reader->form->value_name;
	reader->has_columns = true;
	for (size_t i = 0; i < LENGTH_OF(detail_columns); i++)
		reader->details[i] = NO_COLUMN;
	reader->column_count = reader->cell_count;
	reader->value =
	        name ? find_column(reader, reader->form->has_details ? NAMES("used", name) : NAMES(name)) : NO_COLUMN;
	*is_header = name ? reader->value != NO_COLUMN : reader->key_count && find_key_column(reader, 0) != NO_COLUMN;
	if (*is_header)
		return read_header(reader);
	for (size_t i = 0; i < reader->key_count; i++)
		reader->keys[i] = i;
	reader->value = name ? reader->key_count : NO_COLUMN;
	reader->column_count = reader->key_count + (name != NULL);
	const struct penstock_text value = cell_at(reader, reader->value);
	if (name && value.length && is_letter(value.bytes[0]) && !text_is(value, "unlimited"))
		return describe(reader, "a header needs a column named %s, and a row needs a number in place of \"%s\"",
		                name, printable(value).text);
	return NULL;
}

/* ---- Rows ---- */

static bool matches(const char *pattern, const GString *number)
{
	return g_regex_match_simple(pattern, number->str, 0, 0);
}

/* A spreadsheet saves a number as it shows it: 50,000.00, or 50.000,00 where cells are separated by semicolons. */
static const char *read_number(struct key_reader *reader, GString *number)
{
	const char *comma = strrchr(number->str, ','), *point = strrchr(number->str, '.');
	if (!comma && (!point || reader->separator != ';'))
		return NULL;
	if (matches("^[1-9]\\d{0,2}[.,]\\d{3}(/|$)", number))
		return describe(
		        reader,
		        "%s may have decimals or grouped digits; write it with a decimal point and no grouping, "
		        "and separate the cells by commas",
		        number->str);
	if (matches("^\\d{1,3}(,\\d{3})+(\\.\\d+)?(/|$)", number) && *number->str != '0')
		g_string_replace(number, ",", "", 0);
	else if (matches("^\\d{1,3}(\\.\\d{3})+(,\\d+)?(/|$)", number) && *number->str != '0')
		g_string_replace(number, ".", "", 0);
	if (matches("^\\d+,\\d+(/|$)", number))
		g_string_replace(number, ",", ".", 1);
	return NULL;
}

static const char *write_cell(struct key_reader *reader, struct json_writer *json, const char *name, size_t column)
{
	const struct penstock_text cell = cell_at(reader, column);
	if (!g_utf8_validate(cell.bytes, (gssize)cell.length, NULL))
		return describe(reader, "\"%s\" is not UTF-8; save the file as UTF-8", printable(cell).text);
	if (!name && text_starts_any_case(cell, TEXT(KEY_MASK)))
		return "this is a key's mask, and not the key";
	if (column != reader->value) {
		if (!name || cell.length)
			json_write_text(json, name, cell);
		return NULL;
	}
	g_autoptr(GString) number = g_string_new_len(cell.bytes, (gssize)cell.length);
	const char *problem = cell.length ? read_number(reader, number) : describe(reader, "the row has no %s", name);
	json_write_string(json, name, number->str);
	return problem;
}

static const char *write_row(struct key_reader *reader)
{
	struct json_writer json = { .out = &reader->row };
	const char *problem = NULL;
	if (reader->cell_count > reader->column_count)
		return describe(reader, "the row has %zu cells, and not %zu", reader->cell_count, reader->column_count);
	json_write_open(&json, NULL, '{');
	json_write_open(&json, "key", '[');
	for (size_t i = 0; i < reader->key_count && !problem; i++)
		problem = write_cell(reader, &json, NULL, reader->keys[i]);
	json_write_close(&json, ']');
	if (!reader->form->value_name)
		json_write_null(&json, "limit");
	else if (!problem)
		problem = write_cell(reader, &json, reader->form->value_name, reader->value);
	for (size_t i = 0; i < LENGTH_OF(detail_columns) && !problem; i++)
		if (reader->details[i] != NO_COLUMN)
			problem = write_cell(reader, &json, detail_columns[i].name, reader->details[i]);
	json_write_close(&json, '}');
	return problem;
}

static const char *read_json_row(struct key_reader *reader, struct penstock_text line)
{
	json_error_t error;
	json_t *row = json_loadb(line.bytes, line.length, JSON_REJECT_DUPLICATES, &error);
	if (!row)
		return describe(reader, "the row is not valid JSON: %s", printable(penstock_text(error.text)).text);
	if (!reader->form->value_name)
		json_object_set_new(row, "limit", json_null());
	char *text = json_dumps(row, JSON_COMPACT);
	buffer_append(&reader->row, penstock_text(text ? text : ""));
	reader->row.failed |= !text;
	free(text);
	json_decref(row);
	return NULL;
}

/* It leaves `row` empty for a line that holds no key. */
static const char *read_line(struct key_reader *reader)
{
	const struct penstock_text line = text_trim((struct penstock_text){ reader->line.bytes, reader->line.length });
	if (!line.length)
		return NULL;
	if (!reader->separator && line.bytes[0] == '{')
		return read_json_row(reader, line);
	if (!reader->separator && line.length == 5 && text_starts_any_case(line, TEXT("sep="))) { /* Excel's hint */
		reader->separator = line.bytes[4];
		return NULL;
	}
	if (!reader->separator)
		reader->separator = choose_separator(reader);
	const char *problem =
	        csv_split(reader->input, &reader->line, reader->separator, reader->cells, &reader->cell_count);
	while (!problem && reader->cell_count && !reader->cells[reader->cell_count - 1].length)
		reader->cell_count--;
	bool is_header = false;
	if (problem || !reader->cell_count || (!reader->has_columns && (problem = find_columns(reader, &is_header))))
		return problem;
	return is_header ? NULL : write_row(reader);
}

static int read_lines(const char *path, struct key_reader *reader, struct key_file *file)
{
	for (enum input_status status; (status = input_next(reader->input, &reader->line)) != INPUT_END;) {
		if (status == INPUT_BAD || status == INPUT_FAILED) {
			print_error("%s: %s", path, input_problem(reader->input));
			return status == INPUT_BAD ? EXIT_BAD_INPUT : EXIT_FAILED;
		}
		buffer_rewind(&reader->row);
		const char *problem = status == INPUT_TOO_LONG ? "the line is longer than 1 MiB" : read_line(reader);
		if (problem || reader->row.failed) {
			print_error("%s:%" G_GUINT64_FORMAT ": %s", path, reader->line.number,
			            problem ? problem : "out of memory");
			return problem ? EXIT_BAD_INPUT : EXIT_FAILED;
		}
		if (!reader->row.length)
			continue;
		g_string_append_c(g_string_append_len(file->rows, reader->row.bytes, (gssize)reader->row.length), '\n');
		g_array_append_val(file->numbers, reader->line.number);
	}
	if (!file->numbers->len)
		print_error("%s has no keys in it", path);
	return file->numbers->len ? EXIT_OK : EXIT_BAD_INPUT;
}

int key_file_read(const char *path, const struct key_file_form *form, struct key_file *file)
{
	*file = (struct key_file){ g_string_new(""), g_array_new(false, false, sizeof(uint64_t)) };
	struct key_reader *reader = g_new0(struct key_reader, 1);
	reader->form = form;
	reader->key_count = least(json_array_size(json_object_get(form->rule, "key")), KEY_ATTRIBUTES_MAX);
	reader->input = input_open(path);
	if (!reader->input)
		print_error("cannot read %s: %s", path, strerror(errno));
	const int status = reader->input ? read_lines(path, reader, file) : EXIT_BAD_INPUT;
	input_close(reader->input);
	ps_buffer_free(&reader->row);
	g_free(reader);
	return status;
}

void key_file_free(struct key_file *file)
{
	g_string_free(file->rows, true);
	g_array_free(file->numbers, true);
}
