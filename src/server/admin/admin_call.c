#include "server/admin/admin_call.h"

#include "util/percent.h"

void admin_send(struct admin_call *call, unsigned status, const char *type, struct penstock_text body)
{
	struct http_fields *fields = exchange_respond(&call->exchange, status);
	http_fields_add(fields, TEXT("Cache-Control"), TEXT("no-store"));
	http_fields_add(fields, TEXT("Content-Security-Policy"),
	                TEXT("default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"));
	http_fields_add(fields, TEXT("Cross-Origin-Resource-Policy"), TEXT("same-origin"));
	http_fields_add(fields, TEXT("X-Content-Type-Options"), TEXT("nosniff"));
	if (status == 401)
		http_fields_add(fields, TEXT("WWW-Authenticate"), TEXT("Bearer"));
	if (status == 405)
		http_fields_add(fields, TEXT("Allow"), penstock_text(call->route->method));
	exchange_send(&call->exchange, penstock_text(type), body);
}

void admin_send_reply(struct admin_call *call, unsigned status, const char *type)
{
	admin_send(call, call->reply.failed ? 503 : status, type,
	           call->reply.failed ? TEXT("") : buffer_text(&call->reply));
}

struct json_writer *admin_begin_json(struct admin_call *call)
{
	buffer_rewind(&call->reply);
	call->json = (struct json_writer){ .out = &call->reply };
	json_write_open(&call->json, NULL, '{');
	return &call->json;
}

void admin_end_json(struct admin_call *call)
{
	json_write_close(&call->json, '}');
	admin_send_reply(call, 200, "application/json");
}

static void on_confirmed(struct confirmation *confirmation)
{
	struct admin_call *call = CONTAINER_OF(confirmation, struct admin_call, confirmation);
	ps_confirmation_write(confirmation, &call->json);
	admin_end_json(call);
}

void admin_end_change(struct admin_call *call, const char *subject, bool is_standing)
{
	call->confirmation = (struct confirmation){ .done = on_confirmed, .is_standing = is_standing };
	snprintf(call->confirmation.subject, sizeof(call->confirmation.subject), "%s", subject);
	ps_confirmation_start(&call->confirmation, call->node);
}

struct json_writer *admin_begin_problem(struct admin_call *call, unsigned status, const char *detail)
{
	struct json_writer *json = admin_begin_json(call);
	json_write_text(json, "title", http_status_reason(status));
	json_write_unsigned(json, "status", status);
	json_write_string(json, "detail", detail);
	return json;
}

void admin_end_problem(struct admin_call *call, unsigned status)
{
	json_write_close(&call->json, '}');
	admin_send_reply(call, status, "application/problem+json");
}

void admin_fail(struct admin_call *call, unsigned status, const char *format, ...)
{
	char detail[2 * sizeof(struct penstock_error)];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(detail, sizeof(detail), format, arguments);
	va_end(arguments);
	admin_begin_problem(call, status, detail);
	admin_end_problem(call, status);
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
	struct penstock_error error;
	const struct penstock_rule *rule = ps_node_find_rule(call->node, name, &error);
	if (!rule)
		admin_fail(call, 404, "%s", error.message);
	return rule;
}

void admin_name_in_path(const struct admin_call *call, char name[PATH_NAME_SIZE])
{
	const size_t length =
	        percent_decode(text_head(call->rest, least(call->rest.length, PATH_NAME_SIZE - 1)), false, name);
	name[percent_is_valid(call->rest) && !memchr(name, '\0', length) ? length : 0] = '\0';
}

struct key_values admin_read_key(const json_t *key)
{
	if (json_is_string(key))
		return (struct key_values){ true, 1, { json_string_value(key) } };
	return ps_key_values_from_json(json_is_null(key) || (json_is_array(key) && !json_array_size(key)) ? NULL : key);
}
