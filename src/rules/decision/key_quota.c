/* Keeps one client's flood of new keys from filling a rule's table. Once a rule is short of room for keys, here or in
 * the store, each client address may add only a small part of the room that is left, and a key counts against it for as
 * long as that key lives. Keys that exist are not affected.
 *
 * The quota shrinks with the room, so a flood stops well before the room is gone: 100 addresses get under a third of
 * it, and an address that has added no key can add one while any room is left. */
#include "rules/decision/stages.h"

#define QUOTA_DIVISOR 256

struct key_quota {
	struct key_quota *next;
	struct rule_part *part;
	struct key client; /* a hash of the address and the rule; zeroed if there is no address */
	struct charge claim;
	bool is_checked, has_claim;
	bool key_must_exist;
};

static struct key client_of(const struct evaluation *eval, const struct rule_part *part)
{
	struct {
		struct ip ip;
		uint64_t rule;
	} client = { .rule = part_state(eval, part)->journal_names[part->limiter_kind] };
	const struct penstock_text *address = ps_find_attribute(&eval->job->request, "ip");
	if (!address || !ps_parse_ip(*address, &client.ip))
		return (struct key){ 0 };
	client.ip = ip_client(client.ip);
	return local_hash_of(&eval->caller->engine->common->hash, &client, sizeof(client));
}

NOINLINE void ps_key_quota_plan(struct evaluation *eval, struct rule_part *part)
{
	if (eval->is_read_only || !part->cost || part->rule->public.shadow)
		return;
	const struct key client = client_of(eval, part);
	/* Without an address there is no quota. A local table still stops at its own size, but for a store the engine
	 * must check. */
	struct slow_path *slow = client.low || part->shared ? ps_slow_path(eval) : NULL;
	struct key_quota *quota = slow ? ps_arena_take(&eval->arena, sizeof(*quota)) : NULL;
	if (!quota)
		return;
	*quota = (struct key_quota){ .next = slow->key_quotas, .part = part, .client = client };
	slow->key_quotas = quota;
}

/* Returns: whether the request may add a key. */
static bool claim(const struct evaluation *eval, struct key_quota *quota, size_t room)
{
	if (!room || !quota->client.low)
		return room;
	charge_init(&quota->claim, eval->caller->engine->common->key_quotas, quota->client, 1);
	quota->claim.headroom = PENSTOCK_COUNT_MAX - (room / QUOTA_DIVISOR + 1);
	while (quota->claim.limit_index + 1 < KEY_QUOTA_LIMITS &&
	       key_quota_period(quota->claim.limit_index) < limit_lifetime_ns(part_limit(quota->part)))
		quota->claim.limit_index++;
	return quota->has_claim = ps_keyed_limiter_decide(&quota->claim, 1, eval->now, true);
}

bool ps_key_quotas_claim(struct evaluation *eval)
{
	struct penstock_store *store = eval->caller->store;
	bool must_see_keys = false;
	for (struct key_quota *quota = eval->slow->key_quotas; quota; quota = quota->next) {
		struct rule_part *part = quota->part;
		if (quota->is_checked ||
		    (part->local && ps_keyed_limiter_used(part->local->keyed_limiter, part->local->key, eval->now)))
			continue;
		quota->is_checked = true;
		const size_t room = part->local ? ps_keyed_limiter_keys_left(part->local->keyed_limiter, eval->now)
		                                : store->methods->room(store, part->shared->binding);
		if (room == SIZE_MAX || claim(eval, quota, room))
			continue;
		if (part->local)
			ps_refuse(eval, part, ps_unavailable);
		else
			must_see_keys = quota->key_must_exist = true;
	}
	return must_see_keys;
}

void ps_key_quotas_check(struct evaluation *eval)
{
	for (struct key_quota *quota = eval->slow->key_quotas; quota; quota = quota->next) {
		if (quota->key_must_exist && quota->part->shared->is_new_key)
			ps_refuse(eval, quota->part, ps_unavailable);
		quota->key_must_exist = false;
	}
}

void ps_key_quotas_release(struct evaluation *eval, struct moment now)
{
	for (const struct key_quota *quota = eval->slow->key_quotas; quota; quota = quota->next)
		if (quota->has_claim && !(eval->admitted && (quota->part->local || quota->part->shared->is_new_key)))
			ps_keyed_limiter_settle(&quota->claim, 0, now);
	eval->slow->key_quotas = NULL;
}
