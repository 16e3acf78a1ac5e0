#include <sodium.h>
#include <unistd.h>

#include "adjust.h"
#include "restart.h"
#include "room_visitor.h"
#include "rules/config/override.h"
#include "rules/engine.h"

#define SAMPLE_BYTES_MAX 4096

static void time_spent_stopped_counts_at_the_old_rate(void **state)
{
	(void)state;
	given_saved(RULE("algorithm: token-bucket, rate: 1/min, capacity: 100"));
	assert_int_equal(count_allowed(100, USER("a")), 100);
	restart(RULE("algorithm: token-bucket, rate: 1/s, capacity: 100"), 7 * PENSTOCK_MINUTE);
	assert_int_equal(count_allowed(100, USER("a")), 7);
	assert_int_equal(decide(USER("b")).due_ns, fixture.now_ns);
}

static void a_wall_clock_that_went_back_grants_nothing(void **state)
{
	(void)state;
	given_saved(RULE("algorithm: sliding-window, rate: 5/min"));
	assert_int_equal(count_allowed(9, USER("a")), 5);
	restart(RULE("algorithm: sliding-window, rate: 5/min"), -PENSTOCK_HOUR);
	assert_int_equal(decide(USER("a")).retry_after_ns, PENSTOCK_MINUTE);
}

static void a_key_with_more_records_than_its_limit_makes_is_loaded(void **state)
{
	(void)state;
	given_saved(RULE("algorithm: sliding-window, rate: 50/h, slots: 50"));
	for (int i = 0; i < 40; i++, fixture.now_ns += SECOND)
		decide(USER("a"));
	change_to(RULE("algorithm: sliding-window, rate: 45/h, slots: 2"));
	restart(RULE("algorithm: sliding-window, rate: 45/h, slots: 2"), 0);
	assert_int_equal(count_allowed(50, USER("a")), 5);
}

static void every_key_is_loaded_whatever_the_rule_has_become(void **state)
{
	(void)state;
	given_saved(RULE("algorithm: token-bucket, rate: 1/h"));
	assert_int_equal(admit_users(0, 50000), 50000);
	restart(RULE("algorithm: sliding-window, rate: 1/h"), SECOND);
	assert_int_equal(admit_users(0, 50001), 1);
	restart("memory: 256KiB\n" RULE("algorithm: sliding-window, rate: 1/h"), SECOND);
	assert_int_equal(admit_users(0, 50001), 0);
	restart("rules: [{name: other, key: [user], algorithm: sliding-window, rate: 1/h}]", SECOND);
	assert_int_equal(admit_users(0, 10), 10);
}

static void settle(const char *user, const char *cost, const char *true_cost)
{
	struct penstock_job job = { 0 };
	submit(&job, costing(cost, USER(user)));
	fixture.now_ns += MS;
	const struct penstock_request truth = costing(true_cost, REQUEST(NULL));
	assert_int_equal(penstock_settle(&job, &truth), 0);
}

static void a_crash_keeps_charges_refunds_overdrafts_and_resets(void **state)
{
	(void)state;
	for (const char *const *algorithm = NAMES("token-bucket", "sliding-window", "fixed-window"); *algorithm;
	     algorithm++) {
		char yaml[200];
		snprintf(yaml, sizeof(yaml), RULE("algorithm: %s, rate: 10/day"), *algorithm);
		const struct bytes bytes = given_journal(yaml);
		settle("less", "7", "2");
		settle("more", "2", "7");
		settle("reset", "9", "9");
		const struct penstock_request reset = USER("reset");
		penstock_forget(fixture.caller, &reset, NULL);
		settle("reset", "1", "1");
		crash_and_start_from(bytes, yaml);
		assert_int_equal(count_allowed(10, USER("less")), 8);
		assert_int_equal(count_allowed(10, USER("more")), 3);
		assert_int_equal(count_allowed(10, USER("reset")), 9);
	}
}

