/* Reads typed values from the YAML tree, with errors that give the file, line and column. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "rules/yaml/document.h"
#include "util/arena.h"
#include "util/clock.h"
#include "util/text.h"

__attribute__((format(printf, 5, 0))) static void report(struct penstock_error *error, const struct yaml_node *yaml,
                                                         uint32_t line, uint32_t column, const char *format,
                                                         va_list arguments)
{
	const int length = yaml->document ? snprintf(error->message, sizeof(error->message),
	                                             "%.300s:%u:%u: ", ps_document_path(yaml->document), line, column)
	                                  : 0;
	vsnprintf(error->message + length, sizeof(error->message) - (size_t)length, format, arguments);
	for (char *c = error->message; *c; c++)
		if ((unsigned char)*c < ' ' && *c != '\n')
			*c = '?';
}

bool ps_yaml_fail(const struct yaml_node *yaml, struct penstock_error *error, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	report(error, yaml, yaml->line, yaml->column, format, arguments);
	va_end(arguments);
	return false;
}

bool ps_yaml_fail_name(const struct yaml_node *yaml, struct penstock_error *error, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	report(error, yaml, yaml->name ? yaml->name_line : yaml->line, yaml->name ? yaml->name_column : yaml->column,
	       format, arguments);
	va_end(arguments);
	return false;
}

static const char OUT_OF_MEMORY[] = "out of memory";

bool ps_out_of_memory(struct penstock_error *error)
{
	memcpy(error->message, OUT_OF_MEMORY, sizeof(OUT_OF_MEMORY));
	return false;
}

bool ps_is_out_of_memory(const struct penstock_error *error)
{
	return !strcmp(error->message, OUT_OF_MEMORY);
}

bool ps_yaml_check(const struct yaml_node *yaml, const char *problem, struct penstock_error *error)
{
	return !problem || ps_yaml_fail(yaml, error, "%.60s%s\"%.80s\" %s", yaml->name ? yaml->name : "",
	                                yaml->name ? ": " : "", yaml->text, problem);
}

static bool fail_kind(const struct yaml_node *yaml, const char *wanted, struct penstock_error *error)
{
	static const char *const found[] = { "nothing", "text", "a list", "a map" };
	if (yaml->kind == YAML_UNSET)
		return ps_yaml_fail(yaml, error, "the environment variable %.100s is not set", yaml->text);
	if (!yaml->name)
		return ps_yaml_fail(yaml, error, "expected %s, but found %s", wanted, found[yaml->kind]);
	return ps_yaml_fail(yaml, error, "`%.60s` needs %s, but has %s", yaml->name, wanted, found[yaml->kind]);
}

enum {
	NAME_LENGTH_MAX = 63
};

/* The edit distance: how many letters must be added, dropped, changed or swapped with a neighbour. */
static size_t edits_between(const char *a, const char *b)
{
	const size_t height = strnlen(a, NAME_LENGTH_MAX), width = strnlen(b, NAME_LENGTH_MAX);
	size_t edits[NAME_LENGTH_MAX + 1][NAME_LENGTH_MAX + 1];
	for (size_t i = 0; i <= height; i++) {
		for (size_t j = 0; j <= width; j++) {
			edits[i][j] = i + j;
			if (i && j)
				edits[i][j] = least(edits[i - 1][j - 1] + (to_lower(a[i - 1]) != to_lower(b[j - 1])),
				                    least(edits[i - 1][j], edits[i][j - 1]) + 1);
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				edits[i][j] = least(edits[i][j], edits[i - 2][j - 2] + 1);
		}
	}
	return edits[height][width];
}

const char *ps_nearest_name(const char *word, const char *const *names, size_t *edits)
{
	const char *nearest = NULL;
	*edits = SIZE_MAX;
	for (; *names; names++) {
		const size_t distance = edits_between(word, *names);
		if (distance < *edits) {
			*edits = distance;
			nearest = *names;
		}
	}
	return nearest;
}

/* Append the nearest name to an error, and list all the names if even that one is not close. Returns: false. */
static bool suggest(const char *word, const char *const *names, struct penstock_error *error)
{
	size_t edits;
	const char *nearest = ps_nearest_name(word, names, &edits);
	char *const message = error->message;
	const size_t size = sizeof(error->message);
	size_t length = strlen(message);
	if (!nearest)
		return false;
	const bool close = edits <= 1 + strlen(nearest) / 4;
	length += (size_t)snprintf(message + length, size - length,
	                           close ? "; did you mean `%s`?" : "; the nearest is `%s`, out of:", nearest);
	for (; !close && *names && length < size; names++)
		length += (size_t)snprintf(message + length, size - length, " %s%s", *names, names[1] ? "," : "");
	return false;
}

const struct yaml_node *ps_yaml_get(const struct yaml_node *map, const char *name)
{
	for (uint32_t i = 0; map && map->kind == YAML_MAP && i < map->count; i++)
		if (!strcmp(map->items[i].name, name))
			return &map->items[i];
	return NULL;
}

bool ps_yaml_map(const struct yaml_node *yaml, struct penstock_error *error)
{
	return !yaml || yaml->kind == YAML_MAP || yaml->kind == YAML_EMPTY ||
	       fail_kind(yaml, "`name: value` pairs", error);
}

bool ps_yaml_names(const struct yaml_node *map, const char *const *names, struct penstock_error *error)
{
	if (!ps_yaml_map(map, error))
		return false;
	for (uint32_t i = 0; map && i < map->count; i++) {
		const struct yaml_node *entry = &map->items[i];
		const char *const *name = names;
		while (*name && strcmp(*name, entry->name) != 0)
			name++;
		if (!*name) {
			ps_yaml_fail_name(entry, error, "unknown name `%.60s`", entry->name);
			return suggest(entry->name, names, error);
		}
	}
	return true;
}

