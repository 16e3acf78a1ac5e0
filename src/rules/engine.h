/* The engine, its callers, and the receipt that carries one request through the stages of its decision:
 *
 *   plan.c      match the rules, and work out each one's key, limit and cost
 *   decision.c  charge the local rules, then the shared ones, then the shadows; later, settle or give back
 *   answer.c    gather the outcomes into one verdict, and count them
 *
 * A waiting room adds a stage on either side of the last two: room/visit.h. Permits, breakers and lockouts
 * come just before the rates: guard/escort.h. */
#ifndef PENSTOCK_RULES_ENGINE_H
#define PENSTOCK_RULES_ENGINE_H

#include "core/ledger.h"
#include "core/local_hash.h"
#include "rules/guard/state.h"
#include "rules/hot_keys.h"
#include "rules/state/holding.h"
#include "rules/state/journal.h"
#include "rules/state/tally.h"

/* What a rule's keys have used. It points to nothing in the rule set but calendars. */
struct rule_state {
	struct ledger *ledger;     /* NULL if a store decides the rule, or it has no rate */
	struct hot_keys *hot_keys; /* NULL if the rule has no key */
	struct room *room;         /* or NULL */
	struct guard_state guard;
	struct tally *tally;
	uint64_t journal_name;
	struct holding *holdings[PIECE_COUNT]; /* of all these: the next engine's rule of this name shares them */
};

/* What an engine has in common with those that it follows, and that follow it. */
struct lineage {
	struct budget budget;
	struct tally tally; /* of whole requests */
	struct breaker_watch breaker_watch;
	struct journal *journal; /* or NULL */
	bool is_saved;           /* so its keys must mean the same on any machine */
	struct local_hash hash;
};

struct penstock_engine {
	struct clock clock;
	struct key_secret secret;
	struct penstock_rules *rules;
	struct rule_state *states; /* by rule */
	bool shared;
	bool total_hot_keys, only_refused_hot_keys;
	struct lineage *lineage;
	struct holding *lineage_holding;
	struct succession *succession; /* until it has taken over */
	atomic_size_t references;      /* its maker's, and one for each caller */
};

/* One thread's own data for a rule. */
struct rule_use {
	void *binding, *lockout_binding;
	bool bound, lockout_bound;
	struct sampler sampler;
	struct tally_row *row;
};

struct penstock_caller {
	struct penstock_engine *engine;
	struct penstock_store *store;
	struct match_state *match, *early_match;
	struct rule_use *uses; /* by rule */
	uint64_t random;
	struct tally_row *row;
	size_t open_jobs;
	struct penstock_receipt *spare_receipts;
	struct turns turns;
	struct journal_pen pen;
	struct penstock_job own_job; /* for penstock_decide */
};

/* One rule's part in a request. With no charge and no guard, the rule refuses it unasked. */
struct part {
	const struct rule *rule;
	struct penstock_text key;
	uint64_t cost;
	struct charge *local;
	struct penstock_store_charge *shared;
	struct guard_part *guard;
};

struct penstock_receipt {
	struct penstock_store_call call;
	struct penstock_caller *caller;
	struct penstock_job *job;
	struct penstock_receipt *next_spare;
	struct arena arena;
	struct moment now;
	bool has_time;
	bool looks;     /* nothing is charged, */
	bool rehearses; /* though the costs are real */

	struct part *parts; /* in file order */
	struct penstock_outcome *outcomes;
	size_t part_count;
	struct charge *locals, *shadows;
	size_t local_count, shadow_count;

	struct visit *visit;   /* to the first waiting room that covers the request, or NULL */
	struct escort *escort; /* NULL unless a guarded rule covers it */

	bool barred;      /* an enforced rule refuses it unasked */
	bool asked_store; /* so the shared charges have decisions */
	bool admitted;    /* by the stages so far */
};

static inline struct moment engine_now(struct penstock_engine *engine, const struct penstock_request *request)
{
	return request->has_time ? moment_of(request->unix_ns, request->unix_ns) : clock_now(&engine->clock);
}

/* No key goes on with zeros where another ends, so a short one may be filled up to the size that is fastest. */
static inline struct key engine_key(const struct penstock_engine *engine, struct penstock_text key)
{
	const struct lineage *lineage = engine->lineage;
	if (lineage->is_saved)
		return ps_key_hash(&engine->secret, key.bytes, key.length);
	return key.length && key.length < WORD_BYTES
	               ? local_hash_of(&lineage->hash, &(uint64_t){ htole64(short_word(key)) }, WORD_BYTES)
	               : local_hash_of(&lineage->hash, key.bytes, key.length);
}

static inline struct moment receipt_now(const struct penstock_receipt *receipt)
{
	return receipt->has_time ? receipt->now : clock_now(&receipt->caller->engine->clock);
}

/* Of its rate. */
static inline const struct penstock_decision *part_decision(const struct part *part)
{
	static const struct penstock_decision never = { .verdict = PENSTOCK_NEVER };
	return part->local ? &part->local->decision : part->shared ? &part->shared->decision : &never;
}

static inline bool rule_has_ledger(const struct penstock_engine *engine, const struct rule *rule)
{
	return rule->has_rate && (!engine->shared || !rule->is_shared);
}

static inline struct ledger_options rule_ledger_options(const struct penstock_engine *engine, const struct rule *rule)
{
	return (struct ledger_options){ .limits = rule->limits,
		                        .limit_count = rule->limit_count,
		                        .own_bytes = rule->own_bytes,
		                        .shared = rule->competes ? &engine->lineage->budget : NULL,
		                        .evict = rule->evict };
}

/* Fill in the receipt's parts and charges. Returns: false, with the job's answer set, if that fails. */
bool ps_plan(struct penstock_receipt *receipt);

/* What a request costs on a rule, where `given` is the value of the rule's cost attribute, if there is one.
 * Returns: NULL, or a phrase that says what is wrong. */
const char *ps_rule_cost(const struct rule *rule, const struct penstock_request *request,
                         const struct penstock_text *given, uint64_t *cost);

/* The stages from the guards on, from the rates on, and from the store's answer on.
 * Each returns: whether the job is complete. */
bool ps_charge_job(struct penstock_receipt *receipt);
bool ps_charge_rates(struct penstock_receipt *receipt);
bool ps_conclude(struct penstock_receipt *receipt, struct moment now);

void ps_give_back_locals(struct penstock_receipt *receipt, struct moment now);
void ps_settle_part(const struct penstock_receipt *receipt, const struct part *part,
                    const struct penstock_request *truth, struct moment now);

/* Undo an admission that its caller has not been told of. */
void ps_take_back(struct penstock_receipt *receipt);

/* late_ns: how long ago the local rules were asked. */
void ps_answer(struct penstock_receipt *receipt, int64_t late_ns);
void ps_answer_failure(struct penstock_job *job, int status, const struct rule *rule, const char *problem);

#endif
