/* The response to a visitor who is in a waiting room. */
#pragma once

#include "http/exchange.h"
#include "penstock/room.h"

/* Completes a response that exchange_respond() began, for an answer with a place: a page for a browser, else JSON.
 * uses_tls: whether the listener does, which makes the cookie Secure. */
void room_reply(struct exchange *exchange, const struct penstock_answer *answer, bool uses_tls);

/* Whether it is the waiting page checking that the gateway is up. It is answered 204, and no rule counts it. */
bool room_is_ping(const struct http_head *request);
