/* Follows a request from its submission to its answer. It is answered once each of its checks has a reply, has failed
 * or is overdue. Redis may by then have charged a request that was refused, or not charged one that was admitted. As
 * the outcome of each check becomes known, a refund or a debt corrects that. */
#include <stdlib.h>

#include "redis/store/store.h"
#include "util/clock.h"

#define SPARE_REQUESTS_MAX 8192

struct store_request *ps_request_new(struct redis_store *store, struct penstock_store_call *call)
{
	struct store_request *request = LIST_LAST(struct store_request, &store->spare_requests, link);
	if (request) {
		link_remove(&request->link);
		store->spare_request_count--;
	}
	const size_t capacity = request ? greatest(request->capacity, call->count) : call->count;
	if (!request || capacity > request->capacity) {
		free(request);
		if (!(request = malloc(sizeof *request + capacity * sizeof *request->checks)))
			return NULL;
	}
	*request = (struct store_request){ .call = call, .count = call->count, .capacity = capacity };
	return call->pending = request;
}

static void release_if_over(struct redis_store *store, struct store_request *request)
{
	if (request->call || request->unresolved)
		return;
	assert(!link_is_listed(&request->link));
	if (store->spare_request_count < SPARE_REQUESTS_MAX) {
		list_append(&store->spare_requests, &request->link);
		store->spare_request_count++;
	} else {
		free(request);
	}
}

static bool is_resolved(const struct limit_check *check)
{
	return check->send_state > SEND_IN_FLIGHT;
}

/* An unconfirmed charge is refunded only on the connection that made it. A new primary may lack the charge, and would
 * refund those of others in its place. A hard cap's charge is restored there. */
static void refund_check(struct redis_store *store, const struct limit_check *check)
{
	const bool may_be_lost = check->unconfirmed && !check->target.copy.is_required;
	if (may_be_lost && !check->connection_id)
		return;
	struct adjustment *refund = ps_store_adjust(store, OP_REFUND, &check->target, check->cost, &check->mark);
	if (refund && may_be_lost)
		refund->only_connection = check->connection_id;
}

/* A check whose reply was lost counts as charged, since charging it again could count it twice. */
static void reconcile(struct redis_store *store, const struct limit_check *check, struct charge_context *context)
{
	if (check->operation) /* its caller is told if it is not known to be done */
		return;
	if (check->charged && !check->admitted)
		refund_check(store, check);
	else if (check->admitted && !check->charged && check->send_state != SEND_LOST && check->cost &&
	         !check->target.spec.limit.unlimited)
		ps_fallback_add_debt(store, &check->target, check->cost, context);
}

static void report(struct redis_store *store, const struct limit_check *check, struct penstock_store_charge *charge)
{
	struct charge_context context = context_of(charge);
	context.by_fallback = !check->decided;
	if (check->decided) {
		charge->decision = check->decision;
		charge->refill_ns = check->refill_ns;
		charge->mark = check->mark;
		charge->is_new_key = check->is_new_key;
		if (check->charged && check->is_new_key)
			ps_quota_count_key(&store->redis->fleet.memory, &check->target.schema,
			                   bound_rule_of(charge)->lifetime_ns);
		if (check->charged && check->admitted && check->operation != PENSTOCK_TOP_UP)
			ps_fallback_count(store, bound_rule_of(charge), &check->target, check->cost);
		else if (check->charged)
			charge->decision.remaining = check->uncharged_remaining;
	}
	if (is_resolved(check))
		reconcile(store, check, &context);
	set_context(charge, context);
}

static void finish_request(struct redis_store *store, struct store_request *request, bool by_redis)
{
	struct penstock_store_charge *charges = request->call->charges;
	bool admitted = true, all_decided = true;
	for (const struct limit_check *check = request->checks; check < request->checks + request->count; check++) {
		admitted &= !check->decided || check->shadow || check->decision.verdict == PENSTOCK_ALLOW;
		all_decided &= check->decided;
	}
	if (!all_decided)
		admitted = ps_fallback_decide(store, request, admitted);
	/* A rehearsal that passes is not counted, since the request itself follows. */
	if ((!all_decided || by_redis) && !(admitted && request->call->rehearse))
		counter_add(all_decided ? &store->counters.decided : &store->counters.failed, 1);
	for (size_t i = 0; i < request->count; i++) {
		struct limit_check *check = &request->checks[i];
		check->admitted =
		        admitted && (check->decided ? check->decision : charges[i].decision).verdict == PENSTOCK_ALLOW;
		report(store, check, &charges[i]);
	}
	request->call = NULL;
}

/* ---- Answers that need no call ---- */

static void decide_locally(struct limit_check *check, struct penstock_decision decision)
{
	check->send_state = SEND_NOT_RUN;
	check->decided = true;
	check->decision = decision;
}

static const struct penstock_decision unlimited = { .verdict = PENSTOCK_ALLOW, .remaining = PENSTOCK_UNLIMITED };

static void leave_unasked(struct limit_check *check)
{
	decide_locally(check, unlimited);
	set_unasked(&check->request->call->charges[check - check->request->checks]);
}

/* Whether a check that is no longer awaited makes its whole request fail. */
static bool refuses_request(const struct limit_check *check)
{
	return !check->shadow && (check->decided ? check->decision.verdict != PENSTOCK_ALLOW
	                                         : check->target.on_failure == PENSTOCK_FAILURE_REFUSE);
}

static void enqueue(struct redis_store *store, struct store_request *request)
{
	if (!link_is_listed(&request->link)) {
		list_append(&store->waiting, &request->link);
		store->waiting_count++;
	}
	ps_store_schedule(store);
}

