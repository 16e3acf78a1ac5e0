/* Claims, time and the cache, with HS256. The end-to-end tests cover the other algorithms, with another library's
 * tokens. */
#include "fixture.h"

#include <openssl/hmac.h>
#include <sodium.h>
#include <stdio.h>

#include "server/frontend/jwt/cache.h"

#define SECRET "0123456789abcdef0123456789abcdef"
#define RULES "rules: [{name: a, key: [jwt.sub, jwt.org.id], algorithm: token-bucket, rate: 1/s}]\n"
#define WITH(settings) RULES "jwt: {secret: " SECRET settings "}"
#define HS256 "{\"alg\":\"HS256\"}"
#define ANN "{\"sub\":\"ann\",\"exp\":2000"

static uv_loop_t loop;
static struct jwt *jwt;
static struct jwt_verifier *verifier;
static struct penstock_error error;

static int set_up(void **state)
{
	(void)state;
	return uv_loop_init(&loop);
}

static bool configure(const char *yaml)
{
	jwt_verifier_close(verifier);
	uv_run(&loop, UV_RUN_DEFAULT);
	jwt_free(jwt);
	verifier = jwt_read(root_of(yaml), rules_of(yaml), &jwt, &error) ? jwt_verifier_new(jwt, &loop) : NULL;
	return verifier;
}

static void append_encoded(char *token, const void *bytes, size_t length)
{
	sodium_bin2base64(token + strlen(token), 256, bytes, length, sodium_base64_VARIANT_URLSAFE_NO_PADDING);
}

static char *sign(const char *header, const char *claims)
{
	static char token[1024];
	unsigned char mac[32];
	memset(token, 0, sizeof(token));
	append_encoded(token, header, strlen(header));
	token[strlen(token)] = '.';
	append_encoded(token, claims, strlen(claims));
	HMAC(EVP_sha256(), SECRET, sizeof(SECRET) - 1, (unsigned char *)token, strlen(token), mac, NULL);
	token[strlen(token)] = '.';
	append_encoded(token, mac, sizeof(mac));
	return token;
}

/* The problem, or else the values of the claims. */
static const char *verify_fields(const char *before, const char *token, int64_t unix_s)
{
	char fields[2048];
	snprintf(fields, sizeof(fields), "%s%s", before, token);
	const struct body_result found =
	        jwt_verify(verifier, request_of("GET", fields), TEXT("192.0.2.1"), unix_s, NULL);
	assert_int_equal(found.status, found.problem ? 401 : 0);
	struct buffer values = { 0 };
	for (size_t i = 0; i < found.count; i++)
		buffer_append(&values, found.attributes[i].value);
	const char *text = take_text(&values);
	assert_true(!found.problem || !found.count);
	return found.problem ? found.problem : text;
}

static const char *verify(const char *claims, int64_t unix_s)
{
	return verify_fields("Authorization: Bearer ", sign(HS256, claims), unix_s);
}

TEST(claims_are_exact_text)
{
	assert_true(configure(WITH("")));
	assert_string_equal(verify(ANN ",\"org\":{\"id\":12345678901234567890123}}", 1000),
	                    "ann12345678901234567890123");
	assert_string_equal(verify_fields("Authorization: Basic YTpi", "", 1000), "");
}

TEST(a_cached_token_is_good_only_within_its_times)
{
	assert_true(configure(WITH(", leeway: 5s")));
	assert_contains(verify(ANN ",\"nbf\":1000}", 994), "not valid yet");
	assert_string_equal(verify(ANN ",\"nbf\":1000}", 995), "ann");
	assert_string_equal(verify(ANN ",\"nbf\":1000}", 2004), "ann");
	assert_contains(verify(ANN ",\"nbf\":1000}", 2005), "expired");
	assert_string_equal(verify("{\"sub\":\"ann\",\"exp\":1e300}", 1000), "ann");
	assert_contains(verify("{\"exp\":\"2000\"}", 1000), "well-formed");
	assert_contains(verify("{\"sub\":\"ann\"}", 1000), "no expiry");
	assert_true(configure(WITH(", require_expiry: false")));
	assert_string_equal(verify("{\"sub\":\"ann\"}", 1000), "ann");
}

TEST(issuer_and_audience_must_be_ours)
{
	assert_true(configure(WITH(", issuer: [one, two], audience: shop")));
	assert_string_equal(verify(ANN ",\"iss\":\"two\",\"aud\":[1,\"shop\"]}", 1000), "ann");
	assert_contains(verify(ANN ",\"iss\":\"Two\",\"aud\":\"shop\"}", 1000), "issuer");
	assert_contains(verify(ANN ",\"aud\":\"shop\"}", 1000), "issuer");
	assert_contains(verify(ANN ",\"iss\":\"one\"}", 1000), "audience");
	assert_true(configure(WITH("")));
	assert_contains(verify(ANN ",\"aud\":\"bank\"}", 1000), "jwt.audience");
}

