/* A keyed limiter's keys as plain numbers, for saving them and loading them again. The words are part of the state
 * file's format:
 *
 *   bucket          time of the level; level in ticks, low word then high. A tick is 1 / rate.unit of a cost of 1
 *     if variable   then warmth, queued until, busy until
 *     if the key has its own count, then that
 *   sliding window  the key's time; then each record's latest admission and amount, oldest first
 *   fixed window    end of the window; amount used. After a top-up that is net of it, and the credit left follows
 *   total           amount used; amount added; amount open; when the open charges lapse; when it was last unused
 *
 * Times are on the clock that the algorithm follows, so a loader must continue the saver's: see ps_clock_resume(). */
#pragma once

#include "core/limiter/keyed_limiter.h"

#define LATEST_SAVED_NS ((uint64_t)(PENSTOCK_TIME_MAX + DRAIN_MAX_NS))
#define SAVED_WORDS_MAX (1 + 2 * (PENSTOCK_SLOTS_MAX + 1))

struct saved_key {
	struct key key;
	uint32_t limit_index;
	size_t word_count;
	const uint64_t *words;
};

/* Whether a key that was saved under this algorithm needs a limiter with has_own_limits. */
bool ps_saved_key_has_own_count(enum penstock_algorithm algorithm, const struct saved_key *saved);

struct key_export {
	/* Called with locks held, so it should only copy the key. */
	void (*take)(struct key_export *export, const struct saved_key *saved);
	uint64_t done_up_to; /* start at 0 */
	uint64_t words[SAVED_WORDS_MAX];
};

/* Passes the next few hundred live keys to export->take. Decisions go on meanwhile, and a key that is live throughout
 * is passed exactly once. The limits must not change between calls.
 * Returns: whether there are more. */
bool ps_keyed_limiter_export(struct keyed_limiter *limiter, struct key_export *export, struct moment now);

/* Makes room for `count` keys in a limiter that is still empty. Saved keys come in the order of their hashes, so they
 * would pile up at one end of a table that grew as they came. Returns: whether they fit. */
bool ps_keyed_limiter_preallocate(struct keyed_limiter *limiter, size_t count);

/* Adds a key to a limiter that has the limits it was saved under.
 * Returns: 0; -EINVAL if the words are not a valid state or the key is there already; -ENOSPC or -ENOMEM. */
int ps_keyed_limiter_import(struct keyed_limiter *limiter, const struct saved_key *saved);
