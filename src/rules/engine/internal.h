/* The engine and its callers. rules/decision/evaluation.h follows one request through them. */
#pragma once

#include "core/limiter/keyed_limiter.h"
#include "core/table/local_hash.h"
#include "rules/engine/rule_state.h"
#include "rules/stats/counters.h"
#include "rules/stats/hot_keys.h"

#define INLINE_SHARDS 8
/* Among the state file's keys that belong to no rule, those of inline limits have this in place of a limit's index. */
#define INLINE_KEY_TAG 0

/* What an engine has in common with those that it follows, and that follow it. */
struct common {
	struct budget budget;
	struct verdict_counters counters; /* of whole requests */
	struct breaker_watch breaker_watch;
	struct journal *journal; /* or NULL */
	bool is_saved;           /* so its keys must mean the same on any machine */
	struct local_hash hash;
	struct keyed_limiter *key_quotas;                   /* see rules/decision/key_quota.c */
	struct keyed_limiter *inline_shards[INLINE_SHARDS]; /* NULL unless inline limits are enabled */
};

struct penstock_engine {
	struct clock clock;
	struct key_secret secret;
	struct penstock_rules *rules;
	struct rule_state *states; /* by rule; then those of names that have left the rules */
	size_t state_count;
	bool shared;
	bool total_hot_keys, only_refused_hot_keys;
	struct common *common;
	struct ref *common_ref;
	struct reload *reload;    /* until it has taken over */
	atomic_size_t references; /* its maker's, and one for each caller */

	uint64_t generation; /* how many engines it follows */
	int64_t in_force_ns; /* when it took over */
	bool is_replaced;
};

static inline struct moment engine_now(struct penstock_engine *engine, const struct penstock_request *request)
{
	return request->has_time ? moment_of(request->unix_ns, request->unix_ns) : clock_now(&engine->clock);
}

/* No key goes on with zeros where another ends, so a short one may be filled up to the size that is fastest. */
static inline struct key engine_key(const struct penstock_engine *engine, struct penstock_text key)
{
	const struct common *common = engine->common;
	if (common->is_saved)
		return ps_key_hash(&engine->secret, key.bytes, key.length);
	return key.length && key.length < WORD_BYTES
	               ? local_hash_of(&common->hash, &(uint64_t){ htole64(short_word(key)) }, WORD_BYTES)
	               : local_hash_of(&common->hash, key.bytes, key.length);
}

/* Returns: the rule of the engine's state at this index, or NULL if it has left. */
static inline const struct rule *engine_rule(const struct penstock_engine *engine, size_t index)
{
	return index < engine->rules->count ? &engine->rules->rules[index] : NULL;
}

/* Whether it has a rate that this engine decides, and no store. */
static inline bool rule_is_local(const struct penstock_engine *engine, const struct rule *rule)
{
	return rule->has_rate && (!engine->shared || !rule->is_shared);
}

/* A key quota lasts about as long as the key that it was spent on. This is the period of its limit at `index`. */
#define KEY_QUOTA_LIMITS 14

static inline int64_t key_quota_period(uint32_t index)
{
	return earlier(PENSTOCK_SECOND << 2 * index, PENSTOCK_PERIOD_MAX);
}

#include "rules/decision/caller.h"

static inline struct keyed_limiter *inline_shard(const struct penstock_engine *engine, struct key key)
{
	return engine->common->inline_shards[key.high % INLINE_SHARDS];
}

struct saved_key;

/* Load a key of an inline limit, from a list of `list_length`. It is skipped unless inline limits are enabled.
 * Returns: 0, -EINVAL or -ENOSPC. */
int ps_inline_key_load(struct penstock_engine *engine, const struct saved_key *saved, size_t list_length);
