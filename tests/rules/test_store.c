/* The engine's side of the store interface, with a store that answers only when the test lets it. */
#include "fixture.h"

enum {
	QUEUE_MAX = 64
};

/* Each rule is one counter that never refills. */
static struct slow_store {
	struct penstock_store store;
	struct penstock_store_call *queue[QUEUE_MAX];
	size_t queued;
	uint64_t used[4];
	unsigned bound, submitted, completions;
	bool at_once, was_blocking;
	int64_t unix_ns;
} slow;

static void judge(struct penstock_store_call *call)
{
	bool all = true;
	for (struct penstock_store_charge *charge = call->charges; charge < call->charges + call->count; charge++) {
		const uint64_t left = charge->rule->limits[charge->limit_index].count - *(uint64_t *)charge->binding;
		const bool fits = charge->cost + charge->headroom <= left;
		charge->decision =
		        (struct penstock_decision){ fits ? PENSTOCK_ALLOW : PENSTOCK_DENY, left, 0, fits ? 0 : SECOND };
		all &= fits || charge->shadow;
	}
	for (struct penstock_store_charge *charge = call->charges; all && charge < call->charges + call->count;
	     charge++) {
		if (charge->decision.verdict == PENSTOCK_ALLOW) {
			*(uint64_t *)charge->binding += charge->cost;
			charge->decision.remaining -= charge->cost;
		}
	}
}

static void complete(size_t index)
{
	struct penstock_store_call *call = slow.queue[index];
	slow.queue[index] = slow.queue[--slow.queued];
	judge(call);
	call->done(call);
}

static int slow_bind(struct penstock_store *store, const struct penstock_shared_rule *rule, void **binding)
{
	((struct slow_store *)store)->bound++;
	*binding = &slow.used[rule->rule->index];
	return 0;
}

static void slow_unbind(struct penstock_store *store, void *binding)
{
	assert_non_null(binding);
	((struct slow_store *)store)->bound--;
}

static bool slow_submit(struct penstock_store *store, struct penstock_store_call *call)
{
	((struct slow_store *)store)->submitted++;
	slow.was_blocking = call->blocks;
	if (slow.at_once)
		judge(call);
	else
		slow.queue[slow.queued++] = call;
	return slow.at_once;
}

static size_t place_of(const struct penstock_store *store, const struct penstock_store_call *call)
{
	size_t index = 0;
	while (((const struct slow_store *)store)->queue[index] != call)
		assert_true(++index < slow.queued);
	return index;
}

static void slow_cancel(struct penstock_store *store, struct penstock_store_call *call)
{
	const size_t index = place_of(store, call);
	slow.queue[index] = slow.queue[--slow.queued];
}

static void slow_wait(struct penstock_store *store, struct penstock_store_call *call)
{
	complete(place_of(store, call));
}

static void slow_settle(struct penstock_store *store, const struct penstock_store_charge *charge, uint64_t true_cost)
{
	assert_ptr_equal(store, &slow);
	*(uint64_t *)charge->binding += true_cost - charge->cost;
}

static void slow_reset(struct penstock_store *store, const struct penstock_store_charge *charge)
{
	assert_ptr_equal(store, &slow);
	*(uint64_t *)charge->binding = 0;
}

static int64_t slow_unix_ns(const struct penstock_store *store)
{
	return ((const struct slow_store *)store)->unix_ns;
}

static void given_store(const char *yaml)
{
	static const struct penstock_store_methods methods = {
		.bind = slow_bind,
		.unbind = slow_unbind,
		.submit = slow_submit,
		.cancel = slow_cancel,
		.wait = slow_wait,
		.settle = slow_settle,
		.reset = slow_reset,
		.unix_ns = slow_unix_ns,
	};
	slow = (struct slow_store){ .store = { &methods } };
	given_with(yaml, (struct penstock_engine_options){ 0 }, &slow.store);
}

#define LOCAL_AND_SHARED(local, shared)                                                                                \
	"redis: {}\nrules:\n"                                                                                          \
	"- {name: local, scope: local, algorithm: fixed-window, rate: " local "/day}\n"                                \
	"- {name: shared, key: user, algorithm: fixed-window, rate: " shared "/day}\n"

