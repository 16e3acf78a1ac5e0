/* Reads the body.FIELD attributes of an HTTP request, after checking the headers that say how to read its body. */
#pragma once

#include "http/message.h"
#include "rules/body/body.h"

/* `body` is the whole of it, without chunk framing. */
struct body_result body_fields_read(struct body_reader *reader, const struct http_head *request,
                                    struct penstock_text body);
