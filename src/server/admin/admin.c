#include "server/admin/inquiry.h"

#define BODY_BYTES_MAX 65536

extern const char dashboard_index_html[], dashboard_style_css[], dashboard_icon_svg[], dashboard_main_js[],
        dashboard_api_js[], dashboard_chart_js[], dashboard_dom_js[], dashboard_panels_js[], dashboard_tools_js[];

static void answer_health(struct inquiry *inquiry)
{
	struct admin *admin = inquiry->admin;
	admin->is_watched = true;
	inquiry_respond(inquiry, admin->is_ready ? 200 : 503);
	exchange_send(&inquiry->exchange, TEXT("text/plain"), admin->is_ready ? TEXT("ok\n") : TEXT("stopping\n"));
}

static void answer_file(struct inquiry *inquiry)
{
	inquiry_respond(inquiry, 200);
	exchange_send(&inquiry->exchange, penstock_text(inquiry->route->type), penstock_text(inquiry->route->file));
}

#define SCRIPT "text/javascript; charset=utf-8"

static const struct route routes[] = {
	{ "GET", "/healthz", .answer = answer_health },
	{ "GET", "/metrics", .answer = answer_metrics },
	{ "GET", "/v1/status", .answer = answer_status },
	{ "GET", "/v1/history", .answer = answer_history },
	{ "GET", "/v1/hot-keys/", .answer = answer_hot_keys },
	{ "POST", "/v1/key", .answer = answer_key },
	{ "POST", "/v1/reset", .answer = answer_reset },
	{ "POST", "/v1/explain", .answer = answer_explain },
	{ "POST", "/v1/reload", .answer = answer_reload },
	{ "POST", "/v1/overrides", .answer = answer_override },
	{ "DELETE", "/v1/overrides/", .answer = answer_end_of_override },
	{ "GET", "/", answer_file, dashboard_index_html, "text/html; charset=utf-8" },
	{ "GET", "/style.css", answer_file, dashboard_style_css, "text/css; charset=utf-8" },
	{ "GET", "/icon.svg", answer_file, dashboard_icon_svg, "image/svg+xml" },
	{ "GET", "/main.js", answer_file, dashboard_main_js, SCRIPT },
	{ "GET", "/api.js", answer_file, dashboard_api_js, SCRIPT },
	{ "GET", "/chart.js", answer_file, dashboard_chart_js, SCRIPT },
	{ "GET", "/dom.js", answer_file, dashboard_dom_js, SCRIPT },
	{ "GET", "/panels.js", answer_file, dashboard_panels_js, SCRIPT },
	{ "GET", "/tools.js", answer_file, dashboard_tools_js, SCRIPT },
	{ 0 },
};

static const struct route *find_route(struct penstock_text path, struct penstock_text *rest)
{
	for (const struct route *route = routes; route->path; route++) {
		const struct penstock_text own = penstock_text(route->path);
		const bool takes_rest = !route->file && own.bytes[own.length - 1] == '/';
		if (takes_rest ? text_starts_any_case(path, own) : text_equal(path, own)) {
			*rest = text_from(path, own.length);
			return route;
		}
	}
	return NULL;
}

/* Some load balancers check health by OPTIONS. */
static bool has_method(const struct route *route, struct penstock_text method)
{
	if (route->answer == answer_health)
		return http_method_is_safe(method);
	return text_equal(text_equal(method, TEXT("HEAD")) ? TEXT("GET") : method, penstock_text(route->method));
}

static void on_body_end(struct exchange *exchange)
{
	struct inquiry *inquiry = CONTAINER_OF(exchange, struct inquiry, exchange);
	const struct penstock_text body = inquiry->body.length ? buffer_text(&inquiry->body) : TEXT("{}");
	json_error_t error;
	inquiry->fields = json_loadb(body.bytes, body.length, JSON_REJECT_DUPLICATES, &error);
	if (inquiry->fields)
		inquiry->route->answer(inquiry);
	else
		inquiry_fail(inquiry, 400, "the body is not valid JSON: line %d, column %d", error.line, error.column);
}

static void on_body(struct exchange *exchange, struct penstock_text data)
{
	struct inquiry *inquiry = CONTAINER_OF(exchange, struct inquiry, exchange);
	buffer_append(&inquiry->body, data);
	if (inquiry->body.length > BODY_BYTES_MAX || inquiry->body.failed)
		inquiry_fail(inquiry, 413, "the body is larger than 64 KiB");
}

static void begin_one(struct inquiry *inquiry)
{
	struct exchange *exchange = &inquiry->exchange;
	struct penstock_text target = exchange->request.target;
	const struct route *route = inquiry->route = find_route(text_cut(&target, '?'), &inquiry->rest);
	if ((!route || route->answer != answer_health) && !inquiry_is_let_in(inquiry, route && route->file))
		return;
	if (!route)
		inquiry_fail(inquiry, 404, "there is nothing here; the dashboard is at /");
	else if (!has_method(route, exchange->request.method))
		inquiry_fail(inquiry, 405, "use %s", route->method);
	else if (exchange_has_body(exchange))
		exchange_read_body(exchange, true);
	else
		on_body_end(exchange);
}

static void begin(void *context, struct exchange *const *exchanges, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct inquiry *inquiry = CONTAINER_OF(exchanges[i], struct inquiry, exchange);
		inquiry->admin = context;
		begin_one(inquiry);
	}
}

static void on_finish(struct exchange *exchange)
{
	struct inquiry *inquiry = CONTAINER_OF(exchange, struct inquiry, exchange);
	penstock_finish(&inquiry->job);
	ps_buffer_free(&inquiry->body);
	json_decref(inquiry->fields);
	inquiry->fields = NULL;
}

void admin_open(struct admin *admin, struct regime *regime, struct steward *steward)
{
	static const struct http_handler handler = { .exchange_size = sizeof(struct inquiry),
		                                     .begin = begin,
		                                     .body = on_body,
		                                     .body_end = on_body_end,
		                                     .finish = on_finish };
	*admin = (struct admin){ .regime = regime, .steward = steward, .is_ready = true };
	http_server_init(&admin->server, regime->roster.loop, &regime->edition->settings.admin.door.listen, &handler,
	                 admin);
	history_open(&admin->history, regime);
}

void admin_follow_regime(struct admin *admin)
{
	const struct regime *regime = admin->regime;
	http_server_switch(&admin->server, &regime->edition->settings.admin.door.listen, admin,
	                   &regime->roster.current->users);
}

void admin_close(struct admin *admin)
{
	http_server_close(&admin->server);
	history_close(&admin->history);
}
