/* A node's copies of hard caps' keys, without a server. */
#include <errno.h>
#include <stdlib.h>

#include "redis/fleet/copies.h"
#include "test.h"

#define EPOCH 7
#define DAY_MS INT64_C(86400000)
#define PLENTY (SIZE_MAX / 2)

static struct copies *copies;
static _Atomic uint64_t epoch = EPOCH;

static struct copies *new_copies(void)
{
	struct copies *made = calloc(1, sizeof *made);
	ps_copies_init(made, &(struct key_secret){ { 1 } });
	return made;
}

static int set_up(void **state)
{
	(void)state;
	copies = new_copies();
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	ps_copies_destroy(copies);
	free(copies);
	return 0;
}

/* All keys are in shard 0. */
static enum keep_result keep(uint32_t key, struct version version, struct penstock_text value, int64_t amount,
                             int64_t now_ms, size_t most_bytes)
{
	const struct copy_change change = ps_copy_change(version, amount, TEXT(""), now_ms, now_ms + DAY_MS);
	struct copy_update update = { .terms.bytes = most_bytes,
		                      .version = version,
		                      .value = value,
		                      .now_ms = now_ms,
		                      .expires_ms = now_ms + DAY_MS,
		                      .changes = &change,
		                      .change_count = 1 };
	memcpy(&update.schema.digest, &key, sizeof key);
	return ps_copies_keep(copies, &update, &epoch);
}

static void change(uint64_t writes, int64_t amount, int64_t now_ms)
{
	assert_int_equal(keep(0, (struct version){ EPOCH, writes }, TEXT("value"), amount, now_ms, PLENTY), COPY_KEPT);
}

static bool note_copy(void *found, struct copy *copy)
{
	*(struct copy **)found = copy;
	return true;
}

static const struct copy *only_copy(void)
{
	struct copy *found = NULL;
	assert_int_equal(copies->count, 1);
	assert_false(ps_copies_walk(copies, 0, &(uint64_t){ 0 }, note_copy, &found));
	return found;
}

static int64_t amount_after(uint64_t writes)
{
	const struct copy *copy = only_copy();
	int64_t sum = 0;
	for (size_t i = 0; i < copy->change_count; i++)
		sum += copy->changes[i].version.writes > writes ? copy->changes[i].amount : 0;
	return sum;
}

TEST(the_newest_value_is_kept_in_whichever_order_the_replies_come)
{
	keep(0, (struct version){ EPOCH, 9 }, TEXT("later"), 2, 1000, PLENTY);
	keep(0, (struct version){ EPOCH, 8 }, TEXT("earlier"), 3, 2000, PLENTY);
	assert_true(text_is(copy_value(only_copy()), "later"));
	assert_int_equal(amount_after(8), 5);
	assert_int_equal(keep(0, (struct version){ EPOCH - 1, 99 }, TEXT("stale"), 1, 3000, PLENTY), COPY_OUTDATED);
}

TEST(joined_changes_never_understate_what_followed_a_version_and_recent_ones_stay_exact)
{
	for (int64_t second = 1; second <= 1000; second++)
		change((uint64_t)second, 1, second * 1000);
	assert_int_equal(only_copy()->change_count, COPY_CHANGES_MAX);
	for (int64_t lost = 0; lost <= 1000; lost++)
		assert_in_range(amount_after((uint64_t)(1000 - lost)), lost, 2 * lost + 1);
	assert_int_equal(amount_after(0), 1000);
}

TEST(a_refund_lapses_with_the_charge_before_it)
{
	change(1, 100, 1000);
	change(2, 50, 5000);
	change(3, -100, 9000);
	change(4, 1, DAY_MS + 2000);
	assert_int_equal(amount_after(0), 51);
}

static struct penstock_text sliding_window(unsigned char *value, size_t records)
{
	*value = value_tag(PENSTOCK_SLIDING_WINDOW);
	unsigned char *out = put_field(put_field(value + 1, records), records);
	out = ps_put_params(out, &(struct limit){ .algorithm = PENSTOCK_SLIDING_WINDOW, .period_ns = PENSTOCK_DAY });
	for (size_t i = 1; i <= records; i++)
		out = put_field(put_field(out, i), 1);
	return (struct penstock_text){ (const char *)value, (size_t)(out - value) };
}

