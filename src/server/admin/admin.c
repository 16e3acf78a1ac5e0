#include "server/admin/admin_call.h"

#define BODY_BYTES_MAX 65536
#define BULK_BODY_BYTES_MAX (4 << 20)

extern const char dashboard_index_html[], dashboard_style_css[], dashboard_icon_svg[], dashboard_main_js[],
        dashboard_api_js[], dashboard_chart_js[], dashboard_dom_js[], dashboard_panels_js[], dashboard_sale_js[],
        dashboard_tools_js[];

static void answer_health(struct admin_call *call)
{
	struct admin *admin = call->admin;
	admin->has_health_checks = true;
	admin_send(call, admin->is_ready ? 200 : 503, "text/plain",
	           admin->is_ready ? TEXT("ok\n") : TEXT("stopping\n"));
}

static void answer_file(struct admin_call *call)
{
	admin_send(call, 200, call->route->type, penstock_text(call->route->file));
}

#define SCRIPT "text/javascript; charset=utf-8"

/* To add a call, add a row here and declare its handler in admin_call.h. */
static const struct admin_route routes[] = {
	{ "GET", "/healthz", .answer = answer_health },
	{ "GET", "/metrics", .answer = answer_metrics, .shows_stock = true },
	{ "GET", "/v1/status", .answer = answer_status, .shows_stock = true },
	{ "GET", "/v1/history", .answer = answer_history },
	{ "GET", "/v1/hot-keys/", .answer = answer_hot_keys },
	{ "POST", "/v1/key", .answer = answer_key },
	{ "POST", "/v1/reset", .answer = answer_reset },
	{ "POST", "/v1/explain", .answer = answer_explain },
	{ "POST", "/v1/reload", .answer = answer_reload },
	{ "POST", "/v1/overrides", .answer = answer_override },
	{ "DELETE", "/v1/overrides/", .answer = answer_end_of_override },
	{ "POST", "/v1/rooms", .answer = answer_room },
	{ "POST", "/v1/standing-overrides", .answer = answer_standing_change, .is_bulk = true },
	{ "GET", "/v1/standing-overrides/", .answer = answer_standing_list },
	{ "DELETE", "/v1/stale-standing-overrides/", .answer = answer_end_of_stale_standing },
	{ "POST", "/v1/restock", .answer = answer_restock, .is_bulk = true },
	{ "POST", "/v1/top-up", .answer = answer_top_up, .is_bulk = true },
	{ "POST", "/v1/load", .answer = answer_load, .is_bulk = true },
	{ "GET", "/", answer_file, dashboard_index_html, .type = "text/html; charset=utf-8" },
	{ "GET", "/style.css", answer_file, dashboard_style_css, .type = "text/css; charset=utf-8" },
	{ "GET", "/icon.svg", answer_file, dashboard_icon_svg, .type = "image/svg+xml" },
	{ "GET", "/main.js", answer_file, dashboard_main_js, .type = SCRIPT },
	{ "GET", "/api.js", answer_file, dashboard_api_js, .type = SCRIPT },
	{ "GET", "/chart.js", answer_file, dashboard_chart_js, .type = SCRIPT },
	{ "GET", "/dom.js", answer_file, dashboard_dom_js, .type = SCRIPT },
	{ "GET", "/panels.js", answer_file, dashboard_panels_js, .type = SCRIPT },
	{ "GET", "/sale.js", answer_file, dashboard_sale_js, .type = SCRIPT },
	{ "GET", "/tools.js", answer_file, dashboard_tools_js, .type = SCRIPT },
	{ 0 },
};

