/* The checker. It knows the documented promises, and nothing of how the libraries keep them. */
#pragma once

#include "simulation/history.h"

/* How often each check applied, over all histories. */
struct coverage {
	size_t calls, admissions, refusals, exact_figures, fallbacks, shares, permits, permit_refusals;
	size_t overridden, by_calendar, variable_rate, variable_rate_refusals, recovered;
	size_t breaker_refusals, trials, full_tables, turns, waits;
	size_t arrivals, after_waits, after_reloads, given_up, failed_reloads, stalls, openings, backend_refusals;
	size_t after_losses[FLUSH + 1], after_second_loss, after_return, restored_exactly;
};

extern struct coverage coverage;

/* Returns: whether the history keeps every promise. The first breach is printed. */
bool check_history(void);

/* The same for a plan with a backend, which an admitted request reaches as it is answered, and leaves as it ends. */
bool check_backend(void);

/* The same for a plan with losses. */
bool check_losses(void);

/* ---- For the checker's own files ---- */

#define NO_RULE RULES_MAX

/* `call` may be NULL. Returns: `kept`. */
__attribute__((format(printf, 4, 5))) bool promise(bool kept, const struct call *call, unsigned rule,
                                                   const char *format, ...);

void check_at_backend(const struct call *call);
void check_hard_cap(const struct call *call, unsigned rule);
void check_answer(const struct call *call);
void check_permits(const struct call *call, unsigned rule);
void check_breaker(unsigned rule);
void check_floods(void);
void check_share(const struct call *call, unsigned rule);

struct account;
void check_limit(const struct account *account, const struct call *call);
void check_figures(const struct account *account, const struct call *call);
void check_variable_rate_refusal(const struct account *account, const struct call *call);
void check_room(const struct account *account, const struct call *call);

/* Whether the rule's table in the processes with this state_id may have been full at the time. */
bool may_be_full(unsigned rule, unsigned state_id, int64_t ns);

static inline int64_t lesser(int64_t first, int64_t second)
{
	return first < second ? first : second;
}

static inline int64_t greater(int64_t first, int64_t second)
{
	return first > second ? first : second;
}

static inline bool covers(const struct call *call, unsigned rule)
{
	return call->rules >> rule & 1;
}

/* The rule as it holds for the call's key. */
static inline const struct planned_rule *planned_for(const struct call *call, unsigned rule)
{
	const struct planned_rule *planned = &plan.rules[rule];
	return is_overridden(planned) && call->keys[planned->key] ? &plan.second_keys[rule] : planned;
}

/* The start of the fixed window that holds a Unix time. */
int64_t window_start(const struct planned_rule *rule, int64_t unix_ns);

/* Whether a rule counts two calls together. */
static inline bool count_together(const struct call *first, const struct call *second, unsigned rule)
{
	const struct planned_rule *planned = &plan.rules[rule];
	return covers(first, rule) && covers(second, rule) && first->keys[planned->key] == second->keys[planned->key] &&
	       (!planned->is_local || first->process->state_id == second->process->state_id);
}

/* Whether the request went ahead, and this rule counted it. */
static inline bool is_counted(const struct call *call, unsigned rule)
{
	return would_charge(call) && is_admitted(call) &&
	       (!has_outcome(call, rule) || call->outcomes[rule].verdict == PENSTOCK_ALLOW);
}

static inline struct fault_exposure exposure_of(const struct call *call)
{
	return fault_plan_exposure(call->process->node, call->asked.ns, call->answered.ns);
}

bool needs_permit(const struct call *call);
bool was_short_of_memory(unsigned node, int64_t from_ns, int64_t until_ns);

/* A hard cap waits for the nodes to report after a loss, and again when one of them comes late. To a new fleet an
 * empty Redis is a loss too, so a node that is cut off in its first second comes late. */
bool may_await_recovery(const struct call *call);

/* The store does not count a dry run that passes, so for one `by_fallback` is only a guess. */
bool may_be_by_fallback(const struct call *call);

/* Whether the call's shared rules may have been decided in several calls to Redis. */
bool may_be_split(const struct call *call);

/* The highest count and capacity of any config, or the lowest. */
struct quota loosest_quota(const struct planned_rule *rule);
struct quota tightest_quota(const struct planned_rule *rule);
