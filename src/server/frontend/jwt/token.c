#include "server/frontend/jwt/token.h"

#include <jansson.h>

#define MALFORMED "The token is not a well-formed signed JWT."
#define TIME_MAX_S 1e15

/* What a signature check needs. Keys that the token itself offers (jwk, jku, x5c, x5u) are never looked at. */
struct signed_token {
	int algorithm;
	const char *key_id;
	struct penstock_text text, signature;
	bool key_named; /* one of the keys has its id */
};

static json_t *decode_object(struct penstock_text part, struct buffer *bytes)
{
	if (!base64url_decode(part, bytes))
		return NULL;
	json_t *object =
	        json_loadb(bytes->bytes, bytes->length, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, NULL);
	if (json_is_object(object))
		return object;
	json_decref(object);
	return NULL;
}

static bool any_key_verifies(const struct jwt_keys *keys, struct signed_token *token)
{
	for (const struct jwt_key *key = keys->items; key < keys->items + keys->count; key++) {
		const bool both_named = key->id && token->key_id;
		if (both_named && strcmp(key->id, token->key_id) != 0)
			continue;
		token->key_named |= both_named;
		if (jwt_key_verifies(key, token->algorithm, token->text, token->signature))
			return true;
	}
	return false;
}

static struct jwt_verdict check_signature(const struct jwt *jwt, const struct jwt_keys *fetched, const json_t *header,
                                          struct penstock_text text, struct penstock_text signature)
{
	struct signed_token token = { .algorithm =
		                              jwt_algorithm_find(json_string_value(json_object_get(header, "alg"))),
		                      .key_id = json_string_value(json_object_get(header, "kid")),
		                      .text = text,
		                      .signature = signature };
	if (token.algorithm < 0 || !(jwt->algorithms >> token.algorithm & 1))
		return (struct jwt_verdict){ .problem = "The token's algorithm is not accepted." };
	if (json_object_get(header, "crit"))
		return (struct jwt_verdict){ .problem = "The token demands an extension that is not supported." };
	if (any_key_verifies(&jwt->keys, &token) || any_key_verifies(fetched, &token))
		return (struct jwt_verdict){ 0 };
	return (struct jwt_verdict){ .problem = "The token's signature does not match any key.",
		                     .key_unknown = jwt->jwks && !token.key_named &&
		                                    !jwt_algorithm_uses_secret(token.algorithm) };
}

static bool is_listed(const struct jwt_names *allowed, const json_t *claim)
{
	for (size_t i = 0; json_is_string(claim) && i < allowed->count; i++)
		if (!strcmp(allowed->items[i], json_string_value(claim)))
			return true;
	return false;
}

/* RFC 7519, section 4.1.3: a token that names an audience is for nobody else, also when we were given no name. */
static const char *audience_problem(const struct jwt *jwt, const json_t *claim)
{
	if (!jwt->audiences.count)
		return claim ? "The token names an audience, and jwt.audience is not set." : NULL;
	bool listed = is_listed(&jwt->audiences, claim);
	for (size_t i = 0; i < json_array_size(claim); i++)
		listed |= is_listed(&jwt->audiences, json_array_get(claim, i));
	return listed ? NULL : "The token is not meant for this audience.";
}

static bool read_time(const json_t *claim, int64_t shift_s, int64_t *unix_s)
{
	const double seconds = json_number_value(claim);
	if (claim)
		*unix_s = (int64_t)(seconds < 0 ? 0 : seconds > TIME_MAX_S ? TIME_MAX_S : seconds) + shift_s;
	return !claim || json_is_number(claim);
}

static struct jwt_verdict check_claims(const struct jwt *jwt, const json_t *claims)
{
	struct jwt_verdict verdict = { .not_before_s = INT64_MIN, .expires_s = INT64_MAX };
	const json_t *expiry = json_object_get(claims, "exp");
	if (!claims || !read_time(expiry, jwt->leeway_s, &verdict.expires_s) ||
	    !read_time(json_object_get(claims, "nbf"), -jwt->leeway_s, &verdict.not_before_s))
		verdict.problem = MALFORMED;
	else if (!expiry && jwt->require_expiry)
		verdict.problem = "The token has no expiry time.";
	else if (jwt->issuers.count && !is_listed(&jwt->issuers, json_object_get(claims, "iss")))
		verdict.problem = "The token's issuer is not accepted.";
	else
		verdict.problem = audience_problem(jwt, json_object_get(claims, "aud"));
	return verdict;
}

struct jwt_verdict jwt_token_check(const struct jwt *jwt, const struct jwt_keys *fetched, struct penstock_text token,
                                   struct buffer *claims)
{
	struct penstock_text rest = token;
	const struct penstock_text header_part = text_cut(&rest, '.'), claims_part = text_cut(&rest, '.');
	const struct penstock_text text = text_between(token.bytes, claims_part.bytes + claims_part.length);
	struct jwt_verdict verdict = { .problem = MALFORMED };
	json_t *header = decode_object(header_part, claims);
	if (header && base64url_decode(rest, claims))
		verdict = check_signature(jwt, fetched, header, text, buffer_text(claims));
	json_decref(header);
	if (verdict.problem)
		return verdict;
	json_t *object = decode_object(claims_part, claims);
	verdict = check_claims(jwt, object);
	json_decref(object);
	return verdict;
}
