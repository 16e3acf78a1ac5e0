/* A request's stay on a node, as it goes into the history. */
#include <errno.h>
#include <string.h>

#include "penstock/protection.h"
#include "redis/store/store.h"
#include "simulation/node.h"

#define SERIAL_DIGITS 8

struct visit {
	struct chain chain;
	struct desk *desk;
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

/* A ticket that is renewed starts as it did. */
static void note_place(struct call *call, const struct penstock_place *place)
{
	call->has_place = place;
	if (!place || !*place->ticket)
		return;
	call->given = call->brought && !memcmp(place->ticket, call->place.ticket, SERIAL_DIGITS) ? call->brought : call;
	call->place = *place;
}

static void note_answer(struct visit *visit)
{
	struct call *call = visit->call;
	struct worker *worker = visit->desk->worker;
	const struct penstock_answer *answer = &visit->job.answer;
	const uint64_t failed = store_of(worker->store)->counters.failed;
	call->answered = world_instant();
	call->by_fallback = failed != worker->failed;
	worker->failed = failed;
	call->known_nodes = penstock_redis_stats(worker->node->redis).nodes;
	call->status = answer->status;
	call->answer = decision_of(answer);
	call->queued_ns = answer->queued_ns;
	note_place(call, answer->place);
	if ((call->is_rehearsal && is_admitted(call)) || (room_of(call) && !room_of(call)->is_local)) /* uncounted */
		call->by_fallback = !weather_outlook(call->process->node, call->asked.ns, world.now_ns).is_calm;
	call->named_rule = answer->rule ? (int)plan_rule_at(call->edition, answer->rule->index) : -1;
	for (size_t i = 0; i < answer->outcome_count; i++) {
		const unsigned rule = plan_rule_at(call->edition, answer->outcomes[i].rule->index);
		call->judges |= 1U << rule;
		call->outcomes[rule] = answer->outcomes[i].decision;
	}
}

static void end_visit(void *context)
{
	struct visit *visit = context;
	struct call *call = visit->call;
	if (visit->job.answer.status == -EINPROGRESS) {
		penstock_cancel(&visit->job);
		note_answer(visit);
	} else {
		const struct penstock_request truth = { .cost.units = (uint64_t)call->true_cost,
			                                .look_only = !call->true_cost };
		if (call->result)
			penstock_report(&visit->job, &(struct penstock_report){ .result = call->result });
		penstock_settle(&visit->job, &truth);
	}
	call->ended = world_instant();
	event_clear(&visit->end);
	chain_remove(&visit->desk->visits, &visit->chain);
}

void desk_end_visits(struct desk *desk)
{
	while (desk->visits.first)
		end_visit(CONTAINER_OF(desk->visits.first, struct visit, chain));
}

static void take_to_newest_desk(struct visit *visit, struct worker *worker)
{
	visit->desk = CONTAINER_OF(worker->desks.last, struct desk, chain);
	visit->call->edition = visit->desk->edition;
	chain_append(&visit->desk->visits, &visit->chain);
}

static void on_done(struct penstock_job *job)
{
	struct visit *visit = job->context;
	if (job->answer.status == -ESTALE) {
		visit->call->met_reload = true;
		chain_remove(&visit->desk->visits, &visit->chain);
		take_to_newest_desk(visit, visit->desk->worker);
		if (penstock_resubmit(visit->desk->caller, job))
			return;
	}
	note_answer(visit);
	if (room_of(visit->call))
		visitor_goes_on(visit->call);
	if (!is_admitted(visit->call) || world_chance(20))
		end_visit(visit);
	else
		event_set(&visit->end, world.now_ns + world_random(0, world_chance(10) ? 2 * SECOND : 100 * MS),
		          end_visit, visit);
}

static void dispatch(void *context)
{
	struct desk *desk = context;
	if (world.now_ns < desk->worker->node->stalled_until_ns) {
		event_set(&desk->dispatch, desk->worker->node->stalled_until_ns, dispatch, desk);
		return;
	}
	const int64_t next_ns = penstock_caller_dispatch(desk->caller);
	if (next_ns != INT64_MAX && !desk->dispatch.is_set)
		event_set(&desk->dispatch, world.host->booted_ns + next_ns, dispatch, desk);
}

void desk_wake(void *desk)
{
	event_set(&((struct desk *)desk)->dispatch, world.now_ns, dispatch, desk);
}

void visit_begin(struct worker *worker, struct call *call)
{
	static const char *const rule_names[RULES_MAX] = { "r0", "r1", "r2", "r3", "r4" };
	struct visit *visit = world_memory(sizeof *visit);
	*visit = (struct visit){ .call = call,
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
			visit->attributes[count++] = (struct penstock_attribute){ penstock_text(rule_names[rule]),
				                                                  penstock_text("covered") };

	world.host = worker->node->host;
	take_to_newest_desk(visit, worker);
	visit->job = (struct penstock_job){
		.request = { visit->attributes, count, .cost.units = (uint64_t)call->cost, .look_only = !call->cost,
		             .rehearse = call->is_rehearsal, .queues = room_of(call), .waits = plan.has_backend,
		             .follows_reloads = plan.has_backend },
		.done = on_done,
		.context = visit,
	};
	call->process = worker->node->process;
	call->asked = world_instant();
	call->was_pending = penstock_submit(visit->desk->caller, &(struct penstock_job *){ &visit->job }, 1);
	if (!call->was_pending)
		on_done(&visit->job);
	else if (plan.has_backend && !call->is_last && world_chance(25))
		event_set(&visit->end, world.now_ns + world_random(0, world_chance(20) ? 5 * MS : SECOND), end_visit,
		          visit);
	else if (world_chance(plan.refund_percent / 3))
		event_set(&visit->end, world.now_ns + world_random(0, 2 * weather.latency_ns), end_visit, visit);
}
