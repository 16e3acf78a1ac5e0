/* A request is concluded once each of its takes is answered, has failed or is overdue. Redis may then have charged what
 * was refused, or not charged what was admitted; as each take's fate becomes known, the difference is made good. */
#include <stdlib.h>

#include "redis/store/store.h"
#include "util/clock.h"

#define SPARE_REQUESTS_MAX 8192

struct request *ps_request_new(struct redis_store *store, struct penstock_store_call *call)
{
	struct chain *spare = store->spare_requests.last;
	struct request *request = spare ? CONTAINER_OF(spare, struct request, chain) : NULL;
	if (spare)
		chain_remove(&store->spare_requests, spare);
	const size_t room = request ? greatest(request->room, call->count) : call->count;
	if (!request || room > request->room) {
		free(request);
		if (!(request = malloc(sizeof *request + room * sizeof *request->takes)))
			return NULL;
	}
	*request = (struct request){ .call = call, .count = call->count, .room = room };
	return call->pending = request;
}

static void release_if_over(struct redis_store *store, struct request *request)
{
	if (request->call || request->unresolved)
		return;
	if (store->spare_requests.count < SPARE_REQUESTS_MAX)
		chain_append(&store->spare_requests, &request->chain);
	else
		free(request);
}

static bool is_resolved(const struct take *take)
{
	return take->fate > FATE_SENT;
}

/* A primary that took over without the charge would give back those of others in its place. */
static void give_back(struct redis_store *store, const struct take *take)
{
	if (take->unconfirmed && !take->primary)
		return;
	struct adjustment *refund = ps_store_adjust(store, ACTION_REFUND, &take->target, take->cost, &take->mark);
	if (refund && take->unconfirmed)
		refund->only_primary = take->primary;
}

/* A take whose answer was lost counts as charged, since charging it again could count it twice. */
static void reconcile(struct redis_store *store, const struct take *take, struct charge_notes *notes)
{
	if (take->charged && !take->admitted)
		give_back(store, take);
	else if (take->admitted && !take->charged && take->fate != FATE_LOST && take->cost &&
	         !take->target.terms.limit.unlimited)
		ps_fallback_owe(store, &take->target, take->cost, notes);
}

static void report(struct redis_store *store, const struct take *take, struct penstock_store_charge *charge)
{
	struct charge_notes notes = notes_of(charge);
	notes.by_fallback = !take->decided;
	if (take->decided) {
		charge->decision = take->decision;
		charge->refill_ns = take->refill_ns;
		charge->mark = take->mark;
		charge->is_new_key = take->is_new_key;
		if (take->charged && take->is_new_key)
			ps_shares_note_new_key(&store->node->memory, &take->target.form, rule_of(charge)->lifetime_ns);
		if (take->charged && take->admitted)
			ps_fallback_count(store, rule_of(charge), &take->target, take->cost);
		else if (take->charged)
			charge->decision.remaining = take->uncharged_remaining;
	}
	if (is_resolved(take))
		reconcile(store, take, &notes);
	set_notes(charge, notes);
}

static void conclude(struct redis_store *store, struct request *request, bool by_redis)
{
	struct penstock_store_charge *charges = request->call->charges;
	bool admitted = true, all_decided = true;
	for (const struct take *take = request->takes; take < request->takes + request->count; take++) {
		admitted &= !take->decided || take->shadow || take->decision.verdict == PENSTOCK_ALLOW;
		all_decided &= take->decided;
	}
	if (!all_decided)
		admitted = ps_fallback_decide(store, request, admitted);
	/* A rehearsal that passes is followed by the request itself. */
	if ((!all_decided || by_redis) && !(admitted && request->call->rehearse))
		counter_add(all_decided ? &store->counters.decided : &store->counters.failed, 1);
	for (size_t i = 0; i < request->count; i++) {
		struct take *take = &request->takes[i];
		take->admitted =
		        admitted && (take->decided ? take->decision : charges[i].decision).verdict == PENSTOCK_ALLOW;
		report(store, take, &charges[i]);
	}
	request->call = NULL;
}

/* ---- Answers that need no call ---- */

static void decide_locally(struct take *take, struct penstock_decision decision)
{
	take->fate = FATE_NOT_RUN;
	take->decided = true;
	take->decision = decision;
}

static const struct penstock_decision unlimited = { .verdict = PENSTOCK_ALLOW, .remaining = PENSTOCK_UNLIMITED };

static void leave_unasked(struct take *take)
{
	decide_locally(take, unlimited);
	set_unasked(&take->request->call->charges[take - take->request->takes]);
}

