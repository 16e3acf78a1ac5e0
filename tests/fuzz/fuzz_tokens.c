/* Lines: a token's header, its claims, an Authorization or Cookie value, and a JWKS or PEM file. The first two are
 * signed here, so that the code behind the signature is reached. */
#include <arpa/inet.h>
#include <jansson.h>
#include <sodium.h>

#include "fuzz.h"
#include "server/frontend/jwt/token.h"

#define SECRET "0123456789abcdef0123456789abcdef"

static uv_loop_t loop;
static struct penstock_rules *rules;
static struct yaml_document *document;
static struct jwt *jwt;
static struct jwt_verifier *verifier;

void fuzz_start(void)
{
	static const char yaml[] =
	        "jwt: {secret: " SECRET ", issuer: us, audience: [shop, bank], cookie: session}\n"
	        "rules: [{name: r, match: {jwt.roles: a, jwt.org.id: b}, key: jwt.sub, concurrency: 1}]";
	struct penstock_error error;
	rules = fuzz_rules(yaml);
	REQUIRE(!ps_document_parse(penstock_text(yaml), "rules.yaml", &document, &error));
	REQUIRE(!uv_loop_init(&loop) && jwt_read(ps_document_root(document), rules, &jwt, &error) &&
	        (verifier = jwt_verifier_new(jwt, &loop)));
}

static void append_base64(struct buffer *out, struct penstock_text bytes)
{
	const size_t size = sodium_base64_ENCODED_LEN(bytes.length, sodium_base64_VARIANT_URLSAFE_NO_PADDING);
	REQUIRE(buffer_reserve(out, size));
	sodium_bin2base64(out->bytes + out->length, size, (const unsigned char *)bytes.bytes, bytes.length,
	                  sodium_base64_VARIANT_URLSAFE_NO_PADDING);
	out->length += size - 1;
}

/* With no signature given, it makes the right one. */
static void append_token(struct buffer *out, struct penstock_text header, struct penstock_text claims,
                         struct penstock_text signature)
{
	const size_t start = out->length;
	append_base64(out, header);
	buffer_append(out, TEXT("."));
	append_base64(out, claims);
	unsigned char mac[crypto_auth_hmacsha256_BYTES];
	crypto_auth_hmacsha256(mac, (unsigned char *)out->bytes + start, out->length - start,
	                       (const unsigned char *)SECRET);
	buffer_append(out, TEXT("."));
	append_base64(out, signature.length ? signature : (struct penstock_text){ (char *)mac, sizeof(mac) });
}

static struct body_result present(struct penstock_text name, struct penstock_text value)
{
	static struct http_head head;
	http_head_clear(&head);
	REQUIRE(http_head_add(&head, name, value));
	static uint32_t address; /* always new, since one that sends many bad tokens is no longer heard */
	char sender[INET_ADDRSTRLEN];
	address++;
	inet_ntop(AF_INET, &address, sender, sizeof(sender));
	const struct body_result found = jwt_verify(verifier, &head, penstock_text(sender), FUZZ_START_S, NULL);
	REQUIRE(!found.status || (found.status == 401 && found.problem && !found.count));
	return found;
}

static bool says(const json_t *object, const char *name, const char *text)
{
	const char *value = json_string_value(json_object_get(object, name));
	return value && !strcmp(value, text);
}

static void require_good(struct body_result found, struct penstock_text header_text, struct penstock_text claims_text)
{
	json_t *header = json_loadb(header_text.bytes, header_text.length, JSON_DECODE_INT_AS_REAL, NULL);
	json_t *claims = json_loadb(claims_text.bytes, claims_text.length, JSON_DECODE_INT_AS_REAL, NULL);
	REQUIRE(says(header, "alg", "HS256") && says(claims, "iss", "us"));
	REQUIRE(json_number_value(json_object_get(claims, "exp")) > FUZZ_START_S);
	const char *subject = json_string_value(json_object_get(claims, "sub"));
	bool has_subject = false;
	for (size_t i = 0; subject && i < found.count; i++)
		has_subject |= text_equal(fuzz_span(found.attributes[i].name), TEXT("jwt.sub")) &&
		               text_equal(fuzz_span(found.attributes[i].value), penstock_text(subject));
	REQUIRE(!subject || has_subject);
	json_decref(header);
	json_decref(claims);
}

static void check_by_keys(struct penstock_text file, struct penstock_text token)
{
	static struct jwt_keys keys;
	static struct buffer claims;
	bool is_key_set;
	if (*file.bytes == '{')
		jwt_keys_add_json(&keys, file, &is_key_set);
	else
		jwt_keys_add_pem(&keys, file);
	jwt_token_check(jwt, &keys, token, &claims);
	jwt_keys_clear(&keys);
}

void fuzz(struct penstock_text input)
{
	static struct buffer value;
	const struct penstock_text header = text_cut(&input, '\n'), claims = text_cut(&input, '\n');
	const struct penstock_text loose = text_cut(&input, '\n');
	REQUIRE(!present(TEXT("Authorization"), loose).count && !present(TEXT("Cookie"), loose).count);

	buffer_clear(&value);
	buffer_append(&value, TEXT("Bearer "));
	append_token(&value, header, claims, TEXT(""));
	const struct body_result found = present(TEXT("Authorization"), buffer_text(&value));
	if (!found.status)
		require_good(found, header, claims);
	const struct body_result cached = present(TEXT("Authorization"), buffer_text(&value));
	REQUIRE(cached.status == found.status && cached.count == found.count);
	char *tampered = &value.bytes[value.length - 1 - fuzz_random(value.length - strlen("Bearer "))];
	*tampered = (char)(*tampered ^ 1 << fuzz_random(8));
	REQUIRE(present(TEXT("Authorization"), buffer_text(&value)).status);

	buffer_clear(&value);
	append_token(&value, header, claims, loose);
	if (input.length)
		check_by_keys(input, buffer_text(&value));
}
