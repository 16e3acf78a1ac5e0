/* Finds a request's route, and gathers its attributes from its head, its token and its body. */
#include <errno.h>

#include "server/gateway/request.h"
#include "util/clock.h"

#define ANY_NEED_OF_BODY (PENSTOCK_NEEDS_BODY | PENSTOCK_SHADOW_NEEDS_BODY)
#define ANY_NEED_OF_JWT (PENSTOCK_NEEDS_JWT | PENSTOCK_SHADOW_NEEDS_JWT)

/* A worker holds bodies up to this many times body_limit in all. Small bodies are held beyond that, so that large
 * ones cannot shut them out. */
#define HELD_BODIES_MAX 128
#define SMALL_BODY_BYTES 16384
/* A client with more connections than this must leave room for this many bodies of other clients. */
#define FEW_CONNECTIONS 32

static const struct inspection waits = { .status = INSPECTION_WAITS };
static const struct inspection out_of_memory = { 503, "The gateway is out of memory." };
static const struct inspection too_large = { 413, "The body of this request is too large." };

static void gather_from_head(struct proxied_request *proxied)
{
	const struct attribute_plan *plan = &proxied->gateway->shared.settings->attributes;
	attributes_gather(&proxied->attributes, plan, &proxied->exchange, &proxied->job.request);
	attributes_add_other_methods(&proxied->attributes, plan, &proxied->exchange.request, &proxied->job.request);
	if (proxied->retries.progress.owes_pass) {
		const struct penstock_attribute pass = { TEXT(PENSTOCK_PASS),
			                                 penstock_text(proxied->retries.given.pass) };
		attributes_append(&proxied->attributes, &pass, 1, &proxied->job.request);
	}
}

/* A problem with the token or the body fails the request only if an enforced rule needs that part. */
static struct inspection ignore_unless_needed(const struct proxied_request *proxied, struct inspection result,
                                              unsigned need)
{
	return proxied->needs & need ? result : INSPECTION_PASSED;
}

static struct inspection add_attributes(struct proxied_request *proxied, struct body_result result, unsigned need)
{
	if (result.status)
		return ignore_unless_needed(proxied, (struct inspection){ result.status, result.problem }, need);
	attributes_append(&proxied->attributes, result.attributes, result.count, &proxied->job.request);
	return INSPECTION_PASSED;
}

static struct inspection add_claims(struct proxied_request *proxied)
{
	struct jwt_wait *wait = proxied->needs & PENSTOCK_NEEDS_JWT ? &proxied->jwt_wait : NULL;
	const struct body_result claims =
	        jwt_verify(proxied->gateway->verifier, &proxied->exchange.request,
	                   client_address(&proxied->exchange.client), system_unix_ns() / PENSTOCK_SECOND, wait);
	return claims.status == JWT_WAITING ? waits : add_attributes(proxied, claims, PENSTOCK_NEEDS_JWT);
}

static struct inspection check_held_body(const struct proxied_request *proxied)
{
	const struct gateway *gateway = proxied->gateway;
	const size_t limit = gateway->shared.settings->body_limit;
	if (proxied->body.length > limit)
		return too_large;
	const bool has_few = descriptor_quota_used(&proxied->exchange.peer->quota) <= FEW_CONNECTIONS;
	const size_t bodies_max = HELD_BODIES_MAX - (has_few ? 0 : FEW_CONNECTIONS);
	if (proxied->body.failed ||
	    (proxied->body.length > SMALL_BODY_BYTES && gateway->held_body_bytes / bodies_max > limit))
		return (struct inspection){ 503, "Too many large requests are arriving at once." };
	return INSPECTION_PASSED;
}

/* Checks the headers that say how to read the body, and then reads it. */
static struct body_result read_body_fields(struct body_reader *reader, const struct http_head *request,
                                           struct penstock_text body)
{
	if (!body.length && http_method_is_safe(request->method))
		return (struct body_result){ 0 };
	if (body.length && http_head_is_encoded(request))
		return (struct body_result){ .status = 415,
			                     .problem = "The body of this request must not be compressed." };
	const struct http_field *type = http_head_find(request, TEXT("Content-Type"), NULL);
	if (type && http_head_find(request, TEXT("Content-Type"), type))
		return (struct body_result){ .status = 400, .problem = "The request has more than one Content-Type." };
	struct penstock_text query = request->target;
	text_cut(&query, '?');
	return ps_body_read(
	        reader, &(struct body){ .content_type = type ? type->value : TEXT(""), .query = query, .bytes = body });
}

