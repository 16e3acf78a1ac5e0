#include "cli/import/draft.h"

#include <errno.h>
#include <inttypes.h>

#include "cli/common/format.h"
#include "rules/yaml/document.h"
#include "util/text.h"

#define NAME_LENGTH_MAX 90 /* leaves room for a number */

/* Formats the caller's variadic arguments into a string that the draft owns. */
#define FORMATTED(draft, format)                                                                                       \
	__extension__({                                                                                                \
		va_list arguments;                                                                                     \
		va_start(arguments, format);                                                                           \
		char *formatted = draft_keep(draft, g_strdup_vprintf(format, arguments));                              \
		va_end(arguments);                                                                                     \
		formatted;                                                                                             \
	})

struct owned_object {
	void *object;
	GDestroyNotify destroy;
};

void draft_init(struct draft *draft)
{
	*draft = (struct draft){
		.sections = g_string_new(""),
		.rules = g_string_new(""),
		.rule = g_string_new(""),
		.owned = g_array_new(false, false, sizeof(struct owned_object)),
	};
	draft->name_uses = draft_table(draft);
	draft->omissions = (struct remarks){ draft_list(draft), draft_table(draft) };
	draft->differences = (struct remarks){ draft_list(draft), draft_table(draft) };
}

void draft_free(struct draft *draft)
{
	g_string_free(draft->sections, true);
	g_string_free(draft->rules, true);
	g_string_free(draft->rule, true);
	for (guint i = 0; i < draft->owned->len; i++) {
		const struct owned_object owned = g_array_index(draft->owned, struct owned_object, i);
		owned.destroy(owned.object);
	}
	g_array_unref(draft->owned);
}

void *draft_own(struct draft *draft, void *object, GDestroyNotify destroy)
{
	g_array_append_vals(draft->owned, &(struct owned_object){ object, destroy }, 1);
	return object;
}

void *draft_keep(struct draft *draft, void *allocated)
{
	return draft_own(draft, allocated, g_free);
}

GPtrArray *draft_list(struct draft *draft)
{
	return draft_own(draft, g_ptr_array_new(), (GDestroyNotify)g_ptr_array_unref);
}

GHashTable *draft_table(struct draft *draft)
{
	return draft_own(draft, g_hash_table_new(g_str_hash, g_str_equal), (GDestroyNotify)g_hash_table_unref);
}

char *draft_text(struct draft *draft, const char *format, ...)
{
	return FORMATTED(draft, format);
}

static char *keep_string(struct draft *draft, GString *string)
{
	return draft_keep(draft, g_string_free(string, false));
}

char *draft_join(struct draft *draft, const GPtrArray *texts, const char *separator)
{
	GString *out = g_string_new("");
	for (guint i = 0; i < texts->len; i++)
		g_string_append(g_string_append(out, i ? separator : ""), texts->pdata[i]);
	return keep_string(draft, out);
}

/* Appends `text`, escaping whatever YAML would refuse or could take for the end of a line. */
static void append_printable(GString *out, const char *text, bool is_quoted)
{
	g_autofree char *valid = g_utf8_make_valid(text, -1);
	for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
		const gunichar code = g_utf8_get_char(at);
		if (is_quoted && (code == '"' || code == '\\'))
			g_string_append_c(out, '\\');
		if (code == ' ' || (g_unichar_isgraph(code) && !g_unichar_isspace(code)))
			g_string_append_unichar(out, code);
		else
			g_string_append_printf(out, "\\U%08x", code);
	}
}

char *draft_replaced(struct draft *draft, const char *text, const char *regex, const char *replacement)
{
	g_autoptr(GRegex) compiled = g_regex_new(regex, G_REGEX_RAW, 0, NULL);
	return draft_keep(draft, g_regex_replace(compiled, text, -1, 0, replacement, 0, NULL));
}

const char *draft_quoted(struct draft *draft, const char *text)
{
	if (strstr(text, "${")) /* so that it is not taken for an environment variable */
		text = draft_replaced(draft, text, "\\$\\{\\w*\\}", "$\\0");
	GString *out = g_string_new("\"");
	append_printable(out, text, true);
	return keep_string(draft, g_string_append_c(out, '"'));
}

