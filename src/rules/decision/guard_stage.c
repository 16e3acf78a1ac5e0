#include "rules/decision/guard_stage.h"

#include "core/algorithm/verdict.h"
#include "core/resilience/breaker.h"
#include "core/resilience/leases.h"
#include "rules/decision/queue_stage.h"

static bool needs_permit(const struct guard_part *guard)
{
	return guard->state->gate && part_is_enforced(guard->part);
}

void ps_guard_decide(struct guard_part *guard, struct penstock_decision decision)
{
	if (decision_takes_precedence(&decision, &guard->decision))
		guard->decision = decision;
}

/* ---- Planning ---- */

static struct key gate_key(const struct guard_part *guard)
{
	const struct penstock_text key = guard->part->key;
	return key.length && guard->state->shares_permits
	               ? ps_lease_key(key.bytes, key.length)
	               : local_hash_of(&guard->state->gate->hash, key.bytes, key.length);
}

static uint32_t permits_of(const struct rule_part *part)
{
	return part->rule->guard->gate.limit == PENSTOCK_AUTO
	               ? PENSTOCK_AUTO
	               : (uint32_t)least(part_limit(part)->count, PENSTOCK_PERMITS_MAX);
}

static void insert(struct slow_path *slow, struct guard_part *guard)
{
	const bool has_key = guard->part->rule->public.key_count;
	struct guard_part **place = &slow->guards;
	while (*place && (!has_key || (*place)->part->rule->public.key_count))
		place = &(*place)->next;
	guard->next = *place;
	*place = guard;
}

void ps_guard_plan(struct evaluation *eval, struct rule_part *part, uint32_t reserve, bool has_priority)
{
	const struct guard_settings *settings = part->rule->guard;
	struct slow_path *slow = ps_slow_path(eval);
	struct guard_part *guard = slow ? ps_arena_take(&eval->arena, sizeof *guard) : NULL;
	if (!guard)
		return;
	/* Field by field, for the reason given at ps_slow_path. */
	guard->part = part;
	guard->state = &part_state(eval, part)->guard;
	guard->decision = ps_allow_unlimited;
	guard->is_unchecked = guard->is_waiting = false;
	guard->permit.gate = NULL;
	guard->pass.breaker = NULL;
	guard->shared_lockout = NULL;
	if (guard->state->gate) {
		guard->permit = (struct penstock_permit){ .wake = ps_wake, .context = slow };
		guard->request =
		        (struct gate_request){ gate_key(guard), permits_of(part), reserve,
			                       has_priority ? settings->priority_wait_ns : settings->max_wait_ns };
	}
	part->guard = guard;
	insert(slow, guard);
	slow->has_open_charges |= settings->lockout.counts_failures;
	if (part->shared && guard_counts_failures(settings)) /* a success on another node may have made room */
		part->shared->needs_fresh = true;
	if (guard->state->lockouts && !rule_is_local(eval->caller->engine, part->rule)) {
		guard->shared_lockout = &eval->shareds[eval->shared_count++];
		*guard->shared_lockout = ps_lockout_in_store(eval, part);
	}
}

/* ---- The precheck ---- */

static void ask_breaker(struct guard_part *guard, struct moment now, struct penstock_pass *pass)
{
	if (guard->state->breaker)
		ps_guard_decide(guard, ps_breaker_enter(guard->state->breaker, now.monotonic_ns, pass));
}

/* A lockout in the store is checked along with the shared charges. */
static void check_lockout(const struct evaluation *eval, struct guard_part *guard)
{
	if (guard->state->lockouts && !guard->shared_lockout)
		ps_lockout_check(eval, guard, guard->state->lockouts, part_hash(eval, guard->part));
}

bool ps_guards_precheck(struct evaluation *eval)
{
	bool needs_any = false;
	for (struct guard_part *guard = eval->slow->guards; guard; guard = guard->next) {
		if (!part_is_enforced(guard->part))
			guard->decision = ps_allow_unlimited; /* only the latest precheck counts */
		check_lockout(eval, guard);
		ask_breaker(guard, eval->now, NULL);
		if (guard->state->gate && !guard->request.limit)
			ps_guard_decide(guard, ps_never);
		eval->is_refused |= guard_refuses(guard) && part_is_enforced(guard->part);
		needs_any |= needs_permit(guard);
	}
	return needs_any;
}

