/* Waiting rooms. Nobody gets in before the opening, or takes what an earlier visitor is waiting for, with a used-up
 * ticket or any other. Nobody is kept waiting if the limit has room. Order is checked until a fault first reaches
 * the room. */
#include "simulation/check/account.h"

#define UPDATE_DELAY_NS (300 * MS) /* for a shared room's updates to reach the other nodes */
#define LEAST_TIMEOUT_NS (1400 * MS)
#define MOST_TIMEOUT_NS (2600 * MS)
#define USES 4                  /* of one ticket */
#define HEALTHY_NS (2 * SECOND) /* after a success, in which the line waits for nobody who fails */
#define FIRST_FAILURE_RETRY_NS (2 * SECOND)

/* What is known of a ticket when some call is decided. */
struct ticket {
	bool is_seen, has_returned, may_be_spent;
	bool has_left; /* it was admitted, and has not been told to wait since */
	unsigned uses;
	int64_t waits_until_ns, gone_after_ns, told_to_wait_ns;
};

static struct ticket tickets[CALLS_MAX];

static struct ticket *ticket_of(const struct call *first)
{
	return &tickets[first - history.calls];
}

static int64_t latest_drop_out(int64_t told_ns, int64_t retry_ns)
{
	return told_ns + retry_ns + retry_ns / 10 + MOST_TIMEOUT_NS;
}

static void record_waiting(const struct call *request, const struct call *call, int64_t update_delay_ns)
{
	struct ticket *ticket = ticket_of(request->given);
	const int64_t until_ns = request->asked.ns + request->answer.retry_after_ns + LEAST_TIMEOUT_NS;
	const bool is_known = request->answered.ns + update_delay_ns < call->asked.ns;
	const bool is_return = is_known && request->given != request;
	ticket->waits_until_ns = is_return || !ticket->is_seen ? until_ns : lesser(ticket->waits_until_ns, until_ns);
	ticket->gone_after_ns =
	        greater(ticket->gone_after_ns, latest_drop_out(request->answered.ns, request->answer.retry_after_ns));
	ticket->has_returned |= is_return;
	ticket->is_seen = true;
	ticket->has_left = false;
	ticket->told_to_wait_ns = greater(ticket->told_to_wait_ns, request->answered.ns);
}

static void record_admission(const struct call *request)
{
	struct ticket *ticket = ticket_of(request->brought);
	ticket->has_left = ticket->told_to_wait_ns < request->asked.ns;
	ticket->uses++;
}

/* A node goes by the successes that it has seen itself, for any key. */
static bool follows_success(const struct call *failed, unsigned rule)
{
	for (const struct call *other = history.calls;
	     other < history.calls + history.call_count && is_before(other->asked, failed->ended); other++)
		if (other->process == failed->process && covers(other, rule) && is_admitted(other) &&
		    other->result == PENSTOCK_SUCCESS && is_before(other->ended, failed->ended) &&
		    failed->ended.ns - other->ended.ns <= HEALTHY_NS)
			return true;
	return false;
}

/* While nothing succeeds, the line waits for a visitor who has failed. Only a visitor's first request reports a result
 * here, so the ticket is the one that it was given as it was admitted. Other nodes hear of the wait only with this
 * node's next call to Redis. */
static void record_failure(const struct call *request, const struct call *call, unsigned rule)
{
	const int64_t gone_after_ns = latest_drop_out(request->ended.ns, request->failure_retry_ns);
	if (gone_after_ns <= call->asked.ns || follows_success(request, rule))
		return;
	*ticket_of(request) = (struct ticket){
		.is_seen = true,
		.has_returned = request->process == call->process && is_before(request->ended, call->asked),
		.waits_until_ns = request->ended.ns + request->failure_retry_ns + LEAST_TIMEOUT_NS,
		.gone_after_ns = gone_after_ns,
	};
}

/* Returns: the end of the calls that may have come before this one's answer. */
static const struct call *gather_tickets(const struct call *call, unsigned rule)
{
	const int64_t update_delay_ns = plan.rules[rule].is_local ? 0 : UPDATE_DELAY_NS;
	const struct call *request = history.calls;
	for (; request < history.calls + history.call_count && is_before(request->asked, call->answered); request++) {
		*ticket_of(request) = (struct ticket){ 0 };
		if (request == call || !count_together(request, call, rule))
			continue;
		if (request->status) /* it may have left a ticket that nobody holds */
			*ticket_of(request) = (struct ticket){ .is_seen = true, .gone_after_ns = NEVER_NS };
		if (request->given)
			record_waiting(request, call, update_delay_ns);
		if (request->failure_retry_ns && is_before(request->ended, call->answered))
			record_failure(request, call, rule);
		if (request->brought && request->given != request->brought)
			ticket_of(request->brought)->may_be_spent = true;
		if (request->brought && is_admitted(request) && request->answered.ns + update_delay_ns < call->asked.ns)
			record_admission(request);
	}
	return request;
}

