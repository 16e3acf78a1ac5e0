/* A refusal as the client sees it, from the gateway or through forward auth: the rule's `on_refuse`, or the default. */
#pragma once

#include "http/exchange.h"
#include "penstock/rules.h"
#include "server/frontend/page/page.h"

/* Whether the rule's `on_refuse`, which may say "Sold out", applies. It does not while the rule's store is out of
 * reach, or while refunds may yet bring some of a total back. */
bool refusal_is_certain(const struct penstock_answer *answer);
unsigned refusal_status(const struct penstock_answer *answer);

/* Adds the refusal's own fields, which do not include the limit fields, and appends its body. */
void refusal_write(struct http_fields *fields, struct buffer *body, const struct penstock_answer *answer,
                   const struct pages *pages, const struct http_head *request);

/* These complete a response that exchange_respond() began. `request` is the client's: the exchange's own, or the one
 * that a proxy asks about. */
void refusal_send(struct exchange *exchange, const struct penstock_answer *answer, const struct pages *pages,
                  const struct http_head *request);
/* For a request that could not be decided or carried out. */
void refusal_send_error(struct exchange *exchange, const char *detail, const struct pages *pages,
                        const struct http_head *request);
