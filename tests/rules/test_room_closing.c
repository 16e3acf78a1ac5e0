/* Lines that are paused, closed or sold out. */
#include "change.h"
#include "room_fixture.h"
#include "rules/config/line_control.h"

#define KEYED "key: item, " ONE_A_SECOND
#define WITH_STOCK                                                                                                     \
	"rules: [{name: r, " KEYED ", unless: {buys: '*'}, on_refuse: {waiting_room: {closes_with: stock}}},"          \
	" {name: stock, match: {buys: '*'}, key: item, total: 1, refund: [4xx]}]"
#define TEAPOT                                                                                                         \
	{                                                                                                              \
		"item", .value = "teapot"                                                                              \
	}

static struct penstock_rules *derived_from(const char *yaml)
{
	struct penstock_rules *base = rules_of(yaml), *derived = ps_rules_derive(base);
	penstock_rules_free(base);
	return derived;
}

static void control(const char *yaml, enum line_state state, const char *message)
{
	struct penstock_rules *rules = derived_from(yaml);
	assert_true(ps_rules_control_line(rules, penstock_rules_at(rules, 0), NULL,
	                                  (struct line_control){ state, message, 0 }));
	penstock_caller_free(follow_with(rules));
}

static void assert_pause_keeps_order(struct room_client clients[3], const char *yaml)
{
	for (int64_t paused_ns = 0; paused_ns < PENSTOCK_HOUR; paused_ns += 2 * SECOND, fixture.now_ns += 2 * SECOND)
		for (size_t i = 3; i--;) {
			assert_int_equal(state_for(&clients[i]), PENSTOCK_PLACE_PAUSED);
			assert_int_equal(clients[i].place.number, i + 1);
			assert_int_equal(clients[i].answer.retry_after_ns, 2 * SECOND);
		}
	assert_answer(ASK(NULL), "deny r 0");
	change_to(yaml);
	for (size_t next = 0; next < 3; next++, fixture.now_ns += SECOND)
		for (size_t i = 3; i-- > next;)
			assert_int_equal(try_entry(&clients[i]), i == next);
}

TEST(a_paused_line_keeps_its_order)
{
	static const char yaml[] = "rules: [{name: r, " ONE_A_SECOND ROOM "}]";
	struct room_client clients[3] = { 0 };
	given(yaml);
	line_up(clients, 3);
	control(yaml, LINE_PAUSED, "Back soon");
	assert_false(try_entry(&clients[0]));
	assert_string_equal(clients[0].place.message, "Back soon");
	assert_pause_keeps_order(clients, yaml);
}

TEST(an_override_to_zero_is_a_pause)
{
	static const char yaml[] = "rules: [{name: r, " ONE_A_SECOND ROOM "}]";
	struct room_client clients[3] = { 0 };
	struct penstock_error error;
	given(yaml);
	line_up(clients, 3);
	struct penstock_rules *rules = derived_from(yaml);
	assert_true(ps_rules_override(rules, &(struct limit_override){ penstock_rules_at(rules, 0), .limit = "0/s" },
	                              &error));
	penstock_caller_free(follow_with(rules));
	assert_pause_keeps_order(clients, yaml);
}

TEST(a_key_that_the_file_shuts_out_does_not_wait)
{
	struct room_client client = TEAPOT;
	given_rule(KEYED ", overrides: {teapot: 0/s}" ROOM);
	assert_false(try_entry(&client));
	assert_answer(client.answer, "never r 0");
	assert_null(client.answer.place);
}

TEST(a_closed_line_admits_only_those_who_are_in_and_not_even_priority)
{
	static const char yaml[] = "rules: [{name: r, algorithm: token-bucket, rate: 4/s, priority: {match: {vip: yes},"
	                           " reserve: 25%}, on_refuse: {waiting_room: {pass: 1min}}}]";
	struct room_client inside = { 0 }, vip = { "vip", .value = "yes" };
	given(yaml);
	assert_true(try_entry(&inside));
	control(yaml, LINE_CLOSED, NULL);
	assert_int_equal(state_for(&vip), PENSTOCK_PLACE_CLOSED);
	assert_answer(vip.answer, "never r 0");
	assert_int_equal(ASK(NULL).place->state, PENSTOCK_PLACE_CLOSED);
	assert_true(try_entry(&inside));
}

TEST(a_line_closes_at_its_time)
{
	struct room_client client = { 0 };
	given_rule("algorithm: token-bucket, rate: 1/h, on_refuse: {waiting_room: {closes_at: 2027-01-04T00:00:02Z}}");
	line_up(&client, 1);
	fixture.now_ns += 2 * SECOND - 1;
	assert_int_equal(state_for(&client), PENSTOCK_PLACE_WAITING);
	fixture.now_ns++;
	assert_int_equal(state_for(&client), PENSTOCK_PLACE_CLOSED);
}

TEST(a_line_is_sold_out_only_once_its_stock_is_surely_gone_and_lives_again_after_a_restock)
{
	struct room_client clients[2] = { TEAPOT, TEAPOT };
	struct penstock_job purchase = { 0 };
	given(WITH_STOCK);
	line_up(clients, 2);
	submit(&purchase, REQUEST("buys", "1", "item", "teapot"));
	assert_int_equal(state_for(&clients[0]), PENSTOCK_PLACE_WAITING);
	penstock_report_outcome(&purchase, &(struct penstock_report){ .status = 200 });
	penstock_finish(&purchase);
	assert_int_equal(state_for(&clients[0]), PENSTOCK_PLACE_SOLD_OUT);
	assert_answer(clients[0].answer, "never r 0");
	clients[1].polls = true;
	assert_int_equal(state_for(&clients[1]), PENSTOCK_PLACE_SOLD_OUT);
	assert_true(try_entry(&(struct room_client){ "item", .value = "kettle" }));

	struct penstock_request restock = costing("1", REQUEST("item", "teapot"));
	restock.only_rule = penstock_rules_at(fixture.rules, 1);
	restock.operation = PENSTOCK_TOP_UP;
	assert_answer(decide(restock), "allow stock 1");
	assert_int_equal(state_for(&clients[0]), PENSTOCK_PLACE_WAITING);
	assert_int_equal(state_for(&clients[1]), PENSTOCK_PLACE_WAITING);
	assert_int_equal(clients[1].place.number, 2);
	fixture.now_ns += SECOND;
	assert_true(try_entry(&clients[0]));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(a_paused_line_keeps_its_order),
		RULES_TEST(an_override_to_zero_is_a_pause),
		RULES_TEST(a_key_that_the_file_shuts_out_does_not_wait),
		RULES_TEST(a_closed_line_admits_only_those_who_are_in_and_not_even_priority),
		RULES_TEST(a_line_closes_at_its_time),
		RULES_TEST(a_line_is_sold_out_only_once_its_stock_is_surely_gone_and_lives_again_after_a_restock),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
