/* Reads HTTP/1.x messages one piece at a time. llhttp checks the syntax. On top of that, this refuses any message that
 * another server might frame differently, which is how requests are smuggled. */
#pragma once

#include <llhttp.h>

#include "http/message.h"

enum http_parser_stage {
	STAGE_HEAD,
	STAGE_SIZED_BODY,
	STAGE_CHUNKED_BODY,
	STAGE_ENDLESS_BODY, /* until the connection closes. The caller sets it after a switch of protocols */
};

struct http_parser {
	llhttp_type_t type;
	enum http_parser_stage stage; /* STAGE_HEAD again as soon as a message is whole */
	uint64_t body_left;           /* STAGE_SIZED_BODY */
	unsigned error_status;        /* once a read has failed: the status to answer with, and a static sentence */
	const char *error;

	llhttp_t llhttp; /* started afresh for each message that needs it */
	struct penstock_text chunk;
	size_t framing_length; /* since the last byte of a chunked body's data */
	bool after_cr, paused_at_end;
};

static inline void http_parser_init(struct http_parser *parser, llhttp_type_t type)
{
	parser->type = type;
	parser->stage = STAGE_HEAD;
	parser->error = NULL;
}

/* Moves bytes from `input` into `head`, which starts empty.
 * Returns: whether the head is whole. If not, either all the input was taken or `error` is set. */
bool http_parser_read_head(struct http_parser *parser, struct penstock_text *input, struct http_head *head);

/* The fast path of the above, in fast_head.c. Returns: the bytes that the head takes up, or 0 with `head` empty. */
size_t http_read_head_fast(struct penstock_text input, bool is_request, struct http_head *head);

/* Takes the next piece of the body from `input`. `trailers` starts empty, and is filled when the body ends;
 * with NULL they are skipped. Returns: the piece's data, which may be empty. Check `error` afterwards. */
struct penstock_text http_parser_read_body(struct http_parser *parser, struct penstock_text *input,
                                           struct http_fields *trailers);

/* The message whose head was just read has no body, whatever it declares. */
static inline void http_parser_skip_body(struct http_parser *parser)
{
	parser->stage = STAGE_HEAD;
}
