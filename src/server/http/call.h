/* One request to a pool's servers, and its response. None of these functions runs an event before it returns. */
#pragma once

#include "server/http/parser.h"
#include "server/http/pool.h"
#include "server/http/writer.h"

struct http_client_timeouts {
	int64_t connect_ns;  /* for each address, TLS included */
	int64_t response_ns; /* for any progress in taking the request or sending the response */
	int64_t stream_ns;   /* in its place, for a WebSocket or an event stream */
};

/* What the calls of one loop share. */
struct http_client {
	struct loop *loop;
	struct timeout_queue connecting, responding, streaming;
};

struct http_call;

/* A call may be cancelled or started again inside `end` and `failed`, but not inside the others. */
struct http_call_events {
	/* Not for interim responses. After a 101, both bodies are the bytes of the WebSocket. */
	void (*head)(struct http_call *call, const struct http_head *response);
	void (*body)(struct http_call *call, struct penstock_text data);
	/* Just before `end`, if the response has any: as in a head. */
	void (*trailers)(struct http_call *call, struct penstock_text lines);
	/* The call is no longer congested. */
	void (*drained)(struct http_call *call);
	/* One of these two comes last. `status` is 504 for a timeout, 503 if it was crowded out, else 502; the cause
	 * has been logged. */
	void (*end)(struct http_call *call);
	void (*failed)(struct http_call *call, unsigned status);
};

/* Zero it once; it may then be used for one call after another. */
struct http_call {
	struct call_progress {
		struct http_client *client;
		const struct http_call_events *events;
		struct http_pool *pool;
		struct pooled_connection *connection;
		const struct pool_target *target, *avoided;
		uint64_t started_ns;
		unsigned attempts;    /* connections that could not be made */
		unsigned seats;       /* of its client: see http_pool_take(). Set it before the loop next turns */
		bool was_crowded_out; /* for lack of descriptors, which says nothing of the server */
		bool is_active;       /* from http_call_start() to the last event */
		bool is_idempotent, is_head, is_chunked, wants_websocket;
		bool was_sent;     /* any of the request */
		bool may_be_stale; /* it is idempotent, its connection had been idle, and nothing has come back */
		bool was_stale;    /* and then that connection ended: the server had most likely closed it already */
		bool needs_new_connection, has_request_ended, has_response, is_stream, is_tunnel, is_congested,
		        is_paused;
	} progress;
	struct buffer output;
	struct http_parser parser;
	struct http_head response;
	struct task task;
	struct timeout timeout;
};

void http_client_init(struct http_client *client, struct loop *loop, const struct http_client_timeouts *timeouts);
/* The structure must outlive the loop's next turn. */
void http_client_close(struct http_client *client);

/* An address that cannot be reached is passed over for the next.
 * Returns: where to write fields, Host among them, with http_write_field(); none of them may frame the message. */
struct buffer *http_call_start(struct http_call *call, struct http_client *client, struct http_pool *pool,
                               const struct http_call_events *events, struct penstock_text method,
                               struct penstock_text target);
/* Before the loop next turns. avoided: the `target` of an earlier call, to be used only if no other will do, or NULL.
 */
static inline void http_call_prefer(struct http_call *call, const struct pool_target *avoided, bool new_connection)
{
	call->progress.avoided = avoided;
	call->progress.needs_new_connection = new_connection;
}

/* Each of these three ends the fields. body_length may be HTTP_LENGTH_UNKNOWN. */
void http_call_start_body(struct http_call *call, int64_t body_length);
void http_call_send_without_body(struct http_call *call);
void http_call_ask_for_websocket(struct http_call *call);

/* These three do nothing once the call is over. */
void http_call_write(struct http_call *call, struct penstock_text data);
void http_call_end(struct http_call *call, struct penstock_text trailers);
/* Holds the response back, or lets it flow. A piece that was already read still comes. */
void http_call_pause(struct http_call *call, bool paused);

/* Whether the writer should wait for `drained`. */
static inline bool http_call_is_congested(const struct http_call *call)
{
	return call->progress.is_congested;
}

/* For a call that has its response's head: from now on it needs neither its pool nor its client, but this one. */
void http_call_move(struct http_call *call, struct http_client *client);

/* No event follows. Does nothing to a call that is over. */
void http_call_cancel(struct http_call *call);
void http_call_free(struct http_call *call);
