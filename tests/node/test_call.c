/* Calls on one worker with no listener, and the formats that they share with other nodes and earlier versions. */
#include <sodium.h>

#include "node/call/worker.h"
#include "penstock/protection.h"
#include "rules/change.h"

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

static enum call_status settle(const struct call_receipt *receipt, const char *cost)
{
	char text[RECEIPT_TEXT_SIZE];
	struct completion completion = { 0 };
	assert_null(ps_completion_set_receipt(&completion, penstock_text(ps_receipt_format(receipt, text))));
	assert_null(ps_completion_set_cost(&completion, penstock_text(cost)));
	struct call *call = new_call();
	ps_call_end_receipt(call, &completion);
	return call->reply.status;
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
	assert_int_equal(settle(&repeat.receipt, "1.5"), REPLY_ENDED);
	assert_int_equal(settle(&first.receipt, "0"), REPLY_NO_RECEIPT);
	assert_int_equal(check("0", "", false)->reply.remaining.units, 85);
	fixture.now_ns += node.ttls.idempotency_ns;
	assert_false(check("5", "key", false)->reply.is_replayed);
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
	assert_int_equal(settle(&repeat.receipt, "1"), REPLY_ENDED);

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
	char receipt[RECEIPT_TEXT_SIZE];
	assert_true(repeat.is_replayed);
	assert_string_equal(repeat.rule, "limit");
	assert_int_equal(repeat.remaining.units, 75);
	assert_string_equal(ps_receipt_format(&repeat.receipt, receipt),
	                    "e5a7f15dbc15ad948e0c25a2c878a50c000000005511396b");
}

#define RECEIPT ((struct call_receipt){ 0x1112131415161718, 0x2122232425262728, 0x31323334, 0x41424344 })
#define RECEIPT_HEX "1817161514131211 2827262524232221 34333231 44434241"

static void assert_starts_with(const char *bytes, const char *hex)
{
	unsigned char expected[COMPLETION_BYTES];
	size_t length;
	assert_int_equal(sodium_hex2bin(expected, sizeof(expected), hex, strlen(hex), " ", &length, NULL), 0);
	assert_memory_equal(bytes, expected, length);
}

TEST(a_completion_has_fixed_bytes)
{
	const struct completion sent = { RECEIPT, 2, 503, 0x0506, true, { 0x0708, 3 }, "a\0009" };
	char bytes[COMPLETION_BYTES + 1] = { 0 }, again[COMPLETION_BYTES];
	assert_ptr_equal(ps_completion_put(bytes, &sent), bytes + 304);
	assert_starts_with(bytes, "01020301 f7010000 0807000000000000 0605000000000000" RECEIPT_HEX "61003900");

	struct wire_reader wire = { { bytes, sizeof(bytes) }, false };
	struct completion received;
	assert_true(ps_completion_take(&wire, &received));
	ps_completion_put(again, &received);
	assert_memory_equal(again, bytes, sizeof(again));
	assert_false(ps_completion_take(&wire, &received));
}

TEST(an_idempotency_record_has_fixed_bytes_and_is_checked)
{
	struct idempotency_record record = { true, PENSTOCK_DENY, 2, 3, 4, 5, 6, 7, 8, 9, RECEIPT };
	char bytes[IDEMPOTENCY_RECORD_BYTES], again[IDEMPOTENCY_RECORD_BYTES];
	ps_idempotency_record_encode(&record, bytes);
	assert_starts_with(bytes, "01010102 03000000 0400000000000000 0500000000000000 0600000000000000"
	                          "0700000000000000 0800000000000000 0900000000000000" RECEIPT_HEX);

	record = (struct idempotency_record){ 0 };
	assert_true(ps_idempotency_record_decode((struct penstock_text){ bytes, sizeof(bytes) }, &record));
	ps_idempotency_record_encode(&record, again);
	assert_memory_equal(again, bytes, sizeof(again));
	assert_false(ps_idempotency_record_decode((struct penstock_text){ bytes, sizeof(bytes) - 1 }, &record));
	bytes[2] = 9; /* no such verdict */
	assert_false(ps_idempotency_record_decode((struct penstock_text){ bytes, sizeof(bytes) }, &record));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CALL_TEST(a_repeat_gets_the_first_answer_and_its_receipt_ends_once),
		CALL_TEST(a_released_call_does_not_queue_again_after_a_reload),
		CALL_TEST(a_state_file_of_the_first_release_is_loaded_whole),
		cmocka_unit_test(a_completion_has_fixed_bytes),
		cmocka_unit_test(an_idempotency_record_has_fixed_bytes_and_is_checked),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
