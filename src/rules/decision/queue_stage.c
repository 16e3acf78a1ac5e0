#include "rules/decision/queue_stage.h"

#include "rules/decision/guard_stage.h"
#include "rules/queue/slots.h"

#define FOR_EACH_WAIT(name, eval) for (struct wait * (name) = (eval)->slow->waits; (name); (name) = (name)->next)

/* A request in two queues needs its turn in both at once, and is refused after this many turns in one. It rejoins at
 * the front, so the second try nearly always works. */
#define TURNS_MAX 8

struct pending_cost {
	struct key key;
	uint64_t cost;
};

/* ---- Planning ---- */

static void wake(struct waiter *waiter, int64_t due_ns)
{
	ps_wake_at(CONTAINER_OF(waiter, struct wait, waiter)->eval->slow, due_ns);
}

/* The slot may have been reserved by another waiter. This waiter's charge names the same bucket, since they have one
 * key. */
static bool refund(struct waiter *waiter, const struct queue_slot *slot, int64_t now_ns)
{
	const struct wait *wait = CONTAINER_OF(waiter, struct wait, waiter);
	if (wait->part->local) {
		struct charge charge = *wait->part->local;
		charge.cost = slot->cost;
		charge.mark = slot->mark;
		charge.refund_tally = slot->store_data[0];
		return ps_keyed_limiter_cancel(&charge, (struct moment){ now_ns, wait->eval->now.unix_ns });
	}
	struct penstock_store_charge charge = *wait->part->shared;
	charge.cost = slot->cost;
	charge.mark = slot->mark;
	memcpy(charge.notes, slot->store_data, sizeof(charge.notes));
	wait->eval->caller->store->methods->settle(wait->eval->caller->store, &charge, 0);
	return true;
}

/* Queues of rules with a key are joined first, so that one key's backlog takes no places in a queue that all keys
 * share. */
static void insert(struct slow_path *slow, struct wait *wait)
{
	struct wait **place = &slow->waits;
	while (*place && (!wait->part->key.length || (*place)->part->key.length))
		place = &(*place)->next;
	wait->next = *place;
	*place = wait;
}

NOINLINE void ps_wait_plan(struct evaluation *eval, struct rule_part *part)
{
	struct slow_path *slow = ps_slow_path(eval);
	struct wait *wait = part->wait = slow ? ps_arena_take(&eval->arena, sizeof(*wait)) : NULL;
	if (!wait)
		return;
	wait->eval = eval;
	wait->part = part;
	wait->queues = part_state(eval, part)->queues;
	wait->waiter.cost = 0;
	wait->state = WAIT_NONE;
	wait->waited_ns = 0;
	wait->has_joined = false;
	wait->turns = 0;
	wait->pending_count = 0;
	insert(slow, wait);
}

/* If every request takes the whole capacity, a room lets only its first visitor ask the bucket. */
static bool meets_other_headrooms(const struct rule_part *part)
{
	const struct rule *rule = part->rule;
	const bool fits_one = part->cost == limit_capacity(part_limit(part)) && rule->cost_attribute == NO_ATTRIBUTE;
	return *part_headroom(part) || rule->priority_count || (rule->room && !fits_one);
}

/* Fill in the waiter. This must wait until the room stage has set the headroom: in a token bucket the headroom affects
 * the wait, so requests with different headrooms cannot trade slots, and get separate queues. */
static void prepare(struct wait *wait)
{
	const struct rule_part *part = wait->part;
	const struct penstock_limit *limit = part_limit(part);
	const struct penstock_engine *engine = wait->eval->caller->engine;
	const bool is_leaky = limit->algorithm == PENSTOCK_LEAKY_BUCKET;
	const uint64_t headroom = *part_headroom(part), room = excess(limit_capacity(limit), headroom);
	struct key key = part_hash(wait->eval, part);
	key.low += 2 * (is_leaky ? 0 : headroom) + (part->limiter_kind == LIMITER_SEPARATE);
	wait->waiter = (struct waiter){
		.key = key,
		.cost = part->cost,
		.most_queued = is_leaky || part->cost > room ? room : UINT64_MAX,
		.arrived_ns = wait->eval->slow->arrived_ns,
		.rate = { limit->count, limit->period_ns, is_leaky ? 0 : limit_capacity(limit),
		          !is_leaky && meets_other_headrooms(part) ? room : UINT64_MAX, is_leaky,
		          limit->warmup_ns || limit->ramp.over_ns, engine->generation, engine->in_force_ns },
		.is_shared = part->shared,
		.wake = wake,
		.refund = refund,
	};
}

