#include "rules/decision/follow_up.h"

static void end_follow_up(struct follow_up *follow_up, bool is_answered)
{
	if (follow_up->has_ended)
		*follow_up->has_ended = true;
	link_remove(&follow_up->link);
	follow_up->caller->open_jobs--;
	follow_up->end(follow_up, is_answered);
}

static void on_answer(struct penstock_store_call *call)
{
	end_follow_up(CONTAINER_OF(call, struct follow_up, call), true);
}

void ps_follow_up_submit(const struct evaluation *eval, struct follow_up *follow_up,
                         struct penstock_store_charge *charges, size_t count)
{
	struct penstock_caller *caller = follow_up->caller = eval->caller;
	struct penstock_store *store = caller->store;
	const bool blocks = eval->has_blocked && !caller->done_depth;
	bool has_ended = false;
	for (struct penstock_store_charge *charge = charges; charge < charges + count; charge++)
		charge->unasked = charge->is_estimate = charge->is_new_key = false;
	if (charges->own_limit) { /* it ends with the job, as does its calendar */
		follow_up->own_limit = *charges->own_limit;
		follow_up->own_limit.calendar = charges->rule->limits[charges->limit_index].calendar;
		charges->own_limit = &follow_up->own_limit;
	}
	follow_up->call = (struct penstock_store_call){ charges, count, .done = on_answer, .blocks = blocks };
	follow_up->has_ended = blocks ? &has_ended : NULL;
	list_append(&caller->follow_ups, &follow_up->link);
	caller->open_jobs++;
	if (store->methods->submit(store, &follow_up->call))
		end_follow_up(follow_up, true);
	while (blocks && !has_ended)
		store->methods->wait(store, &follow_up->call);
}

void ps_follow_up_cancel(struct follow_up *follow_up)
{
	struct penstock_store *store = follow_up->caller->store;
	store->methods->cancel(store, &follow_up->call);
	end_follow_up(follow_up, false);
}

void ps_follow_ups_cancel(struct penstock_caller *caller)
{
	LIST_FOR_EACH (struct follow_up, follow_up, &caller->follow_ups, link)
		ps_follow_up_cancel(follow_up);
}
