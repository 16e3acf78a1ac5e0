/* The calls of http/server.h, a server's pool of spare exchanges, and its cached Date field. */
#include <stdlib.h>
#include <time.h>

#include "http/h1/connection.h"
#include "penstock/limit.h"
#include "util/clock.h"

#define SPARE_EXCHANGES_MAX 1024

void http_server_init(struct http_server *server, struct loop *loop, const struct listen_settings *settings,
                      const struct http_handler *handler, void *context)
{
	*server = (struct http_server){ .handler = handler };
	ps_net_server_init(&server->net, loop, &h1_protocol, settings, context);
	list_init(&server->spare_exchanges);
}

void http_server_switch(struct http_server *server, const struct listen_settings *settings, void *context,
                        size_t *users)
{
	ps_net_server_switch(&server->net, settings, context);
	server->users = users;
	server->generation++;
}

static void uncount_user(struct exchange *exchange)
{
	if (!exchange->users)
		return;
	assert(*exchange->users);
	--*exchange->users;
	exchange->users = NULL;
}

void http_server_renew_exchange(struct http_server *server, struct exchange *exchange)
{
	uncount_user(exchange);
	exchange->users = server->users;
	if (server->users)
		++*server->users;
}

struct exchange *http_server_take_exchange(struct http_server *server)
{
	struct exchange *exchange = LIST_LAST(struct exchange, &server->spare_exchanges, link);
	if (!exchange)
		return calloc(1, server->handler->exchange_size);
	link_remove(&exchange->link);
	server->spare_count--;
	return exchange;
}

static void free_exchange(struct http_server *server, struct exchange *exchange)
{
	if (server->handler->dispose)
		server->handler->dispose(exchange);
	http_head_free(&exchange->request);
	ps_buffer_free(&exchange->output);
	free(exchange);
}

void http_server_return_exchange(struct http_server *server, struct exchange *exchange)
{
	uncount_user(exchange);
	if (server->spare_count == SPARE_EXCHANGES_MAX || server->is_closed) {
		free_exchange(server, exchange);
		return;
	}
	http_head_clear(&exchange->request);
	buffer_clear(&exchange->output);
	exchange->progress = (struct exchange_progress){ 0 };
	list_append(&server->spare_exchanges, &exchange->link);
	server->spare_count++;
}

struct penstock_text http_server_date_field(struct http_server *server)
{
	const uint64_t now_ms = uv_now(&server->net.loop->uv);
	if (now_ms - server->date_checked_ms >= 100 || !server->date_field_length) {
		struct tm parts;
		const time_t now = system_unix_ns() / PENSTOCK_SECOND;
		server->date_checked_ms = now_ms;
		server->date_field_length = strftime(server->date_field, sizeof(server->date_field),
		                                     "Date: %a, %d %b %Y %T GMT\r\n", gmtime_r(&now, &parts));
	}
	return (struct penstock_text){ server->date_field, server->date_field_length };
}

void http_server_close(struct http_server *server)
{
	server->is_closed = true;
	ps_net_server_close(&server->net);
	LIST_FOR_EACH (struct exchange, exchange, &server->spare_exchanges, link)
		free_exchange(server, exchange);
	http_fields_free(&server->fields);
	ps_buffer_free(&server->scratch);
}
