/* Keys that check a token's signature. A key fits only the algorithms of its own type, so a token cannot have a public
 * key used as an HMAC secret. OpenSSL does all the cryptography. */
#pragma once

#include <openssl/evp.h>

#include "util/buffer.h"

#define JWT_KEYS_MAX 64

/* A set of algorithms has a bit for each index into this list, which ends in NULL. */
extern const char *const jwt_algorithm_names[];

/* Returns: the index, or -1. */
int jwt_algorithm_find(const char *name);
bool jwt_algorithm_uses_secret(int algorithm);

struct jwt_key {
	char *id; /* NULL: it is tried on every token */
	unsigned algorithms;
	EVP_PKEY *public_key;        /* NULL for a secret */
	struct penstock_text secret; /* borrowed */
};

/* Zeroed, it is empty. Once filled, any number of threads may read it. */
struct jwt_keys {
	size_t count;
	struct jwt_key items[JWT_KEYS_MAX];
};

/* Each returns NULL, or a static phrase that says what is wrong, such as "holds no public key". */
const char *jwt_keys_add_secret(struct jwt_keys *keys, struct penstock_text secret);
/* Takes over the key, also on failure. `id` and `algorithm` may be NULL. */
const char *jwt_keys_add_public(struct jwt_keys *keys, EVP_PKEY *key, const char *id, const char *algorithm);
/* Public keys and certificates. */
const char *jwt_keys_add_pem(struct jwt_keys *keys, struct penstock_text pem);
/* A JWKS or one JWK. Keys that are not public signing keys of a known type are passed over.
 * *is_key_set: whether the text is a JWKS or a JWK at all. If so, the keys that fit were added despite any problem. */
const char *jwt_keys_add_json(struct jwt_keys *keys, struct penstock_text json, bool *is_key_set);
void jwt_keys_clear(struct jwt_keys *keys);

bool jwt_key_verifies(const struct jwt_key *key, int algorithm, struct penstock_text signed_text,
                      struct penstock_text signature);

/* Replaces the contents of `bytes`. Returns: false unless `text` is base64url in its one unpadded spelling. */
bool base64url_decode(struct penstock_text text, struct buffer *bytes);
