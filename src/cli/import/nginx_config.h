/* Parses nginx's configuration syntax into a tree of directives. */
#pragma once

#include "cli/import/draft.h"

struct nginx_directive {
	struct file_position position;
	GPtrArray *words; /* its name, then its arguments */
	GPtrArray *block; /* of directives; NULL if it ends in a semicolon */
};

/* Returns: the directives of all the files, with the files that they include in place. */
GPtrArray *nginx_config_read(struct draft *draft, char *const *paths);

/* Returns: "" past the last word. */
static inline const char *directive_word(const struct nginx_directive *directive, guint index)
{
	return index < directive->words->len ? directive->words->pdata[index] : "";
}

static inline bool directive_is(const struct nginx_directive *directive, const char *name)
{
	return g_str_equal(directive_word(directive, 0), name);
}
