#include "redis/client/discovery.h"

#include <stdlib.h>

#include "redis/format/slot.h"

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

static size_t candidate_count(const struct discovery *discovery)
{
	return discovery->settings->seed_count + discovery->range_count;
}

static void fail(void *owner, enum redis_severity severity, const char *reason)
{
	struct discovery *discovery = owner;
	const bool was_searching = discovery->searching;
	if (severity == REDIS_NOTICE)
		return;
	disconnect(discovery);
	discovery->searching = false;
	discovery->candidate++;
	if (!was_searching)
		return;
	discovery->events->problem(discovery->owner, &discovery->endpoint, severity, reason);
	if (++discovery->failures < candidate_count(discovery))
		ps_discovery_start(discovery);
	else
		discovery->events->exhausted(discovery->owner);
}

static void succeed(struct discovery *discovery, const struct slot_range *ranges, size_t count)
{
	discovery->searching = false;
	discovery->failures = 0;
	discovery->events->found(discovery->owner, ranges, count, discovery->mode == REDIS_CLUSTER);
}

static void succeed_with_one(struct discovery *discovery, const struct endpoint *primary)
{
	succeed(discovery, &(struct slot_range){ .last = REDIS_SLOTS - 1, .primary = *primary }, 1);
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

static void read_slots(struct discovery *discovery, const redisReply *reply)
{
	const size_t rows = reply->type == REDIS_REPLY_ARRAY && reply->elements <= REDIS_SLOTS ? reply->elements : 0;
	struct slot_range *ranges = rows ? calloc(rows, sizeof *ranges) : NULL;
	size_t count = 0;
	for (size_t i = 0; ranges && i < rows; i++)
		count += read_range(discovery, reply->element[i], &ranges[count]);
	if (!count) {
		free(ranges);
		fail(discovery, REDIS_OUTAGE, "knows of no primary in its cluster");
		return;
	}
	free(discovery->ranges);
	discovery->ranges = ranges;
	discovery->range_count = count;
	succeed(discovery, ranges, count);
}

static void on_answer(struct pending_reply *query, const redisReply *reply)
{
	struct discovery *discovery = CONTAINER_OF(query, struct discovery, query);
	struct endpoint primary;
	if (!reply)
		return;
	if (reply->type == REDIS_REPLY_ERROR) {
		char reason[512];
		snprintf(reason, sizeof reason, "would not say where the primary is: %s", reply->str);
		fail(discovery, ps_reply_error(reply) == REDIS_ERROR_FAULT ? REDIS_FAULT : REDIS_OUTAGE, reason);
	} else if (discovery->mode == REDIS_CLUSTER) {
		read_slots(discovery, reply);
	} else if (ps_reply_endpoint(reply, &discovery->endpoint, &primary)) {
		succeed_with_one(discovery, &primary);
	} else {
		fail(discovery, REDIS_FAULT, "watches no primary by the name in `sentinel`");
	}
}

static void send_query(struct discovery *discovery)
{
	discovery->query.answered = on_answer;
	ps_connection_send(discovery->connection, &discovery->query,
	                   discovery->mode == REDIS_CLUSTER
	                           ? WORDS("CLUSTER", "SLOTS")
	                           : WORDS("SENTINEL", "get-master-addr-by-name", discovery->settings->sentinel_name));
	ps_connection_flush(discovery->connection);
}

static void on_ready(void *owner, enum redis_mode mode)
{
	struct discovery *discovery = owner;
	const bool expects_sentinel = *discovery->settings->sentinel_name;
	discovery->mode = mode;
	if (expects_sentinel != (mode == REDIS_SENTINEL)) {
		fail(discovery, REDIS_FAULT,
		     expects_sentinel ? "is no sentinel; with `sentinel`, `url` lists the sentinels"
		                      : "is a sentinel; add `sentinel: {name: ...}` with the name of its primary");
	} else if (mode == REDIS_STANDALONE) {
		disconnect(discovery);
		succeed_with_one(discovery, &discovery->endpoint);
	} else {
		send_query(discovery);
	}
}

static const struct connection_events connection_events = { .ready = on_ready, .problem = fail };

void ps_discovery_start(struct discovery *discovery)
{
	if (discovery->searching)
		return;
	discovery->asked_ms = uv_now(discovery->loop);
	if (discovery->connection) {
		discovery->searching = true;
		send_query(discovery);
		return;
	}
	const size_t seeds = discovery->settings->seed_count;
	const size_t index = discovery->candidate % candidate_count(discovery);
	discovery->endpoint =
	        index < seeds ? discovery->settings->seeds[index] : discovery->ranges[index - seeds].primary;
	discovery->opened_ms = discovery->asked_ms;
	discovery->connection = ps_connection_open(&(struct connection_options){ .loop = discovery->loop,
	                                                                         .settings = discovery->settings,
	                                                                         .endpoint = &discovery->endpoint,
	                                                                         .purpose = CONNECTION_DISCOVERY,
	                                                                         .attempt = discovery->attempts++,
	                                                                         .events = &connection_events,
	                                                                         .owner = discovery });
	discovery->searching = discovery->connection;
}

void ps_discovery_tick(struct discovery *discovery, bool is_degraded)
{
	const uint64_t now_ms = uv_now(discovery->loop);
	const uint64_t elapsed_ms = now_ms - discovery->asked_ms;
	if (discovery->searching) {
		if (elapsed_ms >= redis_connect_timeout_ms(discovery->settings))
			fail(discovery, REDIS_OUTAGE, "does not answer");
		return;
	}
	if (is_degraded && discovery->connection && now_ms - discovery->opened_ms >= SAME_CANDIDATE_MS) {
		disconnect(discovery);
		discovery->candidate++;
	}
	if (is_degraded || (discovery->mode == REDIS_SENTINEL && elapsed_ms >= SENTINEL_POLL_MS) ||
	    (discovery->mode == REDIS_CLUSTER && elapsed_ms >= CLUSTER_POLL_MS))
		ps_discovery_start(discovery);
}

void ps_discovery_stop(struct discovery *discovery)
{
	disconnect(discovery);
	free(discovery->ranges);
}
