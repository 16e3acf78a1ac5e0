/* An override with a shorter period counts apart from the file's limit, and yet a key keeps what it has used. So during
 * the override's first period, a key that has no count there is first charged what the file's limit has for it. */
#include "rules/decision/stages.h"

/* The file's limit is the next part. */
static bool may_inherit(const struct penstock_receipt *receipt, const struct part *part)
{
	const struct rule *rule = part->rule;
	return part->usage == USAGE_APART && part_headroom(part) && part_headroom(part + 1) &&
	       receipt->now.unix_ns < rule->inherits_until_ns[part->limit_index - rule->file_limit_count];
}

/* Each charge leaves all the rest unused, so of requests that race, only the first makes it. */
static void inherit_locally(const struct penstock_receipt *receipt, const struct part *part)
{
	const struct penstock_limit *limit = part_limit(part);
	const struct charge *file = part[1].local;
	struct moment seen = receipt->now;
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW) /* then only the charges of the shorter period are left */
		seen.monotonic_ns += part_limit(part + 1)->period_ns - limit->period_ns;
	struct charge charge = *part->local;
	charge.cost = least(ps_ledger_used(file->ledger, file->key, seen), limit_capacity(limit));
	charge.headroom = limit_capacity(limit) - charge.cost;
	if (charge.cost && !ps_ledger_used(charge.ledger, charge.key, receipt->now))
		ps_ledger_decide(&charge, 1, receipt->now, true);
}

static struct penstock_store_charge look_by_override(const struct part *part, struct penstock_text key)
{
	return (struct penstock_store_charge){ .rule = part->shared->rule,
		                               .binding = part->shared->binding,
		                               .key = key,
		                               .limit_index = part->limit_index,
		                               .shadow = true };
}

enum stage ps_stage_override(struct penstock_receipt *receipt)
{
	struct penstock_store_charge *looks = ps_arena_take(&receipt->arena, receipt->part_count * sizeof(*looks));
	size_t count = 0;
	for (struct part *part = receipt->parts; part < receipt->parts + receipt->part_count; part++) {
		if (!may_inherit(receipt, part))
			continue;
		if (part->local) {
			inherit_locally(receipt, part);
		} else if (looks) {
			looks[count++] = look_by_override(part, part->shared->key);
			looks[count++] = look_by_override(part, part[1].shared->key);
		} else {
			ps_bar(receipt, part, ps_unavailable);
		}
	}
	return count ? ps_ask_store(receipt, looks, count, true, STAGE_OVERRIDE_SEEN) : STAGE_FORMER_SCOPE;
}

static bool is_known(const struct penstock_store_charge *look)
{
	return !look->unasked && !look->is_estimate && look->decision.verdict != PENSTOCK_UNAVAILABLE;
}

enum stage ps_stage_override_seen(struct penstock_receipt *receipt)
{
	struct penstock_store_charge *charges = receipt->call.charges;
	size_t count = 0;
	for (size_t i = 0; i < receipt->call.count; i += 2) {
		struct penstock_store_charge own = charges[i];
		const uint64_t capacity = limit_capacity(&own.rule->limits[own.limit_index]);
		own.headroom = charges[i + 1].decision.remaining;
		own.cost = excess(capacity, own.headroom);
		if (is_known(&own) && is_known(&charges[i + 1]) && own.cost && own.decision.remaining == capacity)
			charges[count++] = own;
	}
	return count ? ps_ask_store(receipt, charges, count, false, STAGE_FORMER_SCOPE) : STAGE_FORMER_SCOPE;
}
