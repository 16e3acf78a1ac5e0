#include "server/api/forwarded.h"

static void note(struct forwarded_value *value, struct span text, bool (*same)(struct span, struct span))
{
	if (value->text.at)
		value->is_disputed |= !same(value->text, text);
	else
		value->text = text;
}

static struct span without_port(struct span host)
{
	const char *colon = memrchr(host.at, ':', host.length);
	return colon && host.at[host.length - 1] != ']' ? span_between(host.at, colon) : host;
}

static bool same_host(struct span first, struct span second)
{
	return span_equals_caseless(without_port(first), without_port(second));
}

/* The host is the client's own text and may hold a ? or a #, so only a slash ends it. */
static void note_url(struct forwarded_request *request, struct span url)
{
	const char *end = url.at + url.length, *scheme_end = memmem(url.at, url.length, "://", 3);
	if (!scheme_end || *url.at == '/') {
		note(&request->target, url, span_equals);
		return;
	}
	const char *host = scheme_end + 3, *slash = memchr(host, '/', (size_t)(end - host));
	note(&request->host, span_between(host, slash ? slash : end), same_host);
	note(&request->target, slash ? span_between(slash, end) : SPAN("/"), span_equals);
}

struct forwarded_request forwarded_request_read(const struct http_head *head)
{
	struct forwarded_request request = { 0 };
	for (const struct http_field *field = head->fields; field < head->fields + head->field_count; field++) {
		if (span_equals_caseless(field->name, SPAN("X-Forwarded-Method")) ||
		    span_equals_caseless(field->name, SPAN("X-Original-Method")))
			note(&request.method, field->value, span_equals);
		else if (span_equals_caseless(field->name, SPAN("X-Forwarded-Uri")) ||
		         span_equals_caseless(field->name, SPAN("X-Original-URI")))
			note(&request.target, field->value, span_equals);
		else if (span_equals_caseless(field->name, SPAN("X-Forwarded-Host")))
			note(&request.host, field->value, same_host);
		else if (span_equals_caseless(field->name, SPAN("X-Original-URL")))
			note_url(&request, field->value);
	}
	return request;
}
