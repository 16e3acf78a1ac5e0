#include "http/message.h"

void http_head_clear(struct http_head *head)
{
	buffer_clear(&head->text);
	buffer_clear(&head->field_memory);
	http_fields_clear(&head->trailers);
	/* Field by field, because compilers clear a whole structure with an instruction that is slow to start. */
	head->method = head->target = head->host = head->reason = (struct penstock_text){ 0 };
	head->status = head->kinds = 0;
	head->is_http_1_0 = head->keeps_alive = head->names_hop_fields = false;
	head->body_length = 0;
	head->field_count = 0;
}

void http_head_free(struct http_head *head)
{
	ps_buffer_free(&head->text);
	ps_buffer_free(&head->field_memory);
	http_fields_free(&head->trailers);
}

const bool http_host_characters[256] = {
	['0' ... '9'] = true, ['A' ... 'Z'] = true, ['a' ... 'z'] = true, ['-'] = true, ['_'] = true,
	['.'] = true,         [':'] = true,         ['['] = true,         [']'] = true,
};

/* A fast comparison in any letter case. `word` has only lower-case letters and dashes; `name` is as long, and holds
 * no control character. */
static inline bool is_word(const char *name, struct penstock_text word)
{
	unsigned char differences = 0;
	for (size_t i = 0; i < word.length; i++)
		differences |= (unsigned char)((name[i] | 0x20) ^ word.bytes[i]);
	return !differences;
}

enum http_field_kind http_field_kind_of(struct penstock_text name)
{
#define IS(word)                                                                                                       \
	(name.length == TEXT(word).length && (*name.bytes | 0x20) == *(word) && is_word(name.bytes, TEXT(word)))
	return IS("host")                ? FIELD_HOST
	       : IS("content-length")    ? FIELD_CONTENT_LENGTH
	       : IS("content-type")      ? FIELD_CONTENT_TYPE
	       : IS("accept")            ? FIELD_ACCEPT
	       : IS("connection")        ? FIELD_CONNECTION
	       : IS("cookie")            ? FIELD_COOKIE
	       : IS("date")              ? FIELD_DATE
	       : IS("expect")            ? FIELD_EXPECT
	       : IS("transfer-encoding") ? FIELD_TRANSFER_ENCODING
	       : IS("upgrade")           ? FIELD_UPGRADE
	       : IS("http2-settings") || IS("keep-alive") || IS("proxy-authenticate") || IS("proxy-authorization") ||
	                       IS("proxy-connection") || IS("te")
	               ? FIELD_HOP_BY_HOP
	               : FIELD_OTHER;
#undef IS
}

bool http_head_add(struct http_head *head, struct penstock_text name, struct penstock_text value)
{
	struct http_field *field = http_head_extend(head);
	if (!field)
		return false;
	*field = (struct http_field){ name, value, http_field_kind_of(name) };
	head->kinds |= 1U << field->kind;
	return true;
}

const struct http_field *http_head_find(const struct http_head *head, struct penstock_text name,
                                        const struct http_field *after)
{
	for (size_t i = after ? (size_t)(after - head->fields) + 1 : 0; i < head->field_count; i++)
		if (text_equal_any_case(head->fields[i].name, name))
			return &head->fields[i];
	return NULL;
}

struct penstock_text http_head_get(const struct http_head *head, struct penstock_text name)
{
	const struct http_field *field = http_head_find(head, name, NULL);
	return field ? field->value : TEXT("");
}

struct penstock_text http_head_value(const struct http_head *head, enum http_field_kind kind)
{
	for (size_t i = 0; http_head_has(head, kind) && i < head->field_count; i++)
		if (head->fields[i].kind == kind)
			return head->fields[i].value;
	return TEXT("");
}

bool http_head_is_encoded(const struct http_head *head)
{
	for (const struct http_field *field = NULL; (field = http_head_find(head, TEXT("Content-Encoding"), field));)
		if (field->value.length && !text_equal_any_case(field->value, TEXT("identity")))
			return true;
	return false;
}

static int folded(char c)
{
	return c == '_' ? '-' : to_lower(c);
}

bool http_names_match(struct penstock_text a, struct penstock_text b)
{
	if (a.length != b.length)
		return false;
	for (size_t i = 0; i < a.length; i++)
		if (folded(a.bytes[i]) != folded(b.bytes[i]))
			return false;
	return true;
}

static bool list_has(struct penstock_text list, struct penstock_text item)
{
	while (list.length)
		if (text_equal_any_case(text_trim_blanks(text_cut(&list, ',')), item))
			return true;
	return false;
}

bool http_head_lists(const struct http_head *head, enum http_field_kind kind, struct penstock_text item)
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
	struct penstock_text lists[HTTP_FIELDS_MAX];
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

bool http_method_is_safe(struct penstock_text method)
{
	return text_equal(method, TEXT("GET")) || text_equal(method, TEXT("HEAD")) ||
	       text_equal(method, TEXT("OPTIONS"));
}

bool http_method_is_idempotent(struct penstock_text method)
{
	return http_method_is_safe(method) || text_equal(method, TEXT("PUT")) || text_equal(method, TEXT("DELETE"));
}

bool http_wants_websocket(const struct http_head *request)
{
	return http_head_lists(request, FIELD_UPGRADE, TEXT("websocket")) &&
	       http_head_lists(request, FIELD_CONNECTION, TEXT("upgrade")) &&
	       text_equal(request->method, TEXT("GET")) && !request->is_http_1_0 && !request->body_length;
}

struct penstock_text http_status_reason(unsigned status)
{
#define REASON(status, text) [status] = { text, sizeof(text) - 1 }
	static const struct penstock_text reasons[] = {
		REASON(200, "OK"),
		REASON(202, "Accepted"),
		REASON(204, "No Content"),
		REASON(301, "Moved Permanently"),
		REASON(302, "Found"),
		REASON(303, "See Other"),
		REASON(307, "Temporary Redirect"),
		REASON(400, "Bad Request"),
		REASON(401, "Unauthorized"),
		REASON(403, "Forbidden"),
		REASON(404, "Not Found"),
		REASON(405, "Method Not Allowed"),
		REASON(408, "Request Timeout"),
		REASON(409, "Conflict"),
		REASON(413, "Content Too Large"),
		REASON(414, "URI Too Long"),
		REASON(415, "Unsupported Media Type"),
		REASON(422, "Unprocessable Content"),
		REASON(429, "Too Many Requests"),
		REASON(431, "Request Header Fields Too Large"),
		REASON(501, "Not Implemented"),
		REASON(502, "Bad Gateway"),
		REASON(503, "Service Unavailable"),
		REASON(504, "Gateway Timeout"),
	};
#undef REASON
	return status < LENGTH_OF(reasons) && reasons[status].length ? reasons[status] : TEXT("");
}