static void count_completion(struct penstock_job *job)
{
	assert_int_equal(job->answer.status, 0);
	slow.completions++;
}

static uint64_t local_left(void)
{
	return decide(costing("0", REQUEST(NULL))).outcomes[0].decision.remaining;
}

TEST(a_late_answer_needs_nothing_of_the_request)
{
	struct penstock_job job = { .done = count_completion };
	char user[] = "alice", key[16];
	given_store(LOCAL_AND_SHARED("5", "3"));
	assert_int_equal(submit(&job, REQUEST("user", user)), 1);
	assert_int_equal(job.answer.status, -EINPROGRESS);
	assert_int_not_equal(job.answer.verdict, PENSTOCK_ALLOW);
	user[0] = 'X';
	complete(0);
	assert_int_equal(slow.completions, 1);
	assert_answer(job.answer, "allow shared 2");
	penstock_outcome_key(&job.answer, 1, key, sizeof(key));
	assert_string_equal(key, "alice");
	penstock_finish(&job);
	close_fixture(NULL);
	assert_int_equal(slow.bound, 0);
}

TEST(an_answer_at_once_calls_nothing_back)
{
	struct penstock_job job = { .done = count_completion };
	given_store(LOCAL_AND_SHARED("5", "3"));
	slow.at_once = true;
	assert_int_equal(submit(&job, REQUEST(NULL)), 0);
	assert_answer(job.answer, "allow shared 2");
	assert_int_equal(slow.completions, 0);
	penstock_finish(&job);
}

TEST(a_flood_that_local_rules_stop_never_reaches_the_store)
{
	given_store(LOCAL_AND_SHARED("2", "9"));
	assert_int_equal(count_allowed(100, REQUEST(NULL)), 2);
	assert_int_equal(slow.submitted, 2);
	assert_int_equal(ASK(NULL).outcome_count, 1);
}

TEST(a_shared_refusal_gives_local_charges_back)
{
	given_store(LOCAL_AND_SHARED("5", "1"));
	assert_int_equal(count_allowed(100, REQUEST(NULL)), 1);
	assert_answer(ASK(NULL), "deny shared 0");
	assert_int_equal(ASK(NULL).outcomes[0].decision.remaining, 4);
	const struct penstock_request request = REQUEST(NULL);
	assert_int_equal(penstock_forget(fixture.caller, &request, penstock_rules_at(fixture.rules, 1)), 0);
	assert_answer(ASK(NULL), "allow shared 0");
	assert_int_equal(local_left(), 3);
}

TEST(time_spent_on_the_store_counts_toward_a_local_wait)
{
	struct penstock_job job = { 0 };
	given_store("redis: {}\nrules:\n"
	            "- {name: pace, scope: local, algorithm: leaky-bucket, rate: 10/s}\n"
	            "- {name: shared, algorithm: fixed-window, rate: 9/day}\n");
	const int64_t start_ns = fixture.now_ns;
	assert_int_equal(ASK(NULL).wait_ns, 0);
	submit(&job, REQUEST(NULL));
	fixture.now_ns += 30 * MS;
	penstock_wait(&job);
	assert_int_equal(job.answer.wait_ns, 70 * MS);
	assert_int_equal(job.answer.due_ns, start_ns + 100 * MS);
	penstock_finish(&job);
}

TEST(shadows_on_either_side_follow_the_real_verdict)
{
	given_store("redis: {}\nrules:\n"
	            "- {name: here, scope: local, mode: shadow, algorithm: fixed-window, rate: 9/day}\n"
	            "- {name: there, mode: shadow, algorithm: fixed-window, rate: 1/day}\n"
	            "- {name: real, algorithm: fixed-window, rate: 3/day}\n");
	assert_int_equal(count_allowed(10, REQUEST(NULL)), 3);
	assert_int_equal(local_left(), 6);
	assert_int_equal(slow.used[1], 1);
}

