/* Calls on one worker with no listener, and the formats that they share with other nodes and earlier versions. */
#include <sodium.h>
#include <sys/mman.h>

#include "node/call/worker.h"
#include "penstock/protection.h"
#include "rules/change.h"
#include "rules/engine.h"

#define RULES "rules: [{name: limit, key: [user], algorithm: token-bucket, rate: 10/day, decimals: 1}]"
#define CALL_TEST(name) cmocka_unit_test_teardown(name, close_worker)

static struct {
	struct loop loop;
	struct timer_queue timers;
	struct call_shared shared;
	struct call_worker worker;
	struct call_ttls ttls;
	struct link calls;
	size_t users;
} node;

static void open_worker(const char *yaml)
{
	given(yaml);
	ps_state_enable(fixture.engine);
	node.ttls = CALL_TTLS_DEFAULT;
	list_init(&node.calls);
	assert_int_equal(ps_loop_init(&node.loop), 0);
	assert_int_equal(ps_timer_queue_init(&node.timers, &node.loop), 0);
	assert_int_equal(ps_call_shared_open(&node.shared, 1 << 20, 1), 0);
	ps_clock_init(&node.shared.clock,
	              &(struct penstock_clock){ .monotonic_ns = fixture_monotonic, .unix_ns = fixture_unix });
	assert_int_equal(ps_call_shared_attach(&node.shared, fixture.engine), 0);
	node.worker = (struct call_worker){ .shared = &node.shared, .loop = &node.loop, .timers = &node.timers };
	assert_int_equal(ps_call_worker_open(&node.worker), 0);
	ps_call_worker_switch(&node.worker, fixture.caller, &node.users);
}

static int close_worker(void **state)
{
	ps_calls_release(&node.calls);
	ps_call_worker_close(&node.worker);
	assert_int_equal(node.users, 0);
	ps_timer_queue_close(&node.timers);
	ps_loop_close(&node.loop);
	ps_call_shared_close(&node.shared);
	memset(&node, 0, sizeof(node));
	return close_fixture(state);
}

static void fail_if_answered(struct call *call)
{
	fail_msg("a call got a late answer, with status %d", call->reply.status);
}

static struct call *new_call(void)
{
	struct call *call = ps_call_new(&node.worker, &node.ttls, fail_if_answered, NULL);
	assert_non_null(call);
	list_append(&node.calls, &call->link);
	return call;
}

static struct call *check(const char *cost, const char *idempotency_key, bool holds)
{
	struct call *call = new_call();
	call->job.request = costing(cost, USER("u"));
	call->idempotency_key = penstock_text(idempotency_key);
	call->receipt_policy = RECEIPT_ALWAYS;
	call->holds = holds;
	ps_calls_submit(&node.calls, &call->link);
	return call;
}

static enum call_status end(struct completion completion)
{
	struct call *call = new_call();
	ps_call_end_receipt(call, &completion);
	const enum call_status status = call->reply.status;
	ps_call_release(call);
	return status;
}

static enum call_status settle(const char *receipt, const char *cost)
{
	struct completion completion = { .receipt = penstock_text(receipt) };
	assert_null(ps_completion_set_cost(&completion, penstock_text(cost)));
	return end(completion);
}

static uint64_t left(void)
{
	return check("0", "", false)->reply.remaining.units;
}

/* Returns: the reply, without what it points to. */
static struct call_reply check_and_forget(const char *idempotency_key)
{
	struct call *call = check("1", idempotency_key, false);
	const struct call_reply reply = { call->reply.status, .verdict = call->reply.verdict,
		                          .is_replayed = call->reply.is_replayed };
	ps_call_release(call);
	return reply;
}

static const char *numbered(unsigned number)
{
	static char key[16];
	snprintf(key, sizeof(key), "%u", number);
	return key;
}

