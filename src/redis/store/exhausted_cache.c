#include "redis/store/exhausted_cache.h"

#include <stdlib.h>

#define STATE_BYTES_MAX (16 << 20) /* only sliding windows with many slots come near it */
#define WAYS 4

void ps_exhausted_destroy(struct exhausted_cache *exhausted)
{
	for (size_t i = 0; i < EXHAUSTED_KEYS; i++)
		free(exhausted->keys[i].state);
}

static struct exhausted_key *set_of(struct exhausted_cache *exhausted, struct key local_key)
{
	return &exhausted->keys[local_key.low % (EXHAUSTED_KEYS / WAYS) * WAYS];
}

static struct exhausted_key *find(struct exhausted_cache *exhausted, struct key local_key)
{
	struct exhausted_key *set = set_of(exhausted, local_key);
	for (size_t way = 0; way < WAYS; way++)
		if (key_equals(set[way].local_key, local_key))
			return &set[way];
	return NULL;
}

static struct exhausted_key *stalest(struct exhausted_key *set)
{
	struct exhausted_key *found = set;
	for (size_t way = 1; way < WAYS; way++)
		if (set[way].sample.sent_ns < found->sample.sent_ns)
			found = &set[way];
	return found;
}

static void drop_state(struct exhausted_cache *exhausted, struct exhausted_key *key)
{
	exhausted->state_bytes -= key->allocated_bytes;
	free(key->state);
	*key = (struct exhausted_key){ 0 };
}

static bool reserve_state(struct exhausted_cache *exhausted, struct exhausted_key *key, size_t bytes)
{
	if (bytes <= key->allocated_bytes)
		return true;
	drop_state(exhausted, key);
	for (size_t i = 0; exhausted->state_bytes + bytes > STATE_BYTES_MAX && i < EXHAUSTED_KEYS; i++)
		drop_state(exhausted, &exhausted->keys[i]);
	if (!(key->state = malloc(bytes)))
		return false;
	key->allocated_bytes = bytes;
	exhausted->state_bytes += bytes;
	return true;
}

void ps_exhausted_remember(struct exhausted_cache *exhausted, const struct check_target *target,
                           const struct stored_value *stored, struct clock_sample sample, size_t refusals)
{
	struct exhausted_key *key = find(exhausted, target->local_key);
	refusals += key && sample.sent_ns - key->sample.sent_ns < 2 * EXHAUSTED_FRESH_NS ? key->refusals : 0;
	key = key ? key : stalest(set_of(exhausted, target->local_key));
	const size_t bytes = greatest(algorithm_state_bytes(&stored->limit), sizeof(union state));
	if (!reserve_state(exhausted, key, bytes))
		return;
	memcpy(key->state, stored->state, bytes);
	key->local_key = target->local_key;
	key->rule_serial = target->rule_serial;
	key->limit_index = target->limit_index;
	key->count = target->spec.limit.count;
	key->ring_size = stored->limit.ring_size;
	key->refusals = refusals;
	key->sample = sample;
}

void ps_exhausted_forget(struct exhausted_cache *exhausted, struct key local_key)
{
	struct exhausted_key *key = find(exhausted, local_key);
	if (key)
		*key = (struct exhausted_key){ .state = key->state, .allocated_bytes = key->allocated_bytes };
}

/* Redis's time is known only to within a round trip. The verdict is for the latest time that it can be, and the retry
 * time counts from the earliest. */
bool ps_exhausted_refuses(struct exhausted_cache *exhausted, struct limit_check *check, int64_t now_ns,
                          int64_t oldest_ns)
{
	const struct check_target *target = &check->target;
	const struct exhausted_key *key = find(exhausted, target->local_key);
	if (!key || key->rule_serial != target->rule_serial || key->limit_index != target->limit_index ||
	    key->count != target->spec.limit.count || key->sample.sent_ns < oldest_ns ||
	    (oldest_ns && target->copy.bytes && key->refusals < EXHAUSTED_FLOOD))
		return false;
	struct limit limit = target->spec.limit;
	limit.ring_size = key->ring_size;
	const struct limit_request request =
	        request_wanted(check, key->sample.redis_ns + (now_ns - key->sample.sent_ns));
	const struct penstock_decision decision = algorithm_check(&limit, key->state, &request);
	if (decision.verdict == PENSTOCK_ALLOW)
		return false;
	const int64_t round_trip_ns = key->sample.received_ns - key->sample.sent_ns;
	const int64_t refill_ns = algorithm_refill_time(&limit, key->state, &request, decision.remaining);
	check->decision = decision_delayed(decision, round_trip_ns);
	check->refill_ns = refill_ns ? refill_ns + round_trip_ns : 0;
	return true;
}
