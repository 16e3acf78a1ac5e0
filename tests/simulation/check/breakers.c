/* Each process's breaker must answer as a plain model does, which gets the same calls and results in the same order.
 * A reload keeps its state, and a restart closes it. */
#include <stdlib.h>

#include "simulation/check/check.h"

#define WINDOW_CALLS_MAX 16

struct model {
	const struct planned_breaker *planned;
	enum penstock_breaker_state state;
	unsigned epoch;
	int64_t open_until_ns, results, trials_passed;
	bool failed[WINDOW_CALLS_MAX];
	const struct call *trials[WINDOW_CALLS_MAX];
	size_t trial_count;
};

/* A call enters the breaker, or ends. */
struct breaker_event {
	struct instant at;
	const struct call *call;
	bool is_end;
};

static void become(struct model *model, enum penstock_breaker_state state, int64_t ns)
{
	*model = (struct model){ model->planned, state, model->epoch + 1,
		                 .open_until_ns = ns + model->planned->open_for_ns };
}

static void pass_time(struct model *model, int64_t ns)
{
	const int64_t deadline_ns =
	        model->trial_count ? (*model->trials)->asked.ns + model->planned->probe_timeout_ns : ns;
	if (ns > deadline_ns)
		become(model, PENSTOCK_OPEN, deadline_ns);
	if (model->state == PENSTOCK_OPEN && ns >= model->open_until_ns)
		become(model, PENSTOCK_HALF_OPEN, ns);
}

/* Returns: the epoch that admits the call, or 0. */
static unsigned on_call(struct model *model, const struct call *call, unsigned rule)
{
	const bool is_trial = model->state == PENSTOCK_HALF_OPEN &&
	                      model->trials_passed + (int64_t)model->trial_count < model->planned->probes;
	const bool allows = model->state == PENSTOCK_CLOSED || is_trial;
	const struct penstock_decision *given = &call->outcomes[rule];
	coverage.breaker_refusals += !allows;
	coverage.trials += is_trial;
	if (has_outcome(call, rule))
		promise(given->verdict == (allows ? PENSTOCK_ALLOW : PENSTOCK_UNAVAILABLE), call, rule,
		        "is %s, with %zu trials out",
		        model->state == PENSTOCK_CLOSED ? "closed"
		        : model->state == PENSTOCK_OPEN ? "open"
		                                        : "half-open",
		        model->trial_count);
	if (has_outcome(call, rule) && model->state == PENSTOCK_OPEN)
		promise(given->retry_after_ns == model->open_until_ns - call->asked.ns, call, rule,
		        "is open until %ld ns", model->open_until_ns);
	if (is_trial && would_charge(call))
		model->trials[model->trial_count++] = call;
	return allows && would_charge(call) ? model->epoch : 0;
}

static void on_trial_end(struct model *model, const struct call *call, enum penstock_result result, int64_t ns)
{
	size_t kept = 0;
	for (size_t i = 0; i < model->trial_count; i++)
		if (model->trials[i] != call)
			model->trials[kept++] = model->trials[i];
	model->trial_count = kept;
	if (result == PENSTOCK_FAILURE)
		become(model, PENSTOCK_OPEN, ns);
	else if (result == PENSTOCK_SUCCESS && ++model->trials_passed == model->planned->probes)
		become(model, PENSTOCK_CLOSED, ns);
}

static void on_result(struct model *model, bool has_failed, int64_t ns)
{
	const struct planned_breaker *planned = model->planned;
	model->failed[model->results++ % planned->window_calls] = has_failed;
	const int64_t calls = lesser(model->results, planned->window_calls);
	int64_t failures = 0;
	for (int64_t i = 0; i < calls; i++)
		failures += model->failed[i];
	if (calls >= planned->min_calls && 100 * failures >= planned->failure_percent * calls)
		become(model, PENSTOCK_OPEN, ns);
}

static int compare_events(const void *first, const void *second)
{
	const struct instant one = ((const struct breaker_event *)first)->at,
	                     other = ((const struct breaker_event *)second)->at;
	return is_before(other, one) - is_before(one, other);
}

static void check_process(const struct process *process, unsigned rule)
{
	static struct breaker_event events[2 * CALLS_MAX];
	static unsigned epochs[CALLS_MAX];
	size_t count = 0;
	for (const struct call *call = history.calls; call < history.calls + history.call_count; call++) {
		if (call->process != process || !covers(call, rule))
			continue;
		events[count++] = (struct breaker_event){ call->asked, call, false };
		events[count++] =
		        (struct breaker_event){ is_admitted(call) ? call->ended : call->answered, call, true };
	}
	qsort(events, count, sizeof *events, compare_events);
	struct model model = { &plan.rules[rule].breaker, PENSTOCK_CLOSED, .epoch = 1 };
	for (const struct breaker_event *next = events; next < events + count; next++) {
		const enum penstock_result result = is_admitted(next->call) ? next->call->result : PENSTOCK_NO_RESULT;
		unsigned *epoch = &epochs[next->call - history.calls];
		pass_time(&model, next->at.ns);
		if (!next->is_end)
			*epoch = on_call(&model, next->call, rule);
		else if (*epoch == model.epoch && model.state == PENSTOCK_HALF_OPEN)
			on_trial_end(&model, next->call, result, next->at.ns);
		else if (*epoch == model.epoch && result)
			on_result(&model, result == PENSTOCK_FAILURE, next->at.ns);
	}
}

void check_breaker(unsigned rule)
{
	for (size_t i = 0; i < history.process_count; i++)
		check_process(&history.processes[i], rule);
}