/* The second save stands for one that began before the changes, and reached the key after them. */
TEST(a_crash_keeps_the_refund_of_a_saved_charge_and_a_top_up_once)
{
	for (size_t turn = 0; turn < 8; turn++) {
		char yaml[200];
		snprintf(yaml, sizeof(yaml), RULE("%s"),
		         NAMES("total: 100", "algorithm: fixed-window, rate: 100/year",
		               "algorithm: sliding-window, rate: 100/day",
		               "algorithm: token-bucket, rate: 100/year")[turn / 2]);
		struct bytes bytes = given_journal(yaml);
		struct penstock_job job = { 0 };
		submit(&job, costing("30", USER("a")));
		decide(costing("50", USER("a")));
		fixture.now_ns += SECOND;
		free(bytes.at);
		bytes = save();
		ps_journal_saved(&journal);
		const int64_t saved_ns = fixture.now_ns;
		fixture.now_ns += SECOND;
		penstock_cancel(&job);
		fixture.now_ns += SECOND;
		assert_answer(top_up("20", USER("a")), "allow r 70");
		if (turn % 2) {
			free(bytes.at);
			fixture.now_ns = saved_ns;
			bytes = save();
			fixture.now_ns += 2 * SECOND;
		}
		crash_and_start_from(bytes, yaml);
		assert_int_equal(count_allowed(200, USER("a")), 70);
	}
}

static void each_charge_counts_once_whichever_saves_succeeded(void **state)
{
	(void)state;
	for (unsigned successes = 0; successes < 1 << 5; successes++) {
		struct bytes bytes = given_journal(RULE("algorithm: fixed-window, rate: 10/day"));
		for (unsigned turn = 0; turn < 5; turn++, fixture.now_ns += SECOND) {
			const struct bytes draft = save();
			decide(USER("a"));
			free(successes >> turn & 1 ? bytes.at : draft.at);
			if (successes >> turn & 1) {
				bytes = draft;
				ps_journal_saved(&journal);
			}
		}
		crash_and_start_from(bytes, RULE("algorithm: fixed-window, rate: 10/day, decimals: 2"));
		assert_int_equal(count_allowed(10, USER("a")), 5);
	}
}

static void a_flood_on_a_brief_limit_leaves_room_in_the_journal_for_a_lasting_one(void **state)
{
	(void)state;
	static const char yaml[] = "rules: [{name: brief, algorithm: fixed-window, rate: 9999/s},\n"
	                           "  {name: r, match: {user: a}, algorithm: fixed-window, rate: 100/day}]";
	const struct bytes bytes = given_journal(yaml);
	for (int i = 0; i < 90; i++)
		assert_int_equal(count_allowed(20, USER("b")) + count_allowed(1, USER("a")), 21);
	crash_and_start_from(bytes, yaml);
	assert_int_equal(count_allowed(100, USER("a")), 10);
}

static void a_ticket_stays_spent_after_a_crash(void **state)
{
	(void)state;
	static const char yaml[] =
	        "rules: [{name: r, algorithm: token-bucket, rate: 1/s, on_refuse: {waiting_room: true}}]";
	struct room_client first = { 0 }, second = { 0 };
	const struct bytes bytes = given_journal(yaml);
	assert_true(try_entry_at(fixture.caller, &first));
	assert_false(try_entry_at(fixture.caller, &first) || try_entry_at(fixture.caller, &second));
	for (int returns = 0; returns < 3; returns++) {
		fixture.now_ns += SECOND;
		assert_true(try_entry_at(fixture.caller, &first));
	}
	crash_and_start_from(bytes, yaml);
	assert_false(try_entry_at(fixture.caller, &second) || try_entry_at(fixture.caller, &first));
	assert_int_equal(first.place.number, 2);
}

