#include "server/frontend/jwt/keys.h"

#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/rsa.h>
#include <stdlib.h>

#define RSA_BITS_MIN 2048 /* RFC 7518, section 3.3 */
#define RSA_BITS_MAX 8192
#define TOO_MANY "makes more than 64 keys"

enum jwt_family {
	FAMILY_HMAC,
	FAMILY_RSA,
	FAMILY_RSA_PSS,
	FAMILY_ECDSA,
	FAMILY_EDDSA
};

const char *const jwt_algorithm_names[] = { "HS256", "HS384", "HS512", "RS256", "RS384", "RS512", "PS256",
	                                    "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", NULL };

static const struct jwt_algorithm {
	enum jwt_family family;
	const char *digest;
	const char *curve;
} algorithms[] = {
	{ FAMILY_HMAC, "SHA256", NULL },
	{ FAMILY_HMAC, "SHA384", NULL },
	{ FAMILY_HMAC, "SHA512", NULL },
	{ FAMILY_RSA, "SHA256", NULL },
	{ FAMILY_RSA, "SHA384", NULL },
	{ FAMILY_RSA, "SHA512", NULL },
	{ FAMILY_RSA_PSS, "SHA256", NULL },
	{ FAMILY_RSA_PSS, "SHA384", NULL },
	{ FAMILY_RSA_PSS, "SHA512", NULL },
	{ FAMILY_ECDSA, "SHA256", "prime256v1" },
	{ FAMILY_ECDSA, "SHA384", "secp384r1" },
	{ FAMILY_ECDSA, "SHA512", "secp521r1" },
	{ FAMILY_EDDSA, NULL, NULL },
};

int jwt_algorithm_find(const char *name)
{
	for (int i = 0; name && jwt_algorithm_names[i]; i++)
		if (!strcmp(name, jwt_algorithm_names[i]))
			return i;
	return -1;
}

bool jwt_algorithm_uses_secret(int algorithm)
{
	return algorithms[algorithm].family == FAMILY_HMAC;
}

/* `key` is NULL for a secret. */
static bool fits(const struct jwt_algorithm *algorithm, const EVP_PKEY *key)
{
	char curve[32];
	if (!key || algorithm->family == FAMILY_HMAC)
		return !key && algorithm->family == FAMILY_HMAC;
	if (algorithm->family == FAMILY_EDDSA)
		return EVP_PKEY_is_a(key, "ED25519");
	if (algorithm->family == FAMILY_ECDSA)
		return EVP_PKEY_is_a(key, "EC") && EVP_PKEY_get_group_name(key, curve, sizeof(curve), NULL) &&
		       !strcmp(curve, algorithm->curve);
	return EVP_PKEY_is_a(key, "RSA") && EVP_PKEY_get_bits(key) >= RSA_BITS_MIN &&
	       EVP_PKEY_get_bits(key) <= RSA_BITS_MAX;
}

static unsigned algorithms_for(const EVP_PKEY *key, const char *only)
{
	unsigned set = 0;
	for (unsigned i = 0; jwt_algorithm_names[i]; i++)
		if (fits(&algorithms[i], key) && (!only || !strcmp(only, jwt_algorithm_names[i])))
			set |= 1U << i;
	return set;
}

const char *jwt_keys_add_secret(struct jwt_keys *keys, struct penstock_text secret)
{
	if (keys->count == JWT_KEYS_MAX)
		return TOO_MANY;
	keys->items[keys->count++] = (struct jwt_key){ .algorithms = algorithms_for(NULL, NULL), .secret = secret };
	return NULL;
}

const char *jwt_keys_add_public(struct jwt_keys *keys, EVP_PKEY *key, const char *id, const char *algorithm)
{
	const struct jwt_key added = { .id = id ? strdup(id) : NULL,
		                       .algorithms = algorithms_for(key, algorithm),
		                       .public_key = key };
	if (added.algorithms && keys->count < JWT_KEYS_MAX && (added.id || !id)) {
		keys->items[keys->count++] = added;
		return NULL;
	}
	free(added.id);
	EVP_PKEY_free(key);
	if (!added.algorithms)
		return "holds a key that is not RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519";
	return keys->count < JWT_KEYS_MAX ? "does not fit in memory" : TOO_MANY;
}

