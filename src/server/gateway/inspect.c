#include <errno.h>

#include "server/frontend/room_reply.h"
#include "server/gateway/body_fields.h"
#include "server/gateway/request.h"
#include "util/clock.h"

#define ANY_NEED_OF_BODY (PENSTOCK_NEEDS_BODY | PENSTOCK_SHADOW_NEEDS_BODY)
#define ANY_NEED_OF_JWT (PENSTOCK_NEEDS_JWT | PENSTOCK_SHADOW_NEEDS_JWT)

/* A worker holds this many times body_limit, and small bodies beyond that, so that large ones cannot shut them out. */
#define HELD_BODIES_MAX 128
#define SMALL_BODY_BYTES 16384
/* A client with more connections than this must leave room for as many bodies. */
#define FEW_CONNECTIONS 32

static void inspect(struct proxied_request *proxied);

static void resume_with_keys(struct jwt_wait *wait)
{
	inspect(CONTAINER_OF(wait, struct proxied_request, jwt_wait));
}

static void reset(struct proxied_request *proxied, struct gateway *gateway)
{
	proxied->gateway = gateway;
	proxied->stage = PROXIED_INSPECTING;
	proxied->has_answer = proxied->is_stream = proxied->is_logged = proxied->scans_methods = false;
	proxied->has_whole_body = !exchange_has_body(&proxied->exchange);
	retry_reset(proxied);
	proxied->jwt_wait = (struct jwt_wait){ .resume = resume_with_keys };
	if (gateway->shared.access_log)
		access_record_begin(&proxied->record);
}

static void gather_from_head(struct proxied_request *proxied)
{
	attributes_gather(&proxied->attributes, &proxied->gateway->shared.settings->attributes, &proxied->exchange,
	                  &proxied->job.request);
}

static void add_other_methods(struct proxied_request *proxied)
{
	attributes_add_other_methods(&proxied->attributes, &proxied->gateway->shared.settings->attributes,
	                             &proxied->exchange.request, &proxied->job.request);
}

/* Returns: false if the request has been answered. */
static bool find_route(struct proxied_request *proxied)
{
	const struct gateway *gateway = proxied->gateway;
	const struct gateway_settings *settings = gateway->shared.settings;
	const int route = gateway->routes ? ps_routes_find(gateway->routes, &proxied->job.request) : -ENOENT;
	proxied->upstream = route >= 0 ? settings->route_upstreams[route] : settings->other_upstream;
	proxied->shape =
	        settings->attributes.reads_path ? target_shape(proxied->exchange.request.target) : TARGET_PLAIN;
	add_other_methods(proxied);
	if (route == -ENOMEM || proxied->attributes.failed)
		local_reply_error(proxied, 503, "The gateway is out of memory.");
	else if (proxied->shape == TARGET_AMBIGUOUS)
		local_reply_error(proxied, 400, TARGET_PROBLEM);
	else if (!proxied->upstream)
		local_reply_error(proxied, 404, "No route matches this request.");
	return proxied->stage == PROXIED_INSPECTING;
}

/* Only an enforced rule's need can turn a finding into an error. Returns: false if the request has been answered. */
static bool take_findings(struct proxied_request *proxied, struct body_result findings, unsigned enforced_need)
{
	if (!findings.status)
		attributes_append(&proxied->attributes, findings.attributes, findings.count, &proxied->job.request);
	if (proxied->attributes.failed)
		local_reply_error(proxied, 503, "The gateway is out of memory.");
	else if (findings.status && proxied->needs & enforced_need)
		local_reply_error(proxied, findings.status, findings.problem);
	return proxied->stage == PROXIED_INSPECTING;
}

/* Returns: false if the request has been answered, or waits for the token's key. */
static bool add_claims(struct proxied_request *proxied)
{
	struct jwt_wait *wait = proxied->needs & PENSTOCK_NEEDS_JWT ? &proxied->jwt_wait : NULL;
	const struct body_result claims =
	        jwt_verify(proxied->gateway->verifier, &proxied->exchange.request,
	                   client_address(&proxied->exchange.client), system_unix_ns() / PENSTOCK_SECOND, wait);
	return claims.status != JWT_WAITING && take_findings(proxied, claims, PENSTOCK_NEEDS_JWT);
}

