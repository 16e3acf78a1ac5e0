/* The floor: the least work that any limiter must do. It reads the clock, touches one cache line and, to admit a
 * request, runs one locked instruction. It neither stores nor compares keys, so keys that collide share a limit. Its
 * hash has no secret, and it treats one tick of the CPU's counter as one nanosecond. */
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "contenders/harness.h"
#include "support/keys.h"
#include "support/timing.h"

#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define SLOTS_MIN 65536 /* so that a few keys seldom share a cache line */

/* As large as a slot that holds a key's hash and a bucket. */
struct slot {
	alignas(32) _Atomic int64_t full_at;
};

static struct slot *slots;
static uint64_t slot_count;
static int64_t gap, burst, given_time;

static int64_t read_clock(void)
{
#ifdef __x86_64__
	return (int64_t)__builtin_ia32_rdtsc();
#else
	return wall_ns();
#endif
}

static inline struct slot *slot_of(const char *key, size_t length)
{
	uint64_t hash = 0, word;
	for (size_t at = 0; at < length; at += sizeof word) {
		memcpy(&word, key + at, sizeof word);
		const __uint128_t product = (__uint128_t)(hash ^ word) * 0x9e3779b97f4a7c15;
		hash = (uint64_t)(product >> 64 ^ product);
	}
	return &slots[(__uint128_t)(hash * 0x9e3779b97f4a7c15) * slot_count >> 64];
}

static inline bool charge(struct slot *slot, int64_t now)
{
	int64_t seen = atomic_load_explicit(&slot->full_at, memory_order_relaxed), next;
	do {
		next = (seen > now ? seen : now) + gap;
		if (next - now > burst)
			return false;
	} while (!atomic_compare_exchange_weak(&slot->full_at, &seen, next));
	return true;
}

static inline bool take(const char *key, size_t length)
{
	struct slot *slot = slot_of(key, length);
	__builtin_prefetch(slot);
	return charge(slot, read_clock());
}

static bool take_at(const char *key, size_t length)
{
	given_time += 5;
	return charge(slot_of(key, length), given_time);
}

static size_t take_batch(const char *keys, size_t length)
{
	struct slot *found[BATCH];
	size_t admitted = 0;
	const int64_t now = read_clock();
	for (size_t index = 0; index < BATCH; index++) {
		found[index] = slot_of(keys + index * length, length);
		__builtin_prefetch(found[index]);
	}
	for (size_t index = 0; index < BATCH; index++)
		admitted += charge(found[index], now);
	return admitted;
}

static void open_slots(const struct setup *setup)
{
	slot_count = setup->keys < SLOTS_MIN ? SLOTS_MIN : setup->keys + setup->keys / 4;
	const size_t bytes = (slot_count * sizeof *slots / HUGE_PAGE_BYTES + 1) * HUGE_PAGE_BYTES;
	slots = aligned_alloc(HUGE_PAGE_BYTES, bytes);
	require(slots, "out of memory");
	madvise(slots, bytes, MADV_HUGEPAGE);
	forget_keys();
	burst = setup->period_ns;
	gap = burst / (int64_t)setup->count;
	given_time = read_clock();
	for (uint64_t id = 0; id < setup->keys; id++) {
		char key[LONG_KEY_BYTES];
		write_key(id, key, setup->key_bytes);
		take(key, setup->key_bytes);
	}
}

void forget_keys(void)
{
	memset(slots, 0, slot_count * sizeof *slots);
}

REPEAT(take, 1)
REPEAT(take_at, 1)
REPEAT(take_batch, BATCH)

static const struct call calls[] = {
	{ "take", open_slots, repeat_take, 1 },
	{ "at", open_slots, repeat_take_at, 1 },
	{ "batch", open_slots, repeat_take_batch, BATCH },
	{ 0 },
};

const struct call *const call_lists[] = { calls, NULL };
