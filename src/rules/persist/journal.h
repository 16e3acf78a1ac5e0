/* A write-ahead log of what has been charged since the state was last saved. It is written to memory that outlives the
 * process, such as a mapped file, so a crash forgives nothing and a charge costs no system call.
 *
 * An epoch runs from the start of one save to the start of the next, and is named by that time. A record is written
 * after its change, so whatever a saved state lacks is in an epoch that is no older than that state. A change that
 * races with a save may be in both, and then counts twice. So a record that gives something back says what was left
 * after it, and replaying it leaves no more than that.
 *
 * The memory has two halves of pages. Each epoch takes the other half, unless the last save failed. A thread claims a
 * page and fills it with 64-bit words: the epoch, then records. A record is a head (see journal_head), a name, a time,
 * the key's low word, its high word with the index of its limit, and then the words that its kind has. */
#pragma once

#include <stdatomic.h>

#include "rules/persist/state_file.h"

#define JOURNAL_PAGE_WORDS 512
#define JOURNAL_PAGE_BYTES (JOURNAL_PAGE_WORDS * sizeof(uint64_t))
#define JOURNAL_FIXED_WORDS 5
#define JOURNAL_KIND_WORDS_MAX 250 /* a longer record is dropped */

/* What a record says, and its words. Of records with the same time, the lower kinds are replayed first. */
enum journal_kind {
	JOURNAL_RESET = 1,
	/* A Unix time and an amount; a negative amount takes back part of the charge of that time. A charge that waits
	 * has a third word, the length of its queue, since requests that were refused later may have left gaps in it. A
	 * charge under any limit but the rule's own always has the third word, and the limit's id as a fourth. Under
	 * an own limit, its count and the end of its calendar's window (or 0) follow. */
	JOURNAL_CHARGE,
	JOURNAL_LOCKOUT,   /* a Unix time */
	JOURNAL_TICKET,    /* a ticket's line and serial, then optionally its two counts; the key names the epoch */
	JOURNAL_EXTENSION, /* a key of an inline limit or a state_extension, as in the state file */
	/* All six words of a charge, with the count UINT64_MAX if not own; the operation; used_unix_ns; and what was
	 * left after it. */
	JOURNAL_ADJUSTMENT,
	JOURNAL_PASS, /* the four fields of struct pass; the key names the secret of the room's passes */
	/* Of a hard cap, whose charge may be long saved. As an adjustment, with its mark's time for used_unix_ns. */
	JOURNAL_REFUND,
};

/* The words of a charge, an adjustment and a refund. */
enum journal_word {
	JOURNAL_UNIX_TIME,
	JOURNAL_AMOUNT,
	JOURNAL_QUEUE,
	JOURNAL_LIMIT_ID,
	JOURNAL_OWN_COUNT,
	JOURNAL_WINDOW_END,
	JOURNAL_OPERATION,
	JOURNAL_PAST_TIME,
	JOURNAL_REMAINING,
	JOURNAL_ADJUSTMENT_WORDS,
};

struct journal_record {
	enum journal_kind kind;
	unsigned decimals;
	uint64_t name; /* a hash of the rule's name, plus the limiter's kind if that has a suffix */
	int64_t at_ns;
	struct saved_key saved;
};

struct journal {
	_Atomic uint64_t *words;
	size_t half_pages;
	uint64_t salt; /* ties the records to one state */
	_Atomic int64_t epoch_ns;
	_Atomic uint64_t claims; /* twice the pages that are claimed, plus the half that they are in */
	bool may_change_halves;
};

/* A thread's place in the journal. Start zeroed. */
struct journal_cursor {
	int64_t epoch_ns;
	_Atomic uint64_t *next;
	size_t words_left;
	bool is_in_reserve; /* the later pages of a half are reserved for long-lived records */
};

/* Start a journal in zeroed memory of an even number of pages. Call it while no thread decides, just after a save has
 * succeeded. The journal must last as long as this engine, or any that follows it, is in use. */
void ps_journal_begin(struct journal *journal, struct penstock_engine *engine, void *memory, size_t bytes);

/* For the thread that saves. The first begins a new epoch, and ps_state_save calls it. Call the second once the saved
 * state is safely stored. */
void ps_journal_rotate(struct journal *journal, int64_t now_ns);
void ps_journal_saved(struct journal *journal);

/* Whether lasting records have begun to use up their reserve, so that the next save should not wait. */
static inline bool journal_is_filling(const struct journal *journal)
{
	return journal->may_change_halves && journal->claims / 2 > journal->half_pages / 2 + journal->half_pages / 16;
}

/* Write a record at a thread's cursor, or drop it if the journal is full. lasts_ns: roughly how long it matters. */
void ps_journal_append(struct journal *journal, struct journal_cursor *position, const struct journal_record *record,
                       int64_t lasts_ns);

/* The same with the caller's cursor. Does nothing if its engine has no journal. */
void ps_journal_add(struct penstock_caller *caller, const struct journal_record *record, int64_t lasts_ns);

/* What the charge's key has left under the charge's limit. */
static inline uint64_t journal_remaining(struct charge charge, struct moment now)
{
	charge.cost = charge.headroom = 0;
	ps_keyed_limiter_decide(&charge, 1, now, false);
	return charge.decision.remaining;
}

/* A record's first word: 32 bits that check it, then its kind, its decimals and the count of its kind's words. */
static inline uint64_t journal_head(uint64_t salt, int64_t epoch_ns, uint32_t form, const uint64_t *words, size_t count)
{
	uint64_t check = salt ^ (uint64_t)epoch_ns ^ form;
	for (size_t i = 0; i < count; i++)
		check = ((check << 27 | check >> 37) ^ words[i]) * 0x9e3779b97f4a7c15;
	return check >> 32 << 32 | form;
}

uint64_t ps_journal_salt(const struct penstock_engine *engine);

/* Call it right after ps_state_load. Records that are torn, stale or of another state are skipped.
 * Returns: 0, -ENOSPC if some new keys did not fit in `memory` (the rest is replayed), or -ENOMEM. */
int ps_journal_replay(struct penstock_engine *engine, const struct saved_state *state,
                      struct state_extension *extension, const uint64_t *words, size_t word_count);
