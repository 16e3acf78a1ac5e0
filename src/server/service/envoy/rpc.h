/* One gRPC call. grpc.c receives it and sends its response, and rate_limit.c or health.c makes that response.
 * Private to src/server/service/envoy. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "server/service/common/context.h"
#include "server/service/envoy/grpc.h"

enum grpc_status {
	GRPC_INVALID_ARGUMENT = 3,
	GRPC_NOT_FOUND = 5,
	GRPC_RESOURCE_EXHAUSTED = 8,
	GRPC_UNIMPLEMENTED = 12,
	GRPC_INTERNAL = 13,
	GRPC_UNAUTHENTICATED = 16,
};

struct rpc;

struct rpc_method {
	const char *path;
	const ProtobufCMessageDescriptor *request_type;
	bool needs_token;
	/* It must call rpc_answer() or rpc_fail(), now or later. */
	void (*start)(struct rpc *rpc);
};

extern const struct rpc_method should_rate_limit_method, health_check_method;

struct rpc {
	struct link link;
	struct net_connection *net;
	int32_t stream_id;
	const struct rpc_method *method;
	bool is_grpc, has_token, is_answered;
	struct buffer bytes;         /* of the request */
	struct penstock_text unsent; /* of the response */

	const ProtobufCMessage *request, *response;
	struct arena arena; /* it lasts as long as the rpc */
	struct link calls;  /* one for each descriptor; they are released once the rpc is answered */
	size_t unanswered;
	int64_t deadline_ns; /* monotonic; INT64_MAX if there is none */
	struct timer timer;
};

static inline const struct service_listener *rpc_listener(const struct rpc *rpc)
{
	return rpc->net->server->context;
}

void rpc_answer(struct rpc *rpc, const ProtobufCMessage *response);
/* `message` is sent as it is, so it must be printable ASCII with no %, which gRPC would read as an escape. */
void rpc_fail(struct rpc *rpc, enum grpc_status status, const char *message);