bool ps_permits_will_wait(const struct evaluation *eval)
{
	for (const struct guard_part *guard = eval->slow->guards; guard; guard = guard->next)
		if (needs_permit(guard) && !guard->permit.gate &&
		    (guard->state->shares_permits ||
		     (guard->request.max_wait_ns &&
		      !ps_gate_look(guard->state->gate, &guard->request, eval->now.monotonic_ns))))
			return true;
	return false;
}

bool ps_permits_have_queued(const struct evaluation *eval)
{
	for (const struct guard_part *guard = eval->slow->guards; guard; guard = guard->next)
		if (guard->is_waiting)
			return ps_gate_has_queued(&guard->permit);
	return false;
}

/* ---- Taking ---- */

static void record_free_permits(struct guard_part *guard, uint32_t room)
{
	if (part_limit(guard->part)->count != PENSTOCK_UNLIMITED ||
	    guard->part->rule->guard->gate.limit == PENSTOCK_AUTO)
		ps_guard_decide(guard, (struct penstock_decision){ .verdict = PENSTOCK_ALLOW, .remaining = room });
}

/* A key with too many calls is denied. If the permits that all keys share are taken, the client is not at fault, so the
 * verdict is UNAVAILABLE. */
static void record_permit(struct guard_part *guard, enum penstock_permit_state state, uint32_t room)
{
	guard->is_unchecked = state != PENSTOCK_PERMIT_HELD && guard->permit.is_unserved;
	if (state == PENSTOCK_PERMIT_HELD)
		record_free_permits(guard, room);
	else if (guard->part->rule->public.key_count && !guard->is_unchecked)
		ps_guard_decide(guard,
		                (struct penstock_decision){ PENSTOCK_DENY, .retry_after_ns = BUSY_KEY_RETRY_NS });
	else
		ps_guard_decide(guard, ps_unavailable);
}

static void end_wait(struct slow_path *slow, struct guard_part *guard, int64_t now_ns)
{
	const int64_t waited_ns = guard->is_waiting ? later(now_ns - guard->since_ns, 0) : 0;
	guard->is_waiting = false;
	slow->permit_wait_ns += waited_ns;
	slow->queued_ns += waited_ns;
}

/* `max_wait` is for all of a request's permits together. */
static enum penstock_permit_state ask_for_permit(struct evaluation *eval, struct guard_part *guard, uint32_t *room)
{
	const int64_t now_ns = eval->now.monotonic_ns;
	if (guard->permit.gate)
		return ps_gate_poll(&guard->permit, now_ns, room);
	struct gate_request request = guard->request;
	request.max_wait_ns = earlier(request.max_wait_ns - eval->slow->permit_wait_ns, wait_allowed_ns(eval));
	const enum penstock_permit_state state =
	        ps_gate_join(guard->state->gate, &request, now_ns, &guard->permit, room);
	if (state != PENSTOCK_PERMIT_WAITING)
		return state;
	guard->is_waiting = eval->slow->has_waited = true;
	guard->since_ns = now_ns;
	/* A shared permit always takes a round trip, which is no reason to give up a turn. */
	if (!guard->state->shares_permits)
		ps_waits_give_way(eval, guard->part, INT64_MAX);
	return state;
}

enum stage ps_stage_permit(struct evaluation *eval)
{
	for (struct guard_part *guard = eval->slow->guards; guard; guard = guard->next) {
		if (!needs_permit(guard))
			continue;
		uint32_t room;
		const enum penstock_permit_state state = ask_for_permit(eval, guard, &room);
		/* A wait for a shared permit has no deadline here. The lease renewer ends it, once it has asked the
		 * store. */
		if (state == PENSTOCK_PERMIT_WAITING)
			return ps_await_turn(eval, guard->state->shares_permits ? INT64_MAX : guard->permit.deadline_ns,
			                     STAGE_PERMIT);
		end_wait(eval->slow, guard, eval->now.monotonic_ns);
		record_permit(guard, state, room);
		if (state == PENSTOCK_PERMIT_NONE) {
			eval->is_refused = true;
			return STAGE_CHARGE;
		}
	}
	return STAGE_PROCEED;
}

