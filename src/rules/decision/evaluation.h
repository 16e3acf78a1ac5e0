/* One request on its way through the engine. driver.c takes it through the stages, in this order:
 *
 *   match     plan.c: the rules that cover it, and each one's key, limit and cost
 *   room      room_stage.c: a waiting room holds it back, or sets what it must leave for those in line
 *   inherit   override_start.c, former_scope.c: after such a change, what its keys used before is brought in
 *   look      precheck.c: any rule may refuse it early. Nothing is charged
 *   wait      queue_stage.c: it takes a place in a bucket's queue, and holds nothing else until its turn. Then it goes
 *             back to `look`
 *   permit    guard_stage.c: it gets its permits, waiting if need be
 *   charge    charge.c: breakers are entered and every rule is charged, or none. answer.c gathers the verdicts
 *   ticket    room_stage.c: its ticket is spent, or it gets one
 *   go ahead  the caller has the answer
 *   settle    settle.c: the true cost, a refund, the outcome
 *
 * A stage is a function that returns the next one. If it has called the store or must wait, it says so in `awaits`, and
 * the driver goes on from there later. Most requests need only `match` and `charge`. */
#pragma once

#include <assert.h>

#include "rules/decision/caller.h"
#include "util/text.h"

/* A stage whose name is in the past tense reads the store's answer to the one before. */
enum stage {
	STAGE_ROOM,
	STAGE_OVERRIDE,
	STAGE_OVERRIDE_REPLY,
	STAGE_FORMER_SCOPE,
	STAGE_FORMER_SCOPE_REPLY,
	STAGE_PRECHECK,
	STAGE_PRECHECK_REPLY,
	STAGE_RESERVE,
	STAGE_RESERVE_REPLY,
	STAGE_ENTER, /* a visitor who has a place in a queue spends its ticket */
	STAGE_ENTER_REPLY,
	STAGE_QUEUE,
	STAGE_PERMIT,
	STAGE_PROCEED,
	STAGE_CHARGE,
	STAGE_CHARGE_REPLY,
	STAGE_TICKET,
	STAGE_SPEND_REPLY,
	STAGE_NUMBER_REPLY,
	STAGE_SYNC_REPLY,
	STAGE_ANSWERED,
};

enum awaited {
	AWAITS_NOTHING,
	AWAITS_STORE, /* the answer to `call` */
	AWAITS_TURN,  /* in a queue or for a permit: `wakeup` */
};

/* One rule's part in a request. */
struct rule_part {
	const struct rule *rule;
	struct penstock_text key;
	uint64_t cost;
	const struct penstock_decision *decision; /* of its rate: a charge's, or one that needed no charge */
	struct charge *local;
	struct penstock_store_charge *shared;
	struct guard_part *guard;
	struct wait *wait;
	uint32_t limit_index;
	uint8_t limiter_kind; /* an enum limiter_kind */
	bool is_hidden;       /* the file's limit, counting on beside the part before: see override_counts_apart */
	bool is_refunded;
};

struct evaluation {
	struct penstock_store_call call;
	struct penstock_caller *caller;
	struct penstock_job *job;
	struct evaluation *next_spare;
	struct arena arena;
	struct moment now; /* once it is charged, the time of that */
	enum stage stage;
	enum awaited awaits;
	bool has_time;
	bool is_read_only; /* nothing is charged, */
	bool is_dry_run;   /* though the costs are real */
	bool blocks;       /* its caller is inside penstock_decide */
	bool is_refused;   /* an enforced rule refuses it without a charge */
	bool asked_store;  /* so the shared charges have decisions */
	bool admitted;     /* by the stages so far */

	struct rule_part *parts; /* in file order */
	struct penstock_outcome *outcomes;
	size_t part_count;
	struct charge *locals, *shadows;
	struct penstock_store_charge *shareds;
	size_t local_count, shadow_count, shared_count;

	struct slow_path *slow;          /* NULL unless it needs more stages than `match` and `charge` */
	struct inline_rule *inline_rule; /* NULL unless the request brings its own limit: see inline_plan.c */
};

/* What the other stages keep. */
struct slow_path {
	struct evaluation *eval;
	struct room_request *room; /* to the first waiting room that covers the request, or NULL */
	struct guard_part *guards; /* in the order that permits are taken */
	struct wait *waits;        /* in the order that queues are joined */
	struct key_quota *key_quotas;
	struct wait *reserving; /* for STAGE_RESERVE_REPLY */
	bool has_earlier_use;   /* perhaps, under the file's limit or the other scope */
	bool has_prechecked;    /* at the store, since the latest STAGE_PRECHECK */

	struct heap_node wakeup;
	int64_t arrived_ns;
	int64_t queued_ns, permit_wait_ns; /* the waits that have ended: all of them, and those for permits */
	bool has_waited;                   /* so it may have a wakeup */
	bool was_let_in;                   /* by the room, before a reload */
	bool stops_waiting, has_report;
};

extern const struct penstock_decision ps_allow_unlimited, ps_never, ps_unavailable;

/* NULL for a job that has ended. The public header has only an incomplete type for it. */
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
	return &part->rule->limits[part->limit_index];
}

static inline bool part_is_enforced(const struct rule_part *part)
{
	return !part->rule->public.shadow && !part->is_hidden;
}

/* What its request must leave for others. NULL for a part with no charge. */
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

/* Whether a request that shares this part's key may well have another key in `other`, and so fare differently there. */
static inline bool part_key_differs(const struct rule_part *other, const struct rule_part *part)
{
	return other->key.length && !text_equal(other->key, part->key);
}

static inline enum stage stage_after_room(const struct evaluation *eval)
{
	return eval->slow->has_earlier_use ? STAGE_OVERRIDE : STAGE_PRECHECK;
}
