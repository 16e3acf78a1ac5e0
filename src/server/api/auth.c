/* Forward auth: a proxy asks about its client's request, which it describes in X-Forwarded-* fields, and relays any
 * answer but a 2xx. nginx relays nothing and understands only 401 and 403, so it gets the status in a field. */
#include <stdio.h>

#include "server/api/inquiry.h"
#include "server/base/log.h"
#include "server/gateway/limit_fields.h"
#include "server/gateway/refusal.h"
#include "server/gateway/target.h"
#include "server/http/problem.h"

/* An `on_refuse` with a 2xx status would let the request through, so it becomes a 429. */
static struct buffer *refuse(struct inquiry *inquiry, unsigned status)
{
	const bool is_for_nginx = inquiry->route == ROUTE_AUTH_NGINX;
	status = status < 300 ? 429 : status;
	struct buffer *out = exchange_respond(&inquiry->exchange, is_for_nginx ? 403 : status, SPAN(""));
	if (is_for_nginx)
		http_write_number(out, SPAN("X-Penstock-Status"), status);
	cors_write(tenure_of(inquiry)->cors, &inquiry->exchange.request, NULL, out);
	return out;
}

static void fail(struct inquiry *inquiry, unsigned status, const char *detail)
{
	struct buffer *out = refuse(inquiry, status);
	buffer_append(out, jwt_error_fields(status));
	if (status == 501)
		LOG_WARNING("forward auth refuses a request: %s", detail);
	exchange_send_problem(&inquiry->exchange, &(struct problem){ .detail = detail });
}

void auth_reply_send(struct inquiry *inquiry)
{
	const struct call *call = call_of(inquiry->calls.next);
	const struct penstock_answer *answer = &call->job.answer;
	const unsigned headers = tenure_of(inquiry)->settings->limit_headers;
	if (call->reply.status) {
		fail(inquiry, call->reply.status, call->reply.problem);
	} else if (answer->verdict != PENSTOCK_ALLOW) {
		limit_fields_write(refuse(inquiry, refusal_status(answer)), answer, headers);
		refusal_send(&inquiry->exchange, answer, &inquiry->api->scratch);
	} else {
		limit_fields_write(exchange_respond(&inquiry->exchange, 200, SPAN("")), answer, headers);
		exchange_send(&inquiry->exchange, SPAN(""), SPAN(""));
	}
}

/* A second such field would be the client's own. Returns: false if there is not exactly one. */
static bool read_forwarded(const struct http_head *head, struct span name, struct span *value)
{
	const struct http_field *field = http_head_find(head, name, NULL);
	const bool is_alone = field && !http_head_find(head, name, field);
	*value = is_alone ? field->value : (struct span){ 0 };
	return is_alone;
}

static bool lacks(const struct penstock_request *request, const char *name)
{
	for (size_t i = 0; i < request->attribute_count; i++)
		if (!request->attributes[i].value.bytes && !strcasecmp(request->attributes[i].name.bytes, name))
			return true;
	return false;
}

/* The proxy sends the target on as it is, so one that needs resolving cannot be let through. */
static bool has_detour(const struct inquiry *inquiry)
{
	struct span target;
	return tenure_of(inquiry)->settings->auth_attributes.reads_path &&
	       read_forwarded(&inquiry->exchange.request, SPAN("X-Forwarded-Uri"), &target) &&
	       target_shape(target) >= TARGET_DETOUR;
}

/* The request points into `original`. Returns: a field that the rules need and the proxy did not send, or NULL. */
static const char *gather(struct inquiry *inquiry, struct exchange *original, struct penstock_request *request)
{
	struct api *api = inquiry->api;
	struct http_head *head = &original->request;
	struct peer proxy = *inquiry->exchange.peer;
	proxy.trusted = true; /* as every caller of the API is */
	client_identify(&original->client, &api->door->listen.clients, &proxy, head);
	read_forwarded(head, SPAN("X-Forwarded-Method"), &head->method);
	read_forwarded(head, SPAN("X-Forwarded-Uri"), &head->target);
	struct span host;
	if (read_forwarded(head, SPAN("X-Forwarded-Host"), &host))
		head->host = host;
	attributes_gather(&api->attributes, &tenure_of(inquiry)->settings->auth_attributes, original, request);
	attributes_add_other_methods(&api->attributes, &tenure_of(inquiry)->settings->auth_attributes, head, request);
	request->queues = false; /* a waiting room needs the gateway to serve its page */
	return lacks(request, "path") ? "X-Forwarded-Uri" : lacks(request, "method") ? "X-Forwarded-Method" : NULL;
}

/* Returns: false if the request has been answered, or waits for the token's key. */
static bool add_claims(struct inquiry *inquiry, struct penstock_request *request, const struct client *client,
                       bool is_enforced)
{
	struct api *api = inquiry->api;
	struct findings claims = { .status = 501,
		                   .problem = "A rule reads a token's claims, but there is no jwt section." };
	if (tenure_of(inquiry)->verifier)
		claims = jwt_verify(tenure_of(inquiry)->verifier, &inquiry->exchange.request, client_address(client),
		                    time(NULL), is_enforced ? &inquiry->jwt_wait : NULL);
	if (!claims.status)
		attributes_append(&api->attributes, claims.attributes, claims.count, request);
	else if (is_enforced && claims.status != JWT_WAITING)
		fail(inquiry, claims.status, claims.problem);
	return !claims.status || !is_enforced;
}

static void examine(struct inquiry *inquiry)
{
	struct penstock_request request;
	struct exchange original = { .request = inquiry->exchange.request };
	const char *missing = gather(inquiry, &original, &request);
	if (missing) {
		snprintf(inquiry->problem, sizeof(inquiry->problem), "The proxy must send %s, once.", missing);
		fail(inquiry, 400, inquiry->problem);
		return;
	}
	if (has_detour(inquiry)) {
		fail(inquiry, 400, TARGET_PROBLEM);
		return;
	}
	const unsigned needs = penstock_request_needs(tenure_of(inquiry)->caller, &request);
	if (needs & PENSTOCK_NEEDS_BODY) {
		fail(inquiry, 501, "A rule reads the body of this request, which forward auth does not see.");
		return;
	}
	if (needs & (PENSTOCK_NEEDS_JWT | PENSTOCK_SHADOW_NEEDS_JWT) &&
	    !add_claims(inquiry, &request, &original.client, needs & PENSTOCK_NEEDS_JWT))
		return;
	struct call *call = inquiry->api->attributes.failed ? NULL : inquiry_add_call(inquiry);
	if (!call) {
		fail(inquiry, 503, "Memory ran out.");
		return;
	}
	call->job.request = request;
	call->holds = true;
	calls_submit(&inquiry->calls, &call->link);
	inquiry_await(inquiry);
}

static void resume_with_keys(struct jwt_wait *wait)
{
	examine(OWNER_OF(wait, struct inquiry, jwt_wait));
}

void auth_start(struct inquiry *inquiry)
{
	inquiry->jwt_wait = (struct jwt_wait){ .resume = resume_with_keys };
	examine(inquiry);
}
