/* A waiting room, a few visitors at a time. */
#include "room_fixture.h"
#include "rules/engine/internal.h"
#include "rules/room/room.h"

TEST(nobody_gets_past_those_ahead_however_often_they_ask)
{
	struct room_client clients[5] = { 0 };
	given_rule(ONE_A_SECOND ROOM);
	line_up(clients, 5);
	assert_int_equal(clients[4].place.wait_ns, 5 * SECOND);
	for (size_t next = 0; next < 5; next++) {
		assert_int_equal(waiting(), 5 - next);
		fixture.now_ns += SECOND;
		assert_answer(ASK(NULL), "deny r 0");
		for (size_t i = 4; i > next; i--) {
			assert_false(try_entry(&clients[i]) || try_entry(&clients[i]));
			assert_int_equal(clients[i].place.number, i - next + 1);
		}
		assert_true(try_entry(&clients[next]));
	}
	fixture.now_ns += SECOND;
	assert_true(newcomer_passes());
}

TEST(a_request_that_cannot_queue_takes_no_place)
{
	given_rule(ONE_A_SECOND ROOM);
	assert_int_equal(count_allowed(5, REQUEST(NULL)), 1);
	assert_null(ASK(NULL).place);
	assert_int_equal(ASK(NULL).retry_after_ns, SECOND);
	assert_int_equal(waiting(), 0);
}

TEST(a_ticket_with_any_digit_changed_is_no_ticket)
{
	struct room_client first = { 0 };
	given_rule(ONE_A_SECOND ROOM);
	line_up(&first, 1);
	fixture.now_ns += SECOND;
	for (size_t i = 0; i < PENSTOCK_TICKET_SIZE - 1; i++) {
		struct room_client forger = first;
		forger.place.ticket[i] = forger.place.ticket[i] == '0' ? '1' : '0';
		assert_false(try_entry(&forger));
		assert_int_equal(forger.place.number, i + 2);
	}
	assert_true(try_entry(&first));
}

/* Returns: whether a guest who was first in line is still first after that long, while others go on waiting. */
static bool keeps_place_for(int64_t away_ns)
{
	struct room_client first = { 0 }, second = { 0 };
	given_rule("algorithm: token-bucket, rate: 1/day, on_refuse: {waiting_room: {keep_place: 5min}}");
	line_up(&first, 1);
	for (const int64_t end_ns = fixture.now_ns + away_ns; fixture.now_ns < end_ns; fixture.now_ns += 30 * SECOND)
		try_entry(&second);
	assert_false(try_entry(&second) || try_entry(&first));
	return first.place.number == 1;
}

TEST(a_ticket_lasts_until_keep_place_after_its_expected_turn)
{
	assert_true(keeps_place_for(PENSTOCK_DAY + 4 * PENSTOCK_MINUTE));
	assert_false(keeps_place_for(PENSTOCK_DAY + 6 * PENSTOCK_MINUTE));
}

TEST(each_key_has_a_line_of_its_own_and_tickets_are_good_for_one)
{
	struct room_client hot = { "item", .value = "hot" }, other = { "item", .value = "other" };
	given_rule("key: item, " ONE_A_SECOND ROOM);
	line_up(&hot, 1);
	line_up(&other, 1);
	assert_string_not_equal(hot.place.cookie_name, other.place.cookie_name);
	assert_true(try_entry(&(struct room_client){ "item", .value = "cold" }));
	fixture.now_ns += SECOND;
	struct room_client swapper = { "item", .value = "other", .place = hot.place };
	assert_false(try_entry(&swapper));
	assert_true(try_entry(&hot) && try_entry(&other));
}

TEST(the_ticket_is_found_among_cookies_but_an_image_does_not_spend_it)
{
	struct room_client first = { 0 };
	char cookies[200];
	given_rule(ONE_A_SECOND ROOM);
	line_up(&first, 1);
	snprintf(cookies, sizeof(cookies), "a=b; penstock-00000000=%040d;; %s=%s; c", 0, first.place.cookie_name,
	         first.place.ticket);
	fixture.now_ns += SECOND;
	struct penstock_request image = REQUEST("header.Cookie", cookies, "header.Sec-Fetch-Dest", "image");
	image.queues = true;
	assert_answer(decide(image), "deny r 0");
	assert_int_equal(waiting(), 1);
	assert_true(try_entry(&(struct room_client){ "header.Cookie", .value = cookies }));
}

