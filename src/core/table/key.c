#include "core/table/key.h"

#include <endian.h>
#include <errno.h>
#include <sodium/crypto_shorthash_siphash24.h>
#include <unistd.h>

int ps_key_secret_random(struct key_secret *secret)
{
	return getentropy(secret->bytes, sizeof secret->bytes) ? -errno : 0;
}

struct key ps_key_hash(const struct key_secret *secret, const void *bytes, size_t length)
{
	uint64_t words[2];
	crypto_shorthash_siphashx24((unsigned char *)words, bytes, length, secret->bytes);
	return key_from_words(le64toh(words[0]), le64toh(words[1]));
}

uint64_t ps_fingerprint(uint64_t seed, struct penstock_text text)
{
	struct key_secret secret = { 0 };
	wire_put(secret.bytes, seed, sizeof(seed));
	return ps_key_hash(&secret, text.bytes, text.length).low;
}