/* Saves the state, and loads it into a new engine and a new worker. */
static void restart(const char *yaml)
{
	static char bytes[1 << 16];
	const int file = memfd_create("state", 0);
	assert_int_equal(ps_state_save(fixture.engine, TEXT(""), ps_call_shared_state(&node.shared), file), 0);
	const ssize_t length = pread(file, bytes, sizeof(bytes), 0);
	close(file);
	const int64_t now_ns = fixture.now_ns;
	close_worker(NULL);
	open_worker(yaml);
	fixture.now_ns = now_ns;
	struct saved_state saved;
	assert_null(ps_state_parse((struct penstock_text){ bytes, (size_t)length }, &saved));
	assert_int_equal(ps_state_load(fixture.engine, &saved, ps_call_shared_state(&node.shared)), 0);
}

static uint64_t remaining_of(struct inline_request limit)
{
	struct call *call = new_call();
	call->inline_limit = limit;
	call->job.request.look_only = true;
	ps_calls_submit(&node.calls, &call->link);
	return call->reply.remaining.units;
}

TEST(a_repeat_gets_the_first_answer_and_its_receipt_ends_once)
{
	open_worker(RULES);
	const struct call_reply first = check("4", "key", false)->reply, repeat = check("4", "key", false)->reply;
	assert_true(!first.is_replayed && repeat.is_replayed);
	assert_int_equal(repeat.remaining.units, 60);
	assert_int_equal(check("5", "key", false)->reply.status, REPLY_KEY_REUSED);
	assert_int_equal(settle(repeat.receipt, "1.5"), REPLY_ENDED);
	assert_int_equal(settle(first.receipt, "0"), REPLY_NO_RECEIPT);
	assert_int_equal(check("0", "", false)->reply.remaining.units, 85);
	fixture.now_ns += node.ttls.idempotency_ns;
	assert_false(check("5", "key", false)->reply.is_replayed);
}

#define DAILY RULE("algorithm: sliding-window, rate: 50000/day")

TEST(a_refunded_key_is_decided_afresh)
{
	open_worker(DAILY);
	for (int round = 0; round < 3; round++) {
		const struct call_reply reply = check("50000", "key", false)->reply;
		assert_true(reply.verdict == PENSTOCK_ALLOW && !reply.is_replayed);
		assert_int_equal(left(), 0);
		assert_true(check("50000", "key", false)->reply.is_replayed);
		assert_int_equal(settle(reply.receipt, "0"), REPLY_ENDED);
		assert_int_equal(left(), 50000);
	}
	assert_int_equal(check("7", "key", false)->reply.remaining.units, 49993);
}

TEST(a_key_is_afresh_after_an_outcome_that_refunds_and_after_no_other_ending)
{
	open_worker(RULE("algorithm: sliding-window, rate: 10/day, refund: [5xx]"));
	const char *kept = check("1", "kept", false)->reply.receipt,
	           *failed = check("1", "failed", false)->reply.receipt;
	assert_int_equal(end((struct completion){ penstock_text(kept), .http_status = 200 }), REPLY_ENDED);
	assert_int_equal(settle(kept, "0"), REPLY_NO_RECEIPT);
	assert_int_equal(end((struct completion){ penstock_text(failed), .http_status = 503 }), REPLY_ENDED);
	assert_true(check_and_forget("kept").is_replayed);
	assert_false(check_and_forget("failed").is_replayed);
	assert_int_equal(left(), 8);
}

TEST(a_refund_is_remembered_for_as_long_as_its_key)
{
	open_worker(RULE("algorithm: sliding-window, rate: 10/s"));
	assert_int_equal(settle(check("1", "key", false)->reply.receipt, "0"), REPLY_ENDED);
	fixture.now_ns += 23 * PENSTOCK_HOUR;
	restart(RULE("algorithm: sliding-window, rate: 10/s"));
	assert_false(check_and_forget("key").is_replayed);
}

