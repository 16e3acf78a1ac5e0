#include <errno.h>

#include "server/edge/body_fields.h"
#include "server/gateway/passage.h"
#include "server/room/reply.h"
#include "util/clock.h"

#define ANY_NEED_OF_BODY (PENSTOCK_NEEDS_BODY | PENSTOCK_SHADOW_NEEDS_BODY)
#define ANY_NEED_OF_JWT (PENSTOCK_NEEDS_JWT | PENSTOCK_SHADOW_NEEDS_JWT)

/* A worker holds this many times body_limit, and small bodies beyond that, so that large ones cannot shut them out. */
#define HELD_BODIES_MAX 128
#define SMALL_BODY_BYTES 16384
/* A client with more connections than this must leave room for as many bodies. */
#define FEW_CONNECTIONS 32

static void examine(struct passage *passage);

static void resume_with_keys(struct jwt_wait *wait)
{
	examine(CONTAINER_OF(wait, struct passage, jwt_wait));
}

static void reset(struct passage *passage, struct gateway *gateway)
{
	passage->gateway = gateway;
	passage->stage = PASSAGE_ARRIVING;
	passage->has_answer = passage->is_stream = passage->is_logged = passage->scans_methods = false;
	passage->has_whole_body = !exchange_has_body(&passage->exchange);
	retry_reset(passage);
	passage->jwt_wait = (struct jwt_wait){ .resume = resume_with_keys };
	if (gateway->shared.access_log)
		access_record_begin(&passage->record);
}

static void gather_from_head(struct passage *passage)
{
	attributes_gather(&passage->attributes, &passage->gateway->shared.settings->attributes, &passage->exchange,
	                  &passage->job.request);
}

static void add_other_methods(struct passage *passage)
{
	attributes_add_other_methods(&passage->attributes, &passage->gateway->shared.settings->attributes,
	                             &passage->exchange.request, &passage->job.request);
}

/* Returns: false if the request has been answered. */
static bool find_route(struct passage *passage)
{
	const struct gateway *gateway = passage->gateway;
	const struct gateway_settings *settings = gateway->shared.settings;
	const int route = gateway->routes ? ps_routes_find(gateway->routes, &passage->job.request) : -ENOENT;
	passage->upstream = route >= 0 ? settings->route_upstreams[route] : settings->other_upstream;
	passage->shape =
	        settings->attributes.reads_path ? target_shape(passage->exchange.request.target) : TARGET_PLAIN;
	add_other_methods(passage);
	if (route == -ENOMEM || passage->attributes.failed)
		answer_error(passage, 503, "The gateway is out of memory.");
	else if (passage->shape == TARGET_DOUBTFUL)
		answer_error(passage, 400, TARGET_PROBLEM);
	else if (!passage->upstream)
		answer_error(passage, 404, "No route matches this request.");
	return passage->stage == PASSAGE_ARRIVING;
}

/* Only an enforced rule's need can turn a finding into an error. Returns: false if the request has been answered. */
static bool take_findings(struct passage *passage, struct findings findings, unsigned enforced_need)
{
	if (!findings.status)
		attributes_append(&passage->attributes, findings.attributes, findings.count, &passage->job.request);
	if (passage->attributes.failed)
		answer_error(passage, 503, "The gateway is out of memory.");
	else if (findings.status && passage->needs & enforced_need)
		answer_error(passage, findings.status, findings.problem);
	return passage->stage == PASSAGE_ARRIVING;
}

/* Returns: false if the request has been answered, or waits for the token's key. */
static bool add_claims(struct passage *passage)
{
	struct jwt_wait *wait = passage->needs & PENSTOCK_NEEDS_JWT ? &passage->jwt_wait : NULL;
	const struct findings claims =
	        jwt_verify(passage->gateway->verifier, &passage->exchange.request,
	                   client_address(&passage->exchange.client), system_unix_ns() / PENSTOCK_SECOND, wait);
	return claims.status != JWT_WAITING && take_findings(passage, claims, PENSTOCK_NEEDS_JWT);
}

static const struct findings too_large = { .status = 413, .problem = "The body of this request is too large." };

static struct findings judge_held_body(const struct passage *passage)
{
	const struct gateway *gateway = passage->gateway;
	const size_t limit = gateway->shared.settings->body_limit;
	if (passage->body.length > limit)
		return too_large;
	const bool has_few = seat_count(&passage->exchange.peer->seat) <= FEW_CONNECTIONS;
	const size_t bodies_max = HELD_BODIES_MAX - (has_few ? 0 : FEW_CONNECTIONS);
	if (passage->body.failed ||
	    (passage->body.length > SMALL_BODY_BYTES && gateway->held_body_bytes / bodies_max > limit))
		return (struct findings){ .status = 503, .problem = "Too many large requests are arriving at once." };
	return (struct findings){ 0 };
}

/* Returns: false if the request has been answered, or waits for more of its body. */
static bool add_body_fields(struct passage *passage)
{
	struct exchange *exchange = &passage->exchange;
	const int64_t declared = exchange->request.body_length;
	const bool is_too_large = declared > 0 && (uint64_t)declared > passage->gateway->shared.settings->body_limit;
	struct findings fields = is_too_large ? too_large : judge_held_body(passage);
	if (!fields.status && !passage->has_whole_body) {
		exchange_read_body(exchange, true);
		return false;
	}
	if (!fields.status)
		fields = body_fields_read(passage->gateway->body_reader, &exchange->request,
		                          buffer_text(&passage->body));
	/* A body with a gap in it cannot be forwarded, whichever rule wanted it. */
	return take_findings(passage, fields, passage->body.failed ? ANY_NEED_OF_BODY : PENSTOCK_NEEDS_BODY);
}

