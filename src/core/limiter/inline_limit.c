#include "core/limiter/inline_limit.h"

#include <stdlib.h>

#include "core/limiter/key_lock.h"

struct KEY_STATE inline_key {
	struct bucket bucket; /* or a fixed window. level_high is 0 unless the rate is wide */
	struct inline_spec spec;
	uint64_t drain; /* of the prepared limit, so that finding the key's expiry need not prepare it again */
};

_Static_assert(sizeof(struct fixed_window) <= sizeof(struct bucket), "an inline key holds either");

const char *ps_inline_limit_prepare(const struct inline_spec *spec, struct inline_limit *limit)
{
	const struct penstock_limit wanted = inline_spec_limit(spec);
	limit->spec = *spec;
	return ps_limit_prepare(&wanted, &limit->prepared);
}

int ps_inline_limiter_new(size_t memory_bytes, struct keyed_limiter **limiter)
{
	struct keyed_limiter *made = calloc(1, sizeof(*made));
	struct table *table;
	const int error = made ? ps_table_new(sizeof(struct inline_key), memory_bytes, NULL, &table) : -ENOMEM;
	if (error) {
		free(made);
		return error;
	}
	made->table = table;
	made->list = (struct limit_list){ .state_bytes = sizeof(struct inline_key), .is_inline = true };
	made->algorithm = PENSTOCK_TOKEN_BUCKET; /* so the table's times are monotonic, also for windows */
	*limiter = made;
	return 0;
}

void ps_inline_key_assign(void *state, const struct limit *limit)
{
	struct inline_key *key = state;
	key->spec = CONTAINER_OF(limit, const struct inline_limit, prepared)->spec;
	key->drain = limit->rate.drain;
	if (!limit->rate.wide)
		key->bucket.level_high = 0;
}

const struct limit *ps_inline_key_limit(const void *state, struct inline_limit *room)
{
	ps_inline_limit_prepare(&((const struct inline_key *)state)->spec, room);
	return &room->prepared;
}

bool ps_inline_key_switch(void *state, const struct inline_limit *limit, struct moment now)
{
	struct inline_key *key = state;
	if (LIKELY(inline_specs_equal(&key->spec, &limit->spec)))
		return false;
	struct inline_limit room;
	const struct limit *old = ps_inline_key_limit(state, &room);
	if (old->algorithm == limit->prepared.algorithm)
		ps_algorithm_migrate(old, state, &limit->prepared, state, now);
	else
		key->bucket = (struct bucket){ 0 };
	ps_inline_key_assign(state, &limit->prepared);
	return true;
}

int64_t ps_inline_key_expiry(const void *state, struct moment now)
{
	const struct inline_key *key = state;
	if (key->spec.capacity)
		return bucket_empty_at(&(struct bucket_rate){ .drain = key->drain, .wide = true }, &key->bucket);
	return ((const struct fixed_window *)state)->ends_ns - now.unix_ns + now.monotonic_ns;
}

/* ---- Saving and loading ---- */

size_t ps_inline_key_words(const void *state, struct moment now, uint64_t words[INLINE_KEY_WORDS])
{
	const struct inline_key *key = state;
	const uint64_t to_unix = (uint64_t)(now.unix_ns - now.monotonic_ns);
	words[0] = (uint64_t)ps_inline_key_expiry(key, now) + to_unix;
	words[1] = key->spec.count;
	words[2] = key->spec.capacity;
	words[3] = (uint64_t)key->spec.period_ns;
	words[4] = (uint64_t)key->bucket.at_ns + (key->spec.capacity ? to_unix : 0);
	words[5] = key->bucket.level_low;
	words[6] = key->bucket.level_high;
	return INLINE_KEY_WORDS;
}

/* A bucket is drained up to now, since its own time may be from before this boot. Returns: whether they are valid. */
static bool read_words(const uint64_t words[INLINE_KEY_WORDS], struct moment now, struct inline_key *key)
{
	struct inline_limit limit;
	if (ps_inline_limit_prepare(&(struct inline_spec){ words[1], words[2], (int64_t)words[3] }, &limit) ||
	    limit.prepared.unlimited || words[0] > LATEST_SAVED_NS || words[4] > LATEST_SAVED_NS)
		return false;
	key->bucket = (struct bucket){ (int64_t)words[4], words[5], words[6] };
	ps_inline_key_assign(key, &limit.prepared);
	if (!limit.spec.capacity)
		return words[5] <= PENSTOCK_COUNT_MAX;
	const uint128 level = bucket_level(&limit.prepared.rate, &key->bucket, now.unix_ns);
	bucket_store_level(&limit.prepared.rate, &key->bucket, level);
	key->bucket.at_ns = now.monotonic_ns;
	return limit.spec.count && level <= ps_bucket_highest_level(&limit.prepared);
}

bool ps_inline_limiter_export_key(struct keyed_limiter *limiter, struct key key, struct clock *clock,
                                  uint64_t words[INLINE_KEY_WORDS], struct moment *at)
{
	const struct key_lock lock = lock_key(limiter, key);
	if (lock.entry) {
		*at = clock_now(clock);
		ps_inline_key_words(entry_state(lock.entry), *at, words);
	}
	unlock_key(&lock);
	return lock.entry;
}

int ps_inline_limiter_import(struct keyed_limiter *limiter, const struct saved_key *saved, struct moment now)
{
	struct inline_key key;
	if (!saved->key.low || saved->word_count != INLINE_KEY_WORDS || !read_words(saved->words, now, &key))
		return -EINVAL;
	if ((int64_t)saved->words[0] <= now.unix_ns)
		return 0;
	struct key_lock lock = lock_key(limiter, saved->key);
	if (!lock.entry && ps_locked_make_room(limiter, lock.table, saved->key, now))
		lock.entry = ps_table_add(lock.table, saved->key);
	if (lock.entry)
		*(struct inline_key *)entry_state(lock.entry) = key;
	unlock_key(&lock);
	return lock.entry ? 0 : -ENOSPC;
}
