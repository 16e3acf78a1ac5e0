#include "net/connection.h"

#include <stdlib.h>

#include "net/proxy_protocol.h"
#include "net/tcp.h"

#define DEFAULT_LINGER_NS (500 * PENSTOCK_MILLISECOND)
#define LAST_REQUEST_NS (250 * PENSTOCK_MILLISECOND)

static void report_if_drained(struct net_server *server)
{
	void (*drained)(struct net_server *) = server->drained;
	if (!drained || !list_is_empty(&server->connections))
		return;
	server->drained = NULL;
	drained(server);
}

static void close_connection(struct net_connection *connection)
{
	struct net_server *server = connection->server;
	server->protocol->close(connection);
	task_cancel(&connection->task);
	timeout_stop(&connection->timeout);
	transport_close(connection->transport);
	ps_descriptor_quota_release(&connection->peer.quota);
	link_remove(&connection->link);
	free(connection);
	report_if_drained(server);
}

bool ps_connection_has_room(struct net_connection *connection)
{
	struct buffer *output = &connection->server->output;
	if (output->length >= HIGH_WATER_BYTES || output->failed)
		connection_send(connection, output);
	return !connection->is_broken && transport_queued(connection->transport) < HIGH_WATER_BYTES;
}

static enum connection_wait choose_wait(const struct net_connection *connection, enum connection_state state)
{
	if (state == CONNECTION_DONE || (connection->has_input_ended && !connection->server->protocol->is_full_duplex))
		return WAIT_CLOSE;
	if (state == CONNECTION_IDLE)
		return connection->server->is_draining ? WAIT_LAST_REQUEST : WAIT_IDLE;
	return state == CONNECTION_RECEIVING ? WAIT_RECEIVE : WAIT_NOTHING;
}

/* A wait that goes on without progress keeps its deadline. */
static void set_timeout(struct net_connection *connection, enum connection_wait wait, size_t queued)
{
	struct net_server *server = connection->server;
	if (wait == WAIT_NOTHING) {
		timeout_stop(&connection->timeout);
	} else if (wait != connection->wait || connection->has_progressed) {
		ps_timeout_start(&connection->timeout, wait == WAIT_IDLE           ? &server->idle_timeouts
		                                       : wait == WAIT_LAST_REQUEST ? &server->drain_timeouts
		                                       : wait == WAIT_CLOSE        ? &server->linger_timeouts
		                                                                   : &server->client_timeouts);
		connection->queued_at_wait = queued;
	}
	connection->wait = wait;
	connection->has_progressed = false;
}

/* Lets the last bytes share a packet with the FIN. */
static void send_last_output(struct net_connection *connection)
{
	connection->transport->more_follows = true;
	connection_send(connection, &connection->server->output);
	connection->transport->more_follows = false;
	connection->is_done = true;
	if (!connection->is_broken)
		transport_shutdown(connection->transport);
}

/* This may free the connection. */
static void advance(struct net_connection *connection, struct penstock_text received)
{
	struct net_server *server = connection->server;
	assert(!server->output.length); /* no other connection is advancing */
	const enum connection_state state =
	        connection->is_done ? CONNECTION_DONE : server->protocol->advance(connection, received);
	if (state == CONNECTION_DONE && !connection->is_done)
		send_last_output(connection);
	else
		connection_send(connection, &server->output);

	const size_t queued = transport_queued(connection->transport);
	const bool owes_nothing = state != CONNECTION_BUSY && state != CONNECTION_FULL && !queued;
	if (connection->is_broken || (connection->has_input_ended && owes_nothing)) {
		close_connection(connection);
		return;
	}
	set_timeout(connection, queued ? WAIT_SEND : choose_wait(connection, state), queued);
	const bool pauses =
	        state == CONNECTION_FULL || (queued >= HIGH_WATER_BYTES && !server->protocol->is_full_duplex);
	if (pauses != connection->is_paused)
		transport_pause(connection->transport, pauses);
	connection->is_paused = pauses;
}

static void run_task(struct task *task)
{
	advance(CONTAINER_OF(task, struct net_connection, task), TEXT(""));
}

static void on_received(void *owner, const char *bytes, size_t length)
{
	advance(owner, (struct penstock_text){ bytes, length });
}

static void on_drained(void *owner)
{
	struct net_connection *connection = owner;
	connection->has_progressed |= connection->wait == WAIT_SEND;
	advance(connection, TEXT(""));
}

static void on_ended(void *owner, int error, const char *reason)
{
	(void)reason;
	struct net_connection *connection = owner;
	connection->has_input_ended = true;
	if (error != UV_EOF) {
		close_connection(connection);
		return;
	}
	if (connection->server->protocol->hangup)
		connection->server->protocol->hangup(connection);
	advance(connection, TEXT(""));
}

