#include "server/admin/inquiry.h"

#include <glib.h>

#include "rules/engine.h"
#include "rules/state/override.h"

struct buffer *inquiry_respond(struct inquiry *inquiry, unsigned status)
{
	struct buffer *out = exchange_respond(&inquiry->exchange, status, TEXT(""));
	buffer_append(out, TEXT("Cache-Control: no-store\r\n"
	                        "Content-Security-Policy: default-src 'self'; base-uri 'none'; form-action 'none'; "
	                        "frame-ancestors 'none'\r\n"
	                        "Cross-Origin-Resource-Policy: same-origin\r\n"
	                        "X-Content-Type-Options: nosniff\r\n"));
	if (status == 401)
		buffer_append(out, TEXT("WWW-Authenticate: Bearer\r\n"));
	if (status == 405)
		http_write_field(out, TEXT("Allow"), penstock_text(inquiry->route->method));
	return out;
}

static void send_json(struct inquiry *inquiry, unsigned status, json_t *value)
{
	char *text = json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(15));
	inquiry_respond(inquiry, text ? status : 503);
	exchange_send(&inquiry->exchange, status == 200 ? TEXT("application/json") : TEXT("application/problem+json"),
	              penstock_text(text ? text : ""));
	free(text);
	json_decref(value);
}

void inquiry_answer(struct inquiry *inquiry, json_t *value)
{
	send_json(inquiry, 200, value);
}

void inquiry_fail(struct inquiry *inquiry, unsigned status, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	g_autofree char *message = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	g_autofree char *detail = g_utf8_make_valid(message, -1);
	const struct penstock_text title = http_status_reason(status);
	send_json(inquiry, status,
	          json_pack("{s:s%, s:i, s:s}", "title", title.bytes, title.length, "status", (int)status, "detail",
	                    detail));
}

bool inquiry_unpack(struct inquiry *inquiry, const char *format, ...)
{
	json_error_t error;
	va_list arguments;
	va_start(arguments, format);
	const bool fits = !json_vunpack_ex(inquiry->fields, &error, JSON_STRICT, format, arguments);
	va_end(arguments);
	if (!fits)
		inquiry_fail(inquiry, 400, "the body has a wrong field: %s", error.text);
	return fits;
}

const struct penstock_rule *inquiry_find_rule(struct inquiry *inquiry, const char *name)
{
	const struct penstock_rules *rules = inquiry->admin->regime->engine->rules;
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
	inquiry_fail(inquiry, 404, "there is no rule named `%s`%s%s%s", shortened, nearest ? "; the nearest is `" : "",
	             nearest ? nearest : "", nearest ? "`" : "");
	return NULL;
}
