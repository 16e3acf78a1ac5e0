/* The state of one request on its way through the engine. driver.c takes it through these steps, in order:
 *
 *   plan      plan.c: find the rules that cover it. visit.c checks its passes, rule_input.c reads each rule's key,
 *             limit and cost, and parts.c prepares the charges
 *   room      room_stage.c: a waiting room holds it back, or sets what it must leave for those in line
 *   inherit   override_start.c, former_scope.c: count what its keys used before an override or a change of the rule
 *   precheck  precheck.c: any rule may refuse it early. Nothing is charged
 *   queue     queue_stage.c: it waits in a bucket's queue, holding nothing else, and then repeats the precheck
 *   permit    guard_stage.c: it gets its concurrency permits, waiting if need be
 *   charge    charge.c: breakers are entered, and every rule is charged or none is. answer.c combines the verdicts
 *   details   details.c: if it was refused, the store may be asked what the answer still lacks
 *   ticket    ticket_stage.c: it spends its ticket and may get a pass, or it gets a ticket
 *   settle    settle.c: after the answer, the caller may report the true cost or the outcome
 *
 * A stage is a function that returns the next stage. If it has called the store or must wait, it sets `awaits`, and the
 * driver resumes from there later. Most requests need only the plan and the charge. Private to src/rules. */
#pragma once

#include <assert.h>

#include "rules/decision/caller.h"
#include "rules/decision/key_limit.h"

/* A _REPLY stage reads the store's answer to a call that an earlier stage made. driver.c lists the transitions. */
enum stage {
	STAGE_ROOM,
	STAGE_STOCK_REPLY,
	STAGE_OVERRIDE,
	STAGE_OVERRIDE_REPLY,
	STAGE_FORMER_SCOPE,
	STAGE_FORMER_SCOPE_REPLY,
	STAGE_PRECHECK,
	STAGE_PRECHECK_REPLY,
	STAGE_RESERVE,
	STAGE_RESERVE_REPLY,
	STAGE_ENTER, /* a visitor who has joined a bucket's queue spends its ticket */
	STAGE_ENTER_REPLY,
	STAGE_QUEUE,
	STAGE_PERMIT,
	STAGE_PROCEED,
	STAGE_CHARGE,
	STAGE_CHARGE_REPLY,
	STAGE_DETAILS_REPLY,
	STAGE_TICKET,
	STAGE_SPEND_REPLY,
	STAGE_PASS_REPLY,
	STAGE_RETURN_REPLY,
	STAGE_NUMBER_REPLY,
	STAGE_SYNC_REPLY,
	STAGE_ADJUST, /* an operator's change to a key has only these two: see adjust.c */
	STAGE_ADJUST_REPLY,
	STAGE_ANSWERED,
};

enum awaited {
	AWAITS_NOTHING,
	AWAITS_STORE, /* the answer to `call` */
	AWAITS_TURN,  /* its turn in a queue, or a permit: see slow->wakeup */
};

/* What has become of an admitted request's charge. */
enum charge_state {
	CHARGE_OPEN,        /* no outcome is known yet */
	CHARGE_KEPT,        /* it counts, though its true cost may yet differ */
	CHARGE_REFUNDED,    /* or its key was reset */
	CHARGE_HANDED_OVER, /* to a receipt, or to a visitor's pass */
};

/* One rule's part in a request. A rate's charge is `local` or `shared`; a limit of 0 or unlimited has neither. */
struct rule_part {
	const struct rule *rule;
	struct penstock_text key;
	uint64_t cost;
	const struct penstock_decision *decision; /* its rate's: that of the charge, or a constant one */
	struct charge *local;
	struct penstock_store_charge *shared;
	struct guard_part *guard;
	struct wait *wait;
	struct key_limit *own_limit;              /* or NULL: it stands in for the limit at limit_index */
	const struct penstock_text *unfolded_key; /* or NULL: the key as sent, under which earlier use may be */
	uint32_t limit_index;
	uint8_t limiter_kind; /* an enum limiter_kind */
	bool is_hidden;       /* the file's limit, still counting behind the override in the part before */
	uint8_t charge_state; /* an enum charge_state */
};

struct evaluation {
	struct penstock_store_call call;
	struct penstock_caller *caller;
	struct penstock_job *job;
	struct evaluation *next_spare;
	struct arena arena;
	struct moment now; /* refreshed after each wait, until the request is charged */
	enum stage stage;
	enum awaited awaits;
	bool has_time;
	bool is_read_only; /* look_only or rehearse: nothing is charged */
	bool is_dry_run;   /* rehearse: the real costs are judged */
	bool blocks;       /* its caller is inside penstock_decide */
	bool has_blocked;  /* its caller has been inside penstock_wait */
	bool is_refused;   /* an enforced rule refuses it without a charge */
	bool asked_store;  /* so the shared charges have decisions */
	bool admitted;     /* by the stages so far */

