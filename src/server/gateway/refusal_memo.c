#include "server/gateway/refusal_memo.h"

#include "rules/refusal.h"
#include "server/gateway/limit_fields.h"
#include "server/gateway/refusal.h"

/* Sets a field. Returns: 1 if that changed it, else 0. */
#define CHANGE(field, value) ((field) != (value) && ((field) = (value), true))

static bool note_outcome(struct told_outcome *told, const struct penstock_outcome *outcome)
{
	return CHANGE(told->rule, outcome->rule) + CHANGE(told->count, outcome->limit->count) +
	       CHANGE(told->capacity, outcome->limit->capacity) + CHANGE(told->period_ns, outcome->limit->period_ns) +
	       CHANGE(told->remaining, outcome->decision.remaining) + CHANGE(told->cost, outcome->cost) +
	       CHANGE(told->refill_s, seconds_rounded_up(outcome->refill_ns)) +
	       CHANGE(told->retry_after_s, seconds_rounded_up(outcome->decision.retry_after_ns));
}

bool refusal_memo_update(struct refusal_memo *memo, const struct penstock_answer *answer, unsigned headers,
                         bool is_page)
{
	if (answer->place || answer->outcome_count > MEMO_OUTCOMES_MAX ||
	    (answer->rule && ps_rule_refusal(answer->rule)))
		return false;
	bool has_changed = CHANGE(memo->rule, answer->rule) + CHANGE(memo->verdict, answer->verdict) +
	                   CHANGE(memo->is_page, is_page) + CHANGE(memo->outcome_count, answer->outcome_count) +
	                   CHANGE(memo->retry_after_s, seconds_rounded_up(answer->retry_after_ns));
	for (size_t i = 0; i < answer->outcome_count; i++)
		has_changed |= note_outcome(&memo->outcomes[i], &answer->outcomes[i]);
	if (memo->status && !has_changed)
		return true;
	buffer_clear(&memo->head);
	buffer_clear(&memo->body);
	http_write_status_line(&memo->head, refusal_status(answer), TEXT(""));
	limit_fields_write(&memo->head, answer, headers);
	refusal_write(&memo->head, &memo->body, answer, is_page);
	memo->status = memo->head.failed || memo->body.failed ? 0 : refusal_status(answer);
	return memo->status;
}

void refusal_memo_free(struct refusal_memo *memo)
{
	ps_buffer_free(&memo->head);
	ps_buffer_free(&memo->body);
}
