/* Rare sequences of events, set up by hand so that they do not depend on which seeds run. */
#include "simulation/check/check.h"
#include "simulation/run.h"
#include "simulation/world/scripts.h"
#include "simulation/world/servers.h"
#include "test.h"

#define RULE(...) ((struct planned_rule){ .kind = __VA_ARGS__ })

static void plan_rule(struct planned_rule rule, int64_t count, int64_t capacity)
{
	for (unsigned config = 0; config < CONFIGS; config++)
		rule.quotas[config] = (struct quota){ count, capacity };
	plan.rules[plan.rule_count++] = rule;
}

static int plan_two_nodes(void **state)
{
	(void)state;
	const struct wall_clock clock = { .start_ns = 20000 * PENSTOCK_DAY, .step_at_ns = NEVER_NS };
	world_begin(1);
	plan = (struct plan){ .node_count = 2, .node_clocks = { clock, clock } };
	fault_plan.topology = PRIMARY_AND_REPLICA;
	fault_plan.redis_clock = clock;
	fault_plan.fault_count = 0;
	return 0;
}

static void end_story(void)
{
	run_end();
	assert_true(check_history());
	world_end();
}

static const struct call *ask(unsigned node, int64_t at_ns, unsigned rules, int64_t cost)
{
	world_run_until(at_ns);
	const struct call *call = run_call(node, (struct call){ .rules = rules, .cost = cost, .true_cost = cost });
	world_run_until(at_ns + MS);
	return call;
}

static void fail_over_with_an_unconfirmed_charge(int64_t period_ns)
{
	plan_rule(RULE(FIXED_WINDOW, .period_ns = period_ns, .confirms = true, .on_failure = REFUSE), 10, 10);
	fault_plan_add((struct fault){ FAILOVER, 2 * SECOND, 2 * SECOND + 20 * MS, EVERY, EVERY });
	run_begin();
	assert_true(is_admitted(ask(0, SECOND, 1, 6)));
	const struct call *unconfirmed = ask(0, 2 * SECOND + 10 * MS, 1, 4);
	assert_int_equal(ask(1, 5 * SECOND, 1, 0)->answer.remaining, 4);
	assert_int_equal(unconfirmed->answer.verdict, PENSTOCK_UNAVAILABLE);
	end_story();
}

TEST(a_new_primary_is_not_asked_to_give_back_a_charge_that_it_never_had)
{
	fail_over_with_an_unconfirmed_charge(PENSTOCK_MINUTE);
}

TEST(a_hard_caps_unconfirmed_charge_is_restored_and_then_given_back)
{
	fail_over_with_an_unconfirmed_charge(PENSTOCK_HOUR);
}

TEST(the_primary_that_has_an_unconfirmed_charge_gives_it_back)
{
	plan_rule(RULE(FIXED_WINDOW, .period_ns = PENSTOCK_HOUR, .confirms = true, .on_failure = REFUSE), 10, 10);
	fault_plan_add((struct fault){ FAILOVER, 2 * SECOND, PENSTOCK_HOUR, EVERY, EVERY });
	run_begin();
	const struct call *unconfirmed = ask(0, 3 * SECOND, 1, 4);
	assert_int_equal(ask(1, 5 * SECOND, 1, 0)->answer.remaining, 10);
	assert_int_equal(unconfirmed->answer.verdict, PENSTOCK_UNAVAILABLE);
	end_story();
}

TEST(a_request_that_needs_a_permit_may_wait_as_long_as_any_in_a_leaky_bucket)
{
	plan_rule(RULE(LEAKY_BUCKET, .period_ns = SECOND, .max_wait_ns = 900 * MS), 1, 2);
	plan_rule(RULE(CONCURRENCY), 5, 5);
	run_begin();
	assert_true(is_admitted(ask(0, SECOND, 3, 1)));
	assert_int_equal(ask(0, 1200 * MS, 3, 1)->answer.wait_ns, 800 * MS);
	end_story();
}

TEST(a_charge_that_is_given_back_leaves_what_there_was_before)
{
	plan_rule(RULE(TOKEN_BUCKET, .period_ns = SECOND, .max_wait_ns = 9 * SECOND, .is_local = true), 3, 3);
	plan_rule(RULE(SLIDING_WINDOW, .period_ns = PENSTOCK_HOUR), 3, 3);
	run_begin();
	assert_true(is_admitted(ask(0, SECOND, 3, 2)));
	assert_int_equal(ask(0, SECOND + MS, 3, 3)->outcomes[0].remaining, 1);
	end_story();
}

/* The answer to a heartbeat that was held up tells the time of long ago. */
TEST(a_late_answer_does_not_set_a_nodes_clock_back)
{
	plan_rule(RULE(FIXED_WINDOW, .period_ns = SECOND), 2, 2);
	fault_plan_add((struct fault){ CUT_REPLIES, 1400 * MS, 1950 * MS, EVERY, EVERY });
	fault_plan_add((struct fault){ BUSY, 1600 * MS, 4 * SECOND, EVERY, EVERY });
	run_begin();
	assert_true(is_admitted(ask(0, 2100 * MS, 1, 1)));
	assert_false(is_admitted(ask(0, 2700 * MS, 1, 1)));
	end_story();
}

TEST(an_idle_node_finds_the_new_primary_without_failing_a_request)
{
	plan_rule(RULE(FIXED_WINDOW, .period_ns = PENSTOCK_HOUR, .confirms = true, .on_failure = REFUSE), 10, 10);
	fault_plan_add((struct fault){ FAILOVER, 2 * SECOND, 2 * SECOND + 20 * MS, EVERY, EVERY });
	run_begin();
	assert_true(is_admitted(ask(0, 6 * SECOND, 1, 1)));
	end_story();
}

