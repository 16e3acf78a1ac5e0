/* The functions that the stages call in each other. evaluation.h has the order of the stages.
 * Private to src/rules. */
#pragma once

#include "rules/decision/evaluation.h"

/* ---- driver.c ---- */

/* Run stages until the job has its answer or must wait. Returns: whether it has its answer. */
bool ps_advance(struct evaluation *eval);

/* Go on with a job whose wait is over, and call its `done` if that completes it. */
void ps_resume(struct evaluation *eval, struct moment now);

/* Each of these returns `next`, which runs once the store has answered or the job is woken. */
enum stage ps_ask_store(struct evaluation *eval, struct penstock_store_charge *charges, size_t count, bool rehearse,
                        enum stage next);
enum stage ps_call_store(struct evaluation *eval, struct penstock_store_call call, enum stage next);
enum stage ps_await_turn(struct evaluation *eval, int64_t deadline_ns, enum stage next);

/* Stop a pending job where it is, and give back what it was charged. */
void ps_abandon(struct evaluation *eval);

/* Give back its places in queues, its permits and its breaker trials. It may be called again. */
void ps_release(struct evaluation *eval, struct moment now);

/* ---- plan.c ---- */

/* Fill in the parts and their charges. is_key_operation: the job resets or refunds keys, so its parts get charges even
 * under a limit of 0 or unlimited. Returns: false, with the job's answer set, if that fails. */
bool ps_plan(struct evaluation *eval, bool is_key_operation);

/* ---- parts.c ---- */

/* Returns: eval->slow, created if need be; NULL if memory is short, which eval->arena then says. */
struct slow_path *ps_slow_path(struct evaluation *eval);

/* The store's key for a part with this key and kind of limiter. If memory is short, the arena says so. */
struct penstock_text ps_key_in_store(struct penstock_text key, enum limiter_kind kind, struct arena *arena);

/* Make room for this many parts, with their charges and outcomes. Returns: false if memory is short. */
bool ps_allocate_parts(struct evaluation *eval, size_t count);

/* ---- rule_input.c ---- */

/* What a request costs on a rule, where `given` is the value of the rule's cost attribute, if there is one.
 * Returns: NULL, or a phrase that says what is wrong. */
const char *ps_rule_cost(const struct rule *rule, const struct penstock_request *request,
                         const struct penstock_text *given, uint64_t *cost);

const struct penstock_text *ps_find_attribute(const struct penstock_request *request, const char *name);

/* ---- visit.c. The first four are for the plan, and read the request's attributes. ---- */

/* Match the request again without any visitor.RULE that a client has sent. Returns: false if memory is short. */
bool ps_visits_drop_forged(struct evaluation *eval);

/* Check the request's passes for a room with `pass`, and give the matcher its visitor.RULE. key: NULL unless the rule
 * covers the request. If memory is short, an arena says so. */
void ps_visit_plan(struct evaluation *eval, const struct rule *rule, const struct penstock_text *key);

/* Returns: the decision that stands in for the rule's rate, as for a request with a pass, or NULL. */
const struct penstock_decision *ps_visit_decision(const struct evaluation *eval, const struct rule *rule);

/* Add a part for each room that protects the request. */
void ps_visits_add_parts(struct evaluation *eval);

void ps_visits_answer(const struct evaluation *eval);

/* ---- room_stage.c, room_place.c and ticket_stage.c ---- */

/* Plan the part of a rule that has a room. It reads the request's attributes. */
void ps_room_plan(struct evaluation *eval, struct rule_part *part, bool has_priority);

/* After the last part, if the request polls or some room has `pass`. It may add a part for each such room. */
void ps_rooms_end_plan(struct evaluation *eval);

enum stage ps_stage_room(struct evaluation *eval);
enum stage ps_stage_stock_reply(struct evaluation *eval);
enum stage ps_stage_enter(struct evaluation *eval);
enum stage ps_stage_enter_reply(struct evaluation *eval);
enum stage ps_stage_ticket(struct evaluation *eval);
enum stage ps_stage_spend_reply(struct evaluation *eval);
enum stage ps_stage_pass_reply(struct evaluation *eval);
enum stage ps_stage_return_reply(struct evaluation *eval);
enum stage ps_stage_number_reply(struct evaluation *eval);
enum stage ps_stage_sync_reply(struct evaluation *eval);

/* Call it once for each of the room's calls to the store, when that is answered or cancelled. */
void ps_room_stage_end_call(struct evaluation *eval);

/* Call it before any refund. The report must be completed. */
void ps_room_report(struct evaluation *eval, const struct penstock_report *report, struct moment now);

/* ---- override_start.c ---- */

enum stage ps_stage_override(struct evaluation *eval);
enum stage ps_stage_override_reply(struct evaluation *eval);

/* ---- former_scope.c ---- */

enum stage ps_stage_former_scope(struct evaluation *eval);
enum stage ps_stage_former_scope_reply(struct evaluation *eval);

/* Forget what the part's key used under the former scope. */
void ps_former_scope_forget(const struct evaluation *eval, const struct rule_part *part);

/* ---- key_quota.c ---- */

/* Plan a part whose rule may be short of room for keys. It reads the request's attributes. */
void ps_key_quota_plan(struct evaluation *eval, struct rule_part *part);

/* The first runs before the store's precheck, and returns whether one is needed. The second runs after it. Either may
 * refuse the request. */
bool ps_key_quotas_claim(struct evaluation *eval);
void ps_key_quotas_check(struct evaluation *eval);

/* Give back the claims, except those for keys that an admitted request has added. */
void ps_key_quotas_release(struct evaluation *eval, struct moment now);

/* ---- precheck.c ---- */

