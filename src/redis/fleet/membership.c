#include "redis/fleet/membership.h"

#include <errno.h>
#include <sodium.h>
#include <time.h>

#include "redis/format/slot.h"
#include "redis/store/store.h"
#include "util/clock.h"

/* The record, as in fleet.lua: the version, when the secret was made, the secret, and key_secret's fingerprint. */
#define RECORD_VERSION 1
#define SECRET_OFFSET 8
#define FINGERPRINT_OFFSET 24

extern const char ps_redis_fleet_lua[];

struct key_secret ps_fleet_secret(struct fleet *fleet)
{
	struct key_secret secret;
	pthread_mutex_lock(&fleet->lock);
	memcpy(&secret, fleet->record + SECRET_OFFSET, sizeof secret);
	pthread_mutex_unlock(&fleet->lock);
	return secret;
}

static void adopt_record(struct fleet *fleet, const char *record)
{
	if (memcmp(fleet->record, record, FLEET_RECORD_BYTES) == 0)
		return;
	pthread_mutex_lock(&fleet->lock);
	memcpy(fleet->record, record, FLEET_RECORD_BYTES);
	pthread_mutex_unlock(&fleet->lock);
	fleet->secret_version++;
}

/* After an outage the first node back finds itself alone, so a lower count is believed only once it has lasted. */
static void note_nodes(struct fleet *fleet, uint32_t nodes)
{
	fleet->recent_nodes[fleet->answered_beats++ % FLEET_MEMORY_BEATS] = nodes;
	for (size_t i = 0; i < FLEET_MEMORY_BEATS; i++)
		nodes = (uint32_t)greatest(nodes, fleet->recent_nodes[i]);
	fleet->nodes = nodes;
}

/* A late answer may show the time of long ago, which is better only than none. */
static bool learn(struct fleet *fleet, const redisReply *reply, bool is_late)
{
	const redisReply *record = ps_reply_item(reply, 0, REDIS_REPLY_STRING);
	const redisReply *nodes = ps_reply_item(reply, 1, REDIS_REPLY_INTEGER);
	int64_t redis_ns;
	if (!record || record->len != FLEET_RECORD_BYTES || !nodes || !ps_reply_time(reply, 2, &redis_ns))
		return false;
	if (!is_late || !fleet->answered_beats)
		fleet->clock_offset_ns = redis_ns - system_monotonic_ns();
	note_nodes(fleet, (uint32_t)nodes->integer);
	adopt_record(fleet, record->str);
	return true;
}

static void on_beat(struct chore *beat, const redisReply *reply, bool is_late)
{
	struct penstock_redis *node = CONTAINER_OF(beat, struct penstock_redis, fleet.beat);
	node->fleet.missed = !learn(&node->fleet, reply, is_late);
	if (!node->fleet.missed)
		ps_redis_heard(node, ps_client_deciders(node->store->client));
}

void ps_fleet_append_key(const struct penstock_redis *node, const char *suffix, struct buffer *strings)
{
	char name[KEY_NAME_SIZE];
	snprintf(name, sizeof name, "%s" FLEET_TAG "%s", node->section.keys.prefix, suffix);
	ps_resp_text(strings, name);
}

void ps_fleet_beat(struct penstock_redis *node, bool stays)
{
	struct fleet *fleet = &node->fleet;
	struct buffer *strings = ps_chore_prepare(&fleet->beat);
	if (!strings || (stays && ps_chore_is_awaited(&fleet->beat)))
		return;
	ps_fleet_append_key(node, "record", strings);
	ps_fleet_append_key(node, "nodes", strings);
	ps_resp_text(strings, fleet->name);
	ps_resp_string(strings, fleet->record, sizeof fleet->record);
	ps_resp_text(strings, stays ? "stays" : "leaves");
	fleet->missed = !ps_chore_run(&fleet->beat, node->store->client, strings);
}

int ps_fleet_init(struct penstock_redis *node)
{
	struct fleet *fleet = &node->fleet;
	struct key_secret proposal, name;
	int error = ps_key_secret_random(&proposal);
	if (error || (error = ps_key_secret_random(&name)))
		return error;
	sodium_bin2hex(fleet->name, sizeof fleet->name, name.bytes, sizeof fleet->name / 2);
	const struct digest fingerprint = ps_digest_values(&node->section.keys, penstock_text("fingerprint"));
	fleet->record[0] = RECORD_VERSION;
	memcpy(fleet->record + SECRET_OFFSET, &proposal, sizeof proposal);
	memcpy(fleet->record + FINGERPRINT_OFFSET, &fingerprint, FLEET_RECORD_BYTES - FINGERPRINT_OFFSET);

	fleet->clock_offset_ns = system_unix_ns() - system_monotonic_ns();
	ps_redis_script_init(&fleet->script, ps_redis_fleet_lua);
	fleet->beat = (struct chore){ .script = &fleet->script,
		                      .key_count = 2,
		                      .argument_count = 3,
		                      .slot = ps_redis_slot(FLEET_TAG, strlen(FLEET_TAG)),
		                      .ended = on_beat };
	return -pthread_mutex_init(&fleet->lock, NULL);
}
