/* An override with a shorter period than the file's limit has a separate count, yet a key must keep what it has used.
 * So during the override's first period, a key with no separate count is first charged what it has used under the
 * file's limit. */
#include "rules/decision/stages.h"

/* A store keeps a key under the limit that it was last read by, and the override's would soon forget its use. So the
 * call that reads the file's key by the override's limit also puts it back, at the same instant. */
enum {
	PROBE_OWN_KEY,
	PROBE_FILE_KEY,
	PROBE_PUTS_BACK,
	PROBES,
};

/* The file's limit is the next part. */
static bool may_inherit(const struct evaluation *eval, const struct rule_part *part)
{
	const struct rule *rule = part->rule;
	return part->limiter_kind == LIMITER_SEPARATE && part_headroom(part) && part_headroom(part + 1) &&
	       eval->now.unix_ns < rule->inherits_until_ns[part->limit_index - rule->file_limit_count];
}

/* The headroom makes the charge succeed only on an unused key. So if several requests race, only the first makes it. */
static void inherit_locally(const struct evaluation *eval, const struct rule_part *part)
{
	const struct penstock_limit *limit = part_limit(part);
	const struct charge *file = part[1].local;
	struct moment seen = eval->now;
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW) /* then count only the charges within the shorter period */
		seen.monotonic_ns += part_limit(part + 1)->period_ns - limit->period_ns;
	struct charge charge = *part->local;
	charge.cost = least(ps_keyed_limiter_used(file->keyed_limiter, file->key, seen), limit_capacity(limit));
	charge.headroom = limit_capacity(limit) - charge.cost;
	if (charge.cost && !ps_keyed_limiter_used(charge.keyed_limiter, charge.key, eval->now))
		ps_keyed_limiter_decide(&charge, 1, eval->now, true);
}

static struct penstock_store_charge probe_by(const struct rule_part *part, struct penstock_text key)
{
	return (struct penstock_store_charge){ .rule = part->shared->rule,
		                               .binding = part->shared->binding,
		                               .key = key,
		                               .limit_index = part->limit_index,
		                               .own_limit = part->shared->own_limit,
		                               .shadow = true };
}

enum stage ps_stage_override(struct evaluation *eval)
{
	struct penstock_store_charge *probes =
	        eval->shared_count ? ps_arena_take(&eval->arena, eval->part_count * PROBES * sizeof(*probes)) : NULL;
	size_t count = 0;
	for (struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++) {
		if (!may_inherit(eval, part))
			continue;
		if (part->local) {
			inherit_locally(eval, part);
		} else if (probes) {
			probes[count + PROBE_OWN_KEY] = probe_by(part, part->shared->key);
			probes[count + PROBE_FILE_KEY] = probe_by(part, part[1].shared->key);
			probes[count + PROBE_PUTS_BACK] = probe_by(part + 1, part[1].shared->key);
			count += PROBES;
		} else {
			ps_refuse(eval, part, ps_unavailable);
		}
	}
	return count ? ps_ask_store(eval, probes, count, true, STAGE_OVERRIDE_REPLY) : STAGE_FORMER_SCOPE;
}

static bool is_known(const struct penstock_store_charge *probe)
{
	return !probe->unasked && !probe->is_estimate && probe->decision.verdict != PENSTOCK_UNAVAILABLE;
}

enum stage ps_stage_override_reply(struct evaluation *eval)
{
	struct penstock_store_charge *charges = eval->call.charges;
	size_t count = 0;
	for (size_t i = 0; i < eval->call.count; i += PROBES) {
		struct penstock_store_charge own = charges[i + PROBE_OWN_KEY];
		const struct penstock_store_charge *file = &charges[i + PROBE_FILE_KEY];
		const uint64_t capacity = limit_capacity(&own.rule->limits[own.limit_index]);
		own.headroom = file->decision.remaining;
		own.cost = excess(capacity, own.headroom);
		if (is_known(&own) && is_known(file) && own.cost && own.decision.remaining == capacity)
			charges[count++] = own;
	}
	return count ? ps_ask_store(eval, charges, count, false, STAGE_FORMER_SCOPE) : STAGE_FORMER_SCOPE;
}
