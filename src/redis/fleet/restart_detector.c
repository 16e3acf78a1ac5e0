#include "redis/fleet/fleet.h"

#include <stdlib.h>

/* Less than the grace of a fixed window's keys, and far more than two clocks drift apart between probes. */
#define CLOCK_SLACK_NS (WINDOW_GRACE_MS * PENSTOCK_MILLISECOND / 2)
#define RECOUNT_NS (1250 * PENSTOCK_MILLISECOND) /* a holder reports its permits at least once a second */
#define ROUND_STRIDE 49               /* neighbouring shards share a primary, so successive probes skip far ahead */
#define RECORD_NAME FLEET_TAG "watch" /* it follows the shard's tag, which alone decides the key's slot */

/* The items of the script's reply. */
enum {
	REPLY_EPOCH,
	REPLY_LATEST_TIME,
	REPLY_TIME,
	REPLY_SINCE_LOSS,
	REPLY_SINCE_KNOWN,
	REPLY_USED_BYTES,
	REPLY_MOST_BYTES,
	REPLY_RECOVERY,
};

static int64_t expected_ns(const struct shard_status *status, int64_t now_ns)
{
	return now_ns + atomic_load_explicit(&status->offset_ns, memory_order_relaxed);
}

int64_t ps_detector_reached_ns(struct restart_detector *detector, unsigned shard, int64_t now_ns)
{
	const struct shard_status *status = detector_status(detector, shard);
	const int64_t latest_ns = atomic_load_explicit(&status->latest_ns, memory_order_relaxed);
	return later(later(latest_ns, expected_ns(status, now_ns)) - CLOCK_SLACK_NS, 0);
}

void ps_detector_note_time(struct restart_detector *detector, unsigned shard, int64_t redis_ns, int64_t now_ns)
{
	struct shard_status *status = detector_status(detector, shard);
	if (redis_ns > expected_ns(status, now_ns))
		atomic_store_explicit(&status->offset_ns, redis_ns - now_ns, memory_order_relaxed);
}

/* ---- Probing ---- */

/* Returns: whether the epoch has changed or the clock has stepped, which may affect the primary's other shards too. */
static bool read_epoch(struct shard_status *status, const redisReply *reply, bool is_late)
{
	const redisReply *since_loss = ps_reply_item(reply, REPLY_SINCE_LOSS, REDIS_REPLY_INTEGER);
	const redisReply *since_known = ps_reply_item(reply, REPLY_SINCE_KNOWN, REDIS_REPLY_INTEGER);
	int64_t epoch_ns, latest_ns, redis_ns;
	if (!since_loss || !since_known || !ps_reply_time(reply, REPLY_EPOCH, &epoch_ns) ||
	    !ps_reply_time(reply, REPLY_LATEST_TIME, &latest_ns) || !ps_reply_time(reply, REPLY_TIME, &redis_ns))
		return false;
	const uint64_t epoch = (uint64_t)epoch_ns / NS_PER_US;
	const int64_t now_ns = system_monotonic_ns(), most_us = PENSTOCK_PERIOD_MAX / NS_PER_US;
	const bool has_stepped = !is_late && llabs(redis_ns - expected_ns(status, now_ns)) > CLOCK_SLACK_NS;
	const bool has_changed = status->epoch && (epoch != status->epoch || has_stepped);
	if (latest_ns - redis_ns > 2 * CLOCK_SLACK_NS)
		ps_health_report(&status->fleet->health, REDIS_NOTICE,
		                 "Redis's clock has stepped back; fixed windows last until it has caught up");

	status->latest_ns = latest_ns;
	if (!is_late || !status->epoch)
		status->offset_ns = redis_ns - now_ns;
	status->epoch = epoch;
	status->connection = status->probed_on;
	status->since_loss_ns = earlier(later(since_loss->integer, 0), most_us) * NS_PER_US;
	status->since_known_ns = earlier(later(since_known->integer, -1), most_us) * NS_PER_US;
	return has_changed;
}

/* Keys spread evenly over the shards, so the memory quota follows the fullest primary, which will be full first. */
static void read_memory(struct shard_status *status, const redisReply *reply)
{
	const redisReply *used = ps_reply_item(reply, REPLY_USED_BYTES, REDIS_REPLY_INTEGER);
	const redisReply *most = ps_reply_item(reply, REPLY_MOST_BYTES, REDIS_REPLY_INTEGER);
	if (!used || !most || used->integer < 0 || most->integer < 0)
		return;
	struct fleet *fleet = status->fleet;
	struct shard_status *const shards = fleet->detector.shards, *const end = shards + shard_groups(fleet->client);
	size_t on_this_primary = 0;
	for (const struct shard_status *other = shards; other < end; other++)
		on_this_primary += other->connection == status->connection;
	const uint64_t primaries = (size_t)(end - shards) / greatest(on_this_primary, 1);
	const struct shard_status *fullest = status;
	for (struct shard_status *other = shards; other < end; other++)
		if (other->connection == status->connection) {
			other->used_bytes = capped_product((uint64_t)used->integer, primaries);
			other->most_bytes = capped_product((uint64_t)most->integer, primaries);
		}
	for (const struct shard_status *other = shards; other < end; other++)
		if ((uint128)other->used_bytes * fullest->most_bytes >
		            (uint128)fullest->used_bytes * other->most_bytes &&
		    other->most_bytes)
			fullest = other;
	ps_quota_update(&fleet->memory, fullest->used_bytes, fullest->most_bytes, fleet->membership.nodes);
}

