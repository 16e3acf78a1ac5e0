/* One request to the API. api.c routes it, and json_request.c or forward_auth.c turns it into calls. Once they are
 * answered, json_reply.c or forward_auth.c sends the response. Private to src/server/service/api. */
#pragma once

#include "node/call/idempotency.h"
#include "server/frontend/jwt/jwt.h"
#include "server/service/api/api.h"

enum api_route {
	ROUTE_CHECK,
	ROUTE_REFUND,
	ROUTE_SETTLE,
	ROUTE_RELEASE,
	ROUTE_REPORT,
	ROUTE_AUTH,
	ROUTE_AUTH_NGINX,
	ROUTE_AUTH_ACCEL,
	ROUTE_OPENAPI,
	ROUTE_HEALTH,
	ROUTE_NONE,
};

struct api_request {
	struct exchange exchange;
	struct api_server *api;
	enum api_route route;
	struct buffer body;
	struct link calls;
	size_t unanswered;
	bool is_batch;
	struct jwt_wait jwt_wait;
	struct idempotency_claim *look_up; /* of a form that forward auth has refused */
	char problem[200];                 /* what is wrong with the body, or empty */
};

static inline struct api_request *api_request_of(struct exchange *exchange)
{
	return CONTAINER_OF(exchange, struct api_request, exchange);
}

static inline const struct service_context *context_of(const struct api_request *request)
{
	return request->api->listener->context;
}

/* Returns: a call at the end of the request's list, or NULL if memory is short. */
struct call *api_request_add_call(struct api_request *request);
/* Call it once the request's calls are submitted. The response is sent when the last of them is answered. */
void api_request_await(struct api_request *request);

/* These two need the whole body. */
void api_start_check(struct api_request *request);
void api_start_completion(struct api_request *request);
void api_send_json_reply(struct api_request *request);

void api_start_forward_auth(struct api_request *request);
/* It releases the calls, now or once it has replied. */
void api_send_forward_auth_reply(struct api_request *request);