bool ps_yaml_require(const struct yaml_node *map, const char *name, struct penstock_error *error)
{
	if (!map || ps_yaml_get(map, name))
		return true;
	return map->name ? ps_yaml_fail_name(map, error, "`%.60s` needs `%s`", map->name, name)
	                 : ps_yaml_fail(map, error, "`%s` is missing", name);
}

const struct yaml_node *ps_yaml_items(const struct yaml_node *yaml, size_t *count)
{
	const bool list = yaml && yaml->kind == YAML_LIST;
	*count = list ? yaml->count : yaml && yaml->kind != YAML_EMPTY;
	return list ? yaml->items : yaml;
}

bool ps_yaml_is_text(const struct yaml_node *yaml, struct penstock_error *error)
{
	return !yaml || yaml->kind == YAML_TEXT || fail_kind(yaml, "one value", error);
}

bool ps_yaml_text(const struct yaml_node *yaml, const char **text, struct penstock_error *error)
{
	if (yaml && yaml->kind == YAML_TEXT)
		*text = yaml->text;
	return ps_yaml_is_text(yaml, error);
}

bool ps_yaml_copy_text(const struct yaml_node *yaml, struct arena *arena, const char **text,
                       struct penstock_error *error)
{
	if (!yaml || !ps_yaml_is_text(yaml, error))
		return !yaml;
	*text = ps_arena_copy(arena, penstock_text(yaml->text));
	return *text || ps_out_of_memory(error);
}

bool ps_yaml_choice(const struct yaml_node *yaml, const char *const *choices, int *index, struct penstock_error *error)
{
	if (!yaml || !ps_yaml_is_text(yaml, error))
		return !yaml;
	for (int i = 0; choices[i]; i++) {
		if (text_is(text_trim(penstock_text(yaml->text)), choices[i])) {
			*index = i;
			return true;
		}
	}
	ps_yaml_check(yaml, "is not one of the choices", error);
	return suggest(yaml->text, choices, error);
}

bool ps_yaml_bool(const struct yaml_node *yaml, bool *value, struct penstock_error *error)
{
	int index = 0;
	if (!yaml || !ps_yaml_choice(yaml, NAMES("false", "true", "no", "yes", "off", "on"), &index, error))
		return !yaml;
	*value = index % 2;
	return true;
}

bool ps_yaml_integer(const struct yaml_node *yaml, uint64_t min, uint64_t max, uint64_t *value,
                     struct penstock_error *error)
{
	if (!yaml || !ps_yaml_is_text(yaml, error))
		return !yaml;
	struct penstock_amount amount;
	if (!ps_parse_amount(penstock_text(yaml->text), &amount) && !amount.decimals && amount.units >= min &&
	    amount.units <= max) {
		*value = amount.units;
		return true;
	}
	char problem[96];
	snprintf(problem, sizeof(problem), "is not a whole number from %" PRIu64 " to %" PRIu64, min, max);
	return ps_yaml_check(yaml, problem, error);
}

bool ps_yaml_amount(const struct yaml_node *yaml, struct penstock_amount *amount, struct penstock_error *error)
{
	return YAML_READ_WITH(ps_parse_amount, yaml, amount, error);
}

bool ps_yaml_duration(const struct yaml_node *yaml, int64_t *ns, struct penstock_error *error)
{
	return YAML_READ_WITH(ps_parse_duration, yaml, ns, error);
}

bool ps_yaml_period(const struct yaml_node *yaml, int64_t *ns, struct penstock_error *error)
{
	if (!yaml || !ps_yaml_duration(yaml, ns, error))
		return !yaml;
	return period_is_valid(*ns) || ps_yaml_check(yaml, "must be from 1ms to a year", error);
}

static const char *parse_ratio(struct penstock_text text, double *ratio)
{
	struct penstock_amount amount;
	text = text_trim(text);
	const bool is_percent = text_drop_suffix(&text, "%");
	if (!ps_parse_amount(text, &amount)) {
		*ratio = (double)amount.units / ((double)ps_power_of_ten(amount.decimals) * (is_percent ? 100 : 1));
		if (*ratio > 0 && *ratio <= 1)
			return NULL;
	}
	return "is not a share above 0 and at most 1, such as 0.5 or 50%";
}

bool ps_yaml_ratio(const struct yaml_node *yaml, double *ratio, struct penstock_error *error)
{
	return YAML_READ_WITH(parse_ratio, yaml, ratio, error);
}

bool ps_yaml_size(const struct yaml_node *yaml, size_t *bytes, struct penstock_error *error)
{
	return YAML_READ_WITH(ps_parse_size, yaml, bytes, error);
}

bool ps_yaml_rate(const struct yaml_node *yaml, struct rate *rate, struct penstock_error *error)
{
	return YAML_READ_WITH(ps_parse_rate, yaml, rate, error);
}

bool ps_yaml_ip_range(const struct yaml_node *yaml, struct ip_range *range, struct penstock_error *error)
{
	return YAML_READ_WITH(ps_parse_ip_range, yaml, range, error);
}

bool ps_yaml_path(const struct yaml_node *yaml, char *path, size_t size, struct penstock_error *error)
{
	if (!yaml || !ps_yaml_is_text(yaml, error))
		return !yaml;
	const char *document = ps_document_path(yaml->document);
	const char *slash = strrchr(document, '/');
	const int folder_length = slash && yaml->text[0] != '/' ? (int)(slash + 1 - document) : 0;
	const int length = snprintf(path, size, "%.*s%s", folder_length, document, yaml->text);
	return ps_yaml_check(yaml, !yaml->text[0] ? "is empty" : (size_t)length >= size ? "is too long" : NULL, error);
}