TEST(priority_passes_the_line_and_what_can_never_fit_does_not_join_it)
{
	given_rule("algorithm: token-bucket, rate: 4/s, cost: n, priority: {match: {vip: yes}, reserve: 25%}" ROOM);
	for (int i = 0; i < 10; i++)
		assert_int_equal(try_entry(&(struct room_client){ "n", .value = "1" }), i < 3);
	assert_answer(ASK("n", "1", "vip", "yes"), "allow r 0");
	struct room_client greedy = { "n", .value = "4" };
	assert_false(try_entry(&greedy));
	assert_int_equal(greedy.answer.verdict, PENSTOCK_NEVER);
	assert_null(greedy.answer.place);
}

TEST(a_visitor_whom_another_rule_refuses_does_not_hold_the_line_nor_lose_its_ticket)
{
	struct room_client clients[2] = { { "user", .value = "a" }, { "user", .value = "b" } };
	given("rules: [{name: r, " ONE_A_SECOND ROOM "},"
	      " {name: per-user, key: user, algorithm: fixed-window, rate: 1/min}]");
	assert_true(try_entry(&(struct room_client){ "user", .value = "c" }));
	assert_false(try_entry(&clients[0]) || try_entry(&clients[1]));
	clients[0].value = "c";
	bool second_is_in = false;
	for (int second = 0; second < 4 && !second_is_in; second++) {
		fixture.now_ns += SECOND;
		assert_false(try_entry(&clients[0]));
		assert_answer(clients[0].answer, "deny per-user 0");
		second_is_in = try_entry(&clients[1]);
	}
	assert_true(second_is_in);
	assert_false(newcomer_passes());
	fixture.now_ns += SECOND;
	clients[0].value = "a";
	assert_true(try_entry(&clients[0]));
}

TEST(a_visitor_stays_in_the_room_while_a_common_limit_is_briefly_full)
{
	struct room_client first = { 0 };
	given("rules: [{name: r, unless: {lane: other}, " ONE_A_SECOND ROOM "}, {name: site, " ONE_A_SECOND "}]");
	line_up(&first, 1);
	fixture.now_ns += SECOND;
	assert_answer(ASK("lane", "other"), "allow site 0");
	assert_false(try_entry(&first));
	assert_non_null(first.answer.place);
	fixture.now_ns += SECOND;
	assert_true(try_entry(&first));
}

TEST(a_shadow_rule_has_no_room)
{
	given_rule(ONE_A_SECOND ", mode: shadow, on_refuse: {waiting_room: {opens_at: 2030-01-01T00:00:00Z}}");
	assert_true(newcomer_passes() && newcomer_passes());
}

TEST(tickets_per_ip_counts_new_tickets_by_address_block)
{
	struct room_client clients[2] = { { "ip", .value = "2001:db8::1" }, { "ip", .value = "2001:db8::2" } };
	struct room_client third = { "ip", .value = "2001:db8::3" }, stranger = { "ip", .value = "192.0.2.1" };
	given_rule(ONE_A_SECOND ", on_refuse: {waiting_room: {tickets_per_ip: 2/min}}");
	line_up(clients, 2);
	assert_false(try_entry(&third) || try_entry(&stranger) || try_entry(&clients[1]));
	assert_string_equal(third.place.ticket, "");
	assert_in_range(third.answer.retry_after_ns, 29 * SECOND, 30 * SECOND);
	assert_int_equal(stranger.place.number, 3);
	assert_int_equal(clients[1].place.number, 2);
}

/* Returns: how many of 1,500 newcomers from the address get a ticket. The first is kept. */
static size_t tickets_for(const char *address, struct room_client *first)
{
	size_t tickets = 0;
	for (int i = 0; i < 1500; i++) {
		struct room_client client = { address ? "ip" : NULL, .value = address };
		try_entry(&client);
		if (client.answer.place && client.place.ticket[0] && !tickets++ && first)
			*first = client;
	}
	return tickets;
}

