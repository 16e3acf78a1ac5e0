#include "cli/import/setting.h"

#include <math.h>

#include "rules/yaml/document.h"
#include "util/macros.h"
#include "util/text.h"

#define PATH_DEPTH_MAX 64
#define PLACEHOLDERS_MAX 32
#define NUMBER_MAX 9e15

static int compare_names(const void *first_name, const void *second_name)
{
	const char *first = first_name, *second = second_name;
	for (;; first++, second++) {
		first += strspn(first, "-_");
		second += strspn(second, "-_");
		if (to_lower(*first) != to_lower(*second) || !*first)
			return to_lower(*first) - to_lower(*second);
	}
}

bool setting_names_match(const char *first, const char *second)
{
	return !compare_names(first, second);
}

struct imported_setting *setting_root(struct draft *draft, const char *file)
{
	struct imported_setting *root = draft_keep(draft, g_new(struct imported_setting, 1));
	*root = (struct imported_setting){ .draft = draft, .name = "the file", .position = { file, 0 } };
	return root;
}

struct imported_setting *setting_add(struct imported_setting *parent, const char *name, struct file_position position)
{
	if (!parent->children) {
		draft_count_value(parent->draft, position, 0);
		parent->children = draft_list(parent->draft);
		parent->by_name = draft_own(parent->draft, g_tree_new(compare_names), (GDestroyNotify)g_tree_unref);
	}
	struct imported_setting *child = g_tree_lookup(parent->by_name, name);
	if (child)
		return child;
	draft_count_value(parent->draft, position, strlen(name));
	child = setting_root(parent->draft, NULL);
	child->parent = parent;
	child->name = draft_text(parent->draft, "%s", name);
	child->position = position;
	g_ptr_array_add(parent->children, child);
	g_tree_insert(parent->by_name, (void *)child->name, child);
	return child;
}

static struct imported_setting *add_item(struct imported_setting *list, const char *index,
                                         struct file_position position)
{
	if (list->is_list && list->position.file != position.file) {
		list->children = NULL;
		list->by_name = NULL;
		list->position = position;
	}
	list->is_list = true;
	return setting_add(list, index, position);
}

struct imported_setting *setting_add_path(struct imported_setting *parent, const char *path,
                                          struct file_position position)
{
	for (int depth = 0; *path; depth++) {
		if (depth == PATH_DEPTH_MAX) {
			draft_fail(parent->draft, position, "a name has more than %d parts", PATH_DEPTH_MAX);
			break;
		}
		const bool is_bracketed = *path == '[';
		path += is_bracketed;
		const size_t length = strcspn(path, is_bracketed ? "]" : ".[");
		g_autofree char *name = g_strndup(path, length);
		const bool is_index = is_bracketed && length && strspn(name, "0123456789") == length;
		parent = is_index ? add_item(parent, name, position) : setting_add(parent, name, position);
		path += length;
		path += *path == ']';
		path += *path == '.';
	}
	return parent;
}

static void add_node(struct imported_setting *setting, const struct yaml_node *node, struct file_position position,
                     bool dotted)
{
	if (node->kind == YAML_TEXT) {
		draft_count_value(setting->draft, position, strlen(node->text));
		setting->value = draft_text(setting->draft, "%s", node->text);
		setting->position = position;
	}
	setting->is_list |= node->kind == YAML_LIST && !setting->children;
	for (uint32_t i = 0; i < node->count && !setting->draft->error; i++) {
		const struct yaml_node *item = &node->items[i];
		position.line = node->kind == YAML_MAP ? item->name_line : item->line;
		struct imported_setting *child =
		        node->kind == YAML_LIST ? add_item(setting, draft_text(setting->draft, "%u", i), position)
		        : dotted                ? setting_add_path(setting, item->name, position)
		                                : setting_add(setting, item->name, position);
		add_node(child, item, position, dotted);
	}
}

void setting_add_yaml(struct imported_setting *root, const char *text, bool dotted)
{
	/* ${NAME} belongs to the other program, so it is escaped to stop our parser from substituting it. */
	g_autoptr(GRegex) variable = g_regex_new("\\$\\{\\w+\\}", G_REGEX_RAW, 0, NULL);
	g_autofree char *escaped = g_regex_replace(variable, text, -1, 0, "$\\0", 0, NULL);
	struct yaml_document *document;
	struct penstock_error error;
	if (!ps_document_parse(penstock_text(escaped), root->position.file, &document, &error))
		add_node(root, ps_document_root(document), root->position, dotted);
	else if (!root->draft->error)
		root->draft->error = draft_text(root->draft, "%s", error.message);
	ps_document_free(document);
}

struct imported_setting *setting_child(const struct imported_setting *parent, const char *name)
{
	struct imported_setting *child = parent && parent->by_name ? g_tree_lookup(parent->by_name, name) : NULL;
	if (child)
		child->was_read = true;
	return child;
}

struct imported_setting *setting_get(const struct imported_setting *parent, const char *path)
{
	g_auto(GStrv) names = g_strsplit(path, ".", -1);
	struct imported_setting *found = NULL;
	for (char **name = names; *name; name++)
		parent = found = setting_child(parent, *name);
	return found;
}