/* ---- States ---- */

static void remove_pendings(struct wait *wait)
{
	for (; wait->pending_count; wait->pending_count--) {
		const struct pending_cost *pending = &wait->pendings[wait->pending_count - 1];
		ps_queues_remove_pending(wait->queues, pending->key, pending->cost);
	}
}

static void change_state(struct wait *wait, enum wait_state state, int64_t now_ns)
{
	struct evaluation *eval = wait->eval;
	struct verdict_counters *counters = part_state(eval, wait->part)->counters;
	if (wait->state == WAIT_QUEUED && state != WAIT_QUEUED) {
		const int64_t waited_ns = later(now_ns - wait->since_ns, 0);
		wait->waited_ns += waited_ns;
		eval->slow->queued_ns += waited_ns;
		assert(counters->queued);
		counters->queued--;
		remove_pendings(wait);
	} else if (wait->state != WAIT_QUEUED && state == WAIT_QUEUED) {
		wait->since_ns = now_ns;
		wait->deadline_ns =
		        eval->job->request.max_wait_ns ? now_ns + wait_allowed_ns(eval) + QUEUE_JITTER_NS : INT64_MAX;
		eval->slow->has_waited = true;
		counters->queued++;
	}
	if (wait->state == WAIT_NONE && state != WAIT_NONE)
		ps_set_aside(eval, wait->part);
	else if (wait->state != WAIT_NONE && state == WAIT_NONE)
		ps_put_back(eval, wait->part);
	wait->state = state;
}

/* A request that takes a spare slot makes no charge, so its part gets a plain ALLOW. */
static void allow_without_charge(const struct wait *wait)
{
	const struct rule_part *part = wait->part;
	*(part->local ? &part->local->decision : &part->shared->decision) = (struct penstock_decision){ 0 };
	*(part->local ? &part->local->refill_ns : &part->shared->refill_ns) = 0;
}

static void undo_departure(struct wait *wait, int64_t now_ns)
{
	if (wait->state != WAIT_GOING)
		return;
	ps_queue_undo_departure(wait->queues, &wait->waiter, &wait->slot, now_ns);
	wait->state = WAIT_HAS_TURN;
}

static void leave(struct wait *wait, bool passes_turn, enum wait_state state, int64_t now_ns)
{
	undo_departure(wait, now_ns);
	if (wait->state == WAIT_QUEUED || wait->state == WAIT_HAS_TURN)
		ps_queue_leave(wait->queues, &wait->waiter, passes_turn, now_ns);
	change_state(wait, state, now_ns);
}

/* ---- The precheck ---- */

bool ps_waits_precheck(struct evaluation *eval)
{
	const int64_t now_ns = eval->now.monotonic_ns;
	bool meets_queue = false;
	FOR_EACH_WAIT (wait, eval) {
		if (!wait->waiter.cost)
			prepare(wait);
		if (wait->state == WAIT_NONE || wait->state == WAIT_ASIDE) {
			wait->status = ps_queue_peek(wait->queues, &wait->waiter, now_ns);
			/* With a spare slot the bucket is not asked: it may be full of those very slots. */
			change_state(wait, wait->status == QUEUE_HAS_SPARE ? WAIT_ASIDE : WAIT_NONE, now_ns);
			meets_queue |= wait->status != QUEUE_IDLE;
		}
		if (wait->state == WAIT_ASIDE)
			allow_without_charge(wait);
	}
	return meets_queue || ps_waits_find_queued(eval);
}

struct wait *ps_waits_find_queued(const struct evaluation *eval)
{
	FOR_EACH_WAIT (wait, eval)
		if (wait->state == WAIT_QUEUED)
			return wait;
	return NULL;
}

static bool is_sure_to_queue(const struct wait *wait)
{
	return wait->state == WAIT_ASIDE ||
	       (wait->state == WAIT_NONE &&
	        (wait->status != QUEUE_IDLE || (wait->part->local && wait->part->decision->wait_ns)));
}

/* A lone shared charge needs no precheck, since making it costs the same round trip. The exception is when a guard is
 * likely to refuse the request afterwards. */
bool ps_waits_need_store(const struct evaluation *eval)
{
	FOR_EACH_WAIT (wait, eval) {
		const bool is_shared = wait->state == WAIT_NONE && wait->part->shared, is_sure = is_sure_to_queue(wait);
		const bool has_other_shared = eval->shared_count > is_shared;
		if (has_other_shared ? is_sure || is_shared : is_shared && !is_sure && eval->slow->guards)
			return true;
	}
	return false;
}

/* ---- Joining ---- */

