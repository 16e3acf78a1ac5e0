#include "test.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include "node/standing/standing.h"

static const struct key_secret secret; /* zeroed, as that of a new table is */
static char folder[64], state_path[80], file_path[96];

static int make_folder(void **state)
{
	(void)state;
	strcpy(folder, "/tmp/penstock-standing-XXXXXX");
	assert_non_null(mkdtemp(folder));
	snprintf(state_path, sizeof(state_path), "%s/state", folder);
	snprintf(file_path, sizeof(file_path), "%s" STANDING_FILE_SUFFIX, state_path);
	return 0;
}

static int remove_folder(void **state)
{
	(void)state;
	unlink(file_path);
	return rmdir(folder);
}

static struct standing_record record_of(const char *key, struct penstock_amount count, int64_t period_ns)
{
	return (struct standing_record){ .rule = penstock_text("daily"),
		                         .hash = ps_key_hash(&secret, key, strlen(key)),
		                         .made_us = 1,
		                         .value = { true, count, period_ns },
		                         .name = { key, strlen(key) + 1 } };
}

static void put(struct standing *standing, struct standing_record record)
{
	bool replaces;
	assert_int_equal(ps_standing_change(standing, record, &replaces), 0);
}

static void set_and_save(struct standing *standing, const char *key, uint64_t count)
{
	put(standing, record_of(key, (struct penstock_amount){ count, 0 }, PENSTOCK_DAY));
	ps_standing_file_save(&standing->file, &standing->set);
}

/* Returns: the key's N under a rule with these decimals and this period, or -1 if it has none. */
static int64_t count_under(const struct standing *standing, const char *key, unsigned decimals, int64_t period_ns)
{
	struct penstock_limit limit = { .period_ns = period_ns };
	const struct rule rule = { .public.decimals = decimals,
		                   .limits = &limit,
		                   .standing = &standing->set.tables->limits };
	uint64_t count;
	return ps_standing_limit(&rule, penstock_text(key), &count) ? (int64_t)count : -1;
}

static int64_t count_of(const struct standing *standing, const char *key)
{
	return count_under(standing, key, 0, PENSTOCK_DAY);
}

static int reopen(struct standing *standing)
{
	struct penstock_error error;
	ps_standing_free(standing);
	*standing = (struct standing){ 0 };
	return ps_standing_open(standing, state_path, &ps_process_logger, &error);
}

static off_t file_size(void)
{
	struct stat status;
	assert_int_equal(stat(file_path, &status), 0);
	return status.st_size;
}

TEST(a_rule_with_other_decimals_or_another_period_never_gets_more)
{
	struct standing standing = { 0 };
	put(&standing, record_of("ada", (struct penstock_amount){ 240099, 2 }, PENSTOCK_DAY));
	assert_int_equal(count_under(&standing, "ada", 2, PENSTOCK_DAY), 240099);
	assert_int_equal(count_under(&standing, "ada", 3, PENSTOCK_DAY), 2400990);
	assert_int_equal(count_under(&standing, "ada", 0, PENSTOCK_DAY), 2400);
	assert_int_equal(count_under(&standing, "ada", 0, PENSTOCK_HOUR), 100);
	assert_int_equal(count_under(&standing, "ada", 0, 7 * PENSTOCK_DAY), 2400);
	assert_int_equal(count_under(&standing, "ada", 18, PENSTOCK_DAY), PENSTOCK_COUNT_MAX);
	assert_int_equal(count_of(&standing, "bob"), -1);
	ps_standing_free(&standing);
}

TEST(a_change_is_stamped_later_than_what_it_replaces_although_the_clock_is_behind)
{
	struct standing standing = { 0 };
	struct standing_record first = record_of("ada", (struct penstock_amount){ 9, 0 }, PENSTOCK_DAY);
	first.made_us = 5000;
	put(&standing, first);
	put(&standing, record_of("ada", (struct penstock_amount){ 1, 0 }, PENSTOCK_DAY));
	const struct standing_record second = ps_standing_record_of(ps_standing_set_find(&standing.set, &first));
	assert_true(ps_standing_record_compare(&second, &first) > 0);
	assert_int_equal(count_of(&standing, "ada"), 1);
	ps_standing_free(&standing);
}

