#include "rules/match/matcher.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

static void mark_conditions(struct pattern_search *search, uint32_t term)
{
	struct match_state *state = (struct match_state *)search;
	const struct alternatives *alternatives = &state->alternatives[term];
	for (const struct alternative *alternative = alternatives->items, *end = alternative + alternatives->count;
	     alternative < end; alternative++) {
		struct condition_result *result = &state->results[alternative->condition];
		if (result->request != state->request) {
			*result = (struct condition_result){ state->request, state->value, alternative,
				                             state->previous ? NULL : state->value };
			if (alternative->anchored)
				*state->pending_end++ = alternative->anchored;
		} else if (result->value == state->value && alternative->rank < result->alternative->rank) {
			result->alternative = alternative;
		} else if (state->previous && result->latest == state->previous) {
			result->latest = state->value;
		}
	}
}

struct match_state *ps_match_state_new(const struct matcher *matcher)
{
	struct match_state *state = calloc(1, sizeof(*state));
	if (!state)
		return NULL;
	struct arena *arena = &state->arena;
	state->matcher = matcher;
	state->attribute_numbers = matcher->attributes.numbers;
	state->search.star_visits = ps_arena_zeroed(arena, matcher->inner_stars, sizeof(uint64_t));
	state->results = ps_arena_zeroed(arena, matcher->condition_count, sizeof(struct condition_result));
	state->pending = ps_arena_zeroed(arena, 1 + matcher->condition_count, sizeof(void *));
	state->matched.items = ps_arena_zeroed(arena, matcher->selector_count, sizeof(uint32_t));
	state->views = ps_arena_zeroed(arena, matcher->attributes.count, sizeof(struct attribute_view));
	if (arena->exhausted) {
		ps_match_state_free(state);
		return NULL;
	}
	state->pending[0] = &matcher->unanchored;
	for (size_t i = 0; i < matcher->attributes.count; i++) {
		state->views[i].kind = matcher->attributes.kinds[i];
		state->views[i].index = matcher->indexes[i].terms.count ? &matcher->indexes[i] : NULL;
	}
	return state;
}

void ps_match_state_free(struct match_state *state)
{
	if (!state)
		return;
	ps_arena_free(&state->scratch);
	ps_arena_free(&state->arena);
	free(state);
}

static struct penstock_text captured(struct penstock_text path, const struct capture *capture)
{
	size_t start = 0, end = path.length;
	if (capture->from_end) {
		start = text_after_last(path, end, '/');
		for (size_t i = 0; i < capture->segment; i++)
			start = text_after_last(path, end = start - 1, '/');
	} else {
		end = 0; /* a path starts with a slash */
		for (size_t i = 0; i < capture->segment; i++)
			end = text_find_from(path, start = end + 1, '/');
	}
	start += capture->prefix_length;
	return (struct penstock_text){ path.bytes + start, end - capture->suffix_length - start };
}

FLATTEN const struct attribute_value *ps_match_param(struct match_state *state, uint32_t selector, uint32_t attribute)
{
	const struct condition_result *result = &state->results[state->matcher->selectors[selector].path];
	if (result->request != state->request)
		return NULL;
	for (size_t i = 0; i < result->alternative->capture_count; i++) {
		const struct capture *capture = &result->alternative->captures[i];
		if (capture->attribute == attribute)
			return ps_value_new(&state->scratch, ATTRIBUTE_PARAM, captured(result->value->exact, capture));
	}
	return NULL;
}

NOINLINE static bool param_holds(struct match_state *state, uint32_t selector, const struct condition *condition)
{
	const struct attribute_value *value = ps_match_param(state, selector, condition->attribute);
	return value && ps_term_index_best(condition->param_terms, value, &state->search) != MAP_NONE;
}

/* One value is enough to bring a request under a rule. An exemption or a priority (`is_strict`) needs all of them to
 * match, or a client could add a second value that the upstream ignores. The exception is a list in a verified token.
 */
static bool holds(struct match_state *state, uint32_t selector, uint32_t number, bool is_strict)
{
	const struct condition *condition = &state->matcher->conditions[number];
	const struct condition_result *result = &state->results[number];
	if (result->request != state->request)
		return condition->param_terms && param_holds(state, selector, condition);
	if (!is_strict)
		return true;
	const struct attribute_view *view = &state->views[condition->attribute];
	if (view->kind == ATTRIBUTE_IP && state->untrusted_proxy)
		return false;
	return view->kind == ATTRIBUTE_JWT || result->latest == view->last;
}

static bool all_hold(struct match_state *state, uint32_t selector, const struct id_list *clause, bool is_strict)
{
	for (size_t i = 0; i < clause->count; i++)
		if (!holds(state, selector, clause->items[i], is_strict))
			return false;
	return true;
}

static bool is_exempt(struct match_state *state, uint32_t number, bool is_strict)
{
	const struct selector *selector = &state->matcher->selectors[number];
	for (size_t i = 0; i < selector->unless_count; i++)
		if (all_hold(state, number, &selector->unless[i], is_strict))
			return true;
	return false;
}

static bool selects(struct match_state *state, uint32_t number, bool is_strict)
{
	return all_hold(state, number, &state->matcher->selectors[number].match, is_strict) &&
	       !is_exempt(state, number, !is_strict);
}

FLATTEN bool ps_match_covers(struct match_state *state, uint32_t selector)
{
	return selects(state, selector, false);
}

FLATTEN bool ps_match_exempts(struct match_state *state, uint32_t selector)
{
	return is_exempt(state, selector, true);
}

FLATTEN bool ps_match_grants(struct match_state *state, uint32_t selector)
{
	return selects(state, selector, true);
}

void ps_match_value(struct match_state *state, struct attribute_view *view, struct attribute_value *value)
{
	const struct attribute_value *previous = NULL;
	if (view->request == state->request) {
		previous = view->last;
		view->last->next = value;
	} else {
		view->request = state->request;
		view->first = value;
	}
	for (; value; previous = value, value = value->next) {
		view->last = value;
		if (!view->index)
			continue;
		state->alternatives = view->index->alternatives;
		state->value = value;
		state->previous = previous;
		ps_term_index_search(&view->index->terms, value, &state->search, mark_conditions);
	}
}

/* Usually few selectors match, so an insertion sort keeps them in order. */
void ps_match_selectors(struct match_state *state)
{
	uint32_t *matched = state->matched.items;
	size_t count = 0;
	for (const struct candidates **pending = state->pending; pending < state->pending_end; pending++) {
		const struct candidate *candidate = (*pending)->items;
		for (size_t left = (*pending)->count; left; left--, candidate++) {
			const uint32_t selector = candidate->selector;
			if (!candidate->is_certain && !selects(state, selector, false))
				continue;
			size_t at = count++;
			for (; at && matched[at - 1] > selector; at--)
				matched[at] = matched[at - 1];
			matched[at] = selector;
		}
	}
	assert(count <= state->matcher->selector_count);
	state->matched.count = count;
}

int ps_routes_find(struct match_state *state, const struct penstock_request *request)
{
	if (!ps_match_request(state, request))
		return -ENOMEM;
	return state->matched.count ? (int)state->matched.items[0] : -ENOENT;
}
