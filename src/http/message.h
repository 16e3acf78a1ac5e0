/* The head of a request or a response that has been received: its start line and its header fields. */
#pragma once

#include "http/fields.h"

#define HTTP_HEAD_MAX 65536
#define HTTP_FIELDS_MAX 256
#define HTTP_LENGTH_UNKNOWN INT64_C(-1)

/* The fields that the server acts on. Each name is classified once, when it is read. */
enum http_field_kind {
	FIELD_OTHER,
	FIELD_ACCEPT,
	FIELD_CONNECTION,
	FIELD_CONTENT_LENGTH,
	FIELD_CONTENT_TYPE,
	FIELD_COOKIE,
	FIELD_DATE,
	FIELD_EXPECT,
	FIELD_HOST,
	FIELD_TRANSFER_ENCODING,
	FIELD_UPGRADE,
	FIELD_HOP_BY_HOP, /* any other that is meant for one connection only */
};

struct http_field {
	struct penstock_text name;
	struct penstock_text value; /* without outer spaces */
	enum http_field_kind kind;
};

struct http_head {
	struct penstock_text method; /* requests only, as are the next two */
	struct penstock_text target; /* path and query, also of a request that named a whole URL */
	struct penstock_text host;   /* with its port, if it had one */
	unsigned status;             /* responses only, as is the next */
	struct penstock_text reason;

	bool is_http_1_0;
	bool keeps_alive;
	bool names_hop_fields; /* Connection says more than "close" or "keep-alive" */
	int64_t body_length;   /* as declared, or HTTP_LENGTH_UNKNOWN; 0 for a request that declares none */

	struct http_field *fields;
	size_t field_count;
	unsigned kinds; /* a bit for each kind among the fields */

	struct buffer text, field_memory; /* what the above point into */
	struct http_fields trailers;      /* filled when a chunked body ends */
};

/* Empties the head, and keeps its memory for the next. A zeroed head is empty. */
void http_head_clear(struct http_head *head);
void http_head_free(struct http_head *head);

extern const bool http_host_characters[256];

static inline bool http_host_is_valid(struct penstock_text host)
{
	for (size_t i = 0; i < host.length; i++)
		if (!http_host_characters[(unsigned char)host.bytes[i]])
			return false;
	return true;
}

/* Appends a field, which the caller fills in and adds to `kinds`. Returns: NULL if memory is short. */
static inline struct http_field *http_head_extend(struct http_head *head)
{
	if (!buffer_reserve(&head->field_memory, sizeof(struct http_field)))
		return NULL;
	head->field_memory.length += sizeof(struct http_field);
	head->fields = (void *)head->field_memory.bytes;
	return &head->fields[head->field_count++];
}

/* Returns: false if memory is short. The texts must outlive the head's use. */
bool http_head_add(struct http_head *head, struct penstock_text name, struct penstock_text value);

/* Returns: the first field of that name, in any letter case, that follows `after` (NULL: the start), or NULL. */
const struct http_field *http_head_find(const struct http_head *head, struct penstock_text name,
                                        const struct http_field *after);

/* Both return: the value of the first field of that name or kind, or an empty text. */
struct penstock_text http_head_get(const struct http_head *head, struct penstock_text name);
struct penstock_text http_head_value(const struct http_head *head, enum http_field_kind kind);

/* Whether the body has a Content-Encoding. */
bool http_head_is_encoded(const struct http_head *head);

enum http_field_kind http_field_kind_of(struct penstock_text name);
/* Compares in any letter case, and takes _ for -, as many servers do. */
bool http_names_match(struct penstock_text a, struct penstock_text b);

/* Whether any field of that kind has `item` in its comma-separated list. */
bool http_head_lists(const struct http_head *head, enum http_field_kind kind, struct penstock_text item);

static inline bool http_head_has(const struct http_head *head, enum http_field_kind kind)
{
	return head->kinds >> kind & 1;
}

/* Whether the field describes this connection or its framing, so that a proxy must not pass it on. */
static inline bool http_field_is_hop_by_hop(const struct http_field *field)
{
	return field->kind == FIELD_CONNECTION || field->kind == FIELD_CONTENT_LENGTH ||
	       field->kind == FIELD_TRANSFER_ENCODING || field->kind == FIELD_UPGRADE ||
	       field->kind == FIELD_HOP_BY_HOP;
}

/* Removes the other fields that Connection names, so that nothing is decided by a field that is not passed on. */
void http_head_drop_named_fields(struct http_head *head);

bool http_method_is_safe(struct penstock_text method);
bool http_method_is_idempotent(struct penstock_text method);
bool http_wants_websocket(const struct http_head *request);

/* Returns: such as "Too Many Requests", or an empty text. */
struct penstock_text http_status_reason(unsigned status);
