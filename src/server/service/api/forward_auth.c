/* Forward auth: a proxy asks whether its client's request may pass, and relays any answer but a 2xx to that client.
 * nginx's auth_request relays nothing and understands only 401 and 403, so it gets the real status in a field. To relay
 * pages, nginx instead proxies the request here, and X-Accel-Redirect sends an admitted one on to the application.
 *
 * The proxy describes the request in header fields:
 *
 *   Caddy, Traefik    X-Forwarded-Method, X-Forwarded-Host, X-Forwarded-Uri
 *   ingress-nginx     X-Original-Method, X-Original-URL
 *   nginx, by hand    either of those, or X-Original-URI
 *
 * It sets the fields of its own convention, and passes on any others that the client has sent. We cannot tell which
 * came from whom, so all the fields that are present must agree. */
#include "rules/value/uri.h"
#include "server/frontend/cors.h"
#include "server/frontend/limit_fields.h"
#include "server/frontend/refusal.h"
#include "server/frontend/room_fields.h"
#include "server/frontend/room_reply.h"
#include "server/frontend/sent_forms.h"
#include "server/frontend/target.h"
#include "server/service/api/request.h"
#include "util/clock.h"
#include "util/log.h"

struct forwarded_value {
	struct penstock_text text; /* `bytes` is NULL if no field gives it */
	bool has_conflict;
};

struct forwarded_request {
	struct forwarded_value method, host, target;
};

/* ---- The request that the proxy describes ---- */

/* The first value is kept. A later one that differs is a conflict. */
static void add_value(struct forwarded_value *value, struct penstock_text text,
                      bool (*same)(struct penstock_text, struct penstock_text))
{
	if (value->text.bytes)
		value->has_conflict |= !same(value->text, text);
	else
		value->text = text;
}

static bool same_host(struct penstock_text first, struct penstock_text second)
{
	return text_equal_any_case(ps_host_name(first), ps_host_name(second));
}

/* The host is the client's own text and may hold a ? or a #, so only a slash ends it. */
static void add_url(struct forwarded_request *request, struct penstock_text url)
{
	const char *end = url.bytes + url.length, *scheme_end = memmem(url.bytes, url.length, "://", 3);
	if (!scheme_end || *url.bytes == '/') {
		add_value(&request->target, url, text_equal);
		return;
	}
	const char *host = scheme_end + 3, *slash = memchr(host, '/', (size_t)(end - host));
	add_value(&request->host, text_between(host, slash ? slash : end), same_host);
	add_value(&request->target, slash ? text_between(slash, end) : TEXT("/"), text_equal);
}

/* The result points into the head. */
static struct forwarded_request read_forwarded(const struct http_head *head)
{
	struct forwarded_request request = { 0 };
	for (const struct http_field *field = head->fields; field < head->fields + head->field_count; field++) {
		if (text_equal_any_case(field->name, TEXT("X-Forwarded-Method")) ||
		    text_equal_any_case(field->name, TEXT("X-Original-Method")))
			add_value(&request.method, field->value, text_equal);
		else if (text_equal_any_case(field->name, TEXT("X-Forwarded-Uri")) ||
		         text_equal_any_case(field->name, TEXT("X-Original-URI")))
			add_value(&request.target, field->value, text_equal);
		else if (text_equal_any_case(field->name, TEXT("X-Forwarded-Host")))
			add_value(&request.host, field->value, same_host);
		else if (text_equal_any_case(field->name, TEXT("X-Original-URL")))
			add_url(&request, field->value);
	}
	return request;
}

/* Returns: NULL, or why the rules cannot be asked about this request. */
static const char *problem_with(const struct forwarded_request *forwarded, const struct attribute_plan *plan)
{
	if (plan->reads_path && !forwarded->target.text.bytes)
		return "The proxy must send X-Forwarded-Uri or X-Original-URL.";
	if (plan->reads_method && !forwarded->method.text.bytes)
		return "The proxy must send X-Forwarded-Method or X-Original-Method.";
	if ((plan->reads_path || plan->reads_method) && forwarded->target.has_conflict) /* its query may have _method */
		return "X-Forwarded-Uri, X-Original-URI and X-Original-URL name more than one target.";
	if (plan->reads_method && forwarded->method.has_conflict)
		return "X-Forwarded-Method and X-Original-Method name more than one method.";
	if (plan->reads_host && forwarded->host.has_conflict)
		return "X-Forwarded-Host and X-Original-URL name more than one host.";
	/* The proxy passes the target on unchanged, so one that the upstream might resolve to another path must not
	 * pass. */
	return plan->reads_path && target_shape(forwarded->target.text) >= TARGET_DOT_SEGMENTS ? TARGET_PROBLEM : NULL;
}

