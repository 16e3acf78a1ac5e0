/* Requests that the engine holds in a bucket's queue, to the millisecond. */
#include "change.h"
#include "penstock/protection.h"

#define CLIENTS 16
#define PACED "{name: paced, algorithm: leaky-bucket, rate: 10/s, capacity: 20}"

static struct client {
	struct penstock_job job;
	struct penstock_attribute user;
	int64_t answered_ns;
} clients[CLIENTS];

static size_t client_count;
static int64_t start_ns;

static void on_done(struct penstock_job *job)
{
	if (job->answer.status != -ESTALE || !penstock_resubmit(fixture.caller, job))
		((struct client *)job->context)->answered_ns = fixture.now_ns;
}

static struct penstock_job *arrive(const char *user, uint64_t cost)
{
	start_ns = client_count ? start_ns : fixture.now_ns;
	struct client *client = &clients[client_count++];
	*client = (struct client){ .job = { .done = on_done, .context = client },
		                   .user = { penstock_text("user"), penstock_text(user) } };
	if (!submit(&client->job, (struct penstock_request){ &client->user, 1, .cost.units = cost, .waits = true,
	                                                     .follows_reloads = true }))
		on_done(&client->job);
	return &client->job;
}

static void crowd(size_t count)
{
	for (; count; count--, fixture.now_ns++)
		arrive("ann", 1);
}

static void run_for(int64_t duration_ns)
{
	const int64_t end_ns = fixture.now_ns + duration_ns;
	for (int64_t next_ns; (next_ns = penstock_caller_dispatch(fixture.caller)) <= end_ns;)
		fixture.now_ns = next_ns;
	fixture.now_ns = end_ns;
}

/* For each client, when it was answered in milliseconds, with the rule if that refused it; or "-". */
static const char *departures(void)
{
	static char text[512];
	char *end = text;
	for (const struct client *client = clients; client < clients + client_count; client++) {
		const struct penstock_answer *answer = &client->job.answer;
		if (answer->status)
			end = stpcpy(end, " -");
		else
			end += sprintf(end, " %s%s%ld", answer->verdict == PENSTOCK_ALLOW ? "" : answer->rule->name,
			               answer->verdict == PENSTOCK_ALLOW ? "" : "@",
			               (client->answered_ns - start_ns + MS / 2) / MS);
	}
	return text + 1;
}

static void reload(const char *yaml)
{
	struct penstock_caller *old = follow_with(rules_of(yaml));
	penstock_caller_dispatch(old);
	for (size_t i = 0; i < client_count; i++)
		if (!clients[i].job.answer.status)
			penstock_finish(&clients[i].job);
	assert_int_equal(penstock_caller_jobs(old), 0);
	penstock_caller_free(old);
}

static int send_all_away(void **state)
{
	while (client_count)
		penstock_finish(&clients[--client_count].job);
	return close_fixture(state);
}

TEST(those_behind_a_client_that_leaves_move_up)
{
	given("rules: [" PACED "]");
	crowd(5);
	penstock_cancel(&clients[1].job);
	penstock_cancel(&clients[3].job);
	crowd(1);
	run_for(SECOND);
	assert_string_equal(departures(), "0 - 100 - 200 300");
}

TEST(a_costly_client_takes_the_places_of_several_that_left)
{
	given("rules: [" PACED "]");
	crowd(4);
	arrive("ann", 3);
	crowd(1);
	for (size_t i = 1; i < 4; i++)
		penstock_cancel(&clients[i].job);
	run_for(SECOND);
	assert_string_equal(departures(), "0 - - - 100 400");
}

TEST(turns_that_pass_in_a_stall_are_lost)
{
	given("rules: [" PACED "]");
	crowd(5);
	fixture.now_ns += 5 * SECOND;
	run_for(SECOND);
	assert_string_equal(departures(), "0 5000 5100 5200 5300");
}

TEST(a_newcomer_who_finds_the_bucket_drained_after_a_stall_overtakes_nobody)
{
	given("rules: [" PACED "]");
	crowd(5);
	fixture.now_ns += 5 * SECOND;
	crowd(1);
	run_for(SECOND);
	assert_string_equal(departures(), "0 5000 5100 5200 5300 5400");
}

TEST(a_token_that_is_used_late_does_not_add_to_the_next_burst)
{
	given_rule("algorithm: token-bucket, rate: 1/s, capacity: 2, max_wait: 1min");
	arrive("ann", 2);
	arrive("ann", 2);
	fixture.now_ns += 3500 * MS;
	run_for(SECOND);
	arrive("ann", 2);
	run_for(5 * SECOND);
	assert_string_equal(departures(), "0 3500 5490");
}