TEST(ambiguous_tokens_are_refused)
{
	assert_true(configure(WITH("")));
	assert_contains(verify(ANN ",\"sub\":\"bob\"}", 1000), "well-formed");
	assert_contains(verify("[]", 1000), "well-formed");
	assert_contains(verify_fields("Authorization: Bearer ", sign("{\"alg\":\"none\"}", ANN "}"), 1000),
	                "algorithm");
	assert_contains(verify_fields("Authorization: Bearer ", sign("{\"alg\":\"RS256\"}", ANN "}"), 1000),
	                "signature");
	assert_contains(
	        verify_fields("Authorization: Bearer ", sign("{\"alg\":\"HS256\",\"crit\":[\"b64\"]}", ANN "}"), 1000),
	        "extension");
}

TEST(no_change_to_a_good_token_passes)
{
	assert_true(configure(WITH("")));
	assert_string_equal(verify(ANN "}", 1000), "ann");
	char *token = sign(HS256, ANN "}");
	const char others[] = "AB_.="; /* and the NUL, which cuts it short */
	for (size_t i = strlen(token); i-- > 1;) {
		assert_true(configure(WITH(""))); /* or it would take this for a flood */
		const char kept = token[i];
		for (size_t other = 0; other < sizeof(others); other++) {
			token[i] = others[other];
			if (token[i] != kept)
				assert_contains(verify_fields("Authorization: Bearer ", token, 1000), "The token");
		}
		token[i] = kept;
	}
	struct buffer bytes = { 0 };
	assert_true(base64url_decode(TEXT("AA_A"), &bytes));
	assert_false(base64url_decode(TEXT("AA\337A"), &bytes));
	ps_buffer_free(&bytes);
}

TEST(a_cookie_must_agree_with_the_bearer)
{
	assert_true(configure(WITH(", cookie: session")));
	const char *token = sign(HS256, ANN "}");
	assert_string_equal(verify_fields("Cookie: a=b; session=", token, 1000), "ann");
	assert_string_equal(verify_fields("Cookie: old_session=x\nauthorization: bearer  ", token, 1000), "ann");
	assert_contains(verify_fields("Cookie: session=x; session=", token, 1000), "two different");
	assert_contains(verify_fields("Cookie: session=x\nAuthorization: Bearer ", token, 1000), "two different");
}

static struct penstock_text numbered(size_t number)
{
	static char token[1000];
	memcpy(token, &number, sizeof(number));
	return (struct penstock_text){ token, sizeof(token) };
}

TEST(the_cache_is_bounded_and_bad_tokens_push_out_no_good_one)
{
	const struct body_result none = { 0 };
	const size_t count = JWT_CACHE_GOOD_BYTES / numbered(0).length;
	struct jwt_cache *cache = jwt_cache_new();
	jwt_cache_add(cache, TEXT("good"), (struct jwt_verdict){ 0 }, &none);
	for (size_t i = 0; i < count; i++)
		jwt_cache_add(cache, numbered(i), (struct jwt_verdict){ .problem = "bad" }, &none);
	assert_non_null(jwt_cache_find(cache, numbered(count - 1)));
	assert_null(jwt_cache_find(cache, numbered(count - JWT_CACHE_BAD_BYTES / numbered(0).length)));
	for (size_t i = count; i < 2 * count; i++) {
		assert_non_null(jwt_cache_find(cache, TEXT("good")));
		jwt_cache_add(cache, numbered(i), (struct jwt_verdict){ 0 }, &none);
	}
	assert_null(jwt_cache_find(cache, numbered(count)));
	jwt_cache_free(cache);
}

TEST(unsafe_or_useless_settings_are_refused)
{
	const char *const cases[][2] = {
		{ RULES, "a rule reads jwt." },
		{ RULES "jwt: {issuer: one}", "needs a secret" },
		{ RULES "jwt: {secret: short}", "can be guessed" },
		{ RULES "jwt: {secret: '', allow_short_secret: true}", "empty" },
		{ RULES "jwt: {secret: '-----BEGIN PUBLIC KEY----- 0123456789'}", "key_file" },
		{ RULES "jwt: {key_file: CMakeLists.txt}", "neither well-formed PEM nor a JWKS" },
		{ RULES "jwt: {key_file: absent.pem}", "absent.pem: No such file" },
		{ RULES "jwt: {jwks: 'http://id.example/keys'}", "use https://" },
		{ RULES "jwt: {jwks: 'file:///keys'}", "not an address" },
		{ WITH(", algorithms: RS256"), "none of the keys" },
		{ WITH(", audience: []"), "audience is empty" },
	};
	for (size_t i = 0; i < LENGTH_OF(cases); i++) {
		assert_false(configure(cases[i][0]));
		assert_contains(error.message, cases[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(claims_are_exact_text),
		cmocka_unit_test(a_cached_token_is_good_only_within_its_times),
		cmocka_unit_test(issuer_and_audience_must_be_ours),
		cmocka_unit_test(ambiguous_tokens_are_refused),
		cmocka_unit_test(no_change_to_a_good_token_passes),
		cmocka_unit_test(a_cookie_must_agree_with_the_bearer),
		cmocka_unit_test(the_cache_is_bounded_and_bad_tokens_push_out_no_good_one),
		cmocka_unit_test(unsafe_or_useless_settings_are_refused),
	};
	return cmocka_run_group_tests(tests, set_up, NULL);
}
