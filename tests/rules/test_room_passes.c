/* Waiting rooms that let a visitor in, and not only one request. */
#include "change.h"
#include "room_fixture.h"
#include "rules/engine/internal.h"
#include "rules/room/room.h"

#define PASSES(settings) ", on_refuse: {waiting_room: {pass: 1min" settings "}}"
#define FAST "algorithm: token-bucket, rate: 100/s"
#define SALE                                                                                                           \
	"rules: [{name: sale, match: {path: [/, '/sale/{item}', '/buy/{item}']}, unless: {staff: yes}, key: "          \
	"param.item, " FAST PASSES(                                                                                    \
	        ", protects: {path: '/cart/*'}") "},"                                                                  \
	                                         " {name: one-each, match: {path: '/buy/{item}'}, key: visitor.sale, " \
	                                         "total: 1},"                                                          \
	                                         " {name: members, match: {path: /news, visitor.sale: '*'}, "          \
	                                         "algorithm: token-bucket, rate: 5/s}]"

static size_t alive(void)
{
	return penstock_room_passes(fixture.engine, penstock_rules_at(fixture.rules, 0));
}

static bool visits(struct room_client *client, const char *path)
{
	client->name = "path";
	client->value = path;
	return try_entry(client);
}

TEST(the_rate_counts_visitors_and_a_visitor_stays_in_until_it_is_idle)
{
	struct room_client inside = { 0 }, outside = { 0 };
	given_rule("algorithm: token-bucket, rate: 1/day" PASSES(""));
	assert_true(try_entry(&inside));
	for (int minute = 0; minute < 60; minute++) {
		assert_false(try_entry(&outside));
		fixture.now_ns += 60 * SECOND;
		assert_true(try_entry(&inside));
		assert_string_equal(inside.answer.visit->cookie, "");
	}
	fixture.now_ns += 61 * SECOND;
	assert_int_equal(alive(), 0);
	assert_int_equal(state_for(&inside), PENSTOCK_PLACE_WAITING);
}

TEST(a_pass_outlasts_an_empty_line_a_reload_and_a_restart)
{
	static const char yaml[] =
	        "rules: [{name: r, algorithm: token-bucket, rate: 1/day, on_refuse: {waiting_room: {pass: 1h}}}]";
	struct room_client inside = { 0 };
	given(yaml);
	assert_true(try_entry(&inside));
	assert_false(newcomer_passes());
	for (int i = 0; i < 4; i++) {
		fixture.now_ns += PENSTOCK_HOUR / 2;
		assert_false(newcomer_passes());
		change_to(yaml);
		assert_true(try_entry(&inside));
	}
	char *bytes;
	size_t length;
	const int64_t now_ns = fixture.now_ns;
	assert_int_equal(ps_room_save(fixture.engine->states[0].room, now_ns, &bytes, &length), 0);
	given(yaml);
	fixture.now_ns = now_ns;
	assert_int_equal(ps_room_load(fixture.engine->states[0].room, (struct penstock_text){ bytes, length }, now_ns),
	                 0);
	free(bytes);
	assert_true(try_entry(&inside));
	assert_string_equal(inside.answer.visit->pass, "");
	assert_int_equal(alive(), 1);
}

TEST(an_ended_or_idle_pass_frees_its_place_for_the_next_in_line)
{
	struct room_client inside[2] = { 0 }, line[2] = { 0 };
	given_rule(FAST PASSES(", max_visitors: 2"));
	assert_true(try_entry(&inside[0]) && try_entry(&inside[1]));
	assert_false(try_entry(&line[0]) || try_entry(&line[1]));
	assert_int_equal(line[1].place.wait_ns, 60 * SECOND);
	assert_answer(ASK(NULL), "deny r 0");
	assert_true(try_upstream(&inside[0], 0));
	assert_false(try_entry(&inside[0]) || try_entry(&line[1]));
	assert_true(try_entry(&line[0]));
	for (int second = 0; second < 60; second++) {
		fixture.now_ns += SECOND;
		assert_false(try_entry(&line[1]));
		assert_true(try_entry(&line[0]));
	}
	fixture.now_ns += SECOND;
	assert_true(try_entry(&line[1]));
	assert_int_equal(alive(), 2);
}

TEST(the_estimate_follows_how_fast_visitors_really_leave)
{
	struct room_client inside[2] = { 0 }, line[20] = { 0 };
	given_rule("algorithm: token-bucket, rate: 2/s" PASSES(", max_visitors: 3"));
	assert_true(try_entry(&inside[0]) && try_entry(&inside[1]));
	for (size_t i = 0; i < LENGTH_OF(line); i++)
		assert_false(try_entry(&line[i]));
	assert_int_equal(line[19].place.wait_ns, 10 * SECOND);
	fixture.now_ns += SECOND;
	assert_true(try_entry(&line[0]));
	assert_false(try_entry(&line[19]));
	assert_int_equal(line[19].place.wait_ns, 19 * (20 * SECOND));
	assert_true(try_upstream(&inside[0], 0) && try_entry(&line[1]));
	assert_false(try_entry(&line[19]));
	assert_int_equal(line[19].place.wait_ns, 18 * SECOND);
}

