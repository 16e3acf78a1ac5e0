/* Builds a matcher from `match` and `unless` settings. matcher.h describes the result. */
#include <stdlib.h>

#include "rules/match/matcher.h"
#include "util/arithmetic.h"
#include "util/buffer.h"

struct matcher *ps_matcher_new(struct penstock_error *error)
{
	struct matcher *matcher = calloc(1, sizeof(*matcher));
	if (!matcher)
		ps_out_of_memory(error);
	return matcher;
}

void ps_matcher_free(struct matcher *matcher)
{
	if (matcher)
		ps_arena_free(&matcher->arena);
	free(matcher);
}

const struct penstock_text *ps_matcher_inputs(const struct matcher *matcher, size_t *count)
{
	*count = matcher->attributes.count;
	return matcher->attributes.names;
}

static bool add_number(struct matcher *matcher, struct id_list *numbers, uint32_t number, struct penstock_error *error)
{
	uint32_t *item = ARENA_APPEND(&matcher->arena, numbers->items, numbers->count);
	if (item)
		*item = number;
	return item || ps_out_of_memory(error);
}

bool ps_matcher_attribute(struct matcher *matcher, const char *name, const struct yaml_node *place, uint32_t *number,
                          struct penstock_error *error)
{
	if (!ps_attribute_add(&matcher->attributes, &matcher->arena, name, place, number, error))
		return false;
	for (size_t i = matcher->index_count; i < matcher->attributes.count; i++) {
		if (!ARENA_APPEND(&matcher->arena, matcher->indexes, matcher->index_count))
			return ps_out_of_memory(error);
		matcher->indexes[i].terms.kind = matcher->attributes.kinds[i];
	}
	return true;
}

void ps_matcher_note_stars(struct matcher *matcher, const struct term_index *terms)
{
	matcher->inner_stars = (uint32_t)greatest(matcher->inner_stars, terms->patterns.inner_stars);
}

static size_t count_slashes(struct penstock_text text)
{
	size_t count = 0;
	for (size_t i = 0; i < text.length; i++)
		count += text.bytes[i] == '/';
	return count;
}

/* Describe the {NAME} that opens at pattern[at]. */
static const char *locate_capture(struct penstock_text pattern, size_t at, struct capture *capture)
{
	const struct penstock_text before = text_head(pattern, at);
	struct penstock_text after = text_from(pattern, at + 1);
	capture->name = text_cut(&after, '}');
	capture->from_end =
	        text_has(before, '*') || (!text_has(after, '*') && count_slashes(after) < count_slashes(before));
	capture->segment = count_slashes(capture->from_end ? after : before);
	capture->suffix_length = text_find(after, '/');
	while (before.bytes[at - 1 - capture->prefix_length] != '/')
		capture->prefix_length++;
	return capture->from_end && text_has(after, '*') ? "has a {NAME} between two stars" : NULL;
}

static bool read_captures(struct matcher *matcher, struct alternative *alternative, struct penstock_text pattern,
                          const struct yaml_node *item, struct penstock_error *error)
{
	struct map *names = &matcher->conditions[alternative->condition].capture_names;
	names->any_case = true;
	for (size_t at = 0; at < pattern.length; at++) {
		if (pattern.bytes[at] != '{')
			continue;
		struct capture *capture =
		        ARENA_APPEND(&matcher->arena, alternative->captures, alternative->capture_count);
		if (!capture)
			return ps_out_of_memory(error);
		if (!ps_yaml_check(item, locate_capture(pattern, at, capture), error))
			return false;
		for (const struct capture *earlier = alternative->captures; earlier < capture; earlier++)
			if (text_equal(earlier->name, capture->name))
				return ps_yaml_check(item, "has the same {NAME} twice", error);
		if (ps_map_add(names, &matcher->arena, capture->name, 0) == MAP_NONE)
			return ps_out_of_memory(error);
	}
	return true;
}

static bool add_alternative(struct matcher *matcher, uint32_t number, const struct yaml_node *item, const char *text,
                            struct penstock_error *error)
{
	struct condition *condition = &matcher->conditions[number];
	struct attribute_index *index = &matcher->indexes[condition->attribute];
	struct term_index *terms = condition->param_terms ? condition->param_terms : &index->terms;
	size_t known = terms->count;
	struct term term;
	if (!ps_yaml_check(item, ps_term_index_add(terms, &matcher->arena, text, &term), error))
		return false;
	ps_matcher_note_stars(matcher, terms);
	if (condition->param_terms)
		return true;
	if (term.number == known && !ARENA_APPEND(&matcher->arena, index->alternatives, known))
		return ps_out_of_memory(error);
	struct alternatives *alternatives = &index->alternatives[term.number];
	struct alternative *alternative = ARENA_APPEND(&matcher->arena, alternatives->items, alternatives->count);
	if (!alternative)
		return ps_out_of_memory(error);
	*alternative = (struct alternative){ .condition = number, .rank = (uint32_t)condition->terms.count };
	return add_number(matcher, &condition->terms, term.number, error) &&
	       (terms->kind != ATTRIBUTE_PATH || read_captures(matcher, alternative, term.text, item, error));
}

