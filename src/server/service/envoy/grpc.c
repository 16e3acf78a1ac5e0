/* gRPC's framing on top of nghttp2. The rpcs that one read completes are started together, after nghttp2 has consumed
 * all of that read. */
#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/service/envoy/rpc.h"

#define PREFIX_BYTES 5 /* a flag and a length */
#define MESSAGE_BYTES_MAX (256 << 10)
#define STREAMS_MAX 1024
#define HELD_BYTES_MAX (16 << 20) /* in the unfinished requests of a connection */
#define WINDOW_BYTES (1 << 20)
#define SPARES_MAX 128
#define SPARE_ARENA_MAX 16384

#define HEADER(name, value)                                                                                            \
	{                                                                                                              \
		(uint8_t *)(name), (uint8_t *)(value), sizeof(name) - 1, sizeof(value) - 1,                            \
		        NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE                                   \
	}
#define RESPONSE_HEADERS HEADER(":status", "200"), HEADER("content-type", "application/grpc")

struct grpc_connection {
	struct net_connection net;
	nghttp2_session *session;
	/* Each rpc is in one of these lists. */
	struct link awaited;  /* the client has yet to send the request, or to take the response */
	struct link received; /* the request is complete */
	struct link started, spares;
	size_t spare_count, held_bytes;
	bool is_trusted; /* it has shown the token, or needs none, so it may stay open while it is idle */
	bool has_sent_goaway;
};

static struct grpc_connection *connection_of(const struct rpc *rpc)
{
	return (struct grpc_connection *)rpc->net;
}

static bool needs_token(const struct grpc_connection *connection)
{
	const struct service_listener *listener = connection->net.server->context;
	return listener->endpoint->token.length;
}

static void move_to(struct link *list, struct rpc *rpc)
{
	link_remove(&rpc->link);
	list_append(list, &rpc->link);
}

static void free_rpc(struct rpc *rpc)
{
	ps_buffer_free(&rpc->bytes);
	ps_arena_free(&rpc->arena);
	free(rpc);
}

static void end_request(struct rpc *rpc)
{
	connection_of(rpc)->held_bytes -= rpc->bytes.length;
	buffer_clear(&rpc->bytes);
	rpc->is_answered = true;
	ps_timer_cancel(rpc_listener(rpc)->worker->timers, &rpc->timer);
	ps_calls_release(&rpc->calls);
}

static void recycle(struct rpc *rpc)
{
	struct grpc_connection *connection = connection_of(rpc);
	end_request(rpc);
	link_remove(&rpc->link);
	if (connection->spare_count == SPARES_MAX || (rpc->arena.blocks && rpc->arena.blocks->size > SPARE_ARENA_MAX)) {
		free_rpc(rpc);
		return;
	}
	list_append(&connection->spares, &rpc->link);
	connection->spare_count++;
}

static void respond(struct rpc *rpc, const nghttp2_nv *headers, size_t count, const nghttp2_data_provider *body)
{
	struct grpc_connection *connection = connection_of(rpc);
	end_request(rpc);
	move_to(&connection->awaited, rpc);
	if (nghttp2_submit_response(connection->session, rpc->stream_id, headers, count, body))
		nghttp2_session_terminate_session(connection->session, NGHTTP2_INTERNAL_ERROR);
	connection_wake(rpc->net);
}

void rpc_fail(struct rpc *rpc, enum grpc_status status, const char *message)
{
	char code[4];
	const size_t code_length = (size_t)snprintf(code, sizeof(code), "%d", status);
	const nghttp2_nv headers[] = { RESPONSE_HEADERS,
		                       { (uint8_t *)"grpc-status", (uint8_t *)code, 11, code_length, 0 },
		                       { (uint8_t *)"grpc-message", (uint8_t *)message, 12, strlen(message), 0 } };
	respond(rpc, headers, LENGTH_OF(headers), NULL);
}

