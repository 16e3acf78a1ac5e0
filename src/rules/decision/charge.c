/* The moment at which a request goes ahead: all its rules are charged, or none. The local ones go first, then the
 * shared ones, then the shadows. */
#include "rules/decision/guard_stage.h"
#include "rules/decision/queue_stage.h"

const struct penstock_decision ps_allow_unlimited = { .verdict = PENSTOCK_ALLOW, .remaining = PENSTOCK_UNLIMITED };
const struct penstock_decision ps_never = { .verdict = PENSTOCK_NEVER };
const struct penstock_decision ps_unavailable = { .verdict = PENSTOCK_UNAVAILABLE };

/* ---- The charges ---- */

void ps_refuse(struct penstock_receipt *receipt, struct rule_part *part, struct penstock_decision refusal)
{
	struct penstock_decision *kept = ps_arena_take(&receipt->arena, sizeof(*kept));
	if (kept)
		*kept = refusal;
	part->decision = kept ? kept : &ps_unavailable;
	receipt->is_refused = true;
}

static void swap_locals(struct penstock_receipt *receipt, struct charge *first, struct charge *second)
{
	const struct charge kept = *first;
	*first = *second;
	*second = kept;
	for (struct rule_part *part = receipt->parts; part < receipt->parts + receipt->part_count; part++) {
		struct charge *moved = part->local == first ? second : part->local == second ? first : NULL;
		if (moved && part->decision == &part->local->decision)
			part->decision = &moved->decision;
		part->local = moved ? moved : part->local;
	}
}

static void swap_shareds(struct penstock_receipt *receipt, struct penstock_store_charge *first,
                         struct penstock_store_charge *second)
{
	const struct penstock_store_charge kept = *first;
	*first = *second;
	*second = kept;
	for (struct rule_part *part = receipt->parts; part < receipt->parts + receipt->part_count; part++) {
		struct penstock_store_charge *moved = part->shared == first    ? second
		                                      : part->shared == second ? first
		                                                               : NULL;
		if (moved && part->decision == &part->shared->decision)
			part->decision = &moved->decision;
		part->shared = moved ? moved : part->shared;
		struct penstock_store_charge **lockout = part->guard ? &part->guard->shared_lockout : NULL;
		if (lockout && (*lockout == first || *lockout == second))
			*lockout = *lockout == first ? second : first;
	}
}

/* Those that are set aside lie just past the ends of the lists. */
void ps_set_aside(struct penstock_receipt *receipt, struct rule_part *part)
{
	if (part->local)
		swap_locals(receipt, part->local, &receipt->locals[--receipt->local_count]);
	else
		swap_shareds(receipt, part->shared, &receipt->shareds[--receipt->shared_count]);
}

void ps_put_back(struct penstock_receipt *receipt, struct rule_part *part)
{
	if (part->local)
		swap_locals(receipt, part->local, &receipt->locals[receipt->local_count++]);
	else
		swap_shareds(receipt, part->shared, &receipt->shareds[receipt->shared_count++]);
}

void ps_redirect_charges(struct penstock_receipt *receipt)
{
	const struct rule_part *end = receipt->parts + receipt->part_count;
	for (const struct rule_part *part = receipt->parts; receipt->caller->engine->is_replaced && part < end; part++)
		if (part->local && !part_has_place(part))
			part->local->cost = ps_rule_limiter_redirect(part_state(receipt, part)->limiters[part->limiter],
			                                             part->limit_index ? part_limit(part) : NULL,
			                                             part->cost, part->local);
}

NOINLINE void ps_refund_locals(struct penstock_receipt *receipt, struct moment now)
{
	for (struct charge *charge = receipt->locals; charge < receipt->locals + receipt->local_count; charge++) {
		if (!charge->cost || receipt->is_dry_run)
			continue;
		ps_keyed_limiter_settle(charge, 0, now);
		charge->decision.remaining = charge->uncharged_remaining;
	}
}

