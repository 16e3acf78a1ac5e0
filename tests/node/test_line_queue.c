/* The queue of a log's lines, and what the next process finds in it after a crash. */
#include <stdio.h>
#include <sys/mman.h>

#include "node/log/line_queue.h"
#include "test.h"

#define CAPACITY 16

static void assert_oldest(const struct line_queue *queue, const char *expected)
{
	assert_true(text_equal(ps_line_queue_peek(queue), penstock_text(expected)));
}

TEST(lines_come_out_in_order_around_the_end_of_the_ring)
{
	struct line_queue *queue = ps_line_queue_new(CAPACITY);
	assert_true(ps_line_queue_add(queue, TEXT("first\nsecond\n"), SIZE_MAX));
	ps_line_queue_remove(queue, 6);
	assert_true(ps_line_queue_add(queue, TEXT("third\n"), SIZE_MAX));
	assert_oldest(queue, "second\nthi");
	ps_line_queue_remove(queue, 10);
	assert_oldest(queue, "rd\n");
	ps_line_queue_close(queue);
}

TEST(lines_that_do_not_fit_are_counted)
{
	struct line_queue *queue = ps_line_queue_new(CAPACITY);
	assert_true(ps_line_queue_add(queue, TEXT("first\n"), 8));
	assert_false(ps_line_queue_add(queue, TEXT("a\nb\n"), 8));
	assert_true(ps_line_queue_add(queue, TEXT("urgent\n"), SIZE_MAX));
	assert_false(ps_line_queue_add(queue, TEXT("last\n"), SIZE_MAX));
	assert_int_equal(queue->lost_lines, 3);
	ps_line_queue_remove(queue, 2);
	ps_line_queue_drop_line(queue);
	assert_int_equal(queue->lost_lines, 4);
	assert_oldest(queue, "urgent\n");
	ps_line_queue_close(queue);
}

/* Leaves two lines in the file's queue, as a process does that dies while it writes them to a log of 100 bytes. */
static FILE *crash_while_writing(bool with_the_machine)
{
	FILE *file = tmpfile();
	const struct stat log = { .st_ino = 7, .st_size = 100 };
	struct line_queue *queue = ps_line_queue_map(fileno(file), CAPACITY, &log);
	assert_int_equal(queue->lost_lines, 0);
	ps_line_queue_add(queue, TEXT("first\nsecond\n"), SIZE_MAX);
	ps_line_queue_note_log(queue, &log);
	queue->boot_id[0] = (char)(queue->boot_id[0] + with_the_machine);
	munmap(queue, sizeof(*queue) + CAPACITY);
	return file;
}

TEST(after_a_crash_each_byte_is_written_once)
{
	static const struct {
		struct stat log;
		const char *left;
	} cases[] = {
		{ { .st_ino = 7, .st_size = 100 }, "first\nsecond\n" },
		{ { .st_ino = 7, .st_size = 108 }, "cond\n" },
		{ { .st_ino = 7, .st_size = 113 }, "" },
		{ { .st_ino = 7, .st_size = 0 }, "first\nsecond\n" },   /* truncated since */
		{ { .st_ino = 8, .st_size = 106 }, "first\nsecond\n" }, /* rotated since */
	};
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		FILE *file = crash_while_writing(false);
		struct line_queue *queue = ps_line_queue_map(fileno(file), CAPACITY, &cases[i].log);
		assert_oldest(queue, cases[i].left);
		assert_int_equal(queue->lost_lines, 0);
		ps_line_queue_close(queue);
		fclose(file);
	}
}

TEST(after_a_power_cut_the_queue_is_not_trusted)
{
	FILE *file = crash_while_writing(true);
	struct line_queue *queue = ps_line_queue_map(fileno(file), CAPACITY, &(struct stat){ .st_ino = 7 });
	assert_oldest(queue, "");
	assert_true(queue->lost_lines == LINES_UNKNOWN);
	ps_line_queue_close(queue);
	fclose(file);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(lines_come_out_in_order_around_the_end_of_the_ring),
		cmocka_unit_test(lines_that_do_not_fit_are_counted),
		cmocka_unit_test(after_a_crash_each_byte_is_written_once),
		cmocka_unit_test(after_a_power_cut_the_queue_is_not_trusted),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
