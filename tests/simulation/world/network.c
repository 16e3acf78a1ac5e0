#include "simulation/world/network.h"

#include <string.h>

#include "net/resolver.h"
#include "simulation/world/faults.h"
#include "simulation/world/servers.h"

#define SLOW_NS (150 * MS)

enum packet_kind {
	HANDSHAKE,
	DATA,
	BREAK,
};

struct packet {
	struct link link;
	enum packet_kind kind;
	int64_t due_ns;
	size_t length;
	char bytes[];
};

static struct link connections = { &connections, &connections };

static const struct fault *fault_on(const struct connection *connection, enum fault_kind kind)
{
	return fault_plan_now(kind, connection->host->node, connection->server);
}

static struct packet *first_packet(const struct pipe *pipe)
{
	return LIST_FIRST(struct packet, &pipe->packets, link);
}

static void on_arrival(void *context);

static void send_packet(struct pipe *pipe, enum packet_kind kind, const char *bytes, size_t length, int64_t at_ns)
{
	const int64_t most_ns = fault_on(pipe->connection, SLOW) ? SLOW_NS : fault_plan.latency_ns;
	struct packet *packet = world_memory(sizeof *packet + length);
	*packet = (struct packet){ .kind = kind, .due_ns = at_ns + world_random(0, most_ns), .length = length };
	memcpy(packet->bytes, bytes, length);
	list_append(&pipe->packets, &packet->link);
	if (!pipe->arrival.is_set)
		event_set(&pipe->arrival, first_packet(pipe)->due_ns, on_arrival, pipe);
}

/* Bytes may come apart anywhere. */
static void send_bytes(struct pipe *pipe, const char *bytes, size_t length, int64_t at_ns)
{
	const size_t head = world_chance(10) ? (size_t)world_random(1, (int64_t)length) : length;
	send_packet(pipe, DATA, bytes, head, at_ns);
	if (head < length)
		send_packet(pipe, DATA, bytes + head, length - head, at_ns);
}

void network_reply(struct connection *connection, const char *bytes, size_t length, int64_t at_ns)
{
	send_bytes(&connection->replies, bytes, length, at_ns);
}

static void break_connection(struct connection *connection)
{
	connection->is_broken = true;
	send_packet(&connection->replies, BREAK, "", 0, world.now_ns);
}

static void reach_server(struct connection *connection, const struct packet *packet)
{
	world.host = NULL;
	if (packet->kind == DATA)
		servers_receive(connection, packet->bytes, packet->length);
	else if (fault_on(connection, RESET) || fault_on(connection, WIPE))
		break_connection(connection);
	else
		send_packet(&connection->replies, HANDSHAKE, "", 0, world.now_ns);
}

static void reach_node(struct connection *connection, const struct packet *packet)
{
	const struct transport *transport = &connection->transport;
	if (connection->is_closed || connection->host->is_dead)
		return;
	world.host = connection->host;
	if (packet->kind == HANDSHAKE)
		transport->events->opened(transport->owner);
	else if (packet->kind == DATA)
		transport->events->received(transport->owner, packet->bytes, packet->length);
	else
		transport->events->ended(transport->owner, UV_ECONNRESET, "connection reset by peer");
}

static void on_arrival(void *context)
{
	struct pipe *pipe = context;
	struct connection *connection = pipe->connection;
	const bool is_reply = pipe == &connection->replies;
	const struct fault *cut = fault_on(connection, CUT);
	if (cut || (is_reply && (cut = fault_on(connection, CUT_REPLIES)))) {
		event_set(&pipe->arrival, cut->until_ns, on_arrival, pipe);
		return;
	}
	const struct packet *packet = LIST_POP(struct packet, &pipe->packets, link);
	if (!list_is_empty(&pipe->packets))
		event_set(&pipe->arrival, first_packet(pipe)->due_ns, on_arrival, pipe);
	if (connection->is_silent || (connection->is_broken && packet->kind != BREAK))
		return;
	(is_reply ? reach_node : reach_server)(connection, packet);
}

static bool write_parts(struct transport *transport, const struct iovec *parts, size_t count)
{
	struct connection *connection = CONTAINER_OF(transport, struct connection, transport);
	if (connection->is_silent || connection->is_broken)
		fault_plan_add(
		        (struct fault){ LOST_WRITE, world.now_ns, world.now_ns, 1U << connection->host->node, 0 });
	for (size_t i = 0; i < count && !connection->host->is_dead; i++)
		send_bytes(&connection->commands, parts[i].iov_base, parts[i].iov_len, world.now_ns);
	return true;
}

/* What the system has taken is still sent. */
static void close_connection(struct transport *transport)
{
	CONTAINER_OF(transport, struct connection, transport)->is_closed = true;
}

int __wrap_ps_tcp_connect(uv_loop_t *loop, const union address *address, struct transport **transport)
{
	static const struct transport_methods methods = { .write = write_parts, .close = close_connection };
	(void)loop;
	struct connection *connection = world_memory(sizeof *connection);
	connection->transport.methods = &methods;
	connection->host = world.host;
	connection->server = address->v4.sin_port - 1U;
	connection->commands.connection = connection->replies.connection = connection;
	list_init(&connection->commands.packets);
	list_init(&connection->replies.packets);
	connection->reader = redisReaderCreate();
	list_append(&connections, &connection->link);
	send_packet(&connection->commands, HANDSHAKE, "", 0, world.now_ns);
	*transport = &connection->transport;
	return 0;
}

struct resolver {
	struct event answer;
	union address address;
	resolver_callback *callback;
	void *owner;
};

static void on_resolved(void *context)
{
	struct resolver *resolver = context;
	resolver->callback(resolver->owner, &resolver->address, 1, NULL);
}

struct resolver *__wrap_ps_resolver_start(uv_loop_t *loop, const struct endpoint *endpoint, resolver_callback *callback,
                                          void *owner)
{
	(void)loop;
	struct resolver *resolver = world_memory(sizeof *resolver);
	*resolver = (struct resolver){ .address.v4.sin_port = endpoint->port, .callback = callback, .owner = owner };
	event_set(&resolver->answer, world.now_ns, on_resolved, resolver);
	return resolver;
}

void __wrap_ps_resolver_stop(struct resolver *resolver)
{
	if (resolver)
		event_clear(&resolver->answer);
}

static void apply_fault(void *context)
{
	const struct fault *fault = context;
	LIST_FOR_EACH (struct connection, connection, &connections, link) {
		if (!(fault->nodes >> connection->host->node & fault->servers >> connection->server & 1))
			continue;
		if (fault->kind == SILENCE)
			connection->is_silent = true;
		else if (!connection->is_broken)
			break_connection(connection);
	}
}

void network_begin(void)
{
	for (struct fault *fault = fault_plan.faults; fault < fault_plan.faults + fault_plan.fault_count; fault++)
		if (fault->kind == RESET || fault->kind == WIPE || fault->kind == SILENCE)
			world_later(fault->from_ns, apply_fault, fault);
		else if (fault->kind == SNAPSHOT)
			world_later(fault->until_ns, apply_fault, fault);
}

void network_end(void)
{
	LIST_FOR_EACH (struct connection, connection, &connections, link)
		redisReaderFree(connection->reader);
	list_init(&connections);
}