/* A hidden part never refuses, so a cost that does not fit takes what is left. */
NOINLINE static void fill_hidden_parts(const struct penstock_receipt *receipt, struct moment now)
{
	for (struct rule_part *part = receipt->parts; part < receipt->parts + receipt->part_count; part++) {
		if (!part->is_hidden || part->decision->verdict == PENSTOCK_ALLOW)
			continue;
		*(part->local ? &part->local->cost : &part->shared->cost) = 0;
		ps_settle_part(receipt, part, least(part->decision->remaining, part->cost), now);
	}
}

/* ---- The stages ---- */

enum stage ps_conclude(struct penstock_receipt *receipt, struct moment now)
{
	const bool is_charged = receipt->admitted && !receipt->is_dry_run;
	for (size_t i = 0; i < receipt->shadow_count; i++)
		ps_keyed_limiter_decide(&receipt->shadows[i], 1, now, is_charged);
	if (is_charged && receipt->caller->engine->common->journal)
		ps_journal_admission(receipt);
	if (is_charged && receipt->caller->engine->rules->has_operator_limits)
		fill_hidden_parts(receipt, now);
	const struct slow_path *slow = receipt->slow;
	if (slow) {
		ps_guards_conclude(receipt, now);
		ps_waits_conclude(receipt, now);
		ps_key_quotas_release(receipt, now);
	}
	ps_answer(receipt, later(now.monotonic_ns - receipt->now.monotonic_ns, 0));
	return slow && slow->visit ? STAGE_TICKET : STAGE_ANSWERED;
}

enum stage ps_stage_proceed(struct penstock_receipt *receipt)
{
	if (!ps_waits_use_turns(receipt))
		return STAGE_PRECHECK;
	ps_redirect_charges(receipt);
	ps_breakers_enter(receipt);
	return STAGE_CHARGE;
}

/* A bucket may have filled since it was looked at. The request then keeps only its place in that bucket's queue. */
NOINLINE static enum stage queue_after_all(struct penstock_receipt *receipt, struct wait *wait, struct moment now)
{
	struct penstock_store *store = receipt->caller->store;
	ps_wait_begin(receipt, wait);
	ps_permits_release(receipt, now);
	ps_refund_locals(receipt, now);
	for (struct penstock_store_charge *charge = receipt->shareds; charge < receipt->shareds + receipt->shared_count;
	     charge++)
		if (charge->decision.verdict == PENSTOCK_ALLOW && charge->cost) {
			store->methods->settle(store, charge, 0);
			charge->decision.remaining += charge->unasked ? 0 : charge->cost;
		}
	receipt->admitted = receipt->asked_store = false;
	receipt->now = now;
	return STAGE_RESERVE_REPLY;
}

static enum stage after_charges(struct penstock_receipt *receipt, struct moment now)
{
	struct wait *wait = receipt->slow && receipt->admitted ? ps_waits_find_delayed(receipt) : NULL;
	return wait ? queue_after_all(receipt, wait, now) : ps_conclude(receipt, now);
}

FLATTEN enum stage ps_stage_charge(struct penstock_receipt *receipt)
{
	const bool allowed =
	        !receipt->local_count || ps_keyed_limiter_decide(receipt->locals, receipt->local_count, receipt->now,
	                                                         !receipt->is_refused && !receipt->is_dry_run);
	receipt->admitted = allowed && !receipt->is_refused;
	receipt->asked_store = receipt->admitted && receipt->shared_count;
	return receipt->asked_store ? ps_ask_store(receipt, receipt->shareds, receipt->shared_count,
	                                           receipt->is_dry_run, STAGE_CHARGE_REPLY)
	                            : after_charges(receipt, receipt->now);
}

enum stage ps_stage_charge_reply(struct penstock_receipt *receipt)
{
	const struct moment now = receipt_now(receipt);
	for (size_t i = 0; i < receipt->shared_count; i++)
		receipt->admitted &=
		        receipt->shareds[i].shadow || receipt->shareds[i].decision.verdict == PENSTOCK_ALLOW;
	if (!receipt->admitted)
		ps_refund_locals(receipt, now);
	return after_charges(receipt, now);
}