const char *draft_quoted_list(struct draft *draft, const GPtrArray *texts)
{
	if (texts->len == 1)
		return draft_quoted(draft, texts->pdata[0]);
	GString *out = g_string_new("[");
	for (guint i = 0; i < texts->len; i++)
		g_string_append(g_string_append(out, i ? ", " : ""), draft_quoted(draft, texts->pdata[i]));
	return keep_string(draft, g_string_append_c(out, ']'));
}

const char *draft_duration(struct draft *draft, int64_t ns)
{
	return ns ? draft_text(draft, "%s", duration_text(ns, NAMES(NULL, "h", "min", "s", "ms", "us", "ns")).text)
	          : "0s";
}

static bool is_whole(double number)
{
	const double fraction = number - (double)(uint64_t)(number + 1e-9);
	return fraction < 1e-9;
}

const char *draft_rate(struct draft *draft, double count, int64_t period_ns)
{
	while (period_ns > 0 && period_ns < PENSTOCK_MILLISECOND) {
		period_ns *= 10;
		count *= 10;
	}
	count = MIN(count, (double)PENSTOCK_COUNT_MAX);
	int64_t factor = 1;
	while (factor < 10000 && period_ns < PENSTOCK_PERIOD_MAX / (factor + 1) && !is_whole(count * (double)factor))
		factor++;
	const char *period = draft_duration(draft, period_ns * factor);
	return draft_text(draft, "%" PRIu64 "/%s", (uint64_t)(count * (double)factor + 1e-9),
	                  period + (period[0] == '1' && is_letter(period[1])));
}

static const char *position_text(struct draft *draft, struct file_position position)
{
	return position.line ? draft_text(draft, "%s:%u", position.file, position.line) : position.file;
}

void draft_fail(struct draft *draft, struct file_position position, const char *format, ...)
{
	if (!draft->error)
		draft->error = draft_text(draft, "%s: %s", position_text(draft, position), FORMATTED(draft, format));
}

static void add_remark(struct draft *draft, struct remarks *remarks, struct file_position position, char *text)
{
	GPtrArray *positions = g_hash_table_lookup(remarks->positions, text);
	if (!positions) {
		positions = draft_list(draft);
		g_hash_table_insert(remarks->positions, text, positions);
		g_ptr_array_add(remarks->in_order, text);
	}
	const char *where = position_text(draft, position);
	if (!positions->len || strcmp(positions->pdata[positions->len - 1], where) != 0)
		g_ptr_array_add(positions, (void *)where);
}

void draft_omit(struct draft *draft, struct file_position position, const char *format, ...)
{
	add_remark(draft, &draft->omissions, position, FORMATTED(draft, format));
}

void draft_differs(struct draft *draft, struct file_position position, const char *format, ...)
{
	add_remark(draft, &draft->differences, position, FORMATTED(draft, format));
}

void rule_differs(struct draft *draft, const char *format, ...)
{
	add_remark(draft, &draft->differences, draft->rule_position, FORMATTED(draft, format));
}

static void write_remarks(struct draft *draft, const struct remarks *remarks, const char *heading, const char *margin,
                          GString *out)
{
	if (remarks->in_order->len)
		g_string_append_printf(out, "%s%s\n", margin, heading);
	for (guint i = 0; i < remarks->in_order->len; i++) {
		const char *text = remarks->in_order->pdata[i];
		const char *positions = draft_join(draft, g_hash_table_lookup(remarks->positions, text), ", ");
		append_printable(g_string_append(g_string_append(out, margin), "- "), text, false);
		append_printable(g_string_append(out, " ("), positions, false);
		g_string_append(out, ")\n");
	}
}

const char *draft_remarks(struct draft *draft, const char *margin)
{
	GString *out = g_string_new("");
	write_remarks(draft, &draft->omissions, "Not imported:", margin, out);
	write_remarks(draft, &draft->differences, "Behaves differently:", margin, out);
	return keep_string(draft, out);
}

