/* A limit that has been checked and put in the form that the algorithms compute with. */
#pragma once

#include "penstock/limit.h"
#include "util/arithmetic.h"
#include "util/clock.h"

#define DRAIN_MAX_NS (36525 * PENSTOCK_DAY) /* 100 years */
#define RATE_STEPS 100
#define DEFAULT_SLOTS 10
#define LONG_PERIOD_SLOTS 100 /* the default for a day or more */

/* The algorithms' states share memory, and each is reached through a pointer of its own type. Without may_alias, GCC
 * merges similar accesses from the branches for different algorithms, and then assumes the type of just one. */
#define KEY_STATE __attribute__((may_alias))

/* Levels are counted in ticks, so that no fraction is ever lost: the rate is drain / unit per nanosecond. */
struct bucket_rate {
	uint64_t unit;  /* ticks in a cost of 1 */
	uint64_t drain; /* ticks per nanosecond; 0 only if the count is 0 */
	/* In ticks. It is aligned as a 64-bit word, so that a limit can live in an arena. */
	uint128 capacity __attribute__((packed, aligned(8)));
	int64_t max_wait_ns;
	bool leaky;
	bool wide; /* levels may need more than 64 bits */
};

/* The common kinds of limit, for which the compiler generates specialised code: see variant.h. */
enum variant {
	VARIANT_GENERIC,
	/* These have a constant rate. In the buckets, no admitted request takes the level past 64 bits. */
	VARIANT_TOKEN_BUCKET = PENSTOCK_TOKEN_BUCKET,
	VARIANT_LEAKY_BUCKET = PENSTOCK_LEAKY_BUCKET,
	VARIANT_SLIDING_WINDOW = PENSTOCK_SLIDING_WINDOW,
	VARIANT_FIXED_WINDOW = PENSTOCK_FIXED_WINDOW,
};

struct limit {
	enum penstock_algorithm algorithm;
	enum variant variant;
	bool unlimited;
	bool is_variable; /* it has a warm-up or a ramp */
	uint64_t count;
	uint64_t capacity; /* a bucket's capacity, or else the count. No larger cost passes, except after a top-up */
	int64_t period_ns;
	struct bucket_rate rate;

	int64_t warmup_ns;
	uint32_t cold_factor; /* 1 without a warm-up */
	int64_t ramp_start_ns, ramp_over_ns;
	uint64_t ramp_from_drain;

	uint32_t slots;            /* 0 if the sliding window is exact */
	uint32_t records_max;      /* the most sliding window records that can be live at once */
	uint32_t ring_size;        /* the records that a key's own memory holds; all the limits of one table share it */
	struct ring_memory *rings; /* for keys that need more; NULL outside a table, where ring_size is enough */

	bool from_first_request;
	const struct penstock_calendar *calendar;
};

/* A request on one key. A cost above PENSTOCK_COUNT_MAX is valid here, and gets PENSTOCK_NEVER. */
struct limit_request {
	uint64_t cost;
	uint64_t headroom;   /* what must be left for others, out of the full capacity */
	int64_t max_wait_ns; /* buckets: usually limit->rate.max_wait_ns */
	struct moment now;
};

/* Validates `wanted` and fills in `limit`. Returns: NULL, or a sentence that says what is wrong. */
const char *ps_limit_prepare(const struct penstock_limit *wanted, struct limit *limit);

/* `limit` with another count. Its capacity changes in proportion, and a ramp that would start above it is dropped. */
struct penstock_limit ps_limit_with_count(const struct penstock_limit *limit, uint64_t count);

/* For a sliding window: its slots, or their default. */
static inline uint32_t limit_slots(const struct penstock_limit *limit)
{
	return limit->slots ? limit->slots : limit->period_ns >= PENSTOCK_DAY ? LONG_PERIOD_SLOTS : DEFAULT_SLOTS;
}

static inline bool limit_is_bucket(const struct limit *limit)
{
	return limit->algorithm == PENSTOCK_TOKEN_BUCKET || limit->algorithm == PENSTOCK_LEAKY_BUCKET;
}

static inline bool limits_share_a_rate(const struct limit *first, const struct limit *second)
{
	return first->rate.unit == second->rate.unit && first->rate.drain == second->rate.drain;
}

static inline bool limit_needs_wide_levels(const struct limit *limit)
{
	return limit->is_variable || !limit->rate.drain ||
	       limit->rate.capacity + (uint128)limit->rate.drain * (uint64_t)PENSTOCK_PERIOD_MAX > UINT64_MAX;
}

/* A full bucket, and for a token bucket the requests that may wait for it. */
static inline uint128 highest_admitted_level(const struct bucket_rate *rate)
{
	return rate->capacity + (rate->leaky ? 0 : (uint128)rate->drain * (uint64_t)rate->max_wait_ns);
}

static inline bool request_can_never_fit(const struct limit_request *request, uint64_t capacity)
{
	return UNLIKELY(!capacity) || UNLIKELY(request->cost > excess(capacity, request->headroom));
}

/* These constructors set every field, so that GCC keeps a decision in registers instead of clearing and copying it in
 * memory. */

static inline struct penstock_decision decision_allow(uint64_t remaining, int64_t wait_ns)
{
	return (struct penstock_decision){ PENSTOCK_ALLOW, remaining, wait_ns, 0 };
}

static inline struct penstock_decision decision_deny(uint64_t remaining, int64_t retry_after_ns)
{
	return (struct penstock_decision){ PENSTOCK_DENY, remaining, 0, retry_after_ns };
}

static inline struct penstock_decision decision_never(uint64_t remaining)
{
	return (struct penstock_decision){ PENSTOCK_NEVER, remaining, 0, 0 };
}

/* These two copy field by field, since a wider load of fields that were just written would stall the CPU. */

static inline struct penstock_decision decision_copy(struct penstock_decision decision)
{
	return (struct penstock_decision){ decision.verdict, decision.remaining, decision.wait_ns,
		                           decision.retry_after_ns };
}

static inline void decision_store(struct penstock_decision *place, struct penstock_decision decision)
{
	place->verdict = decision.verdict;
	place->remaining = decision.remaining;
	place->wait_ns = decision.wait_ns;
	place->retry_after_ns = decision.retry_after_ns;
}

/* For a key whose own time is lag_ns ahead of the caller's. The decision was made at the key's time, so the caller has
 * that much longer to wait. */
static inline struct penstock_decision decision_delayed(struct penstock_decision decision, int64_t lag_ns)
{
	if (UNLIKELY(lag_ns)) {
		decision.wait_ns += decision.wait_ns ? lag_ns : 0;
		decision.retry_after_ns += decision.retry_after_ns ? lag_ns : 0;
	}
	return decision_copy(decision);
}
