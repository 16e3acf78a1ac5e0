/* One request and its response, as a handler sees them: no socket and no parser.
 * None of these calls runs a handler's event before it returns; what they write is sent before the loop next sleeps. */
#pragma once

#include "http/h1/writer.h"
#include "server/frontend/client_address.h"
#include "util/list.h"

#define HTTP_BATCH_MAX 16

struct exchange {
	struct http_head request;
	const struct peer *peer; /* the other end of the connection */
	struct client client;    /* who the request is from, which a trusted proxy may tell */
	const char *certificate; /* the subject of the peer's verified certificate, or NULL */
	struct buffer output;

	struct exchange_progress {
		unsigned status;  /* 0 until the response has begun */
		bool client_left; /* it sends nothing more; it may or may not still read */
		bool is_handled;  /* not so for a head that could not be read */
		bool is_retained;
		uint64_t body_written;
		bool reads_body, sent_continue;
		bool has_date, omits_body, is_chunked, is_congested;
		bool has_ended, closes;
	} progress;
	struct h1_connection *connection;
	struct link link;
	size_t *users; /* where it is counted, or NULL */
};

struct http_handler {
	/* Of the handler's own structure, which starts with a struct exchange. It is zeroed once, and then reused. */
	size_t exchange_size;
	/* Requests whose heads have arrived, in order. Several come together only if they may run side by side. */
	void (*begin)(void *context, struct exchange *const *exchanges, size_t count);

	/* The rest are optional. The body's events come only while exchange_read_body() asks for them. */
	void (*body)(struct exchange *exchange, struct penstock_text data);
	void (*body_end)(struct exchange *exchange);
	/* The exchange is no longer congested. */
	void (*drained)(struct exchange *exchange);
	/* progress.client_left has become true. */
	void (*hangup)(struct exchange *exchange);
	/* The last event, and it always comes: the response was sent, or the request or the connection broke. */
	void (*finish)(struct exchange *exchange);
	/* The structure is about to be freed. */
	void (*dispose)(struct exchange *exchange);
};

static inline bool exchange_has_body(const struct exchange *exchange)
{
	return exchange->request.body_length != 0;
}

/* Lets the request's body flow, or holds it back. A client that waits for "100 Continue" gets it the first time. */
void exchange_read_body(struct exchange *exchange, bool wanted);

/* An empty reason picks the usual one. */
void http_write_status_line(struct buffer *out, unsigned status, struct penstock_text reason);

/* Begins the response.
 * Returns: where to write fields, with http_write_field(); none of them may frame the message. */
static inline struct buffer *exchange_respond(struct exchange *exchange, unsigned status, struct penstock_text reason)
{
	exchange->progress.status = status;
	http_write_status_line(&exchange->output, status, reason);
	return &exchange->output;
}

/* The same with a status line, and perhaps fields, that are written already. */
static inline struct buffer *exchange_respond_with(struct exchange *exchange, unsigned status,
                                                   struct penstock_text start)
{
	exchange->progress.status = status;
	buffer_append(&exchange->output, start);
	return &exchange->output;
}

/* Ends the fields. body_length may be HTTP_LENGTH_UNKNOWN. */
void exchange_start_body(struct exchange *exchange, int64_t body_length);
/* Ends the fields of a 101 response. From here on, both bodies are the bytes of the WebSocket. */
void exchange_start_tunnel(struct exchange *exchange);
void exchange_write(struct exchange *exchange, struct penstock_text data);
/* trailers: as in a head. */
void exchange_end(struct exchange *exchange, struct penstock_text trailers);
/* Ends the fields, writes the whole body and ends the response. */
void exchange_send(struct exchange *exchange, struct penstock_text content_type, struct penstock_text body);
/* Closes the connection after what was written so far, so that the client sees a response cut short, or none. */
void exchange_abort(struct exchange *exchange);

/* Inside `finish`: keeps the structure and its request for work that outlasts the client. No other call here may
 * follow. Give it back with http_server_return_exchange(), later than `finish`. */
static inline void exchange_retain(struct exchange *exchange)
{
	exchange->progress.is_retained = true;
}

/* Whether the writer should wait for `drained`. */
static inline bool exchange_is_congested(const struct exchange *exchange)
{
	return exchange->progress.is_congested;
}

/* Returns: such as "Too Many Requests", or an empty text. */
struct penstock_text http_status_reason(unsigned status);