TEST(a_last_block_that_is_cut_short_anywhere_is_dropped_and_the_file_goes_on)
{
	struct standing standing = { 0 };
	assert_int_equal(reopen(&standing), 0);
	set_and_save(&standing, "ada", 5);
	const off_t whole = file_size();
	set_and_save(&standing, "ada", 6);
	for (off_t size = file_size() - 1; size > whole; size--) {
		assert_int_equal(truncate(file_path, size), 0);
		assert_int_equal(reopen(&standing), 0);
		assert_int_equal(count_of(&standing, "ada"), 5);
	}
	set_and_save(&standing, "bob", 7);
	assert_int_equal(truncate(file_path, file_size() + 100), 0); /* as a power cut may leave it */
	assert_int_equal(reopen(&standing), 0);
	assert_true(count_of(&standing, "ada") == 5 && count_of(&standing, "bob") == 7);
	ps_standing_free(&standing);
}

TEST(damage_before_the_last_block_is_refused)
{
	struct standing standing = { 0 };
	assert_int_equal(reopen(&standing), 0);
	set_and_save(&standing, "ada", 5);
	const off_t first_end = file_size();
	set_and_save(&standing, "bob", 6);
	const int file = open(file_path, O_RDWR);
	for (off_t at = 0; at < first_end; at++) {
		char byte;
		assert_int_equal(pread(file, &byte, 1, at), 1);
		assert_int_equal(pwrite(file, &(char){ (char)(byte ^ 0x40) }, 1, at), 1);
		assert_int_equal(reopen(&standing), -EINVAL);
		assert_int_equal(pwrite(file, &byte, 1, at), 1);
	}
	close(file);
	ps_standing_free(&standing);
}

TEST(a_file_that_is_mostly_out_of_date_or_has_gone_is_written_afresh)
{
	struct standing standing = { 0 };
	assert_int_equal(reopen(&standing), 0);
	set_and_save(&standing, "ada", 1);
	const off_t small = file_size();
	for (int i = 0; i < 20000; i++)
		put(&standing, record_of("ada", (struct penstock_amount){ 2, 0 }, PENSTOCK_DAY));
	set_and_save(&standing, "ada", 3);
	assert_int_equal(file_size(), small);
	assert_int_equal(remove_folder(NULL), 0);
	set_and_save(&standing, "bob", 4);
	assert_int_equal(standing.file.failure, -ENOENT);
	assert_int_equal(mkdir(folder, 0700), 0);
	ps_standing_file_save(&standing.file, &standing.set);
	assert_int_equal(reopen(&standing), 0);
	assert_true(count_of(&standing, "ada") == 3 && count_of(&standing, "bob") == 4);
	ps_standing_free(&standing);
}

#define REWRITES 200000

static void *rewrite(void *standing)
{
	bool replaces;
	for (unsigned i = 0; i < REWRITES; i++)
		ps_standing_change(
		        standing,
		        record_of("ada", (struct penstock_amount){ i % 2 ? 700 : 7, i % 2 * 2 }, PENSTOCK_DAY),
		        &replaces);
	return NULL;
}

TEST(a_reader_never_sees_half_of_a_change)
{
	struct standing standing = { 0 };
	pthread_t writer;
	put(&standing, record_of("ada", (struct penstock_amount){ 7, 0 }, PENSTOCK_DAY));
	assert_int_equal(pthread_create(&writer, NULL, rewrite, &standing), 0);
	unsigned wrong = 0;
	for (unsigned i = 0; i < REWRITES; i++)
		wrong += count_of(&standing, "ada") != 7;
	pthread_join(writer, NULL);
	assert_int_equal(wrong, 0);
	ps_standing_free(&standing);
}

#define WITH_FOLDER(name) cmocka_unit_test_setup_teardown(name, make_folder, remove_folder)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_rule_with_other_decimals_or_another_period_never_gets_more),
		cmocka_unit_test(a_change_is_stamped_later_than_what_it_replaces_although_the_clock_is_behind),
		WITH_FOLDER(a_last_block_that_is_cut_short_anywhere_is_dropped_and_the_file_goes_on),
		WITH_FOLDER(damage_before_the_last_block_is_refused),
		WITH_FOLDER(a_file_that_is_mostly_out_of_date_or_has_gone_is_written_afresh),
		cmocka_unit_test(a_reader_never_sees_half_of_a_change),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
