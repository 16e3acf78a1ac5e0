/* One word of an operator's: a limit for a rule or for one key, or a forced breaker, until a time. It is kept as JSON,
 * in the state file and in Redis:
 *
 *   {"format": 1, "id", "rule", "key": [...], "limit", "capacity", "breaker", "made_us", "until_ms", "keep_ms"}
 *
 * For a key that may be a secret the format is 2, and "hidden_key" stands in place of "key": see hidden_key.h.
 *
 * Of two with one id, the later made counts. One is ended by a later one with an until_ms of 0, and each is kept until
 * those that it replaced would have ended, so that a node which was away cannot bring one of them back. */
#pragma once

#include <jansson.h>

#include "node/overrides/hidden_key.h"
#include "penstock/breaker.h"
#include "rules/config/rule.h"
#include "util/list.h"

#define OVERRIDE_ID_SIZE 13

struct override_spec {
	const char *id, *rule;
	const json_t *key;                     /* an array of texts, or NULL for the rule's own limit */
	const char *limit, *capacity;          /* either may be NULL */
	const char *breaker;                   /* "open", "closed" or NULL */
	json_int_t made_us, until_ms, keep_ms; /* Unix times */
	const char *hidden_key;                /* or NULL. With it, only the node that was told the key has `key` */
};

struct override {
	struct link link;
	struct override_spec spec; /* they point into these two */
	json_t *fields, *told_key;
	char *text;
	bool is_in_force;
	bool was_in_force;             /* what it has replaced still is */
	bool is_posted;                /* Redis has it */
	bool does_not_fit;             /* in `memory`, so it is not tried again */
	struct penstock_error problem; /* why it does not apply to this node's rules; else empty */
};

/* Both return: NULL if it is no override, or memory ran out. */
struct override *override_read(struct penstock_text text);
struct override *override_new(const struct override_spec *spec);
/* It leaves its list. NULL is fine. */
void override_free(struct override *override);

/* Set values[] from an array with a text for each of the rule's key attributes. */
bool key_values_read(const struct penstock_rule *rule, const json_t *key, const char *values[KEY_ATTRIBUTES_MAX],
                     struct penstock_error *error);

/* The same for every spelling of the key. The terms need only their rule, key and breaker. */
bool override_name(const struct penstock_rules *rules, const struct override_spec *spec, char id[OVERRIDE_ID_SIZE],
                   struct penstock_error *error);

/* Sets `text` for terms with a key that their rule can have, and else empties it.
 * Returns: whether that key may be a secret. */
bool override_hide_key(const struct penstock_rules *rules, const struct override_spec *spec,
                       char text[HIDDEN_KEY_SIZE]);

static inline bool override_has_key(const struct override_spec *spec)
{
	return spec->key || spec->hidden_key;
}

/* Put a limit in derived rules; a breaker's is only checked. */
bool override_apply(const struct override_spec *spec, struct penstock_rules *derived, struct penstock_error *error);

static inline enum penstock_breaker_state override_breaker_state(const struct override_spec *spec)
{
	return strcmp(spec->breaker, "open") ? PENSTOCK_FORCED_CLOSED : PENSTOCK_FORCED_OPEN;
}