static const struct admin_route *find_route(struct penstock_text path, struct penstock_text *rest)
{
	for (const struct admin_route *route = routes; route->path; route++) {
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
static bool has_method(const struct admin_route *route, struct penstock_text method)
{
	if (route->answer == answer_health)
		return http_method_is_safe(method);
	return text_equal(text_equal(method, TEXT("HEAD")) ? TEXT("GET") : method, penstock_text(route->method));
}

static void on_stock_read(struct stock_reading *reading)
{
	struct admin_call *call = CONTAINER_OF(reading, struct admin_call, stock);
	call->route->answer(call);
}

static void on_body_end(struct exchange *exchange)
{
	struct admin_call *call = CONTAINER_OF(exchange, struct admin_call, exchange);
	const struct penstock_text body = call->body.length ? buffer_text(&call->body) : TEXT("{}");
	json_error_t error;
	call->fields = json_loadb(body.bytes, body.length, JSON_REJECT_DUPLICATES, &error);
	call->stock.done = on_stock_read;
	if (!call->fields)
		admin_fail(call, 400, "the body is not valid JSON: line %d, column %d", error.line, error.column);
	else if (call->route->shows_stock)
		ps_stock_read(&call->node->stock, &call->stock);
	else
		call->route->answer(call);
}

static void on_body(struct exchange *exchange, struct penstock_text data)
{
	struct admin_call *call = CONTAINER_OF(exchange, struct admin_call, exchange);
	buffer_append(&call->body, data);
	const bool is_bulk = call->route->is_bulk;
	if (call->body.length > (is_bulk ? BULK_BODY_BYTES_MAX : BODY_BYTES_MAX) || call->body.failed)
		admin_fail(call, 413, "the body is larger than %s", is_bulk ? "4 MiB" : "64 KiB");
}

static void begin_one(struct admin_call *call)
{
	struct exchange *exchange = &call->exchange;
	struct penstock_text target = exchange->request.target;
	const struct admin_route *route = call->route = find_route(text_cut(&target, '?'), &call->rest);
	call->query = target;
	if ((!route || route->answer != answer_health) && !admin_authorize(call, route && route->file))
		return;
	if (!route)
		admin_fail(call, 404, "there is nothing here; the dashboard is at /");
	else if (!has_method(route, exchange->request.method))
		admin_fail(call, 405, "use %s", route->method);
	else if (exchange_has_body(exchange))
		exchange_read_body(exchange, true);
	else
		on_body_end(exchange);
}

static void begin(void *context, struct exchange *const *exchanges, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct admin_call *call = CONTAINER_OF(exchanges[i], struct admin_call, exchange);
		call->admin = context;
		call->node = call->admin->node;
		begin_one(call);
	}
}

static void on_finish(struct exchange *exchange)
{
	struct admin_call *call = CONTAINER_OF(exchange, struct admin_call, exchange);
	penstock_finish(&call->job);
	ps_confirmation_cancel(&call->confirmation);
	stock_reading_cancel(&call->stock);
	ps_adjustment_detach(&call->adjustment);
	ps_buffer_free(&call->body);
	ps_buffer_free(&call->reply);
	json_decref(call->fields);
	call->fields = NULL;
}

void admin_open(struct admin *admin, struct node *node, struct loop *loop, const struct admin_settings *settings)
{
	static const struct http_handler handler = { .exchange_size = sizeof(struct admin_call),
		                                     .begin = begin,
		                                     .body = on_body,
		                                     .body_end = on_body_end,
		                                     .finish = on_finish };
	*admin = (struct admin){ .node = node, .settings = settings, .is_ready = true };
	http_server_init(&admin->server, loop, &settings->endpoint.listen, &handler, admin);
	ps_history_open(&admin->history, node);
	ps_stock_open(&node->stock, node);
}

int admin_open_calls(struct admin *admin)
{
	struct generation_list *generations = &admin->node->generations;
	admin->calls = (struct call_worker){ .shared = &admin->node->calls,
		                             .loop = generations->loop,
		                             .timers = &admin->timers,
		                             .store = generations->store };
	int code = ps_timer_queue_init(&admin->timers, generations->loop);
	if (code || (code = ps_call_worker_open(&admin->calls)))
		admin->calls.shared = NULL;
	return code;
}

void admin_switch(struct admin *admin, const struct admin_settings *settings, size_t *users)
{
	admin->settings = settings;
	http_server_switch(&admin->server, &settings->endpoint.listen, admin, users);
	ps_call_worker_switch(&admin->calls, node_caller(admin->node), users);
}

void admin_close(struct admin *admin)
{
	http_server_close(&admin->server);
	ps_history_close(&admin->history);
	ps_stock_close(&admin->node->stock);
	ps_adjustments_close(admin->node);
	if (admin->calls.shared)
		ps_call_worker_close(&admin->calls);
	ps_timer_queue_close(&admin->timers);
}
