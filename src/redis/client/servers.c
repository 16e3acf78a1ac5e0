#include "redis/client/servers.h"

#include <stdlib.h>
#include <string.h>

#define INSPECTION_MS 5000
#define UNUSED_SERVER_MS 10000
/* A short outage is over as soon as it can be, and a long one does not have a whole fleet knocking ten times a second.
 */
#define EAGER_TICKS 20
#define WEARY_TICKS_PER_TRY 5

static _Atomic uint64_t connections_made;

void ps_client_report(struct redis_client *client, const struct endpoint *endpoint, enum redis_trouble trouble,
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
	client->events->trouble(client->owner, trouble, message);
}

/* ---- Lanes ---- */

static struct redis_connection *detach(struct redis_channel *lane)
{
	struct redis_connection *link = lane->link;
	lane->link = NULL;
	lane->ready = false;
	lane->overdue = 0;
	lane->connection++;
	return link;
}

void ps_lane_close_retired(struct redis_channel *lane)
{
	struct redis_connection *link = lane->retired;
	lane->retired = NULL;
	ps_link_close(link);
}

void ps_lane_retire(struct redis_channel *lane)
{
	struct redis_connection *older = lane->retired;
	lane->retired = detach(lane);
	ps_link_disown(lane->retired);
	ps_link_close(older);
}

static void on_ready(void *owner, enum redis_mode mode)
{
	(void)mode;
	struct redis_channel *lane = owner;
	struct redis_client *client = lane->server->client;
	lane->ready = true;
	lane->name = ++connections_made;
	lane->failing = false;
	ps_client_release_held(client);
	if (client->events->recovered)
		client->events->recovered(client->owner);
}

void ps_servers_seek_primary(struct redis_client *client)
{
	if (!client->cluster) {
		memset(client->slots, 0, sizeof client->slots);
		client->mapped = client->lost = false;
	}
	ps_scout_search(&client->scout);
}

static void on_trouble(void *owner, enum redis_trouble trouble, const char *reason)
{
	struct redis_channel *lane = owner;
	struct redis_client *client = lane->server->client;
	/* Servers and proxies close idle connections, so one that ends with nothing owed is only made again. */
	const bool harmless = trouble == REDIS_OUTAGE && lane->ready && !ps_link_busy(lane->link);
	/* An idle client learns of a failover only when it next connects. */
	if (lane->server->has_slots && !lane->failing && ps_link_is_to_replica(lane->link))
		ps_servers_seek_primary(client);
	else if (!harmless && (lane->server->has_slots || trouble == REDIS_FAULT))
		ps_client_report(client, &lane->server->endpoint, trouble, reason);
	if (trouble == REDIS_NOTICE)
		return;
	lane->failing = !harmless;
	client->stale = true;
	ps_link_close(detach(lane));
	ps_client_release_held(client);
}

void ps_lane_open(struct redis_channel *lane)
{
	static const struct link_events events = { .ready = on_ready, .trouble = on_trouble };
	const struct redis_client *client = lane->server->client;
	lane->wanted = true;
	if (lane->link)
		return;
	lane->since_ms = uv_now(client->loop);
	lane->link = ps_link_open(&(struct link_options){ .loop = client->loop,
	                                                  .settings = client->settings,
	                                                  .endpoint = &lane->server->endpoint,
	                                                  .purpose = LINK_PRIMARY,
	                                                  .attempt = lane->connection,
	                                                  .events = &events,
	                                                  .owner = lane });
}

/* A silent connection may lead nowhere any more, as when an address has moved to another machine. */
static void tend_lane(struct redis_channel *lane, bool inspect)
{
	struct redis_client *client = lane->server->client;
	const bool out_of_patience = uv_now(client->loop) - lane->since_ms >= redis_patience_ms(client->settings);
	if (lane->retired && !ps_link_busy(lane->retired))
		ps_lane_close_retired(lane);
	if (lane->link && !lane->ready && out_of_patience) {
		on_trouble(lane, REDIS_OUTAGE, "does not answer");
	} else if (lane->overdue && out_of_patience) {
		lane->failing = true;
		ps_lane_retire(lane);
	} else if (lane->ready && inspect) {
		ps_link_inspect(lane->link);
	}
	if (lane->wanted && (lane->server->has_slots || lane->failing))
		ps_lane_open(lane);
}

