/* Giving charges back, which must never let more through than the limit promises. */
#include "core/fixture.h"

static struct penstock_reservation reserve(uint64_t cost)
{
	struct penstock_reservation reservation;
	assert_true(passes(penstock_reserve(limiter, NULL, 0, cost, HOUR, &reservation)));
	return reservation;
}

TEST(cancel_gives_a_charge_back_once)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start(LIMIT(algorithm, 10, HOUR));
		assert_true(passes(take(3)));
		struct penstock_reservation reservation = reserve(4);
		now_ns += SECOND;
		penstock_reservation_cancel(&reservation);
		penstock_reservation_cancel(&reservation);
		assert_int_equal(take(0).remaining, 7);
	}
}

TEST(cancelling_a_refusal_gives_nothing)
{
	start(FIXED(1, HOUR));
	assert_true(passes(take(1)));
	struct penstock_reservation reservation;
	assert_false(passes(penstock_reserve(limiter, NULL, 0, 1, 0, &reservation)));
	penstock_reservation_cancel(&reservation);
	assert_false(passes(take(1)));
}

TEST(settling_charges_the_true_cost_even_above_the_limit)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start(LIMIT(algorithm, 10, HOUR));
		struct penstock_reservation estimate = reserve(6);
		penstock_reservation_settle(&estimate, 2);
		assert_int_equal(take(0).remaining, 8);
		estimate = reserve(1);
		penstock_reservation_settle(&estimate, 13);
		assert_int_equal(take(1).retry_after_ns, algorithm <= PENSTOCK_LEAKY_BUCKET ? 36 * MINUTE : HOUR);
	}
}

TEST(a_charge_that_has_expired_is_not_taken_from_a_later_one)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start(LIMIT(algorithm, 10, SECOND));
		struct penstock_reservation old = reserve(10);
		now_ns = SECOND;
		assert_true(passes(take(10)));
		penstock_reservation_cancel(&old);
		assert_false(passes(take(1)));
	}
}

TEST(only_the_last_in_a_queue_frees_its_slot)
{
	for (enum penstock_algorithm algorithm = PENSTOCK_TOKEN_BUCKET; algorithm <= PENSTOCK_LEAKY_BUCKET;
	     algorithm++) {
		start(LIMIT(algorithm, 1, SECOND, .capacity = algorithm == PENSTOCK_LEAKY_BUCKET ? 10 : 1,
		            .max_wait_ns = HOUR));
		struct penstock_reservation queue[4];
		for (size_t place = 0; place < 4; place++)
			queue[place] = reserve(1);
		penstock_reservation_cancel(&queue[1]);
		penstock_refund(limiter, NULL, 0, 1);
		assert_int_equal(penstock_look(limiter, NULL, 0, 1).wait_ns, 4 * SECOND);
		now_ns += 500 * MS;
		penstock_reservation_cancel(&queue[3]);
		penstock_reservation_cancel(&queue[2]);
		assert_int_equal(take(1).wait_ns, 1500 * MS);
	}
}

TEST(refund_gives_back_the_latest_charges_and_no_more)
{
	const struct penstock_limit limits[] = { TOKEN(10, DAY), SLIDING(10, DAY), FIXED(10, DAY) };
	for (size_t index = 0; index < 3; index++) {
		start(limits[index]);
		assert_int_equal(offer(10, SECOND), 10);
		penstock_refund(limiter, NULL, 0, 3);
		assert_int_equal(offer(10, 0), 3);
		penstock_refund(limiter, NULL, 0, 1000);
		assert_int_equal(offer(20, 0), 10);
	}
}

TEST(a_flood_of_overlapping_cancellations_starves_nobody)
{
	enum {
		IN_FLIGHT = 20
	};
	start(TOKEN(100, SECOND));
	struct penstock_reservation flood[IN_FLIGHT] = { { 0 } };
	for (size_t call = 0; call < 100000; call++, now_ns += MS / 10) {
		penstock_reservation_cancel(&flood[call % IN_FLIGHT]);
		flood[call % IN_FLIGHT] = reserve(1);
		if (call % 125 == 0)
			assert_true(passes(take(1)));
	}
	assert_in_range(take(0).remaining, 100 - IN_FLIGHT - 3, 100 - IN_FLIGHT);
}

#define CALLS 200

struct history {
	struct entry {
		struct penstock_reservation reservation;
		int64_t due_ns;
		uint64_t cost; /* 0 once cancelled */
	} entries[CALLS];
	size_t count;
};

