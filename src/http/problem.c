#include "http/problem.h"

#include "http/html.h"

void problem_json_open(struct json_writer *json, const char *type, struct penstock_text title, unsigned status)
{
	json_write_open(json, NULL, '{');
	if (type) {
		buffer_append(json_write_raw(json, "type"), TEXT("\"https://iana.org/assignments/http-problem-types#"));
		buffer_append(json->out, penstock_text(type));
		buffer_append(json->out, TEXT("\""));
	}
	json_write_text(json, "title", title);
	json_write_unsigned(json, "status", status);
}

void problem_json_add_policy(struct json_writer *json, const char *policy)
{
	json_write_open(json, "violated-policies", '[');
	json_write_string(json, NULL, policy);
	json_write_close(json, ']');
}

static void append_json(struct buffer *out, unsigned status, const struct problem *problem)
{
	struct json_writer json = { .out = out };
	problem_json_open(&json, problem->type, http_status_reason(status), status);
	json_write_string(&json, "detail", problem->detail);
	if (problem->policy)
		problem_json_add_policy(&json, problem->policy);
	json_write_close(&json, '}');
	buffer_append(out, TEXT("\n"));
}

static void append_page(struct buffer *out, unsigned status, const struct problem *problem)
{
	buffer_append(out, TEXT("<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">"
	                        "<meta name=\"viewport\" content=\"width=device-width\">"
	                        "<meta name=\"color-scheme\" content=\"light dark\"><title>"));
	buffer_append(out, http_status_reason(status));
	buffer_append(out, TEXT("</title>\n<body style=\"font:1.1rem/1.5 system-ui,sans-serif;max-width:32rem;"
	                        "margin:20vh auto;padding:0 1rem\"><h1>"));
	buffer_append(out, http_status_reason(status));
	buffer_append(out, TEXT("</h1><p>"));
	html_append_text(out, penstock_text(problem->detail));
	buffer_append(out, TEXT("</p></body></html>\n"));
}

/* Browsers put HTML first in Accept when they navigate. So does Java's default, but it names image/gif next, and no
 * browser does. */
bool http_wants_page(const struct http_head *request)
{
	const struct penstock_text accepted = http_head_value(request, FIELD_ACCEPT);
	return text_starts_any_case(accepted, TEXT("text/html")) &&
	       !text_starts_any_case(accepted, TEXT("text/html, image/gif"));
}

void problem_write(struct http_fields *fields, struct buffer *body, unsigned status, const struct problem *problem,
                   bool is_page)
{
	if (is_page) {
		http_fields_add(fields, TEXT("Content-Type"), TEXT("text/html; charset=utf-8"));
		append_page(body, status, problem);
	} else {
		http_fields_add(fields, TEXT("Content-Type"), TEXT("application/problem+json"));
		append_json(body, status, problem);
	}
}

void exchange_send_problem(struct exchange *exchange, const struct problem *problem)
{
	struct buffer *body = exchange_scratch(exchange);
	problem_write(exchange_fields(exchange), body, exchange->progress.status, problem,
	              http_wants_page(&exchange->request));
	exchange_send_buffer(exchange, TEXT(""), body);
}

void exchange_fail(struct exchange *exchange, unsigned status, const char *detail)
{
	exchange_respond(exchange, status);
	exchange_send_problem(exchange, &(struct problem){ .detail = detail });
}
