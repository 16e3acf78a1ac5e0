#include "rules/persist/journal.h"

#include <assert.h>

#include "rules/engine/internal.h"

#define BRIEF_NS (10 * PENSTOCK_SECOND)

uint64_t ps_journal_salt(const struct penstock_engine *engine)
{
	return ps_key_hash(&engine->secret, "journal", strlen("journal")).low;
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

/* Switch halves before the epoch changes, so that no page of the new epoch lies in the half that the next epoch
 * overwrites. */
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

void ps_journal_append(struct journal *journal, struct journal_cursor *position, const struct journal_record *record,
                       int64_t lasts_ns)
{
	const struct saved_key *saved = &record->saved;
	if (saved->word_count > JOURNAL_KIND_WORDS_MAX)
		return;
	struct journal_cursor cursor = *position;
	const size_t count = JOURNAL_FIXED_WORDS + saved->word_count;
	const int64_t epoch_ns = journal->epoch_ns;
	const bool is_brief = lasts_ns < BRIEF_NS;
	if (cursor.epoch_ns != epoch_ns || cursor.words_left < count ? !claim_page(journal, &cursor, epoch_ns, is_brief)
	                                                             : cursor.is_in_reserve && is_brief)
		return;
	uint64_t words[JOURNAL_FIXED_WORDS + JOURNAL_KIND_WORDS_MAX];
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
	assert(count <= cursor.words_left);
	cursor.words_left -= count;
	*position = cursor;
}
