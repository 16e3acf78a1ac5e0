/* Limits that come with each call: a token bucket for CL.THROTTLE, a fixed window for Envoy's overrides. The core's
 * algorithms judge them, on a shelf or, with Redis, through the store. A key that comes with another limit than last
 * time keeps what it has used. */
#include <stdlib.h>

#include "core/algorithm/algorithm.h"
#include "node/call/worker.h"
#include "rules/engine/internal.h"

/* A limit in the forms that the algorithms and the store take. */
struct known_limit {
	size_t users;
	struct penstock_limit wanted;
	struct limit limit;
	struct penstock_rule rule;
	struct penstock_shared_rule shared;
	void *binding;
};

struct own_charge {
	struct penstock_store_call store_call;
	struct penstock_store_charge charge;
	struct call *call;
	struct known_limit *known;
	struct key key;
	bool is_pending, is_open;
};

_Static_assert(sizeof(struct fixed_window) <= sizeof(struct bucket), "a kept_state holds either");

static void let_go(struct call_worker *worker, struct known_limit *known)
{
	if (!known || --known->users)
		return;
	if (worker->store)
		worker->store->methods->unbind(worker->store, known->binding);
	free(known);
}

/* Returns: NULL with the call's reply set. */
static struct known_limit *learn(struct call *call)
{
	struct penstock_store *store = call->worker->store;
	struct known_limit *known = calloc(1, sizeof(*known));
	const char *problem = known ? ps_limit_prepare(&call->own.limit, &known->limit) : NULL;
	if (known && !problem) {
		known->users = 1;
		known->wanted = call->own.limit;
		known->rule.name = "#caller"; /* which no rule can be named */
		known->shared = (struct penstock_shared_rule){ .rule = &known->rule,
			                                       .limits = &known->wanted,
			                                       .limit_count = 1,
			                                       .on_failure = PENSTOCK_FAILURE_REFUSE };
		if (!store || !store->methods->bind(store, &known->shared, &known->binding))
			return known;
	}
	free(known);
	ps_call_reject(call, problem ? REPLY_INVALID : REPLY_FAILED, problem ? problem : "Memory ran out.");
	return NULL;
}

static bool has_terms(const struct penstock_limit *limit, uint64_t count, uint64_t capacity, int64_t period_ns)
{
	return limit->count == count && limit->capacity == capacity && limit->period_ns == period_ns;
}

static struct known_limit *find_limit(struct call *call)
{
	const struct penstock_limit *limit = &call->own.limit;
	const uint64_t hash =
	        (limit->count * 31 + limit->capacity * 1009 + (uint64_t)limit->period_ns) * 0x9e3779b97f4a7c15;
	struct known_limit **place = &call->worker->known_limits[(hash >> 32) % OWN_LIMITS_KEPT];
	if (!*place || (*place)->wanted.algorithm != limit->algorithm ||
	    !has_terms(&(*place)->wanted, limit->count, limit->capacity, limit->period_ns)) {
		let_go(call->worker, *place);
		*place = learn(call);
	}
	return *place;
}

/* A key's state while it is locked, under the limit of this call. */
struct inline_visit {
	struct ttl_map_slot slot;
	const struct known_limit *known;
	struct moment now;
	union state state;
};

static void begin_visit(struct inline_visit *visit, const struct own_charge *own)
{
	struct call_shared *shared = own->call->worker->shared;
	*visit = (struct inline_visit){ .known = own->known, .now = clock_now(&shared->clock) };
	visit->slot = ps_ttl_map_lock(&shared->own_limits, own->key, visit->now.monotonic_ns);
	const struct kept_state *record = visit->slot.record;
	if (!record)
		return;
	visit->state.bucket = record->state;
	struct penstock_limit last = own->known->wanted;
	if (has_terms(&last, record->count, record->capacity, record->period_ns))
		return;
	struct limit old;
	last.count = record->count;
	last.capacity = record->capacity;
	last.period_ns = record->period_ns;
	ps_limit_prepare(&last, &old);
	ps_algorithm_migrate(&old, &visit->state, &own->known->limit, &visit->state, visit->now);
}

/* desk: NULL unless the key has been charged, or given something back. */
static void end_visit(struct inline_visit *visit, const struct call_worker *worker)
{
	const struct penstock_limit *wanted = &visit->known->wanted;
	const int64_t expires_ns = algorithm_expiry(&visit->known->limit, &visit->state, visit->now) -
	                           algorithm_time(wanted->algorithm, visit->now) + visit->now.monotonic_ns;
	if (visit->slot.record)
		*(struct kept_state *)visit->slot.record =
		        (struct kept_state){ expires_ns, wanted->count, wanted->capacity, wanted->period_ns,
			                     visit->state.bucket };
	if (worker && visit->slot.record)
		ps_call_journal(worker, &worker->shared->own_limits, &visit->slot);
	ps_ttl_map_unlock(&visit->slot);
}

