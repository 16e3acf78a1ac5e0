#include "http/problem.h"
#include "server/service/api/request.h"

#define BODY_BYTES_MAX (1 << 20)
#define SMALL_BODY_BYTES 16384
#define HELD_BODY_BYTES_MAX (128 << 20) /* for each worker; small bodies are accepted even beyond it */

extern const char penstock_openapi[];

static bool is_auth(enum api_route route)
{
	return route == ROUTE_AUTH || route == ROUTE_AUTH_NGINX || route == ROUTE_AUTH_ACCEL;
}

static bool has_receipt(struct api_request *request)
{
	LIST_FOR_EACH (struct call, call, &request->calls, link)
		if (call->issued.issuer)
			return true;
	return false;
}

static void withdraw(struct api_request *request)
{
	ps_idempotency_drop(&request->look_up);
	ps_calls_withdraw(&request->calls);
	ps_calls_release(&request->calls);
}

static void abort_request(struct api_request *request)
{
	withdraw(request);
	exchange_abort(&request->exchange);
}

static void send_response(struct api_request *request)
{
	if (is_auth(request->route)) {
		api_send_forward_auth_reply(request);
		return;
	}
	api_send_json_reply(request);
	ps_calls_release(&request->calls);
}

static void on_answered(struct call *call)
{
	struct api_request *request = call->owner;
	if (--request->unanswered)
		return;
	/* A client that has left could never end its receipt. */
	if (request->exchange.progress.client_left && has_receipt(request))
		abort_request(request);
	else
		send_response(request);
}

struct call *api_request_add_call(struct api_request *request)
{
	return service_add_call(request->api->listener, &request->calls, on_answered, request);
}

void api_request_await(struct api_request *request)
{
	request->unanswered = 0;
	LIST_FOR_EACH (struct call, call, &request->calls, link)
		request->unanswered += call->stage != CALL_ANSWERED;
	if (!request->unanswered)
		send_response(request);
}

static enum api_route route_of(struct penstock_text target)
{
	static const char *const paths[] = { "/v1/check",        "/v1/refund", "/v1/settle",     "/v1/release",
		                             "/v1/report",       "/v1/auth",   "/v1/auth/nginx", "/v1/auth/accel",
		                             "/v1/openapi.yaml", "/healthz" };
	const struct penstock_text path = text_cut(&target, '?');
	enum api_route route = 0;
	while (route < ROUTE_NONE && !text_equal(path, penstock_text(paths[route])))
		route++;
	return route;
}

/* In forward auth, the Authorization field comes from the proxy's client, so it cannot carry our token. */
static bool has_token(const struct api_request *request)
{
	const struct service_endpoint *endpoint = request->api->listener->endpoint;
	const struct http_head *head = &request->exchange.request;
	return !endpoint->token.length || endpoint_admits(endpoint, http_head_get(head, TEXT("X-Penstock-Token"))) ||
	       (!is_auth(request->route) &&
	        endpoint_admits_bearer(endpoint, http_head_get(head, TEXT("Authorization"))));
}

static void fail_with_field(struct exchange *exchange, unsigned status, struct penstock_text name,
                            struct penstock_text value, const char *detail)
{
	http_fields_add(exchange_respond(exchange, status), name, value);
	exchange_send_problem(exchange, &(struct problem){ .detail = detail });
}

static void on_body_end(struct exchange *exchange)
{
	struct api_request *request = api_request_of(exchange);
	(request->route == ROUTE_CHECK ? api_start_check : api_start_completion)(request);
}

static void on_body(struct exchange *exchange, struct penstock_text data)
{
	struct api_request *request = api_request_of(exchange);
	const size_t before = request->body.length;
	buffer_append(&request->body, data);
	request->api->held_body_bytes += request->body.length - before;
	if (request->body.length > BODY_BYTES_MAX)
		exchange_fail(exchange, 413, "The body is larger than 1 MiB.");
	else if (request->body.failed ||
	         (request->body.length > SMALL_BODY_BYTES && request->api->held_body_bytes > HELD_BODY_BYTES_MAX))
		exchange_fail(exchange, 503, "Too many large requests are arriving at once.");
}