static void cancel_when_done(struct penstock_job *job)
{
	penstock_cancel(job);
}

TEST(any_order_of_answers_and_cancellations_leaves_only_finished_charges)
{
	static struct penstock_job jobs[QUEUE_MAX / 2];
	uint64_t seed = 3, kept = 0;
	given_store(LOCAL_AND_SHARED("1000", "300"));
	for (int step = 0; step < 20000; step++) {
		struct penstock_job *job = &jobs[random_below(&seed, LENGTH_OF(jobs))];
		const uint64_t action = random_below(&seed, 8);
		if (action < 3 && slow.queued) {
			complete(random_below(&seed, slow.queued));
		} else if (!job->receipt) {
			job->done = action == 3 ? cancel_when_done : count_completion;
			submit(job, REQUEST(NULL));
		} else if (action == 3) {
			kept += !job->answer.status && job->answer.verdict == PENSTOCK_ALLOW;
			penstock_finish(job);
		} else {
			penstock_cancel(job);
		}
	}
	for (size_t i = 0; i < LENGTH_OF(jobs); i++)
		penstock_cancel(&jobs[i]);
	assert_int_equal(slow.queued, 0);
	assert_in_range(kept, 290, 300);
	assert_int_equal(slow.used[1], kept);
	assert_int_equal(local_left(), 1000 - kept);
}

TEST(a_shared_engine_takes_no_caller_without_a_store)
{
	struct penstock_caller *caller;
	given_store(LOCAL_AND_SHARED("1", "1"));
	assert_true(penstock_rules_shared(fixture.rules));
	assert_int_equal(penstock_caller_new(fixture.engine, NULL, &caller), -EINVAL);
}

TEST(shared_rules_are_kept_locally_only_on_request)
{
	struct penstock_engine *engine;
	given_store(LOCAL_AND_SHARED("1", "1"));
	assert_int_equal(penstock_engine_new(fixture.rules, NULL, &engine), -EINVAL);
	assert_int_equal(
	        penstock_engine_new(fixture.rules, &(struct penstock_engine_options){ .local = true }, &engine), 0);
	penstock_engine_free(engine);
}

TEST(a_shared_rule_is_active_by_the_stores_clock)
{
	given_store("redis: {}\nrules:\n"
	            "- &a {name: shared, algorithm: fixed-window, rate: 9/h, active: {from: 2027-01-05T00:00Z}}\n"
	            "- {<<: *a, name: local, scope: local}\n");
	slow.unix_ns = time_of("2027-01-05");
	assert_answer(ASK(NULL), "allow shared 8");
	slow.unix_ns--;
	fixture.now_ns = time_of("2027-01-05");
	const struct penstock_answer answer = ASK(NULL);
	assert_answer(answer, "allow local 8");
	assert_int_equal(answer.outcome_count, 1);
}

TEST(a_store_is_told_whether_its_caller_will_block)
{
	struct penstock_job job = { 0 };
	given_store(LOCAL_AND_SHARED("5", "5"));
	ASK(NULL);
	assert_true(slow.was_blocking);
	submit(&job, REQUEST(NULL));
	assert_false(slow.was_blocking);
	penstock_finish(&job);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(a_late_answer_needs_nothing_of_the_request),
		RULES_TEST(an_answer_at_once_calls_nothing_back),
		RULES_TEST(a_flood_that_local_rules_stop_never_reaches_the_store),
		RULES_TEST(a_shared_refusal_gives_local_charges_back),
		RULES_TEST(time_spent_on_the_store_counts_toward_a_local_wait),
		RULES_TEST(shadows_on_either_side_follow_the_real_verdict),
		RULES_TEST(any_order_of_answers_and_cancellations_leaves_only_finished_charges),
		RULES_TEST(a_shared_rule_is_active_by_the_stores_clock),
		RULES_TEST(a_store_is_told_whether_its_caller_will_block),
		RULES_TEST(a_shared_engine_takes_no_caller_without_a_store),
		RULES_TEST(shared_rules_are_kept_locally_only_on_request),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