static const char *unique_name(struct draft *draft, const char *wanted)
{
	GString *out = g_string_new("");
	for (const char *at = wanted; *at && out->len < NAME_LENGTH_MAX; at++)
		if (is_letter(*at) || is_digit(*at) || *at == '_' || *at == '.')
			g_string_append_c(out, *at);
		else if (out->len && out->str[out->len - 1] != '-')
			g_string_append_c(out, '-');
	if (out->len && out->str[out->len - 1] == '-')
		g_string_truncate(out, out->len - 1);
	const char *base = keep_string(draft, out->len ? out : g_string_append(out, "rule")), *name = base;
	unsigned *uses = g_hash_table_lookup(draft->name_uses, base);
	while (uses && g_hash_table_contains(draft->name_uses, name))
		name = draft_text(draft, "%s-%u", base, ++*uses + 1);
	g_hash_table_insert(draft->name_uses, (void *)name, draft_keep(draft, g_new0(unsigned, 1)));
	return name;
}

void rule_begin(struct draft *draft, struct file_position position, const char *name, const char *origin)
{
	draft->rule_position = position;
	draft->rule_origin = origin;
	g_string_assign(draft->rule, "  # ");
	append_printable(draft->rule, draft_text(draft, "%s: %s", position_text(draft, position), origin), false);
	g_string_append_printf(draft->rule, "\n  - name: \"%s\"\n", unique_name(draft, name));
}

void rule_line(struct draft *draft, const char *format, ...)
{
	g_string_append_printf(draft->rule, "    %s\n", FORMATTED(draft, format));
}

void rule_unless(struct draft *draft, const GPtrArray *clauses)
{
	if (clauses->len == 1)
		rule_line(draft, "unless: {%s}", (const char *)clauses->pdata[0]);
	else if (clauses->len)
		rule_line(draft, "unless:\n      - {%s}", draft_join(draft, clauses, "}\n      - {"));
}

void rule_end(struct draft *draft)
{
	struct penstock_rules *rules;
	struct penstock_error error;
	g_autofree char *alone = g_strconcat("rules:\n", draft->rule->str, NULL);
	if (penstock_rules_parse(penstock_text(alone), "", &rules, &error)) {
		const char *cause = strstr(error.message, ": ");
		draft_omit(draft, draft->rule_position, "%s: as a rule it is not valid: %s", draft->rule_origin,
		           cause ? cause + 2 : error.message);
		return;
	}
	penstock_rules_free(rules);
	g_string_append_printf(draft->rules, "%s%s", draft->rule_count++ ? "\n" : "", draft->rule->str);
}

bool draft_count_value(struct draft *draft, struct file_position position, size_t length)
{
	draft->values_held += 1 + length / 64;
	if (draft->values_held > IMPORT_VALUES_MAX)
		draft_fail(draft, position,
		           "there are more than %d names and values, with aliases and placeholders expanded",
		           IMPORT_VALUES_MAX);
	return !draft->error;
}

static char *with_plain_line_ends(const char *bytes, size_t length)
{
	char *text = g_malloc(length + 1), *end = text;
	for (size_t i = 0; i < length; i++)
		if (bytes[i] != '\n' || !i || bytes[i - 1] != '\r')
			*end++ = (char)(bytes[i] == '\r' ? '\n' : bytes[i]);
	*end = '\0';
	return text;
}

const char *draft_read_file(struct draft *draft, const char *path)
{
	const struct file_position position = { path, 0 };
	g_autofree char *bytes = NULL;
	size_t length;
	const int status = ps_read_file(strcmp(path, "-") ? path : "/dev/stdin", IMPORT_BYTES_MAX - draft->bytes_read,
	                                &bytes, &length);
	if (status == -EFBIG)
		draft_fail(draft, position, "the files to import are larger than %d MiB together",
		           IMPORT_BYTES_MAX >> 20);
	else if (status)
		draft_fail(draft, position, "%s", g_strerror(-status));
	else if (memchr(bytes, '\0', length))
		draft_fail(draft, position, "the file holds NUL bytes, as UTF-16 does; save it as UTF-8");
	if (status || draft->error)
		return NULL;
	draft->bytes_read += length;
	const char *text = draft_keep(draft, with_plain_line_ends(bytes, length));
	return g_str_has_prefix(text, "\xef\xbb\xbf") ? text + 3 : text;
}