/* Conditions that are written alike get one number. Returns: that, or MAP_NONE if memory ran out. */
static uint32_t number_condition(struct matcher *matcher, uint32_t attribute, const struct yaml_node *items,
                                 size_t count)
{
	struct buffer key = { 0 };
	buffer_append_bytes(&key, &attribute, sizeof(attribute));
	for (size_t i = 0; i < count; i++)
		buffer_append_bytes(&key, items[i].text, strlen(items[i].text) + 1);
	const uint32_t next = (uint32_t)matcher->condition_count;
	const uint32_t number =
	        key.failed ? MAP_NONE
	                   : ps_map_add(&matcher->condition_numbers, &matcher->arena, buffer_text(&key), next);
	ps_buffer_free(&key);
	return number;
}

static bool new_condition(struct matcher *matcher, uint32_t attribute, const struct yaml_node *items, size_t count,
                          struct penstock_error *error)
{
	struct condition *condition = ARENA_APPEND(&matcher->arena, matcher->conditions, matcher->condition_count);
	if (!condition)
		return ps_out_of_memory(error);
	condition->attribute = attribute;
	if (matcher->attributes.kinds[attribute] == ATTRIBUTE_PARAM) {
		condition->param_terms = ps_arena_zeroed(&matcher->arena, 1, sizeof(*condition->param_terms));
		if (!condition->param_terms)
			return ps_out_of_memory(error);
		condition->param_terms->kind = ATTRIBUTE_PARAM;
	}
	const uint32_t number = (uint32_t)matcher->condition_count - 1;
	for (const struct yaml_node *item = items; item < items + count; item++) {
		/* Servers run a GET's handler for a HEAD. */
		const bool takes_head = matcher->attributes.kinds[attribute] == ATTRIBUTE_METHOD &&
		                        text_is(text_trim(penstock_text(item->text)), "GET");
		if (!add_alternative(matcher, number, item, item->text, error) ||
		    (takes_head && !add_alternative(matcher, number, item, "HEAD", error)))
			return false;
	}
	return true;
}

static bool add_condition(struct matcher *matcher, const struct yaml_node *entry, struct id_list *clause,
                          struct penstock_error *error)
{
	size_t count;
	const struct yaml_node *items = ps_yaml_items(entry, &count);
	if (!count)
		return ps_yaml_fail_name(entry, error, "`%.60s` needs a value to match; \"*\" matches any",
		                         entry->name);
	uint32_t attribute;
	if (!ps_matcher_attribute(matcher, entry->name, entry, &attribute, error))
		return false;
	for (size_t i = 0; i < count; i++)
		if (!ps_yaml_is_text(&items[i], error))
			return false;
	const uint32_t number = number_condition(matcher, attribute, items, count);
	if (number == MAP_NONE)
		return ps_out_of_memory(error);
	return (number < matcher->condition_count || new_condition(matcher, attribute, items, count, error)) &&
	       add_number(matcher, clause, number, error);
}

static bool read_clause(struct matcher *matcher, const struct yaml_node *map, struct id_list *clause,
                        struct penstock_error *error)
{
	if (!ps_yaml_map(map, error))
		return false;
	for (uint32_t i = 0; map && i < map->count; i++) {
		const enum attribute_kind kind = ps_attribute_kind(penstock_text(map->items[i].name));
		const bool is_unknown_yet =
		        matcher->is_prefilter && (kind == ATTRIBUTE_BODY || kind == ATTRIBUTE_JWT ||
		                                  text_starts(penstock_text(map->items[i].name), VISITOR_PREFIX));
		if (!is_unknown_yet && !add_condition(matcher, &map->items[i], clause, error))
			return false;
	}
	return true;
}

bool ps_matcher_check_param(const struct matcher *matcher, uint32_t selector, uint32_t attribute,
                            const struct yaml_node *place, struct penstock_error *error)
{
	if (matcher->attributes.kinds[attribute] != ATTRIBUTE_PARAM)
		return true;
	struct penstock_text name = matcher->attributes.names[attribute];
	text_cut(&name, '.');
	const uint32_t path = matcher->selectors[selector].path;
	return (path != MAP_NONE && ps_map_get(&matcher->conditions[path].capture_names, name) != MAP_NONE) ||
	       ps_yaml_fail_name(place, error, "`param.%.60s` needs a {%.60s} in the `path` under `match`", name.bytes,
	                         name.bytes);
}

static bool check_params(const struct matcher *matcher, uint32_t selector, const struct id_list *clause,
                         const struct yaml_node *place, struct penstock_error *error)
{
	for (size_t i = 0; i < clause->count; i++)
		if (!ps_matcher_check_param(matcher, selector, matcher->conditions[clause->items[i]].attribute, place,
		                            error))
			return false;
	return true;
}