TEST(a_full_rule_takes_no_more_memory_and_forgets_no_use)
{
	unsigned char value[VALUE_GROWTH_MAX + 50 * VALUE_RECORD_BYTES];
	keep(0, (struct version){ EPOCH, 1 }, sliding_window(value, 2), 2, 1000, PLENTY);
	const size_t bytes = copies->rules[0].bytes;
	assert_int_equal(ps_copies_keys_left(copies, &only_copy()->schema,
	                                     (struct copy_terms){ .bytes = bytes, .common_bytes = bytes }),
	                 SIZE_MAX);
	assert_int_equal(ps_copies_keys_left(copies, &only_copy()->schema, (struct copy_terms){ .bytes = bytes }), 0);
	keep(0, (struct version){ EPOCH, 2 }, sliding_window(value, 50), 48, 9000, bytes);
	assert_int_equal(copies->rules[0].bytes, bytes);

	struct stored_value stored = { .state = calloc(1, ps_stored_bytes(sizeof value, 0)) };
	assert_true(stored_read_any(&stored, copy_value(only_copy())));
	assert_int_equal(stored.state->sliding.total, 50);
	assert_int_equal(sliding_record(&stored.limit, &stored.state->sliding, 0)->latest_ns, 25 * NS_PER_US);
	assert_int_equal(amount_after(0), 50);
	free(stored.state);
}

TEST(a_rule_that_takes_the_common_memory_leaves_another_its_own)
{
	const struct key_schema other = { .name = { 0, 1 } };
	for (uint32_t key = 0; key < 100; key++)
		keep(key, (struct version){ EPOCH, 1 }, TEXT("value"), 1, 0, 1000);
	const size_t taken = copies->rules[0].bytes - 1000;
	assert_int_equal(ps_copies_keys_left(copies, &other, (struct copy_terms){ .common_bytes = taken }), 0);
	assert_int_equal(ps_copies_keys_left(copies, &other, (struct copy_terms){ 1000, .common_bytes = taken }),
	                 SIZE_MAX);
	ps_copies_sweep(copies, 0, DAY_MS);
	assert_int_equal(copies->common_bytes, 0);
}

static bool count_old_copy(void *count, struct copy *copy)
{
	*(size_t *)count += copy->version.writes == 1;
	return false;
}

TEST(a_walk_meets_each_copy_once_while_the_map_grows_and_a_sweep_frees_the_expired)
{
	uint32_t keys = 0;
	while (keys < 100)
		keep(keys++, (struct version){ EPOCH, 1 }, TEXT("old"), 1, 0, PLENTY);
	size_t met = 0;
	for (uint64_t place = 0; ps_copies_walk(copies, 0, &place, count_old_copy, &met);)
		for (size_t i = 0; i < 10 && keys < 1000; i++)
			keep(keys++, (struct version){ EPOCH, 2 }, TEXT("new"), 1, 1000, PLENTY);
	assert_int_equal(met, 100);
	ps_copies_sweep(copies, 0, DAY_MS);
	assert_int_equal(copies->count, keys - 100);
	ps_copies_sweep(copies, 0, DAY_MS + 1000);
	assert_int_equal(copies->rules[0].bytes, 0);
}

TEST(a_saved_copy_is_loaded_once_and_a_damaged_one_not_at_all)
{
	static uint64_t words[SAVED_WORDS_MAX];
	change(1, 10, 1000);
	change(2, -4, 2000);
	struct saved_key saved = ps_copy_export(only_copy(), words);
	tear_down(NULL);
	copies = new_copies();
	assert_int_equal(ps_copies_import(copies, &saved, 3000), 0);
	assert_int_equal(ps_copies_import(copies, &saved, 3000), 0);
	assert_true(text_is(copy_value(only_copy()), "value"));
	assert_int_equal(amount_after(0), 6);
	assert_int_equal(amount_after(1), -4);
	while (--saved.word_count)
		assert_int_equal(ps_copies_import(copies, &saved, 3000), -EINVAL);
}

#define WITH_COPIES(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_COPIES(the_newest_value_is_kept_in_whichever_order_the_replies_come),
		WITH_COPIES(joined_changes_never_understate_what_followed_a_version_and_recent_ones_stay_exact),
		WITH_COPIES(a_refund_lapses_with_the_charge_before_it),
		WITH_COPIES(a_full_rule_takes_no_more_memory_and_forgets_no_use),
		WITH_COPIES(a_rule_that_takes_the_common_memory_leaves_another_its_own),
		WITH_COPIES(a_walk_meets_each_copy_once_while_the_map_grows_and_a_sweep_frees_the_expired),
		WITH_COPIES(a_saved_copy_is_loaded_once_and_a_damaged_one_not_at_all),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
