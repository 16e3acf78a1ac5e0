/* Warm-up and ramp. */
#include "core/fixture.h"

static uint64_t flood_for(int64_t duration_ns)
{
	return offer((uint64_t)(duration_ns / (MS / 10)), MS / 10);
}

TEST(a_cold_key_has_no_burst_and_a_third_of_the_rate)
{
	start(TOKEN(30, SECOND, .warmup_ns = HOUR));
	assert_int_equal(offer(100, 0), 1);
	assert_int_equal(take(1).retry_after_ns, 100 * MS);
	start(LEAKY(30, SECOND, .warmup_ns = HOUR, .cold_factor = 6));
	for (int64_t place = 0; place < 5; place++)
		assert_int_equal(take(1).wait_ns, place * 200 * MS);
	assert_false(passes(take(1)));
}

TEST(a_flood_climbs_in_a_straight_line_to_the_full_rate)
{
	start(TOKEN(300, SECOND, .warmup_ns = 10 * SECOND));
	for (uint64_t second = 0; second < 10; second++)
		assert_in_range(flood_for(SECOND), 107 + 20 * second, 111 + 20 * second);
	assert_in_range(flood_for(SECOND), 299, 301);
}

TEST(refused_and_light_traffic_warms_a_key)
{
	start(TOKEN(10, SECOND, .warmup_ns = 500 * MS));
	offer(6, 120 * MS);
	assert_int_equal(offer(300, 120 * MS), 300);
}

TEST(demand_at_the_cold_rate_warms_and_just_below_it_does_not)
{
	for (int64_t late_ns = 0; late_ns <= 1; late_ns++) {
		start(TOKEN(30, SECOND, .warmup_ns = 2 * SECOND));
		assert_int_equal(offer(100, 100 * MS + late_ns), 100);
		assert_int_equal(offer(100, 0), late_ns ? 1 : 30);
	}
}

TEST(one_a_minute_warms_up_too)
{
	start(TOKEN(1, MINUTE, .warmup_ns = 30 * MINUTE));
	assert_true(passes(take(1)));
	assert_in_range(take(1).retry_after_ns, 160 * SECOND, 180 * SECOND);
	assert_in_range(offer(180, 10 * SECOND), 17, 20);
	assert_int_equal(offer(60, 10 * SECOND), 10);
}

TEST(an_idle_key_cools_over_the_same_time_and_is_then_forgotten)
{
	const int64_t idle_ns[] = { 2 * SECOND, 5 * SECOND, 10 * SECOND };
	const uint64_t bursts[] = { 80, 50, 1 };
	for (size_t index = 0; index < 3; index++) {
		start(TOKEN(100, SECOND, .warmup_ns = 10 * SECOND));
		offer(12000, MS);
		now_ns += idle_ns[index] - MS;
		assert_int_equal(offer(200, 0), bursts[index]);
	}
	now_ns += 10 * SECOND;
	for (uint64_t id = 0; id < 1000; id++)
		penstock_take_id(limiter, id, 1);
	assert_int_equal(penstock_limiter_usage(limiter).keys, 1000);
}

TEST(a_large_request_passes_a_cold_key_and_is_paid_off)
{
	start(TOKEN(30, SECOND, .warmup_ns = 10 * HOUR));
	assert_true(passes(take(20)));
	assert_int_equal(take(1).retry_after_ns, 2 * SECOND);
	assert_int_equal(take(31).verdict, PENSTOCK_NEVER);
}

TEST(no_warm_up_means_the_full_rate_at_once)
{
	start(LEAKY(5, SECOND, .capacity = 10, .warmup_ns = 0));
	for (int64_t place = 0; place < 10; place++)
		assert_int_equal(take(1).wait_ns, place * 200 * MS);
}

TEST(a_ramp_holds_its_first_rate_and_then_rises_in_a_line)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start(LIMIT(algorithm, 1100, SECOND, .ramp = { 100, SECOND, DAY + 3 * SECOND, 10 * SECOND }));
		wall_offset_ns = DAY;
		assert_int_equal(offer(1000, 0), 100);
		assert_int_equal(take(101).verdict, PENSTOCK_DENY);
		assert_in_range(flood_for(3 * SECOND), 200, 300);
		/* The line's area is 6000. A window grants its count in advance, and a queue fills as it lengthens. */
		assert_in_range(flood_for(10 * SECOND), algorithm == PENSTOCK_TOKEN_BUCKET ? 5945 : 5700,
		                algorithm == PENSTOCK_TOKEN_BUCKET ? 5951 : 7000);
		flood_for(2 * SECOND);
		assert_in_range(flood_for(5 * SECOND), 5000, 5501);
	}
}

TEST(a_growing_capacity_hands_out_nothing_extra)
{
	start(TOKEN(1000, SECOND, .ramp = { 10, SECOND, 0, SECOND }));
	assert_int_equal(offer(100, 0), 10);
	now_ns = SECOND;
	assert_int_equal(offer(1000, 0), 500);
}

