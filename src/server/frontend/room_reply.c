#include "server/frontend/room_reply.h"

#include "http/problem.h"
#include "rules/config/room.h"
#include "util/arithmetic.h"

#define PLACEHOLDER_MAX sizeof("retry_after_ms}")

extern const char room_page_html[], room_refresh_html[];

static uint64_t rounded_up(int64_t duration_ns, int64_t unit_ns)
{
	return divide_up((uint64_t)duration_ns, (uint64_t)unit_ns);
}

static void append_duration(struct buffer *out, int64_t duration_ns)
{
	const uint64_t seconds = rounded_up(duration_ns, PENSTOCK_SECOND);
	const uint64_t minutes = rounded_up(duration_ns, PENSTOCK_MINUTE);
	if (seconds < 60) {
		ps_buffer_append_decimal(out, seconds);
		buffer_append(out, TEXT(" s"));
		return;
	}
	if (minutes >= 60) {
		ps_buffer_append_decimal(out, minutes / 60);
		buffer_append(out, minutes % 60 ? TEXT(" h ") : TEXT(" h"));
	}
	if (minutes % 60) {
		ps_buffer_append_decimal(out, minutes % 60);
		buffer_append(out, TEXT(" min"));
	}
}

static void append_state(struct buffer *out, const struct penstock_place *place, bool may_reload)
{
	buffer_append(out, !place->ticket[0] ? TEXT("full") : place->opens_in_ns ? TEXT("early") : TEXT("waiting"));
	if (!may_reload)
		buffer_append(out, TEXT(" unsent"));
}

/* Returns: whether the name is a placeholder's. */
static bool append_value(struct buffer *out, struct penstock_text name, const struct penstock_answer *answer,
                         bool may_reload)
{
	const struct penstock_place *place = answer->place;
	if (text_equal(name, TEXT("state")))
		append_state(out, place, may_reload);
	else if (text_equal(name, TEXT("place")) && !place->number)
		buffer_append(out, TEXT("&ndash;"));
	else if (text_equal(name, TEXT("place")))
		ps_buffer_append_decimal(out, place->number);
	else if (text_equal(name, TEXT("wait")))
		append_duration(out, place->wait_ns);
	else if (text_equal(name, TEXT("wait_seconds")))
		ps_buffer_append_decimal(out, rounded_up(place->wait_ns, PENSTOCK_SECOND));
	else if (text_equal(name, TEXT("wait_minutes")))
		ps_buffer_append_decimal(out, rounded_up(place->wait_ns, PENSTOCK_MINUTE));
	else if (text_equal(name, TEXT("retry_after")))
		ps_buffer_append_decimal(out, rounded_up(answer->retry_after_ns, PENSTOCK_SECOND));
	else if (text_equal(name, TEXT("retry_after_ms")))
		ps_buffer_append_decimal(out, rounded_up(answer->retry_after_ns, PENSTOCK_MILLISECOND));
	else
		return false;
	return true;
}

/* Any other braces, such as a style sheet's, stay as they are. */
static void fill(struct buffer *out, struct penstock_text template, const struct penstock_answer *answer,
                 bool may_reload)
{
	for (const char *open; (open = memchr(template.bytes, '{', template.length));) {
		buffer_append(out, text_between(template.bytes, open));
		template = text_from(template, (size_t)(open + 1 - template.bytes));
		const char *close = memchr(template.bytes, '}', least(template.length, PLACEHOLDER_MAX));
		if (close && append_value(out, text_between(template.bytes, close), answer, may_reload))
			template = text_from(template, (size_t)(close + 1 - template.bytes));
		else
			buffer_append(out, TEXT("{"));
	}
	buffer_append(out, template);
}

/* The page holds nothing from the request, not even its URL: it gets its visitor in by reloading itself.
 * may_reload: false for a request that only its sender may repeat, such as a POST. */
static void write_page(struct buffer *out, const struct penstock_answer *answer, bool may_reload)
{
	const struct penstock_text own = ps_rule_room(answer->rule)->page;
	fill(out, own.bytes ? own : penstock_text(room_page_html), answer, may_reload);
	if (may_reload)
		fill(out, penstock_text(room_refresh_html), answer, may_reload);
}

static bool came_by_https(const struct exchange *exchange)
{
	return exchange->client.via_trusted_proxy &&
	       text_is(http_head_get(&exchange->request, TEXT("X-Forwarded-Proto")), "https");
}

static void write_ticket(struct exchange *exchange, const struct penstock_place *place, bool uses_tls)
{
	struct http_fields *fields = exchange_fields(exchange);
	http_fields_add(fields, TEXT("Penstock-Ticket"), penstock_text(place->ticket));
	struct buffer *out = http_fields_open_value(fields);
	buffer_append(out, penstock_text(place->cookie_name));
	buffer_append(out, TEXT("="));
	buffer_append(out, penstock_text(place->ticket));
	buffer_append(out, TEXT("; Path=/; HttpOnly; SameSite=Lax; Max-Age="));
	ps_buffer_append_decimal(out, rounded_up(place->expires_in_ns, PENSTOCK_SECOND));
	buffer_append(out, uses_tls || came_by_https(exchange) ? TEXT("; Secure") : TEXT(""));
	http_fields_close_value(fields, TEXT("Set-Cookie"));
}

static void write_json(struct buffer *out, unsigned status, const struct penstock_answer *answer)
{
	const struct penstock_place *place = answer->place;
	struct json_writer json = { .out = out };
	problem_json_open(&json, "quota-exceeded", TEXT("Waiting room"), status);
	problem_json_add_policy(&json, answer->rule->name);
	ps_buffer_append_seconds(json_write_raw(&json, "retry_after"), answer->retry_after_ns);
	if (place->opens_in_ns)
		json_write_unsigned(&json, "opens_in", rounded_up(place->opens_in_ns, PENSTOCK_SECOND));
	if (place->ticket[0]) {
		if (place->number)
			json_write_unsigned(&json, "place", place->number);
		json_write_unsigned(&json, "wait", rounded_up(place->wait_ns, PENSTOCK_SECOND));
		json_write_string(&json, "ticket", place->ticket);
		json_write_string(&json, "detail",
		                  "This request was not carried out. Send it again after retry_after "
		                  "seconds, with the ticket in a Penstock-Ticket header.");
	} else {
		json_write_string(&json, "detail",
		                  "No ticket can be given just now. Keep any that you have, and send "
		                  "this request again after retry_after seconds.");
	}
	json_write_close(&json, '}');
	buffer_append(out, TEXT("\n"));
}

void room_reply(struct exchange *exchange, const struct penstock_answer *answer, bool uses_tls)
{
	struct http_fields *fields = exchange_fields(exchange);
	http_fields_add(fields, TEXT("Cache-Control"), TEXT("no-store"));
	http_fields_add_number(fields, TEXT("Retry-After"), rounded_up(answer->retry_after_ns, PENSTOCK_SECOND));
	if (answer->place->ticket[0])
		write_ticket(exchange, answer->place, uses_tls);
	struct buffer *body = exchange_scratch(exchange);
	if (http_wants_page(&exchange->request)) {
		write_page(body, answer, http_method_is_safe(exchange->request.method));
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