static void on_probed(struct periodic_call *probe, const redisReply *reply, bool is_late)
{
	struct shard_status *status = CONTAINER_OF(probe, struct shard_status, probe);
	struct shard_status *shards = status->fleet->detector.shards;
	bool has_changed = read_epoch(status, reply, is_late);
	has_changed |= ps_recovery_read_probe(status->fleet, (unsigned)(status - shards),
	                                      ps_reply_item(reply, REPLY_RECOVERY, REDIS_REPLY_ARRAY));
	read_memory(status, reply);
	for (struct shard_status *other = shards; has_changed && other < shards + SHARDS; other++)
		other->is_due |= other != status && !other->probe.out && other->connection == status->connection;
}

void ps_detector_add_key(struct fleet *fleet, unsigned shard, struct redis_call *call)
{
	char name[KEY_NAME_SIZE];
	const char *end =
	        stpcpy(ps_key_start(&fleet->keys, detector_record_shard(&fleet->detector, shard), name), RECORD_NAME);
	ps_redis_call_add_key(call, name, (size_t)(end - name));
}

static void send_probe(struct fleet *fleet, unsigned shard, uint64_t connection)
{
	const struct membership *membership = &fleet->membership;
	struct shard_status *status = &fleet->detector.shards[shard];
	unsigned char message[sizeof membership->name + 3 * (size_t)FIELD_BYTES];
	unsigned char *end = mempcpy(message, membership->name, sizeof membership->name - 1);
	end = put_time(put_field(end, status->epoch), later(expected_ns(status, system_monotonic_ns()), 0));
	end = wire_put(end, membership->nodes, 4);
	*end++ = connection != status->connection;

	struct redis_call *call = ps_periodic_prepare(&status->probe, SCRIPT_RESTART_DETECTOR);
	if (!call)
		return;
	ps_detector_add_key(fleet, shard, call);
	ps_recovery_add_to_probe(fleet, shard, call, status->connection && connection != status->connection);
	ps_resp_string(call_argument(call), message, (size_t)(end - message));
	if (ps_periodic_run(&status->probe, fleet->client, call, on_probed)) {
		status->fleet = fleet;
		status->probed_on = connection;
		status->is_due = false;
		fleet->recovery.shards[shard].is_due = false;
	}
}

bool ps_detector_awaits_replies(const struct restart_detector *detector)
{
	for (size_t shard = 0; shard < SHARDS; shard++)
		if (detector->shards[shard].probe.out)
			return true;
	return false;
}

/* After a loss of data, Redis knows of every permit once all holders have reported again, or their leases are over. */
static bool is_recounted(const struct shard_status *status, int64_t lease_ns)
{
	return status->since_known_ns >= RECOUNT_NS || status->since_loss_ns >= lease_ns;
}

void ps_detector_tick(struct fleet *fleet, unsigned tick, bool is_heartbeat)
{
	struct restart_detector *detector = &fleet->detector;
	const unsigned count = shard_groups(fleet->client);
	for (unsigned shard = 0; shard < count; shard++) {
		const struct shard_status *status = &detector->shards[shard];
		const uint64_t connection = ps_client_connection_id(fleet->client, fleet->keys.slots[shard]);
		const bool has_turn = count == 1 ? is_heartbeat : shard == tick * ROUND_STRIDE % SHARDS;
		if (!connection || periodic_is_awaited(&status->probe))
			continue;
		detector->is_single = count == 1;
		if (has_turn || status->is_due || fleet->recovery.shards[shard].is_due ||
		    connection != status->connection ||
		    ((is_heartbeat || count == 1) && !fence_is_open(fleet, shard)) ||
		    (is_heartbeat && !is_recounted(status, detector->longest_lease_ns)))
			send_probe(fleet, shard, connection);
	}
}

uint64_t ps_detector_trusted_epoch(struct fleet *fleet, unsigned shard, int64_t lease_ns)
{
	shard = detector_record_shard(&fleet->detector, shard);
	struct shard_status *status = &fleet->detector.shards[shard];
	const bool is_trusted =
	        status->connection == ps_client_connection_id(fleet->client, fleet->keys.slots[shard]) &&
	        is_recounted(status, lease_ns);
	status->is_due |= !is_trusted;
	return is_trusted ? status->epoch : 0;
}

void ps_detector_destroy(struct restart_detector *detector)
{
	for (size_t shard = 0; shard < SHARDS; shard++)
		ps_periodic_destroy(&detector->shards[shard].probe);
}
