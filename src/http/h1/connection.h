/* A client's connection. Private to the HTTP server. */
#pragma once

#include "http/h1/parser.h"
#include "http/server.h"

/* What the client is keeping us waiting for. */
enum http_wait {
	WAIT_NOTHING,
	WAIT_REQUEST,
	WAIT_HEAD,
	WAIT_BODY,
	WAIT_SEND,
	WAIT_CLOSE,
};

struct h1_connection {
	struct http_server *server;
	struct transport *transport;
	struct link link;
	struct task task;
	struct peer peer;
	unsigned generation; /* of the settings that `peer` was judged by */
	size_t *users;       /* where it is counted while it awaits its PROXY header, or NULL */

	struct buffer input;       /* received, but not yet wanted */
	size_t input_start;        /* what precedes it has been read */
	struct exchange *incoming; /* whose head is being read, or is whole and waits for its turn */
	struct exchange *reading;  /* whose body is being read; NULL also while a body is skipped */
	struct link exchanges;     /* not yet answered, oldest first */
	size_t exchange_count;

	struct timeout timeout;
	enum http_wait wait;
	size_t queued_at_wait, body_since_wait;

	bool incoming_is_whole;
	bool is_exclusive; /* nothing may start beside the exchange in progress */
	bool is_closing;   /* the connection closes after the exchanges in progress */
	bool has_input_ended, has_shut_down, is_broken, is_paused, is_advancing, has_served;

	struct http_parser parser; /* last, since few requests need more than its start */
};

void http_connection_accept(struct listener *listener, struct transport *transport, const union address *from);
void http_connection_close(struct h1_connection *connection);
void http_connection_expired(struct timeout *timeout);

/* Something has changed: look at the connection again before the loop sleeps. */
static inline void h1_connection_wake(struct h1_connection *connection)
{
	if (!connection->is_advancing)
		ps_loop_defer(connection->server->loop, &connection->task);
}

static inline size_t *http_join(struct http_server *server)
{
	if (server->users)
		++*server->users;
	return server->users;
}

static inline void http_leave(size_t **users)
{
	if (*users)
		--**users;
	*users = NULL;
}

/* Returns: an empty exchange, or NULL if memory is short. */
struct exchange *http_server_take_exchange(struct http_server *server);
void http_server_forget(struct http_server *server, struct h1_connection *connection);
/* Returns: the whole line, for the present second. */
struct penstock_text http_server_date_field(struct http_server *server);
