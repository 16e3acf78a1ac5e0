/* One request to the API. Private to it. */
#pragma once

#include "server/api/api.h"

enum route {
	ROUTE_CHECK,
	ROUTE_REFUND,
	ROUTE_SETTLE,
	ROUTE_RELEASE,
	ROUTE_REPORT,
	ROUTE_AUTH,
	ROUTE_AUTH_NGINX,
	ROUTE_OPENAPI,
	ROUTE_HEALTH,
	ROUTE_NONE,
};

struct inquiry {
	struct exchange exchange;
	struct api *api;
	enum route route;
	struct buffer body;
	struct link calls;
	size_t unanswered;
	bool is_batch;
	struct jwt_wait jwt_wait;
	char problem[200]; /* empty while the body is in order */
};

static inline struct inquiry *inquiry_of(struct exchange *exchange)
{
	return CONTAINER_OF(exchange, struct inquiry, exchange);
}

static inline const struct tenure *tenure_of(const struct inquiry *inquiry)
{
	return inquiry->api->desk->tenure;
}

/* Returns: a call at the end of the inquiry's list, or NULL if memory is short. */
struct call *inquiry_add_call(struct inquiry *inquiry);
/* Once its calls are submitted: the response follows when the last of them is answered. */
void inquiry_await(struct inquiry *inquiry);

/* ---- json_request.c: both act on a whole body ---- */

void check_start(struct inquiry *inquiry);
void ending_start(struct inquiry *inquiry);

/* ---- json_reply.c ---- */

void json_reply_send(struct inquiry *inquiry);

/* ---- auth.c ---- */

void auth_start(struct inquiry *inquiry);
void auth_reply_send(struct inquiry *inquiry);
