#include "redis/store/fleet.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <time.h>

#include "redis/client/slot.h"
#include "redis/store/node.h"

/* The record, as in fleet.lua: the version, when the secret was made, the secret, and key_secret's fingerprint. */
#define RECORD_VERSION 1
#define SECRET_OFFSET 8
#define FINGERPRINT_OFFSET 24

extern const char ps_redis_fleet_lua[];

struct beat {
	struct redis_call call;
	struct penstock_redis *node;
};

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

	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	fleet->clock_offset_ns = now.tv_sec * PENSTOCK_SECOND + now.tv_nsec - monotonic_ns();
	ps_redis_script_init(&fleet->script, ps_redis_fleet_lua);
	return -pthread_mutex_init(&fleet->lock, NULL);
}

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
		fleet->clock_offset_ns = redis_ns - monotonic_ns();
	note_nodes(fleet, (uint32_t)nodes->integer);
	adopt_record(fleet, record->str);
	return true;
}

static void free_beat(struct beat *beat)
{
	ps_bytes_free(&beat->call.strings);
	free(beat);
}

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct beat *beat = OWNER_OF(call, struct beat, call);
	struct fleet *fleet = &beat->node->fleet;
	fleet->awaited--;
	fleet->missed = outcome != REDIS_ANSWERED || !learn(fleet, reply, call->late);
	if (!fleet->missed)
		ps_redis_heard(beat->node, ps_client_deciders(call->client));
	free_beat(beat);
}

static void append_key(struct bytes *strings, const char *prefix, const char *suffix)
{
	char name[KEY_NAME_SIZE];
	snprintf(name, sizeof name, "%s" FLEET_TAG "%s", prefix, suffix);
	ps_resp_text(strings, name);
}

void ps_fleet_beat(struct penstock_redis *node, struct redis_client *client, bool stays)
{
	struct fleet *fleet = &node->fleet;
	struct beat *beat = malloc(sizeof *beat);
	if (!beat)
		return;
	*beat = (struct beat){ .call = { .script = &fleet->script,
		                         .key_count = 2,
		                         .argument_count = 3,
		                         .slot = ps_redis_slot(FLEET_TAG, strlen(FLEET_TAG)),
		                         .done = on_done },
		               .node = node };
	struct bytes *strings = &beat->call.strings;
	append_key(strings, node->section.keys.prefix, "record");
	append_key(strings, node->section.keys.prefix, "nodes");
	ps_resp_text(strings, fleet->name);
	ps_resp_string(strings, fleet->record, sizeof fleet->record);
	ps_resp_text(strings, stays ? "stays" : "leaves");
	fleet->missed = !ps_client_run(client, &beat->call);
	if (fleet->missed)
		free_beat(beat);
	else
		fleet->awaited++;
}
