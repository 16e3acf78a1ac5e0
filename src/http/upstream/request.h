/* One request to a server of a pool, and its response. None of these functions runs an event before it returns. */
#pragma once

#include "http/h1/parser.h"
#include "http/upstream/pool.h"

struct upstream_client_timeouts {
	int64_t connect_ns;  /* for each address, TLS included */
	int64_t response_ns; /* for any progress in taking the request or sending the response */
	int64_t stream_ns;   /* replaces response_ns for a WebSocket or an event stream */
};

/* What the upstream requests of one loop share. */
struct upstream_client {
	struct loop *loop;
	struct timeout_queue connecting, responding, streaming;
	struct http_fields fields; /* of the request whose head is being composed */
};

struct upstream_request;

/* A request may be cancelled or started again inside `end` and `failed`, but not inside the other events. */
struct upstream_request_events {
	/* Not for interim responses. After a 101, both bodies are the bytes of the WebSocket. */
	void (*head)(struct upstream_request *request, const struct http_head *response);
	void (*body)(struct upstream_request *request, struct penstock_text data);
	/* The request is no longer congested. */
	void (*drained)(struct upstream_request *request);
	/* One of these two comes last. `status` is 504 for a timeout, 503 if no descriptor could be spared, and
	 * otherwise 502. The cause has been logged. */
	void (*end)(struct upstream_request *request);
	void (*failed)(struct upstream_request *request, unsigned status);
};

/* Zero it once; it may then be used for one request after another. */
struct upstream_request {
	struct upstream_progress {
		struct upstream_client *client;
		const struct upstream_request_events *events;
		struct upstream_pool *pool;
		struct pooled_connection *connection;
		const struct pool_target *target;
		int64_t started_ns;

		/* The caller may set these three before the loop next turns: see upstream_pool_take(). */
		const struct pool_target *avoided; /* the `target` of an earlier attempt */
		unsigned client_connections;
		bool needs_new_connection;

		unsigned failed_connects;
		bool lacked_descriptor; /* it failed for want of one, which says nothing about the server */
		bool is_active;         /* from upstream_request_start() to the last event */
		bool is_idempotent, is_head, is_chunked, wants_websocket;
		bool was_sent;     /* some of the request has been written to a connection */
		bool may_be_stale; /* it is idempotent, its connection had been idle, and nothing has come back */
		bool was_stale;    /* and then that connection ended: the server had most likely closed it already */
		bool is_congested; /* the caller should stop writing until `drained` */
		bool has_request_ended, has_response, is_stream, is_tunnel, is_paused;
	} progress;
	struct buffer output;
	struct http_parser parser;
	struct http_head response; /* with its trailers. After `end` it lasts until the next start or cancel */
	struct task task;
	struct timeout timeout;
};

void upstream_client_init(struct upstream_client *client, struct loop *loop,
                          const struct upstream_client_timeouts *timeouts);
/* The structure must outlive the loop's next turn. */
void upstream_client_close(struct upstream_client *client);

/* An address that cannot be reached is passed over for the next.
 * Returns: the list to add fields to, Host among them but none that frames the body. End it within the same event. */
struct http_fields *upstream_request_start(struct upstream_request *request, struct upstream_client *client,
                                           struct upstream_pool *pool, const struct upstream_request_events *events,
                                           struct penstock_text method, struct penstock_text target);

/* Each of these three ends the fields. body_length may be HTTP_LENGTH_UNKNOWN. */
void upstream_request_start_body(struct upstream_request *request, int64_t body_length);
void upstream_request_send_without_body(struct upstream_request *request);
void upstream_request_ask_for_websocket(struct upstream_request *request);

/* These three do nothing once the request is over. */
void upstream_request_write(struct upstream_request *request, struct penstock_text data);
void upstream_request_end(struct upstream_request *request, const struct http_fields *trailers);
/* Holds the response back, or lets it flow. A piece that was already read still comes. */
void upstream_request_pause(struct upstream_request *request, bool paused);

/* For a reload, once the response's head has come. The request leaves its pool and client, so both may close. */
void upstream_request_move(struct upstream_request *request, struct upstream_client *client);

/* No event follows. For a request that is over, it only drops the response. */
void upstream_request_cancel(struct upstream_request *request);
void upstream_request_free(struct upstream_request *request);
