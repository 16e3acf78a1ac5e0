/* What a waiting room needs to know of a request, besides its attributes.
 *
 * A waiting page keeps its place by polling: it asks for its own address again, with penstock-poll=page in the query.
 * The page that a form led to says `unsent` or `resent` instead, and its poll stands for the POST. */
#pragma once

#include "http/message.h"
#include "server/frontend/page/page.h"

#define POLL_PARAMETER "penstock-poll="

/* Returns: the value of POLL_PARAMETER for a page with that form. */
struct penstock_text room_poll_name(enum page_form form);
/* Returns: whether the request is a poll. *form is then that of the page which polls. */
bool room_read_poll(const struct http_head *request, enum page_form *form);

/* Whether a browser is submitting a form. */
bool room_is_form(const struct http_head *request);
