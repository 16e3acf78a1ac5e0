/* The start of matching a request: normalises each attribute that the rules read, derives query.* and cookie.* from
 * `path` and `header.cookie`, and passes every value to the matcher. */
#include "rules/match/matcher.h"
#include "rules/value/uri.h"
#include "util/percent.h"
#include "util/text.h"

FLATTEN static struct attribute_value *add_value(struct match_state *state, uint32_t attribute,
                                                 struct penstock_text text)
{
	struct attribute_view *view = &state->views[attribute];
	struct attribute_value *value = ps_value_new(&state->scratch, view->kind, text);
	if (value)
		ps_match_value(state, view, value);
	return value;
}

static struct penstock_text decoded(struct arena *arena, struct penstock_text text, bool plus_is_space)
{
	const bool escaped = text_find_either(text, '%', plus_is_space ? '+' : '%') < text.length;
	char *bytes = escaped ? ps_arena_take(arena, text.length) : NULL;
	return bytes ? (struct penstock_text){ bytes, percent_decode(text, plus_is_space, bytes) } : text;
}

/* Many servers read item[] and item[0] as item. */
static struct penstock_text without_index(struct penstock_text name)
{
	if (!name.length || name.bytes[name.length - 1] != ']')
		return name;
	size_t length = name.length - 1;
	while (length && is_digit(name.bytes[length - 1]))
		length--;
	return length && name.bytes[length - 1] == '[' ? text_head(name, length - 1) : name;
}

/* Returns: the value, if the rules read it. */
static struct attribute_value *read_pair(struct match_state *state, struct penstock_text pair)
{
	const struct map *numbers = &state->matcher->attributes.query_numbers;
	const struct penstock_text name = text_trim(decoded(&state->scratch, text_cut(&pair, '='), true));
	uint32_t attribute = map_value(numbers, name, true);
	if (attribute == NO_ATTRIBUTE && without_index(name).length < name.length)
		attribute = ps_map_get(numbers, without_index(name));
	return attribute == NO_ATTRIBUTE ? NULL : add_value(state, attribute, decoded(&state->scratch, pair, true));
}

/* Older servers also split a query at semicolons. */
FLATTEN static void read_query(struct match_state *state, struct penstock_text target)
{
	struct penstock_text path, query;
	ps_split_target(target, &path, &query);
	const bool has_semicolon = text_has(query, ';');
	while (query.length) {
		const struct penstock_text pair = text_cut(&query, '&');
		const bool is_ambiguous = has_semicolon && text_has(pair, ';');
		for (struct penstock_text rest = pair; is_ambiguous && rest.length;)
			read_pair(state, text_cut(&rest, ';'));
		struct attribute_value *whole = read_pair(state, pair);
		if (whole)
			whole->is_second_reading = is_ambiguous;
	}
}

/* Most frameworks take the quotes off a cookie and decode it, so a cookie has one value however it is written. */
FLATTEN static void read_cookies(struct match_state *state, struct penstock_text header)
{
	while (header.length) {
		struct penstock_text pair = text_cut(&header, ';');
		const struct penstock_text name = decoded(&state->scratch, text_trim(text_cut(&pair, '=')), false);
		const uint32_t attribute = map_value(&state->matcher->attributes.cookie_numbers, name, true);
		if (attribute == NO_ATTRIBUTE)
			continue;
		pair = text_trim(pair);
		if (pair.length > 1 && pair.bytes[pair.length - 1] == '"' && text_take(&pair, '"'))
			pair.length--;
		add_value(state, attribute, decoded(&state->scratch, pair, false));
	}
}

static void read_attribute(struct match_state *state, uint32_t attribute, struct penstock_text text)
{
	struct attribute_view *view = &state->views[attribute];
	struct attribute_value *value = ps_arena_take(&state->scratch, sizeof(*value));
	if (!value)
		return;
	if (view->kind == ATTRIBUTE_PATH) {
		if (state->matcher->attributes.query_numbers.count)
			read_query(state, text);
		ps_normalize_target(&state->scratch, text, value);
	} else {
		if (view->kind == ATTRIBUTE_COOKIE_HEADER && state->matcher->attributes.cookie_numbers.count)
			read_cookies(state, text);
		ps_normalize(&state->scratch, view->kind, text, value);
	}
	ps_match_value(state, view, value);
}

FLATTEN bool ps_match_request(struct match_state *state, const struct penstock_request *request)
{
	arena_clear(&state->scratch);
	state->request++;
	state->untrusted_proxy = request->untrusted_proxy;
	state->pending_end = state->pending + 1;
	const struct penstock_attribute *sent = request->attributes;
	for (size_t left = request->attribute_count; left; left--, sent++) {
		const uint32_t attribute = map_value(&state->attribute_numbers, sent->name, true);
		if (attribute != NO_ATTRIBUTE)
			read_attribute(state, attribute, sent->value);
	}
	ps_match_selectors(state);
	return !state->scratch.exhausted;
}
