#include "net/loop.h"

int ps_loop_init(struct loop *loop)
{
	const int error = uv_loop_init(&loop->uv);
	if (error)
		return error;
	list_init(&loop->tasks);
	return uv_prepare_init(&loop->uv, &loop->runner);
}

void ps_loop_close(struct loop *loop)
{
	uv_close((uv_handle_t *)&loop->runner, NULL);
	uv_run(&loop->uv, UV_RUN_DEFAULT);
	uv_loop_close(&loop->uv);
}

static void run_tasks(uv_prepare_t *runner)
{
	struct loop *loop = CONTAINER_OF(runner, struct loop, runner);
	for (struct task *task; (task = LIST_POP(struct task, &loop->tasks, link));)
		task->run(task);
	uv_prepare_stop(runner);
}

void ps_loop_defer(struct loop *loop, struct task *task)
{
	if (link_is_listed(&task->link))
		return;
	if (list_is_empty(&loop->tasks))
		uv_prepare_start(&loop->runner, run_tasks);
	list_append(&loop->tasks, &task->link);
}
