/* A rule's busiest and most refused keys, in fixed memory.
 *
 * Keys are spread over sets of eight, each counted by the Space-Saving method (Metwally, Agrawal and El Abbadi): a new
 * key replaces the least counted one, and inherits that count as doubt. A key with over an eighth of its set's requests
 * is always held. Threads share a tracker, and take its lock only for a sample that thins out as traffic rises. */
#pragma once

#include "penstock/rules.h"

struct hot_keys;
struct rule;

size_t ps_hot_keys_bytes(size_t sets);

/* fading: counts halve every 10 s. Returns: NULL if memory ran out. */
struct hot_keys *ps_hot_keys_new(size_t sets, bool fading);
void ps_hot_keys_free(struct hot_keys *tracker);

struct hot_key_sample {
	uint64_t hash; /* never 0 */
	struct penstock_text key;
	uint64_t weight; /* the requests that it stands for */
	bool counts_as_busy, refused;
	int64_t now_ns;
};

void ps_hot_keys_count(struct hot_keys *tracker, const struct hot_key_sample *sample);

typedef size_t key_formatter(const struct rule *rule, struct penstock_text key, char *buffer, size_t size);

/* As penstock_hot_keys. `format` turns each of the rule's keys into text. */
size_t ps_hot_keys_list(struct hot_keys *tracker, key_formatter *format, const struct rule *rule,
                        enum penstock_ranking ranking, int64_t now_ns, struct penstock_hot_key *keys, size_t room);

/* One thread's requests for one rule, in the current second or so. */
struct sampler {
	uint32_t second;
	uint32_t seen;
};

/* The first 1,024 requests of a second all count. After that the odds halve each time the number doubles, so a million
 * requests take the lock some 6,000 times. Returns: the weight to count this request with; 0 to pass over it. */
static inline uint64_t sampler_weight(struct sampler *sampler, int64_t now_ns, uint64_t *random)
{
	const uint32_t second = (uint32_t)(now_ns >> 30);
	if (sampler->second != second)
		*sampler = (struct sampler){ .second = second };
	const uint64_t weight = UINT64_C(1) << (31 - __builtin_clz(sampler->seen++ / 512 | 1));
	*random = *random * 6364136223846793005 + 1442695040888963407;
	return *random >> 32 & (weight - 1) ? 0 : weight;
}