static void play(uint64_t *seed, struct history *history)
{
	for (int call = 0; call < CALLS; call++) {
		now_ns += (int64_t)random_below(seed, 4) * (random_below(seed, 10) ? 50 : 500) * MS;
		if (history->count && random_below(seed, 3) == 0) {
			struct entry *entry =
			        &history->entries[history->count - 1 - random_magnitude(seed, 0, history->count - 1)];
			penstock_reservation_cancel(&entry->reservation);
			entry->cost = 0;
			continue;
		}
		struct entry *entry = &history->entries[history->count];
		entry->cost = 1 + random_below(seed, 3);
		const struct penstock_decision decision = penstock_reserve(
		        limiter, NULL, 0, entry->cost, (int64_t)random_below(seed, 3) * SECOND, &entry->reservation);
		entry->due_ns = now_ns + decision.wait_ns;
		history->count += passes(decision);
	}
}

static uint64_t cost_due_between(const struct history *history, int64_t from_ns, int64_t until_ns)
{
	uint64_t total = 0;
	for (const struct entry *entry = history->entries; entry < history->entries + history->count; entry++)
		total += entry->due_ns >= from_ns && entry->due_ns <= until_ns ? entry->cost : 0;
	return total;
}

/* The most that 5 a second lets go ahead from one request's time to another's, both included. */
static uint64_t promised(enum penstock_algorithm algorithm, const struct entry *first, const struct entry *last)
{
	const int64_t span_ns = last->due_ns - first->due_ns;
	if (algorithm == PENSTOCK_FIXED_WINDOW)
		return 5 * (uint64_t)(last->due_ns / SECOND - first->due_ns / SECOND + 1);
	if (algorithm == PENSTOCK_SLIDING_WINDOW)
		return 5 * (uint64_t)(span_ns / SECOND + 1);
	return (algorithm == PENSTOCK_LEAKY_BUCKET ? last->cost : 5) + (uint64_t)(span_ns / (200 * MS));
}

TEST(what_is_not_cancelled_stays_within_the_promise)
{
	for (uint64_t first_seed = 0; first_seed < 4000; first_seed++) {
		uint64_t seed = first_seed;
		const enum penstock_algorithm algorithm = (enum penstock_algorithm)(PENSTOCK_TOKEN_BUCKET + seed % 4);
		start(LIMIT(algorithm, 5, SECOND,
		            .slots = algorithm == PENSTOCK_SLIDING_WINDOW && seed % 8 > 3 ? 3 : 0));
		struct history history = { .count = 0 };
		play(&seed, &history);
		const struct entry *end = history.entries + history.count;
		for (const struct entry *first = history.entries; first < end; first++)
			for (const struct entry *last = history.entries; first->cost && last < end; last++)
				if (last->cost && last->due_ns >= first->due_ns &&
				    cost_due_between(&history, first->due_ns, last->due_ns) >
				            promised(algorithm, first, last))
					fail_msg("seed %lu: too much from %ld to %ld", first_seed, first->due_ns,
					         last->due_ns);
	}
}

TEST(what_drained_at_a_faster_rate_is_not_given_back_when_the_old_rate_returns)
{
	start(TOKEN(10, HOUR));
	struct penstock_reservation drained = reserve(10);
	change_to(TOKEN(10, SECOND));
	now_ns = SECOND;
	change_to(TOKEN(10, HOUR));
	assert_true(passes(take(10)));
	penstock_reservation_cancel(&drained);
	assert_false(passes(take(1)));
}

TEST(a_change_that_keeps_the_rate_keeps_the_refund)
{
	start(TOKEN(10, HOUR));
	struct penstock_reservation reservation = reserve(10);
	change_to(TOKEN(10, HOUR, .capacity = 20));
	penstock_reservation_cancel(&reservation);
	assert_int_equal(take(0).remaining, 20);
}

TEST(a_cost_above_a_cold_keys_capacity_comes_back)
{
	start(TOKEN(10, SECOND, .warmup_ns = MINUTE));
	struct penstock_reservation reservation = reserve(5);
	assert_false(passes(take(1)));
	penstock_reservation_cancel(&reservation);
	assert_true(passes(take(1)));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(cancel_gives_a_charge_back_once),
		cmocka_unit_test(cancelling_a_refusal_gives_nothing),
		cmocka_unit_test(settling_charges_the_true_cost_even_above_the_limit),
		cmocka_unit_test(a_charge_that_has_expired_is_not_taken_from_a_later_one),
		cmocka_unit_test(only_the_last_in_a_queue_frees_its_slot),
		cmocka_unit_test(refund_gives_back_the_latest_charges_and_no_more),
		cmocka_unit_test(a_flood_of_overlapping_cancellations_starves_nobody),
		cmocka_unit_test(what_is_not_cancelled_stays_within_the_promise),
		cmocka_unit_test(what_drained_at_a_faster_rate_is_not_given_back_when_the_old_rate_returns),
		cmocka_unit_test(a_change_that_keeps_the_rate_keeps_the_refund),
		cmocka_unit_test(a_cost_above_a_cold_keys_capacity_comes_back),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
