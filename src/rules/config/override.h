/* Rule sets in which an operator has put other limits in the place of the file's. */
#pragma once

#include "core/table/key.h"
#include "rules/config/rule.h"

#define OVERRIDES_MAX 256

/* Returns: NULL if there is no rule of that name. */
const struct penstock_rule *ps_rules_find(const struct penstock_rules *rules, const char *name);

/* A key's value as an operator gives it. An address may be written as the range that the hot keys show. */
struct penstock_text ps_operator_value(const char *attribute, const char *text);

/* The key that has these values, one for each of the rule's key attributes. If memory runs out, arena->exhausted is
 * set. */
struct penstock_text ps_key_of_values(const struct penstock_rule *rule, const char *const *values, struct arena *arena);

/* A copy of `base` that may be changed until an engine uses it. Returns: NULL if memory ran out. */
struct penstock_rules *ps_rules_derive(struct penstock_rules *base);

struct key_digest {
	struct key_secret secret; /* the same for all the overrides of a rule */
	struct key hash;
};

struct limit_override {
	const struct penstock_rule *rule; /* of the derived set or of its base */
	struct penstock_text key;         /* with neither this nor a digest, it replaces the rule's own limit */
	const char *limit;                /* a rate, or for a concurrency limit a number */
	const char *capacity;             /* or NULL */
	const struct key_digest *digest;  /* or NULL. It names the key, whose text may then be unknown */
	int64_t since_unix_ns;
};

/* At most OVERRIDES_MAX times on one derived set. Returns: false, with *error set and nothing changed. */
bool ps_rules_override(struct penstock_rules *derived, const struct limit_override *override,
                       struct penstock_error *error);

/* Returns: the index of the limit that an operator has given the key, or MAP_NONE. */
uint32_t ps_key_override_limit(const struct rule *rule, struct penstock_text key);
