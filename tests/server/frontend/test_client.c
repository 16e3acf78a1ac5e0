#include "fixture.h"

#include <stdio.h>

#include "http/client_address.h"
#include "server/frontend/listen_settings.h"

#define PROXY "10.0.0.1"
#define STRANGER "198.51.100.9"
#define TRUST "trusted_proxies: [10.0.0.0/8, 'fd00::/8']"

static struct client_settings settings;
static struct peer peer;
static struct client client;
static struct penstock_error error;

static bool configure(const char *listener)
{
	char yaml[256];
	snprintf(yaml, sizeof(yaml), "gateway: {%s}", listener);
	const struct penstock_rules *rules = rules_of(yaml);
	client_settings_free(&settings);
	return client_settings_read(&settings, ps_yaml_get(root_of(yaml), "gateway"), rules, &error);
}

/* The client's address, with a ? if it earns no exemption. */
static const char *identify(const char *from, const char *fields)
{
	static char text[64];
	union address address;
	assert_true(ps_address_from_ip(&address, from, 5000));
	ps_peer_init(&peer, &settings, &address);
	client_identify(&client, &settings, &peer, request_of("GET", fields));
	snprintf(text, sizeof(text), "%.*s%s", (int)client.text_length, client.text, client.untrusted_proxy ? "?" : "");
	return text;
}

static const char *chain(const char *from, const char *fields)
{
	struct http_fields out = { 0 };
	identify(from, fields);
	client_write_chain(&client, &peer, request_of("GET", fields), &out);
	return take_fields(&out);
}

TEST(a_stranger_is_not_believed)
{
	assert_true(configure(TRUST));
	assert_string_equal(identify(STRANGER, ""), STRANGER);
	assert_string_equal(identify(STRANGER, "X-Forwarded-For: 10.0.0.2"), STRANGER "?");
	assert_true(client_hides_field(&client, &settings, TEXT("x-real-ip")));
	assert_false(client_hides_field(&client, &settings, TEXT("Accept")));
	assert_string_equal(chain(STRANGER, "X-Forwarded-For: 10.0.0.2"), "X-Forwarded-For: " STRANGER "\r\n");
}

TEST(the_client_is_the_last_entry_that_is_no_trusted_proxy)
{
	assert_true(configure(TRUST));
	assert_string_equal(identify(PROXY, "X-Forwarded-For: 1.1.1.1, 192.0.2.7:443,, 10.0.0.2"), "192.0.2.7");
	assert_string_equal(identify("::ffff:" PROXY, "X-Forwarded-For: 1.1.1.1\nx-forwarded-for: 192.0.2.7"),
	                    "192.0.2.7");
	assert_string_equal(identify("fd00::1", "X-Forwarded-For: 2001:DB8:0::7\nX-Forwarded-For: 10.0.0.2"),
	                    "2001:db8::7");
	assert_string_equal(identify(PROXY, "X-Forwarded-For: \"junk, 192.0.2.7"), "192.0.2.7");
	assert_string_equal(identify(PROXY, "X-Forwarded-For: 10.0.0.3, 10.0.0.2"), "10.0.0.3");
	assert_string_equal(chain(PROXY, "X-Forwarded-For: 1.1.1.1\nX-Forwarded-For: 192.0.2.7"),
	                    "X-Forwarded-For: 1.1.1.1, 192.0.2.7, " PROXY "\r\n");
}

TEST(nothing_behind_an_unreadable_entry_counts)
{
	assert_true(configure(TRUST));
	assert_string_equal(identify(PROXY, "X-Forwarded-For: 1.1.1.1, unknown"), PROXY "?");
	assert_string_equal(identify(PROXY, "X-Forwarded-For: 1.1.1.1, unknown, 10.0.0.2"), "10.0.0.2?");
}

TEST(only_the_configured_header_counts)
{
	assert_true(configure(TRUST));
	assert_string_equal(identify(PROXY, "Forwarded: for=1.1.1.1\nX-Real-IP: 1.1.1.1"), PROXY "?");
	assert_true(configure(TRUST ", client_ip_header: CF-Connecting-IP"));
	assert_string_equal(identify(PROXY, "X-Forwarded-For: 1.1.1.1"), PROXY "?");
	assert_string_equal(chain(PROXY, "X-Forwarded-For: 1.1.1.1\ncf-connecting-ip: 192.0.2.7"),
	                    "X-Forwarded-For: 192.0.2.7\r\n");
	assert_true(configure(TRUST ", proxy_protocol: true"));
	assert_string_equal(identify(PROXY, "X-Forwarded-For: 1.1.1.1"), PROXY "?");
}

TEST(forwarded_is_read_from_the_right)
{
	assert_true(configure(TRUST ", client_ip_header: forwarded"));
	assert_string_equal(identify(PROXY, "Forwarded: For=\"[2001:db8::7]:4711\";proto=https, by=_a;for=10.0.0.2"),
	                    "2001:db8::7");
	assert_string_equal(identify(PROXY, "Forwarded: for=1.1.1.1;x=\", for=192.0.2.7"), "192.0.2.7");
	assert_string_equal(identify(PROXY, "Forwarded: for=192.0.2.7;host=\"a\\\",for=1.1.1.1;\\\\\""), "192.0.2.7");
	assert_string_equal(identify(PROXY, "Forwarded: for=\"192.0.2.7:_port\""), "192.0.2.7");
	assert_string_equal(identify(PROXY, "Forwarded: for=192.0.2.7;host=a;for=1.1.1.1"), PROXY "?");
	assert_string_equal(identify(PROXY, "Forwarded: for=1.1.1.1, proto=https"), PROXY "?");
	assert_string_equal(identify(PROXY, "Forwarded: for=1.1.1.1, for=_hidden"), PROXY "?");
}

TEST(settings_that_would_trust_anyone_are_refused)
{
	assert_false(configure("proxy_protocol: true"));
	assert_contains(error.message, "rules.yaml:1:11: proxy_protocol needs trusted_proxies");
	assert_false(configure("client_ip_header: X-Real-IP"));
	assert_false(configure("trusted_proxies: 0.0.0.0/0"));
	assert_false(configure("trusted_proxies: '::/0'"));
	assert_false(configure(TRUST ", client_ip_header: 'X-Real-IP:'"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_stranger_is_not_believed),
		cmocka_unit_test(the_client_is_the_last_entry_that_is_no_trusted_proxy),
		cmocka_unit_test(nothing_behind_an_unreadable_entry_counts),
		cmocka_unit_test(only_the_configured_header_counts),
		cmocka_unit_test(forwarded_is_read_from_the_right),
		cmocka_unit_test(settings_that_would_trust_anyone_are_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
