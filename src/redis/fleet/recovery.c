#include "redis/fleet/fleet.h"

#include <inttypes.h>

/* These follow the shard's tag, which alone decides a key's slot. */
#define FENCE_NAME FLEET_TAG "fence"
#define RECORD_NAME FLEET_TAG "recovery"
#define BYSTANDER (FENCE_OPEN + 1)  /* what a node needs that nobody waits for */
#define ONE_LOSS_NS PENSTOCK_SECOND /* the shards of a primary all show its loss within this time */
#define WRITES_MAX ((UINT64_C(1) << WRITES_BITS) - 1)

/* The items of the script's reply. */
enum {
	REPLY_EPOCH,
	REPLY_WRITES,
	REPLY_STATE,
	REPLY_WRITTEN,
	REPLY_FLOOR_EPOCH,
	REPLY_FLOOR_WRITES,
	REPLY_SILENT_NODES,
	REPLY_ITEMS,
};

void ps_recovery_init(struct fleet *fleet, int64_t timeout_ns)
{
	fleet->recovery.timeout_ns = timeout_ns;
	for (unsigned shard = 0; shard < SHARDS; shard++)
		stpcpy(ps_key_start(&fleet->keys, shard, fleet->recovery.shards[shard].key), FENCE_NAME);
}

/* ---- Calls on hard caps ---- */

struct shard_recovery *ps_recovery_of(struct fleet *fleet, unsigned shard)
{
	return &fleet->recovery.shards[detector_record_shard(&fleet->detector, shard)];
}

static struct version seen_in(const struct shard_recovery *status, uint64_t epoch)
{
	const uint64_t seen = atomic_load_explicit(&status->seen, memory_order_relaxed);
	return (struct version){ epoch, (seen & ~WRITES_MAX) == epoch << WRITES_BITS ? seen & WRITES_MAX : 0 };
}

static void note_writes(struct shard_recovery *status, struct version version)
{
	const uint64_t wanted = version.epoch << WRITES_BITS | least(version.writes, WRITES_MAX);
	uint64_t seen = atomic_load_explicit(&status->seen, memory_order_relaxed);
	while (seen >> WRITES_BITS == wanted >> WRITES_BITS && seen < wanted &&
	       !atomic_compare_exchange_weak(&status->seen, &seen, wanted))
		continue;
}

bool ps_fence_call(struct fleet *fleet, unsigned shard, struct redis_call *call)
{
	const struct shard_recovery *status = ps_recovery_of(fleet, shard);
	const uint64_t epoch = atomic_load_explicit(&status->open_epoch, memory_order_relaxed);
	call->fence = (struct fence){ status->key, shard, seen_in(status, epoch), .state = FENCE_OPEN };
	return epoch;
}

void ps_recovery_note_fenced(struct fleet *fleet, const struct fence *fence)
{
	struct shard_recovery *status = ps_recovery_of(fleet, fence->shard);
	atomic_compare_exchange_strong(&status->open_epoch, &(uint64_t){ fence->least.epoch }, 0);
	status->is_due = true;
}

bool ps_recovery_read_version(struct fleet *fleet, const struct fence *fence, const redisReply *reply,
                              struct version *version)
{
	const redisReply *writes = ps_reply_item(reply, reply->elements - 1, REDIS_REPLY_INTEGER);
	if (!writes || writes->integer < 0)
		return false;
	*version = (struct version){ fence->least.epoch, (uint64_t)writes->integer };
	note_writes(ps_recovery_of(fleet, fence->shard), *version);
	return true;
}

/* ---- Telling the operator ---- */

static void note_loss(struct fleet *fleet, struct shard_recovery *status)
{
	struct loss_recovery *recovery = &fleet->recovery;
	const struct moment now = fleet_now(fleet);
	const bool is_holder = fleet->membership.is_holder;
	if (!recovery->losses || shard_groups(fleet->client) == 1 ||
	    now.monotonic_ns - recovery->noticed_ns > ONE_LOSS_NS) {
		recovery->losses++;
		recovery->latest_loss_ns = now.unix_ns;
		ps_health_log(
		        &fleet->health,
		        "Redis may have lost data: it was emptied or restarted, or another server has taken over%s",
		        is_holder ? ". Hard caps wait until the nodes have restored them" : "");
	}
	recovery->noticed_ns = now.monotonic_ns;
	if (!recovery->recovering_shards)
		recovery->restored_before = recovery->restored;
	recovery->recovering_shards += is_holder && !status->is_recovering;
	status->is_recovering |= is_holder;
}

