/* Once a rule is short of room for keys, here or in the store, each client address may add only a small part of the
 * room that is left, for as long as such a key lives. Keys that exist are not affected. The part shrinks with the room,
 * so a flood stops well before the room is gone: 100 addresses get under a third of it, and an address that has added
 * no key can add one until it is. */
#include "rules/decision/stages.h"

enum {
	PARTS_OF_ROOM = 256,
	LIFETIME_CLASSES = 14,   /* from a second, each four times the last, to a year */
	MEMORY_SHARE = 64,       /* the addresses get one part of `memory` in this many again, */
	LEAST_BYTES = 256 << 10, /* and room for some thousands at least */
	IPV6_CLIENT_BITS = 64,
};

struct ration {
	struct ration *next;
	struct part *part;
	struct key client; /* with the rule; zeroed if the request has no address */
	struct charge claim;
	bool is_judged, has_claim;
	bool key_must_exist;
};

static int64_t lifetime_of_class(uint32_t index)
{
	return earlier(PENSTOCK_SECOND << 2 * index, PENSTOCK_PERIOD_MAX);
}

int ps_rations_new(size_t memory_bytes, struct ledger **rations)
{
	struct penstock_limit limits[LIFETIME_CLASSES];
	for (uint32_t i = 0; i < LIFETIME_CLASSES; i++)
		limits[i] = (struct penstock_limit){ PENSTOCK_FIXED_WINDOW, PENSTOCK_COUNT_MAX, lifetime_of_class(i),
			                             .from_first_request = true };
	return ps_ledger_new(&(struct ledger_options){ limits, LIFETIME_CLASSES,
	                                               greatest(memory_bytes / MEMORY_SHARE, LEAST_BYTES),
	                                               .evict = true },
	                     rations);
}

static struct key client_of(const struct penstock_receipt *receipt, const struct part *part)
{
	struct {
		struct ip ip;
		uint64_t rule;
	} client = { .rule = part_state(receipt, part)->journal_names[part->usage] };
	const struct penstock_text *address = ps_find_attribute(&receipt->job->request, "ip");
	if (!address || !ps_parse_ip(*address, &client.ip))
		return (struct key){ 0 };
	if (!ps_ip_is_v4(&client.ip))
		client.ip = ps_ip_truncate(client.ip, IPV6_CLIENT_BITS);
	return local_hash_of(&receipt->caller->engine->lineage->hash, &client, sizeof(client));
}

NOINLINE void ps_ration_plan(struct penstock_receipt *receipt, struct part *part)
{
	if (receipt->looks || !part->cost || part->rule->public.shadow)
		return;
	const struct key client = client_of(receipt, part);
	/* A ledger keeps to its own share, but a store leaves that to the engine. */
	struct progress *progress = client.low || part->shared ? ps_progress(receipt) : NULL;
	struct ration *ration = progress ? ps_arena_take(&receipt->arena, sizeof(*ration)) : NULL;
	if (!ration)
		return;
	*ration = (struct ration){ .next = progress->rations, .part = part, .client = client };
	progress->rations = ration;
}

/* Returns: whether the request may add a key. */
static bool claim(const struct penstock_receipt *receipt, struct ration *ration, size_t room)
{
	if (!room || !ration->client.low)
		return room;
	charge_init(&ration->claim, receipt->caller->engine->lineage->rations, ration->client, 1);
	ration->claim.headroom = PENSTOCK_COUNT_MAX - (room / PARTS_OF_ROOM + 1);
	while (ration->claim.limit_index + 1 < LIFETIME_CLASSES &&
	       lifetime_of_class(ration->claim.limit_index) < limit_lifetime_ns(part_limit(ration->part)))
		ration->claim.limit_index++;
	return ration->has_claim = ps_ledger_decide(&ration->claim, 1, receipt->now, true);
}

bool ps_rations_claim(struct penstock_receipt *receipt)
{
	struct penstock_store *store = receipt->caller->store;
	bool must_see_keys = false;
	for (struct ration *ration = receipt->progress->rations; ration; ration = ration->next) {
		struct part *part = ration->part;
		if (ration->is_judged ||
		    (part->local && ps_ledger_used(part->local->ledger, part->local->key, receipt->now)))
			continue;
		ration->is_judged = true;
		const size_t room = part->local ? ps_ledger_room(part->local->ledger, receipt->now)
		                                : store->methods->room(store, part->shared->binding);
		if (room == SIZE_MAX || claim(receipt, ration, room))
			continue;
		if (part->local)
			ps_bar(receipt, part, ps_unavailable);
		else
			must_see_keys = ration->key_must_exist = true;
	}
	return must_see_keys;
}

void ps_rations_check(struct penstock_receipt *receipt)
{
	for (struct ration *ration = receipt->progress->rations; ration; ration = ration->next) {
		if (ration->key_must_exist && ration->part->shared->is_new_key)
			ps_bar(receipt, ration->part, ps_unavailable);
		ration->key_must_exist = false;
	}
}

void ps_rations_release(struct penstock_receipt *receipt, struct moment now)
{
	for (const struct ration *ration = receipt->progress->rations; ration; ration = ration->next)
		if (ration->has_claim &&
		    !(receipt->admitted && (ration->part->local || ration->part->shared->is_new_key)))
			ps_ledger_settle(&ration->claim, 0, now);
	receipt->progress->rations = NULL;
}
