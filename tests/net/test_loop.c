#include "test.h"

#include <string.h>

#include "net/loop.h"

static char order[4];

static void note(char step)
{
	order[strlen(order)] = step;
}

static void run_task(struct task *task)
{
	(void)task;
	note('t');
}

static void on_idle(uv_idle_t *idle)
{
	note('i');
	handle_close(idle);
}

TEST(a_task_runs_once_and_after_the_idle_handles_of_its_turn)
{
	struct loop loop;
	struct task task = { .run = run_task };
	uv_idle_t idles[2];
	assert_int_equal(ps_loop_init(&loop), 0);
	for (size_t i = 0; i < 2; i++) {
		uv_idle_init(&loop.uv, &idles[i]);
		uv_idle_start(&idles[i], on_idle);
		ps_loop_defer(&loop, &task);
	}
	uv_run(&loop.uv, UV_RUN_DEFAULT);
	assert_string_equal(order, "iit");
	ps_loop_close(&loop);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_task_runs_once_and_after_the_idle_handles_of_its_turn),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
