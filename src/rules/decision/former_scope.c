/* After a rule's `scope` has changed, what a key used under the other one counts until it expires. It cannot be carried
 * over beforehand, since each side knows a key only by a hash of its own. So each request looks at the other side, and
 * leaves that much unused on this one. */
#include "rules/guard/permits.h"

static bool has_former_scope(const struct penstock_receipt *receipt, const struct part *part)
{
	return part_headroom(part) && part->usage != USAGE_APART && !part->is_hidden &&
	       receipt->now.unix_ns < part_state(receipt, part)->former_until_ns;
}

/* refusal: the other side's own verdict on this cost, which knows when there will be room. */
static void leave_unused(struct penstock_receipt *receipt, struct part *part, uint64_t used,
                         struct penstock_decision refusal)
{
	uint64_t *headroom = part_headroom(part);
	const uint64_t room = excess(limit_capacity(part_limit(part)), *headroom);
	if (part->cost > room)
		return; /* it never fits */
	if (part->cost + used <= room)
		*headroom += used;
	else
		ps_bar(receipt, part,
		       (struct penstock_decision){ PENSTOCK_DENY, excess(room, used),
		                                   .retry_after_ns = refusal.retry_after_ns ? refusal.retry_after_ns
		                                                                            : PENSTOCK_SECOND });
}

static void look_locally(struct penstock_receipt *receipt, struct part *part)
{
	struct usage *const *usages = part_state(receipt, part)->usages;
	const struct key key = part_hash(receipt, part);
	struct charge look = { .key = key };
	uint64_t used = 0;
	for (enum usage_kind kind = USAGE_MAIN; kind <= USAGE_PINNED; kind++) {
		const uint64_t own = usages[kind] ? ps_ledger_used(usages[kind]->ledger, key, receipt->now) : 0;
		if (!own)
			continue;
		const unsigned decimals = usages[kind]->terms.decimals, new_decimals = part->rule->public.decimals;
		used += ps_carry_amount(own, decimals, new_decimals);
		charge_init(&look, usages[kind]->ledger, key, ps_carry_amount(part->cost, new_decimals, decimals));
		look.limit_index = ps_ledger_limit_index(look.ledger, key);
		ps_ledger_decide(&look, 1, receipt->now, false);
	}
	leave_unused(receipt, part, used, look.decision);
	struct charge lockout = { usages[USAGE_LOCKOUTS] ? usages[USAGE_LOCKOUTS]->ledger : NULL, key, .headroom = 1 };
	if (lockout.ledger && guard_locks_out(part->rule->guard) && !ps_ledger_decide(&lockout, 1, receipt->now, false))
		ps_guard_decide(part->guard, lockout.decision);
}

/* Returns: how many charges it wrote, which is 2 with the lockout's. */
static size_t aim_at_store(const struct penstock_receipt *receipt, const struct part *part,
                           struct penstock_store_charge *charges)
{
	charges[0] = (struct penstock_store_charge){
		.rule = &part_state(receipt, part)->former_rate,
		.binding = receipt->caller->uses[part->rule->public.index].bindings[BINDING_RATE],
		.key = part->key,
		.limit_index = part->limit_index,
		.cost = part->cost,
		.shadow = true, /* so that one's refusal leaves no other unasked */
	};
	if (!guard_locks_out(part->rule->guard))
		return 1;
	charges[1] = ps_lockout_in_store(receipt, part);
	charges[1].shadow = true;
	return 2;
}

enum stage ps_stage_former_scope(struct penstock_receipt *receipt)
{
	struct penstock_store_charge *charges =
	        ps_arena_take(&receipt->arena, 2 * receipt->part_count * sizeof(*charges));
	size_t count = 0;
	for (struct part *part = receipt->parts; part < receipt->parts + receipt->part_count; part++) {
		if (!has_former_scope(receipt, part))
			continue;
		if (part->shared)
			look_locally(receipt, part);
		else if (charges)
			count += aim_at_store(receipt, part, charges + count);
		else
			ps_bar(receipt, part, ps_unavailable);
	}
	return count ? ps_ask_store(receipt, charges, count, true, STAGE_FORMER_SCOPE_SEEN) : STAGE_LOOK;
}

/* What a warm-up or a ramp withholds is not use, so there only a refusal tells anything. */
static uint64_t used_in_store(const struct part *part, const struct penstock_store_charge *look)
{
	const struct penstock_limit *limit = part_limit(part);
	const bool climbs = limit->warmup_ns || limit->ramp.over_ns;
	return look->unasked || (climbs && look->decision.verdict == PENSTOCK_ALLOW)
	               ? 0
	               : excess(limit_capacity(limit), look->decision.remaining);
}

enum stage ps_stage_former_scope_seen(struct penstock_receipt *receipt)
{
	struct part *part = receipt->parts;
	const struct penstock_store_charge *charges = receipt->call.charges;
	for (const struct penstock_store_charge *look = charges; look < charges + receipt->call.count; look++) {
		while (part->rule->public.index != look->rule->rule->index)
			part++;
		if (!look->headroom)
			leave_unused(receipt, part, used_in_store(part, look), look->decision);
		else if (look->decision.verdict == PENSTOCK_DENY)
			ps_guard_decide(part->guard, look->decision);
	}
	return STAGE_LOOK;
}

void ps_former_scope_forget(const struct penstock_receipt *receipt, const struct part *part)
{
	const struct rule_state *state = part_state(receipt, part);
	struct penstock_store_charge charges[2];
	const size_t count = state->former_until_ns && part->local ? aim_at_store(receipt, part, charges) : 0;
	for (size_t i = 0; i < count; i++)
		receipt->caller->store->methods->reset(receipt->caller->store, &charges[i]);
	for (size_t kind = 0; part->shared && kind < USAGE_KINDS; kind++)
		if (state->usages[kind])
			ps_ledger_reset(state->usages[kind]->ledger, part_hash(receipt, part));
}
