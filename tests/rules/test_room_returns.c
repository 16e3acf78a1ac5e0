/* What keeps a visitor's place in a waiting room: coming again, failures of the upstream, polls and forms. */
#include "room_fixture.h"
#include "rules/room/room.h"

#define SLOW "algorithm: token-bucket, rate: 1/6s"

/* Let time pass while these clients ask every second. Returns: how many of them get in. */
static size_t others_ask_for(int seconds, struct room_client *clients, size_t count)
{
	size_t admitted = 0;
	while (seconds--) {
		fixture.now_ns += SECOND;
		for (size_t i = 0; i < count; i++)
			admitted += try_entry(&clients[i]);
	}
	return admitted;
}

TEST(a_visitor_who_comes_again_goes_to_the_front_three_times_and_then_to_the_back)
{
	struct room_client clients[3] = { 0 };
	given_rule(ONE_A_SECOND ROOM);
	line_up(clients, 3);
	for (int use = 0; use < TICKET_USES; use++) {
		assert_int_equal(others_ask_for(1, clients + 1, 2), 0);
		assert_true(try_entry(&clients[0]));
		assert_false(try_entry(&clients[0]));
		assert_int_equal(clients[0].place.number, use < TICKET_USES - 1 ? 1 : 3);
	}
	fixture.now_ns += SECOND;
	assert_true(try_entry(&clients[1]));
}

TEST(so_does_one_who_got_in_without_waiting_but_only_for_two_minutes)
{
	for (int away_s = 100; away_s < 150; away_s += 25) {
		struct room_client first = { 0 }, second = { 0 };
		given_rule("algorithm: token-bucket, rate: 1/h" ROOM);
		assert_true(try_entry(&first));
		assert_string_equal(first.answer.visit->cookie, first.place.ticket);
		others_ask_for(away_s, &second, 1);
		assert_false(try_entry(&first));
		assert_int_equal(first.place.number, away_s < 120 ? 1 : 2);
	}
}

TEST(no_ticket_is_given_while_much_of_the_limit_is_left)
{
	struct room_client client = { 0 };
	given_rule("algorithm: token-bucket, rate: 100/s" ROOM);
	assert_true(try_entry(&client));
	assert_null(client.answer.visit);
	assert_false(client.answer.holds);
}

TEST(the_line_stands_still_while_the_upstream_fails_and_nobody_loses_a_place)
{
	struct room_client clients[3] = { 0 };
	given_rule(SLOW ", refund: [5xx]" ROOM);
	line_up(clients, 3);
	for (int second = 0; second < 6; second++)
		assert_int_equal(others_ask_for(1, clients + 1, 2) + (second < 5 && try_entry(&clients[0])), 0);
	for (int failure = 0; failure < 10; failure++) {
		assert_true(try_upstream(&clients[0], 503));
		assert_int_equal(clients[0].place.state, PENSTOCK_PLACE_FAILED);
		assert_int_equal(others_ask_for((int)(clients[0].answer.retry_after_ns / SECOND), clients + 1, 2), 0);
	}
	assert_true(try_upstream(&clients[0], 200));
	assert_int_equal(others_ask_for(6, clients + 1, 2), 1);
}

TEST(a_request_that_always_fails_cannot_keep_the_front_for_ever)
{
	struct room_client clients[2] = { 0 };
	given_rule(ONE_A_SECOND ROOM);
	line_up(clients, 2);
	int failures = 0;
	for (; !others_ask_for(1, clients + 1, 1); failures++)
		assert_true(try_upstream(&clients[0], 500));
	assert_int_equal(failures, TICKET_USES_MAX);
}

TEST(a_failure_beside_successes_keeps_the_ticket_but_holds_up_nobody)
{
	struct room_client clients[3] = { 0 };
	given_rule(ONE_A_SECOND ROOM);
	line_up(clients, 3);
	fixture.now_ns += SECOND;
	assert_true(try_upstream(&clients[0], 200));
	assert_false(try_entry(&clients[1]) || try_entry(&clients[2]));
	fixture.now_ns += SECOND;
	assert_true(try_upstream(&clients[1], 500));
	assert_int_equal(others_ask_for(1, clients + 2, 1), 1);
	assert_false(newcomer_passes() || try_entry(&clients[1]));
	assert_int_equal(clients[1].place.number, 1);
}

TEST(the_success_of_a_visitor_who_needed_no_ticket_counts_too)
{
	struct room_client failing = { 0 };
	struct penstock_job job = { .request.queues = true };
	given_rule("algorithm: token-bucket, rate: 20/h" ROOM);
	penstock_submit(fixture.caller, &(struct penstock_job *){ &job }, 1);
	assert_null(job.answer.visit);
	penstock_report(&job, &(struct penstock_report){ .status = 200 });
	penstock_finish(&job);
	for (int i = 0; i < 17; i++)
		assert_true(newcomer_passes());
	assert_true(try_upstream(&failing, 500));
	assert_int_equal(failing.place.state, PENSTOCK_PLACE_FAILED);
	assert_true(newcomer_passes());
}

