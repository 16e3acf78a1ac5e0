/* Public keys from PEM and from JSON Web Keys (RFC 7517, 7518 and 8037). */
#include "server/frontend/jwt/keys.h"

#include <jansson.h>
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/param_build.h>
#include <openssl/pem.h>
#include <sodium.h>

#define COORDINATE_MAX 66

bool base64url_decode(struct penstock_text text, struct buffer *bytes)
{
	buffer_clear(bytes);
	for (size_t i = 0; i < text.length; i++)
		if (text.bytes[i] & 0x80) /* libsodium 1.0.18 reads these as _ */
			return false;
	return buffer_reserve(bytes, text.length + 1) &&
	       !sodium_base642bin((unsigned char *)bytes->bytes, bytes->capacity, text.bytes, text.length, NULL,
	                          &bytes->length, NULL, sodium_base64_VARIANT_URLSAFE_NO_PADDING);
}

static EVP_PKEY *key_from_der(const char *label, const unsigned char *der, long length)
{
	if (!strcmp(label, PEM_STRING_PUBLIC))
		return d2i_PUBKEY(NULL, &der, length);
	if (!strcmp(label, PEM_STRING_RSA_PUBLIC))
		return d2i_PublicKey(EVP_PKEY_RSA, NULL, &der, length);
	X509 *certificate = strcmp(label, PEM_STRING_X509) ? NULL : d2i_X509(NULL, &der, length);
	EVP_PKEY *key = certificate ? X509_get_pubkey(certificate) : NULL;
	X509_free(certificate);
	return key;
}

const char *jwt_keys_add_pem(struct jwt_keys *keys, struct penstock_text pem)
{
	const size_t before = keys->count;
	const char *problem = NULL;
	BIO *input = BIO_new_mem_buf(pem.bytes, (int)pem.length);
	char *label, *headers;
	unsigned char *der;
	long length;
	while (input && !problem && PEM_read_bio(input, &label, &headers, &der, &length)) {
		EVP_PKEY *key = key_from_der(label, der, length);
		problem = key ? jwt_keys_add_public(keys, key, NULL, NULL)
		              : "holds something other than a public key or a certificate; "
		                "`openssl pkey -pubout` gives a private key's public half";
		OPENSSL_free(label);
		OPENSSL_free(headers);
		OPENSSL_free(der);
	}
	const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
	BIO_free(input);
	ERR_clear_error();
	return problem || (at_end && keys->count > before) ? problem : "is neither well-formed PEM nor a JWKS";
}

static const char *member(const json_t *jwk, const char *name)
{
	return json_string_value(json_object_get(jwk, name));
}

static bool member_is(const json_t *jwk, const char *name, const char *value)
{
	return member(jwk, name) && !strcmp(member(jwk, name), value);
}

/* Some issuers pad their numbers, against the RFC. */
static bool decode_member(const json_t *jwk, const char *name, struct buffer *bytes)
{
	struct penstock_text text = penstock_text(member(jwk, name) ? member(jwk, name) : "");
	return base64url_decode(text_cut(&text, '='), bytes) && bytes->length;
}

static BIGNUM *number_member(const json_t *jwk, const char *name)
{
	struct buffer bytes = { 0 };
	BIGNUM *number = decode_member(jwk, name, &bytes)
	                         ? BN_bin2bn((unsigned char *)bytes.bytes, (int)bytes.length, NULL)
	                         : NULL;
	ps_buffer_free(&bytes);
	return number;
}

static EVP_PKEY *key_from_parameters(const char *type, OSSL_PARAM *parameters)
{
	EVP_PKEY *key = NULL;
	EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, type, NULL);
	if (context && parameters && EVP_PKEY_fromdata_init(context) == 1)
		EVP_PKEY_fromdata(context, &key, EVP_PKEY_PUBLIC_KEY, parameters);
	EVP_PKEY_CTX_free(context);
	return key;
}