static enum method_effect effect_of(struct passage *passage, uint64_t methods)
{
	const struct gateway *gateway = passage->gateway;
	return method_watch_effect(&gateway->shared.settings->method_watch, gateway->watched, &passage->attributes,
	                           &passage->job.request, methods);
}

static void consider_body_methods(struct passage *passage)
{
	const unsigned formats = passage->gateway->watched ? method_scan_formats(&passage->exchange.request) : 0;
	passage->scans_methods = formats && effect_of(passage, METHODS_ALL) != METHODS_CHANGE_NOTHING;
	if (passage->scans_methods)
		method_scan_start(&passage->method_scan, formats);
}

/* A body that cannot be held whole is decided by its start, and the rest is scanned on its way to the upstream.
 * Returns: false if the request has been answered, or waits for more of its body. */
static bool add_body_methods(struct passage *passage)
{
	if (!passage->has_whole_body && !passage->retrying.progress.has_begun && !judge_held_body(passage).status) {
		exchange_read_body(&passage->exchange, true);
		return false;
	}
	passage->body_methods = method_scan_result(&passage->method_scan);
	if (effect_of(passage, passage->body_methods) != METHODS_CHANGE_NOTHING) {
		attributes_add_methods(&passage->attributes, passage->body_methods, &passage->job.request);
		passage->needs = penstock_request_needs(passage->gateway->caller, &passage->job.request);
	}
	if (passage->attributes.failed || passage->body.failed)
		answer_error(passage, 503, "The gateway is out of memory.");
	return passage->stage == PASSAGE_ARRIVING;
}

bool intake_allows_late_body(struct passage *passage, struct penstock_text data)
{
	if (!passage->scans_methods)
		return true;
	method_scan_feed(&passage->method_scan, data);
	const uint64_t methods = method_scan_result(&passage->method_scan);
	if (!(methods & ~passage->body_methods))
		return true;
	gather_from_head(passage);
	add_other_methods(passage);
	attributes_add_methods(&passage->attributes, passage->body_methods, &passage->job.request);
	return effect_of(passage, methods) != METHODS_ADD_RULES;
}

/* Returns: false if the request has been answered. */
static bool read_head(struct passage *passage)
{
	gather_from_head(passage);
	if (!find_route(passage))
		return false;
	passage->needs = penstock_request_needs(passage->gateway->caller, &passage->job.request);
	consider_body_methods(passage);
	return true;
}

/* The new rules may route it elsewhere, and read other parts of it. Returns: false if the request has been answered. */
static bool start_afresh(struct passage *passage)
{
	passage->jwt_wait = (struct jwt_wait){ .resume = resume_with_keys };
	if (!read_head(passage))
		return false;
	if (passage->scans_methods)
		method_scan_feed(&passage->method_scan, buffer_text(&passage->body));
	retry_follow_reload(passage);
	return true;
}

/* Claims and fields lie in the worker's scratch space, so after any wait they are gathered afresh and used at once.
 * The token goes first: a bad one costs no room for its body.
 * Returns: false if the request has been answered, or waits for its body or its token's key. */
static bool gather_all(struct passage *passage)
{
	exchange_read_body(&passage->exchange, false);
	jwt_cancel(&passage->jwt_wait);
	if (passage_follow_reload(passage) && !start_afresh(passage))
		return false;
	gather_from_head(passage);
	add_other_methods(passage);
	return (!passage->scans_methods || add_body_methods(passage)) &&
	       (!(passage->needs & ANY_NEED_OF_JWT) || add_claims(passage)) &&
	       (!(passage->needs & ANY_NEED_OF_BODY) || add_body_fields(passage));
}

static void examine(struct passage *passage)
{
	if (gather_all(passage))
		admission_submit(passage->gateway, &passage, 1);
	else
		penstock_finish(&passage->job); /* it may have kept a place from before a reload */
}

void intake_begin(void *context, struct exchange *const *exchanges, size_t count)
{
	struct gateway *gateway = context;
	struct passage *batch[HTTP_BATCH_MAX];
	size_t batched = 0;
	for (size_t i = 0; i < count; i++) {
		struct passage *passage = passage_of(exchanges[i]);
		reset(passage, gateway);
		if (cors_is_preflight(gateway->shared.cors, &exchanges[i]->request) ||
		    room_is_ping(&exchanges[i]->request)) {
			answer_preflight(passage);
			continue;
		}
		if (!read_head(passage))
			continue;
		if (!passage->needs && !passage->scans_methods) {
			batch[batched++] = passage;
			continue;
		}
		admission_submit(gateway, batch, batched);
		batched = 0;
		examine(passage);
	}
	admission_submit(gateway, batch, batched);
}

bool intake_keep_body(struct passage *passage, struct penstock_text data)
{
	const size_t before = passage->body.length;
	buffer_append(&passage->body, data);
	passage->gateway->held_body_bytes += passage->body.length - before;
	return !passage->body.failed;
}

void intake_body(struct passage *passage, struct penstock_text data)
{
	intake_keep_body(passage, data);
	if (passage->scans_methods)
		method_scan_feed(&passage->method_scan, data);
	if (judge_held_body(passage).status)
		examine(passage);
}

void intake_repeat(struct passage *passage)
{
	passage->stage = PASSAGE_ARRIVING;
	examine(passage);
}

void intake_body_end(struct passage *passage)
{
	if (!link_is_listed(&passage->jwt_wait.link))
		examine(passage);
}

void intake_release_body(struct passage *passage)
{
	passage->gateway->held_body_bytes -= passage->body.length;
	buffer_clear(&passage->body);
}
