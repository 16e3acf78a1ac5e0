/* The life of an accepted connection, whatever it speaks: the descriptor quota, the PROXY header, TLS, back pressure,
 * timeouts, draining and closing. HTTP/1.1, RESP and gRPC each supply a struct net_protocol.
 *
 * Every event on a connection leads to one call of the protocol's `advance`, which reads what it can, writes what it
 * can, and says what it is waiting for. All of this runs on the thread of the server's loop. */
#pragma once

#include "net/listener.h"
#include "net/peer.h"
#include "net/timeout.h"
#include "util/buffer.h"

/* With this many bytes unsent, or received and unread, their source should pause. */
#define HIGH_WATER_BYTES 65536

/* What a protocol reports after each step. It chooses the timeout, and whether the socket is read. */
enum connection_state {
	CONNECTION_IDLE,      /* between requests */
	CONNECTION_RECEIVING, /* the client owes the rest of a request, or its credentials */
	CONNECTION_BUSY,      /* the client is owed responses */
	CONNECTION_FULL,      /* it is owed so many that reading stops */
	CONNECTION_DONE,      /* the connection closes once its output is sent; `advance` is not called again */
};

/* What the running timeout is for. */
enum connection_wait {
	WAIT_NOTHING,
	WAIT_SEND,
	WAIT_RECEIVE,
	WAIT_IDLE,
	WAIT_LAST_REQUEST, /* the server is draining, but the client may have a request on its way */
	WAIT_CLOSE,
};

struct net_connection {
	struct net_server *server;
	struct transport *transport;
	struct link link;
	struct task task;
	struct timeout timeout;
	enum connection_wait wait;
	size_t queued_at_wait; /* the unsent bytes when WAIT_SEND began */
	bool has_progressed;   /* the protocol sets it to restart the timeout */
	bool is_broken;        /* the protocol may set it too, to close the connection at once */
	bool has_input_ended, is_paused, is_done;
	struct peer peer;
};

struct net_protocol {
	size_t size; /* of the protocol's own structure, which starts with a struct net_connection and is zeroed */
	/* Returns: false if memory is short, in which case `close` is not called. */
	bool (*open)(struct net_connection *connection);
	/* Bytes have come, or anything else has changed. What it appends to server->output is sent when it returns. */
	enum connection_state (*advance)(struct net_connection *connection, struct penstock_text received);
	void (*close)(struct net_connection *connection);

	/* The rest are optional. This one says that has_input_ended has become true; `advance` follows. */
	void (*hangup)(struct net_connection *connection);
	/* CONNECTION_RECEIVING has timed out. Returns: true to advance and tell the client so, false to close. */
	bool (*timed_out)(struct net_connection *connection);
	/* The two directions are independent, as uploads and tunnels need: unsent output does not stop reading, and a
	 * client that has finished sending may wait any time for its responses. */
	bool is_full_duplex;
	/* How long a client has to read the last output and close. Closing first would reset the connection if the
	 * client is still sending, and that output could be lost. 0 means half a second. */
	int64_t linger_ns;
};

/* One listener and its connections, on one loop. */
struct net_server {
	struct loop *loop;
	const struct net_protocol *protocol;
	const struct listen_settings *settings;
	void *context; /* for the protocol */
	struct listener listener;
	struct link connections;
	struct timeout_queue client_timeouts, idle_timeouts, drain_timeouts, linger_timeouts;
	struct buffer output; /* of the connection that is advancing */
	bool is_draining;
	void (*drained)(struct net_server *server);
};

void ps_net_server_init(struct net_server *server, struct loop *loop, const struct net_protocol *protocol,
                        const struct listen_settings *settings, void *context);
/* For a reload. The new settings must agree with the old in the address, in having TLS and in proxy_protocol. */
void ps_net_server_switch(struct net_server *server, const struct listen_settings *settings, void *context);
/* Takes over a listening socket. Returns: 0 or a libuv error. */
int ps_net_server_listen(struct net_server *server, int socket);
/* Stops listening, and advances each connection so that it sees is_draining. Calls `drained` when the last has closed,
 * which may be before this returns. */
void ps_net_server_drain(struct net_server *server, void (*drained)(struct net_server *server));
/* Drops the connections that are left. The structure must outlive the loop's next turn. */
void ps_net_server_close(struct net_server *server);

/* Advances the connection before the loop next sleeps. */
static inline void connection_wake(struct net_connection *connection)
{
	ps_loop_defer(connection->server->loop, &connection->task);
}

/* Sends the buffer's bytes and empties it. If the buffer or the write has failed, the connection is broken. */
static inline void connection_send(struct net_connection *connection, struct buffer *output)
{
	if (!connection->is_broken && (output->failed || output->length))
		connection->is_broken =
		        output->failed || !transport_write(connection->transport, output->bytes, output->length);
	buffer_rewind(output);
}

/* For a protocol that is about to write more: sends server->output if it is large.
 * Returns: false if the client is behind with reading. The connection advances when it has caught up. */
bool ps_connection_has_room(struct net_connection *connection);
