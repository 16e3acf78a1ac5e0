/* Submits a request to a node, follows it to its end, and records that in the history. */
#include <errno.h>
#include <string.h>

#include "penstock/protection.h"
#include "redis/store/store.h"
#include "simulation/node.h"

#define SERIAL_DIGITS 8

struct live_request {
	struct link link;
	struct generation *generation;
	struct call *call;
	struct penstock_job job;
	struct penstock_attribute attributes[3 + RULES_MAX];
	struct event end;
};

static struct penstock_decision decision_of(const struct penstock_answer *answer)
{
	return (struct penstock_decision){ answer->verdict, answer->remaining.units, answer->wait_ns,
		                           answer->retry_after_ns };
}

/* A renewed ticket keeps its serial, which is its first digits. */
/* A local room that starts without its saved state gives out the same serials again. */
static bool is_from_another_room(const struct call *call)
{
	return room_of(call)->is_local && call->brought->process->state_id != call->process->state_id;
}

static void record_place(struct call *call, const struct penstock_place *place)
{
	call->has_place = place;
	if (!place || !*place->ticket)
		return;
	const bool is_same = call->brought && !memcmp(place->ticket, call->place.ticket, SERIAL_DIGITS) &&
	                     !is_from_another_room(call);
	call->given = is_same ? call->brought : call;
	call->place = *place;
}

static void record_answer(struct live_request *request)
{
	struct call *call = request->call;
	struct worker *worker = request->generation->worker;
	const struct penstock_answer *answer = &request->job.answer;
	const uint64_t failed = store_of(worker->store)->counters.failed;
	call->answered = world_instant();
	call->by_fallback = failed != worker->failed;
	worker->failed = failed;
	call->known_nodes = penstock_redis_stats(worker->node->redis).nodes;
	call->status = answer->status;
	call->answer = decision_of(answer);
	call->queued_ns = answer->queued_ns;
	record_place(call, answer->place);
	if ((call->is_dry_run && is_admitted(call)) || (room_of(call) && !room_of(call)->is_local)) /* uncounted */
		call->by_fallback = !fault_plan_exposure(call->process->node, call->asked.ns, world.now_ns).is_healthy;
	call->named_rule = answer->rule ? (int)plan_rule_at(call->config, answer->rule->index) : -1;
	for (size_t i = 0; i < answer->outcome_count; i++) {
		const unsigned rule = plan_rule_at(call->config, answer->outcomes[i].rule->index);
		call->outcome_rules |= 1U << rule;
		call->outcomes[rule] = answer->outcomes[i].decision;
	}
}

static void end_request(void *context)
{
	struct live_request *request = context;
	struct call *call = request->call;
	if (request->job.answer.status == -EINPROGRESS) {
		penstock_cancel(&request->job);
		record_answer(request);
	} else {
		const struct penstock_request truth = { .cost.units = (uint64_t)call->true_cost,
			                                .look_only = !call->true_cost };
		if (call->result)
			penstock_report(&request->job, &(struct penstock_report){ .result = call->result });
		if (is_admitted(call) && request->job.answer.place)
			call->failure_retry_ns = request->job.answer.retry_after_ns;
		penstock_settle(&request->job, &truth);
	}
	call->ended = world_instant();
	event_clear(&request->end);
	link_remove(&request->link);
}

void generation_end_requests(struct generation *generation)
{
	while (!list_is_empty(&generation->requests))
		end_request(LIST_FIRST(struct live_request, &generation->requests, link));
}

static void take_to_newest_generation(struct live_request *request, struct worker *worker)
{
	request->generation = LIST_LAST(struct generation, &worker->generations, link);
	request->call->config = request->generation->config;
	list_append(&request->generation->requests, &request->link);
}

static void on_done(struct penstock_job *job)
{
	struct live_request *request = job->context;
	if (job->answer.status == -ESTALE) {
		request->call->met_reload = true;
		link_remove(&request->link);
		take_to_newest_generation(request, request->generation->worker);
		if (penstock_resubmit(request->generation->caller, job))
			return;
	}
	record_answer(request);
	if (room_of(request->call))
		visitor_schedule_return(request->call);
	if (!is_admitted(request->call) || world_chance(20))
		end_request(request);
	else
		event_set(&request->end, world.now_ns + world_random(0, world_chance(10) ? 2 * SECOND : 100 * MS),
		          end_request, request);
}

static void dispatch(void *context)
{
	struct generation *generation = context;
	if (world.now_ns < generation->worker->node->stalled_until_ns) {
		event_set(&generation->dispatch, generation->worker->node->stalled_until_ns, dispatch, generation);
		return;
	}
	const int64_t next_ns = penstock_caller_dispatch(generation->caller);
	if (next_ns != INT64_MAX && !generation->dispatch.is_set)
		event_set(&generation->dispatch, world.host->booted_ns + next_ns, dispatch, generation);
}

void generation_wake(void *generation)
{
	event_set(&((struct generation *)generation)->dispatch, world.now_ns, dispatch, generation);
}

void request_begin(struct worker *worker, struct call *call)
{
	static const char *const rule_names[RULES_MAX] = { "r0", "r1", "r2", "r3", "r4" };
	struct live_request *request = world_memory(sizeof *request);
	*request = (struct live_request){ .call = call,
		                          .attributes = {
		                                  { penstock_text("user"),
		                                    penstock_text(key_value(BY_USER, call->keys[BY_USER])) },
		                                  { penstock_text("item"),
		                                    penstock_text(key_value(BY_ITEM, call->keys[BY_ITEM])) },
		                                  { penstock_text(PENSTOCK_TICKET), penstock_text(call->place.ticket) },
		                          } };
	size_t count = 3;
	for (unsigned rule = 0; rule < plan.rule_count; rule++)
		if (call->rules >> rule & 1)
			request->attributes[count++] = (struct penstock_attribute){ penstock_text(rule_names[rule]),
				                                                    penstock_text("covered") };

	world.host = worker->node->host;
	take_to_newest_generation(request, worker);
	request->job = (struct penstock_job){
		.request = { request->attributes, count, .cost.units = (uint64_t)call->cost, .look_only = !call->cost,
		             .rehearse = call->is_dry_run, .queues = room_of(call), .waits = plan.has_backend,
		             .follows_reloads = plan.has_backend },
		.done = on_done,
		.context = request,
	};
	call->process = worker->node->process;
	call->asked = world_instant();
	call->was_pending = penstock_submit(request->generation->caller, &(struct penstock_job *){ &request->job }, 1);
	if (!call->was_pending)
		on_done(&request->job);
	else if (plan.has_backend && !call->is_last && world_chance(25))
		event_set(&request->end, world.now_ns + world_random(0, world_chance(20) ? 5 * MS : SECOND),
		          end_request, request);
	else if (!call->is_last && world_chance(plan.refund_percent / 3))
		event_set(&request->end, world.now_ns + world_random(0, 2 * fault_plan.latency_ns), end_request,
		          request);
}
