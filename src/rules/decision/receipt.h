/* An admitted job as bytes, from which any engine with the same rules can settle it later. The bytes hold the request's
 * keys and are not signed, so whoever hands them out must seal them, and see that they are settled only once. */
#pragma once

#include "penstock/protection.h"
#include "util/buffer.h"

enum receipt_scope {
	RECEIPT_INSPECT = 0, /* look at every charge, and change nothing */
	/* The charges that only the node that made them can settle: those of local rules, and those that it admitted
	 * while the store was unreachable. */
	RECEIPT_LOCAL = 1,
	/* The charges in the store. Settling them calls only the store's settle, refund and reset, and changes nothing
	 * in the engine, so those calls may be collected, or dropped. */
	RECEIPT_SHARED = 2,
	/* What follows once the store has applied those calls, such as starting a lockout. */
	RECEIPT_APPLIED = 4,
};

/* Append an admitted job's charges to `out`. Returns: which of RECEIPT_LOCAL and RECEIPT_SHARED it has. */
unsigned ps_job_write_receipt(const struct penstock_job *job, struct buffer *out);

/* Returns: for how long any of an admitted job's charges can count; INT64_MAX if one never expires. */
int64_t ps_job_receipt_lasts_ns(const struct penstock_job *job);

/* Leave an admitted job's charges to its receipt: reporting on the job or ending it no longer touches them. */
void ps_job_keep_permits_only(struct penstock_job *job);

/* Whether an admitted job holds a permit or a breaker's pass, which its receipt cannot. */
bool ps_job_has_permits(const struct penstock_job *job);

/* Returns: an enforced rule whose charge still counts but cannot be settled, because the rule now has another
 * algorithm, unit or scope; or NULL. */
const struct penstock_rule *ps_receipt_changed_rule(const struct penstock_caller *caller, struct penstock_text receipt);

/* Do to a receipt's charges what penstock_report_outcome and penstock_settle do to a job's. The rules are found by
 * name. A charge is left as it is if its rule has gone, or has changed in that way.
 * scope: any combination of the flags above. report: NULL if there is none. truth: as for penstock_settle, never NULL.
 * Sets *refunds if an enforced rule's charge is given back whole, or its key is reset.
 * Returns: 0, -EINVAL for a cost that is not valid, -EBADMSG if the bytes are no receipt, or -ENOMEM. After an error
 *          nothing has changed. */
int ps_receipt_settle(struct penstock_caller *caller, struct penstock_text receipt, unsigned scope,
                      const struct penstock_report *report, const struct penstock_request *truth, bool *refunds);
