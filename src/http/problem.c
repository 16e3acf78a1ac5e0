#include "http/problem.h"

#define FIXED_BYTES_MAX 512 /* the most that a body takes besides its detail, type and policy */

/* Replaces each byte that is not safe both in a JSON string and in HTML text, so the length stays the same. */
static inline char *put_detail(char *at, const struct problem *problem)
{
	if (!problem->detail) {
		at = put_decimal(put_text(at, TEXT("Please try again in ")), problem->retry_after_s);
		return problem->retry_after_s == 1 ? put_text(at, TEXT(" second.")) : put_text(at, TEXT(" seconds."));
	}
	for (const char *letter = problem->detail; *letter; letter++) {
		const bool is_plain = *letter >= ' ' && *letter <= '~' && *letter != '\\' && *letter != '<' &&
		                      *letter != '>' && *letter != '&';
		*at++ = (char)(*letter == '"' ? '\'' : is_plain ? *letter : '?');
	}
	return at;
}

static char *put_json(char *at, unsigned status, const struct problem *problem)
{
	*at++ = '{';
	if (problem->type.length) {
		at = put_text(at, TEXT("\"type\":\"https://iana.org/assignments/http-problem-types#"));
		at = put_text(put_text(at, problem->type), TEXT("\","));
	}
	at = put_text(put_text(at, TEXT("\"title\":\"")), http_status_reason(status));
	at = put_status(put_text(at, TEXT("\",\"status\":")), status);
	at = put_detail(put_text(at, TEXT(",\"detail\":\"")), problem);
	if (!problem->policy.length)
		return put_text(at, TEXT("\"}\n"));
	at = put_text(put_text(at, TEXT("\",\"violated-policies\":[\"")), problem->policy);
	return put_text(at, TEXT("\"]}\n"));
}

static char *put_page(char *at, unsigned status, const struct problem *problem)
{
	at = put_text(at, TEXT("<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">"
	                       "<meta name=\"viewport\" content=\"width=device-width\">"
	                       "<meta name=\"color-scheme\" content=\"light dark\"><title>"));
	at = put_text(at, http_status_reason(status));
	at = put_text(at, TEXT("</title>\n<body style=\"font:1.1rem/1.5 system-ui,sans-serif;max-width:32rem;"
	                       "margin:20vh auto;padding:0 1rem\"><h1>"));
	at = put_text(put_text(at, http_status_reason(status)), TEXT("</h1><p>"));
	return put_text(put_detail(at, problem), TEXT("</p></body></html>\n"));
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
	const size_t detail_length = problem->detail ? strlen(problem->detail) : 0;
	char *at = buffer_open(body, FIXED_BYTES_MAX + detail_length + problem->type.length + problem->policy.length);
	if (!at) {
		fields->values.failed = true;
	} else if (is_page) {
		buffer_close(body, put_page(at, status, problem));
		http_fields_add(fields, TEXT("Content-Type"), TEXT("text/html; charset=utf-8"));
	} else {
		buffer_close(body, put_json(at, status, problem));
		http_fields_add(fields, TEXT("Content-Type"), TEXT("application/problem+json"));
	}
}

void exchange_send_problem(struct exchange *exchange, const struct problem *problem)
{
	struct buffer *body = exchange_scratch(exchange);
	problem_write(exchange_fields(exchange), body, exchange->progress.status, problem,
	              http_wants_page(&exchange->request));
	exchange_send(exchange, TEXT(""), buffer_text(body));
}

void exchange_fail(struct exchange *exchange, unsigned status, const char *detail)
{
	exchange_respond(exchange, status);
	exchange_send_problem(exchange, &(struct problem){ .detail = detail });
}