static bool read_match(struct matcher *matcher, uint32_t number, const struct yaml_node *match,
                       struct penstock_error *error)
{
	struct selector *selector = &matcher->selectors[number];
	if (!read_clause(matcher, match, &selector->match, error))
		return false;
	for (size_t i = 0; i < selector->match.count; i++) {
		const struct condition *condition = &matcher->conditions[selector->match.items[i]];
		const struct attribute_index *index = &matcher->indexes[condition->attribute];
		if (index->terms.kind == ATTRIBUTE_PATH)
			selector->path = selector->match.items[i];
		for (size_t t = 0; t < condition->terms.count; t++)
			index->alternatives[condition->terms.items[t]].selector_count++;
	}
	return check_params(matcher, number, &selector->match, match, error);
}

static bool read_unless(struct matcher *matcher, uint32_t number, const struct yaml_node *unless,
                        struct penstock_error *error)
{
	struct selector *selector = &matcher->selectors[number];
	size_t count;
	for (const struct yaml_node *map = ps_yaml_items(unless, &count); count--; map++) {
		struct id_list clause = { 0 };
		if (!read_clause(matcher, map, &clause, error) || !check_params(matcher, number, &clause, map, error))
			return false;
		if (!map->count)
			return ps_yaml_fail(map, error, "an empty `unless` would exempt every request");
		if (clause.count < map->count)
			continue; /* a prefilter left some of it out, so it exempts nothing */
		struct id_list *kept = ARENA_APPEND(&matcher->arena, selector->unless, selector->unless_count);
		if (!kept)
			return ps_out_of_memory(error);
		*kept = clause;
	}
	return true;
}

uint32_t ps_matcher_add(struct matcher *matcher, const struct yaml_node *map, uint32_t owner,
                        struct penstock_error *error)
{
	const uint32_t number = (uint32_t)matcher->selector_count;
	struct selector *selector = ARENA_APPEND(&matcher->arena, matcher->selectors, matcher->selector_count);
	if (!selector) {
		ps_out_of_memory(error);
		return MAP_NONE;
	}
	*selector = (struct selector){ .path = MAP_NONE, .owner = owner };
	const bool read = read_match(matcher, number, ps_yaml_get(map, "match"), error) &&
	                  read_unless(matcher, number, ps_yaml_get(map, "unless"), error);
	return read ? number : MAP_NONE;
}

/* How many selectors one value could lead to through this condition; the lowest makes the best anchor. `method` loses a
 * tie, since every request has one of a few methods. */
static size_t fan_out(const struct matcher *matcher, const struct condition *condition)
{
	if (condition->param_terms)
		return SIZE_MAX;
	const struct attribute_index *index = &matcher->indexes[condition->attribute];
	size_t most = 0;
	for (size_t i = 0; i < condition->terms.count; i++)
		most = greatest(most, index->alternatives[condition->terms.items[i]].selector_count);
	return 2 * most + (index->terms.kind == ATTRIBUTE_METHOD);
}

static bool anchor_selector(struct matcher *matcher, uint32_t number, struct penstock_error *error)
{
	const struct selector *selector = &matcher->selectors[number];
	struct candidates *anchor = &matcher->unanchored;
	size_t lowest = SIZE_MAX;
	for (size_t i = 0; i < selector->match.count; i++) {
		struct condition *condition = &matcher->conditions[selector->match.items[i]];
		const size_t selectors = fan_out(matcher, condition);
		if (selectors < lowest) {
			lowest = selectors;
			anchor = &condition->anchored;
		}
	}
	const size_t conditions_met = anchor != &matcher->unanchored;
	struct candidate *candidate = ARENA_APPEND(&matcher->arena, anchor->items, anchor->count);
	if (candidate)
		*candidate = (struct candidate){ number,
			                         selector->match.count == conditions_met && !selector->unless_count };
	return candidate || ps_out_of_memory(error);
}

static void link_alternatives(const struct matcher *matcher, const struct alternatives *alternatives)
{
	for (struct alternative *alternative = alternatives->items;
	     alternative < alternatives->items + alternatives->count; alternative++) {
		const struct candidates *anchored = &matcher->conditions[alternative->condition].anchored;
		alternative->anchored = anchored->count ? anchored : NULL;
		for (size_t i = 0; i < alternative->capture_count; i++)
			alternative->captures[i].attribute =
			        ps_map_get(&matcher->attributes.param_numbers, alternative->captures[i].name);
	}
}

bool ps_matcher_finish(struct matcher *matcher, struct penstock_error *error)
{
	for (uint32_t number = 0; number < matcher->selector_count; number++)
		if (matcher->selectors[number].owner != NO_OWNER && !anchor_selector(matcher, number, error))
			return false;
	for (size_t i = 0; i < matcher->index_count; i++)
		for (size_t term = 0; term < matcher->indexes[i].terms.count; term++)
			link_alternatives(matcher, &matcher->indexes[i].alternatives[term]);
	return true;
}

struct matcher *ps_routes_new(const struct yaml_node *routes, size_t count, struct penstock_error *error)
{
	struct matcher *matcher = ps_matcher_new(error);
	bool built = matcher;
	for (uint32_t i = 0; built && i < count; i++)
		built = ps_matcher_add(matcher, &routes[i], i, error) != MAP_NONE;
	if (built && ps_matcher_finish(matcher, error))
		return matcher;
	ps_matcher_free(matcher);
	return NULL;
}