TEST(by_default_a_public_address_has_a_thousand_places_and_gets_back_those_that_it_uses)
{
	struct room_client first;
	given_rule("algorithm: token-bucket, rate: 10/s, capacity: 1" ROOM);
	assert_int_equal(tickets_for("203.0.113.9", &first), 1000);
	fixture.now_ns += 100 * MS;
	assert_true(try_entry(&first));
	assert_int_equal(tickets_for("203.0.113.9", NULL), 1);
	assert_int_equal(tickets_for("2001:db8::1", NULL), 1000);
	for (const char *const *balancer = NAMES("10.1.2.3", "172.31.0.1", "127.0.0.1", "::1", "fd00::7"); *balancer;
	     balancer++)
		assert_int_equal(tickets_for(*balancer, NULL), 1500);
	assert_int_equal(tickets_for(NULL, NULL), 1500);
	given_rule(ONE_A_SECOND ", on_refuse: {waiting_room: {tickets_per_ip: unlimited}}");
	assert_int_equal(tickets_for("203.0.113.9", NULL), 1499);
}

static void invent_keys(int first, int end)
{
	for (int i = first; i < end; i++) {
		char key[16];
		snprintf(key, sizeof(key), "%d", i);
		try_entry(&(struct room_client){ "item", .value = key });
	}
}

TEST(invented_keys_keep_nobody_out_of_the_draw)
{
	struct room_client early = { "item", .value = "teapot" }, crowded_out = { "item", .value = "kettle" };
	struct room_client latecomer = crowded_out;
	given_rule("key: item, algorithm: token-bucket, rate: 1/h, on_refuse: {waiting_room: {opens_at: "
	           "2027-01-04T00:00:10Z}}");
	invent_keys(0, 10000);
	assert_false(try_entry(&early));
	assert_int_equal(waiting(), 10001);
	invent_keys(10000, ROOM_LINES_MAX + 1000); /* a few share a line */
	assert_false(try_entry(&crowded_out));
	assert_int_equal(fixture.engine->states[0].room->line_count, ROOM_LINES_MAX);
	fixture.now_ns += 9 * SECOND;
	assert_false(try_entry(&latecomer));
	const struct room_client before = crowded_out;
	assert_false(try_entry(&crowded_out));
	assert_memory_equal(crowded_out.place.ticket, before.place.ticket, 8); /* its serial */
	assert_int_equal(waiting(), 2);
}

static int restart_with(const char *bytes, size_t length)
{
	const int64_t now_ns = fixture.now_ns + PENSTOCK_MINUTE;
	given_rule(ONE_A_SECOND ROOM);
	fixture.now_ns = now_ns;
	return ps_room_load(fixture.engine->states[0].room, (struct penstock_text){ bytes, length }, now_ns);
}

TEST(a_saved_room_keeps_its_line_and_its_spent_tickets)
{
	struct room_client clients[3] = { 0 }, unsaved = { 0 }, later = { 0 };
	char *bytes;
	size_t length;
	given_rule(ONE_A_SECOND ROOM);
	line_up(clients, 3);
	for (int use = 0; use < TICKET_USES; use++) {
		fixture.now_ns += SECOND;
		assert_true(try_entry(&clients[0]));
		assert_false(try_entry(&clients[1]) || try_entry(&clients[2]));
	}
	assert_int_equal(ps_room_save(fixture.engine->states[0].room, fixture.now_ns, &bytes, &length), 0);
	assert_false(try_entry(&unsaved));

	assert_int_equal(restart_with(bytes, length), 0);
	assert_false(try_entry(&later) || try_entry(&clients[0]) || try_entry(&unsaved) || try_entry(&clients[2]) ||
	             try_entry(&later));
	assert_int_equal(clients[2].place.number, 2);
	assert_int_equal(unsaved.place.number, 3);
	assert_int_equal(later.place.number, 4);
	assert_true(try_entry(&clients[1]));

	assert_int_equal(restart_with(bytes, length - 1), -EINVAL);
	assert_int_equal(restart_with(bytes, 20), -EINVAL);
	bytes[0]++;
	assert_int_equal(restart_with(bytes, length), -EINVAL);
	free(bytes);
}