TEST(a_receipt_lasts_as_long_as_its_charge_and_ends_once_across_restarts)
{
	char receipts[3][RECEIPT_TEXT_SIZE];
	open_worker(DAILY);
	for (unsigned i = 0; i < 3; i++)
		snprintf(receipts[i], RECEIPT_TEXT_SIZE, "%s", check("100", numbered(i), false)->reply.receipt);
	assert_int_equal(settle(receipts[0], "0"), REPLY_ENDED);
	fixture.now_ns += 23 * PENSTOCK_HOUR;
	restart(DAILY);
	assert_int_equal(settle(receipts[0], "0"), REPLY_NO_RECEIPT);
	assert_string_equal(check("100", "1", false)->reply.receipt, receipts[1]);
	assert_int_equal(settle(receipts[1], "0"), REPLY_ENDED);
	assert_int_equal(left(), 49900);
	restart(DAILY);
	assert_int_equal(settle(receipts[1], "0"), REPLY_NO_RECEIPT);
	fixture.now_ns += 3 * PENSTOCK_HOUR;
	assert_int_equal(settle(receipts[2], "0"), REPLY_NO_RECEIPT);
}

TEST(a_refund_follows_a_new_limit_and_says_if_it_cannot_follow_a_new_algorithm)
{
	char receipts[2][RECEIPT_TEXT_SIZE];
	open_worker(DAILY);
	for (size_t i = 0; i < 2; i++)
		snprintf(receipts[i], RECEIPT_TEXT_SIZE, "%s", check("100", "", false)->reply.receipt);
	restart(RULE("algorithm: sliding-window, rate: 1000/2day"));
	assert_int_equal(settle(receipts[0], "0"), REPLY_ENDED);
	assert_int_equal(left(), 900);
	restart(RULE("algorithm: fixed-window, rate: 1000/day"));
	assert_int_equal(settle(receipts[1], "0"), REPLY_NO_RECEIPT);
	assert_int_equal(left(), 900);
}

TEST(a_receipt_that_is_altered_or_from_elsewhere_is_not_live)
{
	char receipt[RECEIPT_TEXT_SIZE];
	open_worker(DAILY);
	const size_t length = (size_t)snprintf(receipt, sizeof(receipt), "%s", check("100", "", false)->reply.receipt);
	for (size_t i = 0; i < length; i++) {
		const char original = receipt[i];
		receipt[i] = original == 'A' ? 'Q' : 'A';
		assert_int_equal(settle(receipt, "0"), REPLY_NO_RECEIPT);
		receipt[i] = '\0';
		assert_int_equal(settle(receipt, "0"), REPLY_NO_RECEIPT);
		receipt[i] = original;
	}
	assert_int_equal(left(), 49900);
	static const struct key_secret other = { "another node's" };
	node.worker.sealer.node_secret = &other;
	assert_int_equal(settle(receipt, "0"), REPLY_NO_RECEIPT);
}

TEST(open_receipts_take_no_room_and_ended_ones_little)
{
	open_worker(RULE("algorithm: fixed-window, rate: 1000000/day, refund: [5xx]"));
	for (unsigned i = 0; i < 256000; i++) {
		struct call *call = check("1", "", false);
		assert_int_equal(call->reply.verdict, PENSTOCK_ALLOW);
		if (i % 16 == 0)
			assert_int_equal(settle(call->reply.receipt, "0"), REPLY_ENDED);
		ps_call_release(call);
	}
	assert_int_equal(node.users, 0);
	assert_int_equal(left(), 1000000 - 256000 / 16 * 15);
}

TEST(when_room_is_short_the_oldest_keys_go_once_they_are_five_minutes_old)
{
	open_worker(RULE("algorithm: fixed-window, rate: 1000000/month"));
	unsigned count = 0;
	for (; check_and_forget(numbered(count)).verdict == PENSTOCK_ALLOW; count++)
		fixture.now_ns += PENSTOCK_MILLISECOND;
	assert_true(count > 1000);
	assert_true(check_and_forget("0").is_replayed);

	fixture.now_ns += 5 * PENSTOCK_MINUTE;
	for (unsigned i = 1; i <= count / 2; i++)
		assert_int_equal(check_and_forget(numbered(count + i)).verdict, PENSTOCK_ALLOW);
	for (unsigned i = count / 4 * 3; i < count; i++)
		assert_true(check_and_forget(numbered(i)).is_replayed);
	assert_false(check_and_forget("0").is_replayed);
}

