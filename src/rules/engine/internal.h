/* The engine: a rule set and the state of each rule. A reload makes a new engine, which shares that state with the old
 * one (reload.c). decision/evaluation.h follows one request through it.
 *
 * Private to src/rules. The layers above use rules/engine.h. */
#pragma once

#include "core/limiter/export.h"
#include "core/table/local_hash.h"
#include "rules/engine/rule_state.h"
#include "rules/stats/counters.h"
#include "rules/stats/hot_keys.h"

#define INLINE_SHARDS 8
/* Among the state file's keys that belong to no rule, those of inline limits have this in place of a limit's index. */
#define INLINE_KEY_TAG 0

/* What all the engines of one series of reloads have in common. */
struct engine_common {
	atomic_size_t references;
	struct budget budget;
	struct verdict_counters *counters;         /* of whole requests */
	penstock_breaker_watcher *breaker_watcher; /* or NULL */
	void *watcher_context;
	struct journal *journal; /* or NULL */
	bool is_saved;           /* so keys must hash the same on any machine */
	uint64_t run_id;         /* random: it tells this series from that of another process */
	struct local_hash hash;
	struct keyed_limiter *key_quotas;                   /* see decision/key_quota.c */
	struct keyed_limiter *inline_shards[INLINE_SHARDS]; /* NULL unless inline limits are enabled */
	size_t inline_bytes;                                /* for their keys, or for a store's copies of them */
};

struct penstock_engine {
	struct clock clock;
	struct key_secret secret;
	struct penstock_rules *rules;
	struct rule_state *states; /* by rule index, then those of rules that have left the file */
	size_t state_count;
	bool shared;
	bool total_hot_keys, only_refused_hot_keys;
	struct engine_common *common;
	struct reload *reload;    /* until it has taken over */
	atomic_size_t references; /* its creator's, one for each caller, and one for a reload from it */

	uint64_t generation; /* how many reloads came before it */
	int64_t in_force_ns; /* when it took over */
	bool is_replaced;
};

static inline struct moment engine_now(struct penstock_engine *engine, const struct penstock_request *request)
{
	return request->has_time ? moment_of(request->unix_ns, request->unix_ns) : clock_now(&engine->clock);
}

/* Hash a rule's key. A short key is padded with zeros to the size that hashes fastest. That is safe because no encoded
 * key is another one with zeros added. */
static inline struct key engine_key(const struct penstock_engine *engine, struct penstock_text key)
{
	const struct engine_common *common = engine->common;
	if (common->is_saved)
		return ps_key_hash(&engine->secret, key.bytes, key.length);
	return key.length && key.length < WORD_BYTES
	               ? local_hash_of(&common->hash, &(uint64_t){ htole64(short_word(key)) }, WORD_BYTES)
	               : local_hash_of(&common->hash, key.bytes, key.length);
}

/* Returns: the rule of engine->states[index], or NULL if that rule has left the file. */
static inline const struct rule *engine_rule(const struct penstock_engine *engine, size_t index)
{
	return index < engine->rules->count ? &engine->rules->rules[index] : NULL;
}

/* Whether the rule has a rate that is decided in this process, not by a store. */
static inline bool rule_is_local(const struct penstock_engine *engine, const struct rule *rule)
{
	return rule->has_rate && (!engine->shared || !rule->is_shared);
}

/* The key quotas have a limit for each of these periods: from a second, each four times the last, up to a year. A claim
 * goes under the first period that outlasts the key it was made for. */
#define KEY_QUOTA_LIMITS 14

static inline int64_t key_quota_period(uint32_t index)
{
	return earlier(PENSTOCK_SECOND << 2 * index, PENSTOCK_PERIOD_MAX);
}

static inline struct keyed_limiter *inline_shard(const struct penstock_engine *engine, struct key key)
{
	return engine->common->inline_shards[key.high % INLINE_SHARDS];
}

/* The first step of a reload, which gives the engine its states. `old` may be NULL, and then there is no second step.
 * Returns: 0, -ENOSPC or another -errno. */
int ps_reload_begin(struct penstock_engine *engine, struct penstock_engine *old);

/* Undo the first step, if the engine has not taken over. */
void ps_reload_abandon(struct penstock_engine *engine);

/* Load a key of an inline limit, from a list of `list_length`. It is skipped unless inline limits are enabled.
 * Returns: 0, -EINVAL or -ENOSPC. */
int ps_inline_key_load(struct penstock_engine *engine, const struct saved_key *saved, size_t list_length);