static ssize_t read_response_body(nghttp2_session *session, int32_t stream_id, uint8_t *bytes, size_t room,
                                  uint32_t *flags, nghttp2_data_source *source, void *context)
{
	static const nghttp2_nv trailer = HEADER("grpc-status", "0");
	(void)context;
	struct rpc *rpc = source->ptr;
	const size_t length = least(room, rpc->unsent.length);
	memcpy(bytes, rpc->unsent.bytes, length);
	rpc->unsent = text_from(rpc->unsent, length);
	if (rpc->unsent.length)
		return (ssize_t)length;
	*flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
	return nghttp2_submit_trailer(session, stream_id, &trailer, 1) ? NGHTTP2_ERR_CALLBACK_FAILURE : (ssize_t)length;
}

void rpc_answer(struct rpc *rpc, const ProtobufCMessage *response)
{
	static const nghttp2_nv headers[] = { RESPONSE_HEADERS };
	const size_t size = protobuf_c_message_get_packed_size(response);
	uint8_t *packed = ps_arena_take(&rpc->arena, PREFIX_BYTES + size);
	if (!packed) {
		rpc_fail(rpc, GRPC_RESOURCE_EXHAUSTED, "memory ran out");
		return;
	}
	packed[0] = 0;
	memcpy(packed + 1, &(uint32_t){ htonl((uint32_t)size) }, sizeof(uint32_t));
	protobuf_c_message_pack(response, packed + PREFIX_BYTES);
	rpc->unsent = (struct penstock_text){ (const char *)packed, PREFIX_BYTES + size };
	respond(rpc, headers, LENGTH_OF(headers), &(nghttp2_data_provider){ { .ptr = rpc }, read_response_body });
}

static void *arena_alloc(void *arena, size_t size)
{
	return ps_arena_take(arena, size);
}

static void arena_free(void *arena, void *memory)
{
	(void)arena;
	(void)memory;
}

static void start(struct rpc *rpc)
{
	const uint8_t *bytes = (const uint8_t *)rpc->bytes.bytes;
	uint32_t length = 0;
	if (rpc->bytes.length >= PREFIX_BYTES)
		memcpy(&length, bytes + 1, sizeof(length));
	if (rpc->bytes.length != PREFIX_BYTES + (size_t)ntohl(length)) {
		rpc_fail(rpc, GRPC_INTERNAL, "the request must be exactly one message");
		return;
	}
	if (bytes[0]) {
		rpc_fail(rpc, GRPC_UNIMPLEMENTED, "compressed messages are not supported");
		return;
	}
	ProtobufCAllocator allocator = { arena_alloc, arena_free, &rpc->arena };
	rpc->request =
	        protobuf_c_message_unpack(rpc->method->request_type, &allocator, ntohl(length), bytes + PREFIX_BYTES);
	if (rpc->request)
		rpc->method->start(rpc);
	else
		rpc_fail(rpc, GRPC_INTERNAL, "the message is not valid protobuf");
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
	struct grpc_connection *connection = context;
	if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
		return 0;
	struct rpc *rpc =
	        connection->spare_count ? LIST_LAST(struct rpc, &connection->spares, link) : calloc(1, sizeof(*rpc));
	if (!rpc)
		return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
	connection->spare_count -= link_is_listed(&rpc->link);
	link_remove(&rpc->link);
	arena_clear(&rpc->arena);
	*rpc = (struct rpc){ .net = &connection->net,
		             .stream_id = frame->hd.stream_id,
		             .has_token = !needs_token(connection),
		             .deadline_ns = INT64_MAX,
		             .bytes = rpc->bytes,
		             .arena = rpc->arena };
	list_init(&rpc->calls);
	list_append(&connection->awaited, &rpc->link);
	nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, rpc);
	return 0;
}

