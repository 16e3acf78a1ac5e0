/* Remembers the forms that a waiting room let through, for a few minutes and across the fleet. After a double click the
 * browser shows only the answer to the second copy, which must not say that the form was never sent.
 *
 * A form is known by its sender's address, browser and cookies, and by its target. Two forms may share all of those, so
 * one that is found only may have been sent. */
#pragma once

#include "http/exchange.h"
#include "node/call/idempotency.h"
#include "penstock/room.h"

typedef void idempotency_done(void *context, enum idempotency_result result, struct penstock_text answer);

/* Call it for a request that is admitted. It does nothing unless that is a form which a room has let in without a pass.
 */
void sent_forms_note_admission(struct call_worker *worker, const struct exchange *exchange,
                               const struct penstock_answer *answer);
/* The same for a request whose pass has just ended. */
void sent_forms_note(struct call_worker *worker, const struct exchange *exchange);

/* Whether room_reply() needs to be told if the request's form was sent. */
bool sent_forms_matter(const struct penstock_job *job, const struct http_head *request);

/* `done` gets IDEMPOTENCY_FIRST if the form is known not to have been sent. The rest is as for ps_idempotency_claim().
 */
void sent_forms_look_up(struct call_worker *worker, const struct exchange *exchange, idempotency_done *done,
                        void *context, struct idempotency_claim **claim);
