/* Requests that bring their own limit. */
#include <unistd.h>

#include "change.h"
#include "rules/decision/inline_request.h"
#include "rules/persist/journal.h"
#include "rules/persist/state_file.h"

#define HOUR PENSTOCK_HOUR
#define REFUSE_ALL "rules: [{name: r, algorithm: fixed-window, rate: 0/s}]"
#define BUCKET(name, n, period, size) ((struct inline_request){ penstock_text(name), n, size, period, 0 })
#define WINDOW(name, n, period) BUCKET(name, n, period, 0)

static void given_memory(size_t bytes)
{
	given(REFUSE_ALL);
	assert_int_equal(ps_engine_enable_inline_limits(fixture.engine, bytes), 0);
	ps_state_enable(fixture.engine);
}

static void submit_inline(struct penstock_job *job, struct inline_request request, uint64_t cost)
{
	*job = (struct penstock_job){ .request = { .cost.units = cost, .look_only = !cost } };
	assert_false(ps_submit_inline(fixture.caller, job, &request));
}

static const char *take(struct inline_request request, uint64_t cost)
{
	struct penstock_job job;
	submit_inline(&job, request, cost);
	const char *text = summary(job.answer);
	penstock_finish(&job);
	return text;
}

static void a_limit_is_decided_in_place_of_the_rules(void **state)
{
	(void)state;
	given_memory(1 << 20);
	assert_string_equal(take(BUCKET("k", 1, HOUR, 5), 3), "allow #caller 2");
	assert_string_equal(take(BUCKET("k", 1, HOUR, 5), 3), "deny #caller 2");
	assert_string_equal(take(BUCKET("k", 1, HOUR, 5), 6), "never #caller 2");
	assert_string_equal(take(WINDOW("k", 5, HOUR), 1), "allow #caller 4");
	fixture.now_ns += HOUR;
	assert_string_equal(take(BUCKET("k", 1, HOUR, 5), 0), "allow #caller 3");
	assert_string_equal(take(WINDOW("k", 5, HOUR), 0), "allow #caller 5");
	assert_string_equal(take(BUCKET("k", 1, 0, 5), 1), "the period must be from 1 ms to a year");
}

static void a_key_keeps_its_use_under_another_limit_and_after_a_reload(void **state)
{
	(void)state;
	given_memory(1 << 20);
	assert_string_equal(take(BUCKET("k", 1, HOUR, 10), 6), "allow #caller 4");
	assert_string_equal(take(BUCKET("k", 999999937, 300 * PENSTOCK_DAY, 900000000), 800000000),
	                    "allow #caller 99999994");
	change_to(REFUSE_ALL);
	struct inline_request refunding = BUCKET("k", 1, SECOND, 800000010);
	refunding.refund = 800000001;
	assert_string_equal(take(refunding, 0), "allow #caller 800000005");
	assert_string_equal(take(BUCKET("k", 1, HOUR, 10), 0), "allow #caller 5");
}

static void a_job_can_be_settled_after_its_rule_has_left_the_cache(void **state)
{
	(void)state;
	given_memory(1 << 20);
	struct penstock_job cancelled, overdrawn;
	submit_inline(&cancelled, BUCKET("a", 1, HOUR, 5), 4);
	submit_inline(&overdrawn, WINDOW("b", 5, HOUR), 0);
	for (uint64_t count = 1; count < 3000; count++)
		take(WINDOW("other", count, HOUR), 0);
	penstock_cancel(&cancelled);
	assert_int_equal(penstock_settle(&overdrawn, &(struct penstock_request){ .cost.units = 8 }), 0);
	assert_string_equal(take(BUCKET("a", 1, HOUR, 5), 0), "allow #caller 5");
	assert_string_equal(take(WINDOW("b", 10, HOUR), 0), "allow #caller 2");
	assert_int_equal(penstock_caller_jobs(fixture.caller), 0);
}

/* Returns: how many new keys fit, each with a limit of its own. */
static uint64_t fill(char prefix, bool has_windows)
{
	for (uint64_t count = 1;; count++) {
		char name[16];
		snprintf(name, sizeof(name), "%c%07u", prefix, (unsigned)count);
		const char *answer = take(BUCKET(name, has_windows ? count : 1, HOUR, has_windows ? 0 : count), 1);
		if (strncmp(answer, "allow", 5) != 0) {
			assert_holds(answer, "unavailable");
			return count;
		}
	}
}

static void memory_bounds_the_keys_and_expired_ones_make_room(void **state)
{
	(void)state;
	given_memory(1 << 20);
	fixture.wall_step_ns = 1000 * HOUR;
	for (int round = 0; round < 3; round++, fixture.now_ns += HOUR)
		assert_in_range(fill((char)('a' + round), round % 2), (1 << 20) / 128, (1 << 20) / 72);
}

static void keys_survive_a_crash_in_the_state_file_or_the_journal(void **state)
{
	(void)state;
	static uint64_t pages[8 * JOURNAL_PAGE_WORDS];
	static char bytes[4096];
	struct journal journal;
	given_memory(1 << 20);
	ps_journal_begin(&journal, fixture.engine, pages, sizeof(pages));
	take(BUCKET("saved", 1, HOUR, 10), 7);
	take(WINDOW("saved", 10, PENSTOCK_DAY), 2);
	FILE *file = tmpfile();
	fixture.now_ns += 1;
	assert_int_equal(ps_state_save(fixture.engine, penstock_text(""), NULL, fileno(file)), 0);
	const ssize_t length = pread(fileno(file), bytes, sizeof(bytes), 0);
	fclose(file);
	take(WINDOW("saved", 10, PENSTOCK_DAY), 1);
	take(BUCKET("journalled", 1, HOUR, 10), 5);

	const int64_t unix_ns = fixture.now_ns + 2 * HOUR;
	struct saved_state saved;
	given_memory(1 << 20);
	fixture.now_ns = SECOND;
	fixture.wall_step_ns = unix_ns - SECOND;
	assert_null(ps_state_parse((struct penstock_text){ bytes, (size_t)length }, &saved));
	assert_int_equal(ps_state_load(fixture.engine, &saved, NULL), 0);
	assert_int_equal(ps_journal_replay(fixture.engine, &saved, NULL, pages, sizeof(pages) / sizeof(*pages)), 0);
	assert_string_equal(take(BUCKET("saved", 1, HOUR, 10), 0), "allow #caller 5");
	assert_string_equal(take(WINDOW("saved", 10, PENSTOCK_DAY), 0), "allow #caller 7");
	assert_string_equal(take(BUCKET("journalled", 1, HOUR, 10), 0), "allow #caller 7");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(a_limit_is_decided_in_place_of_the_rules),
		RULES_TEST(a_key_keeps_its_use_under_another_limit_and_after_a_reload),
		RULES_TEST(a_job_can_be_settled_after_its_rule_has_left_the_cache),
		RULES_TEST(memory_bounds_the_keys_and_expired_ones_make_room),
		RULES_TEST(keys_survive_a_crash_in_the_state_file_or_the_journal),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
