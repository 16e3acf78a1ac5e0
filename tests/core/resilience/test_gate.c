#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "clock.h"
#include "penstock/concurrency.h"

#define NONE PENSTOCK_PERMIT_NONE
#define WAITING PENSTOCK_PERMIT_WAITING
#define HELD PENSTOCK_PERMIT_HELD

static struct penstock_gate *gate;

static void open_gate(uint32_t limit, uint32_t queue, const struct penstock_clock *clock)
{
	const struct penstock_gate_options options = { .limit = limit, .queue = queue, .clock = clock };
	now_ns = 0;
	assert_int_equal(penstock_gate_new(&options, &gate), 0);
}

static void close_gate(void)
{
	assert_int_equal(penstock_gate_status(gate).in_flight, 0);
	assert_int_equal(penstock_gate_status(gate).waiting, 0);
	penstock_gate_free(gate);
}

TEST(a_waiter_that_timed_out_and_a_cancelled_call_keep_no_permit)
{
	struct penstock_permit a, b, c;
	open_gate(1, 0, NULL);
	assert_true(penstock_gate_enter(gate, NULL, &a));
	assert_false(penstock_gate_enter(gate, &(struct penstock_claim){ .max_wait_ns = 1000 }, &b));
	penstock_permit_release(&a, PENSTOCK_NO_RESULT);
	assert_true(penstock_gate_enter(gate, NULL, &c));
	penstock_permit_release(&a, PENSTOCK_SUCCESS);
	penstock_permit_release(&b, PENSTOCK_SUCCESS);
	assert_int_equal(penstock_gate_status(gate).in_flight, 1);
	penstock_permit_release(&c, PENSTOCK_SUCCESS);
	close_gate();
}

TEST(a_limit_of_zero_refuses_without_waiting)
{
	struct penstock_permit permit;
	open_gate(0, 0, NULL);
	assert_false(penstock_gate_enter(gate, &(struct penstock_claim){ .max_wait_ns = INT64_MAX }, &permit));
	close_gate();
}

TEST(bad_options_are_refused)
{
	const struct penstock_gate_options bad[] = { { .limit = PENSTOCK_PERMITS_MAX + 1 },
		                                     { .limit = PENSTOCK_AUTO, .min_limit = 5, .max_limit = 4 },
		                                     { .limit = 1, .queue = PENSTOCK_PERMITS_MAX + 1 } };
	for (size_t index = 0; index < sizeof bad / sizeof *bad; index++)
		assert_int_equal(penstock_gate_new(&bad[index], &gate), -EINVAL);
}

TEST(each_of_many_keys_has_its_own_permits)
{
	enum {
		KEYS = 5000
	};
	static struct penstock_permit permits[KEYS], second;
	open_gate(1, 0, NULL);
	for (size_t key = 0; key < KEYS; key++)
		assert_true(
		        penstock_gate_enter(gate, &(struct penstock_claim){ &key, sizeof key, 0, 0 }, &permits[key]));
	for (size_t key = 0; key < KEYS; key++) {
		assert_false(penstock_gate_enter(gate, &(struct penstock_claim){ &key, sizeof key, 0, 0 }, &second));
		penstock_permit_release(&permits[key], PENSTOCK_SUCCESS);
	}
	close_gate();
}

/* The model keeps no queue and no counts: it works everything out from a flat list of calls. */
#define CALLS 24

static struct call {
	struct penstock_permit permit;
	bool was_woken, must_be_woken;
	enum penstock_permit_state state;
	uint8_t key;
	uint32_t quarters; /* of reserve */
	uint64_t arrival;
	int64_t deadline_ns;
} calls[CALLS];

static uint32_t model_limit, model_queue;

static void note_wake(void *call)
{
	((struct call *)call)->was_woken = true;
}

static uint32_t count_in(uint8_t key, enum penstock_permit_state state)
{
	uint32_t count = 0;
	for (const struct call *call = calls; call < calls + CALLS; call++)
		count += call->key == key && call->state == state;
	return count;
}

static uint64_t rank(const struct call *call)
{
	return (uint64_t)call->quarters << 32 | call->arrival;
}

static struct call *waiter_at_end(uint8_t key, bool first)
{
	struct call *found = NULL;
	for (struct call *call = calls; call < calls + CALLS; call++)
		if (call->key == key && call->state == WAITING && (!found || (rank(call) < rank(found)) == first))
			found = call;
	return found;
}

static bool fits(const struct call *call)
{
	return count_in(call->key, HELD) + model_limit * call->quarters / 4 < model_limit;
}

static void end_wait(struct call *call, enum penstock_permit_state state)
{
	call->state = state;
	call->must_be_woken = true;
}

static void model_serve(uint8_t key)
{
	for (struct call *first; (first = waiter_at_end(key, true)) && (now_ns > first->deadline_ns || fits(first));)
		end_wait(first, now_ns > first->deadline_ns ? NONE : HELD);
}

static enum penstock_permit_state model_join(const struct call *call)
{
	model_serve(call->key);
	const struct call *first = waiter_at_end(call->key, true);
	struct call *last = waiter_at_end(call->key, false);
	if (fits(call) && (!first || rank(call) < rank(first)))
		return HELD;
	if (call->deadline_ns == now_ns)
		return NONE;
	if (last && count_in(call->key, WAITING) == model_queue && rank(call) < rank(last))
		end_wait(last, NONE);
	return count_in(call->key, WAITING) < model_queue ? WAITING : NONE;
}

