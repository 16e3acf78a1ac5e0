#include "cli/import/pattern.h"

#include "util/text.h"

#define PATTERNS_MAX 64
#define REGEX_LENGTH_MAX 512

/* These bytes stand for ^ and $ until the expansion is complete. */
#define START "\1"
#define END "\2"

struct regex_expansion {
	struct draft *draft;
	const char *at;
	bool failed;
};

static GPtrArray *list_of(struct regex_expansion *expansion, const char *text)
{
	GPtrArray *list = draft_list(expansion->draft);
	g_ptr_array_add(list, (void *)text);
	return list;
}

static bool take(struct regex_expansion *expansion, const char *text)
{
	const bool found = g_str_has_prefix(expansion->at, text);
	expansion->at += found ? strlen(text) : 0;
	return found;
}

static GPtrArray *expand_choices(struct regex_expansion *expansion);

static GPtrArray *expand_atom(struct regex_expansion *expansion)
{
	if (take(expansion, ".*"))
		return list_of(expansion, "*");
	if (take(expansion, "^"))
		return list_of(expansion, START);
	if (take(expansion, "$"))
		return list_of(expansion, END);
	if (take(expansion, "(?:") || take(expansion, "(")) {
		GPtrArray *choices = expand_choices(expansion);
		expansion->failed |= !take(expansion, ")");
		return choices;
	}
	const bool is_escaped = take(expansion, "\\");
	const char letter = *expansion->at;
	expansion->at += letter != '\0';
	expansion->failed |= strchr(is_escaped ? "*{}" : "*{}.+?[]", letter) || (unsigned char)letter < ' ' ||
	                     (is_escaped && (is_letter(letter) || is_digit(letter)));
	return list_of(expansion, draft_text(expansion->draft, "%c", letter));
}

static GPtrArray *expand_sequence(struct regex_expansion *expansion)
{
	GPtrArray *heads = list_of(expansion, "");
	while (!expansion->failed && !strchr("|)", *expansion->at)) {
		GPtrArray *tails = expand_atom(expansion), *wholes = draft_list(expansion->draft);
		if (take(expansion, "?"))
			g_ptr_array_add(tails, "");
		expansion->failed |= heads->len * tails->len > PATTERNS_MAX;
		for (guint i = 0; !expansion->failed && i < heads->len * tails->len; i++)
			g_ptr_array_add(wholes,
			                draft_text(expansion->draft, "%s%s", (char *)heads->pdata[i / tails->len],
			                           (char *)tails->pdata[i % tails->len]));
		heads = wholes;
	}
	return heads;
}

static GPtrArray *expand_choices(struct regex_expansion *expansion)
{
	GPtrArray *choices = expand_sequence(expansion);
	while (!expansion->failed && take(expansion, "|"))
		g_ptr_array_extend(choices, expand_sequence(expansion), NULL, NULL);
	return choices;
}

GPtrArray *patterns_of_regex(struct draft *draft, const char *regex, bool is_whole)
{
	struct regex_expansion expansion = { draft, regex, strlen(regex) > REGEX_LENGTH_MAX };
	GPtrArray *patterns = expand_choices(&expansion);
	for (guint i = 0; !expansion.failed && i < patterns->len; i++) {
		const char *text = patterns->pdata[i];
		const bool starts = g_str_has_prefix(text, START), ends = g_str_has_suffix(text, END);
		const char *pattern =
		        draft_text(draft, "%s%.*s%s", starts || is_whole ? "" : "*", (int)strlen(text) - starts - ends,
		                   text + starts, ends || is_whole || g_str_has_suffix(text, "*") ? "" : "*");
		expansion.failed |= strpbrk(pattern, START END) != NULL;
		patterns->pdata[i] = (void *)pattern;
	}
	return expansion.failed || *expansion.at ? NULL : patterns;
}

static bool may_overlap(const char *first, const char *second)
{
	while (*first && !strchr("*{", *first) && to_lower(*first) == to_lower(*second)) {
		first++;
		second++;
	}
	const bool first_ends = !*first || !strcmp(first, "/") || !strcmp(first, "/*");
	const bool second_ends = !*second || !strcmp(second, "/") || !strcmp(second, "/*");
	return (first_ends && second_ends) || (*first && strchr("*{", *first)) || (*second && strchr("*{", *second));
}

bool paths_may_overlap(const GPtrArray *first, const GPtrArray *second)
{
	for (guint i = 0; i < first->len; i++)
		for (guint j = 0; j < second->len; j++)
			if (may_overlap(first->pdata[i], second->pdata[j]))
				return true;
	return false;
}