TEST(failures_count_towards_a_lockout_after_a_restart_or_a_crash)
{
	static const char yaml[] = RULE("algorithm: sliding-window, rate: 3/min, refund: 2xx, block_for: 1h");
	const struct bytes bytes = given_journal(yaml);
	decide(USER("eve"));
	crash_and_start_from(bytes, yaml);
	decide(USER("eve"));
	restart(yaml, SECOND);
	assert_answer(decide(USER("eve")), "allow r 0");
	assert_int_equal(decide(USER("eve")).retry_after_ns, PENSTOCK_HOUR);
}

TEST(a_receipt_is_refunded_after_a_restart)
{
	for (const char *const *algorithm = NAMES("token-bucket", "sliding-window", "fixed-window"); *algorithm;
	     algorithm++) {
		char yaml[200];
		snprintf(yaml, sizeof(yaml), RULE("algorithm: %s, rate: 10/day"), *algorithm);
		struct penstock_job job = { 0 };
		struct buffer receipt = { 0 };
		bool refunds;
		given_saved(yaml);
		submit(&job, costing("7", USER("a")));
		ps_job_write_receipt(&job, &receipt);
		penstock_finish(&job);
		restart(yaml, PENSTOCK_MINUTE);
		assert_int_equal(ps_receipt_settle(fixture.caller, buffer_text(&receipt), RECEIPT_LOCAL, NULL,
		                                   &(struct penstock_request){ .look_only = true }, &refunds),
		                 0);
		assert_int_equal(count_allowed(20, USER("a")), 10);
		ps_buffer_free(&receipt);
	}
}

static struct bytes read_sample(const char *path)
{
	struct bytes bytes;
	assert_int_equal(ps_read_file(path, SAMPLE_BYTES_MAX, &bytes.at, &bytes.length), 0);
	bytes.at[bytes.length] = '\0';
	return bytes;
}

static void the_first_format_is_still_opened(void **state)
{
	(void)state;
	const struct bytes yaml = read_sample("states/1.yaml"), sample = read_sample("states/1.state");
	assert_int_equal(start_from(sample, yaml.at, time_of("2027-01-04T00:01:00Z")), 0);
	assert_answer(ASK("to", "bucket", "user", "a"), "allow bucket 16");
	assert_answer(ASK("to", "queue", "user", "a"), "allow queue 6");
	assert_answer(ASK("to", "sliding"), "allow sliding 6.00");
	assert_answer(ASK("to", "daily", "user", "a"), "allow daily 6");
	assert_int_equal(ASK("to", "login", "user", "a").retry_after_ns, 119 * PENSTOCK_MINUTE);
	assert_int_equal(penstock_room_waiting(fixture.engine, penstock_rules_at(fixture.rules, 5)), 2);
	free(yaml.at);
	free(sample.at);
}

/* The override names its key by a hash, as after a restart, so only the state file tells which key it is. */
static struct penstock_rules *with_user_a_overridden(const char *yaml, const char *limit)
{
	struct penstock_rules *base = rules_of(yaml), *rules = ps_rules_derive(base);
	const struct penstock_rule *rule = penstock_rules_at(rules, 0);
	struct arena arena = { 0 };
	const struct penstock_text key = ps_key_of_values(rule, NAMES("a"), &arena);
	struct key_digest digest = { 0 };
	digest.hash = ps_key_hash(&digest.secret, key.bytes, key.length);
	struct penstock_error error;
	assert_true(
	        ps_rules_override(rules, &(struct limit_override){ rule, TEXT(""), limit, .digest = &digest }, &error));
	ps_arena_free(&arena);
	penstock_rules_free(base);
	return rules;
}

TEST(an_overridden_key_of_the_first_release_drains_at_its_own_rate)
{
	const struct bytes yaml = read_sample("states/first_release.yaml"),
	                   sample = read_sample("states/first_release.state");
	assert_int_equal(start_with_rules(sample, with_user_a_overridden(yaml.at, "100/day"), time_of("2027-01-04")),
	                 0);
	fixture.now_ns += 6 * PENSTOCK_HOUR;
	assert_int_equal(count_allowed(100, REQUEST("to", "bucket", "user", "a")), 10 + 25);
	free(yaml.at);
	free(sample.at);
}

