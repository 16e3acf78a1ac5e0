/* Refuses a request without locking its key: the check runs on a copy of the state, and the entry's version confirms
 * that the copy is consistent. Nothing is written, so a flood on one key scales across cores. */
#pragma once

#include "core/limiter/key_lock.h"

#define SNAPSHOT_RECORDS_MAX SMALL_RING_SIZE

struct key_snapshot {
	struct limit limit; /* only the fields that the variant's check reads */
	union {
		union state state;
		struct {
			struct sliding_window window;
			struct window_record records[SNAPSHOT_RECORDS_MAX];
		} ring;
	};
};

/* Races with writers on purpose, as any sequence lock's reader does: a torn copy is thrown away unused. */
#ifdef __SANITIZE_THREAD__
__attribute__((no_sanitize("thread")))
#endif
static inline bool
snapshot_copy(enum variant variant, const struct limit *limit, const struct table_hit *hit,
              struct key_snapshot *snapshot)
{
	const union state *state = entry_state(hit->entry);
	snapshot->limit.capacity = limit->capacity;
	snapshot->limit.rate.unit = limit->rate.unit;
	snapshot->limit.rate.drain = limit->rate.drain;
	snapshot->limit.rate.capacity = limit->rate.capacity;
	snapshot->limit.rate.max_wait_ns = limit->rate.max_wait_ns;
	if (variant_is_bucket(variant)) {
		snapshot->state.bucket.at_ns = state->bucket.at_ns;
		snapshot->state.bucket.level_low = state->bucket.level_low;
		return !limit->rate.wide || !state->bucket.level_high;
	}
	if (variant == VARIANT_FIXED_WINDOW) {
		snapshot->state.fixed = state->fixed;
		return true;
	}
	snapshot->limit.period_ns = limit->period_ns;
	snapshot->limit.ring_size = limit->ring_size;
	/* Count the records by the slot's size, since the limit may already have changed to one with a longer ring. */
	const size_t records = (hit->table->stride - sizeof(struct entry) - sizeof(struct sliding_window)) /
	                       sizeof(struct window_record);
	if (records > SNAPSHOT_RECORDS_MAX)
		return false;
	const struct window_record *ring = (const struct window_record *)(&state->sliding + 1);
	snapshot->ring.window = state->sliding;
	for (size_t index = 0; index < SNAPSHOT_RECORDS_MAX; index++)
		snapshot->ring.records[index] = ring[index < records ? index : 0];
	return !snapshot->ring.window.large_size;
}

/* charge: NULL if only the decision is wanted.
 * Returns: true if the request is refused; false if it may pass, or if the key must be locked to tell. */
static inline bool optimistic_read_refuses(enum variant variant, const struct keyed_limiter *limiter,
                                           const struct table_hit *hit, struct limit_request request,
                                           struct penstock_decision *decision, struct charge *charge)
{
	struct key_snapshot snapshot;
	if (variant == VARIANT_GENERIC || (hit->version & ENTRY_FLAGS) != ENTRY_REFUSING ||
	    UNLIKELY(current_variant(limiter) != variant) ||
	    UNLIKELY(!snapshot_copy(variant, &limiter->only, hit, &snapshot)) ||
	    UNLIKELY(!entry_is_still_at(hit->entry, hit->version)))
		return false;
	request.max_wait_ns = snapshot.limit.rate.max_wait_ns;
	const struct penstock_decision found = variant_check(variant, &snapshot.limit, &snapshot.state, &request);
	if (found.verdict == PENSTOCK_ALLOW)
		return false;
	decision_store(decision, found);
	if (charge) {
		charge->uncharged_remaining = found.remaining;
		charge->refill_ns =
		        variant_refill_time(variant, &snapshot.limit, &snapshot.state, &request, found.remaining);
		charge->mark = NO_MARK;
		charge->refund_tally = 0;
	}
	return true;
}