static const struct body_result too_large = { .status = 413, .problem = "The body of this request is too large." };

static struct body_result check_held_body(const struct proxied_request *proxied)
{
	const struct gateway *gateway = proxied->gateway;
	const size_t limit = gateway->shared.settings->body_limit;
	if (proxied->body.length > limit)
		return too_large;
	const bool has_few = descriptor_quota_used(&proxied->exchange.peer->quota) <= FEW_CONNECTIONS;
	const size_t bodies_max = HELD_BODIES_MAX - (has_few ? 0 : FEW_CONNECTIONS);
	if (proxied->body.failed ||
	    (proxied->body.length > SMALL_BODY_BYTES && gateway->held_body_bytes / bodies_max > limit))
		return (struct body_result){ .status = 503,
			                     .problem = "Too many large requests are arriving at once." };
	return (struct body_result){ 0 };
}

/* Returns: false if the request has been answered, or waits for more of its body. */
static bool add_body_fields(struct proxied_request *proxied)
{
	struct exchange *exchange = &proxied->exchange;
	const int64_t declared = exchange->request.body_length;
	const bool is_too_large = declared > 0 && (uint64_t)declared > proxied->gateway->shared.settings->body_limit;
	struct body_result fields = is_too_large ? too_large : check_held_body(proxied);
	if (!fields.status && !proxied->has_whole_body) {
		exchange_read_body(exchange, true);
		return false;
	}
	if (!fields.status)
		fields = body_fields_read(proxied->gateway->body_reader, &exchange->request,
		                          buffer_text(&proxied->body));
	/* A body with a gap in it cannot be forwarded, whichever rule wanted it. */
	return take_findings(proxied, fields, proxied->body.failed ? ANY_NEED_OF_BODY : PENSTOCK_NEEDS_BODY);
}

static enum method_effect effect_of(struct proxied_request *proxied, uint64_t methods)
{
	const struct gateway *gateway = proxied->gateway;
	return method_rules_effect(&gateway->shared.settings->method_rules, gateway->method_match, &proxied->attributes,
	                           &proxied->job.request, methods);
}

static void consider_body_methods(struct proxied_request *proxied)
{
	const unsigned formats = proxied->gateway->method_match ? method_scan_formats(&proxied->exchange.request) : 0;
	proxied->scans_methods = formats && effect_of(proxied, METHODS_ALL) != METHODS_CHANGE_NOTHING;
	if (proxied->scans_methods)
		method_scan_start(&proxied->method_scan, formats);
}

/* A body that cannot be held whole is decided by its start, and the rest is scanned on its way to the upstream.
 * Returns: false if the request has been answered, or waits for more of its body. */
static bool add_body_methods(struct proxied_request *proxied)
{
	if (!proxied->has_whole_body && !proxied->retries.progress.has_begun && !check_held_body(proxied).status) {
		exchange_read_body(&proxied->exchange, true);
		return false;
	}
	proxied->body_methods = method_scan_result(&proxied->method_scan);
	if (effect_of(proxied, proxied->body_methods) != METHODS_CHANGE_NOTHING) {
		attributes_add_methods(&proxied->attributes, proxied->body_methods, &proxied->job.request);
		proxied->needs = penstock_request_needs(proxied->gateway->caller, &proxied->job.request);
	}
	if (proxied->attributes.failed || proxied->body.failed)
		local_reply_error(proxied, 503, "The gateway is out of memory.");
	return proxied->stage == PROXIED_INSPECTING;
}

bool inspect_allows_late_body(struct proxied_request *proxied, struct penstock_text data)
{
	if (!proxied->scans_methods)
		return true;
	method_scan_feed(&proxied->method_scan, data);
	const uint64_t methods = method_scan_result(&proxied->method_scan);
	if (!(methods & ~proxied->body_methods))
		return true;
	gather_from_head(proxied);
	add_other_methods(proxied);
	attributes_add_methods(&proxied->attributes, proxied->body_methods, &proxied->job.request);
	return effect_of(proxied, methods) != METHODS_ADD_RULES;
}