/* Rebuilds the client's request in `original`. */
static struct forwarded_request rebuild(const struct api_request *api_request, struct exchange *original)
{
	*original = (struct exchange){ .request = api_request->exchange.request };
	struct http_head *head = &original->request;
	const struct forwarded_request forwarded = read_forwarded(head);
	struct peer proxy = *api_request->exchange.peer;
	proxy.trusted = true; /* as every caller of the API is */
	client_identify(&original->client, &api_request->api->listener->endpoint->listen.clients, &proxy, head);
	if (forwarded.method.text.bytes)
		head->method = forwarded.method.text;
	head->target = forwarded.target.text;
	if (forwarded.host.text.bytes)
		head->host = forwarded.host.text;
	return forwarded;
}

/* ---- Answering ---- */

/* An `on_refuse` with a 2xx status would let the request through, so it becomes a 429. */
static struct http_fields *refuse(struct api_request *api_request, unsigned status)
{
	const bool is_for_nginx = api_request->route == ROUTE_AUTH_NGINX;
	status = status < 300 ? 429 : status;
	struct http_fields *fields = exchange_respond(&api_request->exchange, is_for_nginx ? 403 : status);
	if (is_for_nginx)
		http_fields_add_number(fields, TEXT("X-Penstock-Status"), status);
	cors_write(context_of(api_request)->cors, &api_request->exchange.request, NULL, fields);
	return fields;
}

static void fail(struct api_request *api_request, unsigned status, const char *detail)
{
	struct exchange original;
	rebuild(api_request, &original);
	jwt_error_fields(status, refuse(api_request, status));
	if (status == 501)
		LOG_WARNING("forward auth refuses a request: %s", detail);
	refusal_send_error(&api_request->exchange, detail, context_of(api_request)->pages, &original.request);
}

static void write_decision(const struct api_request *api_request, struct http_fields *fields,
                           const struct penstock_answer *answer, const struct exchange *original)
{
	limit_fields_write(fields, answer, context_of(api_request)->settings->limit_headers);
	room_fields_give(fields, answer, came_by_https(&original->client, &original->request));
}

static void send_admission(struct api_request *api_request, const struct penstock_answer *answer)
{
	struct http_fields *fields = exchange_respond(&api_request->exchange, 200);
	if (context_of(api_request)->settings->auth_attributes.has_rooms) {
		struct exchange original;
		rebuild(api_request, &original);
		write_decision(api_request, fields, answer, &original);
		sent_forms_note_admission(api_request->api->listener->worker, &original, answer);
		room_fields_name_visitor(fields, answer->visit);
		if (room_answer_is_private(answer))
			http_fields_add(fields, TEXT("Cache-Control"), TEXT("private"));
	} else {
		limit_fields_write(fields, answer, context_of(api_request)->settings->limit_headers);
	}
	if (api_request->route == ROUTE_AUTH_ACCEL)
		http_fields_add(fields, TEXT("X-Accel-Redirect"), TEXT("@admitted"));
	exchange_send(&api_request->exchange, TEXT(""), TEXT(""));
}

static void send_refusal(struct api_request *api_request, const struct penstock_job *job,
                         const struct exchange *original, bool was_sent)
{
	const struct penstock_answer *answer = &job->answer;
	const struct pages *pages = context_of(api_request)->pages;
	if (room_replies(job, &original->request)) {
		write_decision(api_request, refuse(api_request, room_reply_status(answer)), answer, original);
		room_reply(&api_request->exchange, job, pages, &original->request, was_sent);
	} else {
		write_decision(api_request, refuse(api_request, refusal_status(answer)), answer, original);
		refusal_send(&api_request->exchange, answer, pages, &original->request);
	}
}

static void on_form_looked_up(void *context, enum idempotency_result result, struct penstock_text answer)
{
	struct api_request *api_request = context;
	struct exchange original;
	(void)answer;
	rebuild(api_request, &original);
	send_refusal(api_request, &call_of(api_request->calls.next)->job, &original, result != IDEMPOTENCY_FIRST);
	ps_calls_release(&api_request->calls);
}