TEST(whoever_sends_a_form_and_waits_as_told_is_still_first)
{
	struct room_client sender = { .returns_by_hand = true }, later[5] = { 0 };
	given_rule(SLOW ROOM);
	line_up(&sender, 1);
	assert_int_equal(others_ask_for((int)(sender.place.wait_ns / SECOND) + 10, later, 5), 0);
	assert_true(try_entry(&sender));
}

TEST(asking_just_too_early_by_hand_holds_up_the_line_only_a_few_times)
{
	struct room_client bot = { .returns_by_hand = true }, next = { 0 };
	given_rule(SLOW ROOM);
	line_up(&bot, 1);
	for (int i = 0; i < 3; i++)
		assert_false(try_entry(&bot));
	assert_int_equal(others_ask_for(7, &next, 1), 1);
}

TEST(a_poll_keeps_the_place_and_finds_the_turn_but_charges_and_asks_nothing)
{
	struct room_client first = { "user", .value = "a" }, next = { "user", .value = "b" };
	given("rules: [{name: r, " SLOW ROOM "}, {name: per-user, key: user, algorithm: fixed-window, rate: 2/h}]");
	line_up(&first, 1);
	first.polls = true;
	for (int second = 0; second < 20; second++) {
		assert_int_equal(state_for(&first), second < 6 ? PENSTOCK_PLACE_WAITING : PENSTOCK_PLACE_TURN);
		assert_int_equal(others_ask_for(1, &next, 1), 0);
	}
	first.polls = false;
	assert_true(try_entry(&first));
}

TEST(a_client_that_only_polls_holds_its_turn_once)
{
	struct room_client bot = { 0 }, next = { 0 };
	given_rule(ONE_A_SECOND ROOM);
	line_up(&bot, 1);
	bot.polls = true;
	size_t admitted = 0;
	for (int second = 0; second < 300; second++) {
		assert_false(try_entry(&bot));
		admitted += others_ask_for(1, &next, 1);
	}
	assert_in_range(admitted, 290, 297);
}

TEST(a_poll_with_no_place_is_told_to_send_the_real_request_and_costs_nothing)
{
	given("{unmatched: refuse, rules: [{name: r, match: {a: b}, " SLOW ROOM "}, {name: all, " SLOW "}]}");
	for (int i = 0; i < 3; i++)
		assert_true(try_entry(&(struct room_client){ "a", "b", .polls = true }) &&
		            try_entry(&(struct room_client){ .polls = true }));
	assert_int_equal(waiting(), 0);
	assert_answer(ASK("a", "b"), "allow r 0");
}

TEST(a_visitor_whom_another_rule_refuses_is_still_given_its_place)
{
	struct room_client client = { "user", .value = "a" };
	given("rules: [{name: r, " ONE_A_SECOND ROOM
	      "}, {name: per-user, key: user, algorithm: fixed-window, rate: 1/min}]");
	assert_true(try_entry(&(struct room_client){ "user", .value = "b" }));
	assert_false(try_entry(&client));
	fixture.now_ns += SECOND;
	client.value = "b";
	assert_int_equal(state_for(&client), PENSTOCK_PLACE_OTHER_RULE);
	assert_answer(client.answer, "deny per-user 0");
	assert_string_equal(client.place.rule->name, "r");
	fixture.now_ns += client.answer.retry_after_ns;
	assert_true(try_entry(&client));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(a_visitor_who_comes_again_goes_to_the_front_three_times_and_then_to_the_back),
		RULES_TEST(so_does_one_who_got_in_without_waiting_but_only_for_two_minutes),
		RULES_TEST(no_ticket_is_given_while_much_of_the_limit_is_left),
		RULES_TEST(the_line_stands_still_while_the_upstream_fails_and_nobody_loses_a_place),
		RULES_TEST(a_request_that_always_fails_cannot_keep_the_front_for_ever),
		RULES_TEST(a_failure_beside_successes_keeps_the_ticket_but_holds_up_nobody),
		RULES_TEST(the_success_of_a_visitor_who_needed_no_ticket_counts_too),
		RULES_TEST(whoever_sends_a_form_and_waits_as_told_is_still_first),
		RULES_TEST(asking_just_too_early_by_hand_holds_up_the_line_only_a_few_times),
		RULES_TEST(a_poll_keeps_the_place_and_finds_the_turn_but_charges_and_asks_nothing),
		RULES_TEST(a_client_that_only_polls_holds_its_turn_once),
		RULES_TEST(a_poll_with_no_place_is_told_to_send_the_real_request_and_costs_nothing),
		RULES_TEST(a_visitor_whom_another_rule_refuses_is_still_given_its_place),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
