#include "server/api/inquiry.h"
#include "server/http/problem.h"

#define BODY_BYTES_MAX (1 << 20)
#define SMALL_BODY_BYTES 16384
#define HELD_BODY_BYTES_MAX (128 << 20) /* for each worker; small bodies get in even beyond it */

extern const char penstock_openapi[];

static bool is_auth(enum route route)
{
	return route == ROUTE_AUTH || route == ROUTE_AUTH_NGINX;
}

static bool would_strand_a_receipt(struct inquiry *inquiry)
{
	for (struct link *link = inquiry->calls.next; link != &inquiry->calls; link = link->next)
		if (call_of(link)->issued.nonce)
			return true;
	return false;
}

static void withdraw(struct inquiry *inquiry)
{
	for (struct link *link = inquiry->calls.previous; link != &inquiry->calls; link = link->previous)
		call_withdraw(call_of(link));
	calls_release(&inquiry->calls);
}

static void give_up(struct inquiry *inquiry)
{
	withdraw(inquiry);
	exchange_abort(&inquiry->exchange);
}

static void send_response(struct inquiry *inquiry)
{
	(is_auth(inquiry->route) ? auth_reply_send : json_reply_send)(inquiry);
	calls_release(&inquiry->calls);
}

static void on_answered(struct call *call)
{
	struct inquiry *inquiry = call->owner;
	if (--inquiry->unanswered)
		return;
	if (inquiry->exchange.progress.client_left && would_strand_a_receipt(inquiry))
		give_up(inquiry);
	else
		send_response(inquiry);
}

struct call *inquiry_add_call(struct inquiry *inquiry)
{
	struct call *call = call_new(inquiry->api->desk, DOOR_API, on_answered, inquiry);
	if (call)
		list_append(&inquiry->calls, &call->link);
	return call;
}

void inquiry_await(struct inquiry *inquiry)
{
	inquiry->unanswered = 0;
	for (struct link *link = inquiry->calls.next; link != &inquiry->calls; link = link->next)
		inquiry->unanswered += call_of(link)->stage != CALL_ANSWERED;
	if (!inquiry->unanswered)
		send_response(inquiry);
}

static enum route route_of(struct penstock_text target)
{
	static const char *const paths[] = { "/v1/check",      "/v1/refund",       "/v1/settle",
		                             "/v1/release",    "/v1/report",       "/v1/auth",
		                             "/v1/auth/nginx", "/v1/openapi.yaml", "/healthz" };
	const struct penstock_text path = text_cut(&target, '?');
	enum route route = 0;
	while (route < ROUTE_NONE && !text_equal(path, penstock_text(paths[route])))
		route++;
	return route;
}

/* In forward auth, Authorization is the client's. */
static bool has_token(const struct inquiry *inquiry)
{
	const struct door *door = inquiry->api->door;
	const struct http_head *head = &inquiry->exchange.request;
	if (!door->token.length)
		return true;
	const struct http_field *own = http_head_find(head, TEXT("X-Penstock-Token"), NULL);
	const struct http_field *usual =
	        is_auth(inquiry->route) ? NULL : http_head_find(head, TEXT("Authorization"), NULL);
	return (own && door_admits(door, own->value)) || (usual && door_admits_bearer(door, usual->value));
}

static void fail_with_field(struct exchange *exchange, unsigned status, struct penstock_text field, const char *detail)
{
	buffer_append(exchange_respond(exchange, status, TEXT("")), field);
	exchange_send_problem(exchange, &(struct problem){ .detail = detail });
}

static void on_body_end(struct exchange *exchange)
{
	struct inquiry *inquiry = inquiry_of(exchange);
	(inquiry->route == ROUTE_CHECK ? check_start : ending_start)(inquiry);
}

