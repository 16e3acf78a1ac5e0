#include "redis/fleet/fleet.h"

#include <sodium.h>

/* The fleet's record holds the version, when the secret was made, the secret, and a fingerprint of key_secret. */
#define RECORD_VERSION 1
#define SECRET_OFFSET 8
#define FINGERPRINT_OFFSET 24

struct key_secret ps_membership_secret(struct membership *membership)
{
	struct key_secret secret;
	pthread_mutex_lock(&membership->lock);
	memcpy(&secret, membership->record + SECRET_OFFSET, sizeof secret);
	pthread_mutex_unlock(&membership->lock);
	return secret;
}

static bool adopt_record(struct membership *membership, const void *record)
{
	if (memcmp(membership->record, record, FLEET_RECORD_BYTES) == 0)
		return false;
	pthread_mutex_lock(&membership->lock);
	memcpy(membership->record, record, FLEET_RECORD_BYTES);
	pthread_mutex_unlock(&membership->lock);
	membership->secret_version++;
	return true;
}

static uint32_t update_count(struct recent_count *count, unsigned heartbeat, const redisReply *latest)
{
	count->most = count->latest[heartbeat % HEARTBEATS_REMEMBERED] = latest ? (uint32_t)latest->integer : 0;
	for (size_t i = 0; i < HEARTBEATS_REMEMBERED; i++)
		count->most = (uint32_t)greatest(count->most, count->latest[i]);
	return count->most;
}

void ps_membership_resume(struct membership *membership, uint64_t holder, uint32_t holders, const void *record)
{
	membership->holder = holder;
	membership->holders.most = (uint32_t)greatest(membership->holders.most, holders);
	membership->holders.latest[HEARTBEATS_REMEMBERED - 1] = holders;
	membership->has_saved_record = record && adopt_record(membership, record);
	membership->missed = true;
}

static void on_heartbeat(struct periodic_call *heartbeat, const redisReply *reply, bool is_late)
{
	struct fleet *fleet = CONTAINER_OF(heartbeat, struct fleet, membership.heartbeat);
	struct membership *membership = &fleet->membership;
	const redisReply *record = ps_reply_item(reply, 0, REDIS_REPLY_STRING);
	const redisReply *nodes = ps_reply_item(reply, 1, REDIS_REPLY_INTEGER);
	int64_t redis_ns;
	membership->missed =
	        !record || record->len != FLEET_RECORD_BYTES || !nodes || !ps_reply_time(reply, 2, &redis_ns);
	if (membership->missed)
		return;
	/* The time in a late reply may be long past, so it is used only if there is no other. */
	if (!is_late || !membership->answered_heartbeats)
		membership->clock_offset_ns = redis_ns - system_monotonic_ns();
	const unsigned number = membership->answered_heartbeats++;
	membership->nodes = update_count(&membership->recent_nodes, number, nodes);
	update_count(&membership->holders, number, ps_reply_item(reply, 3, REDIS_REPLY_INTEGER));
	membership->missed = membership->has_saved_record && !membership->offers_saved_record;
	if (!membership->missed) {
		adopt_record(membership, record->str);
		membership->has_saved_record = false;
	}
	const redisReply *replaces = ps_reply_item(reply, 4, REDIS_REPLY_INTEGER);
	ps_recovery_check_secret(fleet, replaces && replaces->integer);
	ps_health_note_heartbeat(&fleet->health, ps_client_deciders(fleet->client));
}

void ps_membership_heartbeat(struct fleet *fleet, bool is_staying)
{
	struct membership *membership = &fleet->membership;
	struct redis_call *call = ps_periodic_prepare(&membership->heartbeat, SCRIPT_HEARTBEAT);
	if (!call || (is_staying && periodic_is_awaited(&membership->heartbeat)))
		return;
	fleet_add_key(fleet, call, "record");
	fleet_add_key(fleet, call, "nodes");
	fleet_add_key(fleet, call, "holders");
	ps_resp_text(call_argument(call), membership->name);
	ps_resp_string(call_argument(call), membership->record, sizeof membership->record);
	ps_resp_text(call_argument(call), is_staying ? "stays" : "leaves");
	ps_resp_number(call_argument(call), membership->holder);
	membership->is_counted = membership->is_holder && (is_staying || fleet->file.is_saved);
	ps_resp_text(call_argument(call), membership->is_counted ? "holds" : "");
	ps_resp_text(call_argument(call),
	             (membership->offers_saved_record = membership->has_saved_record) ? "saved" : "");
	membership->missed = !ps_periodic_run(&membership->heartbeat, fleet->client, call, on_heartbeat);
}

int ps_membership_init(struct membership *membership, const struct key_space *keys)
{
	struct key_secret proposal, name;
	int error = ps_key_secret_random(&proposal);
	if (error || (error = ps_key_secret_random(&name)))
		return error;
	sodium_bin2hex(membership->name, sizeof membership->name, name.bytes, sizeof membership->name / 2);
	membership->holder = (uint64_t)wire_get(name.bytes + sizeof membership->holder, sizeof membership->holder);
	const struct digest fingerprint = ps_digest_values(keys, TEXT("fingerprint"));
	membership->record[0] = RECORD_VERSION;
	memcpy(membership->record + SECRET_OFFSET, &proposal, sizeof proposal);
	memcpy(membership->record + FINGERPRINT_OFFSET, &fingerprint, FLEET_RECORD_BYTES - FINGERPRINT_OFFSET);
	membership->clock_offset_ns = system_unix_ns() - system_monotonic_ns();
	return -pthread_mutex_init(&membership->lock, NULL);
}
