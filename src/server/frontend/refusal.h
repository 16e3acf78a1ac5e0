/* A refusal as the client sees it, from the gateway or through forward auth: the rule's `on_refuse`, or the default. */
#pragma once

#include "http/exchange.h"
#include "penstock/rules.h"

unsigned refusal_status(const struct penstock_answer *answer);

/* Adds the refusal's own fields, which do not include the limit fields, and appends its body.
 * is_page: as http_wants_page() says. */
void refusal_write(struct http_fields *fields, struct buffer *body, const struct penstock_answer *answer, bool is_page);

/* Completes a response that exchange_respond() began. */
void refusal_send(struct exchange *exchange, const struct penstock_answer *answer);
