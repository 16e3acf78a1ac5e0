/* A decision as HTTP fields: those of the IETF draft "RateLimit header fields for HTTP", and the older ones. */
#pragma once

#include "http/fields.h"
#include "rules/yaml/document.h"

enum limit_headers {
	HEADERS_RATELIMIT = 1,   /* RateLimit and RateLimit-Policy, with an item for each rule that was enforced */
	HEADERS_X_RATELIMIT = 2, /* X-RateLimit-Limit, -Remaining and -Reset, for the answer's rule */
	HEADERS_SPRING = 4,      /* Spring Cloud Gateway's, for that rule too */
	HEADERS_TOTALS = 8,      /* those above also tell of rules with a `total`, such as how much stock is left */
};

/* Reads a listener's `limit_headers`. */
bool limit_headers_read(const struct yaml_node *node, unsigned *headers, struct penstock_error *error);

/* Adds nothing if no rule was enforced. */
void limit_fields_write(struct http_fields *fields, const struct penstock_answer *answer, unsigned headers);

/* Returns: the outcome of the answer's `rule`, or NULL. */
const struct penstock_outcome *deciding_outcome(const struct penstock_answer *answer);

static inline uint64_t seconds_rounded_up(int64_t duration_ns)
{
	return duration_ns > 0 ? (uint64_t)(duration_ns - 1) / PENSTOCK_SECOND + 1 : 0;
}
