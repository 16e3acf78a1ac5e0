#include "redis/fleet/memory_quota.h"

enum {
	BYTES_PER_KEY = 200, /* in Redis, with its expiry: a little more than most take */
	SHORT_PERCENT = 60,  /* early, since Redis's tables double their size in one step */
	FULL_PERCENT = 95,
	TIMES_FREE = 2,   /* so a rule stops at two thirds of the way from short to full */
	LEAST_KEYS = 256, /* whatever fills Redis, a rule that adds few keys is left to its on_store_failure */
};

void ps_quota_update(struct memory_quota *memory, uint64_t used_bytes, uint64_t most_bytes, uint32_t nodes)
{
	const uint64_t added_bytes = memory->added_bytes + 1;
	nodes += !nodes;
	memory->full_from = added_bytes + excess(most_bytes / 100 * FULL_PERCENT, used_bytes) / nodes;
	memory->short_from =
	        most_bytes ? added_bytes + excess(most_bytes / 100 * SHORT_PERCENT, used_bytes) / nodes : 0;
}

bool ps_quota_is_short(const struct memory_quota *memory)
{
	const uint64_t short_from = atomic_load_explicit(&memory->short_from, memory_order_relaxed);
	return short_from && atomic_load_explicit(&memory->added_bytes, memory_order_relaxed) + 1 >= short_from;
}

void ps_quota_count_key(struct memory_quota *memory, const struct key_schema *schema, int64_t lifetime_ns)
{
	atomic_fetch_add_explicit(&memory->added_bytes, BYTES_PER_KEY, memory_order_relaxed);
	if (!ps_quota_is_short(memory))
		return;
	struct rule_usage *usage = &memory->rules[quota_slot(schema)];
	const int64_t now_ns = system_monotonic_ns();
	int64_t ends_ns = usage->ends_ns;
	if (now_ns >= ends_ns && atomic_compare_exchange_strong(&usage->ends_ns, &ends_ns, now_ns + lifetime_ns)) {
		const uint64_t keys = atomic_exchange(&usage->keys, 0);
		usage->earlier_keys = now_ns < ends_ns + usage->lifetime_ns ? keys : 0;
		usage->lifetime_ns = lifetime_ns;
	}
	usage->keys++;
}

size_t ps_quota_keys_left(struct memory_quota *memory, const struct key_schema *schema)
{
	if (!ps_quota_is_short(memory))
		return SIZE_MAX;
	const struct rule_usage *usage = &memory->rules[quota_slot(schema)];
	const int64_t since_end_ns = system_monotonic_ns() - usage->ends_ns;
	const uint64_t live_keys =
	        (since_end_ns < usage->lifetime_ns ? usage->keys : 0) + (since_end_ns < 0 ? usage->earlier_keys : 0);
	const uint64_t free_keys = excess(memory->full_from, memory->added_bytes) / BYTES_PER_KEY;
	/* Each key that it adds also takes one from those that are free. */
	return excess(TIMES_FREE * free_keys + LEAST_KEYS, live_keys) / (TIMES_FREE + 1);
}