void ps_breakers_enter(struct evaluation *eval)
{
	for (struct guard_part *guard = eval->slow->guards; guard && !eval->is_refused; guard = guard->next) {
		if (!part_is_enforced(guard->part))
			continue;
		if (eval->slow->has_waited)
			check_lockout(eval, guard);
		if (!guard_refuses(guard))
			ask_breaker(guard, eval->now, &guard->pass);
		eval->is_refused = guard_refuses(guard);
	}
}

/* ---- Releasing ---- */

static void release_guard(struct guard_part *guard, struct moment now)
{
	ps_breaker_finish(&guard->pass, PENSTOCK_NO_RESULT, 0, now.monotonic_ns);
	ps_gate_release(&guard->permit, now.monotonic_ns);
}

void ps_permits_release(struct evaluation *eval, struct moment now)
{
	for (struct guard_part *guard = eval->slow->guards; guard; guard = guard->next) {
		end_wait(eval->slow, guard, now.monotonic_ns);
		release_guard(guard, now);
	}
}

static bool transfer(struct evaluation *old, struct evaluation *eval, struct guard_part *guard)
{
	struct guard_part *from = old->slow->guards;
	while (from && (from->permit.gate != guard->state->gate || !key_equals(from->request.key, guard->request.key)))
		from = from->next;
	if (!from)
		return false;
	eval->slow->has_waited = true;
	if (!ps_gate_transfer(&from->permit, &guard->permit, &guard->request, eval->now.monotonic_ns))
		return false;
	guard->is_waiting = from->is_waiting;
	guard->since_ns = from->since_ns;
	return true;
}

/* Stop at the first permit that the request does not hold, since permits must be taken in order. */
void ps_permits_transfer(struct evaluation *old, struct evaluation *eval)
{
	for (struct guard_part *guard = eval->slow->guards; guard; guard = guard->next)
		if (needs_permit(guard) && (!transfer(old, eval, guard) || guard->is_waiting))
			return;
}

/* ---- The answer ---- */

/* A shadow rule must not delay the request, so it takes a permit only if one is free. */
static void run_shadow_guard(struct guard_part *guard, struct moment now)
{
	uint32_t room;
	guard->request.max_wait_ns = 0;
	if (guard->state->gate) {
		const enum penstock_permit_state state =
		        ps_gate_join(guard->state->gate, &guard->request, now.monotonic_ns, &guard->permit, &room);
		record_permit(guard, state, room);
	}
	if (!guard_refuses(guard))
		ask_breaker(guard, now, &guard->pass);
	if (guard_refuses(guard))
		release_guard(guard, now);
}

void ps_guards_conclude(struct evaluation *eval, struct moment now)
{
	const bool goes_ahead = eval->admitted && !eval->is_read_only;
	if (!goes_ahead)
		ps_permits_release(eval, now);
	for (struct guard_part *guard = eval->slow->guards; guard; guard = guard->next) {
		if (guard->state->lockouts)
			ps_lockout_conclude(eval, guard, now);
		if (guard_refuses(guard))
			continue;
		if (goes_ahead && !part_is_enforced(guard->part)) {
			run_shadow_guard(guard, now);
		} else if (!goes_ahead && guard->state->gate) {
			guard->decision = ps_allow_unlimited;
			record_free_permits(guard, ps_gate_look(guard->state->gate, &guard->request, now.monotonic_ns));
		}
	}
}

void ps_guard_gather(const struct guard_part *guard, struct penstock_outcome *outcome)
{
	const bool has_rate = guard->part->rule->has_rate;
	if (!has_rate || decision_takes_precedence(&guard->decision, &outcome->decision))
		outcome->decision = guard->decision;
	if (!has_rate)
		outcome->cost = 1;
	if (guard_refuses(guard))
		outcome->refill_ns = outcome->decision.retry_after_ns;
}

bool ps_guards_hold(const struct evaluation *eval)
{
	for (const struct guard_part *guard = eval->slow->guards; guard && !eval->is_read_only; guard = guard->next)
		if (guard->permit.gate || guard->pass.breaker || guard_needs_status(guard->part->rule->guard))
			return true;
	return false;
}