static struct inspection add_body_fields(struct proxied_request *proxied)
{
	struct exchange *exchange = &proxied->exchange;
	const int64_t declared = exchange->request.body_length;
	const bool is_too_large = declared > 0 && (uint64_t)declared > proxied->gateway->shared.settings->body_limit;
	const struct inspection held = is_too_large ? too_large : check_held_body(proxied);
	/* A body with a gap in it cannot be forwarded, even if only a shadow rule wanted it. */
	if (held.status)
		return ignore_unless_needed(proxied, held,
		                            proxied->body.failed ? ANY_NEED_OF_BODY : PENSTOCK_NEEDS_BODY);
	if (!proxied->has_whole_body) {
		exchange_read_body(exchange, true);
		return waits;
	}
	return add_attributes(
	        proxied,
	        read_body_fields(proxied->gateway->body_reader, &exchange->request, buffer_text(&proxied->body)),
	        PENSTOCK_NEEDS_BODY);
}

/* A repeat must have the same body as the first request. */
static struct inspection hold_body_to_compare(struct proxied_request *proxied)
{
	const struct inspection held = check_held_body(proxied);
	if (held.status || proxied->has_whole_body)
		return held.status == too_large.status && !proxied->body.failed ? INSPECTION_PASSED : held;
	exchange_read_body(&proxied->exchange, true);
	return waits;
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

/* A body that is too large to hold is decided by its start, and the rest is scanned on its way to the upstream. */
static struct inspection add_body_methods(struct proxied_request *proxied)
{
	if (!proxied->has_whole_body && !proxied->retries.progress.has_begun && !check_held_body(proxied).status) {
		exchange_read_body(&proxied->exchange, true);
		return waits;
	}
	proxied->body_methods = method_scan_result(&proxied->method_scan);
	if (effect_of(proxied, proxied->body_methods) != METHODS_CHANGE_NOTHING) {
		attributes_add_methods(&proxied->attributes, proxied->body_methods, &proxied->job.request);
		proxied->needs = penstock_request_needs(proxied->gateway->caller, &proxied->job.request);
	}
	return proxied->body.failed ? out_of_memory : INSPECTION_PASSED;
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
	attributes_add_methods(&proxied->attributes, proxied->body_methods, &proxied->job.request);
	return effect_of(proxied, methods) != METHODS_ADD_RULES;
}

struct inspection inspect_head(struct proxied_request *proxied)
{
	const struct gateway *gateway = proxied->gateway;
	const struct gateway_settings *settings = gateway->shared.settings;
	attributes_gather(&proxied->attributes, &settings->attributes, &proxied->exchange, &proxied->job.request);
	const int route = gateway->routes ? ps_routes_find(gateway->routes, &proxied->job.request) : -ENOENT;
	proxied->upstream = route >= 0 ? settings->route_upstreams[route] : settings->other_upstream;
	proxied->shape =
	        settings->attributes.reads_path ? target_shape(proxied->exchange.request.target) : TARGET_PLAIN;
	attributes_add_other_methods(&proxied->attributes, &settings->attributes, &proxied->exchange.request,
	                             &proxied->job.request);
	if (route == -ENOMEM || proxied->attributes.failed)
		return out_of_memory;
	if (proxied->shape == TARGET_AMBIGUOUS)
		return (struct inspection){ 400, TARGET_PROBLEM };
	if (!proxied->upstream)
		return (struct inspection){ 404, "No route matches this request." };
	proxied->needs = penstock_request_needs(gateway->caller, &proxied->job.request);
	consider_body_methods(proxied);
	return INSPECTION_PASSED;
}

struct inspection inspect_after_reload(struct proxied_request *proxied)
{
	proxied->jwt_wait = (struct jwt_wait){ .resume = proxied->jwt_wait.resume };
	const struct inspection result = inspect_head(proxied);
	if (result.status)
		return result;
	if (proxied->scans_methods)
		method_scan_feed(&proxied->method_scan, buffer_text(&proxied->body));
	retry_follow_reload(proxied);
	return result;
}

/* The token goes before the body's fields, so that no body is held for a request with a bad token. */
struct inspection inspect_all(struct proxied_request *proxied)
{
	gather_from_head(proxied);
	struct inspection result = proxied->scans_methods ? add_body_methods(proxied) : INSPECTION_PASSED;
	if (!result.status && proxied->needs & ANY_NEED_OF_JWT)
		result = add_claims(proxied);
	if (!result.status && proxied->needs & ANY_NEED_OF_BODY)
		result = add_body_fields(proxied);
	if (!result.status && proxied->needs & PENSTOCK_NEEDS_IDEMPOTENCY && !proxied->retries.progress.has_begun)
		result = hold_body_to_compare(proxied);
	return !result.status && proxied->attributes.failed ? out_of_memory : result;
}

bool inspect_body(struct proxied_request *proxied, struct penstock_text data)
{
	proxied_keep_body(proxied, data);
	if (proxied->scans_methods)
		method_scan_feed(&proxied->method_scan, data);
	return !check_held_body(proxied).status;
}
