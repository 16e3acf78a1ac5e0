/* Topology discovery: finds which primary serves each slot, and polls for changes. It asks the configured addresses
 * (the seeds), which may be plain servers, sentinels or nodes of a Cluster. */
#include <stdlib.h>

#include "redis/client/servers.h"

/* A primary that is cut off from its sentinels or its cluster goes on answering, so only polling finds its
 * successor. */
#define SENTINEL_POLL_MS 1000
#define CLUSTER_POLL_MS 5000
#define SAME_CANDIDATE_MS 1000

static void disconnect(struct discovery *discovery)
{
	ps_connection_close(discovery->connection);
	discovery->connection = NULL;
}

static size_t candidate_count(const struct redis_client *client)
{
	return client->settings->seed_count + client->discovery.range_count;
}

static void fail(void *owner, enum redis_severity severity, const char *reason)
{
	struct redis_client *client = owner;
	struct discovery *discovery = &client->discovery;
	const bool was_searching = discovery->searching;
	if (severity == REDIS_NOTICE)
		return;
	disconnect(discovery);
	discovery->searching = false;
	discovery->candidate++;
	if (!was_searching)
		return;
	/* While the map that we have works, a sentinel or a seed that is down is no outage. */
	if (!client->mapped || severity == REDIS_FAULT)
		ps_client_report(client, &discovery->endpoint, client->mapped ? REDIS_NOTICE : severity, reason);
	if (++discovery->failures < candidate_count(client)) {
		ps_discovery_start(client);
	} else {
		client->lost = true;
		ps_client_release_held(client);
	}
}

static void succeed(struct redis_client *client, const struct slot_range *ranges, size_t count)
{
	client->discovery.searching = false;
	client->discovery.failures = 0;
	ps_servers_set_map(client, ranges, count, client->discovery.mode == REDIS_CLUSTER);
}

static void succeed_with_one(struct redis_client *client, const struct endpoint *primary)
{
	succeed(client, &(struct slot_range){ .last = REDIS_SLOTS - 1, .primary = *primary }, 1);
}

static bool read_range(const struct discovery *discovery, const redisReply *row, struct slot_range *range)
{
	const redisReply *first = ps_reply_item(row, 0, REDIS_REPLY_INTEGER);
	const redisReply *last = ps_reply_item(row, 1, REDIS_REPLY_INTEGER);
	if (!first || !last || first->integer < 0 || first->integer > last->integer || last->integer >= REDIS_SLOTS)
		return false;
	range->first = (unsigned)first->integer;
	range->last = (unsigned)last->integer;
	return ps_reply_endpoint(ps_reply_item(row, 2, REDIS_REPLY_ARRAY), &discovery->endpoint, &range->primary);
}

static void read_slots(struct redis_client *client, const redisReply *reply)
{
	struct discovery *discovery = &client->discovery;
	const size_t rows = reply->type == REDIS_REPLY_ARRAY && reply->elements <= REDIS_SLOTS ? reply->elements : 0;
	struct slot_range *ranges = rows ? calloc(rows, sizeof *ranges) : NULL;
	size_t count = 0;
	for (size_t i = 0; ranges && i < rows; i++)
		count += read_range(discovery, reply->element[i], &ranges[count]);
	if (!count) {
		free(ranges);
		fail(client, REDIS_OUTAGE, "knows of no primary in its cluster");
		return;
	}
	free(discovery->ranges);
	discovery->ranges = ranges;
	discovery->range_count = count;
	succeed(client, ranges, count);
}

static void on_answer(struct pending_reply *query, const redisReply *reply)
{
	struct redis_client *client = CONTAINER_OF(query, struct redis_client, discovery.query);
	struct endpoint primary;
	if (!reply)
		return;
	if (reply->type == REDIS_REPLY_ERROR) {
		char reason[512];
		snprintf(reason, sizeof reason, "would not say where the primary is: %s", reply->str);
		fail(client, ps_reply_error(reply) == REDIS_ERROR_FAULT ? REDIS_FAULT : REDIS_OUTAGE, reason);
	} else if (client->discovery.mode == REDIS_CLUSTER) {
		read_slots(client, reply);
	} else if (ps_reply_endpoint(reply, &client->discovery.endpoint, &primary)) {
		succeed_with_one(client, &primary);
	} else {
		fail(client, REDIS_FAULT, "watches no primary by the name in `sentinel`");
	}
}

static void send_query(struct redis_client *client)
{
	struct discovery *discovery = &client->discovery;
	ps_connection_send(discovery->connection, &discovery->query, on_answer,
	                   discovery->mode == REDIS_CLUSTER
	                           ? WORDS("CLUSTER", "SLOTS")
	                           : WORDS("SENTINEL", "get-master-addr-by-name", client->settings->sentinel_name));
	ps_connection_flush(discovery->connection);
}

static void on_ready(void *owner, enum redis_mode mode)
{
	struct redis_client *client = owner;
	const bool expects_sentinel = *client->settings->sentinel_name;
	client->discovery.mode = mode;
	if (expects_sentinel != (mode == REDIS_SENTINEL)) {
		fail(client, REDIS_FAULT,
		     expects_sentinel ? "is no sentinel; with `sentinel`, `url` lists the sentinels"
		                      : "is a sentinel; add `sentinel: {name: ...}` with the name of its primary");
	} else if (mode == REDIS_STANDALONE) {
		disconnect(&client->discovery);
		succeed_with_one(client, &client->discovery.endpoint);
	} else {
		send_query(client);
	}
}

static const struct connection_events connection_events = { .ready = on_ready, .problem = fail };

void ps_discovery_start(struct redis_client *client)
{
	struct discovery *discovery = &client->discovery;
	if (discovery->searching)
		return;
	discovery->asked_ms = uv_now(client->loop);
	if (discovery->connection) {
		discovery->searching = true;
		send_query(client);
		return;
	}
	const size_t seeds = client->settings->seed_count;
	const size_t index = discovery->candidate % candidate_count(client);
	discovery->endpoint = index < seeds ? client->settings->seeds[index] : discovery->ranges[index - seeds].primary;
	discovery->opened_ms = discovery->asked_ms;
	discovery->connection = ps_connection_open(&(struct connection_options){ .loop = client->loop,
	                                                                         .settings = client->settings,
	                                                                         .endpoint = &discovery->endpoint,
	                                                                         .purpose = CONNECTION_DISCOVERY,
	                                                                         .attempt = discovery->attempts++,
	                                                                         .events = &connection_events,
	                                                                         .owner = client });
	discovery->searching = discovery->connection;
}

void ps_discovery_tick(struct redis_client *client, bool is_degraded)
{
	struct discovery *discovery = &client->discovery;
	const uint64_t now_ms = uv_now(client->loop);
	const uint64_t elapsed_ms = now_ms - discovery->asked_ms;
	if (discovery->searching) {
		if (elapsed_ms >= redis_connect_timeout_ms(client->settings))
			fail(client, REDIS_OUTAGE, "does not answer");
		return;
	}
	if (is_degraded && discovery->connection && now_ms - discovery->opened_ms >= SAME_CANDIDATE_MS) {
		disconnect(discovery);
		discovery->candidate++;
	}
	if (is_degraded || (discovery->mode == REDIS_SENTINEL && elapsed_ms >= SENTINEL_POLL_MS) ||
	    (discovery->mode == REDIS_CLUSTER && elapsed_ms >= CLUSTER_POLL_MS))
		ps_discovery_start(client);
}
