#include "node/generation.h"

#include <stdlib.h>

#define SWEEP_MS 100

void generation_list_init(struct generation_list *generations)
{
	list_init(&generations->generations);
	uv_timer_init(&generations->loop->uv, &generations->sweeper);
}

static bool open_tenure(struct generation_list *generations, struct generation *generation)
{
	const struct server_settings *settings = &generation->config->settings;
	struct jwt *jwt = generations->has_api ? settings->jwt : NULL;
	generation->service =
	        (struct service_context){ &settings->service, generation->caller, &generation->users, settings->cors,
		                          jwt ? jwt_verifier_new(jwt, &generations->loop->uv) : NULL };
	return !jwt || generation->service.verifier;
}

int generation_list_prepare(struct generation_list *generations, struct config *config, struct penstock_engine *engine)
{
	struct generation *generation = calloc(1, sizeof(*generation));
	if (!generation)
		return UV_ENOMEM;
	int error = penstock_caller_new(engine, generations->store, &generation->caller);
	if (error) {
		free(generation);
		return error;
	}
	config->generations++;
	generation->config = config;
	list_append(&generations->generations, &generation->link);
	generations->next = generation;
	if (generations->timers && (error = dispatcher_open(&generation->dispatcher, &generations->loop->uv,
	                                                    generations->timers, generation->caller)))
		return error;
	if (!open_tenure(generations, generation))
		return UV_ENOMEM;
	generation->has_gateway = generations->front;
	return !generation->has_gateway || gateway_open(&generation->gateway, &config->gateway, generations->front,
	                                                generations->loop, generations->timers, generation->caller)
	               ? 0
	               : UV_ENOMEM;
}

static void close_generation(struct generation *generation)
{
	if (!generation->caller)
		return;
	if (generation->has_gateway)
		gateway_close(&generation->gateway);
	dispatcher_close(&generation->dispatcher);
	jwt_verifier_close(generation->service.verifier);
	penstock_caller_free(generation->caller);
	generation->caller = NULL;
}

/* At least one turn of the loop after it was closed. */
static void free_generation(struct generation *generation)
{
	link_remove(&generation->link);
	gateway_free(&generation->gateway);
	generation->config->generations--;
	free(generation);
}

static void sweep(uv_timer_t *timer)
{
	struct generation_list *generations = CONTAINER_OF(timer, struct generation_list, sweeper);
	size_t left = 0;
	for (struct link *link = generations->generations.next, *next; link != &generations->generations; link = next) {
		struct generation *generation = CONTAINER_OF(link, struct generation, link);
		next = link->next;
		left += generation != generations->current;
		if (!generation->caller) {
			free_generation(generation);
		} else if (generation != generations->current) {
			if (generation->has_gateway)
				gateway_hand_over_streams(&generation->gateway);
			if (!generation->users && !penstock_caller_jobs(generation->caller))
				close_generation(generation);
		}
	}
	if (!left)
		uv_timer_stop(timer);
}

/* A shift that is dropped closes at once, so that its engine does not outlast the attempt. */
void generation_list_switch(struct generation_list *generations, bool goes_ahead)
{
	if (goes_ahead && generations->current)
		dispatcher_wake(&generations->current->dispatcher); /* its waiting jobs move to the new rules */
	if (goes_ahead)
		generations->current = generations->next;
	else if (generations->next)
		close_generation(generations->next);
	generations->next = NULL;
	if (!goes_ahead || !uv_is_active((uv_handle_t *)&generations->sweeper)) {
		uv_update_time(&generations->loop->uv);
		uv_timer_start(&generations->sweeper, sweep, SWEEP_MS, SWEEP_MS);
	}
}

void generation_list_close(struct generation_list *generations)
{
	for (struct link *link = generations->generations.next; link != &generations->generations; link = link->next)
		close_generation(CONTAINER_OF(link, struct generation, link));
	uv_close((uv_handle_t *)&generations->sweeper, NULL);
}

void generation_list_free(struct generation_list *generations)
{
	for (struct link *link = generations->generations.next, *next; link != &generations->generations; link = next) {
		next = link->next;
		free_generation(CONTAINER_OF(link, struct generation, link));
	}
}
