/* The page that a browser sees in a waiting room. Nothing of the request goes into it, not even its URL: the page takes
 * its visitor on by reloading itself. */
#pragma once

#include "penstock/room.h"
#include "util/buffer.h"

/* The answer must have a place. may_reload: false for a request that only its sender may repeat, such as a POST. */
void room_page_write(struct buffer *out, const struct penstock_answer *answer, bool may_reload);
