#include "cli/replay/in_flight.h"

#include <errno.h>
#include <stdlib.h>

#include "rules/config/rule.h"
#include "util/arithmetic.h"

struct in_flight_request {
	struct penstock_job job;
	struct in_flight *in_flight;
	struct link link;
	struct heap_node end;
	uint64_t line;
	struct recorded_result recorded;
	bool is_answered;
};

bool rules_recheck_after_wait(const struct penstock_rules *rules)
{
	for (const struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++)
		if (rule_can_delay(rule) && (rules->count > 1 || rule->guard))
			return true;
	return false;
}

static void recycle_if_over(struct in_flight_request *tracked)
{
	if (!tracked->is_answered || tracked->end.sequence)
		return;
	penstock_finish(&tracked->job);
	list_append(&tracked->in_flight->spares, &tracked->link);
}

static void on_decided(struct penstock_job *job)
{
	struct in_flight_request *tracked = job->context;
	if (job->answer.holds)
		ps_heap_set(&tracked->in_flight->ends, &tracked->end,
		            earlier(job->answer.due_ns + earlier(tracked->recorded.duration_ns, PENSTOCK_PERIOD_MAX),
		                    PENSTOCK_TIME_MAX));
}

static void end_request(struct in_flight_request *tracked)
{
	const struct recorded_result *recorded = &tracked->recorded;
	penstock_report(&tracked->job, &(struct penstock_report){
	                                       .result = recorded->status || recorded->was_refused ? PENSTOCK_NO_RESULT
	                                                                                           : PENSTOCK_SUCCESS,
	                                       .status = recorded->was_refused ? 0 : recorded->status,
	                                       .has_time = true,
	                                       .unix_ns = tracked->end.due_ns,
	                               });
	penstock_release(&tracked->job);
	recycle_if_over(tracked);
}

static void deliver_answers(struct in_flight *in_flight)
{
	for (struct in_flight_request *tracked;
	     (tracked = LIST_FIRST(struct in_flight_request, &in_flight->unanswered, link)) &&
	     tracked->job.answer.status != -EINPROGRESS;) {
		struct penstock_answer answer = tracked->job.answer;
		answer.wait_ns += answer.queued_ns;
		in_flight->answered(in_flight->context, tracked->line, tracked->job.request.unix_ns, &answer);
		link_remove(&tracked->link);
		tracked->is_answered = true;
		recycle_if_over(tracked);
	}
}

/* A permit that comes back just as a waiter's time is up still goes to that waiter. */
static void run_until(struct in_flight *in_flight, int64_t until_ns)
{
	for (;;) {
		const int64_t dispatch_ns =
		        list_is_empty(&in_flight->unanswered) ? INT64_MAX : in_flight->next_dispatch_ns;
		const int64_t now_ns = earlier(dispatch_ns, heap_next_ns(&in_flight->ends));
		if (now_ns > until_ns)
			return;
		for (struct heap_node *due; (due = heap_pop_due(&in_flight->ends, now_ns));)
			end_request(CONTAINER_OF(due, struct in_flight_request, end));
		in_flight->next_dispatch_ns = penstock_caller_dispatch_at(in_flight->caller, now_ns);
		deliver_answers(in_flight);
	}
}

void in_flight_init(struct in_flight *in_flight, in_flight_callback *answered, void *context)
{
	*in_flight = (struct in_flight){ .answered = answered, .context = context };
	list_init(&in_flight->unanswered);
	list_init(&in_flight->spares);
}

bool in_flight_add(struct in_flight *in_flight, const struct penstock_request *request, uint64_t line,
                   struct recorded_result recorded)
{
	run_until(in_flight, request->unix_ns);
	struct in_flight_request *tracked = LIST_LAST(struct in_flight_request, &in_flight->spares, link);
	if (tracked)
		link_remove(&tracked->link);
	else if (!(tracked = malloc(sizeof *tracked)))
		return false;
	*tracked = (struct in_flight_request){ .job = { .request = *request, .done = on_decided, .context = tracked },
		                               .in_flight = in_flight,
		                               .line = line,
		                               .recorded = recorded };
	list_append(&in_flight->unanswered, &tracked->link);

	struct penstock_job *job = &tracked->job;
	job->request.waits = true;
	if (!penstock_submit(in_flight->caller, &job, 1))
		on_decided(job);
	in_flight->next_dispatch_ns = request->unix_ns;
	deliver_answers(in_flight);
	return true;
}

void in_flight_drain(struct in_flight *in_flight)
{
	run_until(in_flight, INT64_MAX - 1);
	while (!list_is_empty(&in_flight->spares))
		free(LIST_POP(struct in_flight_request, &in_flight->spares, link));
}