static EVP_PKEY *rsa_key(const json_t *jwk)
{
	BIGNUM *modulus = number_member(jwk, "n"), *exponent = number_member(jwk, "e");
	OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
	OSSL_PARAM *parameters = NULL;
	/* With an exponent of 1 anyone could sign. */
	if (modulus && exponent && !BN_is_one(exponent) && builder &&
	    OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_N, modulus) &&
	    OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_E, exponent))
		parameters = OSSL_PARAM_BLD_to_param(builder);
	EVP_PKEY *key = key_from_parameters("RSA", parameters);
	OSSL_PARAM_free(parameters);
	OSSL_PARAM_BLD_free(builder);
	BN_free(modulus);
	BN_free(exponent);
	return key;
}

/* The coordinates are read as numbers, because some issuers drop their leading zeros. OpenSSL checks that the point is
 * on the curve. */
static EVP_PKEY *ec_key(const json_t *jwk)
{
	const int width = member_is(jwk, "crv", "P-256")   ? 32
	                  : member_is(jwk, "crv", "P-384") ? 48
	                  : member_is(jwk, "crv", "P-521") ? COORDINATE_MAX
	                                                   : 0;
	BIGNUM *x = number_member(jwk, "x"), *y = number_member(jwk, "y");
	unsigned char point[1 + 2 * COORDINATE_MAX] = { POINT_CONVERSION_UNCOMPRESSED };
	EVP_PKEY *key = NULL;
	if (width && x && y && BN_bn2binpad(x, point + 1, width) > 0 && BN_bn2binpad(y, point + 1 + width, width) > 0) {
		OSSL_PARAM parameters[] = {
			OSSL_PARAM_construct_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME, (char *)member(jwk, "crv"), 0),
			OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PUB_KEY, point, 1 + 2 * (size_t)width),
			OSSL_PARAM_END,
		};
		key = key_from_parameters("EC", parameters);
	}
	BN_free(x);
	BN_free(y);
	return key;
}

static EVP_PKEY *edwards_key(const json_t *jwk)
{
	struct buffer x = { 0 };
	EVP_PKEY *key = NULL;
	if (member_is(jwk, "crv", "Ed25519") && decode_member(jwk, "x", &x))
		key = EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, (unsigned char *)x.bytes, x.length);
	ps_buffer_free(&x);
	return key;
}

static bool is_for_signatures(const json_t *jwk)
{
	const json_t *operations = json_object_get(jwk, "key_ops");
	bool verifies = !operations;
	for (size_t i = 0; i < json_array_size(operations); i++) {
		const char *operation = json_string_value(json_array_get(operations, i));
		verifies |= operation && !strcmp(operation, "verify");
	}
	return verifies && (!json_object_get(jwk, "use") || member_is(jwk, "use", "sig"));
}

static void add_jwk(struct jwt_keys *keys, const json_t *jwk)
{
	EVP_PKEY *key = !is_for_signatures(jwk)        ? NULL
	                : member_is(jwk, "kty", "RSA") ? rsa_key(jwk)
	                : member_is(jwk, "kty", "EC")  ? ec_key(jwk)
	                : member_is(jwk, "kty", "OKP") ? edwards_key(jwk)
	                                               : NULL;
	if (key)
		jwt_keys_add_public(keys, key, member(jwk, "kid"), member(jwk, "alg"));
	ERR_clear_error();
}

const char *jwt_keys_add_json(struct jwt_keys *keys, struct penstock_text json, bool *is_key_set)
{
	const size_t before = keys->count;
	json_t *root = json_loadb(json.bytes, json.length, JSON_REJECT_DUPLICATES, NULL);
	const json_t *list = json_object_get(root, "keys");
	const char *problem = NULL;
	*is_key_set = json_is_array(list) || member(root, "kty");
	if (!root)
		problem = "is not well-formed JSON";
	else if (!*is_key_set)
		problem = "is not a JWKS: a JSON object with a list of `keys`";
	else if (json_array_size(list) > JWT_KEYS_MAX - keys->count)
		problem = "makes more than 64 keys";
	else if (!list)
		add_jwk(keys, root);
	for (size_t i = 0; i < json_array_size(list) && i < JWT_KEYS_MAX - before; i++)
		add_jwk(keys, json_array_get(list, i));
	json_decref(root);
	return problem || keys->count > before ? problem : "holds no public signing key of a known type and safe size";
}
