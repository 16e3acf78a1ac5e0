/* The reverse proxy, as one worker runs it under one set of rules. */
#pragma once

#include "http/server.h"
#include "node/call/worker.h"
#include "server/frontend/cors.h"
#include "server/frontend/jwt/jwt.h"
#include "server/frontend/page/page.h"
#include "server/gateway/settings.h"

#define CACHE_OUTCOMES_MAX 8

/* What the workers' gateways have in common. */
struct gateway_shared {
	const struct gateway_settings *settings;
	const struct pages *pages;
	const struct cors *cors;       /* or NULL */
	struct jwt *jwt;               /* or NULL */
	struct access_log *access_log; /* or NULL */
};

/* The latest default refusal, ready to send. A refusal gives its times in whole seconds, so a flood gets the same one
 * for a second at a time. */
struct refusal_cache {
	struct http_cached_response response; /* its status is 0 while the cache is empty */

	/* All that the response depends on. */
	const struct penstock_rule *rule;
	enum penstock_verdict verdict;
	const struct language *language; /* of the page, or NULL for JSON */
	bool is_form;
	int64_t due_minute;
	uint64_t retry_after_s;
	size_t outcome_count;
	struct cached_outcome {
		const struct penstock_rule *rule;
		uint64_t count, capacity, remaining, cost, refill_s, retry_after_s;
		int64_t period_ns;
	} outcomes[CACHE_OUTCOMES_MAX];
};

struct gateway {
	struct gateway_shared shared;
	struct penstock_caller *caller;
	struct call_worker *calls; /* for idempotency keys */
	struct http_server *server;
	struct upstream_client client;
	struct upstream_pool *pools; /* by upstream */
	size_t pool_count;
	struct match_state *routes;
	struct match_state *method_match; /* for settings->method_rules, or NULL */
	struct jwt_verifier *verifier;
	struct body_reader *body_reader;
	size_t held_body_bytes;
	struct link detached; /* requests in PROXIED_DETACHED */
	struct link streams;  /* requests that have become WebSockets or event streams */
	struct access_writer access_writer;
	struct buffer resolved_target, repeat_key, repeat_costs; /* each is used within one event */
	struct refusal_cache refusal;
};

/* Its context is a struct gateway. */
extern const struct http_handler gateway_handler;

/* Returns: false if memory is short. Close it either way. */
bool gateway_open(struct gateway *gateway, const struct gateway_shared *shared, struct http_server *server,
                  struct call_worker *calls, struct penstock_caller *caller);
/* After a reload has given its server another gateway: moves the open streams to that one, since they may last for
 * days. */
void gateway_hand_over_streams(struct gateway *gateway);
/* Ends the requests that have outlived their clients. At a stop, call it before closing the call worker. */
void gateway_end_detached(struct gateway *gateway);
/* Call it once the gateway has no requests left, or its server has closed. */
void gateway_close(struct gateway *gateway);
/* Call it after the loop has turned once more, or closed. */
void gateway_free(struct gateway *gateway);
