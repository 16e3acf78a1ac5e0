#include "redis/client/servers.h"

#include <stdlib.h>

#define INSPECTION_MS 5000
#define UNUSED_SERVER_MS 10000
/* Reconnection is tried on every tick at first, so that a short outage ends as soon as it can. Later it is tried only
 * on every fifth, so that a whole fleet does not keep connecting ten times a second. */
#define FAST_RETRY_TICKS 20
#define SLOW_RETRY_TICKS 5

static _Atomic uint64_t connections_made;

void ps_client_report(struct redis_client *client, const struct endpoint *endpoint, enum redis_severity severity,
                      const char *reason)
{
	char message[900];
	if (!endpoint->port)
		snprintf(message, sizeof message, "Redis at %s %s", endpoint->host, reason);
	else if (strchr(endpoint->host, ':'))
		snprintf(message, sizeof message, "Redis at [%s]:%u %s", endpoint->host, endpoint->port, reason);
	else
		snprintf(message, sizeof message, "Redis at %s:%u %s", endpoint->host, endpoint->port, reason);
	for (char *byte = message; *byte; byte++)
		if ((unsigned char)*byte < ' ')
			*byte = ' ';
	client->events->problem(client->owner, severity, message);
}

/* ---- Channels ---- */

static struct redis_connection *detach(struct redis_channel *channel)
{
	struct redis_connection *connection = channel->connection;
	channel->connection = NULL;
	channel->ready = false;
	channel->overdue = 0;
	channel->connection_number++;
	return connection;
}

void ps_channel_close_retired(struct redis_channel *channel)
{
	struct redis_connection *connection = channel->retired;
	channel->retired = NULL;
	ps_connection_close(connection);
}

void ps_channel_retire(struct redis_channel *channel)
{
	struct redis_connection *older = channel->retired;
	channel->retired = detach(channel);
	ps_connection_mute(channel->retired);
	ps_connection_close(older);
}

static void on_ready(void *owner, enum redis_mode mode)
{
	(void)mode;
	struct redis_channel *channel = owner;
	struct redis_client *client = channel->server->client;
	channel->ready = true;
	channel->id = ++connections_made;
	channel->failing = false;
	ps_client_release_held(client);
	client->events->recovered(client->owner);
}

void ps_servers_find_new_primary(struct redis_client *client)
{
	if (!client->cluster) {
		memset(client->slots, 0, sizeof client->slots);
		client->mapped = client->lost = false;
	}
	ps_discovery_start(client);
}

static void on_problem(void *owner, enum redis_severity severity, const char *reason)
{
	struct redis_channel *channel = owner;
	struct redis_client *client = channel->server->client;
	/* Servers and proxies close idle connections, so losing one with no reply pending is no failure. */
	const bool harmless = severity == REDIS_OUTAGE && channel->ready && !ps_connection_busy(channel->connection);
	/* An idle client learns of a failover only when it next connects. */
	if (channel->server->has_slots && !channel->failing && ps_connection_is_to_replica(channel->connection))
		ps_servers_find_new_primary(client);
	else if (!harmless && (channel->server->has_slots || severity == REDIS_FAULT))
		ps_client_report(client, &channel->server->endpoint, severity, reason);
	if (severity == REDIS_NOTICE)
		return;
	channel->failing = !harmless;
	client->stale = true;
	ps_connection_close(detach(channel));
	ps_client_release_held(client);
}

void ps_channel_open(struct redis_channel *channel)
{
	static const struct connection_events events = { .ready = on_ready, .problem = on_problem };
	const struct redis_client *client = channel->server->client;
	channel->wanted = true;
	if (channel->connection)
		return;
	channel->since_ms = uv_now(client->loop);
	channel->connection = ps_connection_open(&(struct connection_options){ .loop = client->loop,
	                                                                       .settings = client->settings,
	                                                                       .endpoint = &channel->server->endpoint,
	                                                                       .purpose = CONNECTION_PRIMARY,
	                                                                       .attempt = channel->connection_number,
	                                                                       .events = &events,
	                                                                       .owner = channel });
}

/* A silent connection is replaced, since it may lead nowhere, as when an address has moved to another machine. */
static void maintain_channel(struct redis_channel *channel, bool inspect)
{
	struct redis_client *client = channel->server->client;
	const bool timed_out = uv_now(client->loop) - channel->since_ms >= redis_connect_timeout_ms(client->settings);
	if (channel->retired && !ps_connection_busy(channel->retired))
		ps_channel_close_retired(channel);
	if (channel->connection && !channel->ready && timed_out) {
		on_problem(channel, REDIS_OUTAGE, "does not answer");
	} else if (channel->overdue && timed_out) {
		channel->failing = true;
		ps_channel_retire(channel);
	} else if (channel->ready && inspect) {
		ps_connection_inspect(channel->connection);
	}
	if (channel->wanted && (channel->server->has_slots || channel->failing))
		ps_channel_open(channel);
}