static void note_open(struct fleet *fleet, struct shard_recovery *status, uint64_t silent_nodes)
{
	struct loss_recovery *recovery = &fleet->recovery;
	const bool is_over = status->is_recovering && !--recovery->recovering_shards;
	const uint64_t restored = recovery->restored - recovery->restored_before;
	status->is_recovering = false;
	if (is_over && !silent_nodes)
		ps_health_log(&fleet->health, "hard caps are restored in Redis. Keys that this node put back: %" PRIu64,
		              restored);
	else if (is_over)
		ps_health_log(
		        &fleet->health,
		        "hard caps are decided again, though some nodes did not report in time (%" PRIu64
		        "). What only they know is added when they return. Keys that this node put back: %" PRIu64,
		        silent_nodes, restored);
}

/* ---- Restoring ---- */

static bool is_restoring(const struct shard_recovery *status)
{
	return status->reported != status->epoch && status->restoration.epoch == status->epoch;
}

static void begin_restoration(struct fleet *fleet, unsigned shard, struct version floor, enum fence_state needs)
{
	struct loss_recovery *recovery = &fleet->recovery;
	struct shard_recovery *status = &recovery->shards[shard];
	status->restoration = (struct restoration){ status->epoch, status->reported, floor, needs };
	status->is_due = recovery->is_reporting = recovery->reports_from_start = true;
	ps_restorer_begin(fleet, shard);
}

static bool has_settled_secret(const struct fleet *fleet)
{
	return fleet->membership.secret_version && !fleet->membership.has_saved_record;
}

/* The store's calls on hard caps go ahead from now on, if all else is ready. */
static void update_open_epoch(struct fleet *fleet, struct shard_recovery *status)
{
	const bool is_open = status->state == FENCE_OPEN && status->reported == status->epoch &&
	                     !fleet->membership.has_saved_record && !status->renews_wait;
	status->open_epoch = is_open ? status->epoch : 0;
}

void ps_recovery_advance(struct fleet *fleet)
{
	struct loss_recovery *recovery = &fleet->recovery;
	if (fleet->file.is_loading && fleet->copies.count)
		return;
	if (recovery->is_reporting && (!recovery->reporter || has_settled_secret(fleet))) {
		const bool from_start = recovery->reports_from_start;
		recovery->reports_from_start = false;
		recovery->is_reporting = recovery->reporter &&
		                         !recovery->reporter->report(recovery->reporter, recovery->store, from_start);
	}
	for (unsigned shard = 0; shard < shard_groups(fleet->client); shard++) {
		struct shard_recovery *status = &recovery->shards[shard];
		if (!is_restoring(status) ||
		    !ps_restorer_advance(fleet, shard,
		                         has_settled_secret(fleet) && status->state == status->restoration.needs) ||
		    recovery->is_reporting)
			continue;
		status->reported = status->epoch;
		status->is_due = status->state != FENCE_OPEN || status->is_recovering;
		ps_recovery_file_note_shard(fleet, shard);
		update_open_epoch(fleet, status);
	}
}

/* Under another secret the keys have other names, so none of a node's writes are there. */
void ps_recovery_check_secret(struct fleet *fleet, bool has_replaced)
{
	struct loss_recovery *recovery = &fleet->recovery;
	for (unsigned shard = 0; has_replaced && shard < SHARDS; shard++) {
		recovery->shards[shard].renews_wait = true;
		recovery->shards[shard].is_due = true;
		recovery->shards[shard].open_epoch = 0;
	}
	if (!has_settled_secret(fleet))
		return;
	const struct key_secret secret = ps_membership_secret(&fleet->membership);
	const bool has_changed = recovery->has_secret && memcmp(&secret, &recovery->secret, sizeof secret) != 0;
	recovery->secret = secret;
	recovery->has_secret = true;
	for (unsigned shard = 0; has_changed && shard < SHARDS; shard++) {
		struct shard_recovery *status = &recovery->shards[shard];
		status->open_epoch = status->reported = status->restoration.epoch = 0;
		status->is_due = true;
		ps_recovery_file_note_shard(fleet, shard);
	}
	ps_recovery_file_note_fleet(fleet);
}

/* ---- Probing ---- */

