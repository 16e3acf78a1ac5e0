#include "redis/format/keys.h"

#include <openssl/evp.h>
#include <sodium.h>

#include "redis/format/slot.h"

/* Part of the stored format. The tag of shard N falls in the Nth 128th of a cluster's slots. */
static const char tags[2 * SHARDS + 1] = "14104D185G4Y07034n29252136324w4s0j0n0b0f1a1e0s0w0H0L1Z0D0Y1G0Q0U"
                                         "15114E195F4X06024o28242037334v4r0k0o0c0g0z1d0r0v0I0M0A0E0X1F0P0T"
                                         "16124F4B5E0905014l4h272334304u380h0l1z0d0y1g0q0u0J0N0B0F1A1E0S0W"
                                         "17134G4C5D0804004m4i262235314t390i0m0a0e0x1f0p0t0K0O0C0G0Z1D0R0V";

static struct digest digest_of(const void *bytes, size_t length, const struct digest *salt)
{
	struct digest digest;
	crypto_generichash_blake2b_salt_personal(digest.bytes, sizeof digest.bytes, bytes, length, NULL, 0, salt->bytes,
	                                         NULL);
	return digest;
}

void ps_key_space_init(struct key_space *space, const char *prefix, const char *key_secret)
{
	snprintf(space->prefix, sizeof space->prefix, "%s", prefix);
	space->salt = digest_of(key_secret, strlen(key_secret), &(struct digest){ 0 });
	for (size_t shard = 0; shard < SHARDS; shard++)
		space->slots[shard] = ps_redis_slot(&tags[2 * shard], 2);
}

struct digest ps_digest_values(const struct key_space *space, struct penstock_text values)
{
	return digest_of(values.bytes, values.length, &space->salt);
}

struct digest ps_digest_rule(const struct penstock_shared_rule *rule)
{
	const struct digest kind = { { (unsigned char)rule->limits[0].algorithm,
		                       (unsigned char)rule->rule->decimals } };
	return digest_of(rule->rule->name, strlen(rule->rule->name), &kind);
}

struct digest ps_digest_name(const char *name)
{
	return digest_of(name, strlen(name), &(struct digest){ 0 });
}

char *ps_key_start(const struct key_space *space, unsigned shard, char name[KEY_NAME_SIZE])
{
	const char *tag = &tags[2 * (size_t)shard];
	return mempcpy(stpcpy(name, space->prefix), (const char[]){ '{', tag[0], tag[1], '}' }, 4);
}

size_t ps_key_name(const struct key_space *space, unsigned shard, struct key key, char name[KEY_NAME_SIZE])
{
	unsigned char hash[KEY_BYTES];
	wire_put_key(hash, key);
	char *end = ps_key_start(space, shard, name);
	return (size_t)(end - name) + (size_t)EVP_EncodeBlock((unsigned char *)end, hash, sizeof hash);
}