/* For a take that is no longer awaited. */
static bool sinks_request(const struct take *take)
{
	return !take->shadow && (take->decided ? take->decision.verdict != PENSTOCK_ALLOW
	                                       : take->target.on_failure == PENSTOCK_FAILURE_REFUSE);
}

static void enqueue(struct redis_store *store, struct request *request)
{
	if (!request->is_waiting)
		chain_append(&store->waiting, &request->chain);
	request->is_waiting = true;
	ps_store_schedule(store);
}

/* Returns: whether the take needs no call. */
static bool foresee(struct redis_store *store, struct take *take, int64_t now_ns)
{
	if (take->target.terms.limit.unlimited)
		decide_locally(take, unlimited);
	else if (ps_exhausted_refuses(&store->exhausted, take, now_ns, now_ns - EXHAUSTED_FRESH_NS))
		decide_locally(take, take->decision);
	else if (!ps_store_reaches(store, subject_shard(&take->target.subject), take->confirm))
		take->fate = FATE_NOT_RUN;
	return take->fate != FATE_UNSENT;
}

bool ps_request_begin(struct redis_store *store, struct request *request)
{
	const int64_t now_ns = system_monotonic_ns();
	bool doomed = false, known_exhausted = false;
	for (struct take *take = request->takes; take < request->takes + request->count; take++) {
		const bool sinks = foresee(store, take, now_ns) && sinks_request(take);
		doomed |= sinks;
		known_exhausted |= sinks && take->decided;
	}
	for (size_t i = 0; i < request->count; i++) {
		struct take *take = &request->takes[i];
		if (take->fate == FATE_UNSENT && doomed)
			leave_unasked(take);
		request->awaited += take->awaited = take->fate == FATE_UNSENT;
	}
	if (!(request->unresolved = request->awaited)) {
		counter_add(&store->counters.refused_locally, known_exhausted);
		conclude(store, request, false);
		release_if_over(store, request);
		return true;
	}
	enqueue(store, request);
	return false;
}

void ps_request_cancel(struct redis_store *store, struct request *request)
{
	if (request->is_waiting)
		chain_remove(&store->waiting, &request->chain);
	request->call = NULL;
	for (struct take *take = request->takes; take < request->takes + request->count; take++) {
		take->awaited = false;
		if (take->fate < FATE_SENT) {
			take->fate = FATE_NOT_RUN;
			request->unresolved--;
		}
		if (is_resolved(take))
			reconcile(store, take, NULL);
	}
	release_if_over(store, request);
}

/* ---- Answers from Redis ---- */

/* Once only held takes are awaited, they go out, or are dropped if the request is already refused. */
static void release_held(struct redis_store *store, struct request *request)
{
	struct take *const end = request->takes + request->count;
	bool doomed = false;
	for (const struct take *take = request->takes; take < end; take++) {
		if (take->awaited && take->fate != FATE_HELD)
			return;
		doomed |= !take->awaited && sinks_request(take);
	}
	for (struct take *take = request->takes; take < end; take++) {
		if (take->awaited && doomed) {
			leave_unasked(take);
			take->awaited = false;
			request->awaited--;
			request->unresolved--;
		} else if (take->awaited) {
			take->fate = FATE_UNSENT;
			enqueue(store, request);
		}
	}
}

void ps_take_expire(struct redis_store *store, struct take *take)
{
	struct request *request = take->request;
	const bool was_awaited = take->awaited;
	take->awaited = false;
	if (was_awaited && --request->awaited)
		release_held(store, request);
	struct penstock_store_call *call = was_awaited && !request->awaited ? request->call : NULL;
	if (call)
		conclude(store, request, true);
	release_if_over(store, request);
	if (call)
		call->done(call);
}

void ps_take_resolve(struct redis_store *store, struct take *take, enum fate fate, bool confirmed)
{
	take->fate = fate;
	take->charged &= fate == FATE_ANSWERED;
	take->unconfirmed = take->charged && take->confirm && !confirmed;
	take->decided = take->awaited && fate == FATE_ANSWERED && !take->unconfirmed;
	take->request->unresolved--;
	if (!take->request->call)
		reconcile(store, take, NULL);
	ps_take_expire(store, take);
}

void ps_take_retry(struct redis_store *store, struct take *take)
{
	struct request *request = take->request;
	if (!take->awaited) {
		ps_take_resolve(store, take, FATE_NOT_RUN, false);
		return;
	}
	take->fate = FATE_UNSENT;
	enqueue(store, request);
}
