/* A rule's `idempotency`. The engine only says what identifies a request. Those who call it remember the requests that
 * were charged, and mark a repeat of one with is_repeat. */
#pragma once

#include "penstock/rules.h"
#include "util/buffer.h"

/* Say what identifies a request to the enforced rules that cover it and whose `idempotency` attribute it has. For each
 * of those, append the rule's name, the key and the attribute's values to `name`, and the cost to `terms`. If no such
 * key names a client, the request's credentials are part of the name. Nothing is charged. Returns: whether there is
 * such a rule. If memory is short, name->failed is set. */
bool ps_request_idempotency(struct penstock_caller *caller, const struct penstock_request *request, struct buffer *name,
                            struct buffer *terms);

/* Whether the job's report has refunded or reset a rule with `idempotency`. */
bool ps_job_was_refunded(const struct penstock_job *job);
