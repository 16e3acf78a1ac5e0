#include "rules/guard/escort.h"

#include <errno.h>

#include "core/guard/breaker.h"
#include "core/guard/leases.h"
#include "core/verdict.h"

/* Nobody knows when a key's own calls will end. */
#define BUSY_KEY_RETRY_NS PENSTOCK_SECOND

static const struct penstock_decision no_objection = { .verdict = PENSTOCK_ALLOW, .remaining = PENSTOCK_UNLIMITED };

static bool is_enforced(const struct guard_part *guard)
{
	return !guard->part->rule->public.shadow;
}

static bool is_leased(const struct escort *escort, const struct guard_part *guard)
{
	return escort->receipt->caller->store && guard->part->rule->guard->lease_ns;
}

void ps_guard_decide(struct guard_part *guard, struct penstock_decision decision)
{
	if (decision_outranks(&decision, &guard->decision))
		guard->decision = decision;
}

/* ---- Planning ---- */

static struct key gate_key(const struct escort *escort, const struct guard_part *guard)
{
	const struct penstock_text key = guard->part->key;
	return key.length && is_leased(escort, guard) ? ps_lease_key(key.bytes, key.length)
	                                              : local_hash_of(&guard->state->gate->hash, key.bytes, key.length);
}

static uint32_t permits_of(const struct rule *rule, uint32_t limit_index)
{
	return rule->guard->gate.limit == PENSTOCK_AUTO
	               ? PENSTOCK_AUTO
	               : (uint32_t)least(rule->limits[limit_index].count, PENSTOCK_PERMITS_MAX);
}

static void insert(struct escort *escort, struct guard_part *guard)
{
	const bool has_key = guard->part->rule->public.key_count;
	struct guard_part **place = &escort->parts;
	while (*place && (!has_key || (*place)->part->rule->public.key_count))
		place = &(*place)->next;
	guard->next = *place;
	*place = guard;
}

void ps_escort_add(struct penstock_receipt *receipt, struct part *part, uint32_t limit_index, uint32_t reserve,
                   bool has_priority)
{
	const struct rule *rule = part->rule;
	if (!receipt->escort && (receipt->escort = ps_arena_take(&receipt->arena, sizeof(struct escort))))
		*receipt->escort = (struct escort){ .receipt = receipt };
	struct guard_part *guard = receipt->escort ? ps_arena_take(&receipt->arena, sizeof *guard) : NULL;
	if (!guard)
		return;
	*guard = (struct guard_part){
		.part = part,
		.state = &receipt->caller->engine->states[rule->public.index].guard,
		.decision = no_objection,
		.limit_index = limit_index,
		.permit = { .wake = ps_turn_wake, .context = receipt->escort },
	};
	if (guard->state->gate)
		guard->ask =
		        (struct gate_ask){ gate_key(receipt->escort, guard), permits_of(rule, limit_index), reserve,
			                   has_priority ? rule->guard->priority_wait_ns : rule->guard->max_wait_ns };
	part->guard = guard;
	insert(receipt->escort, guard);
	ps_lockout_plan(receipt, guard);
}

/* ---- Permits and trials ---- */

static void note_room(struct guard_part *guard, uint32_t room)
{
	const struct rule *rule = guard->part->rule;
	if (rule->limits[guard->limit_index].count != PENSTOCK_UNLIMITED || rule->guard->gate.limit == PENSTOCK_AUTO)
		ps_guard_decide(guard, (struct penstock_decision){ .verdict = PENSTOCK_ALLOW, .remaining = room });
}

/* A key with too many calls is at fault itself, but one that finds everyone's permits taken is not. */
static void note_permit(struct guard_part *guard, enum penstock_permit_state state, uint32_t room)
{
	if (state == PENSTOCK_PERMIT_HELD)
		note_room(guard, room);
	else if (guard->part->rule->public.key_count && !guard->permit.is_unserved)
		ps_guard_decide(guard,
		                (struct penstock_decision){ PENSTOCK_DENY, .retry_after_ns = BUSY_KEY_RETRY_NS });
	else
		ps_guard_decide(guard, (struct penstock_decision){ .verdict = PENSTOCK_UNAVAILABLE });
}

static void look_at_breaker(struct guard_part *guard, struct moment now, struct penstock_pass *pass)
{
	if (guard->state->breaker)
		ps_guard_decide(guard, ps_breaker_enter(guard->state->breaker, now.monotonic_ns, pass));
}

static void release_part(struct guard_part *guard, struct moment now)
{
	ps_breaker_finish(&guard->pass, PENSTOCK_NO_RESULT, 0, now.monotonic_ns);
	ps_gate_release(&guard->permit, now.monotonic_ns);
}

