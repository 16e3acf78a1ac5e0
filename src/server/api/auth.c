/* Forward auth: a proxy asks about its client's request, which it describes as in forwarded.h, and relays any
 * answer but a 2xx. nginx relays nothing and understands only 401 and 403, so it gets the status in a field. */
#include "server/api/forwarded.h"
#include "server/api/inquiry.h"
#include "server/base/log.h"
#include "server/gateway/limit_fields.h"
#include "server/gateway/refusal.h"
#include "server/gateway/target.h"
#include "server/http/problem.h"
#include "util/clock.h"

/* An `on_refuse` with a 2xx status would let the request through, so it becomes a 429. */
static struct buffer *refuse(struct inquiry *inquiry, unsigned status)
{
	const bool is_for_nginx = inquiry->route == ROUTE_AUTH_NGINX;
	status = status < 300 ? 429 : status;
	struct buffer *out = exchange_respond(&inquiry->exchange, is_for_nginx ? 403 : status, TEXT(""));
	if (is_for_nginx)
		http_write_number(out, TEXT("X-Penstock-Status"), status);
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
		limit_fields_write(exchange_respond(&inquiry->exchange, 200, TEXT("")), answer, headers);
		exchange_send(&inquiry->exchange, TEXT(""), TEXT(""));
	}
}

/* Returns: NULL, or why the rules cannot be asked about this request. */
static const char *problem_with(const struct forwarded_request *forwarded, const struct attribute_plan *plan)
{
	if (plan->reads_path && !forwarded->target.text.bytes)
		return "The proxy must send X-Forwarded-Uri or X-Original-URL.";
	if (plan->reads_method && !forwarded->method.text.bytes)
		return "The proxy must send X-Forwarded-Method or X-Original-Method.";
	if ((plan->reads_path || plan->reads_method) && forwarded->target.is_disputed) /* its query may have _method */
		return "X-Forwarded-Uri, X-Original-URI and X-Original-URL name more than one target.";
	if (plan->reads_method && forwarded->method.is_disputed)
		return "X-Forwarded-Method and X-Original-Method name more than one method.";
	if (plan->reads_host && forwarded->host.is_disputed)
		return "X-Forwarded-Host and X-Original-URL name more than one host.";
	/* The proxy sends the target on as it is, so one that needs resolving cannot be let through. */
	return plan->reads_path && target_shape(forwarded->target.text) >= TARGET_DETOUR ? TARGET_PROBLEM : NULL;
}

/* The request points into `original`. Returns: as problem_with. */
static const char *gather(struct inquiry *inquiry, struct exchange *original, struct penstock_request *request)
{
	struct api *api = inquiry->api;
	const struct attribute_plan *plan = &tenure_of(inquiry)->settings->auth_attributes;
	struct http_head *head = &original->request;
	const struct forwarded_request forwarded = forwarded_request_read(head);
	struct peer proxy = *inquiry->exchange.peer;
	proxy.trusted = true; /* as every caller of the API is */
	client_identify(&original->client, &api->door->listen.clients, &proxy, head);
	head->method = forwarded.method.text;
	head->target = forwarded.target.text;
	if (forwarded.host.text.bytes)
		head->host = forwarded.host.text;
	attributes_gather(&api->attributes, plan, original, request);
	attributes_add_other_methods(&api->attributes, plan, head, request);
	request->queues = false; /* a waiting room needs the gateway to serve its page */
	return problem_with(&forwarded, plan);
}

static struct findings add_claims(struct inquiry *inquiry, struct penstock_request *request,
                                  const struct client *client, struct jwt_wait *wait)
{
	if (!tenure_of(inquiry)->verifier)
		return (struct findings){ .status = 501,
			                  .problem = "A rule reads a token's claims, but there is no jwt section." };
	const struct findings claims = jwt_verify(tenure_of(inquiry)->verifier, &inquiry->exchange.request,
	                                          client_address(client), system_unix_ns() / PENSTOCK_SECOND, wait);
	if (!claims.status)
		attributes_append(&inquiry->api->attributes, claims.attributes, claims.count, request);
	return claims;
}

/* The request points into `original`. wait: NULL if it cannot wait for a token's key.
 * Returns: a status of 0 if the rules can be asked, JWT_WAITING, or why they cannot. */
static struct findings make_request(struct inquiry *inquiry, struct exchange *original,
                                    struct penstock_request *request, struct jwt_wait *wait)
{
	*original = (struct exchange){ .request = inquiry->exchange.request };
	const char *problem = gather(inquiry, original, request);
	if (problem)
		return (struct findings){ .status = 400, .problem = problem };
	const unsigned needs = penstock_request_needs(tenure_of(inquiry)->caller, request);
	if (needs & PENSTOCK_NEEDS_BODY)
		return (struct findings){
			.status = 501,
			.problem = "A rule reads the body of this request, which forward auth does not see."
		};
	const bool is_enforced = needs & PENSTOCK_NEEDS_JWT;
	if (is_enforced || needs & PENSTOCK_SHADOW_NEEDS_JWT) {
		const struct findings claims =
		        add_claims(inquiry, request, &original->client, is_enforced ? wait : NULL);
		if (claims.status && is_enforced)
			return claims;
	}
	return (struct findings){ .status = inquiry->api->attributes.failed ? 503 : 0, .problem = "Memory ran out." };
}

static struct reply refresh(struct call *call)
{
	struct exchange original;
	const struct findings findings = make_request(call->owner, &original, &call->job.request, NULL);
	if (!findings.status && !call_copy_attributes(call))
		return (struct reply){ .status = REPLY_FAILED, .problem = "Memory ran out." };
	return (struct reply){ .status = (enum reply_status)findings.status, .problem = findings.problem };
}

static void examine(struct inquiry *inquiry)
{
	struct penstock_request request;
	struct exchange original;
	const struct findings findings = make_request(inquiry, &original, &request, &inquiry->jwt_wait);
	if (findings.status == JWT_WAITING)
		return;
	struct call *call = findings.status ? NULL : inquiry_add_call(inquiry);
	if (!call) {
		fail(inquiry, findings.status ? findings.status : 503, findings.problem);
		return;
	}
	call->job.request = request;
	call->holds = true;
	call->refresh = refresh;
	calls_submit(&inquiry->calls, &call->link);
	inquiry_await(inquiry);
}

static void resume_with_keys(struct jwt_wait *wait)
{
	examine(CONTAINER_OF(wait, struct inquiry, jwt_wait));
}

void auth_start(struct inquiry *inquiry)
{
	inquiry->jwt_wait = (struct jwt_wait){ .resume = resume_with_keys };
	examine(inquiry);
}