	struct rule_part *parts; /* in file order */
	struct penstock_outcome *outcomes;
	size_t part_count;
	struct charge *locals, *shadows;
	struct penstock_store_charge *shareds;
	size_t local_count, shadow_count, shared_count;

	struct slow_path *slow;          /* NULL if it needs only the plan and the charge */
	struct trace *trace;             /* NULL unless the caller has an observer: see trace.h */
	struct inline_rule *inline_rule; /* NULL unless the request brings its own limit: see inline_request.c */
};

/* The state of the stages that most requests skip. ps_slow_path() creates it. */
struct slow_path {
	struct evaluation *eval;
	struct room_request *room; /* for the waiting room that it must get through, or NULL */
	struct visit *visits;      /* in rooms with `pass` */
	struct guard_part *guards; /* in the order that permits are taken */
	struct wait *waits;        /* in the order that queues are joined */
	struct key_quota *key_quotas;
	struct wait *reserving; /* for STAGE_RESERVE_REPLY */
	bool has_earlier_use;   /* a key may have use to inherit, after an override or a change of the rule */
	bool has_prechecked;    /* the store was asked since the latest STAGE_PRECHECK */

	struct heap_node wakeup;
	int64_t arrived_ns;
	int64_t queued_ns, permit_wait_ns; /* time spent in finished waits: in all, and for permits */
	bool has_waited;                   /* so it may have a wakeup */
	bool was_let_in;                   /* by the room, before a reload */
	bool has_open_charges;             /* some rule must hear if they are kept */
	bool stops_waiting, has_report;
};

extern const struct penstock_decision ps_allow_unlimited, ps_never, ps_unavailable;

/* Returns: NULL for a job that has ended. The public header has only an incomplete type for this field. */
static inline struct evaluation *evaluation_of(const struct penstock_job *job)
{
	return (struct evaluation *)job->receipt;
}

static inline struct moment eval_now(const struct evaluation *eval)
{
	return eval->has_time ? eval->now : clock_now(&eval->caller->engine->clock);
}

static inline const struct rule_state *part_state(const struct evaluation *eval, const struct rule_part *part)
{
	return &eval->caller->engine->states[part->rule->public.index];
}

static inline const struct penstock_limit *part_limit(const struct rule_part *part)
{
	return UNLIKELY(part->own_limit) ? &part->own_limit->limit : &part->rule->limits[part->limit_index];
}

/* Pass the part's own limit on to its charge. One of 0 or unlimited is left out, as it would forget the key's use. */
static inline void part_pass_own_limit(const struct rule_part *part)
{
	struct key_limit *own = limit_counts(part_limit(part)) ? part->own_limit : NULL;
	if (part->local)
		part->local->own_limit = own ? &own->local : NULL;
	else if (part->shared)
		part->shared->own_limit = own ? &own->limit : NULL;
}

static inline bool part_is_enforced(const struct rule_part *part)
{
	return !part->rule->public.shadow && !part->is_hidden;
}

/* Whether an admitted request has a charge of this part that it can still settle. The part may have none, or be a
 * shadow that would have refused. */
static inline bool part_is_charged(const struct evaluation *eval, const struct rule_part *part)
{
	return (part->local || part->shared) && part->decision->verdict == PENSTOCK_ALLOW &&
	       part->charge_state <= CHARGE_KEPT && !eval->is_dry_run;
}

/* How much of the limit the request must leave for others. NULL for a part with no charge. */
static inline uint64_t *part_headroom(const struct rule_part *part)
{
	return part->local ? &part->local->headroom : part->shared ? &part->shared->headroom : NULL;
}

static inline struct key part_hash(const struct evaluation *eval, const struct rule_part *part)
{
	return part->local        ? part->local->key
	       : part->key.length ? engine_key(eval->caller->engine, part->key)
	                          : GLOBAL_KEY;
}

/* ps_rule_limiter_redirect for a local part. */
static inline uint64_t part_redirect(const struct evaluation *eval, const struct rule_part *part, uint64_t amount,
                                     struct charge *charge)
{
	return ps_rule_limiter_redirect(part_state(eval, part)->limiters[part->limiter_kind],
	                                part->limit_index ? &part->rule->limits[part->limit_index] : NULL, amount,
	                                charge);
}

/* Whether `other` has a key that is not this part's. Requests in one queue may then fare differently under `other`. */
static inline bool part_key_differs(const struct rule_part *other, const struct rule_part *part)
{
	return other->key.length && !text_equal(other->key, part->key);
}

/* How much longer the request's own max_wait_ns lets it wait. */
static inline int64_t wait_allowed_ns(const struct evaluation *eval)
{
	const int64_t max_wait_ns = eval->job->request.max_wait_ns;
	return max_wait_ns ? later(earlier(max_wait_ns, PENSTOCK_PERIOD_MAX) - eval->slow->queued_ns, 0) : INT64_MAX;
}

static inline enum stage stage_after_room(const struct evaluation *eval)
{
	return eval->slow->has_earlier_use ? STAGE_OVERRIDE : STAGE_PRECHECK;
}
