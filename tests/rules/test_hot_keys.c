#include "fixture.h"

static const char rules[] = "rules: [{name: r, algorithm: fixed-window, rate: 100/h, key: item, when_full: evict}]";
static struct penstock_hot_key keys[3];

static size_t list(enum penstock_ranking ranking)
{
	return penstock_hot_keys(fixture.engine, penstock_rules_at(fixture.rules, 0), ranking, keys, LENGTH_OF(keys));
}

/* 10% of the requests are for "hottest", 4% for "hot", and each of the rest is for a key of its own. */
static void send_flood(unsigned requests)
{
	for (unsigned i = 0; i < requests; i++) {
		char item[16];
		snprintf(item, sizeof(item), "%u", i);
		ASK("item", i % 10 == 0 ? "hottest" : i % 50 == 1 || i % 50 == 2 ? "hot" : item);
	}
}

TEST(totals_are_exact_while_the_keys_fit)
{
	given_with(rules, (struct penstock_engine_options){ .total_hot_keys = true }, NULL);
	count_allowed(150, REQUEST("item", "a"));
	count_allowed(99, REQUEST("item", "b"));
	count_allowed(500, costing("0", REQUEST("item", "b")));
	assert_int_equal(list(PENSTOCK_BUSIEST), 2);
	assert_string_equal(keys[1].text, "b");
	assert_int_equal(keys[1].count, 99);
	assert_int_equal(list(PENSTOCK_MOST_REFUSED), 1);
	assert_string_equal(keys[0].text, "a");
	assert_int_equal(keys[0].count, 50);
	assert_int_equal(keys[0].doubt, 0);
}

TEST(an_engine_can_rank_only_its_refused_keys)
{
	given_with(rules, (struct penstock_engine_options){ .total_hot_keys = true, .only_refused_hot_keys = true },
	           NULL);
	count_allowed(150, REQUEST("item", "a"));
	assert_int_equal(list(PENSTOCK_BUSIEST), 0);
	assert_int_equal(list(PENSTOCK_MOST_REFUSED), 1);
	assert_int_equal(keys[0].count, 50);
}

TEST(a_late_hot_key_stands_out_within_its_stated_doubt)
{
	given_with(rules, (struct penstock_engine_options){ .total_hot_keys = true }, NULL);
	send_flood(200000);
	count_allowed(1000, REQUEST("item", "late"));
	assert_int_equal(list(PENSTOCK_BUSIEST), 3);
	assert_string_equal(keys[2].text, "late");
	assert_in_range(1000, keys[2].count, keys[2].count + keys[2].doubt);
}

TEST(samples_find_the_hot_keys_of_a_flood_and_fade)
{
	given(rules);
	send_flood(200000);
	assert_int_equal(list(PENSTOCK_BUSIEST), 3);
	assert_string_equal(keys[0].text, "hottest");
	assert_string_equal(keys[1].text, "hot");
	assert_in_range(keys[0].count, 10000, 30000);
	fixture.now_ns += 2 * PENSTOCK_MINUTE;
	count_allowed(50, REQUEST("item", "new"));
	list(PENSTOCK_BUSIEST);
	assert_string_equal(keys[0].text, "new");
}

TEST(a_long_key_is_cut)
{
	char item[200] = "";
	memset(item, 'k', sizeof(item) - 1);
	given(rules);
	ASK("item", item);
	assert_int_equal(list(PENSTOCK_BUSIEST), 1);
	assert_int_equal(keys[0].length, sizeof(keys[0].text) - 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(totals_are_exact_while_the_keys_fit),
		RULES_TEST(an_engine_can_rank_only_its_refused_keys),
		RULES_TEST(a_late_hot_key_stands_out_within_its_stated_doubt),
		RULES_TEST(samples_find_the_hot_keys_of_a_flood_and_fade),
		RULES_TEST(a_long_key_is_cut),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
