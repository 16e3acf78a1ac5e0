/* Turns a request's charges, settlements, resets and lockouts into journal records. */
#include "core/limiter/inline_limit.h"
#include "rules/decision/queue_stage.h"
#include "rules/engine/limit_words.h"

void ps_journal_add(struct penstock_caller *caller, const struct journal_record *record, int64_t lasts_ns)
{
	if (caller->engine->common->journal)
		ps_journal_append(caller->engine->common->journal, &caller->cursor, record, lasts_ns);
}

/* An inline limit is in no rule file, so the record is the whole key, whatever was done to it. */
static void add_inline_key(struct penstock_caller *caller, const struct charge *charge)
{
	uint64_t words[INLINE_KEY_WORDS];
	struct moment at;
	if (!caller->engine->common->journal ||
	    !ps_inline_limiter_export_key(charge->keyed_limiter, charge->key, &caller->engine->clock, words, &at))
		return;
	const struct journal_record record = { JOURNAL_EXTENSION, .at_ns = at.monotonic_ns,
		                               .saved = { charge->key, INLINE_KEY_TAG, INLINE_KEY_WORDS, words } };
	ps_journal_add(caller, &record, (int64_t)words[0] - at.unix_ns);
}

/* Add what a record needs beyond a charge under the rule's own limit. Returns: how many words it then has. */
NOINLINE static size_t add_limit_words(const struct evaluation *eval, const struct rule_part *part,
                                       enum journal_kind kind, struct moment at, uint64_t *words)
{
	const struct penstock_request *request = &eval->job->request;
	const struct charge *charge = part->local;
	const struct own_limit *own = charge->own_limit;
	const int64_t then_ns =
	        kind == JOURNAL_ADJUSTMENT && request->used_unix_ns ? request->used_unix_ns : at.unix_ns;
	words[JOURNAL_LIMIT_ID] = limit_id(&part->rule->limits[part->limit_index]);
	words[JOURNAL_OWN_COUNT] = own ? own->count : UINT64_MAX;
	words[JOURNAL_WINDOW_END] =
	        own && own->calendar ? (uint64_t)own->calendar->window_end(own->calendar, then_ns) : 0;
	if (kind == JOURNAL_CHARGE)
		return own ? JOURNAL_OPERATION : JOURNAL_OWN_COUNT;
	words[JOURNAL_OPERATION] = request->operation;
	words[JOURNAL_PAST_TIME] = (uint64_t)(kind == JOURNAL_REFUND ? charge->mark.charged_ns : request->used_unix_ns);
	words[JOURNAL_REMAINING] = kind == JOURNAL_REFUND ? journal_remaining(*charge, at) : charge->decision.remaining;
	return JOURNAL_ADJUSTMENT_WORDS;
}

static void add_part(const struct evaluation *eval, const struct rule_part *part, enum journal_kind kind,
                     int64_t amount, int64_t queue_ns, struct moment at)
{
	const struct charge *charge = part->local;
	if (!charge)
		return;
	if (UNLIKELY(eval->inline_rule)) {
		add_inline_key(eval->caller, charge);
		return;
	}
	const struct penstock_rule *rule = &part->rule->public;
	const struct penstock_limit *limit = part_limit(part);
	uint64_t words[JOURNAL_ADJUSTMENT_WORDS];
	words[JOURNAL_UNIX_TIME] = (uint64_t)at.unix_ns;
	words[JOURNAL_AMOUNT] = (uint64_t)amount;
	words[JOURNAL_QUEUE] = (uint64_t)queue_ns;
	size_t word_count = kind == JOURNAL_CHARGE ? JOURNAL_QUEUE + (queue_ns > 0) : JOURNAL_AMOUNT;
	if (kind == JOURNAL_CHARGE ? part->limit_index || charge->own_limit
	                           : kind == JOURNAL_ADJUSTMENT || kind == JOURNAL_REFUND)
		word_count = add_limit_words(eval, part, kind, at, words);
	const struct journal_record record = { kind,
		                               rule->decimals,
		                               part_state(eval, part)->journal_names[part->limiter_kind],
		                               at.monotonic_ns,
		                               { charge->key, part->limit_index, word_count, words } };
	/* A charge matters for about a period, unless its bucket takes many periods to refill. */
	const bool is_by_period = kind == JOURNAL_CHARGE && limit->capacity / 8 <= limit->count;
	ps_journal_add(eval->caller, &record, is_by_period ? limit->period_ns : INT64_MAX);
}

void ps_journal_admission(const struct evaluation *eval)
{
	for (const struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++) {
		const struct charge *charge = part->local;
		if (!charge || !charge->cost || charge->decision.verdict != PENSTOCK_ALLOW)
			continue;
		const bool is_queued = charge->decision.wait_ns && !part_has_place(part);
		add_part(eval, part, JOURNAL_CHARGE, (int64_t)part->cost,
		         is_queued ? charge->mark.ends_ns - eval->now.monotonic_ns : 0, eval->now);
	}
}

void ps_journal_settlement(const struct evaluation *eval, const struct rule_part *part, int64_t more, struct moment now)
{
	const struct penstock_limit *limit = part_limit(part);
	/* A refund in the middle of a queue is not recorded: replaying it would give the next request a slot that is
	 * taken. */
	if (!more || (more < 0 && (limit->algorithm == PENSTOCK_LEAKY_BUCKET || limit->max_wait_ns)))
		return;
	if (more < 0 && part->rule->is_hard_cap && eval->caller->engine->common->journal)
		add_part(eval, part, JOURNAL_REFUND, -more, 0, now);
	else
		add_part(eval, part, JOURNAL_CHARGE, more, 0, more < 0 ? eval->now : now);
}

void ps_journal_adjustment(const struct evaluation *eval, const struct rule_part *part)
{
	add_part(eval, part, JOURNAL_ADJUSTMENT, (int64_t)part->cost, 0, eval->now);
}

void ps_journal_event(const struct evaluation *eval, const struct rule_part *part, enum journal_kind kind,
                      struct moment now)
{
	add_part(eval, part, kind, 0, 0, now);
}
