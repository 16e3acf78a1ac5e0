#include "cli/import/spring_config.h"

#define DOCUMENTS_MAX 100
#define SPACES " \t\f"

/* Returns: where the text ends, at the first of `stops` that has no backslash before it. */
static const char *read_escaped(const char *at, const char *stops, GString *out)
{
	static const char letters[] = "tnrf", meanings[] = "\t\n\r\f";
	for (; *at && !strchr(stops, *at); at++) {
		if (*at != '\\' || !at[1]) {
			g_string_append_c(out, *at);
		} else if (*++at == 'u' && strspn(at + 1, "0123456789abcdefABCDEF") >= 4) {
			g_autofree char *digits = g_strndup(at + 1, 4);
			g_string_append_unichar(out, (gunichar)g_ascii_strtoull(digits, NULL, 16));
			at += 4;
		} else {
			const char *letter = strchr(letters, *at);
			g_string_append_c(out, letter ? meanings[letter - letters] : *at);
		}
	}
	return at;
}

static void add_property(struct imported_setting *root, const char *line, struct file_position position)
{
	g_autoptr(GString) name = g_string_new("");
	g_autoptr(GString) value = g_string_new("");
	const char *at = read_escaped(line, "=:" SPACES, name);
	at += strspn(at, SPACES);
	at += *at == '=' || *at == ':';
	read_escaped(at + strspn(at, SPACES), "", value);
	if (!name->len || !draft_count_value(root->draft, position, value->len))
		return;
	struct imported_setting *setting = setting_add_path(root, name->str, position);
	setting->value = draft_text(root->draft, "%s", value->str);
	setting->position = position;
}

static bool is_continued(const char *line, size_t length)
{
	size_t backslashes = 0;
	while (backslashes < length && line[length - 1 - backslashes] == '\\')
		backslashes++;
	return backslashes % 2;
}

static void add_properties(struct imported_setting *root, const char *text)
{
	g_autoptr(GString) whole = g_string_new("");
	struct file_position position = root->position;
	for (unsigned number = 1; text && !root->draft->error; number++) {
		const char *line = text + strspn(text, SPACES), *end = strchrnul(line, '\n');
		text = *end ? end + 1 : NULL;
		if (!whole->len && strchr("#!\n", *line))
			continue;
		position.line = whole->len ? position.line : number;
		const bool continues = text && is_continued(line, (size_t)(end - line));
		g_string_append_len(whole, line, end - line - continues);
		if (continues)
			continue;
		add_property(root, whole->str, position);
		g_string_truncate(whole, 0);
	}
}

static void add_document(struct imported_setting *root, const char *text, bool is_properties)
{
	if (is_properties)
		add_properties(root, text);
	else
		setting_add_yaml(root, text, true);
}

static void add_unless_for_profile(struct imported_setting *root, const char *text, bool is_properties,
                                   const char *topic)
{
	struct imported_setting *alone = setting_root(root->draft, root->position.file);
	add_document(alone, text, is_properties);
	const struct imported_setting *profile = setting_get(alone, "spring.config.activate.on-profile");
	const struct imported_setting *older = setting_get(alone, "spring.profiles");
	if (!profile && older && older->value)
		profile = older;
	if (!profile && !root->draft->error)
		add_document(root, text, is_properties);
	else if (profile && setting_get(alone, topic))
		draft_omit(root->draft, profile->position,
		           "the settings of a profile; to import them, save them as a file without the profile's name, "
		           "and give that file last");
}

/* The first line that is not blank or a comment decides: `name=value` is not a YAML map. */
static bool holds_properties(const char *path, const char *text)
{
	return g_str_has_suffix(path, ".properties") ||
	       g_regex_match_simple("\\A(?:\\s++|[#!].*+)*+[\\w.\\[\\]-]+[ \t]*=", text, G_REGEX_RAW, 0);
}

static void add_file(struct imported_setting *root, const char *path, const char *text, const char *topic)
{
	const bool is_properties = holds_properties(path, text);
	g_autoptr(GRegex) divider =
	        g_regex_new(is_properties ? "^[#!]---$" : "^---(?=\\s|$)", G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
	g_auto(GStrv) documents = g_regex_split_full(divider, text, -1, 0, 0, DOCUMENTS_MAX + 1, NULL);
	if (g_strv_length(documents) > DOCUMENTS_MAX)
		draft_fail(root->draft, (struct file_position){ path, 0 }, "it holds more than %d documents",
		           DOCUMENTS_MAX);
	g_autoptr(GString) padding = g_string_new(""); /* keeps each document's line numbers */
	for (char **document = documents; *document && !root->draft->error; document++) {
		root->position.file = draft_text(root->draft, "%s", path); /* its address tells documents apart */
		if (!draft_count_value(root->draft, root->position, padding->len))
			break;
		g_autofree char *padded = g_strconcat(padding->str, *document, NULL);
		add_unless_for_profile(root, padded, is_properties, topic);
		for (const char *at = *document; (at = strchr(at, '\n')); at++)
			g_string_append_c(padding, '\n');
	}
}

struct imported_setting *spring_config_read(struct draft *draft, char *const *paths, const char *topic)
{
	struct imported_setting *root = setting_root(draft, paths[0]);
	root->has_placeholders = true;
	for (const char *text; *paths && (text = draft_read_file(draft, *paths)); paths++)
		add_file(root, *paths, text, topic);
	return root;
}
