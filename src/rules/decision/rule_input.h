/* What a request asks of one rule: its key, cost and limit, as read from the attributes that were just matched. The
 * functions that return a bool return false for a bad request, with `problem` set. Private to src/rules/decision. */
#pragma once

#include "rules/decision/key_limit.h"

struct rule_input {
	const struct rule *rule;
	struct match_state *match;
	struct penstock_text key;
	const struct attribute_value *key_value; /* of its first attribute */
	uint32_t limit_index;
	bool is_listed; /* the file's `overrides` name its key */
	uint64_t cost;
	uint32_t reserve;
	uint64_t headroom;
	bool has_priority;
	bool is_key_operation;
	bool is_only_rule; /* only_rule: it need not cover the request, which then supplies param.* itself */

	uint32_t bad_attribute; /* an attribute, or NO_ATTRIBUTE for the request's cost */
	const char *problem;
};

bool ps_input_read_key(struct rule_input *input, struct arena *arena);

/* After the key. Returns: the key as it is without `exact_key: false`; NULL if that is the same, or memory is short. */
const struct penstock_text *ps_input_unfolded_key(const struct rule_input *input, struct arena *arena);

/* After the key: the cost, and the limit that the file gives the key by its tier and `overrides`. */
bool ps_input_read_cost(struct rule_input *input, const struct penstock_request *request);
bool ps_input_read_tier(struct rule_input *input);
void ps_input_read_overrides(struct rule_input *input);

/* After those: `limit_from`, `billing_date` and a standing override. That outranks the file's `overrides`, which
 * outrank `limit_from`, which outranks a tier. */
bool ps_input_read_terms(struct rule_input *input, struct key_terms *terms);

/* Returns: the index of the limit that an operator has given the key for a while, or MAP_NONE. */
uint32_t ps_input_key_override(const struct rule_input *input);

/* A request must leave what is reserved for each priority above its own. */
void ps_input_read_priority(struct rule_input *input, const struct penstock_limit *limit);
