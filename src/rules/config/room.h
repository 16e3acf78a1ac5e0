/* A rule's `on_refuse: {waiting_room: ...}`. */
#pragma once

#include "rules/yaml/document.h"

#define FETCH_DESTINATION "header.sec-fetch-dest"

#define NO_STOCK SIZE_MAX
#define PASSES_MAX 1000000 /* in one room, with those that have ended and are still remembered */

struct room_settings {
	int64_t opens_ns, closes_ns;  /* Unix times; 0 if there is none */
	int64_t keep_ns;              /* how long a ticket outlasts its expected turn */
	struct penstock_limit per_ip; /* limits new tickets; its count is 0 if there is no limit */
	bool per_ip_is_default;    /* then a ticket that is used is refunded, and private addresses are not counted */
	struct penstock_text page; /* a template; its bytes are NULL for the built-in one */
	size_t stock_index;        /* of the rule that `closes_with` names, or NO_STOCK */

	/* The rest is for a room with `pass`. */
	int64_t pass_ns;       /* how long a pass may be idle; 0 if the room gives none */
	uint64_t max_visitors; /* or PENSTOCK_UNLIMITED */
	struct rate pass_rate;
	int64_t pass_interval_ns, pass_burst_ns; /* the same as a token bucket; both are 0 if it is unlimited */
	uint32_t protected_selector;             /* or MAP_NONE */
	uint32_t visitor_attribute;              /* NO_ATTRIBUTE if no rule reads visitor.RULE */
	struct penstock_text pass_cookie;        /* its name, followed by a NUL */
	const char *door;                        /* or NULL */
};

/* Returns: NULL if the rule has no room. It lives as long as the rules. */
const struct room_settings *ps_rule_room(const struct penstock_rule *rule);

/* Returns: the `waiting_room` of a rule as it is written, or NULL. */
const struct yaml_node *ps_room_yaml(const struct yaml_node *rule);

/* Returns: a map whose `match` is `protects`. It points to *match. */
struct yaml_node ps_room_protected_selector(const struct yaml_node *protects, struct yaml_node *match);
