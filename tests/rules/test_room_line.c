/* A line against a plain array of marks. */
#include "rules/room/line.h"
#include "test.h"

enum {
	ORDERS = 20000
};

static int64_t drops_out_s[ORDERS]; /* 0 for nobody */

static size_t model_ahead(uint32_t order)
{
	size_t ahead = 0;
	while (order--)
		ahead += drops_out_s[order] != 0;
	return ahead;
}

TEST(a_line_counts_as_its_model_does_while_it_swells_and_drains)
{
	struct room_line line = { 0 };
	uint64_t seed = 4;
	for (int64_t now_s = 1000; now_s < 1200; now_s++) {
		for (int change = now_s % 100 < 40 ? 3000 : 20; change--;) {
			const uint32_t order = (uint32_t)random_below(&seed, now_s % 3 ? ORDERS : ORDERS / 20);
			drops_out_s[order] = random_below(&seed, 4) ? now_s + 1 + (int64_t)random_below(&seed, 40) : 0;
			if (drops_out_s[order])
				ps_line_put(&line, order, stamp_of(drops_out_s[order], false));
			else
				ps_line_remove(&line, order);
		}
		ps_line_sweep(&line, now_s);
		for (size_t i = 0; i < ORDERS; i++)
			drops_out_s[i] = drops_out_s[i] > now_s ? drops_out_s[i] : 0;
		assert_int_equal(line.count, model_ahead(ORDERS));
		for (int probe = 0; probe < 20; probe++) {
			const uint32_t order = (uint32_t)random_below(&seed, ORDERS);
			assert_int_equal(ps_line_ahead(&line, order).count, model_ahead(order));
		}
	}
	ps_line_free(&line);
}

static size_t bytes_of(const struct room_line *line)
{
	size_t bytes = 0;
	for (size_t i = 0; i < line->entry_count; i++)
		bytes += sizeof(struct block_index) + block_bytes(line->entries[i].block->capacity);
	return bytes;
}

TEST(a_million_visitors_take_five_bytes_each_in_order_and_under_ten_shuffled)
{
	struct room_line ordered = { 0 }, shuffled = { 0 };
	uint64_t seed = 1;
	for (uint32_t i = 0; i < 1000000; i++) {
		ps_line_put(&ordered, i, stamp_of(30, false));
		ps_line_put(&shuffled, (uint32_t)random_next(&seed), stamp_of(30, false));
	}
	assert_int_equal(ps_line_ahead(&ordered, 765432).count, 765432);
	assert_in_range(bytes_of(&ordered), 5000000, 5100000);
	assert_in_range(bytes_of(&shuffled), 5000000, 10000000);
	ps_line_sweep(&ordered, 30);
	assert_int_equal(bytes_of(&ordered), 0);
	ps_line_free(&ordered);
	ps_line_free(&shuffled);
}

TEST(a_line_of_one_is_small_even_if_it_was_long)
{
	struct room_line line = { 0 };
	for (uint32_t i = 0; i < 3000; i++)
		ps_line_put(&line, i, stamp_of(i == 1500 ? 30 : 5, false));
	for (int64_t now_s = 5; now_s < 10; now_s++)
		ps_line_sweep(&line, now_s);
	assert_int_equal(ps_line_ahead(&line, 1501).count, 1);
	assert_in_range(bytes_of(&line), 1, 40);
	ps_line_free(&line);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_line_counts_as_its_model_does_while_it_swells_and_drains),
		cmocka_unit_test(a_million_visitors_take_five_bytes_each_in_order_and_under_ten_shuffled),
		cmocka_unit_test(a_line_of_one_is_small_even_if_it_was_long),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