TEST(a_queue_in_the_first_releases_journal_keeps_its_limit_and_its_length)
{
	const struct bytes yaml = read_sample("states/first_release.yaml"),
	                   sample = read_sample("states/first_release.state"),
	                   page = read_sample("states/first_release.journal");
	struct saved_state saved;
	memcpy(memset(journal_words, 0, sizeof(journal_words)), page.at, page.length);
	assert_int_equal(start_from(sample, yaml.at, time_of("2027-01-04T00:30:00Z")), 0);
	assert_null(ps_state_parse((struct penstock_text){ sample.at, sample.length }, &saved));
	assert_int_equal(ps_journal_replay(fixture.engine, &saved, NULL, journal_words, JOURNAL_PAGE_WORDS), 0);
	/* Five places of an hour each, from 1 ms after the save. */
	assert_int_equal(ASK("to", "queue", "user", "slow").wait_ns, 270 * PENSTOCK_MINUTE + MS);
	free(yaml.at);
	free(sample.at);
	free(page.at);
}

/* With the checksum made right again, a change may pass for another state, but must do no harm. */
static void any_changed_byte_is_noticed(void **state)
{
	(void)state;
	const struct bytes yaml = read_sample("states/1.yaml"), sample = read_sample("states/1.state");
	const size_t length = sample.length - STATE_CHECKSUM_BYTES;
	for (size_t i = 0; i < length; i++) {
		unsigned char copy[SAMPLE_BYTES_MAX];
		const struct bytes changed = { memcpy(copy, sample.at, sample.length), sample.length };
		copy[i] ^= (unsigned char)(0x81 >> i % 2);
		assert_int_equal(start_from(changed, yaml.at, time_of("2027-01-04")), -EINVAL);
		crypto_generichash(copy + length, STATE_CHECKSUM_BYTES, copy, length, NULL, 0);
		if (!start_from(changed, yaml.at, time_of("2027-01-04")))
			for (const char *const *to = NAMES("bucket", "queue", "sliding", "daily", "login", "sale"); *to;
			     to++)
				assert_int_equal(ASK("to", *to, "user", "a").status, 0);
	}
	free(yaml.at);
	free(sample.at);
}

TEST(keys_that_mean_nothing_elsewhere_are_not_saved)
{
	given(RULE("algorithm: token-bucket, rate: 1/h"));
	assert_int_equal(ps_state_save(fixture.engine, penstock_text(""), NULL, -1), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(keys_that_mean_nothing_elsewhere_are_not_saved),
		RULES_TEST(time_spent_stopped_counts_at_the_old_rate),
		RULES_TEST(a_wall_clock_that_went_back_grants_nothing),
		RULES_TEST(a_key_with_more_records_than_its_limit_makes_is_loaded),
		RULES_TEST(every_key_is_loaded_whatever_the_rule_has_become),
		RULES_TEST(a_crash_keeps_charges_refunds_overdrafts_and_resets),
		RULES_TEST(each_charge_counts_once_whichever_saves_succeeded),
		RULES_TEST(a_crash_keeps_the_refund_of_a_saved_charge_and_a_top_up_once),
		RULES_TEST(a_flood_on_a_brief_limit_leaves_room_in_the_journal_for_a_lasting_one),
		RULES_TEST(a_ticket_stays_spent_after_a_crash),
		RULES_TEST(the_first_format_is_still_opened),
		RULES_TEST(an_overridden_key_of_the_first_release_drains_at_its_own_rate),
		RULES_TEST(failures_count_towards_a_lockout_after_a_restart_or_a_crash),
		RULES_TEST(a_receipt_is_refunded_after_a_restart),
		RULES_TEST(a_queue_in_the_first_releases_journal_keeps_its_limit_and_its_length),
		RULES_TEST(any_changed_byte_is_noticed),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
