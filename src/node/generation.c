#include "node/generation.h"

#include <stdlib.h>

#include "penstock/protection.h"

#define SWEEP_MS 100

/* ---- Jobs that wait ---- */

static void dispatch(struct generation *generation)
{
	const int64_t next_ns = penstock_caller_dispatch(generation->caller);
	ps_timer_cancel(generation->timers, &generation->timer);
	if (next_ns != INT64_MAX)
		ps_timer_set(generation->timers, &generation->timer, next_ns);
}

static void on_timer(struct timer *timer)
{
	dispatch(CONTAINER_OF(timer, struct generation, timer));
}

static void on_wakeup(uv_async_t *wakeup)
{
	dispatch(CONTAINER_OF(wakeup, struct generation, wakeup));
}

static void wake(void *wakeup)
{
	uv_async_send(wakeup);
}

/* Returns: 0 or a libuv error. */
static int start_dispatching(const struct generation_list *list, struct generation *generation)
{
	const int error = uv_async_init(&list->loop->uv, &generation->wakeup, on_wakeup);
	if (error)
		return error;
	uv_unref((uv_handle_t *)&generation->wakeup);
	generation->timers = list->timers;
	generation->timer.expired = on_timer;
	penstock_caller_set_waker(generation->caller, wake, &generation->wakeup);
	return 0;
}

/* ---- The list ---- */

void ps_generations_init(struct generation_list *list)
{
	list_init(&list->all);
	uv_timer_init(&list->loop->uv, &list->sweeper);
}

int ps_generations_prepare(struct generation_list *list, struct config *config, struct penstock_engine *engine)
{
	assert(!list->next);
	struct generation *generation = calloc(1, list->hooks ? list->hooks->size : sizeof(*generation));
	int code = generation ? penstock_caller_new(engine, list->store, &generation->caller) : UV_ENOMEM;
	if (code) {
		free(generation);
		return code;
	}
	config->generations++;
	generation->config = config;
	list_append(&list->all, &generation->link);
	list->next = generation;
	if (config->decision_log)
		ps_decision_writer_attach(&generation->decisions, config->decision_log, &config->keys,
		                          generation->caller);
	if (list->timers)
		code = start_dispatching(list, generation);
	return code || !list->hooks || list->hooks->open(list, generation) ? code : UV_ENOMEM;
}

static void close_generation(const struct generation_list *list, struct generation *generation)
{
	if (!generation->caller)
		return;
	if (list->hooks)
		list->hooks->close(generation);
	if (generation->timers)
		ps_timer_cancel(generation->timers, &generation->timer);
	handle_close(&generation->wakeup);
	penstock_caller_free(generation->caller);
	generation->caller = NULL;
	ps_decision_writer_free(&generation->decisions);
}

/* At least one turn of the loop after it was closed, since libuv uses a closing handle until then. */
static void free_generation(const struct generation_list *list, struct generation *generation)
{
	assert(!generation->caller && generation->config->generations);
	link_remove(&generation->link);
	if (list->hooks)
		list->hooks->free(generation);
	generation->config->generations--;
	free(generation);
}

static void sweep(uv_timer_t *timer)
{
	struct generation_list *list = CONTAINER_OF(timer, struct generation_list, sweeper);
	bool has_old = false;
	LIST_FOR_EACH (struct generation, generation, &list->all, link) {
		if (generation == list->current)
			continue;
		has_old = true;
		if (!generation->caller) {
			free_generation(list, generation);
			continue;
		}
		if (list->hooks)
			list->hooks->hand_over(generation);
		if (!generation->users && !penstock_caller_jobs(generation->caller))
			close_generation(list, generation);
	}
	if (!has_old)
		uv_timer_stop(timer);
}

/* A generation that is dropped closes at once, so that its engine does not outlast the failed reload. */
void ps_generations_switch(struct generation_list *list, bool commits)
{
	assert(list->next || !commits);
	if (commits && list->current && list->timers)
		wake(&list->current->wakeup); /* its waiting jobs move to the new rules */
	if (commits)
		list->current = list->next;
	else if (list->next)
		close_generation(list, list->next);
	list->next = NULL;
	if (!commits || !uv_is_active((uv_handle_t *)&list->sweeper)) {
		uv_update_time(&list->loop->uv);
		uv_timer_start(&list->sweeper, sweep, SWEEP_MS, SWEEP_MS);
	}
}

void ps_generations_close(struct generation_list *list)
{
	LIST_FOR_EACH (struct generation, generation, &list->all, link)
		close_generation(list, generation);
	handle_close(&list->sweeper);
}

void ps_generations_free(struct generation_list *list)
{
	LIST_FOR_EACH (struct generation, generation, &list->all, link)
		free_generation(list, generation);
}