TEST(a_room_that_was_saved_in_the_first_format_opens)
{
	/* A secret, the next number, no end of the epoch, no spent bits, and a line with one visitor for 5 s. */
	static const char bytes[] = "\1sixteen bytes...\7\0\0\0"
	                            "\0\0\0\0\0\0\0\0"
	                            "\0\0\0\0"
	                            "\0\0\0\0\1\0\0\0"
	                            "\6\0\0\x80\5";
	struct room_client first = { 0 }, second = { 0 };
	given_rule(ONE_A_SECOND ROOM);
	assert_int_equal(restart_with(bytes, sizeof(bytes) - 1), 0);
	ps_ticket_write((const struct key_secret *)(bytes + 1), 0, 6, fixture.now_ns / SECOND + 60, first.place.ticket);
	assert_false(try_entry(&second));
	assert_int_equal(second.place.number, 2);
	assert_true(try_entry(&first));
}

TEST(a_bad_setting_is_named)
{
	static const char *const cases[][2] = {
		{ "{open_at: 2027-01-01T00:00:00Z}", "opens_at" },
		{ "{opens_at: 2027-01-01T10:00}", "needs an offset" },
		{ "{keep_place: 1s}", "from 1min to 1day" },
		{ "{tickets_per_ip: 0/min}", "above 0" },
		{ "{page: missing.html}", "cannot read" },
		{ "page.html", "true" },
		{ "{opens_at: 2027-01-02T00:00:00Z, closes_at: 2027-01-01T00:00:00Z}", "later than `opens_at`" },
		{ "{closes_with: stock}", "not the name of a rule" },
		{ "{closes_with: r}", "not a rule with a `total`" },
		{ "{max_visitors: 5}", "needs `pass`" },
		{ "{pass: 2day}", "from 1s to 1day" },
		{ "{pass: 1min, max_visitors: 0}", "1000000" },
		{ "{pass: 1min, pass_rate: 0/s}", "above 0" },
		{ "{pass: 1min, protects: /cart}", "written like `match`" },
		{ "{pass: 1min, protects: {jwt.sub: a}}", "cannot depend on `jwt.sub`" },
		{ "{pass: 1min, door: 'javascript:x'}", "path or URL" },
		{ "true}, key: visitor.r, unless: {a: b", "whose waiting room has `pass`" },
		{ "{pass: 1min}}, key: visitor.r, unless: {a: b", "only if it comes after" },
	};
	for (size_t i = 0; i < LENGTH_OF(cases); i++) {
		char yaml[200];
		struct penstock_rules *rules;
		struct penstock_error error;
		snprintf(yaml, sizeof(yaml), "rules: [{name: r, " ONE_A_SECOND ", on_refuse: {waiting_room: %s}}]",
		         cases[i][0]);
		assert_int_equal(penstock_rules_parse(penstock_text(yaml), "rules.yaml", &rules, &error), -EINVAL);
		assert_holds(error.message, "rules.yaml:1:");
		assert_holds(error.message, cases[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(nobody_gets_past_those_ahead_however_often_they_ask),
		RULES_TEST(a_request_that_cannot_queue_takes_no_place),
		RULES_TEST(a_ticket_with_any_digit_changed_is_no_ticket),
		RULES_TEST(a_ticket_lasts_until_keep_place_after_its_expected_turn),
		RULES_TEST(each_key_has_a_line_of_its_own_and_tickets_are_good_for_one),
		RULES_TEST(the_ticket_is_found_among_cookies_but_an_image_does_not_spend_it),
		RULES_TEST(priority_passes_the_line_and_what_can_never_fit_does_not_join_it),
		RULES_TEST(a_visitor_whom_another_rule_refuses_does_not_hold_the_line_nor_lose_its_ticket),
		RULES_TEST(a_visitor_stays_in_the_room_while_a_common_limit_is_briefly_full),
		RULES_TEST(a_shadow_rule_has_no_room),
		RULES_TEST(tickets_per_ip_counts_new_tickets_by_address_block),
		RULES_TEST(by_default_a_public_address_has_a_thousand_places_and_gets_back_those_that_it_uses),
		RULES_TEST(invented_keys_keep_nobody_out_of_the_draw),
		RULES_TEST(a_saved_room_keeps_its_line_and_its_spent_tickets),
		RULES_TEST(a_room_that_was_saved_in_the_first_format_opens),
		RULES_TEST(a_bad_setting_is_named),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
