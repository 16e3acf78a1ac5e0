/* An override's key may be a secret, such as an API key, which must reach neither Redis nor the state file. A keyed
 * hash is stored in its place. Every node of a fleet makes the same hash of the same key. */
#pragma once

#include "rules/config/override.h"

#define HIDDEN_KEY_SIZE 49
#define KNOWN_KEY_BYTES 63 /* as much of a key's text as the list of hot keys keeps */

/* Stored as hex: 12, 8 and 4 bytes for these fields, each little-endian. */
struct hidden_key {
	struct key_digest digest; /* its secret is not stored */
	uint64_t label;           /* see ps_key_label */
	uint32_t scheme;          /* a hash of the secret, and of how the rule makes its keys */
};

void ps_hidden_key_write(const struct key_secret *secret, const struct penstock_rule *rule, struct penstock_text key,
                         char text[HIDDEN_KEY_SIZE]);

/* Returns: false if the text is malformed, or the secret or the rule's key has changed since it was written. */
bool ps_hidden_key_read(const struct key_secret *secret, const struct penstock_rule *rule, const char *text,
                        struct hidden_key *hidden);

/* A hash of a key's first KNOWN_KEY_BYTES. A key's mask is made from this, so an override whose key is hidden shows the
 * same mask as that key does among the hot keys. */
static inline uint64_t ps_key_label(const struct key_secret *secret, struct penstock_text known)
{
	return ps_key_hash(secret, known.bytes, known.length).low;
}
