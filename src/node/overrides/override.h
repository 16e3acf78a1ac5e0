/* An operator's change: a temporary limit for a rule or for one key, a forced breaker, or the state of a waiting room
 * or of one key's line. It is kept as JSON, in the state file and in Redis:
 *
 *   {"format": 1, "id", "rule", "key": [...], "limit", "capacity", "breaker", "made_us", "until_ms", "keep_ms",
 *    "hidden_key", "state", "message"}
 *
 * For a key that may be a secret the format is 2, and "hidden_key" stands in place of "key". Such a key,
 * an API key for instance, must reach neither Redis nor the state file, so a keyed hash is stored in its place. Every
 * node of a fleet makes the same hash of the same key.
 *
 * Of two overrides with one id, the one that was made later wins. To end an override early, a node makes a later one
 * whose until_ms is 0: a tombstone. Each is kept until keep_ms, when all those that it replaced would have ended, so
 * that a node which was offline cannot bring one of them back. */
#pragma once

#include "node/overrides/key_mask.h"
#include "penstock/breaker.h"
#include "util/json_writer.h"
#include "util/list.h"

#define OVERRIDE_ID_SIZE 13
#define RULE_NAME_SIZE 128 /* more than the longest takes */
#define HIDDEN_KEY_SIZE 49
#define OVERRIDE_NO_END_MS (PENSTOCK_TIME_MAX / PENSTOCK_MILLISECOND - 1) /* the until_ms of a room's state */

/* A key as an operator gives it: one value for each of the rule's key attributes. */
struct key_values {
	bool is_given;
	size_t count;                           /* may be more than `values` holds, which is then an error */
	const char *values[KEY_ATTRIBUTES_MAX]; /* NULL for a value that is not text */
};

struct json_t;

/* `array` may be NULL, for no key. The values point into it. */
struct key_values ps_key_values_from_json(const struct json_t *array);

/* Returns: whether the rule can have this key. If not, *error says why. */
bool ps_key_values_check(const struct penstock_rule *rule, const struct key_values *key, struct penstock_error *error);
/* The same, but no value may be empty. That is more likely a slip than meant for the requests that lack the key. */
bool ps_key_values_check_filled(const struct penstock_rule *rule, const struct key_values *key,
                                struct penstock_error *error);

struct override_spec {
	const char *id, *rule;
	struct key_values key;              /* not given for the rule's own limit */
	const char *limit, *capacity;       /* either may be NULL */
	const char *breaker;                /* "open", "closed" or NULL */
	int64_t made_us, until_ms, keep_ms; /* Unix times */
	const char *hidden_key;             /* or NULL. With it, only the node that was told the key has `key` */
	const char *state, *message;        /* of a room or a line: one of ps_line_state_names. Either may be NULL */
};

struct override {
	struct link link;
	struct override_spec spec; /* points into `fields` and `arena` */
	struct json_t *fields;
	struct arena arena;
	const char *text; /* the stored form, in `arena` */
	bool is_in_force;
	bool was_in_force;             /* the override that it replaces is still in the engine */
	bool is_published;             /* Redis has it */
	bool does_not_fit;             /* in `memory`, so it is not tried again */
	struct penstock_error problem; /* why it does not apply to this node's rules; else empty */
};

/* Both return: NULL if it is not a valid override, or memory ran out. errno is ENOMEM only for the second. */
struct override *ps_override_parse(struct penstock_text text);
struct override *ps_override_new(const struct override_spec *spec);
/* It leaves its list. NULL is fine. */
void ps_override_free(struct override *override);

/* Hashes the spec's rule, key and kind (limit, breaker or state). Every spelling of a key gives the same id. */
bool ps_override_make_id(const struct penstock_rules *rules, const struct override_spec *spec,
                         char id[OVERRIDE_ID_SIZE], struct penstock_error *error);

/* A hash of the secret, and of how the rule makes its keys. While it stays the same, so does each key's hash. */
uint32_t ps_key_scheme(const struct key_policy *policy, const struct penstock_rule *rule);

/* What may be stored of a key in place of its text. */
struct key_identity {
	struct key hash; /* under the policy's secret */
	uint64_t label;  /* see key_label */
	bool may_be_secret;
};

/* `key` is as from ps_key_of_values. */
struct key_identity ps_key_identify(const struct key_policy *policy, const struct penstock_rule *rule,
                                    struct penstock_text key);

/* Writes the hidden form of the spec's key, or "" if it has no key that its rule can have or memory ran out.
 * Returns: whether that key may be a secret. */
bool ps_override_hide_key(const struct key_policy *policy, const struct penstock_rules *rules,
                          const struct override_spec *spec, char text[HIDDEN_KEY_SIZE]);

/* Puts a limit or a state into rules from ps_rules_derive. A forced breaker is only checked, since it acts on the
 * engine. */
bool ps_override_apply(const struct key_policy *policy, const struct override_spec *spec,
                       struct penstock_rules *derived, struct penstock_error *error);

/* As ps_key_show, or "" if the spec has no key. A key that this node's rules cannot have is masked. */
void ps_override_show_key(const struct key_policy *policy, const struct penstock_engine *engine,
                          const struct override_spec *spec, char shown[SHOWN_KEY_SIZE]);

static inline bool override_has_key(const struct override_spec *spec)
{
	return spec->key.is_given || spec->hidden_key;
}

static inline bool override_controls_room(const struct override_spec *spec)
{
	return spec->state;
}

/* Whether it is in force, and gives a state to one key's line in that rule's room. */
static inline bool override_controls_line(const struct override *override, const char *rule)
{
	const struct override_spec *spec = &override->spec;
	return override->is_in_force && override_controls_room(spec) && override_has_key(spec) &&
	       !strcmp(spec->rule, rule);
}

static inline bool override_is_running(const struct override *override, int64_t now_ms)
{
	return now_ms < override->spec.until_ms;
}
