/* Private to src/redis/client: the inside of a client. discovery.c finds the primaries, servers.c keeps connections to
 * them, and client.c routes the calls over those. */
#pragma once

#include "redis/client/client.h"
#include "redis/format/slot.h"

/* A channel is a connection that is made again whenever it fails. */
struct redis_channel {
	struct redis_server *server;
	struct redis_connection *connection;
	struct redis_connection *retired; /* silent for too long, but kept for its late replies */
	bool wanted, ready;
	bool failing;               /* the last attempt failed, so calls do not wait for the next */
	unsigned connection_number; /* how many connections it has given up */
	uint64_t id;                /* see ps_client_connection_id() */
	size_t overdue;             /* calls on `connection` that are past their deadline */
	uint64_t since_ms;          /* when it was opened, or its oldest call became overdue */
};

struct redis_server {
	struct redis_client *client;
	struct redis_server *next;
	struct endpoint endpoint;
	struct redis_channel channels[2]; /* indexed by redis_call.confirm, since WAIT blocks a connection */
	bool has_slots;
	uint64_t used_ms; /* when it last had slots or was named by a redirection */
};

struct slot_range {
	unsigned first, last;
	struct endpoint primary;
};

struct discovery {
	struct slot_range *ranges; /* a cluster's last map, whose primaries are candidates after the seeds */
	size_t range_count;
	size_t candidate, failures;
	unsigned attempts;
	struct endpoint endpoint;
	struct redis_connection *connection;
	struct pending_reply query;
	enum redis_mode mode;
	bool searching;
	uint64_t opened_ms, asked_ms;
};

struct redis_client {
	uv_loop_t *loop;
	const struct redis_settings *settings;
	const struct client_events *events;
	void *owner;
	const struct redis_script *scripts;

	struct discovery discovery;
	struct redis_server *servers;
	struct redis_server *slots[REDIS_SLOTS];
	bool mapped, cluster;
	bool lost;  /* the search for primaries has failed, so calls do not wait for the next */
	bool stale; /* something suggests that the map is out of date */
	unsigned degraded_ticks;
	uint64_t inspected_ms;

	struct link held;     /* calls that wait for a connection */
	struct link timed;    /* calls that are not yet overdue, oldest first */
	uint64_t expiring_ms; /* calls due by then are overdue once the loop has read its sockets again */
	uv_timer_t ticker, deadline;
	uv_idle_t flusher;
	int open_handles;
	bool closing;
};

/* Asks where the primaries are, unless a search is under way. */
void ps_discovery_start(struct redis_client *client);
/* While `is_degraded` it asks on every tick, and moves on to another server each second. */
void ps_discovery_tick(struct redis_client *client, bool is_degraded);

/* Replaces the whole slot map. Outside a Cluster it is one range. */
void ps_servers_set_map(struct redis_client *client, const struct slot_range *ranges, size_t count, bool cluster);
void ps_servers_stop(struct redis_client *client);
void ps_servers_tick(struct redis_client *client);

/* The primary has become a replica. Calls wait while its successor is sought. */
void ps_servers_find_new_primary(struct redis_client *client);

/* Returns: the server, which is added if it is new, or NULL if memory is short. */
struct redis_server *ps_servers_find(struct redis_client *client, const struct endpoint *endpoint);

/* Connects, unless the channel has a connection or is making one. */
void ps_channel_open(struct redis_channel *channel);

/* Sends nothing more on the channel's connection, but keeps it open for late replies. */
void ps_channel_retire(struct redis_channel *channel);
void ps_channel_close_retired(struct redis_channel *channel);

void ps_client_report(struct redis_client *client, const struct endpoint *endpoint, enum redis_severity severity,
                      const char *reason);

/* The routes have changed: sends or fails the calls that were waiting. */
void ps_client_release_held(struct redis_client *client);

static inline bool channel_is_available(const struct redis_channel *channel)
{
	return !channel->failing && !channel->overdue;
}
