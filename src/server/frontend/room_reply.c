#include "server/frontend/room_reply.h"

#include "http/problem.h"
#include "server/frontend/room_page.h"
#include "util/arithmetic.h"

static void append_seconds(struct buffer *out, struct penstock_text label, int64_t duration_ns)
{
	buffer_append(out, label);
	ps_buffer_append_decimal(out, divide_up((uint64_t)duration_ns, PENSTOCK_SECOND));
}

static bool came_by_https(const struct exchange *exchange)
{
	const struct http_field *scheme = http_head_find(&exchange->request, TEXT("X-Forwarded-Proto"), NULL);
	return exchange->client.via_trusted_proxy && scheme && text_equal_any_case(scheme->value, TEXT("https"));
}

static void write_ticket(struct exchange *exchange, const struct penstock_place *place, bool uses_tls)
{
	struct http_fields *fields = exchange_fields(exchange);
	http_fields_add(fields, TEXT("Penstock-Ticket"), penstock_text(place->ticket));
	struct buffer *out = http_fields_open_value(fields);
	buffer_append(out, penstock_text(place->cookie_name));
	buffer_append(out, TEXT("="));
	buffer_append(out, penstock_text(place->ticket));
	append_seconds(out, TEXT("; Path=/; HttpOnly; SameSite=Lax; Max-Age="), place->expires_in_ns);
	buffer_append(out, uses_tls || came_by_https(exchange) ? TEXT("; Secure") : TEXT(""));
	http_fields_close_value(fields, TEXT("Set-Cookie"));
}

static void write_json(struct buffer *out, unsigned status, const struct penstock_answer *answer)
{
	const struct penstock_place *place = answer->place;
	buffer_append(out, TEXT("{\"type\":\"https://iana.org/assignments/http-problem-types#quota-exceeded\","
	                        "\"title\":\"Waiting room\",\"status\":"));
	ps_buffer_append_decimal(out, status);
	buffer_append(out, TEXT(",\"violated-policies\":[\""));
	buffer_append(out, penstock_text(answer->rule->name));
	buffer_append(out, TEXT("\"],\"retry_after\":"));
	ps_buffer_append_seconds(out, answer->retry_after_ns);
	if (place->opens_in_ns)
		append_seconds(out, TEXT(",\"opens_in\":"), place->opens_in_ns);
	if (!place->ticket[0]) {
		buffer_append(out,
		              TEXT(",\"detail\":\"No ticket can be given just now. Keep any that you have, and send "
		                   "this request again after retry_after seconds.\"}\n"));
		return;
	}
	if (place->number) {
		buffer_append(out, TEXT(",\"place\":"));
		ps_buffer_append_decimal(out, place->number);
	}
	append_seconds(out, TEXT(",\"wait\":"), place->wait_ns);
	buffer_append(out, TEXT(",\"ticket\":\""));
	buffer_append(out, penstock_text(place->ticket));
	buffer_append(out, TEXT("\",\"detail\":\"This request was not carried out. Send it again after retry_after "
	                        "seconds, with the ticket in a Penstock-Ticket header.\"}\n"));
}

void room_reply(struct exchange *exchange, const struct penstock_answer *answer, bool uses_tls)
{
	struct http_fields *fields = exchange_fields(exchange);
	http_fields_add(fields, TEXT("Cache-Control"), TEXT("no-store"));
	http_fields_add_number(fields, TEXT("Retry-After"),
	                       divide_up((uint64_t)answer->retry_after_ns, PENSTOCK_SECOND));
	if (answer->place->ticket[0])
		write_ticket(exchange, answer->place, uses_tls);
	struct buffer *body = exchange_scratch(exchange);
	if (http_wants_page(&exchange->request)) {
		room_page_write(body, answer, http_method_is_safe(exchange->request.method));
		exchange_send_buffer(exchange, TEXT("text/html; charset=utf-8"), body);
	} else {
		write_json(body, exchange->progress.status, answer);
		exchange_send_buffer(exchange, TEXT("application/problem+json"), body);
	}
}

bool room_is_ping(const struct http_head *request)
{
	return text_equal(request->method, TEXT("OPTIONS")) && http_head_find(request, TEXT("Penstock-Ping"), NULL);
}