TEST(copies_of_a_ticket_get_one_pass_and_none_once_it_has_ended)
{
	struct room_client clients[2] = { 0 };
	given_rule(ONE_A_SECOND PASSES(""));
	line_up(clients, 2);
	const struct room_client before = clients[0];
	fixture.now_ns += SECOND;
	assert_true(try_entry(&clients[0]));
	struct room_client copy = before;
	assert_true(try_entry(&copy));
	assert_string_equal(copy.pass, clients[0].pass);
	assert_int_equal(alive(), 2);
	assert_true(try_upstream(&clients[0], 0));
	fixture.now_ns += SECOND;
	assert_false(try_entry(&copy));
	assert_int_equal(copy.place.number, 2);
}

TEST(copies_of_a_pass_share_its_rate)
{
	struct room_client inside = { 0 };
	given_rule(FAST PASSES(", pass_rate: 3/s"));
	assert_true(try_entry(&inside));
	for (int i = 0; i < 5; i++)
		assert_int_equal(try_entry(&inside), i < 3);
	assert_answer(inside.answer, "deny r 0");
	assert_null(inside.answer.place);
	assert_int_equal(inside.answer.outcomes->limit->count, 3);
	fixture.now_ns += inside.answer.retry_after_ns;
	assert_true(try_entry(&inside));
	assert_int_equal(inside.answer.outcomes->limit->count, PENSTOCK_UNLIMITED);
}

TEST(a_pass_with_any_digit_changed_is_no_pass)
{
	struct room_client inside = { 0 };
	given(SALE);
	assert_true(visits(&inside, "/sale/teapot"));
	for (size_t i = 0; i < PENSTOCK_PASS_SIZE - 1; i++) {
		struct room_client forger = inside;
		forger.pass[i] = forger.pass[i] == '0' ? '1' : '0';
		assert_false(visits(&forger, "/cart/x"));
	}
	assert_true(visits(&inside, "/cart/x"));
}

TEST(a_protected_page_needs_a_pass_however_it_is_spelled_unless_the_rule_exempts_it)
{
	given(SALE);
	for (const char *const *path = NAMES("/cart", "/x/../cart/1", "//cart/%31?a"); *path; path++) {
		const struct penstock_answer answer = ASK("path", *path);
		assert_answer(answer, "never sale 0");
		assert_int_equal(answer.place->state, PENSTOCK_PLACE_NEEDS_PASS);
		assert_string_equal(answer.place->door, "/");
	}
	assert_answer(ASK("path", "/cart/1", "staff", "yes"), "allow - unlimited");
	struct penstock_request image = REQUEST("path", "/buy/teapot", "header.sec-fetch-dest", "image");
	image.queues = true;
	assert_int_equal(decide(image).place->state, PENSTOCK_PLACE_NEEDS_PASS);
}

TEST(an_invented_key_earns_no_pass)
{
	struct room_client bot = { "path", .value = "/sale/nothing" };
	given(SALE);
	assert_true(try_upstream(&bot, 404));
	assert_false(visits(&bot, "/cart/1"));
	assert_int_equal(alive(), 0);
}

TEST(other_rules_count_a_visitor_from_the_request_that_lets_it_in)
{
	struct room_client buyer = { 0 };
	given(SALE);
	assert_true(visits(&buyer, "/buy/teapot"));
	assert_false(visits(&buyer, "/buy/teapot"));
	assert_answer(buyer.answer, "never one-each 0");
	assert_true(visits(&buyer, "/news"));
	assert_answer(buyer.answer, "allow members 4");
	assert_true(visits(&(struct room_client){ 0 }, "/buy/teapot"));
}

TEST(a_room_that_is_not_in_force_causes_no_refusals_through_its_visitors)
{
	for (const char *const *setting = NAMES("mode: shadow", "active: {from: 2030-01-01T00:00:00Z}"); *setting;
	     setting++) {
		char yaml[300];
		snprintf(yaml, sizeof(yaml),
		         "rules: [{name: r, %s, " FAST PASSES("") "}, {name: one-each, key: visitor.r, total: 1}]",
		         *setting);
		given(yaml);
		assert_true(newcomer_passes() && newcomer_passes());
	}
}

TEST(a_client_cannot_name_its_own_visitor)
{
	struct room_client buyer = { 0 };
	given(SALE);
	assert_true(visits(&buyer, "/buy/teapot"));
	struct penstock_request forged = REQUEST("path", "/buy/teapot", PENSTOCK_PASS, buyer.pass, "Visitor.sale", "x");
	forged.from_client = true;
	assert_answer(decide(forged), "never one-each 0");
	forged = REQUEST("path", "/news", "visitor.sale", "x");
	forged.from_client = true;
	assert_answer(decide(forged), "allow - unlimited");
}