TEST(a_late_token_does_not_add_to_the_burst_of_another_priority)
{
	given_rule("algorithm: token-bucket, rate: 1/s, capacity: 4, max_wait: 1min, "
	           "priority: [{match: {user: gold}, reserve: 75%}]");
	crowd(2);
	fixture.now_ns += 1900 * MS;
	run_for(0);
	arrive("gold", 4);
	run_for(5 * SECOND);
	assert_string_equal(departures(), "0 2000 3000");
}

TEST(a_window_is_charged_when_a_client_leaves_the_queue)
{
	given("rules: [{name: own, key: [user], algorithm: leaky-bucket, rate: 1/s, capacity: 5},"
	      "        {name: all, algorithm: sliding-window, rate: 2/900ms}]");
	crowd(3);
	run_for(950 * MS);
	arrive("bo", 1);
	arrive("cy", 1);
	run_for(5 * SECOND);
	assert_string_equal(departures(), "0 all@1000 2000 950 950");
}

TEST(a_key_cannot_queue_more_than_its_own_limit_will_allow)
{
	given("rules: [" PACED ", {name: own, key: [user], algorithm: sliding-window, rate: 3/h}]");
	crowd(5);
	arrive("bo", 1);
	run_for(SECOND);
	assert_string_equal(departures(), "0 100 200 own@0 own@0 300");
}

TEST(a_client_in_two_queues_keeps_to_both)
{
	given("rules: [" PACED ", {name: own, key: [user], algorithm: leaky-bucket, rate: 4/s}]");
	crowd(3);
	arrive("bo", 1);
	arrive("cy", 1);
	run_for(SECOND);
	assert_string_equal(departures(), "0 300 540 100 200");
}

TEST(waiters_keep_their_order_and_take_the_new_rate_at_a_reload)
{
	given("rules: [" PACED "]");
	crowd(4);
	reload("rules: [{name: paced, algorithm: leaky-bucket, rate: 2/s, capacity: 20}]");
	crowd(1);
	run_for(5 * SECOND);
	assert_string_equal(strchr(departures(), ' '), " 500 1000 1500 2000");
}

TEST(a_rule_that_a_reload_adds_judges_those_who_wait)
{
	given("rules: [" PACED "]");
	crowd(4);
	reload("rules: [" PACED ", {name: cap, algorithm: sliding-window, rate: 1/h}]");
	run_for(SECOND);
	assert_string_equal(strchr(departures(), ' '), " 100 cap@200 cap@300");
}

TEST(a_reload_refuses_the_waiters_that_the_new_limit_cannot_serve)
{
	given_rule("algorithm: leaky-bucket, rate: 10/s, max_wait: 1200ms");
	crowd(2);
	arrive("ann", 4);
	crowd(3);
	reload("rules: [{name: r, algorithm: leaky-bucket, rate: 2/s, capacity: 3, max_wait: 1200ms}]");
	run_for(5 * SECOND);
	assert_string_equal(strchr(departures(), ' '), " 500 r@0 1000 r@1210 r@1210");
}

#define QUEUE_TEST(name) cmocka_unit_test_teardown(name, send_all_away)

int main(void)
{
	const struct CMUnitTest tests[] = {
		QUEUE_TEST(those_behind_a_client_that_leaves_move_up),
		QUEUE_TEST(a_costly_client_takes_the_places_of_several_that_left),
		QUEUE_TEST(turns_that_pass_in_a_stall_are_lost),
		QUEUE_TEST(a_newcomer_who_finds_the_bucket_drained_after_a_stall_overtakes_nobody),
		QUEUE_TEST(a_token_that_is_used_late_does_not_add_to_the_next_burst),
		QUEUE_TEST(a_late_token_does_not_add_to_the_burst_of_another_priority),
		QUEUE_TEST(a_window_is_charged_when_a_client_leaves_the_queue),
		QUEUE_TEST(a_key_cannot_queue_more_than_its_own_limit_will_allow),
		QUEUE_TEST(a_client_in_two_queues_keeps_to_both),
		QUEUE_TEST(waiters_keep_their_order_and_take_the_new_rate_at_a_reload),
		QUEUE_TEST(a_reload_refuses_the_waiters_that_the_new_limit_cannot_serve),
		QUEUE_TEST(a_rule_that_a_reload_adds_judges_those_who_wait),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
