/* Writing the journal. */
#include "rules/persist/journal.h"

#include "rules/decision/queue_stage.h"
#include "rules/engine/limit_words.h"

#define BRIEF_NS (10 * PENSTOCK_SECOND)
#define KIND_WORDS_MAX 32

uint64_t ps_journal_salt(const struct penstock_engine *engine)
{
	return ps_key_hash(&engine->secret, "journal", strlen("journal")).low;
}

uint64_t ps_journal_name(const char *rule_name)
{
	return ps_key_hash(&(struct key_secret){ 0 }, rule_name, strlen(rule_name)).low;
}

void ps_journal_begin(struct journal *journal, struct penstock_engine *engine, void *memory, size_t bytes)
{
	*journal = (struct journal){ .words = memory,
		                     .half_pages = bytes / JOURNAL_PAGE_BYTES / 2,
		                     .salt = ps_journal_salt(engine),
		                     .epoch_ns = later(clock_now(&engine->clock).monotonic_ns, 1),
		                     .may_change_halves = true };
	engine->common->journal = journal;
}

/* The half changes first, so a page of the new epoch never lies in the half that the next one writes over. */
void ps_journal_rotate(struct journal *journal, int64_t now_ns)
{
	if (journal->may_change_halves)
		journal->claims = ~journal->claims & 1;
	journal->may_change_halves = false;
	journal->epoch_ns = later(now_ns, journal->epoch_ns + 1);
}

void ps_journal_saved(struct journal *journal)
{
	journal->may_change_halves = true;
}

static void put_word(struct journal_cursor *cursor, uint64_t word)
{
	atomic_store_explicit(cursor->next++, word, memory_order_relaxed);
}

static bool claim_page(struct journal *journal, struct journal_cursor *cursor, int64_t epoch_ns, bool is_brief)
{
	const size_t common_pages = journal->half_pages / 2;
	if (journal->claims / 2 >= (is_brief ? common_pages : journal->half_pages))
		return false;
	const uint64_t claim = atomic_fetch_add(&journal->claims, 2), page = claim / 2;
	if (page >= journal->half_pages)
		return false;
	*cursor =
	        (struct journal_cursor){ epoch_ns,
		                         journal->words + (claim % 2 * journal->half_pages + page) * JOURNAL_PAGE_WORDS,
		                         JOURNAL_PAGE_WORDS - 1, page >= common_pages };
	put_word(cursor, (uint64_t)epoch_ns);
	return true;
}

void ps_journal_add(struct penstock_caller *caller, const struct journal_record *record, int64_t lasts_ns)
{
	struct journal *journal = caller->engine->common->journal;
	const struct saved_key *saved = &record->saved;
	if (!journal || saved->word_count > KIND_WORDS_MAX)
		return;
	struct journal_cursor cursor = caller->cursor;
	const size_t count = JOURNAL_FIXED_WORDS + saved->word_count;
	const int64_t epoch_ns = journal->epoch_ns;
	const bool is_brief = lasts_ns < BRIEF_NS;
	if (cursor.epoch_ns != epoch_ns || cursor.words_left < count ? !claim_page(journal, &cursor, epoch_ns, is_brief)
	                                                             : cursor.is_in_reserve && is_brief)
		return;
	uint64_t words[JOURNAL_FIXED_WORDS + KIND_WORDS_MAX];
	words[1] = record->name;
	words[2] = (uint64_t)record->at_ns;
	words[3] = saved->key.low;
	words[4] = (uint64_t)saved->limit_index << 32 | saved->key.high;
	for (size_t i = 0; i < saved->word_count; i++)
		words[JOURNAL_FIXED_WORDS + i] = saved->words[i];
	const uint32_t form = (uint32_t)record->kind << 16 | record->decimals << 8 | (uint32_t)saved->word_count;
	words[0] = journal_head(journal->salt, epoch_ns, form, words + 1, count - 1);
	for (size_t i = 0; i < count; i++)
		put_word(&cursor, words[i]);
	cursor.words_left -= count;
	caller->cursor = cursor;
}

static void add_part(const struct penstock_receipt *receipt, const struct rule_part *part, enum journal_kind kind,
                     int64_t amount, int64_t queue_ns, struct moment at)
{
	const struct charge *charge = part->local;
	if (!charge)
		return;
	const struct penstock_rule *rule = &part->rule->public;
	const struct penstock_limit *limit = part_limit(part);
	const uint64_t words[] = { (uint64_t)at.unix_ns, (uint64_t)amount, (uint64_t)queue_ns,
		                   part->limit_index ? limit_id(limit) : 0 };
	const size_t word_count = kind != JOURNAL_CHARGE ? 1 : part->limit_index ? 4 : 2 + (queue_ns > 0);
	const struct journal_record record = { kind,
		                               rule->decimals,
		                               part_state(receipt, part)->journal_names[part->limiter],
		                               at.monotonic_ns,
		                               { charge->key, part->limit_index, word_count, words } };
	const bool is_by_period = kind == JOURNAL_CHARGE && limit->capacity / 8 <= limit->count;
	ps_journal_add(receipt->caller, &record, is_by_period ? limit->period_ns : INT64_MAX);
}

void ps_journal_admission(const struct penstock_receipt *receipt)
{
	for (const struct rule_part *part = receipt->parts; part < receipt->parts + receipt->part_count; part++) {
		const struct charge *charge = part->local;
		if (!charge || !charge->cost || charge->decision.verdict != PENSTOCK_ALLOW)
			continue;
		const bool is_queued = charge->decision.wait_ns && !part_has_place(part);
		add_part(receipt, part, JOURNAL_CHARGE, (int64_t)part->cost,
		         is_queued ? charge->mark.ends_ns - receipt->now.monotonic_ns : 0, receipt->now);
	}
}

void ps_journal_settlement(const struct penstock_receipt *receipt, const struct rule_part *part, int64_t more,
                           struct moment now)
{
	const struct penstock_limit *limit = part_limit(part);
	/* Left out of the middle of a queue, a charge would give the next request a slot that is taken. */
	if (!more || (more < 0 && (limit->algorithm == PENSTOCK_LEAKY_BUCKET || limit->max_wait_ns)))
		return;
	add_part(receipt, part, JOURNAL_CHARGE, more, 0, more < 0 ? receipt->now : now);
}

void ps_journal_event(const struct penstock_receipt *receipt, const struct rule_part *part, enum journal_kind kind,
                      struct moment now)
{
	add_part(receipt, part, kind, 0, 0, now);
}