TEST(a_pass_is_for_one_key_and_one_cookie_holds_those_of_several)
{
	char cookie[2000] = "", ids[2][PENSTOCK_VISITOR_ID_SIZE];
	given(SALE);
	for (int i = 0; i < 42; i++) {
		char path[20];
		snprintf(path, sizeof(path), "/sale/%d", i < 40 ? i : i - 2);
		struct penstock_request request = REQUEST("path", path, "header.cookie", cookie);
		request.queues = true;
		const struct penstock_visit *visit = decide(request).visit;
		assert_int_equal(visit->pass[0] != 0, i < 40);
		if (i >= 40)
			assert_string_equal(visit->id, ids[i % 2]);
		else
			snprintf(cookie, sizeof(cookie), "a=b; %s=%s", visit->cookie_name, visit->cookie);
		memcpy(ids[i % 2], visit->id, sizeof(*ids));
	}
	assert_in_range(strlen(cookie), 1000, 1100);
	assert_int_equal(alive(), 40);
}

TEST(a_refund_does_not_let_more_visitors_in)
{
	struct room_client first = { 0 };
	given_rule(ONE_A_SECOND ", refund: [5xx]" PASSES(""));
	assert_true(try_upstream(&first, 503));
	assert_false(newcomer_passes());
	assert_true(try_upstream(&first, 503));
}

TEST(one_address_cannot_take_all_the_passes)
{
	given_rule(FAST PASSES(", tickets_per_ip: 3/h"));
	for (int i = 0; i < 10; i++)
		assert_int_equal(try_entry(&(struct room_client){ "ip", .value = "192.0.2.1" }), i < 3);
	assert_true(try_entry(&(struct room_client){ "ip", .value = "192.0.2.2" }));
}

TEST(priority_passes_the_line_and_the_opening_but_not_the_cap)
{
	struct room_client early = { 0 }, vips[2] = { { "vip", .value = "yes" }, { "vip", .value = "yes" } };
	given_rule(FAST ", priority: {match: {vip: yes}, reserve: 10%}" PASSES(
	        ", max_visitors: 1, opens_at: 2030-01-01T00:00:00Z"));
	assert_int_equal(state_for(&early), PENSTOCK_PLACE_EARLY);
	assert_true(try_entry(&vips[0]));
	assert_false(try_entry(&vips[1]));
	assert_int_equal(alive(), 1);
}

TEST(a_request_under_two_rooms_gets_through_one_and_then_the_other)
{
	char passes[2 * PENSTOCK_PASS_SIZE] = "";
	given("rules: [{name: site, " FAST PASSES("") "}, {name: item, " FAST PASSES("") "}, {name: once, total: 1}]");
	struct penstock_request request = REQUEST(PENSTOCK_PASS, "");
	request.queues = true;
	const struct penstock_answer first = decide(request);
	assert_int_equal(first.verdict, PENSTOCK_DENY);
	assert_int_equal(first.place->state, PENSTOCK_PLACE_TURN);
	memcpy(passes, first.visit->pass, PENSTOCK_PASS_SIZE);
	request = REQUEST(PENSTOCK_PASS, passes);
	request.queues = true;
	const struct penstock_answer second = decide(request);
	assert_answer(second, "allow once 0");
	assert_string_equal(second.visit->next->rule->name, "item");
	assert_int_equal(strlen(second.visit->next->pass), PENSTOCK_PASS_SIZE - 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(the_rate_counts_visitors_and_a_visitor_stays_in_until_it_is_idle),
		RULES_TEST(a_pass_outlasts_an_empty_line_a_reload_and_a_restart),
		RULES_TEST(an_ended_or_idle_pass_frees_its_place_for_the_next_in_line),
		RULES_TEST(the_estimate_follows_how_fast_visitors_really_leave),
		RULES_TEST(copies_of_a_ticket_get_one_pass_and_none_once_it_has_ended),
		RULES_TEST(copies_of_a_pass_share_its_rate),
		RULES_TEST(a_pass_with_any_digit_changed_is_no_pass),
		RULES_TEST(a_protected_page_needs_a_pass_however_it_is_spelled_unless_the_rule_exempts_it),
		RULES_TEST(an_invented_key_earns_no_pass),
		RULES_TEST(other_rules_count_a_visitor_from_the_request_that_lets_it_in),
		RULES_TEST(a_room_that_is_not_in_force_causes_no_refusals_through_its_visitors),
		RULES_TEST(a_client_cannot_name_its_own_visitor),
		RULES_TEST(a_pass_is_for_one_key_and_one_cookie_holds_those_of_several),
		RULES_TEST(a_refund_does_not_let_more_visitors_in),
		RULES_TEST(one_address_cannot_take_all_the_passes),
		RULES_TEST(priority_passes_the_line_and_the_opening_but_not_the_cap),
		RULES_TEST(a_request_under_two_rooms_gets_through_one_and_then_the_other),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