static void on_body(struct exchange *exchange, struct penstock_text data)
{
	struct inquiry *inquiry = inquiry_of(exchange);
	const size_t before = inquiry->body.length;
	buffer_append(&inquiry->body, data);
	inquiry->api->held_body_bytes += inquiry->body.length - before;
	if (inquiry->body.length > BODY_BYTES_MAX)
		exchange_fail(exchange, 413, "The body is larger than 1 MiB.");
	else if (inquiry->body.failed ||
	         (inquiry->body.length > SMALL_BODY_BYTES && inquiry->api->held_body_bytes > HELD_BODY_BYTES_MAX))
		exchange_fail(exchange, 503, "Too many large requests are arriving at once.");
}

static void begin_post(struct inquiry *inquiry)
{
	struct exchange *exchange = &inquiry->exchange;
	if (!text_equal(exchange->request.method, TEXT("POST")))
		fail_with_field(exchange, 405, TEXT("Allow: POST\r\n"), "Use POST.");
	else if (!inquiry->api->door->token.length && http_head_find(&exchange->request, TEXT("Origin"), NULL))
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
		fail_with_field(exchange, 405, TEXT("Allow: GET, HEAD, OPTIONS\r\n"), "Use GET.");
		return;
	}
	exchange_respond(exchange, 200, TEXT(""));
	exchange_send(exchange, type, body);
}

static void begin_one(struct inquiry *inquiry)
{
	struct exchange *exchange = &inquiry->exchange;
	if (inquiry->route == ROUTE_HEALTH)
		send_page(exchange, TEXT("text/plain"), TEXT("ok\n"));
	else if (!has_token(inquiry))
		fail_with_field(
		        exchange, 401, TEXT("WWW-Authenticate: Bearer\r\n"),
		        "Send the API's token in X-Penstock-Token or, except for forward auth, as a bearer token.");
	else if (inquiry->route == ROUTE_NONE)
		exchange_fail(exchange, 404, "There is no such call. /v1/openapi.yaml lists them.");
	else if (inquiry->route == ROUTE_OPENAPI)
		send_page(exchange, TEXT("application/yaml"), penstock_text(penstock_openapi));
	else if (is_auth(inquiry->route))
		auth_start(inquiry);
	else
		begin_post(inquiry);
}

static void begin(void *context, struct exchange *const *exchanges, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct inquiry *inquiry = inquiry_of(exchanges[i]);
		inquiry->api = context;
		inquiry->route = route_of(exchanges[i]->request.target);
		inquiry->is_batch = false;
		inquiry->problem[0] = '\0';
		list_init(&inquiry->calls);
		begin_one(inquiry);
	}
}

/* A client that has only finished sending looks the same as one that left, so it still gets a prompt answer. */
static void on_hangup(struct exchange *exchange)
{
	struct inquiry *inquiry = inquiry_of(exchange);
	for (struct link *link = inquiry->calls.next; link != &inquiry->calls; link = link->next)
		if (call_notice_hangup(call_of(link))) {
			give_up(inquiry);
			return;
		}
}

static void on_finish(struct exchange *exchange)
{
	struct inquiry *inquiry = inquiry_of(exchange);
	withdraw(inquiry);
	jwt_cancel(&inquiry->jwt_wait);
	inquiry->api->held_body_bytes -= inquiry->body.length;
	buffer_clear(&inquiry->body);
}

static void on_dispose(struct exchange *exchange)
{
	ps_buffer_free(&inquiry_of(exchange)->body);
}

void api_open(struct api *api, struct desk *desk, const struct door *door)
{
	static const struct http_handler handler = {
		.exchange_size = sizeof(struct inquiry),
		.begin = begin,
		.body = on_body,
		.body_end = on_body_end,
		.hangup = on_hangup,
		.finish = on_finish,
		.dispose = on_dispose,
	};
	*api = (struct api){ .desk = desk, .door = door };
	http_server_init(&api->server, desk->loop, &api->door->listen, &handler, api);
}

void api_close(struct api *api)
{
	http_server_close(&api->server);
	ps_buffer_free(&api->attributes);
	ps_buffer_free(&api->scratch);
}
