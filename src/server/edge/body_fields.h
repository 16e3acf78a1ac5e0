/* body.FIELD attributes from an HTTP request. */
#pragma once

#include "rules/body.h"
#include "server/http/head.h"

/* `body` is the whole of it, without chunk framing. */
struct findings body_fields_read(struct body_reader *reader, const struct http_head *request,
                                 struct penstock_text body);
