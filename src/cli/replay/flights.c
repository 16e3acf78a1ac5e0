#include "cli/replay/flights.h"

#include <errno.h>
#include <stdlib.h>

#include "rules/rule.h"
#include "util/arithmetic.h"

struct flight {
	struct penstock_job job;
	struct flights *flights;
	struct flight *next;
	struct heap_node end;
	uint64_t line;
	struct ending ending;
	bool is_given;
};

const struct penstock_rule *rule_needing_durations(const struct penstock_rules *rules)
{
	for (const struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++)
		if (rule->guard && (rule->guard->has_gate || rule->guard->breaker.slow_after_ns))
			return &rule->public;
	return NULL;
}

const struct penstock_rule *rule_needing_statuses(const struct penstock_rules *rules)
{
	for (const struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++)
		if (rule->guard && (rule->guard->has_refund || rule->guard->breaker.failure_count ||
		                    rule->guard->breaker.failure_ratio > 0))
			return &rule->public;
	return NULL;
}

bool rules_meet_after_a_wait(const struct penstock_rules *rules)
{
	for (const struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++)
		if (rule_can_delay(rule) && (rules->count > 1 || rule->guard))
			return true;
	return false;
}

static void recycle_if_over(struct flight *flight)
{
	if (!flight->is_given || flight->end.sequence)
		return;
	penstock_finish(&flight->job);
	flight->next = flight->flights->spares;
	flight->flights->spares = flight;
}

static void on_decided(struct penstock_job *job)
{
	struct flight *flight = job->context;
	if (job->answer.holds)
		ps_heap_set(&flight->flights->ends, &flight->end,
		            earlier(job->answer.due_ns + earlier(flight->ending.duration_ns, PENSTOCK_PERIOD_MAX),
		                    PENSTOCK_TIME_MAX));
}

static void end(struct flight *flight)
{
	const struct ending *ending = &flight->ending;
	penstock_report(&flight->job,
	                &(struct penstock_report){
	                        .result = ending->status || ending->was_refused ? PENSTOCK_NO_RESULT : PENSTOCK_SUCCESS,
	                        .status = ending->was_refused ? 0 : ending->status,
	                        .has_time = true,
	                        .unix_ns = flight->end.due_ns,
	                });
	penstock_release(&flight->job);
	recycle_if_over(flight);
}

static void give_answers(struct flights *flights)
{
	for (struct flight *flight; (flight = flights->oldest) && flight->job.answer.status != -EINPROGRESS;) {
		struct penstock_answer answer = flight->job.answer;
		answer.wait_ns += answer.queued_ns;
		flights->answered(flights->context, flight->line, flight->job.request.unix_ns, &answer);
		flights->oldest = flight->next;
		flight->is_given = true;
		recycle_if_over(flight);
	}
}

/* A permit that comes back just as a waiter's time is up still goes to that waiter. */
static void run_until(struct flights *flights, int64_t until_ns)
{
	for (;;) {
		const int64_t turn_ns = flights->oldest ? flights->next_turn_ns : INT64_MAX;
		const int64_t now_ns = earlier(turn_ns, heap_next_ns(&flights->ends));
		if (now_ns > until_ns)
			return;
		for (struct heap_node *due; (due = heap_pop_due(&flights->ends, now_ns));)
			end(CONTAINER_OF(due, struct flight, end));
		flights->next_turn_ns = penstock_caller_dispatch_at(flights->caller, now_ns);
		give_answers(flights);
	}
}

bool flights_add(struct flights *flights, const struct penstock_request *request, uint64_t line, struct ending ending)
{
	run_until(flights, request->unix_ns);
	struct flight *flight = flights->spares ? flights->spares : malloc(sizeof *flight);
	if (!flight)
		return false;
	if (flight == flights->spares)
		flights->spares = flight->next;
	*flight = (struct flight){ .job = { .request = *request, .done = on_decided, .context = flight },
		                   .flights = flights,
		                   .line = line,
		                   .ending = ending };
	*(flights->oldest ? &flights->newest->next : &flights->oldest) = flight;
	flights->newest = flight;

	struct penstock_job *job = &flight->job;
	job->request.waits = true;
	if (!penstock_submit(flights->caller, &job, 1))
		on_decided(job);
	flights->next_turn_ns = request->unix_ns;
	give_answers(flights);
	return true;
}

void flights_land(struct flights *flights)
{
	run_until(flights, INT64_MAX - 1);
	while (flights->spares) {
		struct flight *flight = flights->spares;
		flights->spares = flight->next;
		free(flight);
	}
}
