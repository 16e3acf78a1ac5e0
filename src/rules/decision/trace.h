/* What a job remembers for its caller's observer, and the places at which the observer is called. A job has a trace
 * only if its caller has an observer. Private to src/rules. */
#pragma once

#include "rules/decision/evaluation.h"

struct trace {
	struct observed_request request;
	struct penstock_text inline_key; /* encoded, for a request that brings its own limit */
	bool is_charged; /* the observer has heard of its charges, so it must hear of their settlement */
	unsigned status; /* that is being reported */
};

/* Right after the request was matched, while its attributes can still be read. If memory is short, the evaluation's
 * arena is exhausted. */
void ps_trace_begin(struct evaluation *eval);

/* The same for a request that brings its own limit. Only its refusal is observed. */
void ps_trace_begin_inline(struct evaluation *eval, struct penstock_text key);

/* For a job that is opened from a receipt. id: that of its first trace, or 0 if it had none. */
void ps_trace_resume(struct evaluation *eval, uint64_t id);

/* Once the answer is final. */
void ps_trace_answer(struct evaluation *eval);

/* Right after a part's key was changed outside a decision. `amount` is the true cost of a settlement, or what a refund
 * gives back. */
void ps_trace_change(const struct evaluation *eval, const struct rule_part *part, enum observed_kind kind,
                     uint64_t amount);