TEST(an_admission_is_repeated_for_a_day_and_a_denial_until_its_retry_time)
{
	open_worker(RULE("algorithm: token-bucket, rate: 1/h"));
	assert_int_equal(check_and_forget("admitted").verdict, PENSTOCK_ALLOW);
	assert_int_equal(check_and_forget("denied").verdict, PENSTOCK_DENY);
	fixture.now_ns += PENSTOCK_HOUR - 1;
	assert_true(check_and_forget("denied").is_replayed);
	fixture.now_ns += 1;
	assert_int_equal(check_and_forget("denied").verdict, PENSTOCK_ALLOW);
	fixture.now_ns += 23 * PENSTOCK_HOUR - 1;
	assert_true(check_and_forget("admitted").is_replayed);
	fixture.now_ns += 1;
	assert_false(check_and_forget("admitted").is_replayed);
}

TEST(a_repeat_has_the_details_of_the_first_answer)
{
	open_worker("rules: [{name: day, algorithm: fixed-window, rate: 50/day, decimals: 2},"
	            "        {name: month, algorithm: fixed-window, rate: 900/month, decimals: 2}]");
	check("12.5", "key", false);
	check("1", "", false);
	const struct call_reply repeat = check("12.50", "key", false)->reply;
	assert_int_equal(repeat.detail_count, 2);
	assert_string_equal(repeat.details[1].rule->name, "month");
	assert_int_equal(repeat.details[1].limit.units, 90000);
	assert_int_equal(repeat.details[1].remaining.units, 88750);
	assert_int_equal(repeat.details[1].remaining.decimals, 2);
}

TEST(a_released_call_does_not_queue_again_after_a_reload)
{
	open_worker(RULE("algorithm: leaky-bucket, rate: 1/min, capacity: 5"));
	assert_int_equal(decide(USER("u")).verdict, PENSTOCK_ALLOW);
	struct call *waiting = check("1", "key", true);
	assert_true(penstock_job_is_queued(&waiting->job));
	ps_call_release(waiting);

	struct penstock_caller *old = follow_with(rules_of(RULE("algorithm: leaky-bucket, rate: 1/min, capacity: 6")));
	ps_call_worker_switch(&node.worker, fixture.caller, &node.users);
	penstock_caller_dispatch(old);
	assert_true(list_is_empty(&node.worker.orphans));
	const struct call_reply repeat = check("1", "key", false)->reply;
	assert_true(repeat.is_replayed);
	assert_int_equal(repeat.verdict, PENSTOCK_ALLOW);
	assert_int_equal(settle(repeat.receipt, "1"), REPLY_ENDED);

	penstock_caller_free(old);
}

/* The first release wrote the file, after 7 of a CL.THROTTLE bucket, 3 of an Envoy override, and a check with a key. */
TEST(a_state_file_of_the_first_release_is_loaded_whole)
{
	static char bytes[4096];
	FILE *file = fopen("states/calls.state", "rb");
	assert_non_null(file);
	const size_t length = fread(bytes, 1, sizeof(bytes), file);
	fclose(file);
	struct saved_state saved;
	assert_null(ps_state_parse((struct penstock_text){ bytes, length }, &saved));
	open_worker(RULES);
	fixture.now_ns = saved.saved_at.unix_ns;
	assert_int_equal(ps_state_load(fixture.engine, &saved, ps_call_shared_state(&node.shared)), 0);

	assert_int_equal(remaining_of((struct inline_request){ TEXT("bucket"), 1, 10, PENSTOCK_HOUR, 0 }), 3);
	assert_int_equal(remaining_of((struct inline_request){ TEXT("\6shop\0k\0v\0"), 10, 0, 365 * PENSTOCK_DAY, 0 }),
	                 7);
	const struct call_reply repeat = check("2.5", "once", false)->reply;
	assert_true(repeat.is_replayed);
	assert_string_equal(repeat.rule, "limit");
	assert_int_equal(repeat.remaining.units, 75);
	assert_string_equal(repeat.receipt, "e5a7f15dbc15ad948e0c25a2c878a50c000000005511396b");
}

