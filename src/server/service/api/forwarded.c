#include "server/service/api/forwarded.h"

static void note(struct forwarded_value *value, struct penstock_text text,
                 bool (*same)(struct penstock_text, struct penstock_text))
{
	if (value->text.bytes)
		value->has_conflict |= !same(value->text, text);
	else
		value->text = text;
}

static struct penstock_text without_port(struct penstock_text host)
{
	const char *colon = memrchr(host.bytes, ':', host.length);
	return colon && host.bytes[host.length - 1] != ']' ? text_between(host.bytes, colon) : host;
}

static bool same_host(struct penstock_text first, struct penstock_text second)
{
	return text_equal_any_case(without_port(first), without_port(second));
}

/* The host is the client's own text and may hold a ? or a #, so only a slash ends it. */
static void note_url(struct forwarded_request *request, struct penstock_text url)
{
	const char *end = url.bytes + url.length, *scheme_end = memmem(url.bytes, url.length, "://", 3);
	if (!scheme_end || *url.bytes == '/') {
		note(&request->target, url, text_equal);
		return;
	}
	const char *host = scheme_end + 3, *slash = memchr(host, '/', (size_t)(end - host));
	note(&request->host, text_between(host, slash ? slash : end), same_host);
	note(&request->target, slash ? text_between(slash, end) : TEXT("/"), text_equal);
}

struct forwarded_request forwarded_request_read(const struct http_head *head)
{
	struct forwarded_request request = { 0 };
	for (const struct http_field *field = head->fields; field < head->fields + head->field_count; field++) {
		if (text_equal_any_case(field->name, TEXT("X-Forwarded-Method")) ||
		    text_equal_any_case(field->name, TEXT("X-Original-Method")))
			note(&request.method, field->value, text_equal);
		else if (text_equal_any_case(field->name, TEXT("X-Forwarded-Uri")) ||
		         text_equal_any_case(field->name, TEXT("X-Original-URI")))
			note(&request.target, field->value, text_equal);
		else if (text_equal_any_case(field->name, TEXT("X-Forwarded-Host")))
			note(&request.host, field->value, same_host);
		else if (text_equal_any_case(field->name, TEXT("X-Original-URL")))
			note_url(&request, field->value);
	}
	return request;
}
