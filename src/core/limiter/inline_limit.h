/* An inline limit is one that comes with the request, as in CL.THROTTLE, instead of from a rule. A keyed limiter for
 * such limits has no list of limits: each key stores the one that it last came with. A key that comes with another
 * limit keeps what it has used. */
#pragma once

#include "core/algorithm/algorithm.h"
#include "core/limiter/export.h"

/* A saved key has these words, which are part of the state file's format: when it expires; its limit's count, capacity
 * and period; then a bucket's time and level (low word, high word), or a window's end and use. Times are Unix times. */
#define INLINE_KEY_WORDS 7

/* A token bucket, or a fixed window if the capacity is 0. */
struct inline_spec {
	uint64_t count, capacity;
	int64_t period_ns;
};

struct inline_limit {
	struct inline_spec spec;
	struct limit prepared;
};

static inline bool inline_specs_equal(const struct inline_spec *first, const struct inline_spec *second)
{
	return first->count == second->count && first->capacity == second->capacity &&
	       first->period_ns == second->period_ns;
}

static inline struct penstock_limit inline_spec_limit(const struct inline_spec *spec)
{
	return (struct penstock_limit){ spec->capacity ? PENSTOCK_TOKEN_BUCKET : PENSTOCK_FIXED_WINDOW, spec->count,
		                        spec->period_ns, .capacity = spec->capacity };
}

/* Returns: NULL, or what is wrong with the spec. */
const char *ps_inline_limit_prepare(const struct inline_spec *spec, struct inline_limit *limit);

/* Such a limiter can decide, settle, refund, export and be freed, and each charge on it needs an `inline_limit`. It is
 * journaled and loaded with the functions below. Returns: as ps_keyed_limiter_new. */
int ps_inline_limiter_new(size_t memory_bytes, struct keyed_limiter **limiter);

/* Export one key, for the journal. The clock is read while the key is locked, so that *at puts the exports of a key in
 * order. Returns: false if the key is absent. */
bool ps_inline_limiter_export_key(struct keyed_limiter *limiter, struct key key, struct clock *clock,
                                  uint64_t words[INLINE_KEY_WORDS], struct moment *at);

/* Add a saved key, or replace it. Returns: 0, -EINVAL if the words are not those of such a key, or -ENOSPC. */
int ps_inline_limiter_import(struct keyed_limiter *limiter, const struct saved_key *saved, struct moment now);

/* ---- For the keyed limiter itself. `state` is that of a locked entry. ---- */

/* Give a new key its limit, which is the `prepared` of an inline_limit. */
void ps_inline_key_assign(void *state, const struct limit *limit);

/* Move a key to `limit` if it has another. Returns: whether it had. */
bool ps_inline_key_switch(void *state, const struct inline_limit *limit, struct moment now);

/* Returns: the key's limit, prepared in `room`. */
const struct limit *ps_inline_key_limit(const void *state, struct inline_limit *room);

/* Writes the key as it is saved. Returns: the number of words. */
size_t ps_inline_key_words(const void *state, struct moment now, uint64_t words[INLINE_KEY_WORDS]);

/* Returns: the monotonic time from which the key is as good as new. */
int64_t ps_inline_key_expiry(const void *state, struct moment now);