static void assert_starts_with(const struct buffer *bytes, const char *hex)
{
	unsigned char expected[100];
	size_t length;
	assert_int_equal(sodium_hex2bin(expected, sizeof(expected), hex, strlen(hex), " ", &length, NULL), 0);
	assert_true(length <= bytes->length);
	assert_memory_equal(bytes->bytes, expected, length);
}

TEST(a_completion_has_fixed_bytes)
{
	const struct completion sent = { TEXT("abc"), 2, 503, 0x0506, true, { 0x0708, 3 }, "a\0009" };
	struct buffer bytes = { 0 }, again = { 0 };
	ps_completion_put(&bytes, &sent);
	assert_starts_with(&bytes, "020301 f7010000 0807000000000000 0605000000000000 0300 616263 61003900");

	struct wire_reader wire = { buffer_text(&bytes), false };
	struct completion received;
	assert_true(ps_completion_take(&wire, &received));
	ps_completion_put(&again, &received);
	assert_true(text_equal(buffer_text(&again), buffer_text(&bytes)));
	assert_false(ps_completion_take(&wire, &received));
	ps_buffer_free(&bytes);
	ps_buffer_free(&again);
}

TEST(an_idempotency_record_has_fixed_bytes_and_is_checked)
{
	struct idempotency_record record = { 1, 2, 3, { 4, 5 }, TEXT("a") };
	struct buffer bytes = { 0 }, again = { 0 };
	ps_idempotency_record_write(&record, &bytes);
	assert_starts_with(&bytes, "02 01000000000000 0200000000000000 0300000000000000 0400000000000000 05000000 61");

	record = (struct idempotency_record){ 0 };
	assert_true(ps_idempotency_record_read(buffer_text(&bytes), &record));
	ps_idempotency_record_write(&record, &again);
	assert_true(text_equal(buffer_text(&again), buffer_text(&bytes)));
	assert_false(ps_idempotency_record_read(text_head(buffer_text(&bytes), bytes.length - 2), &record));
	bytes.bytes[0] = 3; /* no such version */
	assert_false(ps_idempotency_record_read(buffer_text(&bytes), &record));
	ps_buffer_free(&bytes);
	ps_buffer_free(&again);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CALL_TEST(a_repeat_gets_the_first_answer_and_its_receipt_ends_once),
		CALL_TEST(a_refunded_key_is_decided_afresh),
		CALL_TEST(a_key_is_afresh_after_an_outcome_that_refunds_and_after_no_other_ending),
		CALL_TEST(a_refund_is_remembered_for_as_long_as_its_key),
		CALL_TEST(a_receipt_lasts_as_long_as_its_charge_and_ends_once_across_restarts),
		CALL_TEST(a_refund_follows_a_new_limit_and_says_if_it_cannot_follow_a_new_algorithm),
		CALL_TEST(a_receipt_that_is_altered_or_from_elsewhere_is_not_live),
		CALL_TEST(open_receipts_take_no_room_and_ended_ones_little),
		CALL_TEST(when_room_is_short_the_oldest_keys_go_once_they_are_five_minutes_old),
		CALL_TEST(an_admission_is_repeated_for_a_day_and_a_denial_until_its_retry_time),
		CALL_TEST(a_repeat_has_the_details_of_the_first_answer),
		CALL_TEST(a_released_call_does_not_queue_again_after_a_reload),
		CALL_TEST(a_state_file_of_the_first_release_is_loaded_whole),
		cmocka_unit_test(a_completion_has_fixed_bytes),
		cmocka_unit_test(an_idempotency_record_has_fixed_bytes_and_is_checked),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