static void join(struct call *call, uint64_t arrival, uint64_t *seed)
{
	const int64_t max_wait_ns = (int64_t)random_below(seed, 4) * 20;
	penstock_permit_release(&call->permit, PENSTOCK_NO_RESULT);
	*call = (struct call){ .permit = { .wake = note_wake, .context = call },
		               .key = (uint8_t)random_below(seed, 2),
		               .quarters = (uint32_t)random_below(seed, 3),
		               .arrival = arrival,
		               .deadline_ns = now_ns + max_wait_ns };
	call->state = model_join(call);
	const struct penstock_claim claim = { &call->key, 1, max_wait_ns, call->quarters / 4.0 };
	assert_int_equal(penstock_gate_join(gate, &claim, &call->permit), call->state);
}

static void model_leave(struct call *call)
{
	call->state = NONE;
	model_serve(call->key);
}

static void take_step(uint64_t step, uint64_t *seed)
{
	struct call *call = &calls[random_below(seed, CALLS)];
	now_ns += (int64_t)random_below(seed, 3);
	if (call->state == NONE) {
		join(call, step, seed);
	} else if (random_below(seed, 2)) {
		if (call->state == WAITING && now_ns >= call->deadline_ns)
			model_leave(call);
		assert_int_equal(penstock_permit_poll(&call->permit), call->state);
	} else {
		model_leave(call);
		penstock_permit_release(&call->permit, PENSTOCK_SUCCESS);
	}
}

TEST(random_interleavings_agree_with_a_model)
{
	for (uint64_t round = 0; round < 100; round++) {
		uint64_t seed = round;
		model_limit = 1 + (uint32_t)random_below(&seed, 6);
		model_queue = 1 + (uint32_t)random_below(&seed, 6);
		memset(calls, 0, sizeof calls);
		open_gate(model_limit, model_queue, &fake_clock);
		for (uint64_t step = 0; step < 2000; step++) {
			take_step(step, &seed);
			const struct penstock_gate_status status = penstock_gate_status(gate);
			assert_int_equal(status.in_flight, count_in(0, HELD) + count_in(1, HELD));
			assert_int_equal(status.waiting, count_in(0, WAITING) + count_in(1, WAITING));
			assert_true(count_in(0, HELD) <= model_limit);
			for (const struct call *call = calls; call < calls + CALLS; call++)
				assert_int_equal(call->was_woken, call->must_be_woken);
		}
		for (struct call *call = calls; call < calls + CALLS; call++)
			penstock_permit_release(&call->permit, PENSTOCK_NO_RESULT);
		close_gate();
	}
}

#define THREADS 64
#define TURNS 100

static atomic_uint inside, overshoots, patient_entries;

static void *contend(__attribute__((unused)) void *argument)
{
	static const int64_t waits_ns[] = { 0, 1000, 50000, HOUR };
	for (size_t turn = 0; turn < TURNS; turn++) {
		struct penstock_permit permit;
		if (penstock_gate_enter(gate, &(struct penstock_claim){ .max_wait_ns = waits_ns[turn % 4] }, &permit)) {
			overshoots += ++inside > 10;
			patient_entries += turn % 4 == 3;
			sched_yield();
			inside--;
		}
		penstock_permit_release(&permit, PENSTOCK_SUCCESS);
	}
	return NULL;
}

TEST(threads_never_exceed_the_limit_and_no_waiter_is_forgotten)
{
	pthread_t threads[THREADS];
	open_gate(10, 0, &fake_clock);
	for (size_t index = 0; index < THREADS; index++)
		assert_int_equal(pthread_create(&threads[index], NULL, contend, NULL), 0);
	for (size_t index = 0; index < THREADS; index++)
		pthread_join(threads[index], NULL);
	assert_int_equal(overshoots, 0);
	assert_int_equal(patient_entries, THREADS * TURNS / 4);
	close_gate();
}

static void ignore_wake(__attribute__((unused)) void *context)
{
}

TEST(permits_from_before_the_first_waiter_still_count)
{
	struct penstock_permit first, second, waiter = { .wake = ignore_wake };
	open_gate(2, 0, &fake_clock);
	assert_true(penstock_gate_enter(gate, NULL, &first));
	assert_false(penstock_gate_enter(gate, &(struct penstock_claim){ .reserve = 0.5 }, &second));
	assert_true(penstock_gate_enter(gate, NULL, &second));
	assert_int_equal(penstock_gate_join(gate, &(struct penstock_claim){ .max_wait_ns = HOUR }, &waiter), WAITING);
	assert_int_equal(penstock_gate_status(gate).in_flight, 2);
	penstock_permit_release(&first, PENSTOCK_SUCCESS);
	penstock_permit_release(&first, PENSTOCK_SUCCESS);
	assert_int_equal(penstock_permit_poll(&waiter), HELD);
	assert_int_equal(penstock_permit_poll(&second), HELD);
	assert_false(penstock_gate_enter(gate, NULL, &first));
	penstock_permit_release(&second, PENSTOCK_SUCCESS);
	penstock_permit_release(&waiter, PENSTOCK_SUCCESS);
	close_gate();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_waiter_that_timed_out_and_a_cancelled_call_keep_no_permit),
		cmocka_unit_test(a_limit_of_zero_refuses_without_waiting),
		cmocka_unit_test(bad_options_are_refused),
		cmocka_unit_test(each_of_many_keys_has_its_own_permits),
		cmocka_unit_test(random_interleavings_agree_with_a_model),
		cmocka_unit_test(threads_never_exceed_the_limit_and_no_waiter_is_forgotten),
		cmocka_unit_test(permits_from_before_the_first_waiter_still_count),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
