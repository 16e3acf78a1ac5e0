#include "server/admin/admin_call.h"

#include <glib.h>

#include "rules/config/override.h"
#include "rules/engine/internal.h"

struct http_fields *admin_respond(struct admin_call *call, unsigned status)
{
	struct http_fields *fields = exchange_respond(&call->exchange, status);
	http_fields_add(fields, TEXT("Cache-Control"), TEXT("no-store"));
	http_fields_add(fields, TEXT("Content-Security-Policy"),
	                TEXT("default-src 'self'; base-uri 'none'; "
	                     "form-action 'none'; frame-ancestors 'none'"));
	http_fields_add(fields, TEXT("Cross-Origin-Resource-Policy"), TEXT("same-origin"));
	http_fields_add(fields, TEXT("X-Content-Type-Options"), TEXT("nosniff"));
	if (status == 401)
		http_fields_add(fields, TEXT("WWW-Authenticate"), TEXT("Bearer"));
	if (status == 405)
		http_fields_add(fields, TEXT("Allow"), penstock_text(call->route->method));
	return fields;
}

static void send_json(struct admin_call *call, unsigned status, json_t *value)
{
	char *text = json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(15));
	admin_respond(call, text ? status : 503);
	exchange_send(&call->exchange, status == 200 ? TEXT("application/json") : TEXT("application/problem+json"),
	              penstock_text(text ? text : ""));
	free(text);
	json_decref(value);
}

void admin_answer(struct admin_call *call, json_t *value)
{
	send_json(call, 200, value);
}

void admin_fail(struct admin_call *call, unsigned status, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	g_autofree char *message = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	g_autofree char *detail = g_utf8_make_valid(message, -1);
	const struct penstock_text title = http_status_reason(status);
	send_json(call, status,
	          json_pack("{s:s%, s:i, s:s}", "title", title.bytes, title.length, "status", (int)status, "detail",
	                    detail));
}

bool admin_unpack(struct admin_call *call, const char *format, ...)
{
	json_error_t error;
	va_list arguments;
	va_start(arguments, format);
	const bool fits = !json_vunpack_ex(call->fields, &error, JSON_STRICT, format, arguments);
	va_end(arguments);
	if (!fits)
		admin_fail(call, 400, "the body has a wrong field: %s", error.text);
	return fits;
}

const struct penstock_rule *admin_find_rule(struct admin_call *call, const char *name)
{
	const struct penstock_rules *rules = call->admin->reloader->engine->rules;
	const struct penstock_rule *rule = ps_rules_find(rules, name);
	if (rule)
		return rule;
	const char **names = g_new0(const char *, rules->count + 1);
	for (size_t i = 0; i < rules->count; i++)
		names[i] = rules->rules[i].public.name;
	size_t edits;
	g_autofree char *shortened = g_strndup(name, 100);
	const char *nearest = rules->count ? ps_nearest_name(shortened, names, &edits) : NULL;
	g_free(names);
	admin_fail(call, 404, "there is no rule named `%s`%s%s%s", shortened, nearest ? "; the nearest is `" : "",
	           nearest ? nearest : "", nearest ? "`" : "");
	return NULL;
}
