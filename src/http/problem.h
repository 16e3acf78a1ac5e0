/* Error responses that the server makes itself: application/problem+json, or a plain page for a browser. */
#pragma once

#include "http/exchange.h"
#include "util/json_writer.h"

struct problem {
	const char *detail; /* a sentence */
	const char *type;   /* optional: a name in IANA's registry of problem types */
	const char *policy; /* optional: the rule that refused */
};

/* Whether a browser is navigating. */
bool http_wants_page(const struct http_head *request);

/* For a problem with members of its own. `type` and `policy` are as above. */
void problem_json_open(struct json_writer *json, const char *type, struct penstock_text title, unsigned status);
void problem_json_add_policy(struct json_writer *json, const char *policy);

/* Adds the Content-Type field, and appends the body. */
void problem_write(struct http_fields *fields, struct buffer *body, unsigned status, const struct problem *problem,
                   bool is_page);

/* Completes a response that exchange_respond() began. */
void exchange_send_problem(struct exchange *exchange, const struct problem *problem);

/* Begins the response and completes it. */
void exchange_fail(struct exchange *exchange, unsigned status, const char *detail);
