/* The answers that the server makes itself: application/problem+json, or a plain page for a browser. */
#pragma once

#include "http/exchange.h"

struct problem {
	const char *detail;          /* a sentence; needless if there is a retry time */
	struct penstock_text type;   /* optional: a name in IANA's registry of problem types */
	struct penstock_text policy; /* optional: the rule that refused. Rule names need no escaping */
	uint64_t retry_after_s;      /* 0: none */
};

/* Whether a browser is navigating. */
bool http_wants_page(const struct http_head *request);

/* Appends its Content-Type and its body. */
void problem_write(struct buffer *fields, struct buffer *body, unsigned status, const struct problem *problem,
                   bool is_page);

/* Completes a response that exchange_respond() began. */
void exchange_send_problem(struct exchange *exchange, const struct problem *problem);

/* A whole response. */
void exchange_fail(struct exchange *exchange, unsigned status, const char *detail);