void ps_wait_begin(struct evaluation *eval, struct wait *wait)
{
	const int64_t now_ns = eval->now.monotonic_ns;
	FOR_EACH_WAIT (other, eval)
		undo_departure(other, now_ns);
	change_state(wait, WAIT_ASIDE, now_ns);
	eval->slow->reserving = wait;
}

/* Check that the request's key under another rule can afford it, together with that key's other requests in this queue,
 * by the time of its turn. Otherwise a flood that the other rule will refuse could fill the queue. */
static bool add_pending(struct wait *wait, const struct rule_part *other, int64_t wait_ns)
{
	const struct penstock_limit *limit = part_limit(other);
	const uint128 earned = (uint128)limit->count * (uint64_t)wait_ns / (uint64_t)limit->period_ns;
	const uint64_t most =
	        (uint64_t)wide_least(greatest(other->decision->remaining, other->cost) + earned, UINT64_MAX);
	const struct key own = part_hash(wait->eval, other);
	const uint64_t name = part_state(wait->eval, other)->journal_names[other->limiter_kind];
	const struct key key = { own.low * 3 + wait->waiter.key.low + name, own.high };
	if (!ps_queues_add_pending(wait->queues, key, other->cost, most))
		return false;
	wait->pendings[wait->pending_count++] = (struct pending_cost){ key, other->cost };
	return true;
}

/* Returns: false if the request is refused. */
static bool add_pendings(struct evaluation *eval, struct wait *wait, int64_t wait_ns)
{
	wait->pendings = ps_arena_take(&eval->arena, eval->part_count * sizeof(*wait->pendings));
	for (struct rule_part *other = eval->parts; wait->pendings && other < eval->parts + eval->part_count; other++) {
		const bool has_figures = other->local || (other->shared && other->decision->remaining);
		if (!has_figures || !other->cost || !part_is_enforced(other) || part_has_place(other) ||
		    !part_key_differs(other, wait->part) || add_pending(wait, other, wait_ns))
			continue;
		ps_refuse(eval, other,
		          (struct penstock_decision){ PENSTOCK_DENY, .retry_after_ns = later(wait_ns, 1) });
		return false;
	}
	return true;
}

static enum stage give_up(const struct wait *wait)
{
	const int64_t place_ns = later(ps_rate_duration(&wait->waiter.rate, wait->waiter.cost), 1);
	ps_refuse(wait->eval, wait->part, (struct penstock_decision){ PENSTOCK_DENY, .retry_after_ns = place_ns });
	return STAGE_CHARGE;
}

static enum stage after_joining(struct evaluation *eval, struct wait *wait, int64_t turn_ns)
{
	const int64_t now_ns = eval->now.monotonic_ns;
	const bool is_first_time = !wait->has_joined;
	wait->has_joined = true;
	change_state(wait, WAIT_QUEUED, now_ns);
	if (turn_ns - now_ns - QUEUE_JITTER_NS > wait_allowed_ns(eval))
		return give_up(wait);
	if (is_first_time && turn_ns > now_ns && eval->part_count > 1 && !add_pendings(eval, wait, turn_ns - now_ns))
		return STAGE_CHARGE;
	ps_waits_give_way(eval, wait->part, turn_ns);
	return eval->slow->room ? STAGE_ENTER : STAGE_QUEUE;
}

static bool must_reserve(const struct wait *wait)
{
	const bool is_shared = wait->state == WAIT_NONE && wait->part->shared;
	return is_sure_to_queue(wait) ||
	       (is_shared && (!wait->eval->slow->has_prechecked || wait->part->decision->wait_ns));
}

/* Enforce max_wait on a place that the present limit has not checked: a spare slot, or one that a reload may have
 * moved. */
static void set_deadline(struct wait *wait)
{
	const int64_t max_wait_ns = part_limit(wait->part)->max_wait_ns;
	if (max_wait_ns > 0)
		wait->deadline_ns = earlier(wait->deadline_ns, wait->since_ns + max_wait_ns + QUEUE_JITTER_NS);
}

enum stage ps_stage_reserve(struct evaluation *eval)
{
	if (ps_waits_find_queued(eval))
		return STAGE_QUEUE;
	struct wait *wait = eval->slow->waits;
	while (wait && !must_reserve(wait))
		wait = wait->next;
	if (!wait)
		return STAGE_PERMIT;
	if (wait->turns >= TURNS_MAX)
		return give_up(wait);
	if (wait->state == WAIT_ASIDE) {
		const int64_t turn_ns = ps_queue_join(wait->queues, &wait->waiter, NULL, eval->now.monotonic_ns);
		if (turn_ns < 0)
			return STAGE_PRECHECK;
		const enum stage next = after_joining(eval, wait, turn_ns);
		set_deadline(wait);
		return next;
	}
	ps_wait_begin(eval, wait);
	if (wait->part->shared)
		return ps_ask_store(eval, wait->part->shared, 1, false, STAGE_RESERVE_REPLY);
	ps_keyed_limiter_decide(wait->part->local, 1, eval->now, true);
	return STAGE_RESERVE_REPLY;
}

