/* A client's HTTP/1.1 connection. Private to src/http/h1 */
#pragma once

#include "http/h1/parser.h"
#include "http/server.h"

/* What the client has to send next. */
enum h1_awaited {
	AWAITS_NOTHING,
	AWAITS_REQUEST,
	AWAITS_REST_OF_HEAD,
	AWAITS_BODY,
};

struct h1_connection {
	struct net_connection net;
	struct http_server *server;
	unsigned generation; /* the server's, when it was last checked whether the peer is trusted */

	struct buffer input;       /* received, but not yet wanted */
	size_t input_start;        /* the bytes before it have been read */
	struct exchange *incoming; /* whose head is being read, or is whole and waits for its turn */
	struct exchange *reading;  /* whose body is being read; NULL also while a body is skipped */
	struct link exchanges;     /* not yet answered, oldest first */
	size_t exchange_count;

	enum h1_awaited awaited;
	size_t body_since_progress; /* bytes read since the timeout last restarted */

	bool incoming_is_whole;
	bool is_exclusive; /* nothing may start beside the exchange in progress */
	bool is_closing;   /* the connection closes after the exchanges in progress */
	bool is_advancing, has_served;

	struct http_parser parser; /* last, because it is large and most requests touch only its start */
};

extern const struct net_protocol h1_protocol;

/* Something has changed: look at the connection again before the loop sleeps. */
static inline void h1_connection_wake(struct h1_connection *connection)
{
	if (!connection->is_advancing)
		connection_wake(&connection->net);
}

/* Returns: an empty exchange, or NULL if memory is short. */
struct exchange *http_server_take_exchange(struct http_server *server);
/* Returns: the whole Date line, for the present second. */
struct penstock_text http_server_date_field(struct http_server *server);
