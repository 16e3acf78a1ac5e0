/* Serves HTTP on one listener and one loop, and hands the requests to one handler. h1/ implements it. */
#pragma once

#include "http/exchange.h"
#include "net/connection.h"

struct http_server {
	struct net_server net; /* listen and drain through it. Its `context` is the handler's */
	const struct http_handler *handler;
	size_t *users;       /* see http_server_switch(); NULL if the settings and the context never change */
	unsigned generation; /* counts the switches */
	struct link spare_exchanges;
	size_t spare_count;
	bool is_closed;

	/* A response's head is composed within one event, so all exchanges share these. */
	const struct exchange *responding;
	struct http_fields fields;
	struct buffer scratch;

	uint64_t date_checked_ms;
	char date_field[48];
	size_t date_field_length;
};

void http_server_init(struct http_server *server, struct loop *loop, const struct listen_settings *settings,
                      const struct http_handler *handler, void *context);

/* For a reload, as ps_net_server_switch(). Requests that begin from now on get these settings and this context. Each
 * is counted in *users until it is over, which tells their owner how long to keep them. */
void http_server_switch(struct http_server *server, const struct listen_settings *settings, void *context,
                        size_t *users);

/* Counts an exchange under the present settings and context, in place of any that it had. */
void http_server_renew_exchange(struct http_server *server, struct exchange *exchange);

/* A handler calls this only for an exchange that it retained. */
void http_server_return_exchange(struct http_server *server, struct exchange *exchange);

/* Drops the connections that are left. The structure must outlive the loop's next turn. */
void http_server_close(struct http_server *server);
