#include "node/generation.h"

#include <stdlib.h>

#define SWEEP_MS 100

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
	if (list->timers)
		code = ps_dispatcher_open(&generation->dispatcher, &list->loop->uv, list->timers, generation->caller);
	return code || !list->hooks || list->hooks->open(list, generation) ? code : UV_ENOMEM;
}

static void close_generation(const struct generation_list *list, struct generation *generation)
{
	if (!generation->caller)
		return;
	if (list->hooks)
		list->hooks->close(generation);
	ps_dispatcher_close(&generation->dispatcher);
	penstock_caller_free(generation->caller);
	generation->caller = NULL;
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
	if (commits && list->current)
		ps_dispatcher_wake(&list->current->dispatcher); /* its waiting jobs move to the new rules */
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
	uv_close((uv_handle_t *)&list->sweeper, NULL);
}

void ps_generations_free(struct generation_list *list)
{
	LIST_FOR_EACH (struct generation, generation, &list->all, link)
		free_generation(list, generation);
}