void jwt_keys_clear(struct jwt_keys *keys)
{
	for (size_t i = 0; i < keys->count; i++) {
		free(keys->items[i].id);
		EVP_PKEY_free(keys->items[i].public_key);
	}
	keys->count = 0;
}

static bool check_mac(const struct jwt_algorithm *algorithm, struct penstock_text secret, struct penstock_text text,
                      struct penstock_text signature)
{
	unsigned char mac[EVP_MAX_MD_SIZE];
	size_t length;
	return EVP_Q_mac(NULL, "HMAC", NULL, algorithm->digest, NULL, secret.bytes, secret.length,
	                 (const unsigned char *)text.bytes, text.length, mac, sizeof(mac), &length) &&
	       length == signature.length && !CRYPTO_memcmp(mac, signature.bytes, length);
}

static bool check_signature(const struct jwt_algorithm *algorithm, EVP_PKEY *key, struct penstock_text text,
                            struct penstock_text signature)
{
	EVP_MD_CTX *context = EVP_MD_CTX_new();
	EVP_PKEY_CTX *options;
	const bool good = context &&
	                  EVP_DigestVerifyInit_ex(context, &options, algorithm->digest, NULL, NULL, key, NULL) == 1 &&
	                  (algorithm->family != FAMILY_RSA_PSS ||
	                   (EVP_PKEY_CTX_set_rsa_padding(options, RSA_PKCS1_PSS_PADDING) > 0 &&
	                    EVP_PKEY_CTX_set_rsa_pss_saltlen(options, RSA_PSS_SALTLEN_DIGEST) > 0)) &&
	                  EVP_DigestVerify(context, (const unsigned char *)signature.bytes, signature.length,
	                                   (const unsigned char *)text.bytes, text.length) == 1;
	EVP_MD_CTX_free(context);
	return good;
}

/* A token holds R and S side by side, each as wide as the curve; OpenSSL wants them in DER. */
static bool check_ecdsa(const struct jwt_algorithm *algorithm, EVP_PKEY *key, struct penstock_text text,
                        struct penstock_text signature)
{
	const int width = (EVP_PKEY_get_bits(key) + 7) / 8;
	if (signature.length != 2 * (size_t)width)
		return false;
	ECDSA_SIG *pair = ECDSA_SIG_new();
	BIGNUM *r = BN_bin2bn((const unsigned char *)signature.bytes, width, NULL);
	BIGNUM *s = BN_bin2bn((const unsigned char *)signature.bytes + width, width, NULL);
	unsigned char *der = NULL;
	int length = 0;
	if (pair && ECDSA_SIG_set0(pair, r, s)) {
		length = i2d_ECDSA_SIG(pair, &der);
	} else {
		BN_free(r);
		BN_free(s);
	}
	const bool good = length > 0 &&
	                  check_signature(algorithm, key, text, (struct penstock_text){ (char *)der, (size_t)length });
	OPENSSL_free(der);
	ECDSA_SIG_free(pair);
	return good;
}

bool jwt_key_verifies(const struct jwt_key *key, int algorithm, struct penstock_text signed_text,
                      struct penstock_text signature)
{
	if (!(key->algorithms >> algorithm & 1))
		return false;
	const struct jwt_algorithm *used = &algorithms[algorithm];
	const bool good = used->family == FAMILY_HMAC ? check_mac(used, key->secret, signed_text, signature)
	                  : used->family == FAMILY_ECDSA
	                          ? check_ecdsa(used, key->public_key, signed_text, signature)
	                          : check_signature(used, key->public_key, signed_text, signature);
	if (!good)
		ERR_clear_error(); /* or a TLS connection on this thread would report the error as its own */
	return good;
}