static void decide_here(struct own_charge *own, uint64_t refund)
{
	struct penstock_store_charge *charge = &own->charge;
	const struct limit *limit = &own->known->limit;
	struct inline_visit visit;
	begin_visit(&visit, own);
	const struct limit_request ask = { .cost = charge->cost, .now = visit.now };
	if (refund && visit.slot.record)
		ps_algorithm_refund(limit, &visit.state, NULL, refund, REFUNDS_UNKNOWN, visit.now);
	charge->decision = algorithm_check(limit, &visit.state, &ask);
	if (charge->decision.verdict == PENSTOCK_ALLOW && ask.cost && !ps_ttl_map_insert(&visit.slot)) {
		charge->decision = (struct penstock_decision){ .verdict = PENSTOCK_UNAVAILABLE };
	} else if (charge->decision.verdict == PENSTOCK_ALLOW && ask.cost) {
		charge->decision = algorithm_charge(limit, &visit.state, &ask, charge->decision);
		charge->mark = algorithm_mark(limit, &visit.state, &ask, 0);
	}
	charge->refill_ns = algorithm_refill_time(limit, &visit.state, &ask, charge->decision.remaining);
	end_visit(&visit, refund || charge->decision.verdict == PENSTOCK_ALLOW ? own->call->worker : NULL);
}

static void set_reply(struct own_charge *own)
{
	const struct penstock_decision decision = own->charge.decision;
	if (!own->call->job.request.look_only || own->call->own.refund)
		count_verdict(own->call->worker->context->caller->row, decision.verdict, 0);
	own->is_pending = false;
	own->is_open = decision.verdict == PENSTOCK_ALLOW;
	own->call->own.refill_ns = own->charge.refill_ns;
	own->call->reply = (struct call_reply){ .verdict = decision.verdict,
		                                .retry_after_ns = decision.retry_after_ns,
		                                .remaining.units = decision.remaining };
}

static void on_store_answered(struct penstock_store_call *store_call)
{
	struct own_charge *own = CONTAINER_OF(store_call, struct own_charge, store_call);
	set_reply(own);
	ps_call_answer(own->call);
}

/* Returns: whether it is complete. */
static bool decide_in_store(struct own_charge *own, struct penstock_store *store, uint64_t refund)
{
	if (refund) {
		struct penstock_store_charge back = own->charge;
		back.cost = refund;
		store->methods->refund(store, &back);
	}
	own->store_call =
	        (struct penstock_store_call){ .charges = &own->charge, .count = 1, .done = on_store_answered };
	own->is_pending = !store->methods->submit(store, &own->store_call);
	return !own->is_pending;
}

bool own_limit_decide(struct call *call)
{
	struct call_worker *worker = call->worker;
	const struct penstock_request *request = &call->job.request;
	struct penstock_text key = call->own.key;
	struct own_charge *own = ps_arena_take(&call->arena, sizeof(*own));
	if (worker->store)
		key.bytes = ps_arena_copy(&call->arena, key);
	if (!own || !key.bytes) {
		ps_call_reject(call, REPLY_FAILED, "Memory ran out.");
		return true;
	}
	struct known_limit *known = find_limit(call);
	if (!known)
		return true;
	known->users++;
	*own = (struct own_charge){ .charge = { .rule = &known->shared,
		                                .binding = known->binding,
		                                .key = key,
		                                .cost = request->look_only ? 0 : request->cost.units },
		                    .call = call,
		                    .known = known };
	call->own_charge = own;
	if (worker->store && !decide_in_store(own, worker->store, call->own.refund))
		return false;
	if (!worker->store) {
		own->key = ps_key_hash(&worker->shared->key_secret, key.bytes, key.length);
		own->key.high ^= known->wanted.algorithm;
		decide_here(own, call->own.refund);
	}
	set_reply(own);
	return true;
}

static void settle_here(const struct own_charge *own, uint64_t true_cost)
{
	const uint64_t charged = own->charge.cost;
	struct inline_visit visit;
	begin_visit(&visit, own);
	if (true_cost < charged && visit.slot.record)
		ps_algorithm_refund(&own->known->limit, &visit.state, &own->charge.mark, charged - true_cost,
		                    REFUNDS_UNKNOWN, visit.now);
	else if (true_cost > charged && ps_ttl_map_insert(&visit.slot))
		ps_algorithm_overdraw(&own->known->limit, &visit.state, true_cost - charged, visit.now);
	end_visit(&visit, own->call->worker);
}

void own_limit_settle(struct call *call, uint64_t true_cost)
{
	struct own_charge *own = call->own_charge;
	struct penstock_store *store = call->worker->store;
	if (own->is_pending)
		store->methods->cancel(store, &own->store_call);
	else if (own->is_open && store)
		store->methods->settle(store, &own->charge, true_cost);
	else if (own->is_open)
		settle_here(own, true_cost);
	own->is_pending = own->is_open = false;
}

void own_limit_finish(struct call *call)
{
	let_go(call->worker, call->own_charge->known);
	call->own_charge = NULL;
}

void own_limits_close(struct call_worker *worker)
{
	for (size_t i = 0; i < OWN_LIMITS_KEPT; i++)
		let_go(worker, worker->known_limits[i]);
}
