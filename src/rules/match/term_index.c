#include "rules/match/term_index.h"

#include "util/arithmetic.h"

enum {
	TERM_LENGTH_MAX = 4096
};

static const char NO_MEMORY[] = "does not fit in memory";

/* Returns: NULL if memory ran out. */
static struct range_level *level_for(struct term_index *index, struct arena *arena, unsigned bits)
{
	size_t at = 0;
	while (at < index->level_count && index->levels[at].bits > bits)
		at++;
	if (at < index->level_count && index->levels[at].bits == bits)
		return &index->levels[at];
	if (!ARENA_APPEND(arena, index->levels, index->level_count))
		return NULL;
	struct range_level *level = &index->levels[at];
	memmove(level + 1, level, (index->level_count - 1 - at) * sizeof(*level));
	*level = (struct range_level){ .bits = bits };
	return level;
}

static const char *add_range(struct term_index *index, struct arena *arena, struct term *term)
{
	struct ip_range range;
	const char *problem = ps_parse_ip_range(term->text, &range);
	if (problem)
		return problem;
	struct range_level *level = level_for(index, arena, range.bits);
	term->number = level ? ps_map_add(&level->ranges, arena, BYTES_OF(range.first), term->number) : MAP_NONE;
	return NULL;
}

static const char *segment_problem(struct penstock_text segment)
{
	if (!text_has(segment, '{') && !text_has(segment, '}'))
		return NULL;
	struct penstock_text rest = segment;
	const struct penstock_text before = text_cut(&rest, '{');
	const bool closed = text_has(rest, '}');
	const struct penstock_text name = text_cut(&rest, '}');
	if (!closed || !is_plain_word(name, "-_") || text_has(before, '}'))
		return "needs a name of letters, digits, - and _ between { and }";
	if (text_has(segment, '*') || text_has(rest, '{') || text_has(rest, '}'))
		return "has a {NAME} that shares its segment with another wildcard";
	return NULL;
}

static const char *path_problem(struct penstock_text written, struct penstock_text resolved)
{
	if (!written.length || (written.bytes[0] != '/' && written.bytes[0] != '*'))
		return "must start with / or *";
	if (text_has(written, '?') || text_has(written, '#'))
		return "holds more than a path; match a query with query.NAME";
	const char *problem = NULL;
	while (resolved.length && !problem)
		problem = segment_problem(text_cut(&resolved, '/'));
	return problem;
}

/* Typing mistakes that YAML accepts as text, which would then match nothing. */
static const char *typing_problem(enum attribute_kind kind, const char *text)
{
	const bool is_word = kind == ATTRIBUTE_METHOD || kind == ATTRIBUTE_HOST;
	if ((is_word && strpbrk(text, ",;| ")) ||
	    (kind == ATTRIBUTE_PATH && (strstr(text, ",/") || strstr(text, ", /") || strstr(text, "; /"))))
		return "is one value; write several as [first, second]";
	if (text_starts(penstock_text(text), "\u201c") || text_starts(penstock_text(text), "\u2018"))
		return "starts with a typographic quote, which YAML does not take for a quote; use \"";
	return NULL;
}

static const char *add_text(struct term_index *index, struct arena *arena, struct term *term)
{
	const struct penstock_text written = term->text;
	const struct attribute_value *value = ps_value_new(arena, index->kind, written);
	if (!value)
		return NO_MEMORY;
	term->text = index->exact ? value->exact : value->folded;
	const bool is_path = index->kind == ATTRIBUTE_PATH;
	const char *problem = is_path ? path_problem(written, term->text) : NULL;
	if (problem)
		return problem;
	if (!text_has(term->text, '*') && !(is_path && text_has(term->text, '{'))) {
		term->number = ps_map_add(&index->texts, arena, term->text, term->number);
		return NULL;
	}
	if (!(term->text.bytes = ps_arena_copy(arena, term->text)))
		return NO_MEMORY;
	term->number = ps_patterns_add(&index->patterns, arena, term->text, is_path, term->number);
	return NULL;
}

const char *ps_term_index_add(struct term_index *index, struct arena *arena, const char *text, struct term *term)
{
	*term = (struct term){ (uint32_t)index->count, penstock_text(text) };
	if (term->text.length > TERM_LENGTH_MAX)
		return "is longer than 4096 bytes";
	const bool is_range = index->kind == ATTRIBUTE_IP && !text_has(term->text, '*');
	const char *problem = typing_problem(index->kind, text);
	if (!problem)
		problem = is_range ? add_range(index, arena, term) : add_text(index, arena, term);
	if (problem || term->number == MAP_NONE)
		return problem ? problem : NO_MEMORY;
	index->count += term->number == index->count;
	return NULL;
}

static uint32_t range_term(const struct range_level *level, const struct ip *ip)
{
	if (level->bits < IP_V4_BITS && ps_ip_is_v4(ip))
		return MAP_NONE;
	const struct ip first = ps_ip_truncate(*ip, level->bits);
	return map_value(&level->ranges, BYTES_OF(first), false);
}

NOINLINE static void search_address(const struct term_index *index, const struct ip *ip, struct pattern_search *search,
                                    term_callback *found)
{
	char address[IP_TEXT_SIZE];
	ps_patterns_search(&index->patterns, penstock_text(ps_ip_format(ip, address)), search, found);
}

static void search_patterns(const struct term_index *index, const struct attribute_value *value,
                            struct pattern_search *search, term_callback *found)
{
	if (!index->patterns.root)
		return;
	if (value->is_ip)
		search_address(index, &value->ip, search, found);
	else
		ps_patterns_search(&index->patterns, index->exact ? value->exact : value->folded, search, found);
	if (value->is_shortened_number && !index->exact) /* for a pattern such as 0044* */
		ps_patterns_search(&index->patterns, text_trim(value->exact), search, found);
}

static uint32_t text_term(const struct term_index *index, const struct attribute_value *value)
{
	return map_value(&index->texts, index->exact ? value->exact : value->folded, false);
}

void ps_term_index_search(const struct term_index *index, const struct attribute_value *value,
                          struct pattern_search *search, term_callback *found)
{
	uint32_t term = text_term(index, value);
	if (term != MAP_NONE)
		found(search, term);
	for (size_t i = 0; value->is_ip && i < index->level_count; i++)
		if ((term = range_term(&index->levels[i], &value->ip)) != MAP_NONE)
			found(search, term);
	search_patterns(index, value, search, found);
}

struct first_search {
	struct pattern_search search;
	uint32_t term;
};

static void keep_first(struct pattern_search *search, uint32_t term)
{
	struct first_search *first = (struct first_search *)search;
	first->term = (uint32_t)least(first->term, term);
}

FLATTEN uint32_t ps_term_index_best(const struct term_index *index, const struct attribute_value *value,
                                    struct pattern_search *search)
{
	struct first_search first = { *search, text_term(index, value) };
	for (size_t i = 0; value->is_ip && i < index->level_count && first.term == MAP_NONE; i++)
		first.term = range_term(&index->levels[i], &value->ip);
	if (first.term == MAP_NONE)
		search_patterns(index, value, &first.search, keep_first);
	search->visit = first.search.visit;
	return first.term;
}