TEST(a_ramp_from_nothing_says_when_to_come_back)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start(LIMIT(algorithm, 100, SECOND, .ramp = { 0, SECOND, HOUR, 100 * SECOND }));
		assert_int_equal(take(50).retry_after_ns, HOUR + 50 * SECOND);
		now_ns = HOUR + 50 * SECOND;
		assert_true(passes(take(50)));
	}
}

TEST(a_changed_rate_keeps_the_warmth)
{
	start(TOKEN(100, SECOND, .warmup_ns = SECOND));
	flood_for(2 * SECOND);
	change_to(TOKEN(200, SECOND, .capacity = 100, .warmup_ns = 10 * SECOND));
	assert_in_range(flood_for(SECOND), 199, 201);
}

static struct penstock_limit random_variable_limit(uint64_t *seed)
{
	struct penstock_limit limit = LIMIT((enum penstock_algorithm)(PENSTOCK_TOKEN_BUCKET + random_below(seed, 4)),
	                                    random_magnitude(seed, 1, 1000), SECOND);
	const bool is_bucket = limit.algorithm <= PENSTOCK_LEAKY_BUCKET;
	if (is_bucket && random_below(seed, 3))
		limit.warmup_ns = (int64_t)random_magnitude(seed, MS, MINUTE);
	if (!limit.warmup_ns || random_below(seed, 2))
		limit.ramp = (struct penstock_ramp){ random_below(seed, limit.count), SECOND,
			                             (int64_t)random_below(seed, 5 * SECOND),
			                             (int64_t)random_magnitude(seed, MS, MINUTE) };
	if (is_bucket && random_below(seed, 2))
		limit.max_wait_ns = (int64_t)random_magnitude(seed, 1, 3 * SECOND);
	return limit;
}

TEST(retry_times_hold_and_a_queue_keeps_its_order_and_spacing)
{
	for (uint64_t first_seed = 0; first_seed < 1500; first_seed++) {
		uint64_t seed = first_seed;
		const struct penstock_limit limit = random_variable_limit(&seed);
		start(limit);
		int64_t next_slot_ns = 0;
		for (int call = 0; call < 100; call++, now_ns += (int64_t)random_magnitude(&seed, 0, SECOND)) {
			const uint64_t cost = random_magnitude(&seed, 1, limit.count);
			struct penstock_decision decision = take(cost);
			if (!passes(decision) && random_below(&seed, 2)) {
				now_ns += decision.retry_after_ns;
				if (!passes(decision = take(cost)))
					fail_msg("seed %lu, call %d: refused at its retry time", first_seed, call);
			}
			if (!passes(decision) || limit.algorithm != PENSTOCK_LEAKY_BUCKET)
				continue;
			if (now_ns + decision.wait_ns < next_slot_ns)
				fail_msg("seed %lu, call %d: due within the slot before", first_seed, call);
			next_slot_ns = now_ns + decision.wait_ns + (int64_t)(cost * SECOND / limit.count) - 1;
		}
	}
}

TEST(a_queue_that_a_cold_key_would_never_drain_is_refused_or_kept)
{
	struct penstock_limit limit = TOKEN(1, SECOND, .capacity = 3000000, .warmup_ns = SECOND, .cold_factor = 1000);
	start(limit);
	for (int call = 0; call < 10; call++)
		assert_true(passes(
		        penstock_reserve(limiter, NULL, 0, 3000000, 366 * DAY, &(struct penstock_reservation){ 0 })));
	for (uint64_t id = 0; id < 1000; id++)
		assert_true(passes(penstock_take_id(limiter, id, 1)));
	assert_false(passes(take(1)));
	limit.max_wait_ns = 366 * DAY;
	assert_non_null(penstock_limit_problem(&limit));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_cold_key_has_no_burst_and_a_third_of_the_rate),
		cmocka_unit_test(a_flood_climbs_in_a_straight_line_to_the_full_rate),
		cmocka_unit_test(refused_and_light_traffic_warms_a_key),
		cmocka_unit_test(demand_at_the_cold_rate_warms_and_just_below_it_does_not),
		cmocka_unit_test(one_a_minute_warms_up_too),
		cmocka_unit_test(an_idle_key_cools_over_the_same_time_and_is_then_forgotten),
		cmocka_unit_test(a_large_request_passes_a_cold_key_and_is_paid_off),
		cmocka_unit_test(no_warm_up_means_the_full_rate_at_once),
		cmocka_unit_test(a_ramp_holds_its_first_rate_and_then_rises_in_a_line),
		cmocka_unit_test(a_growing_capacity_hands_out_nothing_extra),
		cmocka_unit_test(a_ramp_from_nothing_says_when_to_come_back),
		cmocka_unit_test(a_changed_rate_keeps_the_warmth),
		cmocka_unit_test(retry_times_hold_and_a_queue_keeps_its_order_and_spacing),
		cmocka_unit_test(a_queue_that_a_cold_key_would_never_drain_is_refused_or_kept),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
