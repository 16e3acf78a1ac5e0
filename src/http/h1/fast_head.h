/* The parser's fast path. It reads a head in one pass if all of it has arrived and it is of the plainest kind, as
 * nearly all are. It rejects nothing: any other head, good or bad, is left to llhttp. A test checks that llhttp reads
 * a plain head just as this does. */
#pragma once

#include "http/message.h"

/* `head` starts empty. Returns: the bytes that the head takes up, or 0 with `head` still empty. */
size_t http_read_head_fast(struct penstock_text input, bool is_request, struct http_head *head);