static void begin_post(struct api_request *request)
{
	struct exchange *exchange = &request->exchange;
	if (!text_equal(exchange->request.method, TEXT("POST")))
		fail_with_field(exchange, 405, TEXT("Allow"), TEXT("POST"), "Use POST.");
	else if (!request->api->listener->endpoint->token.length &&
	         http_head_find(&exchange->request, TEXT("Origin"), NULL))
		exchange_fail(exchange, 403,
		              "This API is for servers. A web page could reach it, so Origin is refused.");
	else if (exchange->request.body_length > BODY_BYTES_MAX)
		exchange_fail(exchange, 413, "The body is larger than 1 MiB.");
	else if (exchange_has_body(exchange))
		exchange_read_body(exchange, true);
	else
		exchange_fail(exchange, 400, "The request needs a JSON body.");
}

static void send_page(struct exchange *exchange, struct penstock_text type, struct penstock_text body)
{
	if (!http_method_is_safe(exchange->request.method)) {
		fail_with_field(exchange, 405, TEXT("Allow"), TEXT("GET, HEAD, OPTIONS"), "Use GET.");
		return;
	}
	exchange_respond(exchange, 200);
	exchange_send(exchange, type, body);
}

static void begin_one(struct api_request *request)
{
	struct exchange *exchange = &request->exchange;
	if (request->route == ROUTE_HEALTH)
		send_page(exchange, TEXT("text/plain"), TEXT("ok\n"));
	else if (!has_token(request))
		fail_with_field(
		        exchange, 401, TEXT("WWW-Authenticate"), TEXT("Bearer"),
		        "Send the API's token in X-Penstock-Token or, except for forward auth, as a bearer token.");
	else if (request->route == ROUTE_NONE)
		exchange_fail(exchange, 404, "There is no such call. /v1/openapi.yaml lists them.");
	else if (request->route == ROUTE_OPENAPI)
		send_page(exchange, TEXT("application/yaml"), penstock_text(penstock_openapi));
	else if (is_auth(request->route))
		api_start_forward_auth(request);
	else
		begin_post(request);
}

static void begin(void *context, struct exchange *const *exchanges, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct api_request *request = api_request_of(exchanges[i]);
		request->api = context;
		request->route = route_of(exchanges[i]->request.target);
		request->is_batch = false;
		request->problem[0] = '\0';
		list_init(&request->calls);
		begin_one(request);
	}
}

/* A client that has only finished sending looks the same as one that has left. So it still gets an answer that needs no
 * waiting, but a request that is waiting is dropped. */
static void on_hangup(struct exchange *exchange)
{
	struct api_request *request = api_request_of(exchange);
	LIST_FOR_EACH (struct call, call, &request->calls, link)
		if (ps_call_notice_hangup(call)) {
			abort_request(request);
			return;
		}
}

static void on_finish(struct exchange *exchange)
{
	struct api_request *request = api_request_of(exchange);
	withdraw(request);
	jwt_cancel(&request->jwt_wait);
	request->api->held_body_bytes -= request->body.length;
	buffer_clear(&request->body);
}

static void on_dispose(struct exchange *exchange)
{
	ps_buffer_free(&api_request_of(exchange)->body);
}

void api_open(struct api_server *api, const struct service_listener *listener)
{
	static const struct http_handler handler = {
		.exchange_size = sizeof(struct api_request),
		.begin = begin,
		.body = on_body,
		.body_end = on_body_end,
		.hangup = on_hangup,
		.finish = on_finish,
		.dispose = on_dispose,
	};
	*api = (struct api_server){ .listener = listener };
	http_server_init(&api->server, listener->worker->loop, &listener->endpoint->listen, &handler, api);
}

void api_close(struct api_server *api)
{
	http_server_close(&api->server);
	ps_buffer_free(&api->attributes);
}