static bool lane_is_busy(const struct redis_channel *lane)
{
	return lane->retired || (lane->link && ps_link_busy(lane->link));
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
			                         .lanes = { { .server = server }, { .server = server } } };
		client->servers = server;
	}
	server->used_ms = uv_now(client->loop);
	return server;
}

static void free_server(struct redis_server *server)
{
	for (size_t i = 0; i < 2; i++) {
		ps_link_close(detach(&server->lanes[i]));
		ps_lane_close_retired(&server->lanes[i]);
	}
	free(server);
}

/* A server that has lost its slots may still owe late answers. They are given up once it is long gone. */
static bool is_unused(const struct redis_server *server)
{
	const struct redis_client *client = server->client;
	const bool busy = lane_is_busy(&server->lanes[0]) || lane_is_busy(&server->lanes[1]);
	const uint64_t grace_ms = (busy ? 6 : 1) * (uint64_t)UNUSED_SERVER_MS + client->settings->timeout_ms;
	return !server->has_slots && uv_now(client->loop) - server->used_ms > grace_ms;
}

void ps_servers_tick(struct redis_client *client)
{
	if (++client->troubled_ticks > EAGER_TICKS && client->troubled_ticks % WEARY_TICKS_PER_TRY)
		return;
	const bool inspect = uv_now(client->loop) - client->inspected_ms >= INSPECTION_MS;
	if (inspect)
		client->inspected_ms = uv_now(client->loop);
	bool troubled = client->stale || !client->mapped;
	for (struct redis_server **place = &client->servers, *server; (server = *place);) {
		if (is_unused(server)) {
			*place = server->next;
			free_server(server);
			continue;
		}
		for (size_t i = 0; i < 2; i++) {
			tend_lane(&server->lanes[i], inspect);
			troubled |= server->has_slots && !lane_is_available(&server->lanes[i]);
		}
		place = &server->next;
	}
	if (!troubled)
		client->troubled_ticks = 0;
	ps_scout_tick(&client->scout, troubled);
}

/* ---- The map ---- */

static void on_found(void *owner, const struct slot_range *ranges, size_t count, bool cluster)
{
	struct redis_client *client = owner;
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
		ps_lane_open(&server->lanes[0]);
		for (unsigned slot = range->first; slot <= range->last; slot++)
			client->slots[slot] = server;
	}
	client->cluster = cluster;
	client->mapped = true;
	ps_client_release_held(client);
}

/* While the map that we have works, a sentinel or a seed that is down is no outage. */
static void on_scout_trouble(void *owner, const struct endpoint *endpoint, enum redis_trouble trouble,
                             const char *reason)
{
	struct redis_client *client = owner;
	if (!client->mapped || trouble == REDIS_FAULT)
		ps_client_report(client, endpoint, client->mapped ? REDIS_NOTICE : trouble, reason);
}

static void on_exhausted(void *owner)
{
	struct redis_client *client = owner;
	client->lost = true;
	ps_client_release_held(client);
}

void ps_servers_start(struct redis_client *client)
{
	static const struct scout_events events = {
		.found = on_found,
		.trouble = on_scout_trouble,
		.exhausted = on_exhausted,
	};
	client->scout = (struct scout){
		.loop = client->loop, .settings = client->settings, .events = &events, .owner = client
	};
	client->inspected_ms = uv_now(client->loop);
	ps_scout_search(&client->scout);
}

void ps_servers_stop(struct redis_client *client)
{
	ps_scout_stop(&client->scout);
	for (struct redis_server *server; (server = client->servers);) {
		client->servers = server->next;
		free_server(server);
	}
}

bool ps_client_settled(const struct redis_client *client)
{
	for (const struct redis_server *server = client->servers; server; server = server->next)
		if (server->has_slots && !server->lanes[0].ready && !server->lanes[0].failing)
			return false;
	return client->mapped || client->lost;
}

unsigned ps_client_deciders(const struct redis_client *client)
{
	unsigned deciders = 0;
	for (const struct redis_server *server = client->servers; server; server = server->next)
		if (server->has_slots && server->lanes[0].ready)
			deciders |= ps_link_has_module(server->lanes[0].link) ? REDIS_BY_MODULE : REDIS_BY_SCRIPT;
	return deciders;
}

uint64_t ps_client_primary(const struct redis_client *client, uint16_t slot)
{
	const struct redis_server *server = client->slots[slot];
	return server && server->lanes[0].ready ? server->lanes[0].name : 0;
}

bool ps_client_is_single(const struct redis_client *client)
{
	return client->mapped && !client->cluster;
}
