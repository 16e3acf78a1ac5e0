#include "server/http/head.h"

#include <ctype.h>

void http_head_clear(struct http_head *head)
{
	buffer_clear(&head->text);
	buffer_clear(&head->field_memory);
	buffer_clear(&head->trailers);
	*head = (struct http_head){ .text = head->text,
		                    .field_memory = head->field_memory,
		                    .trailers = head->trailers };
}

void http_head_free(struct http_head *head)
{
	buffer_free(&head->text);
	buffer_free(&head->field_memory);
	buffer_free(&head->trailers);
}

enum http_field_kind http_field_kind_of(struct span name)
{
#define KNOWN(name, kind)                                                                                              \
	{                                                                                                              \
		{ name, sizeof(name) - 1 }, kind                                                                       \
	}
	static const struct {
		struct span name;
		enum http_field_kind kind;
	} known[] = {
		KNOWN("host", FIELD_HOST),
		KNOWN("accept", FIELD_ACCEPT),
		KNOWN("connection", FIELD_CONNECTION),
		KNOWN("content-length", FIELD_CONTENT_LENGTH),
		KNOWN("content-type", FIELD_CONTENT_TYPE),
		KNOWN("cookie", FIELD_COOKIE),
		KNOWN("date", FIELD_DATE),
		KNOWN("expect", FIELD_EXPECT),
		KNOWN("transfer-encoding", FIELD_TRANSFER_ENCODING),
		KNOWN("upgrade", FIELD_UPGRADE),
		KNOWN("http2-settings", FIELD_HOP_BY_HOP),
		KNOWN("keep-alive", FIELD_HOP_BY_HOP),
		KNOWN("proxy-authenticate", FIELD_HOP_BY_HOP),
		KNOWN("proxy-authorization", FIELD_HOP_BY_HOP),
		KNOWN("proxy-connection", FIELD_HOP_BY_HOP),
		KNOWN("te", FIELD_HOP_BY_HOP),
	};
#undef KNOWN
	for (size_t i = 0; i < sizeof(known) / sizeof(*known); i++)
		if (name.length == known[i].name.length && (*name.at | 0x20) == *known[i].name.at &&
		    span_equals_caseless(name, known[i].name))
			return known[i].kind;
	return FIELD_OTHER;
}

bool http_head_add(struct http_head *head, struct span name, struct span value)
{
	if (!buffer_reserve(&head->field_memory, sizeof(struct http_field)))
		return false;
	const enum http_field_kind kind = http_field_kind_of(name);
	head->field_memory.length += sizeof(struct http_field);
	head->fields = (void *)head->field_memory.bytes;
	head->fields[head->field_count++] = (struct http_field){ name, value, kind };
	head->kinds |= 1U << kind;
	return true;
}

static struct span keep_text(struct http_head *head, struct span text)
{
	buffer_append(&head->text, text);
	return (struct span){ head->text.bytes + head->text.length - text.length, text.length };
}

bool http_head_copy_response(struct http_head *copy, const struct http_head *response)
{
	const struct http_field *fields = response->fields;
	size_t size = response->reason.length + 1;
	for (size_t i = 0; i < response->field_count; i++)
		size += fields[i].name.length + fields[i].value.length;
	if (!buffer_reserve(&copy->text, size))
		return false;
	copy->status = response->status;
	copy->reason = keep_text(copy, response->reason);
	copy->body_length = response->body_length;
	for (size_t i = 0; i < response->field_count; i++)
		if (!http_head_add(copy, keep_text(copy, fields[i].name), keep_text(copy, fields[i].value)))
			return false;
	return true;
}

const struct http_field *http_head_find(const struct http_head *head, struct span name, const struct http_field *after)
{
	for (size_t i = after ? (size_t)(after - head->fields) + 1 : 0; i < head->field_count; i++)
		if (span_equals_caseless(head->fields[i].name, name))
			return &head->fields[i];
	return NULL;
}

struct span http_head_value(const struct http_head *head, enum http_field_kind kind)
{
	for (size_t i = 0; http_head_has(head, kind) && i < head->field_count; i++)
		if (head->fields[i].kind == kind)
			return head->fields[i].value;
	return SPAN("");
}

bool http_head_is_encoded(const struct http_head *head)
{
	for (const struct http_field *field = NULL; (field = http_head_find(head, SPAN("Content-Encoding"), field));)
		if (field->value.length && !span_equals_caseless(field->value, SPAN("identity")))
			return true;
	return false;
}

static int folded(char c)
{
	return c == '_' ? '-' : tolower((unsigned char)c);
}

bool http_names_match(struct span a, struct span b)
{
	if (a.length != b.length)
		return false;
	for (size_t i = 0; i < a.length; i++)
		if (folded(a.at[i]) != folded(b.at[i]))
			return false;
	return true;
}

static bool list_has(struct span list, struct span item)
{
	while (list.length)
		if (span_equals_caseless(span_trim(span_cut(&list, ',')), item))
			return true;
	return false;
}

bool http_head_lists(const struct http_head *head, enum http_field_kind kind, struct span item)
{
	for (size_t i = 0; http_head_has(head, kind) && i < head->field_count; i++)
		if (head->fields[i].kind == kind && list_has(head->fields[i].value, item))
			return true;
	return false;
}

void http_head_drop_named_fields(struct http_head *head)
{
	if (!head->names_hop_fields)
		return;
	struct span lists[HTTP_FIELDS_MAX];
	size_t list_count = 0, kept = 0;
	for (size_t i = 0; i < head->field_count; i++)
		if (head->fields[i].kind == FIELD_CONNECTION)
			lists[list_count++] = head->fields[i].value;
	head->kinds = 0;
	for (size_t i = 0; i < head->field_count; i++) {
		const struct http_field field = head->fields[i];
		bool is_named = false;
		for (size_t list = 0; list < list_count && !is_named; list++)
			is_named = list_has(lists[list], field.name);
		if (is_named && !http_field_is_hop_by_hop(&field))
			continue;
		head->fields[kept++] = field;
		head->kinds |= 1U << field.kind;
	}
	head->field_count = kept;
	head->field_memory.length = kept * sizeof(struct http_field);
}

bool http_method_is_safe(struct span method)
{
	return span_equals(method, SPAN("GET")) || span_equals(method, SPAN("HEAD")) ||
	       span_equals(method, SPAN("OPTIONS"));
}

bool http_method_is_idempotent(struct span method)
{
	return http_method_is_safe(method) || span_equals(method, SPAN("PUT")) || span_equals(method, SPAN("DELETE"));
}

bool http_wants_websocket(const struct http_head *request)
{
	return http_head_lists(request, FIELD_UPGRADE, SPAN("websocket")) &&
	       http_head_lists(request, FIELD_CONNECTION, SPAN("upgrade")) &&
	       span_equals(request->method, SPAN("GET")) && !request->is_http_1_0 && !request->body_length;
}