void ps_escort_release(struct escort *escort, struct moment now)
{
	struct penstock_store *store = escort->receipt->caller->store;
	for (struct guard_part *guard = escort->parts; guard; guard = guard->next)
		release_part(guard, now);
	if (escort->stage == ESCORT_QUEUED)
		ps_turn_forget(escort);
	if (escort->stage == ESCORT_LOOKING)
		store->methods->cancel(store, &escort->look);
	escort->stage = ESCORT_MOVING;
}

static bool suspend(struct escort *escort, enum escort_stage stage)
{
	escort->stage = stage;
	ps_answer_failure(escort->receipt->job, -EINPROGRESS, NULL, "The request is waiting for a permit.");
	return false;
}

static bool bar(struct escort *escort)
{
	escort->receipt->barred = true;
	return ps_charge_rates(escort->receipt);
}

static bool enter_breakers(struct escort *escort)
{
	for (struct guard_part *guard = escort->parts; guard; guard = guard->next) {
		if (!is_enforced(guard))
			continue;
		look_at_breaker(guard, escort->receipt->now, &guard->pass);
		if (guard_refuses(guard))
			return bar(escort);
	}
	return ps_charge_rates(escort->receipt);
}

/* A lease's keeper ends its wait, and only once the store has been asked. */
static bool keep_waiting(struct escort *escort)
{
	const struct guard_part *guard = escort->awaited;
	ps_turn_await(escort, is_leased(escort, guard) ? INT64_MAX : guard->permit.deadline_ns);
	return suspend(escort, ESCORT_QUEUED);
}

static bool take_permits(struct escort *escort)
{
	const int64_t now_ns = escort->receipt->now.monotonic_ns;
	for (; escort->awaited; escort->awaited = escort->awaited->next) {
		struct guard_part *guard = escort->awaited;
		if (!guard->state->gate || !is_enforced(guard))
			continue;
		uint32_t room;
		guard->ask.max_wait_ns -= now_ns - escort->arrived_ns;
		const enum penstock_permit_state state =
		        ps_gate_join(guard->state->gate, &guard->ask, now_ns, &guard->permit, &room);
		if (state == PENSTOCK_PERMIT_WAITING)
			return keep_waiting(escort);
		note_permit(guard, state, room);
		if (state == PENSTOCK_PERMIT_NONE)
			return bar(escort);
	}
	return enter_breakers(escort);
}

static void move_on(struct escort *escort, struct moment now)
{
	escort->stage = ESCORT_MOVING;
	escort->receipt->now = moment_of(now.monotonic_ns, now.unix_ns);
	escort->queued_ns = later(now.monotonic_ns - escort->arrived_ns, 0);
}

bool ps_escort_resume(struct escort *escort, struct moment now)
{
	struct guard_part *guard = escort->awaited;
	uint32_t room;
	const enum penstock_permit_state state = ps_gate_poll(&guard->permit, now.monotonic_ns, &room);
	if (state == PENSTOCK_PERMIT_WAITING)
		return keep_waiting(escort);
	ps_turn_forget(escort);
	move_on(escort, now);
	note_permit(guard, state, room);
	escort->awaited = guard->next;
	return state == PENSTOCK_PERMIT_HELD ? take_permits(escort) : bar(escort);
}

/* ---- Looking first ---- */

/* A refusal is repeated for real, because it counts as demand on a key that is warming up. */
static bool local_rates_allow(struct penstock_receipt *receipt)
{
	if (!receipt->local_count || ps_ledger_decide(receipt->locals, receipt->local_count, receipt->now, false))
		return true;
	if (!ps_ledger_decide(receipt->locals, receipt->local_count, receipt->now, true))
		return false;
	ps_give_back_locals(receipt, receipt->now);
	return true;
}

static bool after_look(struct escort *escort)
{
	struct penstock_receipt *receipt = escort->receipt;
	for (size_t i = 0; i < escort->look.count; i++)
		receipt->asked_store |=
		        !escort->look.charges[i].shadow && escort->look.charges[i].decision.verdict != PENSTOCK_ALLOW;
	if (!receipt->asked_store)
		return take_permits(escort);
	for (size_t i = 0; i < escort->look.count; i++) {
		struct penstock_store_charge *charge = &receipt->call.charges[i];
		*charge = escort->look.charges[i];
		if (charge->shadow) {
			charge->decision = no_objection;
			charge->unasked = true;
		}
	}
	return ps_conclude(receipt, receipt->now);
}

