/* A waiting room over HTTP. */
#pragma once

#include "http/exchange.h"
#include "penstock/room.h"

/* Completes a response that exchange_respond() began, for an answer with a place: a page for a browser, else JSON.
 * uses_tls: the listener does. */
void room_reply(struct exchange *exchange, const struct penstock_answer *answer, bool uses_tls, struct buffer *scratch);

/* Whether the request is the page's way of asking if the gateway is there. It is answered 204, and counts for nothing.
 */
bool room_is_ping(const struct http_head *request);
