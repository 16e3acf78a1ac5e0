#include "server/service/api/forwarded.h"

#include "rules/value/uri.h"

/* The first value is kept. A later one that differs is a conflict. */
static void add_value(struct forwarded_value *value, struct penstock_text text,
                      bool (*same)(struct penstock_text, struct penstock_text))
{
	if (value->text.bytes)
		value->has_conflict |= !same(value->text, text);
	else
		value->text = text;
}

static bool same_host(struct penstock_text first, struct penstock_text second)
{
	return text_equal_any_case(ps_host_name(first), ps_host_name(second));
}

/* The host is the client's own text and may hold a ? or a #, so only a slash ends it. */
static void add_url(struct forwarded_request *request, struct penstock_text url)
{
	const char *end = url.bytes + url.length, *scheme_end = memmem(url.bytes, url.length, "://", 3);
	if (!scheme_end || *url.bytes == '/') {
		add_value(&request->target, url, text_equal);
		return;
	}
	const char *host = scheme_end + 3, *slash = memchr(host, '/', (size_t)(end - host));
	add_value(&request->host, text_between(host, slash ? slash : end), same_host);
	add_value(&request->target, slash ? text_between(slash, end) : TEXT("/"), text_equal);
}

struct forwarded_request forwarded_request_read(const struct http_head *head)
{
	struct forwarded_request request = { 0 };
	for (const struct http_field *field = head->fields; field < head->fields + head->field_count; field++) {
		if (text_equal_any_case(field->name, TEXT("X-Forwarded-Method")) ||
		    text_equal_any_case(field->name, TEXT("X-Original-Method")))
			add_value(&request.method, field->value, text_equal);
		else if (text_equal_any_case(field->name, TEXT("X-Forwarded-Uri")) ||
		         text_equal_any_case(field->name, TEXT("X-Original-URI")))
			add_value(&request.target, field->value, text_equal);
		else if (text_equal_any_case(field->name, TEXT("X-Forwarded-Host")))
			add_value(&request.host, field->value, same_host);
		else if (text_equal_any_case(field->name, TEXT("X-Original-URL")))
			add_url(&request, field->value);
	}
	return request;
}