size_t setting_count(const struct imported_setting *setting)
{
	return setting && setting->children ? setting->children->len : 0;
}

struct imported_setting *setting_at(const struct imported_setting *parent, size_t index)
{
	struct imported_setting *child = parent->children->pdata[index];
	child->was_read = true;
	return child;
}

/* Resolves ${name:default} from another setting, else to its default. The environment is not consulted, since it is the
 * other program's that would matter. */
static const char *placeholder_value(const struct imported_setting *setting, const struct imported_setting *root,
                                     const char *inside)
{
	g_auto(GStrv) parts = g_strsplit(inside, ":", 2);
	const struct imported_setting *other = parts[0] ? setting_get(root, parts[0]) : NULL;
	if (other && other->value)
		return other->value;
	if (!parts[0] || !parts[1]) {
		draft_fail(setting->draft, setting->position, "${%s} has no value here; add a file that sets it",
		           inside);
		return "";
	}
	draft_differs(setting->draft, setting->position, "${%s} is taken at its default", inside);
	return draft_text(setting->draft, "%s", parts[1]);
}

static const char *resolved_value(const struct imported_setting *setting)
{
	const struct imported_setting *root = setting;
	while (root->parent)
		root = root->parent;
	const char *text = setting->value, *start, *end;
	for (int count = 0; root->has_placeholders && (start = g_strrstr(text, "${")) && (end = strchr(start, '}'));
	     count++) {
		if (count == PLACEHOLDERS_MAX) {
			draft_fail(setting->draft, setting->position, "the placeholders of %s never end",
			           setting->name);
			break;
		}
		const char *inside = draft_text(setting->draft, "%.*s", (int)(end - start - 2), start + 2);
		const char *value = placeholder_value(setting, root, inside);
		if (!draft_count_value(setting->draft, setting->position, strlen(text) + strlen(value)))
			break;
		text = draft_text(setting->draft, "%.*s%s%s", (int)(start - text), text, value, end + 1);
	}
	return text;
}

const char *setting_text(const struct imported_setting *setting, const char *otherwise)
{
	if (setting_count(setting) && !setting->value)
		draft_fail(setting->draft, setting->position, "%s must be a single value", setting->name);
	return setting && setting->value ? resolved_value(setting) : otherwise;
}

/* Returns: NULL if there is no value. */
static const char *trimmed_text(const struct imported_setting *setting)
{
	const char *text = setting_text(setting, NULL);
	text = text ? g_strstrip(draft_text(setting->draft, "%s", text)) : NULL;
	return text && *text ? text : NULL;
}

static void reject(const struct imported_setting *setting, const char *text, const char *expected)
{
	draft_fail(setting->draft, setting->position, "%s is \"%.80s\", which is not %s", setting->name, text,
	           expected);
}

double setting_number(const struct imported_setting *setting, double otherwise)
{
	const char *text = trimmed_text(setting);
	if (!text)
		return otherwise;
	char *end;
	const double number = g_ascii_strtod(text, &end);
	if (!*end && isfinite(number))
		return CLAMP(number, -NUMBER_MAX, NUMBER_MAX);
	reject(setting, text, "a number");
	return otherwise;
}

bool setting_bool(const struct imported_setting *setting, bool otherwise)
{
	static const char *const words[] = { "false", "true", "no", "yes", "off", "on", "0", "1" };
	const char *text = trimmed_text(setting);
	for (size_t i = 0; text && i < LENGTH_OF(words); i++)
		if (!g_ascii_strcasecmp(text, words[i]))
			return i % 2;
	if (text)
		reject(setting, text, "true or false");
	return otherwise;
}

int64_t setting_duration(const struct imported_setting *setting, int64_t otherwise_ns)
{
	const char *text = trimmed_text(setting);
	if (!text)
		return otherwise_ns;
	/* P1DT2H30M is our 1d2h30m without its P and T. */
	g_autoptr(GString) own = g_string_new("");
	for (const char *at = text; *at; at++)
		if (to_lower(*text) != 'p' || (at > text && to_lower(*at) != 't'))
			g_string_append_c(own, to_lower(*at));
	if (strspn(text, "0123456789") == strlen(text))
		g_string_append(own, "ms");
	int64_t ns;
	if (!ps_parse_duration(penstock_text(own->str), &ns))
		return ns;
	reject(setting, text, "a duration such as 500ms or PT1S");
	return otherwise_ns;
}

void setting_skip(struct imported_setting *setting)
{
	for (size_t i = 0; i < setting_count(setting); i++)
		setting_skip(setting_at(setting, i));
}

void setting_list_unread(const struct imported_setting *setting)
{
	for (size_t i = 0; i < setting_count(setting); i++) {
		struct imported_setting *child = setting->children->pdata[i];
		if (child->was_read)
			setting_list_unread(child);
		else if (child->value || child->children)
			draft_omit(child->draft, child->position, "`%s` has no equivalent", child->name);
	}
}