/* Those who came early are first, in any order. NULL stands for no ticket. */
static bool is_surely_ahead(const struct call *first, const struct call *second)
{
	if (!first || !second)
		return first;
	return !second->place.opens_in_ns && (first->place.opens_in_ns || is_before(first->answered, second->asked));
}

static int64_t count_surely_ahead(const struct call *call, unsigned rule)
{
	const struct call *end = gather_tickets(call, rule);
	const struct call *own = call->brought && ticket_of(call->brought)->uses < USES ? call->brought : NULL;
	int64_t count = 0;
	for (const struct call *first = history.calls; first < end; first++) {
		const struct ticket *ticket = ticket_of(first);
		count += ticket->has_returned && !ticket->may_be_spent && ticket->waits_until_ns > call->answered.ns &&
		         first != call->brought && is_surely_ahead(first, own);
	}
	return count;
}

static int64_t count_possibly_ahead(const struct call *call, unsigned rule)
{
	const struct call *end = gather_tickets(call, rule);
	const struct call *own = call->brought && call->given == call->brought ? call->brought : NULL;
	int64_t count = 0;
	for (const struct call *first = history.calls; first < end; first++) {
		const struct ticket *ticket = ticket_of(first);
		count += ticket->is_seen && !ticket->has_left && ticket->gone_after_ns > call->asked.ns &&
		         first != own && (first->status || !is_surely_ahead(own, first));
	}
	return count;
}

/* Its node may have learnt only after the decision that the ticket was used up. It then gives way to anyone who waits.
 */
static bool lost_race_for_ticket(const struct call *call)
{
	const struct ticket *ticket = call->brought ? ticket_of(call->brought) : NULL;
	return ticket && call->given != call->brought && ticket->may_be_spent;
}

/* A local room's visitors get more time to come back over a restart, and a crash empties its lines. */
static bool must_keep_order(const struct account *account, const struct call *call)
{
	bool is_orderly = account->clock->step_at_ns > call->answered.ns;
	if (account->planned->is_local)
		return is_orderly && call->process == &history.processes[account->state_id] &&
		       !was_short_of_memory(call->process->node, 0, call->answered.ns);
	for (unsigned node = 0; node < plan.node_count; node++)
		is_orderly &= fault_plan_exposure(node, 0, call->answered.ns).is_healthy &&
		              plan.node_clocks[node].step_at_ns > call->answered.ns;
	return is_orderly;
}

void check_room(const struct account *account, const struct call *call)
{
	const struct planned_rule *planned = account->planned;
	const struct decision_time decided = decision_time_of(call, account->rule);
	const int64_t capacity = planned->quotas->capacity * account->unit,
	              opens_ns = planned->opens_ns - account->clock->start_ns;
	if (is_admitted(call))
		promise(call->answered.ns >= opens_ns, call, account->rule, "let somebody in before its opening");
	if (call->failure_retry_ns)
		promise(call->result == PENSTOCK_FAILURE && call->failure_retry_ns == FIRST_FAILURE_RETRY_NS, call,
		        account->rule, "was wrong to tell an admitted visitor to come back then");
	if (call->status || !must_keep_order(account, call))
		return;
	if (is_admitted(call)) {
		const int64_t ahead = count_surely_ahead(call, account->rule);
		coverage.turns += ahead > 0;
		promise(account_least(account, &decided, 0) + (ahead + 1) * account->unit <= capacity, call,
		        account->rule, "gave away what %ld earlier visitors were waiting for", ahead);
	} else if (call->asked.ns > opens_ns + UPDATE_DELAY_NS &&
	           !may_be_full(account->rule, account->state_id, call->asked.ns)) {
		const int64_t ahead = count_possibly_ahead(call, account->rule);
		coverage.waits++;
		const bool is_short = account_most(account, &decided, 0) + (ahead + 1) * account->unit > capacity;
		promise(is_short || (ahead && lost_race_for_ticket(call)), call, account->rule,
		        "kept a visitor waiting, though it had enough for the %ld ahead too", ahead);
		promise(call->given, call, account->rule, "gave no ticket");
	}
}