static struct queue_slot slot_of_charge(const struct evaluation *eval, const struct rule_part *part)
{
	struct queue_slot slot = { .cost = part->cost, .can_be_refunded = true };
	if (part->local) {
		slot.due_ns = part->local->mark.due_ns;
		slot.can_be_refunded = part->local->cost == part->cost; /* else a reload has changed the unit */
		slot.mark = part->local->mark;
		slot.store_data[0] = part->local->refund_tally;
	} else {
		slot.due_ns = eval->now.monotonic_ns + part->decision->wait_ns;
		slot.mark = part->shared->mark;
		memcpy(slot.store_data, part->shared->notes, sizeof(slot.store_data));
	}
	return slot;
}

static enum stage refuse_place(struct evaluation *eval, struct wait *wait)
{
	for (size_t i = 0; i < eval->shared_count; i++)
		eval->shareds[i].unasked = true;
	eval->asked_store = wait->part->shared;
	change_state(wait, WAIT_NONE, eval->now.monotonic_ns);
	return ps_conclude(eval, eval->now);
}

enum stage ps_stage_reserve_reply(struct evaluation *eval)
{
	struct wait *wait = eval->slow->reserving;
	if (wait->part->decision->verdict != PENSTOCK_ALLOW)
		return refuse_place(eval, wait);
	const struct queue_slot slot = slot_of_charge(eval, wait->part);
	const int64_t turn_ns = ps_queue_join(wait->queues, &wait->waiter, &slot, eval->now.monotonic_ns);
	if (turn_ns >= 0)
		return after_joining(eval, wait, turn_ns);
	refund(&wait->waiter, &slot, eval->now.monotonic_ns);
	ps_refuse(eval, wait->part, ps_unavailable);
	return STAGE_CHARGE;
}

/* ---- Waiting ---- */

/* Refresh the request's time, because a slot that is reserved at a time long past would expire at once. */
static void refresh_time(struct evaluation *eval)
{
	const struct moment now = eval_now(eval);
	if (now.monotonic_ns > eval->now.monotonic_ns)
		eval->now = now;
}

enum stage ps_stage_queue(struct evaluation *eval)
{
	struct wait *wait = ps_waits_find_queued(eval);
	int64_t due_ns;
	const enum waiter_state state = ps_queue_poll(wait->queues, &wait->waiter, eval->now.monotonic_ns, &due_ns);
	if (state == WAITER_QUEUED && eval->now.monotonic_ns >= wait->deadline_ns)
		return give_up(wait);
	if (state == WAITER_QUEUED) {
		ps_permits_release(eval, eval->now);
		return ps_await_turn(eval, earlier(due_ns, wait->deadline_ns), STAGE_QUEUE);
	}
	if (state == WAITER_OUTSIDE)
		refresh_time(eval);
	wait->turns += state == WAITER_HAS_TURN;
	change_state(wait, state == WAITER_HAS_TURN ? WAIT_HAS_TURN : WAIT_NONE, eval->now.monotonic_ns);
	return STAGE_PRECHECK;
}

void ps_waits_give_way(struct evaluation *eval, const struct rule_part *obstacle, int64_t until_ns)
{
	FOR_EACH_WAIT (wait, eval)
		if (wait->state == WAIT_HAS_TURN && part_key_differs(obstacle, wait->part) &&
		    !ps_queue_turn_lasts(&wait->waiter, until_ns))
			leave(wait, true, WAIT_NONE, eval->now.monotonic_ns);
}

/* ---- Going ahead ---- */

static bool use_turn(struct wait *wait, int64_t now_ns)
{
	if (wait->state == WAIT_NONE)
		return !wait->eval->slow->has_waited ||
		       ps_queue_peek(wait->queues, &wait->waiter, now_ns) == QUEUE_IDLE;
	const enum waiter_state state = ps_queue_depart(wait->queues, &wait->waiter, now_ns, &wait->slot);
	change_state(wait,
	             state == WAITER_DEPARTED ? WAIT_GOING
	             : state == WAITER_QUEUED ? WAIT_QUEUED
	                                      : WAIT_NONE,
	             now_ns);
	return state == WAITER_DEPARTED;
}