TEST(heartbeats_go_on_with_a_silent_connection_to_each_server)
{
	plan_rule(RULE(FIXED_WINDOW, .period_ns = PENSTOCK_HOUR), 10, 10);
	fault_plan_add((struct fault){ SILENCE, 3500 * MS, 3500 * MS, 1, EVERY });
	fault_plan_add((struct fault){ FAILOVER, 4 * SECOND, 4 * SECOND + 20 * MS, EVERY, EVERY });
	fault_plan_add((struct fault){ SILENCE, 5500 * MS, 5500 * MS, 1, EVERY });
	run_begin();
	for (int64_t at_ns = 3 * SECOND; at_ns < 8 * SECOND; at_ns += 100 * MS)
		ask(0, at_ns, 1, 1);
	assert_int_equal(ask(1, 18 * SECOND, 1, 1)->known_nodes, 2);
	end_story();
}

TEST(a_crash_does_not_close_the_gaps_in_a_queue)
{
	plan_rule(RULE(LEAKY_BUCKET, .period_ns = SECOND, .is_local = true), 1, 10);
	plan_rule(RULE(FIXED_WINDOW, .period_ns = PENSTOCK_HOUR), 1, 1);
	run_begin();
	assert_true(is_admitted(ask(1, SECOND, 2, 1)));
	const struct call *refused = run_call(0, (struct call){ .rules = 3, .cost = 1, .true_cost = 1 });
	assert_int_equal(ask(0, SECOND + MS, 1, 1)->answer.wait_ns, SECOND);
	assert_false(is_admitted(refused));
	run_restart(0, 0, true);
	assert_int_equal(ask(0, 2 * SECOND + MS, 1, 1)->answer.wait_ns, SECOND);
	end_story();
}

TEST(a_key_that_an_operator_names_has_its_rate_from_the_start)
{
	plan_rule(RULE(TOKEN_BUCKET, .key = BY_USER, .period_ns = SECOND, .is_local = true, .varies = true), 10, 10);
	plan.second_keys[0] = plan.rules[0];
	plan.rules[0].overrides[1] = BY_OPERATOR;
	plan.second_keys[0].quotas[1].count = 1;
	run_begin();
	const struct call call = { .rules = 1, .keys[BY_USER] = 1, .cost = 10, .true_cost = 10 };
	assert_true(is_admitted(run_call(0, call)));
	run_restart(0, 1, false);
	world_run_until(world.now_ns + SECOND);
	assert_int_equal(run_call(0, call)->answer.remaining, 1);
	end_story();
}

TEST(a_nodes_part_of_a_key_with_its_own_limit_outlasts_a_reload)
{
	plan_rule(RULE(TOKEN_BUCKET, .key = BY_USER, .period_ns = 100 * SECOND, .on_failure = SHARE), 1000, 10);
	plan.second_keys[0] = plan.rules[0];
	for (unsigned config = 0; config < CONFIGS; config++) {
		plan.rules[0].overrides[config] = IN_THE_FILE;
		plan.second_keys[0].quotas[config].count = 1;
	}
	fault_plan_add((struct fault){ RESET, 4 * SECOND, 5 * SECOND, EVERY, EVERY });
	run_begin();
	world_run_until(2 * SECOND);
	const struct call call = { .rules = 1, .keys[BY_USER] = 1, .cost = 5, .true_cost = 5 };
	const struct call *first = run_call(0, call);
	world_run_until(2 * SECOND + 100 * MS);
	run_reload(0, 0);
	world_run_until(4 * SECOND + 100 * MS);
	const struct call *second = run_call(0, call);
	world_run_until(5 * SECOND);
	assert_true(is_admitted(first) && second->by_fallback && !is_admitted(second));
	end_story();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(a_new_primary_is_not_asked_to_give_back_a_charge_that_it_never_had,
		                       plan_two_nodes),
		cmocka_unit_test_setup(a_hard_caps_unconfirmed_charge_is_restored_and_then_given_back, plan_two_nodes),
		cmocka_unit_test_setup(the_primary_that_has_an_unconfirmed_charge_gives_it_back, plan_two_nodes),
		cmocka_unit_test_setup(a_request_that_needs_a_permit_may_wait_as_long_as_any_in_a_leaky_bucket,
		                       plan_two_nodes),
		cmocka_unit_test_setup(a_charge_that_is_given_back_leaves_what_there_was_before, plan_two_nodes),
		cmocka_unit_test_setup(a_late_answer_does_not_set_a_nodes_clock_back, plan_two_nodes),
		cmocka_unit_test_setup(an_idle_node_finds_the_new_primary_without_failing_a_request, plan_two_nodes),
		cmocka_unit_test_setup(heartbeats_go_on_with_a_silent_connection_to_each_server, plan_two_nodes),
		cmocka_unit_test_setup(a_crash_does_not_close_the_gaps_in_a_queue, plan_two_nodes),
		cmocka_unit_test_setup(a_nodes_part_of_a_key_with_its_own_limit_outlasts_a_reload, plan_two_nodes),
		cmocka_unit_test_setup(a_key_that_an_operator_names_has_its_rate_from_the_start, plan_two_nodes),
	};
	return cmocka_run_group_tests(tests, scripts_start_redis, scripts_stop_redis);
}
