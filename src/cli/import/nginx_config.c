#include "cli/import/nginx_config.h"

#include <glob.h>

#include "util/text.h"

#define DEPTH_MAX 32 /* of blocks and included files together */
#define FILES_MAX 10000

struct nginx_parser {
	struct draft *draft;
	const char *folder; /* where relative includes start */
	unsigned *file_count;
	const char *at;
	struct file_position position;
};

static char advance(struct nginx_parser *reader)
{
	reader->position.line += *reader->at == '\n';
	return *reader->at++;
}

static void skip_space(struct nginx_parser *reader)
{
	while (is_space(*reader->at) || *reader->at == '#')
		if (advance(reader) == '#')
			reader->at += strcspn(reader->at, "\n");
}

static bool ends_word(const char *at, char quote, const GString *word)
{
	if (quote || !*at)
		return !*at || *at == quote;
	return is_space(*at) || *at == ';' || (*at == '{' && !g_str_has_suffix(word->str, "$"));
}

static const char *read_word(struct nginx_parser *reader)
{
	const struct file_position start = reader->position;
	char quote = '\0';
	if (strchr("\"'", *reader->at))
		quote = advance(reader);
	g_autoptr(GString) word = g_string_new("");
	while (!ends_word(reader->at, quote, word)) {
		const char letter = advance(reader);
		const bool escapes = letter == '\\' && *reader->at;
		if (!escapes || !strchr("\"'\\", *reader->at))
			g_string_append_c(word, letter);
		if (escapes)
			g_string_append_c(word, advance(reader));
	}
	if (quote && !*reader->at)
		draft_fail(reader->draft, start, "this quote is never closed");
	reader->at += quote && *reader->at;
	draft_count_value(reader->draft, start, word->len);
	return draft_keep(reader->draft, g_strdup(word->str));
}

/* Lua has its own syntax, of which only the braces matter here. */
static void skip_script(struct nginx_parser *reader)
{
	for (size_t depth = 1; depth && *reader->at;) {
		const char letter = advance(reader);
		depth += letter == '{';
		depth -= letter == '}';
	}
}

static void read_file(struct nginx_parser reader, const char *path, GPtrArray *block, unsigned depth);

static void include(const struct nginx_parser *reader, const struct nginx_directive *directive, GPtrArray *block,
                    unsigned depth)
{
	const char *written = directive_word(directive, 1);
	const char *pattern = *written == '/' ? written : draft_text(reader->draft, "%s/%s", reader->folder, written);
	glob_t found;
	if (glob(pattern, 0, NULL, &found)) {
		if (!g_str_has_suffix(written, "mime.types") && !g_str_has_suffix(written, "_params"))
			draft_omit(reader->draft, directive->position, "include %s: there is no such file here",
			           written);
		return;
	}
	for (size_t i = 0; i < found.gl_pathc; i++)
		read_file(*reader, draft_text(reader->draft, "%s", found.gl_pathv[i]), block, depth + 1);
	globfree(&found);
}

static void read_block(struct nginx_parser *reader, GPtrArray *block, unsigned depth,
                       const struct nginx_directive *owner);

static void read_directive(struct nginx_parser *reader, GPtrArray *block, unsigned depth)
{
	struct draft *draft = reader->draft;
	struct nginx_directive *directive = draft_keep(draft, g_new(struct nginx_directive, 1));
	*directive = (struct nginx_directive){ reader->position, draft_list(draft), NULL };
	draft_count_value(draft, reader->position, 0);
	for (; !draft->error && !strchr(";{}", *reader->at); skip_space(reader))
		g_ptr_array_add(directive->words, (void *)read_word(reader));
	if (draft->error || !*reader->at || *reader->at == '}') {
		draft_fail(draft, directive->position, "`%.60s` has no ; at its end", directive_word(directive, 0));
		return;
	}
	const bool has_block = advance(reader) == '{';
	if (has_block && g_str_has_suffix(directive_word(directive, 0), "_lua_block"))
		skip_script(reader);
	else if (has_block)
		read_block(reader, directive->block = draft_list(draft), depth + 1, directive);
	if (directive_is(directive, "include"))
		include(reader, directive, block, depth);
	else
		g_ptr_array_add(block, directive);
}

static void read_block(struct nginx_parser *reader, GPtrArray *block, unsigned depth,
                       const struct nginx_directive *owner)
{
	if (depth > DEPTH_MAX)
		draft_fail(reader->draft, reader->position, "blocks and includes nest more than %d deep", DEPTH_MAX);
	for (skip_space(reader); !reader->draft->error && !strchr("}", *reader->at); skip_space(reader))
		read_directive(reader, block, depth);
	if (owner && !*reader->at)
		draft_fail(reader->draft, owner->position, "this block is never closed");
	else if (!owner && *reader->at)
		draft_fail(reader->draft, reader->position, "this } closes nothing");
	reader->at += *reader->at == '}';
}

static void read_file(struct nginx_parser reader, const char *path, GPtrArray *block, unsigned depth)
{
	if (++*reader.file_count > FILES_MAX)
		draft_fail(reader.draft, reader.position, "more than %d files are included", FILES_MAX);
	reader.position = (struct file_position){ path, 1 };
	reader.at = reader.draft->error ? NULL : draft_read_file(reader.draft, path);
	if (reader.at)
		read_block(&reader, block, depth, NULL);
}

GPtrArray *nginx_config_read(struct draft *draft, char *const *paths)
{
	unsigned file_count = 0;
	const struct nginx_parser reader = {
		draft, draft_keep(draft, g_path_get_dirname(paths[0])), &file_count, NULL, { paths[0], 0 }
	};
	GPtrArray *directives = draft_list(draft);
	for (; *paths; paths++)
		read_file(reader, *paths, directives, 0);
	return directives;
}