static bool channel_is_busy(const struct redis_channel *channel)
{
	return channel->retired || (channel->connection && ps_connection_busy(channel->connection));
}

/* ---- Servers ---- */

struct redis_server *ps_servers_find(struct redis_client *client, const struct endpoint *endpoint)
{
	struct redis_server *server = client->servers;
	while (server &&
	       (server->endpoint.port != endpoint->port || strcmp(server->endpoint.host, endpoint->host) != 0))
		server = server->next;
	if (!server) {
		server = malloc(sizeof *server);
		if (!server)
			return NULL;
		*server = (struct redis_server){ .client = client,
			                         .next = client->servers,
			                         .endpoint = *endpoint,
			                         .channels = { { .server = server }, { .server = server } } };
		client->servers = server;
	}
	server->used_ms = uv_now(client->loop);
	return server;
}

static void free_server(struct redis_server *server)
{
	for (size_t i = 0; i < 2; i++) {
		ps_connection_close(detach(&server->channels[i]));
		ps_channel_close_retired(&server->channels[i]);
	}
	free(server);
}

/* A server that has lost its slots may still send late replies, so it is kept longer while any are pending. */
static bool is_unused(const struct redis_server *server)
{
	const struct redis_client *client = server->client;
	const bool busy = channel_is_busy(&server->channels[0]) || channel_is_busy(&server->channels[1]);
	const uint64_t grace_ms = (busy ? 6 : 1) * (uint64_t)UNUSED_SERVER_MS + client->settings->timeout_ms;
	return !server->has_slots && uv_now(client->loop) - server->used_ms > grace_ms;
}

void ps_servers_tick(struct redis_client *client)
{
	if (++client->degraded_ticks > FAST_RETRY_TICKS && client->degraded_ticks % SLOW_RETRY_TICKS)
		return;
	const bool inspect = uv_now(client->loop) - client->inspected_ms >= INSPECTION_MS;
	if (inspect)
		client->inspected_ms = uv_now(client->loop);
	bool is_degraded = client->stale || !client->mapped;
	for (struct redis_server **place = &client->servers, *server; (server = *place);) {
		if (is_unused(server)) {
			*place = server->next;
			free_server(server);
			continue;
		}
		for (size_t i = 0; i < 2; i++) {
			maintain_channel(&server->channels[i], inspect);
			is_degraded |= server->has_slots && !channel_is_available(&server->channels[i]);
		}
		place = &server->next;
	}
	if (!is_degraded)
		client->degraded_ticks = 0;
	ps_discovery_tick(client, is_degraded);
}

/* ---- The slot map ---- */

void ps_servers_set_map(struct redis_client *client, const struct slot_range *ranges, size_t count, bool cluster)
{
	memset(client->slots, 0, sizeof client->slots);
	for (struct redis_server *server = client->servers; server; server = server->next) {
		if (server->has_slots)
			server->used_ms = uv_now(client->loop);
		server->has_slots = false;
	}
	client->lost = client->stale = false;
	for (const struct slot_range *range = ranges; range < ranges + count; range++) {
		struct redis_server *server = ps_servers_find(client, &range->primary);
		client->stale |= !server;
		if (!server)
			continue;
		server->has_slots = true;
		ps_channel_open(&server->channels[0]);
		for (unsigned slot = range->first; slot <= range->last; slot++)
			client->slots[slot] = server;
	}
	client->cluster = cluster;
	client->mapped = true;
	ps_client_release_held(client);
}

void ps_servers_stop(struct redis_client *client)
{
	ps_connection_close(client->discovery.connection);
	free(client->discovery.ranges);
	for (struct redis_server *server; (server = client->servers);) {
		client->servers = server->next;
		free_server(server);
	}
}

bool ps_client_settled(const struct redis_client *client)
{
	for (const struct redis_server *server = client->servers; server; server = server->next)
		if (server->has_slots && !server->channels[0].ready && !server->channels[0].failing)
			return false;
	return client->mapped || client->lost;
}

unsigned ps_client_deciders(const struct redis_client *client)
{
	unsigned deciders = 0;
	for (const struct redis_server *server = client->servers; server; server = server->next)
		if (server->has_slots && server->channels[0].ready)
			deciders |= ps_connection_has_module(server->channels[0].connection) ? REDIS_BY_MODULE
			                                                                     : REDIS_BY_SCRIPT;
	return deciders;
}

uint64_t ps_client_connection_id(const struct redis_client *client, uint16_t slot)
{
	const struct redis_server *server = client->slots[slot];
	return server && server->channels[0].ready ? server->channels[0].id : 0;
}

bool ps_client_is_single(const struct redis_client *client)
{
	return client->mapped && !client->cluster;
}