enum stage ps_stage_precheck(struct evaluation *eval);
enum stage ps_stage_precheck_reply(struct evaluation *eval);

/* ---- charge.c ---- */

enum stage ps_stage_proceed(struct evaluation *eval);
enum stage ps_stage_charge(struct evaluation *eval);
enum stage ps_stage_charge_reply(struct evaluation *eval);

/* Gather the answer from the decisions as they stand. Returns: the next stage. */
enum stage ps_conclude(struct evaluation *eval, struct moment now);

/* Refuse the request in the name of a part, whatever its charge says. */
void ps_refuse(struct evaluation *eval, struct rule_part *part, struct penstock_decision refusal);

/* Leave a part's charge out of those that are judged together, or put it back. */
void ps_set_aside(struct evaluation *eval, struct rule_part *part);
void ps_put_back(struct evaluation *eval, struct rule_part *part);

/* If another engine has taken over, point the local charges at the limiters that have their keys now. */
void ps_redirect_charges(struct evaluation *eval);

void ps_refund_locals(struct evaluation *eval, struct moment now);

/* ---- details.c ---- */

/* Ask the store what a refused request's answer lacks. Returns: false if there is nothing to ask. */
bool ps_details_ask(struct evaluation *eval);
enum stage ps_stage_details_reply(struct evaluation *eval);

/* ---- idempotency.c ---- */

/* Returns: the values of the rule's `idempotency` attribute in the request that was just matched, or NULL. */
const struct attribute_value *ps_idempotency_values(struct match_state *match, const struct rule *rule);

/* ---- adjust.c ---- */

enum stage ps_stage_adjust(struct evaluation *eval);
enum stage ps_stage_adjust_reply(struct evaluation *eval);

/* ---- answer.c ---- */

/* Whether the part gets an outcome in the answer. */
bool ps_part_has_outcome(const struct evaluation *eval, const struct rule_part *part);

/* late_ns: how long ago the local rules were asked. */
void ps_answer(struct evaluation *eval, int64_t late_ns);
void ps_answer_failure(struct penstock_job *job, int status, const struct rule *rule, const char *problem);

/* ---- settle.c ---- */

/* What becomes of a part's charge. */
struct settlement {
	uint64_t cost; /* the true one */
	bool refunds;  /* the request does not count at all */
	bool resets;   /* and neither does anything else that its key has used */
};

/* Fill in the result or the status, if the report gives only the other. */
struct penstock_report ps_report_completed(struct penstock_report report);

/* Returns: whether `truth` gives no enforced rule a cost that is not valid for it. */
bool ps_truth_is_valid(const struct evaluation *eval, const struct penstock_request *truth);

/* Either may be NULL. A report must be completed. */
struct settlement ps_settlement_of(const struct rule_part *part, const struct penstock_report *report,
                                   const struct penstock_request *truth);

/* A settlement has two steps. The first changes the key's use, with store calls that need no answer. The second does
 * what follows from that: it tells the observer, and counts a failure. */
void ps_settlement_apply(const struct evaluation *eval, const struct rule_part *part, struct settlement settlement,
                         struct moment now);
void ps_settlement_conclude(const struct evaluation *eval, struct rule_part *part, struct settlement settlement,
                            struct moment now);

/* Replace what a part was charged, and nothing else. */
void ps_settle_part(const struct evaluation *eval, const struct rule_part *part, uint64_t cost, struct moment now);

/* No outcome will come for an admitted request, so its open charges stay. */
void ps_keep_charges(struct evaluation *eval);

/* Undo an admission that its caller has not been told of. */
void ps_undo_admission(struct evaluation *eval);

/* ---- keys.c ---- */

/* Forget what the part's key has used, and end its lockout. */
void ps_forget_part(const struct evaluation *eval, const struct rule_part *part, struct moment now);

/* ---- journal_hooks.c ---- */

/* These skip parts that are not local. `more` is negative for a refund. */
void ps_journal_admission(const struct evaluation *eval);
void ps_journal_settlement(const struct evaluation *eval, const struct rule_part *part, int64_t more,
                           struct moment now);
/* The operation of the job's request, once it is done. */
void ps_journal_adjustment(const struct evaluation *eval, const struct rule_part *part);
/* A reset or a lockout. */
void ps_journal_event(const struct evaluation *eval, const struct rule_part *part, enum journal_kind kind,
                      struct moment now);

/* ---- wakeups.c ---- */

/* Resume the job of a struct slow_path by due_ns, or at once. Any thread may call these, with any locks held. Being
 * woken early does no harm. */
void ps_wake_at(void *context, int64_t due_ns);
void ps_wake(void *slow);

/* Call it only when nothing can wake the job any more. */
void ps_wakeup_cancel(struct slow_path *slow);

/* Block until one of the caller's waiting jobs has made some progress. */
void ps_wakeups_await(struct evaluation *eval);

/* ---- inline_request.c ---- */

void ps_inline_rule_release(struct penstock_caller *caller, struct inline_rule *rule);
void ps_inline_rules_free(struct penstock_caller *caller);

/* ---- job.c ---- */

/* is_key_operation: as for ps_plan. Returns: the planned evaluation, or NULL if the job has its answer. */
struct evaluation *ps_open_job(struct penstock_caller *caller, struct penstock_job *job, bool is_key_operation);

/* Give the job an evaluation with no parts. Returns: NULL, with the job answered, if memory ran out. */
struct evaluation *ps_open_evaluation(struct penstock_caller *caller, struct penstock_job *job);

static inline bool job_is_pending(const struct penstock_job *job)
{
	return evaluation_of(job) && evaluation_of(job)->awaits;
}
