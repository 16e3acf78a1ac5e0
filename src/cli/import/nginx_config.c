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

static char advance(struct nginx_parser *parser)
{
	parser->position.line += *parser->at == '\n';
	return *parser->at++;
}

static void skip_space(struct nginx_parser *parser)
{
	while (is_space(*parser->at) || *parser->at == '#')
		if (advance(parser) == '#')
			parser->at += strcspn(parser->at, "\n");
}

static bool ends_word(const char *at, char quote, const GString *word)
{
	if (quote || !*at)
		return !*at || *at == quote;
	return is_space(*at) || *at == ';' || (*at == '{' && !g_str_has_suffix(word->str, "$"));
}

static const char *read_word(struct nginx_parser *parser)
{
	const struct file_position start = parser->position;
	char quote = '\0';
	if (strchr("\"'", *parser->at))
		quote = advance(parser);
	g_autoptr(GString) word = g_string_new("");
	while (!ends_word(parser->at, quote, word)) {
		const char letter = advance(parser);
		const bool escapes = letter == '\\' && *parser->at;
		if (!escapes || !strchr("\"'\\", *parser->at))
			g_string_append_c(word, letter);
		if (escapes)
			g_string_append_c(word, advance(parser));
	}
	if (quote && !*parser->at)
		draft_fail(parser->draft, start, "this quote is never closed");
	parser->at += quote && *parser->at;
	draft_count_value(parser->draft, start, word->len);
	return draft_text(parser->draft, "%s", word->str);
}

/* Lua has its own syntax, of which only the braces matter here. */
static void skip_script(struct nginx_parser *parser)
{
	for (size_t depth = 1; depth && *parser->at;) {
		const char letter = advance(parser);
		depth += letter == '{';
		depth -= letter == '}';
	}
}

static void read_file(struct nginx_parser parser, const char *path, GPtrArray *block, unsigned depth);

static void include(const struct nginx_parser *parser, const struct nginx_directive *directive, GPtrArray *block,
                    unsigned depth)
{
	const char *written = directive_word(directive, 1);
	const char *pattern = *written == '/' ? written : draft_text(parser->draft, "%s/%s", parser->folder, written);
	glob_t found;
	if (glob(pattern, 0, NULL, &found)) {
		if (!g_str_has_suffix(written, "mime.types") && !g_str_has_suffix(written, "_params"))
			draft_omit(parser->draft, directive->position, "include %s: there is no such file here",
			           written);
		return;
	}
	for (size_t i = 0; i < found.gl_pathc; i++)
		read_file(*parser, draft_text(parser->draft, "%s", found.gl_pathv[i]), block, depth + 1);
	globfree(&found);
}

static void read_block(struct nginx_parser *parser, GPtrArray *block, unsigned depth,
                       const struct nginx_directive *enclosing);

static void read_directive(struct nginx_parser *parser, GPtrArray *block, unsigned depth)
{
	struct draft *draft = parser->draft;
	struct nginx_directive *directive = draft_keep(draft, g_new(struct nginx_directive, 1));
	*directive = (struct nginx_directive){ parser->position, draft_list(draft), NULL };
	draft_count_value(draft, parser->position, 0);
	for (; !draft->error && !strchr(";{}", *parser->at); skip_space(parser))
		g_ptr_array_add(directive->words, (void *)read_word(parser));
	if (draft->error || !*parser->at || *parser->at == '}') {
		draft_fail(draft, directive->position, "`%.60s` has no ; at its end", directive_word(directive, 0));
		return;
	}
	const bool has_block = advance(parser) == '{';
	if (has_block && g_str_has_suffix(directive_word(directive, 0), "_lua_block"))
		skip_script(parser);
	else if (has_block)
		read_block(parser, directive->block = draft_list(draft), depth + 1, directive);
	if (directive_is(directive, "include"))
		include(parser, directive, block, depth);
	else
		g_ptr_array_add(block, directive);
}

static void read_block(struct nginx_parser *parser, GPtrArray *block, unsigned depth,
                       const struct nginx_directive *enclosing)
{
	if (depth > DEPTH_MAX)
		draft_fail(parser->draft, parser->position, "blocks and includes nest more than %d deep", DEPTH_MAX);
	for (skip_space(parser); !parser->draft->error && !strchr("}", *parser->at); skip_space(parser))
		read_directive(parser, block, depth);
	if (enclosing && !*parser->at)
		draft_fail(parser->draft, enclosing->position, "this block is never closed");
	else if (!enclosing && *parser->at)
		draft_fail(parser->draft, parser->position, "this } closes nothing");
	parser->at += *parser->at == '}';
}

static void read_file(struct nginx_parser parser, const char *path, GPtrArray *block, unsigned depth)
{
	if (++*parser.file_count > FILES_MAX)
		draft_fail(parser.draft, parser.position, "more than %d files are included", FILES_MAX);
	parser.position = (struct file_position){ path, 1 };
	parser.at = parser.draft->error ? NULL : draft_read_file(parser.draft, path);
	if (parser.at)
		read_block(&parser, block, depth, NULL);
}

GPtrArray *nginx_config_read(struct draft *draft, char *const *paths)
{
	unsigned file_count = 0;
	const struct nginx_parser parser = {
		draft, draft_keep(draft, g_path_get_dirname(paths[0])), &file_count, NULL, { paths[0], 0 }
	};
	GPtrArray *directives = draft_list(draft);
	for (; *paths; paths++)
		read_file(parser, *paths, directives, 0);
	return directives;
}
