#include "server/shift.h"

#include <stdlib.h>

#define SWEEP_MS 100

void roster_init(struct roster *roster)
{
	list_init(&roster->shifts);
	uv_timer_init(&roster->loop->uv, &roster->sweeper);
}

static bool open_tenure(struct roster *roster, struct shift *shift)
{
	const struct server_settings *settings = &shift->edition->settings;
	struct jwt *jwt = roster->has_api ? settings->jwt : NULL;
	shift->tenure = (struct tenure){ &settings->service, shift->caller, &shift->users, settings->cors,
		                         jwt ? jwt_verifier_new(jwt, &roster->loop->uv) : NULL };
	return !jwt || shift->tenure.verifier;
}

int roster_prepare(struct roster *roster, struct edition *edition, struct penstock_engine *engine)
{
	struct shift *shift = calloc(1, sizeof(*shift));
	if (!shift)
		return UV_ENOMEM;
	int error = penstock_caller_new(engine, roster->store, &shift->caller);
	if (error) {
		free(shift);
		return error;
	}
	edition->shifts++;
	shift->edition = edition;
	list_append(&roster->shifts, &shift->link);
	roster->next = shift;
	if (roster->alarms &&
	    (error = dispatcher_open(&shift->dispatcher, &roster->loop->uv, roster->alarms, shift->caller)))
		return error;
	if (!open_tenure(roster, shift))
		return UV_ENOMEM;
	shift->has_gateway = roster->front;
	return !shift->has_gateway || gateway_open(&shift->gateway, &edition->gateway, roster->front, roster->loop,
	                                           roster->alarms, shift->caller)
	               ? 0
	               : UV_ENOMEM;
}

static void close_shift(struct shift *shift)
{
	if (!shift->caller)
		return;
	if (shift->has_gateway)
		gateway_close(&shift->gateway);
	dispatcher_close(&shift->dispatcher);
	jwt_verifier_close(shift->tenure.verifier);
	penstock_caller_free(shift->caller);
	shift->caller = NULL;
}

/* At least one turn of the loop after it was closed. */
static void free_shift(struct shift *shift)
{
	link_remove(&shift->link);
	gateway_free(&shift->gateway);
	shift->edition->shifts--;
	free(shift);
}

static void sweep(uv_timer_t *timer)
{
	struct roster *roster = CONTAINER_OF(timer, struct roster, sweeper);
	size_t left = 0;
	for (struct link *link = roster->shifts.next, *next; link != &roster->shifts; link = next) {
		struct shift *shift = CONTAINER_OF(link, struct shift, link);
		next = link->next;
		left += shift != roster->current;
		if (!shift->caller) {
			free_shift(shift);
		} else if (shift != roster->current) {
			if (shift->has_gateway)
				gateway_pass_on_streams(&shift->gateway);
			if (!shift->users && !penstock_caller_jobs(shift->caller))
				close_shift(shift);
		}
	}
	if (!left)
		uv_timer_stop(timer);
}

/* A shift that is dropped closes at once, so that its engine does not outlast the attempt. */
void roster_switch(struct roster *roster, bool goes_ahead)
{
	if (goes_ahead && roster->current)
		dispatcher_wake(&roster->current->dispatcher); /* its waiting jobs move to the new rules */
	if (goes_ahead)
		roster->current = roster->next;
	else if (roster->next)
		close_shift(roster->next);
	roster->next = NULL;
	if (!goes_ahead || !uv_is_active((uv_handle_t *)&roster->sweeper)) {
		uv_update_time(&roster->loop->uv);
		uv_timer_start(&roster->sweeper, sweep, SWEEP_MS, SWEEP_MS);
	}
}

void roster_close(struct roster *roster)
{
	for (struct link *link = roster->shifts.next; link != &roster->shifts; link = link->next)
		close_shift(CONTAINER_OF(link, struct shift, link));
	uv_close((uv_handle_t *)&roster->sweeper, NULL);
}

void roster_free(struct roster *roster)
{
	for (struct link *link = roster->shifts.next, *next; link != &roster->shifts; link = next) {
		next = link->next;
		free_shift(CONTAINER_OF(link, struct shift, link));
	}
}
