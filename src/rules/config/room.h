/* A rule's `on_refuse: {waiting_room: ...}`. */
#pragma once

#include "rules/yaml/document.h"

#define FETCH_DESTINATION "header.sec-fetch-dest"

struct room_settings {
	int64_t opens_ns;             /* Unix time; 0 if it is always open */
	int64_t keep_ns;              /* how long a ticket outlasts its expected turn */
	struct penstock_limit per_ip; /* of new tickets; its count is 0 if there is none */
	bool per_ip_is_default;       /* so a ticket that is used comes back, and private addresses are not counted */
	struct penstock_text page;    /* a template; its bytes are NULL for the built-in one */
};

struct rule;

/* Last of a rule's settings. It sets rule->room if the rule has one. */
bool ps_room_settings_read(struct penstock_rules *rules, struct rule *rule, struct penstock_error *error);

/* Returns: NULL if the rule has no room. It lives as long as the rules. */
const struct room_settings *ps_rule_room(const struct penstock_rule *rule);
