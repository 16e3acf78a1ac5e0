#include "rules/stats/hot_keys.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "util/arithmetic.h"

#define HALF_LIFE_NS (10 * PENSTOCK_SECOND)

enum {
	WAYS = 8,
	KEPT_KEY_BYTES = 71,
	RANKINGS = 2
};

struct hot_set {
	uint64_t hashes[WAYS];
	uint64_t counts[WAYS]; /* each includes its doubt */
	uint64_t doubts[WAYS];
	struct {
		uint8_t length;
		char bytes[KEPT_KEY_BYTES];
	} keys[WAYS];
	int64_t age; /* when the counts were last halved, in half-lives */
};

struct hot_keys {
	pthread_mutex_t mutex;
	bool fading;
	size_t set_count;
	atomic_bool *is_used;  /* by set, so that a listing does not touch pages that are still unused */
	struct hot_set sets[]; /* for one ranking, then for the other */
};

size_t ps_hot_keys_bytes(size_t sets)
{
	return sets * RANKINGS * (sizeof(struct hot_set) + sizeof(atomic_bool));
}

struct hot_keys *ps_hot_keys_new(size_t sets, bool fading)
{
	struct hot_keys *tracker = calloc(1, sizeof(*tracker) + ps_hot_keys_bytes(sets));
	if (tracker) {
		pthread_mutex_init(&tracker->mutex, NULL);
		tracker->fading = fading;
		tracker->set_count = sets;
		tracker->is_used = (atomic_bool *)(tracker->sets + RANKINGS * sets);
	}
	return tracker;
}

void ps_hot_keys_free(struct hot_keys *tracker)
{
	pthread_mutex_destroy(&tracker->mutex);
	free(tracker);
}

static struct hot_set *current_set(struct hot_keys *tracker, enum penstock_ranking ranking, size_t index,
                                   int64_t now_ns)
{
	struct hot_set *set = &tracker->sets[ranking * tracker->set_count + index];
	atomic_store_explicit(&tracker->is_used[set - tracker->sets], true, memory_order_relaxed);
	const int64_t halvings = tracker->fading ? now_ns / HALF_LIFE_NS - set->age : 0;
	if (halvings <= 0)
		return set;
	for (size_t way = 0; way < WAYS; way++) {
		set->counts[way] >>= least((uint64_t)halvings, 63);
		set->doubts[way] >>= least((uint64_t)halvings, 63);
	}
	set->age += halvings;
	return set;
}

/* Where a key lies cannot be predicted, so the searches have no branches. */
static void count_in(struct hot_set *set, const struct hot_key_sample *sample)
{
	size_t found = 0, lowest = 0;
	for (size_t way = 0; way < WAYS; way++)
		found |= (size_t)(set->hashes[way] == sample->hash) << way;
	if (found) {
		set->counts[__builtin_ctzll(found)] += sample->weight;
		return;
	}
	uint64_t lowest_count = set->counts[0];
	for (size_t way = 1; way < WAYS; way++) {
		lowest = set->counts[way] < lowest_count ? way : lowest;
		lowest_count = set->counts[way] < lowest_count ? set->counts[way] : lowest_count;
	}
	set->hashes[lowest] = sample->hash;
	set->doubts[lowest] = set->counts[lowest];
	set->counts[lowest] += sample->weight;
	set->keys[lowest].length = (uint8_t)least(sample->key.length, KEPT_KEY_BYTES);
	memcpy(set->keys[lowest].bytes, sample->key.bytes, set->keys[lowest].length);
}

void ps_hot_keys_count(struct hot_keys *tracker, const struct hot_key_sample *sample)
{
	const size_t index = (size_t)((sample->hash >> 32) * tracker->set_count >> 32);
	pthread_mutex_lock(&tracker->mutex);
	if (sample->counts_as_busy)
		count_in(current_set(tracker, PENSTOCK_BUSIEST, index, sample->now_ns), sample);
	if (sample->refused)
		count_in(current_set(tracker, PENSTOCK_MOST_REFUSED, index, sample->now_ns), sample);
	pthread_mutex_unlock(&tracker->mutex);
}

static bool ranks_above(const struct penstock_hot_key *key, const struct penstock_hot_key *other)
{
	return key->count != other->count ? key->count > other->count : strcmp(key->text, other->text) < 0;
}

/* Put a key in its place among `count` sorted ones. Returns: how many there now are. */
static size_t rank(const struct penstock_hot_key *key, struct penstock_hot_key *keys, size_t count, size_t room)
{
	size_t at = count;
	for (; at && ranks_above(key, &keys[at - 1]); at--)
		if (at < room)
			keys[at] = keys[at - 1];
	if (at < room)
		keys[at] = *key;
	return count + (count < room);
}

size_t ps_hot_keys_list(struct hot_keys *tracker, key_formatter *format, const struct rule *rule,
                        enum penstock_ranking ranking, int64_t now_ns, struct penstock_hot_key *keys, size_t room)
{
	size_t count = 0;
	for (size_t index = 0; index < tracker->set_count; index++) {
		if (!tracker->is_used[ranking * tracker->set_count + index])
			continue;
		pthread_mutex_lock(&tracker->mutex);
		const struct hot_set set = *current_set(tracker, ranking, index, now_ns);
		pthread_mutex_unlock(&tracker->mutex);
		for (size_t way = 0; way < WAYS; way++) {
			const uint64_t sure = set.counts[way] - set.doubts[way];
			if (!sure || (count && count == room && sure < keys[count - 1].count))
				continue;
			struct penstock_hot_key key = { .count = sure, .doubt = set.doubts[way] };
			const struct penstock_text bytes = { set.keys[way].bytes, set.keys[way].length };
			key.length = format(rule, bytes, key.text, sizeof(key.text));
			count = rank(&key, keys, count, room);
		}
	}
	return count;
}
