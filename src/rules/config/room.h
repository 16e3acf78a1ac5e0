/* A rule's `on_refuse: {waiting_room: ...}`. */
#pragma once

#include "rules/yaml/document.h"

#define FETCH_DESTINATION "header.sec-fetch-dest"

struct room_settings {
	int64_t opens_ns;             /* Unix time; 0 if it is always open */
	int64_t keep_ns;              /* how long a ticket outlasts its expected turn */
	struct penstock_limit per_ip; /* limits new tickets; its count is 0 if there is no limit */
	bool per_ip_is_default;    /* then a ticket that is used is refunded, and private addresses are not counted */
	struct penstock_text page; /* a template; its bytes are NULL for the built-in one */
};

/* Returns: NULL if the rule has no room. It lives as long as the rules. */
const struct room_settings *ps_rule_room(const struct penstock_rule *rule);