static void store_looked(struct penstock_store_call *look)
{
	struct escort *escort = (struct escort *)look;
	struct penstock_job *job = escort->receipt->job;
	move_on(escort, receipt_now(escort->receipt));
	if (after_look(escort) && job->done)
		job->done(job);
}

static bool look_at_store(struct escort *escort)
{
	struct penstock_receipt *receipt = escort->receipt;
	struct penstock_store *store = receipt->caller->store;
	struct penstock_store_charge *charges = ps_arena_take(&receipt->arena, receipt->call.count * sizeof *charges);
	if (!charges)
		return take_permits(escort);
	memcpy(charges, receipt->call.charges, receipt->call.count * sizeof *charges);
	escort->look = (struct penstock_store_call){ charges, receipt->call.count, .rehearse = true,
		                                     .done = store_looked, .blocks = receipt->call.blocks };
	return store->methods->submit(store, &escort->look) ? after_look(escort) : suspend(escort, ESCORT_LOOKING);
}

static bool will_wait(const struct escort *escort)
{
	const int64_t now_ns = escort->receipt->now.monotonic_ns;
	for (const struct guard_part *guard = escort->parts; guard; guard = guard->next)
		if (guard->state->gate && is_enforced(guard) &&
		    (is_leased(escort, guard) ||
		     (guard->ask.max_wait_ns && !ps_gate_look(guard->state->gate, &guard->ask, now_ns))))
			return true;
	return false;
}

bool ps_escort_begin(struct escort *escort)
{
	struct penstock_receipt *receipt = escort->receipt;
	bool needs_permit = false;
	escort->arrived_ns = receipt->now.monotonic_ns;
	escort->awaited = escort->parts;
	for (struct guard_part *guard = escort->parts; guard; guard = guard->next) {
		ps_lockout_look(guard, receipt->now);
		look_at_breaker(guard, receipt->now, NULL);
		if (guard->state->gate && !guard->ask.limit)
			ps_guard_decide(guard, (struct penstock_decision){ .verdict = PENSTOCK_NEVER });
		receipt->barred |= guard_refuses(guard) && is_enforced(guard);
		needs_permit |= guard->state->gate && is_enforced(guard);
	}
	if (receipt->barred || receipt->looks)
		return ps_charge_rates(receipt);
	if (needs_permit && !local_rates_allow(receipt))
		return ps_conclude(receipt, receipt->now);
	return receipt->call.count && will_wait(escort) ? look_at_store(escort) : take_permits(escort);
}

/* ---- The answer ---- */

/* A shadow rule holds nothing up, so it has no queue. */
static void shadow(struct guard_part *guard, struct moment now)
{
	uint32_t room;
	guard->ask.max_wait_ns = 0;
	if (guard->state->gate) {
		const enum penstock_permit_state state =
		        ps_gate_join(guard->state->gate, &guard->ask, now.monotonic_ns, &guard->permit, &room);
		note_permit(guard, state, room);
	}
	if (!guard_refuses(guard))
		look_at_breaker(guard, now, &guard->pass);
	if (guard_refuses(guard))
		release_part(guard, now);
}

void ps_escort_conclude(struct escort *escort, struct moment now)
{
	const struct penstock_receipt *receipt = escort->receipt;
	const bool goes_ahead = receipt->admitted && !receipt->looks;
	if (!goes_ahead)
		ps_escort_release(escort, now);
	for (struct guard_part *guard = escort->parts; guard; guard = guard->next) {
		ps_lockout_conclude(receipt, guard, now);
		if (guard_refuses(guard))
			continue;
		if (goes_ahead && !is_enforced(guard)) {
			shadow(guard, now);
		} else if (!goes_ahead && guard->state->gate) {
			guard->decision = no_objection;
			note_room(guard, ps_gate_look(guard->state->gate, &guard->ask, now.monotonic_ns));
		}
	}
}

void ps_escort_gather(const struct guard_part *guard, struct penstock_outcome *outcome)
{
	const struct part *part = guard->part;
	if (!part->rule->has_rate) {
		outcome->limit += guard->limit_index;
		outcome->cost = 1;
	}
	if (!part->rule->has_rate || decision_outranks(&guard->decision, &outcome->decision))
		outcome->decision = guard->decision;
	if (guard_refuses(guard))
		outcome->refill_ns = outcome->decision.retry_after_ns;
}

bool ps_escort_holds(const struct escort *escort)
{
	for (const struct guard_part *guard = escort->parts; guard && !escort->receipt->looks; guard = guard->next)
		if (guard->permit.gate || guard->pass.breaker || guard->part->rule->guard->has_refund)
			return true;
	return false;
}
