/* The moment at which a request goes ahead: all its rules are charged, or none. The local ones go first, then the
 * shared ones, then the shadows. */
#include "rules/decision/guard_stage.h"
#include "rules/decision/queue_stage.h"

const struct penstock_decision ps_allow_unlimited = { .verdict = PENSTOCK_ALLOW, .remaining = PENSTOCK_UNLIMITED };
const struct penstock_decision ps_never = { .verdict = PENSTOCK_NEVER };
const struct penstock_decision ps_unavailable = { .verdict = PENSTOCK_UNAVAILABLE };

/* ---- The charges ---- */

void ps_refuse(struct evaluation *eval, struct rule_part *part, struct penstock_decision refusal)
{
	struct penstock_decision *kept = ps_arena_take(&eval->arena, sizeof(*kept));
	if (kept)
		*kept = refusal;
	part->decision = kept ? kept : &ps_unavailable;
	eval->is_refused = true;
}

static void swap_locals(struct evaluation *eval, struct charge *first, struct charge *second)
{
	const struct charge kept = *first;
	*first = *second;
	*second = kept;
	for (struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++) {
		struct charge *moved = part->local == first ? second : part->local == second ? first : NULL;
		if (moved && part->decision == &part->local->decision)
			part->decision = &moved->decision;
		part->local = moved ? moved : part->local;
	}
}

static void swap_shareds(struct evaluation *eval, struct penstock_store_charge *first,
                         struct penstock_store_charge *second)
{
	const struct penstock_store_charge kept = *first;
	*first = *second;
	*second = kept;
	for (struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++) {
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

/* A charge that is set aside lies just past the end of its list. */
static inline bool is_set_aside(const struct evaluation *eval, const struct rule_part *part)
{
	return part->local ? part->local >= eval->locals + eval->local_count
	                   : part->shared >= eval->shareds + eval->shared_count;
}

void ps_set_aside(struct evaluation *eval, struct rule_part *part)
{
	assert(!is_set_aside(eval, part));
	if (part->local)
		swap_locals(eval, part->local, &eval->locals[--eval->local_count]);
	else
		swap_shareds(eval, part->shared, &eval->shareds[--eval->shared_count]);
}

void ps_put_back(struct evaluation *eval, struct rule_part *part)
{
	assert(is_set_aside(eval, part));
	if (part->local)
		swap_locals(eval, part->local, &eval->locals[eval->local_count++]);
	else
		swap_shareds(eval, part->shared, &eval->shareds[eval->shared_count++]);
}

void ps_redirect_charges(struct evaluation *eval)
{
	const struct rule_part *end = eval->parts + eval->part_count;
	for (const struct rule_part *part = eval->parts; eval->caller->engine->is_replaced && part < end; part++)
		if (part->local && !part_has_place(part))
			part->local->cost = part_redirect(eval, part, part->cost, part->local);
}

NOINLINE void ps_refund_locals(struct evaluation *eval, struct moment now)
{
	for (struct charge *charge = eval->locals; charge < eval->locals + eval->local_count; charge++) {
		if (!charge->cost || eval->is_dry_run)
			continue;
		ps_keyed_limiter_settle(charge, 0, now);
		charge->decision.remaining = charge->uncharged_remaining;
	}
}

/* A hidden part must not refuse the request. If the cost did not fit, it is charged whatever was left. */
NOINLINE static void fill_hidden_parts(const struct evaluation *eval, struct moment now)
{
	for (struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++) {
		if (!part->is_hidden || part->decision->verdict == PENSTOCK_ALLOW)
			continue;
		*(part->local ? &part->local->cost : &part->shared->cost) = 0;
		ps_settle_part(eval, part, least(part->decision->remaining, part->cost), now);
	}
}

/* ---- The stages ---- */

enum stage ps_conclude(struct evaluation *eval, struct moment now)
{
	const bool is_charged = eval->admitted && !eval->is_dry_run;
	for (size_t i = 0; i < eval->shadow_count; i++)
		ps_keyed_limiter_decide(&eval->shadows[i], 1, now, is_charged);
	if (is_charged && eval->caller->engine->common->journal)
		ps_journal_admission(eval);
	if (is_charged && eval->caller->engine->rules->has_operator_limits)
		fill_hidden_parts(eval, now);
	const struct slow_path *slow = eval->slow;
	if (slow) {
		ps_guards_conclude(eval, now);
		if (slow->waits)
			ps_waits_conclude(eval, now);
		if (slow->key_quotas)
			ps_key_quotas_release(eval, now);
		if (!eval->admitted && eval->shared_count && ps_details_ask(eval))
			return STAGE_DETAILS_REPLY;
	}
	ps_answer(eval, later(now.monotonic_ns - eval->now.monotonic_ns, 0));
	return slow && slow->room ? STAGE_TICKET : STAGE_ANSWERED;
}

enum stage ps_stage_proceed(struct evaluation *eval)
{
	if (eval->slow->waits && !ps_waits_use_turns(eval))
		return STAGE_PRECHECK;
	ps_redirect_charges(eval);
	ps_breakers_enter(eval);
	return STAGE_CHARGE;
}

/* The charge came with a wait, perhaps because the bucket filled after the precheck. The request keeps only its place
 * in that bucket's queue, and gives back everything else. */
NOINLINE static enum stage queue_after_all(struct evaluation *eval, struct wait *wait, struct moment now)
{
	struct penstock_store *store = eval->caller->store;
	ps_wait_begin(eval, wait);
	ps_permits_release(eval, now);
	ps_refund_locals(eval, now);
	for (struct penstock_store_charge *charge = eval->shareds; charge < eval->shareds + eval->shared_count;
	     charge++)
		if (charge->decision.verdict == PENSTOCK_ALLOW && charge->cost) {
			store->methods->settle(store, charge, 0);
			charge->decision.remaining += charge->unasked ? 0 : charge->cost;
		}
	eval->admitted = eval->asked_store = false;
	eval->now = now;
	return STAGE_RESERVE_REPLY;
}

static enum stage after_charges(struct evaluation *eval, struct moment now)
{
	struct wait *wait = eval->slow && eval->slow->waits && eval->admitted ? ps_waits_find_delayed(eval) : NULL;
	return wait ? queue_after_all(eval, wait, now) : ps_conclude(eval, now);
}

FLATTEN enum stage ps_stage_charge(struct evaluation *eval)
{
	const bool allowed = !eval->local_count || ps_keyed_limiter_decide(eval->locals, eval->local_count, eval->now,
	                                                                   !eval->is_refused && !eval->is_dry_run);
	eval->admitted = allowed && !eval->is_refused;
	eval->asked_store = eval->admitted && eval->shared_count;
	return eval->asked_store
	               ? ps_ask_store(eval, eval->shareds, eval->shared_count, eval->is_dry_run, STAGE_CHARGE_REPLY)
	               : after_charges(eval, eval->now);
}

enum stage ps_stage_charge_reply(struct evaluation *eval)
{
	const struct moment now = eval_now(eval);
	for (size_t i = 0; i < eval->shared_count; i++)
		eval->admitted &= eval->shareds[i].shadow || eval->shareds[i].decision.verdict == PENSTOCK_ALLOW;
	if (!eval->admitted)
		ps_refund_locals(eval, now);
	return after_charges(eval, now);
}