void api_send_forward_auth_reply(struct api_request *api_request)
{
	const struct call *call = call_of(api_request->calls.next);
	const struct penstock_job *job = &call->job;
	if (call->reply.status) {
		fail(api_request, call->reply.status, call->reply.problem);
	} else if (job->answer.verdict == PENSTOCK_ALLOW && !job->request.polls) {
		send_admission(api_request, &job->answer);
	} else {
		struct exchange original;
		rebuild(api_request, &original);
		if (room_replies(job, &original.request) && sent_forms_matter(job, &original.request)) {
			sent_forms_look_up(call->worker, &original, on_form_looked_up, api_request,
			                   &api_request->look_up);
			return;
		}
		send_refusal(api_request, job, &original, false);
	}
	ps_calls_release(&api_request->calls);
}

/* ---- Asking the rules ---- */

/* The request's attributes point into `original`. Returns: as problem_with. */
static const char *gather(struct api_request *api_request, struct exchange *original, struct penstock_request *request)
{
	struct api_server *api = api_request->api;
	const struct attribute_plan *plan = &context_of(api_request)->settings->auth_attributes;
	const struct forwarded_request forwarded = rebuild(api_request, original);
	attributes_gather(&api->attributes, plan, original, request);
	attributes_add_other_methods(&api->attributes, plan, &original->request, request);
	request->queues = api_request->route != ROUTE_AUTH_NGINX; /* auth_request cannot relay a waiting page */
	return problem_with(&forwarded, plan);
}

static struct body_result add_claims(struct api_request *api_request, struct penstock_request *request,
                                     const struct client *client, struct jwt_wait *wait)
{
	if (!context_of(api_request)->verifier)
		return (struct body_result){ .status = 501,
			                     .problem = "A rule reads a token's claims, but there is no jwt section." };
	const struct body_result claims = jwt_verify(context_of(api_request)->verifier, &api_request->exchange.request,
	                                             client_address(client), system_unix_ns() / PENSTOCK_SECOND, wait);
	if (!claims.status)
		attributes_append(&api_request->api->attributes, claims.attributes, claims.count, request);
	return claims;
}

/* The request points into `original`. wait: NULL if it cannot wait for a token's key.
 * Returns: a status of 0 if the rules can be asked, JWT_WAITING, or why they cannot. */
static struct body_result make_request(struct api_request *api_request, struct exchange *original,
                                       struct penstock_request *request, struct jwt_wait *wait)
{
	const char *problem = gather(api_request, original, request);
	if (problem)
		return (struct body_result){ .status = 400, .problem = problem };
	const unsigned needs = penstock_request_needs(context_of(api_request)->caller, request);
	if (needs & PENSTOCK_NEEDS_BODY)
		return (struct body_result){
			.status = 501,
			.problem = "A rule reads the body of this request, which forward auth does not see."
		};
	const bool is_enforced = needs & PENSTOCK_NEEDS_JWT;
	if (is_enforced || needs & PENSTOCK_SHADOW_NEEDS_JWT) {
		const struct body_result claims =
		        add_claims(api_request, request, &original->client, is_enforced ? wait : NULL);
		if (claims.status && is_enforced)
			return claims;
	}
	return (struct body_result){ .status = api_request->api->attributes.failed ? 503 : 0,
		                     .problem = "Memory ran out." };
}

static struct call_reply refresh(struct call *call)
{
	struct exchange original;
	const struct body_result result = make_request(call->owner, &original, &call->job.request, NULL);
	if (!result.status && !ps_call_copy_attributes(call))
		return (struct call_reply){ .status = REPLY_FAILED, .problem = "Memory ran out." };
	return (struct call_reply){ .status = (enum call_status)result.status, .problem = result.problem };
}

static void decide(struct api_request *api_request)
{
	struct penstock_request request;
	struct exchange original;
	const struct body_result result = make_request(api_request, &original, &request, &api_request->jwt_wait);
	if (result.status == JWT_WAITING)
		return;
	struct call *call = result.status ? NULL : api_request_add_call(api_request);
	if (!call) {
		fail(api_request, result.status ? result.status : 503, result.problem);
		return;
	}
	call->job.request = request;
	call->holds = true;
	call->refresh = refresh;
	ps_calls_submit(&api_request->calls, &call->link);
	api_request_await(api_request);
}

static void on_jwt_keys_ready(struct jwt_wait *wait)
{
	decide(CONTAINER_OF(wait, struct api_request, jwt_wait));
}

void api_start_forward_auth(struct api_request *api_request)
{
	api_request->jwt_wait = (struct jwt_wait){ .resume = on_jwt_keys_ready };
	decide(api_request);
}