void ps_recovery_add_to_probe(struct fleet *fleet, unsigned shard, struct redis_call *call, bool is_reconnected)
{
	const struct membership *membership = &fleet->membership;
	struct shard_recovery *status = &fleet->recovery.shards[shard];
	char name[KEY_NAME_SIZE];
	const char *name_end = stpcpy(ps_key_start(&fleet->keys, shard, name), RECORD_NAME);
	ps_redis_call_add_key(call, name, (size_t)(name_end - name));

	const struct version seen = seen_in(status, status->epoch);
	unsigned char message[sizeof membership->holder + 7 + 3 * (size_t)FIELD_BYTES];
	unsigned char *end = wire_put(message, membership->holder, sizeof membership->holder);
	const enum fence_state needs = is_restoring(status) ? status->restoration.needs : FENCE_OPEN;
	end = wire_put(end, membership->is_holder ? needs : BYSTANDER, 1);
	*end++ = status->epoch ? is_reconnected : fleet->recovery.is_serving;
	*end++ = status->probed_renewal = status->renews_wait;
	end = put_time(wire_put(end, membership->holders.most, 4), fleet->recovery.timeout_ns);
	end = put_field(put_field(end, status->reported), seen.writes ? seen.epoch : status->written);
	ps_resp_string(call_argument(call), message, (size_t)(end - message));
	call->fence = (struct fence){ status->key, shard, .least = seen };
	status->probed_epoch = status->epoch;
	status->probed_reported = status->reported;
}

static void set_epoch(struct shard_recovery *status, uint64_t epoch)
{
	status->open_epoch = 0;
	status->epoch = epoch;
	status->seen = epoch << WRITES_BITS;
}

/* A node is late if the fleet has written anything since the epoch in which it last reported. It may learn that only
 * from a node that arrives after it has finished. */
static void plan_restoration(struct fleet *fleet, unsigned shard, const uint64_t items[REPLY_ITEMS])
{
	struct shard_recovery *status = &fleet->recovery.shards[shard];
	const struct restoration *last = &status->restoration;
	const bool is_current = last->epoch == status->epoch;
	if (is_current && last->needs == FENCE_RESTORING &&
	    (items[REPLY_WRITTEN] > last->from || (items[REPLY_WRITES] && is_restoring(status)))) {
		status->reported = last->from;
		begin_restoration(fleet, shard, last->floor, FENCE_MERGING);
	} else if (!is_current && status->reported != status->epoch) {
		const bool is_late = items[REPLY_WRITES] || items[REPLY_WRITTEN] > status->reported;
		begin_restoration(fleet, shard, (struct version){ items[REPLY_FLOOR_EPOCH], items[REPLY_FLOOR_WRITES] },
		                  is_late ? FENCE_MERGING : FENCE_RESTORING);
	}
}

bool ps_recovery_read_probe(struct fleet *fleet, unsigned shard, const redisReply *reply)
{
	struct shard_recovery *status = &fleet->recovery.shards[shard];
	uint64_t items[REPLY_ITEMS];
	for (size_t i = 0; i < REPLY_ITEMS; i++) {
		const redisReply *item = ps_reply_item(reply, i, REDIS_REPLY_INTEGER);
		if (!item || item->integer < 0)
			return false;
		items[i] = (uint64_t)item->integer;
	}
	/* The floor in the reply is for what the probe said, which may no longer be so. */
	if (status->probed_epoch != status->epoch || status->probed_reported != status->reported) {
		status->is_due = true;
		return false;
	}
	status->renews_wait &= !status->probed_renewal;
	const bool has_changed = status->epoch && status->epoch != items[REPLY_EPOCH];
	if (has_changed)
		note_loss(fleet, status);
	if (status->epoch != items[REPLY_EPOCH])
		set_epoch(status, items[REPLY_EPOCH]);
	note_writes(status, (struct version){ items[REPLY_EPOCH], items[REPLY_WRITES] });
	status->written = greatest(status->written, items[REPLY_WRITES] ? items[REPLY_EPOCH] : items[REPLY_WRITTEN]);
	status->state = (enum fence_state)least(items[REPLY_STATE], FENCE_OPEN);
	plan_restoration(fleet, shard, items);
	update_open_epoch(fleet, status);
	if (is_restoring(status))
		ps_recovery_advance(fleet);
	if (status->open_epoch)
		note_open(fleet, status, items[REPLY_SILENT_NODES]);
	ps_recovery_file_note_shard(fleet, shard);
	return has_changed;
}

void ps_recovery_resume(struct fleet *fleet, unsigned shard, uint64_t reported, uint64_t written)
{
	struct shard_recovery *status = &fleet->recovery.shards[shard];
	if (reported && reported != status->epoch)
		set_epoch(status, reported);
	status->reported = reported;
	status->written = written;
	status->restoration.epoch = 0;
	status->is_due = true;
	update_open_epoch(fleet, status);
	for (unsigned other = 0; other < SHARDS; other++) {
		const struct version newest = ps_copies_newest(&fleet->copies, other);
		if (ps_recovery_of(fleet, other) == status && newest.epoch == status->epoch)
			note_writes(status, newest);
	}
}