/* A client that has taken any of its output in the meantime gets another period. */
static void on_expired(struct timeout *timeout)
{
	struct net_connection *connection = CONTAINER_OF(timeout, struct net_connection, timeout);
	const struct net_protocol *protocol = connection->server->protocol;
	const enum connection_wait wait = connection->wait;
	assert(wait != WAIT_NOTHING);
	connection->wait = WAIT_NOTHING;
	if ((wait == WAIT_SEND && transport_queued(connection->transport) < connection->queued_at_wait) ||
	    (wait == WAIT_RECEIVE && protocol->timed_out && protocol->timed_out(connection)))
		advance(connection, TEXT(""));
	else
		close_connection(connection);
}

/* Returns: false if the connection is refused or memory is short. The transport is then closed. */
static bool set_up(struct net_connection *connection)
{
	struct net_server *server = connection->server;
	const struct listen_settings *settings = server->settings;
	uv_loop_t *loop = &server->loop->uv;
	if (settings->clients.connections_max)
		connection->peer.quota.descriptor = ps_tcp_descriptor(connection->transport);
	if (ps_peer_acquire_quota(&connection->peer, &settings->clients)) {
		if ((settings->clients.proxy_protocol &&
		     ps_proxy_protocol_accept(loop, &server->settings, &connection->peer, &connection->transport)) ||
		    (settings->tls && ps_tls_accept(loop, settings->tls, &connection->transport)))
			return false;
		if (server->protocol->open(connection))
			return true;
	}
	transport_close(connection->transport);
	return false;
}

static void on_accepted(struct listener *listener, struct transport *transport, const union address *from)
{
	static const struct transport_events events = { NULL, on_received, on_drained, on_ended };
	struct net_server *server = CONTAINER_OF(listener, struct net_server, listener);
	struct net_connection *connection = calloc(1, server->protocol->size);
	if (!connection) {
		transport_close(transport);
		return;
	}
	connection->server = server;
	connection->transport = transport;
	connection->task.run = run_task;
	ps_peer_init(&connection->peer, &server->settings->clients, from);
	if (!set_up(connection)) {
		ps_descriptor_quota_release(&connection->peer.quota);
		free(connection);
		return;
	}
	list_append(&server->connections, &connection->link);
	transport_own(connection->transport, &events, connection);
	advance(connection, TEXT(""));
}

void ps_net_server_init(struct net_server *server, struct loop *loop, const struct net_protocol *protocol,
                        const struct listen_settings *settings, void *context)
{
	assert(protocol->size >= sizeof(struct net_connection));
	*server = (struct net_server){ .loop = loop, .protocol = protocol, .settings = settings, .context = context };
	list_init(&server->connections);
	ps_timeout_queue_init(&server->client_timeouts, loop, settings->client_timeout_ns, on_expired);
	ps_timeout_queue_init(&server->idle_timeouts, loop, settings->idle_timeout_ns, on_expired);
	ps_timeout_queue_init(&server->drain_timeouts, loop, LAST_REQUEST_NS, on_expired);
	ps_timeout_queue_init(&server->linger_timeouts, loop,
	                      protocol->linger_ns ? protocol->linger_ns : DEFAULT_LINGER_NS, on_expired);
}

void ps_net_server_switch(struct net_server *server, const struct listen_settings *settings, void *context)
{
	server->settings = settings;
	server->context = context;
	ps_timeout_queue_set_length(&server->client_timeouts, settings->client_timeout_ns);
	ps_timeout_queue_set_length(&server->idle_timeouts, settings->idle_timeout_ns);
}

int ps_net_server_listen(struct net_server *server, int socket)
{
	server->listener.accepted = on_accepted;
	return ps_listener_open(&server->listener, server->loop, socket);
}

void ps_net_server_drain(struct net_server *server, void (*drained)(struct net_server *server))
{
	ps_listener_close(&server->listener);
	server->is_draining = true;
	server->drained = drained;
	LIST_FOR_EACH (struct net_connection, connection, &server->connections, link)
		connection_wake(connection);
	report_if_drained(server);
}

void ps_net_server_close(struct net_server *server)
{
	server->drained = NULL;
	ps_listener_close(&server->listener);
	LIST_FOR_EACH (struct net_connection, connection, &server->connections, link)
		close_connection(connection);
	ps_timeout_queue_close(&server->client_timeouts);
	ps_timeout_queue_close(&server->idle_timeouts);
	ps_timeout_queue_close(&server->drain_timeouts);
	ps_timeout_queue_close(&server->linger_timeouts);
	ps_buffer_free(&server->output);
}
