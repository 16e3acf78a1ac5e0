#include <stdlib.h>
#include <time.h>

#include "http/h1/connection.h"
#include "penstock/limit.h"
#include "util/clock.h"

#define SPARE_EXCHANGES_MAX 1024
/* Closing while the client still sends would reset the connection, and with it the answer that is on its way. */
#define LINGER_NS (2 * PENSTOCK_SECOND)
/* While draining, an idle client may have a request on its way. */
#define PARTING_NS (250 * PENSTOCK_MILLISECOND)

void http_server_init(struct http_server *server, struct loop *loop, const struct listen_settings *settings,
                      const struct http_handler *handler, void *context)
{
	*server = (struct http_server){ .loop = loop, .settings = settings, .handler = handler, .context = context };
	list_init(&server->connections);
	list_init(&server->spare_exchanges);
	ps_timeout_queue_init(&server->slow, loop, settings->client_timeout_ns, http_connection_expired);
	ps_timeout_queue_init(&server->idle, loop, settings->idle_timeout_ns, http_connection_expired);
	ps_timeout_queue_init(&server->lingering, loop, LINGER_NS, http_connection_expired);
	ps_timeout_queue_init(&server->parting, loop, PARTING_NS, http_connection_expired);
}

void http_server_switch(struct http_server *server, const struct listen_settings *settings, void *context,
                        size_t *users)
{
	server->settings = settings;
	server->context = context;
	server->users = users;
	server->generation++;
	ps_timeout_queue_set_length(&server->slow, settings->client_timeout_ns);
	ps_timeout_queue_set_length(&server->idle, settings->idle_timeout_ns);
}

void http_server_renew_exchange(struct http_server *server, struct exchange *exchange)
{
	http_leave(&exchange->users);
	exchange->users = http_join(server);
}

int http_server_listen(struct http_server *server, int socket)
{
	server->listener.accepted = http_connection_accept;
	return ps_listener_open(&server->listener, server->loop, socket);
}

struct exchange *http_server_take_exchange(struct http_server *server)
{
	if (!server->spare_count)
		return calloc(1, server->handler->exchange_size);
	struct exchange *exchange = CONTAINER_OF(server->spare_exchanges.previous, struct exchange, link);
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
	http_leave(&exchange->users);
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
	const uint64_t now_ms = uv_now(&server->loop->uv);
	if (now_ms - server->date_checked_ms >= 100 || !server->date_field_length) {
		struct tm parts;
		const time_t now = system_unix_ns() / PENSTOCK_SECOND;
		server->date_checked_ms = now_ms;
		server->date_field_length = strftime(server->date_field, sizeof(server->date_field),
		                                     "Date: %a, %d %b %Y %T GMT\r\n", gmtime_r(&now, &parts));
	}
	return (struct penstock_text){ server->date_field, server->date_field_length };
}

static void report_if_drained(struct http_server *server)
{
	void (*drained)(struct http_server * server) = server->drained;
	if (!drained || !list_is_empty(&server->connections))
		return;
	server->drained = NULL;
	drained(server);
}

void http_server_forget(struct http_server *server, struct h1_connection *connection)
{
	link_remove(&connection->link);
	report_if_drained(server);
}

void http_server_drain(struct http_server *server, void (*drained)(struct http_server *server))
{
	ps_listener_close(&server->listener);
	server->is_draining = true;
	server->drained = drained;
	for (struct link *link = server->connections.next; link != &server->connections; link = link->next) {
		struct h1_connection *connection = CONTAINER_OF(link, struct h1_connection, link);
		connection->wait = WAIT_NOTHING; /* so that its timeout is chosen again */
		h1_connection_wake(connection);
	}
	report_if_drained(server);
}

void http_server_close(struct http_server *server)
{
	ps_listener_close(&server->listener);
	server->drained = NULL;
	server->is_closed = true;
	for (struct link *link = server->connections.next, *next; link != &server->connections; link = next) {
		next = link->next;
		http_connection_close(CONTAINER_OF(link, struct h1_connection, link));
	}
	for (struct link *link = server->spare_exchanges.next, *next; link != &server->spare_exchanges; link = next) {
		next = link->next;
		free_exchange(server, CONTAINER_OF(link, struct exchange, link));
	}
	ps_timeout_queue_close(&server->slow);
	ps_timeout_queue_close(&server->idle);
	ps_timeout_queue_close(&server->lingering);
	ps_timeout_queue_close(&server->parting);
	ps_buffer_free(&server->output);
	ps_buffer_free(&server->scratch);
}
