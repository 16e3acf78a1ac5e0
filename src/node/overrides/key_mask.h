/* How keys are shown to operators and in logs. A key that may be a secret is replaced by a mask: four dots and a short
 * hash, which is the same each time and on every node of a fleet. */
#pragma once

#include "rules/config/override.h"
#include "rules/yaml/document.h"

#define SHOWN_KEY_SIZE 256
#define KNOWN_KEY_BYTES 63 /* as much of a key's text as the list of hot keys keeps */
#define KEY_MASK "\u2022\u2022\u2022\u2022"

/* The settings that say which keys are secrets, and how to hide them. */
struct key_policy {
	struct key_secret secret;     /* derived from `redis.key_secret` */
	struct penstock_redis *redis; /* or NULL. Set it before the policy is used for masks */
	char **shown;                 /* `admin.show_keys`: attributes that are never masked */
	size_t shown_count;
	struct arena arena;
};

/* The two settings are checked with the rest of their sections, so this only skips what is not text.
 * Returns: false if memory ran out. Free it either way. */
bool ps_key_policy_read(struct key_policy *policy, const struct yaml_node *root);
void ps_key_policy_free(struct key_policy *policy);

/* A key counts as a secret unless each of its attributes is listed in `admin.show_keys` or is known to be harmless. One
 * of harmless attributes still does if its text looks like a token. */
bool ps_key_may_be_secret(const struct key_policy *policy, const struct penstock_rule *rule, struct penstock_text text);

/* `text` is as from penstock_outcome_key. `shown` is printable UTF-8. Returns: whether it is masked. */
bool ps_key_show(const struct key_policy *policy, const struct penstock_engine *engine,
                 const struct penstock_rule *rule, struct penstock_text text, char shown[SHOWN_KEY_SIZE]);

/* A hash of a key's first KNOWN_KEY_BYTES. A key's mask is made from this, so an override whose key is hidden shows the
 * same mask as that key does among the hot keys. */
static inline uint64_t key_label(const struct key_secret *secret, struct penstock_text known)
{
	return ps_key_hash(secret, known.bytes, known.length).low;
}

/* What masks are made from. Any thread may call it. */
struct key ps_key_mask_hash(const struct key_policy *policy, const struct penstock_engine *engine, uint64_t label);

/* The mask of the key that has this label. */
void ps_key_mask(const struct key_policy *policy, const struct penstock_engine *engine, uint64_t label,
                 char shown[SHOWN_KEY_SIZE]);
