/* The page that a browser sees in a waiting room. It holds nothing from the request, not even its URL: it gets its
 * visitor in by reloading itself. */
#pragma once

#include "penstock/room.h"
#include "util/buffer.h"

/* The answer must have a place. may_reload: false for a request that only its sender may repeat, such as a POST. */
void room_page_write(struct buffer *out, const struct penstock_answer *answer, bool may_reload);
