/* Reading values out of the tree, with errors that name the place. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "rules/document.h"
#include "util/text.h"

__attribute__((format(printf, 5, 0))) static void report(struct penstock_error *error, const struct node *node,
                                                         uint32_t line, uint32_t column, const char *format,
                                                         va_list arguments)
{
	const int length = node->document ? snprintf(error->message, sizeof(error->message),
	                                             "%.300s:%u:%u: ", ps_document_path(node->document), line, column)
	                                  : 0;
	vsnprintf(error->message + length, sizeof(error->message) - (size_t)length, format, arguments);
	for (char *c = error->message; *c; c++)
		if ((unsigned char)*c < ' ' && *c != '\n')
			*c = '?';
}

bool ps_node_fail(const struct node *node, struct penstock_error *error, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	report(error, node, node->line, node->column, format, arguments);
	va_end(arguments);
	return false;
}

bool ps_node_fail_name(const struct node *node, struct penstock_error *error, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	report(error, node, node->name ? node->name_line : node->line, node->name ? node->name_column : node->column,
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

bool ps_node_accept(const struct node *node, const char *problem, struct penstock_error *error)
{
	return !problem || ps_node_fail(node, error, "%.60s%s\"%.80s\" %s", node->name ? node->name : "",
	                                node->name ? ": " : "", node->text, problem);
}

static bool fail_kind(const struct node *node, const char *wanted, struct penstock_error *error)
{
	static const char *const found[] = { "nothing", "text", "a list", "a map" };
	if (node->kind == NODE_UNSET)
		return ps_node_fail(node, error, "the environment variable %.100s is not set", node->text);
	if (!node->name)
		return ps_node_fail(node, error, "expected %s, but found %s", wanted, found[node->kind]);
	return ps_node_fail(node, error, "`%.60s` needs %s, but has %s", node->name, wanted, found[node->kind]);
}

enum {
	NAME_LENGTH_MAX = 63
};

static size_t smaller(size_t a, size_t b)
{
	return a < b ? a : b;
}

/* The letters to add, drop, change or swap with a neighbour. */
static size_t edits_between(const char *a, const char *b)
{
	const size_t height = strnlen(a, NAME_LENGTH_MAX), width = strnlen(b, NAME_LENGTH_MAX);
	size_t edits[NAME_LENGTH_MAX + 1][NAME_LENGTH_MAX + 1];
	for (size_t i = 0; i <= height; i++) {
		for (size_t j = 0; j <= width; j++) {
			edits[i][j] = i + j;
			if (i && j)
				edits[i][j] = smaller(edits[i - 1][j - 1] + (to_lower(a[i - 1]) != to_lower(b[j - 1])),
				                      smaller(edits[i - 1][j], edits[i][j - 1]) + 1);
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				edits[i][j] = smaller(edits[i][j], edits[i - 2][j - 2] + 1);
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

/* End an error with the nearest name, and with all of them if that one is far off. Returns: false. */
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

const struct node *ps_node_get(const struct node *map, const char *name)
{
	for (uint32_t i = 0; map && map->kind == NODE_MAP && i < map->count; i++)
		if (!strcmp(map->items[i].name, name))
			return &map->items[i];
	return NULL;
}

bool ps_node_map(const struct node *node, struct penstock_error *error)
{
	return !node || node->kind == NODE_MAP || node->kind == NODE_EMPTY ||
	       fail_kind(node, "`name: value` pairs", error);
}

bool ps_node_names(const struct node *map, const char *const *names, struct penstock_error *error)
{
	if (!ps_node_map(map, error))
		return false;
	for (uint32_t i = 0; map && i < map->count; i++) {
		const struct node *entry = &map->items[i];
		const char *const *name = names;
		while (*name && strcmp(*name, entry->name) != 0)
			name++;
		if (!*name) {
			ps_node_fail_name(entry, error, "unknown name `%.60s`", entry->name);
			return suggest(entry->name, names, error);
		}
	}
	return true;
}

bool ps_node_require(const struct node *map, const char *name, struct penstock_error *error)
{
	if (!map || ps_node_get(map, name))
		return true;
	return map->name ? ps_node_fail_name(map, error, "`%.60s` needs `%s`", map->name, name)
	                 : ps_node_fail(map, error, "`%s` is missing", name);
}

const struct node *ps_node_items(const struct node *node, size_t *count)
{
	const bool list = node && node->kind == NODE_LIST;
	*count = list ? node->count : node && node->kind != NODE_EMPTY;
	return list ? node->items : node;
}

bool ps_node_text(const struct node *node, const char **text, struct penstock_error *error)
{
	if (node && node->kind != NODE_TEXT)
		return fail_kind(node, "one value", error);
	if (node)
		*text = node->text;
	return true;
}

static bool is_text(const struct node *node, struct penstock_error *error)
{
	const char *text;
	return ps_node_text(node, &text, error);
}

bool ps_node_choice(const struct node *node, const char *const *choices, int *index, struct penstock_error *error)
{
	if (!node || !is_text(node, error))
		return !node;
	for (int i = 0; choices[i]; i++) {
		if (text_is(text_trim(penstock_text(node->text)), choices[i])) {
			*index = i;
			return true;
		}
	}
	ps_node_accept(node, "is not one of the choices", error);
	return suggest(node->text, choices, error);
}

bool ps_node_bool(const struct node *node, bool *value, struct penstock_error *error)
{
	int index = 0;
	if (!node || !ps_node_choice(node, NAMES("false", "true", "no", "yes", "off", "on"), &index, error))
		return !node;
	*value = index % 2;
	return true;
}

bool ps_node_integer(const struct node *node, uint64_t least, uint64_t most, uint64_t *value,
                     struct penstock_error *error)
{
	if (!node || !is_text(node, error))
		return !node;
	struct penstock_amount amount;
	if (!ps_parse_amount(penstock_text(node->text), &amount) && !amount.decimals && amount.units >= least &&
	    amount.units <= most) {
		*value = amount.units;
		return true;
	}
	char problem[96];
	snprintf(problem, sizeof(problem), "is not a whole number from %" PRIu64 " to %" PRIu64, least, most);
	return ps_node_accept(node, problem, error);
}

#define READ_WITH(parse, node, result, error)                                                                          \
	(!(node) || (is_text(node, error) && ps_node_accept(node, parse(penstock_text((node)->text), result), error)))

bool ps_node_amount(const struct node *node, struct penstock_amount *amount, struct penstock_error *error)
{
	return READ_WITH(ps_parse_amount, node, amount, error);
}

bool ps_node_duration(const struct node *node, int64_t *ns, struct penstock_error *error)
{
	return READ_WITH(ps_parse_duration, node, ns, error);
}

bool ps_node_lasting(const struct node *node, int64_t *ns, struct penstock_error *error)
{
	return !node ||
	       (ps_node_duration(node, ns, error) &&
	        ps_node_accept(node,
	                       *ns < PENSTOCK_MILLISECOND || *ns > PENSTOCK_PERIOD_MAX ? "must be from 1ms to a year"
	                                                                               : NULL,
	                       error));
}

static const char *parse_ratio(struct penstock_text text, double *ratio)
{
	struct penstock_amount amount;
	text = text_trim(text);
	const bool is_percent = text.length && text.bytes[text.length - 1] == '%';
	text.length -= is_percent;
	if (!ps_parse_amount(text, &amount)) {
		*ratio = (double)amount.units / ((double)ps_power_of_ten(amount.decimals) * (is_percent ? 100 : 1));
		if (*ratio > 0 && *ratio <= 1)
			return NULL;
	}
	return "is not a share above 0 and at most 1, such as 0.5 or 50%";
}

bool ps_node_ratio(const struct node *node, double *ratio, struct penstock_error *error)
{
	return READ_WITH(parse_ratio, node, ratio, error);
}

bool ps_node_size(const struct node *node, size_t *bytes, struct penstock_error *error)
{
	return READ_WITH(ps_parse_size, node, bytes, error);
}

bool ps_node_rate(const struct node *node, struct rate *rate, struct penstock_error *error)
{
	return READ_WITH(ps_parse_rate, node, rate, error);
}

bool ps_node_ip_range(const struct node *node, struct ip_range *range, struct penstock_error *error)
{
	return READ_WITH(ps_parse_ip_range, node, range, error);
}

bool ps_node_path(const struct node *node, char *path, size_t size, struct penstock_error *error)
{
	if (!node || !is_text(node, error))
		return !node;
	const char *document = ps_document_path(node->document);
	const char *slash = strrchr(document, '/');
	const int folder_length = slash && node->text[0] != '/' ? (int)(slash + 1 - document) : 0;
	const int length = snprintf(path, size, "%.*s%s", folder_length, document, node->text);
	return ps_node_accept(node, !node->text[0] ? "is empty" : (size_t)length >= size ? "is too long" : NULL, error);
}
