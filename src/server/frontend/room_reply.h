/* The response to a visitor whom a waiting room does not let in, or whose waiting page polls. */
#pragma once

#include "http/exchange.h"
#include "penstock/room.h"
#include "server/frontend/page/page.h"

/* Whether the room answers a job that has been decided, and whose request does not go ahead. If another rule refuses a
 * visitor at its turn, a browser stays on the waiting page, and any other client gets that rule's refusal. */
bool room_replies(const struct penstock_job *job, const struct http_head *request);
unsigned room_reply_status(const struct penstock_answer *answer);

/* Completes a response that exchange_respond() began: a page for a browser, and else JSON. It does not give the ticket.
 * request: as in refusal.h.
 * was_sent: for a form, whether an earlier copy of it may have gone ahead. */
void room_reply(struct exchange *exchange, const struct penstock_job *job, const struct pages *pages,
                const struct http_head *request, bool was_sent);
