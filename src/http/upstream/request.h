/* One request to a pool's servers, and its response. None of these functions runs an event before it returns. */
#pragma once

#include "http/h1/parser.h"
#include "http/h1/writer.h"
#include "http/upstream/pool.h"

struct upstream_client_timeouts {
	int64_t connect_ns;  /* for each address, TLS included */
	int64_t response_ns; /* for any progress in taking the request or sending the response */
	int64_t stream_ns;   /* in its place, for a WebSocket or an event stream */
};

/* What the calls of one loop share. */
struct upstream_client {
	struct loop *loop;
	struct timeout_queue connecting, responding, streaming;
};

struct upstream_request;

/* A call may be cancelled or started again inside `end` and `failed`, but not inside the others. */
struct upstream_request_events {
	/* Not for interim responses. After a 101, both bodies are the bytes of the WebSocket. */
	void (*head)(struct upstream_request *request, const struct http_head *response);
	void (*body)(struct upstream_request *request, struct penstock_text data);
	/* Just before `end`, if the response has any: as in a head. */
	void (*trailers)(struct upstream_request *request, struct penstock_text lines);
	/* The call is no longer congested. */
	void (*drained)(struct upstream_request *request);
	/* One of these two comes last. `status` is 504 for a timeout, 503 if it was crowded out, else 502; the cause
	 * has been logged. */
	void (*end)(struct upstream_request *request);
	void (*failed)(struct upstream_request *request, unsigned status);
};

/* Zero it once; it may then be used for one call after another. */
struct upstream_request {
	struct upstream_progress {
		struct upstream_client *client;
		const struct upstream_request_events *events;
		struct upstream_pool *pool;
		struct pooled_connection *connection;
		const struct pool_target *target, *avoided;
		uint64_t started_ns;
		unsigned attempts;           /* connections that could not be made */
		unsigned client_connections; /* of its client: see upstream_pool_take(). Set it before the loop next
		                                turns */
		bool lacked_descriptor;      /* for lack of descriptors, which says nothing of the server */
		bool is_active;              /* from upstream_request_start() to the last event */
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

void upstream_client_init(struct upstream_client *client, struct loop *loop,
                          const struct upstream_client_timeouts *timeouts);
/* The structure must outlive the loop's next turn. */
void upstream_client_close(struct upstream_client *client);

/* An address that cannot be reached is passed over for the next.
 * Returns: where to write fields, Host among them, with http_write_field(); none of them may frame the message. */
struct buffer *upstream_request_start(struct upstream_request *request, struct upstream_client *client,
                                      struct upstream_pool *pool, const struct upstream_request_events *events,
                                      struct penstock_text method, struct penstock_text target);
/* Before the loop next turns. avoided: the `target` of an earlier call, to be used only if no other will do, or NULL.
 */
static inline void upstream_request_prefer(struct upstream_request *request, const struct pool_target *avoided,
                                           bool new_connection)
{
	request->progress.avoided = avoided;
	request->progress.needs_new_connection = new_connection;
}

/* Each of these three ends the fields. body_length may be HTTP_LENGTH_UNKNOWN. */
void upstream_request_start_body(struct upstream_request *request, int64_t body_length);
void upstream_request_send_without_body(struct upstream_request *request);
void upstream_request_ask_for_websocket(struct upstream_request *request);

/* These three do nothing once the call is over. */
void upstream_request_write(struct upstream_request *request, struct penstock_text data);
void upstream_request_end(struct upstream_request *request, struct penstock_text trailers);
/* Holds the response back, or lets it flow. A piece that was already read still comes. */
void upstream_request_pause(struct upstream_request *request, bool paused);

/* Whether the writer should wait for `drained`. */
static inline bool upstream_request_is_congested(const struct upstream_request *request)
{
	return request->progress.is_congested;
}

/* For a call that has its response's head: from now on it needs neither its pool nor its client, but this one. */
void upstream_request_move(struct upstream_request *request, struct upstream_client *client);

/* No event follows. Does nothing to a call that is over. */
void upstream_request_cancel(struct upstream_request *request);
void upstream_request_free(struct upstream_request *request);