/* A charge that this node could not restore is not made. */
static bool lacks_room_for_copy(struct redis_store *store, const struct limit_check *check)
{
	const struct check_target *target = &check->target;
	struct fleet *fleet = &store->redis->fleet;
	const size_t keys_left = target->copy.is_required && check->cost
	                                 ? ps_copies_keys_left(&fleet->copies, &target->schema, target->copy)
	                                 : SIZE_MAX;
	if (keys_left == SIZE_MAX)
		return false;
	struct bound_rule *rule =
	        ((struct rule_binding *)check->request->call->charges[check - check->request->checks].binding)->rule;
	if (!rule->is_known_to_be_short && !atomic_exchange(&rule->is_known_to_be_short, true))
		ps_health_log(&fleet->health,
		              "the rule %.64s has used three quarters of its `memory` for copies of keys. New keys are "
		              "rationed, and will be refused when it is full: raise `memory`",
		              rule->shared->rule->name);
	return !keys_left && !ps_copies_have(&fleet->copies, &target->subject);
}

/* Returns: whether the check needs no call. */
static bool resolve_locally(struct redis_store *store, struct limit_check *check, int64_t now_ns)
{
	if (check->target.spec.limit.unlimited)
		decide_locally(check, unlimited);
	else if (!check->needs_fresh &&
	         ps_exhausted_refuses(&store->exhausted, check, now_ns, now_ns - EXHAUSTED_FRESH_NS))
		decide_locally(check, check->decision);
	else if (!ps_store_reaches(store, subject_shard(&check->target.subject), check->confirm) ||
	         awaits_recovery(store, &check->target.subject, check->target.copy) ||
	         lacks_room_for_copy(store, check))
		check->send_state = SEND_NOT_RUN;
	return check->send_state != SEND_PENDING;
}

bool ps_request_begin(struct redis_store *store, struct store_request *request)
{
	const int64_t now_ns = system_monotonic_ns();
	bool is_refused = false, known_exhausted = false;
	for (struct limit_check *check = request->checks; check < request->checks + request->count; check++) {
		const bool refuses = resolve_locally(store, check, now_ns) && refuses_request(check);
		is_refused |= refuses;
		known_exhausted |= refuses && check->decided;
	}
	for (size_t i = 0; i < request->count; i++) {
		struct limit_check *check = &request->checks[i];
		if (check->send_state == SEND_PENDING && is_refused)
			leave_unasked(check);
		request->awaited += check->awaited = check->send_state == SEND_PENDING;
	}
	if (!(request->unresolved = request->awaited)) {
		counter_add(&store->counters.refused_locally, known_exhausted);
		finish_request(store, request, false);
		release_if_over(store, request);
		return true;
	}
	enqueue(store, request);
	return false;
}

void ps_request_cancel(struct redis_store *store, struct store_request *request)
{
	store->waiting_count -= link_is_listed(&request->link);
	link_remove(&request->link);
	request->call = NULL;
	for (struct limit_check *check = request->checks; check < request->checks + request->count; check++) {
		check->awaited = false;
		if (check->send_state < SEND_IN_FLIGHT) {
			check->send_state = SEND_NOT_RUN;
			request->unresolved--;
		}
		if (is_resolved(check))
			reconcile(store, check, NULL);
	}
	release_if_over(store, request);
}

/* ---- Answers from Redis ---- */

/* Once only deferred checks are awaited, they are sent, or dropped if the request is already refused. */
static void release_deferred(struct redis_store *store, struct store_request *request)
{
	struct limit_check *const end = request->checks + request->count;
	bool is_refused = false;
	for (const struct limit_check *check = request->checks; check < end; check++) {
		if (check->awaited && check->send_state != SEND_DEFERRED)
			return;
		is_refused |= !check->awaited && refuses_request(check);
	}
	for (struct limit_check *check = request->checks; check < end; check++) {
		if (check->awaited && is_refused) {
			leave_unasked(check);
			check->awaited = false;
			request->awaited--;
			request->unresolved--;
		} else if (check->awaited) {
			check->send_state = SEND_PENDING;
			enqueue(store, request);
		}
	}
}

void ps_check_expire(struct redis_store *store, struct limit_check *check)
{
	struct store_request *request = check->request;
	const bool was_awaited = check->awaited;
	check->awaited = false;
	if (was_awaited && --request->awaited)
		release_deferred(store, request);
	struct penstock_store_call *call = was_awaited && !request->awaited ? request->call : NULL;
	if (call)
		finish_request(store, request, true);
	release_if_over(store, request);
	if (call)
		call->done(call);
}

void ps_check_resolve(struct redis_store *store, struct limit_check *check, enum send_state send_state, bool confirmed)
{
	assert(check->send_state == SEND_IN_FLIGHT && send_state > SEND_IN_FLIGHT && check->request->unresolved);
	check->send_state = send_state;
	check->charged &= send_state == SEND_ANSWERED;
	check->unconfirmed = check->charged && check->confirm && !confirmed;
	check->decided = check->awaited && send_state == SEND_ANSWERED && !check->unconfirmed;
	check->request->unresolved--;
	if (!check->request->call)
		reconcile(store, check, NULL);
	ps_check_expire(store, check);
}

void ps_check_retry(struct redis_store *store, struct limit_check *check)
{
	struct store_request *request = check->request;
	if (!check->awaited) {
		ps_check_resolve(store, check, SEND_NOT_RUN, false);
		return;
	}
	check->send_state = SEND_PENDING;
	enqueue(store, request);
}
