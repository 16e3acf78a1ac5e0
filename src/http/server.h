/* Serves HTTP/1.1 connections on one loop, and hands their requests to one handler. */
#pragma once

#include "http/exchange.h"
#include "net/listener.h"
#include "net/timeout.h"
#include "server/frontend/listen_settings.h"

struct http_server {
	struct loop *loop;
	const struct listen_settings *settings;
	struct listener listener;
	const struct http_handler *handler;
	void *context;
	size_t *users;       /* of `settings` and `context`, or NULL if they last for good */
	unsigned generation; /* of `settings` */
	struct link connections;
	struct link spare_exchanges;
	size_t spare_count;
	struct timeout_queue slow, idle, lingering, parting;
	struct buffer output;  /* of the connection that is being served */
	struct buffer scratch; /* for a body that is being composed */

	bool is_draining, is_closed;
	void (*drained)(struct http_server *server);

	uint64_t date_checked_ms;
	char date_field[48];
	size_t date_field_length;
};

void http_server_init(struct http_server *server, struct loop *loop, const struct listen_settings *settings,
                      const struct http_handler *handler, void *context);

/* Requests that begin from now on get these settings and this context, and are counted in *users until they are over.
 * The settings must agree with the last in the address, in having TLS and in proxy_protocol. */
void http_server_switch(struct http_server *server, const struct listen_settings *settings, void *context,
                        size_t *users);

/* Counts an exchange under the present settings and context, in place of those that it began with. */
void http_server_renew_exchange(struct http_server *server, struct exchange *exchange);

/* Takes over a listening socket. Returns: 0 or a libuv error. */
int http_server_listen(struct http_server *server, int socket);

/* A handler calls this only for an exchange that it retained. */
void http_server_return_exchange(struct http_server *server, struct exchange *exchange);

/* Stops listening and closes each connection after its requests are answered. Then calls `drained`, which may be
 * before this returns. */
void http_server_drain(struct http_server *server, void (*drained)(struct http_server *server));

/* Drops the connections that are left. The structure must outlive the loop's next turn. */
void http_server_close(struct http_server *server);
