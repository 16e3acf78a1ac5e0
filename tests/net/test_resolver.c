/* The linker sends the resolver's getaddrinfo() to the stand-in below. */
#include "test.h"

#include <netdb.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "net/resolver.h"

static _Atomic(const char *) system_answer; /* an IP address, or NULL to fail */
static atomic_int lookups;
static uv_sem_t gate; /* that lookups of "stuck.test" wait at */

int __real_getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **list);

int __wrap_getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **list)
{
	if (!strcmp(name, "stuck.test")) {
		uv_sem_wait(&gate);
		return EAI_AGAIN;
	}
	lookups++;
	const char *ip = system_answer;
	return ip ? __real_getaddrinfo(ip, service, hints, list) : EAI_NONAME;
}

struct watcher {
	uv_loop_t loop;
	struct resolver *resolver;
	char news[ADDRESS_TEXT_SIZE + 16];
};

static void on_news(void *owner, const union address *addresses, size_t count, const char *problem)
{
	struct watcher *watcher = owner;
	char text[ADDRESS_TEXT_SIZE];
	snprintf(watcher->news, sizeof(watcher->news), "%s%s", count ? ps_address_format(addresses, text) : "none",
	         problem ? " failing" : "");
}

static void watch(struct watcher *watcher, struct endpoint endpoint)
{
	*watcher = (struct watcher){ 0 };
	assert_int_equal(uv_loop_init(&watcher->loop), 0);
	watcher->resolver = ps_resolver_start(&watcher->loop, &endpoint, on_news, watcher);
	assert_string_equal(watcher->news, "");
}

static const char *next_news(struct watcher *watcher)
{
	ps_resolver_refresh(watcher->resolver);
	for (*watcher->news = '\0'; !*watcher->news;)
		uv_run(&watcher->loop, UV_RUN_ONCE);
	return watcher->news;
}

static void stop(struct watcher *watcher)
{
	ps_resolver_stop(watcher->resolver);
	uv_run(&watcher->loop, UV_RUN_DEFAULT);
	assert_int_equal(uv_loop_close(&watcher->loop), 0);
}

TEST(an_ip_address_needs_no_lookup)
{
	struct watcher watcher;
	watch(&watcher, (struct endpoint){ "2001:db8::1", 80 });
	assert_string_equal(next_news(&watcher), "[2001:db8::1]:80");
	assert_int_equal(lookups, 0);
	stop(&watcher);
}

TEST(a_name_is_followed_and_keeps_its_addresses_while_lookups_fail)
{
	struct watcher watcher;
	watch(&watcher, (struct endpoint){ "shop.test", 443 });
	assert_string_equal(next_news(&watcher), "none failing");
	system_answer = "192.0.2.1";
	assert_string_equal(next_news(&watcher), "192.0.2.1:443");
	system_answer = NULL;
	assert_string_equal(next_news(&watcher), "192.0.2.1:443 failing");
	system_answer = "2001:db8::2";
	assert_string_equal(next_news(&watcher), "[2001:db8::2]:443");
	stop(&watcher);
}

TEST(a_stuck_lookup_holds_nothing_up)
{
	struct watcher watcher;
	uv_sem_init(&gate, 0);
	watch(&watcher, (struct endpoint){ "stuck.test", 80 });
	stop(&watcher);
	uv_sem_post(&gate);
	assert_string_equal(watcher.news, "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_ip_address_needs_no_lookup),
		cmocka_unit_test(a_name_is_followed_and_keeps_its_addresses_while_lookups_fail),
		cmocka_unit_test(a_stuck_lookup_holds_nothing_up),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