bool ps_waits_use_turns(struct evaluation *eval)
{
	const int64_t now_ns = eval->now.monotonic_ns;
	struct wait *wait = eval->slow->waits;
	while (wait && use_turn(wait, now_ns))
		wait = wait->next;
	if (!wait)
		return true;
	FOR_EACH_WAIT (other, eval)
		undo_departure(other, now_ns);
	refresh_time(eval);
	return false;
}

struct wait *ps_waits_find_delayed(const struct evaluation *eval)
{
	FOR_EACH_WAIT (wait, eval)
		if (wait->state == WAIT_NONE && wait->part->decision->wait_ns)
			return wait;
	return NULL;
}

/* Make the part's charge stand for the slot that it used, so that a refund returns the right one. */
static void record_departure(struct wait *wait)
{
	const struct rule_part *part = wait->part;
	if (part->local) {
		part->local->mark = wait->slot.mark;
		part->local->refund_tally = wait->slot.store_data[0];
	} else {
		part->shared->mark = wait->slot.mark;
		memcpy(part->shared->notes, wait->slot.store_data, sizeof(wait->slot.store_data));
	}
	assert(wait->state == WAIT_GOING);
	wait->state = WAIT_OVER;
}

/* Whether the refusal comes from a key that the next waiter need not share. Only then is the turn passed on at once: a
 * refusal that meets every waiter would otherwise empty the whole queue in an instant. */
static bool is_refused_by_own_key(const struct evaluation *eval, const struct wait *wait)
{
	for (const struct rule_part *other = eval->parts; other < eval->parts + eval->part_count; other++) {
		const bool was_asked = other->rule->has_rate && (!other->shared || eval->asked_store);
		const enum penstock_verdict verdict = guard_refuses(other->guard) ? other->guard->decision.verdict
		                                      : was_asked                 ? other->decision->verdict
		                                                                  : PENSTOCK_ALLOW;
		if (part_is_enforced(other) && part_key_differs(other, wait->part) &&
		    (verdict == PENSTOCK_DENY || verdict == PENSTOCK_NEVER))
			return true;
	}
	return false;
}

void ps_waits_conclude(struct evaluation *eval, struct moment now)
{
	FOR_EACH_WAIT (wait, eval) {
		if (wait->state != WAIT_NONE && eval->admitted)
			record_departure(wait);
		else if (wait->state != WAIT_NONE)
			leave(wait, is_refused_by_own_key(eval, wait), WAIT_OVER, now.monotonic_ns);
	}
}

void ps_waits_release(struct evaluation *eval, struct moment now)
{
	FOR_EACH_WAIT (wait, eval)
		if (wait->state != WAIT_NONE)
			leave(wait, true, WAIT_OVER, now.monotonic_ns);
}

/* ---- Reloads ---- */

static bool has_same_bucket(const struct wait *old, const struct wait *wait)
{
	return old->queues == wait->queues && old->part->cost == wait->part->cost &&
	       wait->part->cost <= limit_capacity(part_limit(wait->part)) &&
	       (old->part->limiter_kind == LIMITER_SEPARATE) == (wait->part->limiter_kind == LIMITER_SEPARATE) &&
	       text_equal(old->part->key, wait->part->key);
}

static void transfer(struct wait *old, struct wait *wait, int64_t now_ns)
{
	prepare(wait);
	wait->waiter.key = old->waiter.key;
	wait->eval->slow->has_waited = wait->has_joined = true;
	const enum waiter_state state = ps_queue_transfer(wait->queues, &old->waiter, &wait->waiter, now_ns);
	if (state == WAITER_OUTSIDE)
		return;
	change_state(wait, old->state, now_ns);
	allow_without_charge(wait);
	wait->since_ns = old->since_ns;
	wait->waited_ns = old->waited_ns;
	set_deadline(wait);
	/* Its pending costs under other rules stay counted until its turn. */
	wait->pendings = ps_arena_take(&wait->eval->arena, (old->pending_count + 1) * sizeof(*wait->pendings));
	for (; wait->pendings && old->pending_count; old->pending_count--)
		wait->pendings[wait->pending_count++] = old->pendings[old->pending_count - 1];
}

void ps_waits_transfer(struct evaluation *old, struct evaluation *eval)
{
	FOR_EACH_WAIT (wait, eval)
		FOR_EACH_WAIT (from, old)
			if ((from->state == WAIT_QUEUED || from->state == WAIT_HAS_TURN) && has_same_bucket(from, wait))
				transfer(from, wait, eval->now.monotonic_ns);
}
