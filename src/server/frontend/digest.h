/* A digest of several texts, the same on every node, for which no client can find a collision. */
#pragma once

#include <sodium.h>

#include "util/wire.h"

struct text_digest {
	unsigned char bytes[24];
};

struct digester {
	crypto_generichash_state state;
};

static inline void digester_add(struct digester *digester, struct penstock_text text)
{
	char length[8];
	wire_put(length, text.length, sizeof(length));
	crypto_generichash_update(&digester->state, (const unsigned char *)length, sizeof(length));
	crypto_generichash_update(&digester->state, (const unsigned char *)text.bytes, text.length);
}

/* Digests for different purposes never agree. */
static inline void digester_start(struct digester *digester, struct penstock_text purpose)
{
	crypto_generichash_init(&digester->state, NULL, 0, sizeof(struct text_digest));
	digester_add(digester, purpose);
}

static inline struct text_digest digester_finish(struct digester *digester)
{
	struct text_digest digest;
	crypto_generichash_final(&digester->state, digest.bytes, sizeof(digest.bytes));
	return digest;
}
