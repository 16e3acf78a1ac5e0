/* Finds which of many rules cover a request, without testing the rest.
 *
 * A "selector" is one rule's `match` with its `unless` clauses. A clause is a list of "conditions", each of which is an
 * attribute with a list of alternative terms (see term_index.h). Selectors share equal conditions.
 *
 * Each value of a request is looked up in its attribute's index, which marks the conditions that hold. Each selector
 * is anchored to the most selective of its conditions, and is tested only when that one is marked. */
#pragma once

#include "rules/match/routes.h"
#include "rules/match/term_index.h"

struct id_list {
	uint32_t *items;
	size_t count;
};

/* Where a {NAME} lies in a path that its pattern matched. */
struct capture {
	struct penstock_text name;
	uint32_t attribute; /* its param.NAME, or NO_ATTRIBUTE if no rule reads that */
	bool from_end;      /* segments are counted from the last */
	size_t segment;
	size_t prefix_length, suffix_length;
};

/* A selector, in the list of the condition that it is anchored to. */
struct candidate {
	uint32_t selector;
	bool is_certain; /* it has no other condition and no `unless`, so it needs no test */
};

struct candidates {
	struct candidate *items;
	size_t count;
};

/* One entry of a condition's list of values. */
struct alternative {
	uint32_t condition;
	uint32_t rank;                     /* its place in that list */
	const struct candidates *anchored; /* the condition's selectors, or NULL if it has none */
	struct capture *captures;
	size_t capture_count;
};

struct alternatives {
	struct alternative *items;
	size_t count;
	size_t selector_count; /* how many selectors have this term under `match` */
};

struct condition {
	uint32_t attribute;
	struct term_index *param_terms; /* a param.* differs from one selector to the next, so it has its own index */
	struct id_list terms;
	struct candidates anchored; /* the selectors that are anchored to it */
	struct map capture_names;   /* in any of its patterns */
};

struct selector {
	struct id_list match; /* conditions */
	struct id_list *unless;
	size_t unless_count;
	uint32_t path; /* the condition in `match` that gives param.*, or MAP_NONE */
	uint32_t owner;
};

struct attribute_index {
	struct term_index terms;
	struct alternatives *alternatives; /* by term */
};

struct matcher {
	struct arena arena;
	struct attribute_table attributes;
	struct attribute_index *indexes; /* by attribute */
	size_t index_count;
	struct condition *conditions;
	size_t condition_count;
	struct map condition_numbers;
	struct selector *selectors;
	size_t selector_count;
	struct candidates unanchored;
	uint32_t inner_stars; /* the most that any index searched with this matcher's state has */
	bool is_prefilter; /* body.*, jwt.* and visitor.* are not known yet: assume that they match and exempt nothing
	                    */
};

/* ---- Building. On failure these set *error. ---- */

#define NO_OWNER MAP_NONE

struct matcher *ps_matcher_new(struct penstock_error *error);

/* As ps_attribute_add. */
bool ps_matcher_attribute(struct matcher *matcher, const char *name, const struct yaml_node *place, uint32_t *number,
                          struct penstock_error *error);

/* Add the `match` and `unless` of a map. `owner` is the caller's number for it, and must rise from call to call. A
 * selector with NO_OWNER is tested only by ps_match_grants. Returns: the selector's number, or MAP_NONE. */
uint32_t ps_matcher_add(struct matcher *matcher, const struct yaml_node *map, uint32_t owner,
                        struct penstock_error *error);

/* Refuse a param.* that the selector's path does not capture. */
bool ps_matcher_check_param(const struct matcher *matcher, uint32_t selector, uint32_t attribute,
                            const struct yaml_node *place, struct penstock_error *error);

/* Make room in each match_state to search an index that the matcher does not own. */
void ps_matcher_note_stars(struct matcher *matcher, const struct term_index *terms);

/* Call this once, after the last selector has been added. */
bool ps_matcher_finish(struct matcher *matcher, struct penstock_error *error);

/* ---- Matching ---- */

/* What is known of a condition for the current request. */
struct condition_result {
	uint64_t request;                      /* the condition holds if this equals match_state.request */
	const struct attribute_value *value;   /* the first value that met the condition */
	const struct alternative *alternative; /* the first one that this value met */
	const struct attribute_value *latest;  /* the latest value that met it, if all before did too; else NULL */
};

/* An attribute's values in the current request. */
struct attribute_view {
	uint64_t request; /* it has values if this equals match_state.request */
	struct attribute_value *first, *last;
	enum attribute_kind kind;
	const struct attribute_index *index; /* NULL if no condition looks it up */
};

/* One thread's scratch space. `request` counts requests, so that nothing has to be cleared between them. */
struct match_state {
	struct pattern_search search;
	const struct matcher *matcher;
	struct map attribute_numbers; /* a copy of the matcher's */
	struct arena arena;
	struct arena scratch;             /* cleared for each request. Check `exhausted` after using it */
	struct attribute_view *views;     /* by attribute */
	struct condition_result *results; /* by condition */
	uint64_t request;
	bool untrusted_proxy;

	const struct alternatives *alternatives;          /* of the index that is being searched, */
	const struct attribute_value *value;              /* for this value, */
	const struct attribute_value *previous;           /* which came after this one */
	const struct candidates **pending, **pending_end; /* to test: the unanchored, and those of marked conditions */

	struct id_list matched; /* selectors, in the order that they were added */
};

/* Fill state->matched. Returns: false if memory ran out. */
bool ps_match_request(struct match_state *state, const struct penstock_request *request);

/* The two steps of ps_match_request: look up each value, with its second reading, and then test the selectors. */
void ps_match_value(struct match_state *state, struct attribute_view *view, struct attribute_value *value);
void ps_match_selectors(struct match_state *state);

/* Whether the current request meets a selector that grants it something, such as a priority. The test is strict, as
 * for `unless`: all values of a repeated attribute must match. */
bool ps_match_grants(struct match_state *state, uint32_t selector);

/* Whether the current request meets a selector, as for a rule, and whether it meets one of the selector's `unless`. */
bool ps_match_covers(struct match_state *state, uint32_t selector);
bool ps_match_exempts(struct match_state *state, uint32_t selector);

const struct attribute_value *ps_match_param(struct match_state *state, uint32_t selector, uint32_t attribute);

/* The current request's values of an attribute. Returns: NULL if there are none. */
static inline const struct attribute_value *sent_values(const struct match_state *state, uint32_t attribute)
{
	return state->views[attribute].request == state->request ? state->views[attribute].first : NULL;
}

/* The same for a selector that has matched, whose path pattern gives the values of param.*. */
static inline const struct attribute_value *match_values(struct match_state *state, uint32_t selector,
                                                         uint32_t attribute)
{
	return state->views[attribute].kind == ATTRIBUTE_PARAM ? ps_match_param(state, selector, attribute)
	                                                       : sent_values(state, attribute);
}
