/* The stages for a rule's guards: `concurrency`, `breaker`, `block_for`, `refund` and `reset_on`.
 *
 * Permits of rules with a key are taken first, so that one key's backlog holds no permits that all keys share. Every
 * job takes them in the same order, so jobs cannot deadlock. Private to src/rules. */
#pragma once

#include "rules/decision/stages.h"

/* The retry time for a key that is refused because of its calls in flight. It is a guess: nobody knows when they will
 * end. */
#define BUSY_KEY_RETRY_NS PENSTOCK_SECOND

struct guard_part {
	struct guard_part *next;
	struct rule_part *part;
	const struct guard_state *state;
	struct penstock_decision decision; /* of all the rule's guards together */
	bool is_unchecked;                 /* as in struct penstock_answer */

	struct gate_request request;
	struct penstock_permit permit;
	bool is_waiting; /* for the permit, as far as this thread has seen */
	int64_t since_ns;
	struct penstock_pass pass;
	struct penstock_store_charge *shared_lockout;
};

/* Plan a part's guards, after its rate if it has one. reserve: the share of the permits that it must leave for higher
 * priorities. If memory is short, eval->arena says so. */
void ps_guard_plan(struct evaluation *eval, struct rule_part *part, uint32_t reserve, bool has_priority);

/* Check lockouts and breakers, which may refuse the request. Returns: whether it needs a permit. */
bool ps_guards_precheck(struct evaluation *eval);

/* Whether a permit that it lacks will not come at once. */
bool ps_permits_will_wait(const struct evaluation *eval);
bool ps_permits_have_queued(const struct evaluation *eval);

enum stage ps_stage_permit(struct evaluation *eval);

/* Take a pass from each breaker. An open breaker refuses the request. */
void ps_breakers_enter(struct evaluation *eval);

/* After the rates have decided: apply lockouts, run the shadow rules' guards, and release what a refused request
 * holds. */
void ps_guards_conclude(struct evaluation *eval, struct moment now);

/* Merge the guards' decision into an outcome that has the rate's. */
void ps_guard_gather(const struct guard_part *guard, struct penstock_outcome *outcome);

/* Whether an admitted job has anything to give back or to report. */
bool ps_guards_hold(const struct evaluation *eval);

/* Give back permits and trials, and stop waiting for any. */
void ps_permits_release(struct evaluation *eval, struct moment now);

/* After a reload, move the permits and the place in a permit queue that the request still needs to its new
 * evaluation. */
void ps_permits_transfer(struct evaluation *old, struct evaluation *eval);

static inline bool guard_refuses(const struct guard_part *guard)
{
	return guard && guard->decision.verdict != PENSTOCK_ALLOW;
}

static inline bool part_counts_failures(const struct rule_part *part)
{
	return part->guard && guard_counts_failures(part->rule->guard) && (part->local || part->shared);
}

/* Whether ps_release has anything to do. It is cheaper to ask than to read the clock for nothing. */
static inline bool needs_release(const struct slow_path *slow)
{
	if (!slow)
		return false;
	for (const struct guard_part *guard = slow->guards; guard; guard = guard->next)
		if (guard->permit.gate || guard->pass.breaker)
			return true;
	return slow->waits || slow->key_quotas || slow->has_waited;
}

/* Replace the guard's decision if this one takes precedence. */
void ps_guard_decide(struct guard_part *guard, struct penstock_decision decision);

/* ---- lockout.c, for rules with block_for ---- */

/* Returns: a charge that only checks whether the part's key is locked out in the store. */
struct penstock_store_charge ps_lockout_in_store(const struct evaluation *eval, const struct rule_part *part);

/* Refuse the part if the key is in this local table. */
void ps_lockout_check(const struct evaluation *eval, struct guard_part *guard, struct keyed_limiter *lockouts,
                      struct key key);

/* Once the rate has decided: lock the key out if it has hit its limit. */
void ps_lockout_conclude(const struct evaluation *eval, struct guard_part *guard, struct moment now);

/* End the key's lockout, and forget its failures. Does nothing to a rule without block_for. */
void ps_lockout_lift(const struct evaluation *eval, const struct guard_part *guard);

/* -- For rules that count failures -- */

/* Returns: a charge of the part's cost to its key's failures in the store. */
struct penstock_store_charge ps_failures_in_store(const struct evaluation *eval, const struct rule_part *part);

/* Whether the rate has refused the part, and calls in flight may be why. False for any other rule. */
bool ps_lockout_may_be_busy(const struct rule_part *part);

/* They are, so shorten its retry time. */
void ps_lockout_note_busy(const struct rule_part *part);

/* Count a charge that stays, and lock the key out if that leaves no room for another. */
void ps_lockout_count_failure(const struct evaluation *eval, const struct rule_part *part, uint64_t cost,
                              struct moment now);

/* The part's latest charge was no failure after all. Take it back, and end the lockout that it may have begun. */
void ps_lockout_retract_failure(const struct evaluation *eval, const struct rule_part *part, struct moment now);
