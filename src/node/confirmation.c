#include "node/confirmation.h"

#include <jansson.h>

#include "node/node.h"

#define CHECK_MS 10
/* A node asks Redis four times a second, so this leaves time for one that is busy. */
#define PATIENCE_MS 2000
#define RECORDS_PER_MS 5 /* a low estimate of how fast standing overrides spread */
#define PATIENCE_MAX_MS 8000

static bool is_in_redis(const struct confirmation *confirmation)
{
	const struct node *node = confirmation->node;
	if (confirmation->is_standing)
		return node->standing.shared >= confirmation->queued;
	const struct override *override = ps_overrides_find(&node->overrides, confirmation->subject);
	return !override || override->is_published;
}

static bool lists(const json_t *array, const char *text)
{
	for (size_t i = 0; i < json_array_size(array); i++)
		if (json_is_string(json_array_get(array, i)) &&
		    !strcmp(json_string_value(json_array_get(array, i)), text))
			return true;
	return false;
}

enum peer_state {
	PEER_DONE,
	PEER_REFUSES, /* it has the change, which does not apply to its rules */
	PEER_SILENT,
};

static enum peer_state state_of(const struct confirmation *confirmation, const json_t *peer)
{
	const char *digest = json_string_value(json_object_get(peer, "overrides"));
	const bool has_it =
	        confirmation->is_standing
	                ? (uint64_t)json_integer_value(json_object_get(peer, "standing")) >= confirmation->position
	                : digest && !strcmp(digest, confirmation->node->sync.digest);
	if (!confirmation->is_in_redis || !has_it)
		return PEER_SILENT;
	return lists(json_object_get(peer, "not_in_force"), confirmation->subject) ? PEER_REFUSES : PEER_DONE;
}

static size_t count_peers(const struct confirmation *confirmation, enum peer_state state)
{
	const char *id;
	const json_t *peer;
	size_t count = 0;
	json_object_foreach (confirmation->node->sync.peers, id, peer)
		count += state_of(confirmation, peer) == state;
	return count;
}

/* The list of nodes must be from after the change reached Redis. A node that joins later reads the change there. */
static bool has_fresh_list(const struct confirmation *confirmation)
{
	return confirmation->is_in_redis && confirmation->node->sync.listings > confirmation->listings;
}

static bool is_fleet_settled(struct confirmation *confirmation)
{
	const struct node *node = confirmation->node;
	if (!confirmation->is_in_redis && is_in_redis(confirmation)) {
		confirmation->is_in_redis = true;
		confirmation->position = node->standing.log.head;
		confirmation->listings = node->sync.listings + node->sync.node_registry.is_syncing;
	}
	return (has_fresh_list(confirmation) && !count_peers(confirmation, PEER_SILENT)) ||
	       !ps_fleet_reaches_registry(node->generations.store);
}

/* The snapshotter saves a change of the overrides at once, but on its own thread. */
static bool is_being_saved(const struct confirmation *confirmation)
{
	const struct snapshotter *snapshotter = &confirmation->node->snapshotter;
	return !confirmation->is_standing && *snapshotter->path && !snapshotter->is_failing &&
	       snapshotter->saved_ns < confirmation->node->overrides_changed_ns;
}

static bool is_settled(struct confirmation *confirmation)
{
	const struct node *node = confirmation->node;
	return ((!node->redis || is_fleet_settled(confirmation)) && !is_being_saved(confirmation)) ||
	       uv_now(node->sync.timer.loop) >= confirmation->deadline_ms;
}

static void check_all(uv_timer_t *timer)
{
	struct node *node = CONTAINER_OF(timer, struct node, sync.confirmation_timer);
	LIST_FOR_EACH (struct confirmation, confirmation, &node->sync.confirmations, link) {
		if (!is_settled(confirmation))
			continue;
		ps_confirmation_cancel(confirmation);
		confirmation->done(confirmation);
	}
	if (list_is_empty(&node->sync.confirmations))
		uv_timer_stop(timer);
	else if (node->redis)
		ps_override_sync_hurry(node);
}

void ps_confirmation_start(struct confirmation *confirmation, struct node *node)
{
	uv_timer_t *timer = &node->sync.confirmation_timer;
	confirmation->node = node;
	confirmation->is_in_redis = false;
	if (!node->redis && !is_being_saved(confirmation)) {
		confirmation->done(confirmation);
		return;
	}
	const uint64_t backlog = confirmation->is_standing ? node->standing.queued - node->standing.shared : 0;
	uv_update_time(timer->loop);
	confirmation->deadline_ms =
	        uv_now(timer->loop) + least(PATIENCE_MS + backlog / RECORDS_PER_MS, PATIENCE_MAX_MS);
	confirmation->queued = node->standing.queued;
	list_append(&node->sync.confirmations, &confirmation->link);
	if (!uv_is_active((uv_handle_t *)timer))
		uv_timer_start(timer, check_all, 1, CHECK_MS);
}

void ps_confirmation_cancel(struct confirmation *confirmation)
{
	link_remove(&confirmation->link);
}

static const char *fleet_warning(const struct confirmation *confirmation)
{
	const struct node *node = confirmation->node;
	if (!confirmation->is_in_redis && confirmation->is_standing && node->standing.is_redis_full)
		return "Redis is full, so only this node has the change. The others will get it when Redis has room";
	if (!confirmation->is_in_redis)
		return "Redis is down, so only this node is known to have the change. The others will get it when "
		       "Redis is back";
	if (!has_fresh_list(confirmation) || count_peers(confirmation, PEER_SILENT))
		return "the change is in Redis, but not every node has confirmed it. A node that is running will get "
		       "it";
	return count_peers(confirmation, PEER_REFUSES) ? "the change does not apply to the rules of some nodes" : NULL;
}

static const char *warning_of(const struct confirmation *confirmation)
{
	const struct node *node = confirmation->node;
	const char *warning = node->redis ? fleet_warning(confirmation) : NULL;
	const bool is_unsaved = confirmation->is_standing ? node->standing.file.failure : node->snapshotter.is_failing;
	return warning || !is_unsaved ? warning : "the change is in force, but this node cannot save it to its disk";
}

static void write_node(struct json_writer *json, const char *host, const char *address, bool is_done)
{
	json_write_open(json, NULL, '{');
	json_write_string(json, "host", host);
	json_write_string(json, "address", address);
	json_write_bool(json, "done", is_done);
	json_write_close(json, '}');
}

void ps_confirmation_write(const struct confirmation *confirmation, struct json_writer *json)
{
	const struct override_sync *sync = &confirmation->node->sync;
	const char *warning = warning_of(confirmation), *id;
	const json_t *peer;
	json_write_bool(json, "done", !warning);
	json_write_optional(json, "warning", warning);
	json_write_open(json, "nodes", '[');
	write_node(json, sync->host, sync->address, true);
	json_object_foreach (sync->peers, id, peer)
		write_node(json, json_string_value(json_object_get(peer, "host")),
		           json_string_value(json_object_get(peer, "address")),
		           state_of(confirmation, peer) == PEER_DONE);
	json_write_close(json, ']');
}
