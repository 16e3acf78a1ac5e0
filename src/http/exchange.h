/* One request and its response, as a handler sees them: no socket, no parser and no wire text. h1/ implements it.
 *
 * A response is exchange_respond(), then its fields, then exchange_send() or one of the calls that start a body, all
 * within one event. None of these calls runs a handler's event before it returns, and what they write is sent before
 * the loop next sleeps. */
#pragma once

#include "http/client_address.h"
#include "util/list.h"

/* The most pipelined requests of one connection that are handled at once. */
#define HTTP_BATCH_MAX 16

struct exchange {
	struct http_head request;
	const struct peer *peer; /* the other end of the connection */
	struct client client;    /* who the request is from, which a trusted proxy may tell */
	const char *certificate; /* the subject of the peer's verified certificate, or NULL */

	struct exchange_progress {
		uint64_t body_written;
		unsigned status;   /* 0 until the response has begun */
		bool client_left;  /* it sends nothing more; it may or may not still read */
		bool has_ended;    /* the response is complete, or aborted */
		bool has_date;     /* a handler sets it if the fields that it adds include Date */
		bool is_congested; /* the handler should stop writing until `drained` */
		/* A handler sets it inside `finish`, to keep the structure and its request for work that outlasts the
		 * client. Its only call after that is http_server_return_exchange(), once `finish` has returned. */
		bool is_retained;

		/* From here to the end of the structure, for the server only. */
		bool is_handled; /* false if the head could not be read, so that the handler never saw it */
		bool reads_body, sent_continue, omits_body, is_chunked, closes;
	} progress;
	struct buffer output;
	struct h1_connection *connection;
	struct link link;
	size_t *users; /* the count that keeps its settings alive, or NULL: see http_server_switch() */
};

struct http_handler {
	/* The size of the handler's own structure, which starts with a struct exchange. It is zeroed when it is
	 * allocated, but not when it is reused for another request. */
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

/* A response that is sent many times, such as the refusal of a flood. Its head is encoded only once. Start it zeroed,
 * and call http_cached_response_clear() before changing it. */
struct http_cached_response {
	unsigned status;
	struct http_fields fields;
	struct buffer body;
	struct buffer encoded; /* for the server only */
};

static inline void http_cached_response_clear(struct http_cached_response *response)
{
	response->status = 0;
	http_fields_clear(&response->fields);
	buffer_clear(&response->body);
	buffer_clear(&response->encoded);
}

static inline void http_cached_response_free(struct http_cached_response *response)
{
	http_fields_free(&response->fields);
	ps_buffer_free(&response->body);
	ps_buffer_free(&response->encoded);
}

static inline bool exchange_has_body(const struct exchange *exchange)
{
	return exchange->request.body_length != 0;
}

/* Lets the request's body flow, or holds it back. A client that waits for "100 Continue" gets it the first time. */
void exchange_read_body(struct exchange *exchange, bool wanted);

/* Each of these three begins the response. An empty reason picks the standard one. A cached response gives its status
 * and its fields, and the caller goes on to send its body.
 * Returns: the list to add fields to. The server adds Date, Connection and the fields that frame the body. */
struct http_fields *exchange_respond_with_reason(struct exchange *exchange, unsigned status,
                                                 struct penstock_text reason);
struct http_fields *exchange_respond_cached(struct exchange *exchange, struct http_cached_response *response);

static inline struct http_fields *exchange_respond(struct exchange *exchange, unsigned status)
{
	return exchange_respond_with_reason(exchange, status, TEXT(""));
}

/* Returns: that list again. */
struct http_fields *exchange_fields(struct exchange *exchange);
/* Returns: an empty buffer to compose a body in. The server has only one, so send the body within the same event. */
struct buffer *exchange_scratch(struct exchange *exchange);

/* Ends the fields, writes the whole body and ends the response. content_type may be empty. */
void exchange_send(struct exchange *exchange, struct penstock_text content_type, struct penstock_text body);
/* The same, but the connection breaks if the buffer lacked memory. */
void exchange_send_buffer(struct exchange *exchange, struct penstock_text content_type, const struct buffer *body);

/* Ends the fields. body_length may be HTTP_LENGTH_UNKNOWN. */
void exchange_start_body(struct exchange *exchange, int64_t body_length);
/* Ends the fields of a 101 response. From here on, both bodies are the bytes of the WebSocket. */
void exchange_start_tunnel(struct exchange *exchange);
void exchange_write(struct exchange *exchange, struct penstock_text data);
/* `trailers` may be NULL. */
void exchange_end(struct exchange *exchange, const struct http_fields *trailers);
/* Closes the connection after what was written so far, so that the client sees a response cut short, or none. */
void exchange_abort(struct exchange *exchange);
