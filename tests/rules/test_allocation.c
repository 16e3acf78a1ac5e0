/* The linker sends the library's allocations through here. */
#include "fixture.h"

static size_t allocations, failing = SIZE_MAX;

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_reallocarray(void *items, size_t count, size_t size);

void *__wrap_malloc(size_t size)
{
	return allocations++ == failing ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
	return allocations++ == failing ? NULL : __real_calloc(count, size);
}

void *__wrap_reallocarray(void *items, size_t count, size_t size)
{
	return allocations++ == failing ? NULL : __real_reallocarray(items, count, size);
}

static const char rules[] =
        "rules:\n"
        "- &first {name: a, match: {path: ['/buy/{item}', '*.php']}, unless: {ip: 10.0.0.0/8}, key: [param.item],\n"
        "   algorithm: fixed-window, rate: 2/week, overrides: {'x*': 1/s}, on_refuse: {headers: {A: b}}}\n"
        "- {<<: *first, name: b, key: cookie.id, exact_key: false, reset_on: 2xx, idempotency: id,\n"
        "   tier: jwt.plan, tiers: {gold: 9/s}, active: {hours: '00:00-24:00'},\n"
        "   priority: {match: {query.vip: yes}, reserve: 50%}, timezone: Asia/Tokyo}\n";

#define BUSY_REQUEST REQUEST("path", "/Buy//%41%2fb?vip=YES", "header.cookie", "id=%41", "ip", "2001:db8::1")

TEST(decisions_allocate_nothing_once_warm)
{
	given(rules);
	count_allowed(20, BUSY_REQUEST);
	const size_t before = allocations;
	assert_int_equal(count_allowed(1000, BUSY_REQUEST), 0);
	assert_int_equal(allocations, before);
}

static int load_and_decide(void)
{
	struct penstock_error error;
	int status = penstock_rules_parse(penstock_text(rules), "rules.yaml", &fixture.rules, &error);
	if (status || (status = penstock_engine_new(fixture.rules, NULL, &fixture.engine)) ||
	    (status = penstock_caller_new(fixture.engine, NULL, &fixture.caller)))
		return status;
	const struct penstock_answer answer = decide(BUSY_REQUEST);
	assert_int_equal(answer.outcome_count, answer.status ? 0 : 2);
	assert_int_equal(answer.verdict == PENSTOCK_ALLOW, !answer.status);
	return answer.status;
}

TEST(every_failed_allocation_is_reported)
{
	for (failing = 0;; failing++) {
		allocations = 0;
		const int status = load_and_decide();
		close_fixture(NULL);
		assert_int_equal(status, allocations > failing ? -ENOMEM : 0);
		if (!status)
			break;
	}
	assert_true(failing > 30);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(decisions_allocate_nothing_once_warm),
		RULES_TEST(every_failed_allocation_is_reported),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
