/* After a rule's `scope` has changed, what a key used under the former scope counts until it expires. It cannot be
 * migrated beforehand, since the engine and the store each know a key only by their own hash. So each request reads its
 * key's use on the former side, and leaves that much unused on the present one.
 *
 * The same goes for a rule that has begun to fold its key: the request reads the use under its key as it was sent. */
#include "rules/decision/guard_stage.h"

static bool can_inherit(const struct rule_part *part)
{
	return part_headroom(part) && part->limiter_kind != LIMITER_SEPARATE && !part->is_hidden;
}

/* refusal: the former side's decision on this cost, for its retry time. */
static void leave_unused(struct evaluation *eval, struct rule_part *part, uint64_t used,
                         struct penstock_decision refusal)
{
	uint64_t *headroom = part_headroom(part);
	const uint64_t room = excess(limit_capacity(part_limit(part)), *headroom);
	const bool is_total = part_limit(part)->algorithm == PENSTOCK_TOTAL; /* it knows best whether to say `never` */
	if (part->cost > room && !is_total)
		return; /* it never fits */
	if (part->cost + used <= room || is_total)
		*headroom += used;
	else
		ps_refuse(eval, part,
		          (struct penstock_decision){ PENSTOCK_DENY, excess(room, used),
		                                      .retry_after_ns = refusal.retry_after_ns ? refusal.retry_after_ns
		                                                                               : PENSTOCK_SECOND });
}

static void check_locally(struct evaluation *eval, struct rule_part *part, struct key key)
{
	struct rule_limiter *const *limiters = part_state(eval, part)->limiters;
	struct charge probe = { .key = key };
	uint64_t used = 0;
	for (enum limiter_kind kind = LIMITER_MAIN; kind <= LIMITER_KEY_OVERRIDES; kind++) {
		const uint64_t own =
		        limiters[kind] ? ps_keyed_limiter_used(limiters[kind]->keyed_limiter, key, eval->now) : 0;
		if (!own)
			continue;
		const unsigned decimals = limiters[kind]->limit_set.decimals,
		               new_decimals = part->rule->public.decimals;
		used += ps_convert_amount(own, decimals, new_decimals);
		charge_init(&probe, limiters[kind]->keyed_limiter, key,
		            ps_convert_amount(part->cost, new_decimals, decimals));
		probe.limit_index = ps_keyed_limiter_limit_index(probe.keyed_limiter, key);
		ps_keyed_limiter_decide(&probe, 1, eval->now, false);
	}
	leave_unused(eval, part, used, probe.decision);
	if (limiters[LIMITER_LOCKOUTS] && guard_locks_out(part->rule->guard))
		ps_lockout_check(eval, part->guard, limiters[LIMITER_LOCKOUTS]->keyed_limiter, key);
}

/* Returns: how many charges it wrote, which is 2 with the lockout's. */
static size_t build_store_probes(const struct evaluation *eval, const struct rule_part *part, struct penstock_text key,
                                 struct penstock_store_charge *charges)
{
	charges[0] = (struct penstock_store_charge){
		.rule = &part_state(eval, part)->former_rate,
		.binding = eval->caller->uses[part->rule->public.index].bindings[BINDING_RATE],
		.key = key,
		.limit_index = part->limit_index,
		.own_limit = part->own_limit && limit_counts(part_limit(part)) ? part_limit(part) : NULL,
		.cost = part->cost,
		.shadow = true, /* so that one probe's refusal does not stop the others */
	};
	if (!guard_locks_out(part->rule->guard))
		return 1;
	charges[1] = ps_lockout_in_store(eval, part);
	charges[1].key = key;
	charges[1].shadow = true;
	return 2;
}

enum stage ps_stage_former_scope(struct evaluation *eval)
{
	struct penstock_store_charge *charges =
	        eval->caller->store ? ps_arena_take(&eval->arena, 2 * eval->part_count * sizeof(*charges)) : NULL;
	size_t count = 0;
	for (struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++) {
		if (!can_inherit(part))
			continue;
		const bool has_former_scope = eval->now.unix_ns < part_state(eval, part)->former_until_ns;
		const struct penstock_text *in_store = part->shared       ? part->unfolded_key
		                                       : has_former_scope ? &part->key
		                                                          : NULL;
		if (part->shared && has_former_scope)
			check_locally(eval, part, part_hash(eval, part));
		if (part->local && part->unfolded_key)
			check_locally(eval, part, engine_key(eval->caller->engine, *part->unfolded_key));
		if (in_store && charges)
			count += build_store_probes(eval, part, *in_store, charges + count);
		else if (in_store)
			ps_refuse(eval, part, ps_unavailable);
	}
	return count ? ps_ask_store(eval, charges, count, true, STAGE_FORMER_SCOPE_REPLY) : STAGE_PRECHECK;
}

/* Under a warm-up or a ramp, a low `remaining` need not mean use. There only a refusal is counted. */
static uint64_t used_in_store(const struct rule_part *part, const struct penstock_store_charge *probe)
{
	const struct penstock_limit *limit = part_limit(part);
	const bool is_variable = limit->warmup_ns || limit->ramp.over_ns;
	return probe->unasked || (is_variable && probe->decision.verdict == PENSTOCK_ALLOW)
	               ? 0
	               : excess(limit_capacity(limit), probe->decision.remaining);
}

enum stage ps_stage_former_scope_reply(struct evaluation *eval)
{
	struct rule_part *part = eval->parts;
	const struct penstock_store_charge *charges = eval->call.charges;
	for (const struct penstock_store_charge *probe = charges; probe < charges + eval->call.count; probe++) {
		while (part->rule->public.index != probe->rule->rule->index)
			part++;
		if (!probe->headroom)
			leave_unused(eval, part, used_in_store(part, probe), probe->decision);
		else if (probe->decision.verdict == PENSTOCK_DENY)
			ps_guard_decide(part->guard, probe->decision);
	}
	return STAGE_PRECHECK;
}

static void forget_in_store(const struct evaluation *eval, const struct rule_part *part, struct penstock_text key)
{
	struct penstock_store_charge charges[2];
	const size_t count = build_store_probes(eval, part, key, charges);
	for (size_t i = 0; i < count; i++)
		eval->caller->store->methods->reset(eval->caller->store, &charges[i]);
}

static void forget_locally(const struct rule_state *state, struct key key)
{
	for (size_t kind = 0; kind < LIMITER_KINDS; kind++)
		if (state->limiters[kind])
			ps_keyed_limiter_reset(state->limiters[kind]->keyed_limiter, key);
}

void ps_former_scope_forget(const struct evaluation *eval, const struct rule_part *part)
{
	const struct rule_state *state = part_state(eval, part);
	if (part->local && state->former_until_ns)
		forget_in_store(eval, part, part->key);
	if (part->local && part->unfolded_key)
		forget_locally(state, engine_key(eval->caller->engine, *part->unfolded_key));
	if (part->shared)
		forget_locally(state, part_hash(eval, part));
	if (part->shared && part->unfolded_key)
		forget_in_store(eval, part, *part->unfolded_key);
}