/* The value of grpc-timeout is up to 8 digits and a unit. */
static void read_timeout_header(struct rpc *rpc, struct penstock_text value)
{
	static const char units[] = "HMSmun";
	static const int64_t unit_ns[] = {
		PENSTOCK_HOUR, PENSTOCK_MINUTE, PENSTOCK_SECOND, PENSTOCK_MILLISECOND, 1000, 1
	};
	int64_t count = 0;
	size_t at = 0;
	for (; at < value.length && at < 8 && is_digit(value.bytes[at]); at++)
		count = count * 10 + (value.bytes[at] - '0');
	const char *unit = at && at + 1 == value.length ? memchr(units, value.bytes[at], LENGTH_OF(unit_ns)) : NULL;
	if (unit && count < PENSTOCK_PERIOD_MAX / unit_ns[unit - units])
		rpc->deadline_ns = clock_now(&rpc_listener(rpc)->worker->shared->clock).monotonic_ns +
		                   count * unit_ns[unit - units];
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name_bytes,
                     size_t name_length, const uint8_t *value_bytes, size_t value_length, uint8_t flags, void *context)
{
	(void)flags;
	(void)context;
	struct rpc *rpc = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
	const struct penstock_text name = { (const char *)name_bytes, name_length },
	                           value = { (const char *)value_bytes, value_length };
	if (!rpc || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
		return 0;
	if (text_equal(name, TEXT(":path")) && text_equal(value, penstock_text(should_rate_limit_method.path)))
		rpc->method = &should_rate_limit_method;
	else if (text_equal(name, TEXT(":path")) && text_equal(value, penstock_text(health_check_method.path)))
		rpc->method = &health_check_method;
	else if (text_equal(name, TEXT("content-type")))
		rpc->is_grpc = text_equal_any_case(value, TEXT("application/grpc")) ||
		               text_equal_any_case(value, TEXT("application/grpc+proto"));
	else if (text_equal(name, TEXT("authorization")))
		rpc->has_token = endpoint_admits_bearer(rpc_listener(rpc)->endpoint, value);
	else if (text_equal(name, TEXT("grpc-timeout")))
		read_timeout_header(rpc, value);
	return 0;
}

static void check_headers(struct rpc *rpc)
{
	static const nghttp2_nv wrong_type = HEADER(":status", "415");
	if (!rpc->is_grpc)
		respond(rpc, &wrong_type, 1, NULL);
	else if (!rpc->method)
		rpc_fail(rpc, GRPC_UNIMPLEMENTED,
		         "the methods are RateLimitService/ShouldRateLimit (v3) and Health/Check");
	else if (rpc->method->needs_token && !rpc->has_token)
		rpc_fail(rpc, GRPC_UNAUTHENTICATED, "send the token as the metadata authorization: Bearer TOKEN");
	else
		connection_of(rpc)->is_trusted |= rpc->has_token;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
	struct grpc_connection *connection = context;
	const bool is_content = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
	struct rpc *rpc = is_content ? nghttp2_session_get_stream_user_data(session, frame->hd.stream_id) : NULL;
	connection->is_trusted |= frame->hd.type == NGHTTP2_SETTINGS && !needs_token(connection);
	if (rpc && frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
		check_headers(rpc);
	if (rpc && frame->hd.flags & NGHTTP2_FLAG_END_STREAM) {
		move_to(&connection->received, rpc);
		connection->net.has_progressed = true;
	}
	return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream_id, const uint8_t *bytes, size_t length,
                   void *context)
{
	(void)flags;
	struct grpc_connection *connection = context;
	struct rpc *rpc = nghttp2_session_get_stream_user_data(session, stream_id);
	if (!rpc || rpc->is_answered)
		return 0;
	if (rpc->bytes.length + length > PREFIX_BYTES + MESSAGE_BYTES_MAX) {
		rpc_fail(rpc, GRPC_RESOURCE_EXHAUSTED, "a message can be 256 KiB long at most");
	} else if (connection->held_bytes > HELD_BYTES_MAX || !buffer_reserve(&rpc->bytes, length)) {
		rpc_fail(rpc, GRPC_RESOURCE_EXHAUSTED, "too many large requests are arriving at once");
	} else {
		buffer_append_bytes(&rpc->bytes, bytes, length);
		connection->held_bytes += length;
	}
	return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t stream_id, uint32_t error, void *context)
{
	(void)error;
	(void)context;
	struct rpc *rpc = nghttp2_session_get_stream_user_data(session, stream_id);
	if (rpc)
		recycle(rpc);
	return 0;
}

/* Returns: false after a fatal error. */
static bool send_frames(struct grpc_connection *connection)
{
	const uint8_t *bytes;
	ssize_t length = 0;
	while (ps_connection_has_room(&connection->net) &&
	       (length = nghttp2_session_mem_send(connection->session, &bytes)) > 0)
		buffer_append_bytes(&connection->net.server->output, bytes, (size_t)length);
	return length >= 0;
}

static enum connection_state advance(struct net_connection *net, struct penstock_text received)
{
	struct grpc_connection *connection = (struct grpc_connection *)net;
	nghttp2_session *session = connection->session;
	if (received.length && nghttp2_session_mem_recv(session, (const uint8_t *)received.bytes, received.length) < 0)
		return CONNECTION_DONE;
	for (struct rpc *rpc; (rpc = LIST_POP(struct rpc, &connection->received, link));) {
		list_append(&connection->started, &rpc->link);
		if (!rpc->is_answered)
			start(rpc);
	}
	if (net->server->is_draining && !connection->has_sent_goaway)
		connection->has_sent_goaway = !nghttp2_submit_goaway(
		        session, 0, nghttp2_session_get_last_proc_stream_id(session), NGHTTP2_NO_ERROR, NULL, 0);
	task_cancel(&net->task); /* the responses that asked for another turn are sent in this one */
	if (!send_frames(connection) || (!nghttp2_session_want_read(session) && !nghttp2_session_want_write(session)))
		return CONNECTION_DONE;
	if (!list_is_empty(&connection->started))
		return CONNECTION_BUSY;
	return connection->is_trusted && list_is_empty(&connection->awaited) ? CONNECTION_IDLE : CONNECTION_RECEIVING;
}

static bool open_session(struct grpc_connection *connection)
{
	nghttp2_session_callbacks *callbacks = NULL;
	nghttp2_option *option = NULL;
	if (!nghttp2_session_callbacks_new(&callbacks) && !nghttp2_option_new(&option)) {
		nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
		nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
		nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
		nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
		nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
		nghttp2_option_set_no_closed_streams(option, 1);
		nghttp2_session_server_new2(&connection->session, callbacks, connection, option);
	}
	nghttp2_session_callbacks_del(callbacks);
	nghttp2_option_del(option);
	return connection->session;
}

static bool open_connection(struct net_connection *net)
{
	static const nghttp2_settings_entry settings[] = {
		{ NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, STREAMS_MAX },
		{ NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1 },
	};
	struct grpc_connection *connection = (struct grpc_connection *)net;
	list_init(&connection->awaited);
	list_init(&connection->received);
	list_init(&connection->started);
	list_init(&connection->spares);
	if (open_session(connection) &&
	    !nghttp2_submit_settings(connection->session, 0, settings, LENGTH_OF(settings)) &&
	    !nghttp2_session_set_local_window_size(connection->session, 0, 0, WINDOW_BYTES))
		return true;
	nghttp2_session_del(connection->session);
	return false;
}

/* The connection is about to close, so this sends only what the socket takes at once. */
static void send_goaway(struct grpc_connection *connection)
{
	const uint8_t *bytes;
	if (connection->net.is_done || nghttp2_session_terminate_session(connection->session, NGHTTP2_NO_ERROR))
		return;
	for (ssize_t length; (length = nghttp2_session_mem_send(connection->session, &bytes)) > 0;)
		transport_write(connection->net.transport, bytes, (size_t)length);
}

static void close_connection(struct net_connection *net)
{
	struct grpc_connection *connection = (struct grpc_connection *)net;
	struct link *const lists[] = { &connection->awaited, &connection->received, &connection->started,
		                       &connection->spares };
	send_goaway(connection);
	nghttp2_session_del(connection->session);
	/* The newest go first, because only the last place in a queue can be given back. */
	for (size_t i = 0; i < LENGTH_OF(lists); i++)
		for (struct link *link = lists[i]->previous; link != lists[i];) {
			struct rpc *rpc = CONTAINER_OF(link, struct rpc, link);
			link = link->previous;
			end_request(rpc);
			free_rpc(rpc);
		}
}

const struct net_protocol grpc_protocol = {
	.size = sizeof(struct grpc_connection),
	.open = open_connection,
	.advance = advance,
	.close = close_connection,
};
