/* A refusal that is judged on a copy of the key, which the entry's version confirms. It writes nothing, so a flood on
 * one key scales across cores. */
#pragma once

#include "core/hold.h"

#define PEEK_RECORDS_MAX 11 /* a sliding window's, with the default slots */

struct peek {
	struct limit limit; /* only what its shape is judged by */
	union {
		union state state;
		struct {
			struct sliding_window window;
			struct record records[PEEK_RECORDS_MAX];
		} ring;
	};
};

/* Races with writers on purpose, as any sequence lock's reader does: a torn copy is thrown away unused. */
#ifdef __SANITIZE_THREAD__
__attribute__((no_sanitize("thread")))
#endif
static inline bool
peek_copy(enum shape shape, const struct limit *limit, const struct sighting *seen, struct peek *peek)
{
	const union state *state = entry_state(seen->entry);
	peek->limit.capacity = limit->capacity;
	peek->limit.flow.unit = limit->flow.unit;
	peek->limit.flow.drain = limit->flow.drain;
	peek->limit.flow.capacity = limit->flow.capacity;
	peek->limit.flow.max_wait_ns = limit->flow.max_wait_ns;
	if (shape_is_bucket(shape)) {
		peek->state.bucket.at_ns = state->bucket.at_ns;
		peek->state.bucket.level_low = state->bucket.level_low;
		return !limit->flow.wide || !state->bucket.level_high;
	}
	if (shape == SHAPE_FIXED_WINDOW) {
		peek->state.fixed = state->fixed;
		return true;
	}
	peek->limit.period_ns = limit->period_ns;
	peek->limit.ring_size = limit->ring_size;
	/* By the slot's size, since the limit may already be one with a longer ring. */
	const size_t records =
	        (seen->table->stride - sizeof(struct entry) - sizeof(struct sliding_window)) / sizeof(struct record);
	if (records > PEEK_RECORDS_MAX)
		return false;
	const struct record *ring = (const struct record *)(&state->sliding + 1);
	peek->ring.window = state->sliding;
	for (size_t index = 0; index < PEEK_RECORDS_MAX; index++)
		peek->ring.records[index] = ring[index < records ? index : 0];
	return true;
}

/* charge: NULL for the verdict alone. Returns: false if the request may pass, or the key needs its lock. */
static inline bool peek_refuses(enum shape shape, const struct ledger *ledger, const struct sighting *seen,
                                struct ask ask, struct penstock_decision *decision, struct charge *charge)
{
	struct peek peek;
	if (shape == SHAPE_OTHER || (seen->version & ENTRY_FLAGS) != ENTRY_REFUSING ||
	    UNLIKELY(ledger_shape(ledger) != shape) || UNLIKELY(!peek_copy(shape, &ledger->only, seen, &peek)) ||
	    UNLIKELY(!entry_is_still_at(seen->entry, seen->version)))
		return false;
	ask.max_wait_ns = peek.limit.flow.max_wait_ns;
	const struct penstock_decision found = shape_check(shape, &peek.limit, &peek.state, &ask);
	if (found.verdict == PENSTOCK_ALLOW)
		return false;
	decision_store(decision, found);
	if (charge) {
		charge->uncharged_remaining = found.remaining;
		charge->refill_ns = shape_refill_time(shape, &peek.limit, &peek.state, &ask, found.remaining);
		charge->mark = NO_MARK;
		charge->refund_tally = 0;
	}
	return true;
}