/* Returns: false if the request has been answered. */
static bool read_head(struct proxied_request *proxied)
{
	gather_from_head(proxied);
	if (!find_route(proxied))
		return false;
	proxied->needs = penstock_request_needs(proxied->gateway->caller, &proxied->job.request);
	consider_body_methods(proxied);
	return true;
}

/* The new rules may route it elsewhere, and read other parts of it. Returns: false if the request has been answered. */
static bool restart_after_reload(struct proxied_request *proxied)
{
	proxied->jwt_wait = (struct jwt_wait){ .resume = resume_with_keys };
	if (!read_head(proxied))
		return false;
	if (proxied->scans_methods)
		method_scan_feed(&proxied->method_scan, buffer_text(&proxied->body));
	retry_follow_reload(proxied);
	return true;
}

/* Claims and fields lie in the worker's scratch space, so after any wait they are gathered afresh and used at once.
 * The token goes first: a bad one costs no room for its body.
 * Returns: false if the request has been answered, or waits for its body or its token's key. */
static bool gather_all(struct proxied_request *proxied)
{
	exchange_read_body(&proxied->exchange, false);
	jwt_cancel(&proxied->jwt_wait);
	if (proxied_follow_reload(proxied) && !restart_after_reload(proxied))
		return false;
	gather_from_head(proxied);
	add_other_methods(proxied);
	return (!proxied->scans_methods || add_body_methods(proxied)) &&
	       (!(proxied->needs & ANY_NEED_OF_JWT) || add_claims(proxied)) &&
	       (!(proxied->needs & ANY_NEED_OF_BODY) || add_body_fields(proxied));
}

static void inspect(struct proxied_request *proxied)
{
	if (gather_all(proxied))
		admission_submit(proxied->gateway, &proxied, 1);
	else
		penstock_finish(&proxied->job); /* it may have kept a place from before a reload */
}

void inspect_begin(void *context, struct exchange *const *exchanges, size_t count)
{
	struct gateway *gateway = context;
	struct proxied_request *batch[HTTP_BATCH_MAX];
	size_t batched = 0;
	for (size_t i = 0; i < count; i++) {
		struct proxied_request *proxied = proxied_of(exchanges[i]);
		reset(proxied, gateway);
		if (cors_is_preflight(gateway->shared.cors, &exchanges[i]->request) ||
		    room_is_ping(&exchanges[i]->request)) {
			local_reply_preflight(proxied);
			continue;
		}
		if (!read_head(proxied))
			continue;
		if (!proxied->needs && !proxied->scans_methods) {
			batch[batched++] = proxied;
			continue;
		}
		admission_submit(gateway, batch, batched);
		batched = 0;
		inspect(proxied);
	}
	admission_submit(gateway, batch, batched);
}

bool inspect_keep_body(struct proxied_request *proxied, struct penstock_text data)
{
	const size_t before = proxied->body.length;
	buffer_append(&proxied->body, data);
	proxied->gateway->held_body_bytes += proxied->body.length - before;
	return !proxied->body.failed;
}

void inspect_body(struct proxied_request *proxied, struct penstock_text data)
{
	inspect_keep_body(proxied, data);
	if (proxied->scans_methods)
		method_scan_feed(&proxied->method_scan, data);
	if (check_held_body(proxied).status)
		inspect(proxied);
}

void inspect_repeat(struct proxied_request *proxied)
{
	proxied->stage = PROXIED_INSPECTING;
	inspect(proxied);
}

void inspect_body_end(struct proxied_request *proxied)
{
	if (!link_is_listed(&proxied->jwt_wait.link))
		inspect(proxied);
}

void inspect_release_body(struct proxied_request *proxied)
{
	proxied->gateway->held_body_bytes -= proxied->body.length;
	buffer_clear(&proxied->body);
}
