#include "fixture.h"

#include <stdio.h>

#include "server/frontend/cors.h"

#define PREFLIGHT                                                                                                      \
	"Origin: https://shop.example\nAccess-Control-Request-Method: PUT\nAccess-Control-Request-Headers: x-id"

static struct cors *cors;
static struct penstock_error error;

static bool configure(const char *yaml)
{
	cors_free(cors);
	return cors_read(ps_yaml_get(root_of(yaml), "cors"), &cors, &error);
}

static const char *fields_for(const char *method, const char *fields, const struct http_head *upstream)
{
	struct http_fields out = { 0 };
	cors_write(cors, request_of(method, fields), upstream, &out);
	return take_fields(&out);
}

static bool allows(const char *origin)
{
	char field[128];
	snprintf(field, sizeof(field), "Origin: %s", origin);
	return strcmp(fields_for("GET", field, NULL), "Vary: Origin\r\n") != 0;
}

TEST(only_listed_origins_may_read)
{
	assert_true(configure(
	        "cors: {origins: ['https://Shop.example:443/', 'https://*.app.example', 'http://[::1]:3000']}"));
	assert_true(allows("https://shop.example") && allows("https://a.b.app.example") && allows("http://[::1]:3000"));
	const char *const others[] = { "",
		                       "null",
		                       "http://shop.example",
		                       "https://shop.example:8443",
		                       "https://shop.example.evil.test",
		                       "https://app.example",
		                       "https://evilapp.example",
		                       "https://evil.test/.app.example" };
	for (size_t i = 0; i < LENGTH_OF(others); i++)
		assert_false(allows(others[i]));
}

TEST(a_preflight_gets_what_it_asks_unless_there_is_a_list)
{
	assert_true(configure("cors: {origins: https://shop.example, methods: [GET, POST], max_age: 1h}"));
	assert_true(cors_is_preflight(cors, request_of("OPTIONS", PREFLIGHT)));
	assert_false(cors_is_preflight(cors, request_of("POST", PREFLIGHT)));
	assert_false(cors_is_preflight(cors, request_of("OPTIONS", "Origin: https://shop.example")));
	const char *fields = fields_for("OPTIONS", PREFLIGHT, NULL);
	assert_contains(fields, "Allow-Methods: GET, POST\r\n");
	assert_contains(fields, "Allow-Headers: x-id\r\n");
	assert_contains(fields, "Max-Age: 3600\r\n");
}

TEST(an_upstream_that_decides_for_itself_is_only_added_to)
{
	struct http_head upstream = { 0 };
	assert_true(configure("cors: {origins: https://shop.example, credentials: true, expose: X-Order}"));
	assert_contains(fields_for("GET", PREFLIGHT, &upstream),
	                "Allow-Origin: https://shop.example\r\nAccess-Control-Allow-Credentials: true\r\n");
	http_head_add(&upstream, TEXT("access-control-allow-origin"), TEXT("*"));
	assert_string_equal(fields_for("GET", PREFLIGHT, &upstream),
	                    "Vary: Origin\r\nAccess-Control-Expose-Headers: "
	                    "Retry-After, RateLimit, RateLimit-Policy, WWW-Authenticate, Penstock-Ticket, "
	                    "Penstock-Pass, X-Order\r\n");
	http_head_free(&upstream);
}

TEST(unsafe_or_useless_settings_are_refused)
{
	assert_true(configure("cors: {origins: '*'}"));
	assert_contains(fields_for("GET", "", NULL), "Allow-Origin: *\r\n");
	assert_false(configure("cors: {origins: '*', credentials: true}"));
	assert_false(configure("cors: {origins: []}"));
	assert_false(configure("cors: {origins: 'https://*shop.example'}"));
	assert_false(configure("cors: {origins: https://shop.example/cart}"));
	assert_false(configure("cors: {origins: shop.example}"));
	assert_contains(error.message, "rules.yaml:1:17: \"shop.example\" is not an origin");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_listed_origins_may_read),
		cmocka_unit_test(a_preflight_gets_what_it_asks_unless_there_is_a_list),
		cmocka_unit_test(an_upstream_that_decides_for_itself_is_only_added_to),
		cmocka_unit_test(unsafe_or_useless_settings_are_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
