/* The moment at which a request goes ahead: all its rules are charged, or none. The local ones go first, then the
 * shared ones, then the shadows. */
#include "rules/guard/permits.h"
#include "rules/wait/stage.h"

const struct penstock_decision ps_no_objection = { .verdict = PENSTOCK_ALLOW, .remaining = PENSTOCK_UNLIMITED };
const struct penstock_decision ps_never = { .verdict = PENSTOCK_NEVER };
const struct penstock_decision ps_unavailable = { .verdict = PENSTOCK_UNAVAILABLE };

/* ---- The charges ---- */

void ps_bar(struct penstock_receipt *receipt, struct part *part, struct penstock_decision refusal)
{
	struct penstock_decision *kept = ps_arena_take(&receipt->arena, sizeof(*kept));
	if (kept)
		*kept = refusal;
	part->decision = kept ? kept : &ps_unavailable;
	receipt->barred = true;
}

static void swap_locals(struct penstock_receipt *receipt, struct charge *first, struct charge *second)
{
	const struct charge kept = *first;
	*first = *second;
	*second = kept;
	for (struct part *part = receipt->parts; part < receipt->parts + receipt->part_count; part++) {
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
	for (struct part *part = receipt->parts; part < receipt->parts + receipt->part_count; part++) {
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
void ps_set_aside(struct penstock_receipt *receipt, struct part *part)
{
	if (part->local)
		swap_locals(receipt, part->local, &receipt->locals[--receipt->local_count]);
	else
		swap_shareds(receipt, part->shared, &receipt->shareds[--receipt->shared_count]);
}

void ps_put_back(struct penstock_receipt *receipt, struct part *part)
{
	if (part->local)
		swap_locals(receipt, part->local, &receipt->locals[receipt->local_count++]);
	else
		swap_shareds(receipt, part->shared, &receipt->shareds[receipt->shared_count++]);
}

void ps_follow_usages(struct penstock_receipt *receipt)
{
	const struct part *end = receipt->parts + receipt->part_count;
	for (const struct part *part = receipt->parts; receipt->caller->engine->is_replaced && part < end; part++)
		if (part->local && !part_has_place(part))
			part->local->cost =
			        ps_usage_redirect(part_state(receipt, part)->usages[part->usage],
			                          part->limit_index ? part_limit(part) : NULL, part->cost, part->local);
}

NOINLINE void ps_give_back_locals(struct penstock_receipt *receipt, struct moment now)
{
	for (struct charge *charge = receipt->locals; charge < receipt->locals + receipt->local_count; charge++) {
		if (!charge->cost || receipt->rehearses)
			continue;
		ps_ledger_settle(charge, 0, now);
		charge->decision.remaining = charge->uncharged_remaining;
	}
}

/* A hidden part never refuses, so a cost that does not fit takes what is left. */
NOINLINE static void fill_hidden_parts(const struct penstock_receipt *receipt, struct moment now)
{
	for (struct part *part = receipt->parts; part < receipt->parts + receipt->part_count; part++) {
		if (!part->is_hidden || part->decision->verdict == PENSTOCK_ALLOW)
			continue;
		*(part->local ? &part->local->cost : &part->shared->cost) = 0;
		ps_settle_part(receipt, part, least(part->decision->remaining, part->cost), now);
	}
}

/* ---- The stages ---- */

enum stage ps_conclude(struct penstock_receipt *receipt, struct moment now)
{
	const bool is_charged = receipt->admitted && !receipt->rehearses;
	for (size_t i = 0; i < receipt->shadow_count; i++)
		ps_ledger_decide(&receipt->shadows[i], 1, now, is_charged);
	if (is_charged && receipt->caller->engine->lineage->journal)
		ps_journal_admission(receipt);
	if (is_charged && receipt->caller->engine->rules->has_operators_limits)
		fill_hidden_parts(receipt, now);
	const struct progress *progress = receipt->progress;
	if (progress) {
		ps_guards_conclude(receipt, now);
		ps_waits_conclude(receipt, now);
		ps_rations_release(receipt, now);
	}
	ps_answer(receipt, later(now.monotonic_ns - receipt->now.monotonic_ns, 0));
	return progress && progress->visit ? STAGE_TICKET : STAGE_ANSWERED;
}

enum stage ps_stage_go(struct penstock_receipt *receipt)
{
	if (!ps_waits_use_turns(receipt))
		return STAGE_LOOK;
	ps_follow_usages(receipt);
	ps_breakers_enter(receipt);
	return STAGE_CHARGE;
}

/* A bucket may have filled since it was looked at. The request then keeps only its place in that bucket's queue. */
NOINLINE static enum stage queue_after_all(struct penstock_receipt *receipt, struct wait *wait, struct moment now)
{
	struct penstock_store *store = receipt->caller->store;
	ps_wait_begin(receipt, wait);
	ps_permits_release(receipt, now);
	ps_give_back_locals(receipt, now);
	for (struct penstock_store_charge *charge = receipt->shareds; charge < receipt->shareds + receipt->shared_count;
	     charge++)
		if (charge->decision.verdict == PENSTOCK_ALLOW && charge->cost) {
			store->methods->settle(store, charge, 0);
			charge->decision.remaining += charge->unasked ? 0 : charge->cost;
		}
	receipt->admitted = receipt->asked_store = false;
	receipt->now = now;
	return STAGE_RESERVED;
}

static enum stage after_charges(struct penstock_receipt *receipt, struct moment now)
{
	struct wait *wait = receipt->progress && receipt->admitted ? ps_waits_find_delayed(receipt) : NULL;
	return wait ? queue_after_all(receipt, wait, now) : ps_conclude(receipt, now);
}

FLATTEN enum stage ps_stage_charge(struct penstock_receipt *receipt)
{
	const bool allowed =
	        !receipt->local_count || ps_ledger_decide(receipt->locals, receipt->local_count, receipt->now,
	                                                  !receipt->barred && !receipt->rehearses);
	receipt->admitted = allowed && !receipt->barred;
	receipt->asked_store = receipt->admitted && receipt->shared_count;
	return receipt->asked_store ? ps_ask_store(receipt, receipt->shareds, receipt->shared_count, receipt->rehearses,
	                                           STAGE_CHARGED)
	                            : after_charges(receipt, receipt->now);
}

enum stage ps_stage_charged(struct penstock_receipt *receipt)
{
	const struct moment now = receipt_now(receipt);
	for (size_t i = 0; i < receipt->shared_count; i++)
		receipt->admitted &=
		        receipt->shareds[i].shadow || receipt->shareds[i].decision.verdict == PENSTOCK_ALLOW;
	if (!receipt->admitted)
		ps_give_back_locals(receipt, now);
	return after_charges(receipt, now);
}
