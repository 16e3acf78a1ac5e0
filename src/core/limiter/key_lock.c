#include "core/limiter/key_lock.h"
#include "core/limiter/inline_limit.h"

struct table *ps_lock_table(struct keyed_limiter *limiter)
{
	for (;;) {
		struct table *table = current_table(limiter);
		pthread_mutex_lock(&table->mutex);
		if (current_table(limiter) == table)
			return table;
		pthread_mutex_unlock(&table->mutex);
	}
}

struct key_lock ps_lock_key_slow(struct keyed_limiter *limiter, struct key key)
{
	struct table *table = ps_lock_table(limiter);
	struct entry *entry = table_lock_key(table, key);
	if (entry)
		pthread_mutex_unlock(&table->mutex);
	return (struct key_lock){ .table = table, .entry = entry, .has_mutex = !entry };
}

static int64_t expires_ns(const struct table_expiry *expiry, void *state)
{
	const struct limit_expiry *context = (const struct limit_expiry *)expiry;
	if (context->list->is_inline)
		return ps_inline_key_expiry(state, context->now);
	struct own_limit room;
	return algorithm_expiry(limit_list_limit_of(context->list, state, &room), state, context->now);
}

struct limit_expiry ps_limit_expiry(const struct limit_list *list, struct moment now)
{
	const int64_t now_ns = list->is_inline ? now.monotonic_ns : algorithm_time(list->limits->algorithm, now);
	return (struct limit_expiry){ { expires_ns, now_ns }, list, now };
}

bool ps_locked_make_room(const struct keyed_limiter *limiter, struct table *table, struct key key, struct moment now)
{
	const struct limit_expiry context = ps_limit_expiry(&limiter->list, now);
	return ps_table_make_room(table, key, &context.expiry) || limiter->evict;
}

struct entry *ps_locked_add_key(const struct keyed_limiter *limiter, struct table *table, struct key key,
                                uint32_t index, const struct limit *limit, struct moment now)
{
	if (limiter->evict) {
		const struct limit_expiry context = ps_limit_expiry(&limiter->list, now);
		ps_table_evict(table, key, &context.expiry);
	}
	struct entry *entry = ps_table_add(table, key);
	if (limiter->list.is_inline)
		ps_inline_key_assign(entry_state(entry), limit);
	limit_list_assign(&limiter->list, entry_state(entry), index, limit, limiter->rate_changes);
	return entry;
}

void ps_locked_switch_limit(struct keyed_limiter *limiter, struct entry *entry, uint32_t index,
                            const struct limit *limit, struct moment now)
{
	const struct limit_list *list = &limiter->list;
	union state *state = entry_state(entry);
	struct own_limit room;
	const struct limit *old = limit_list_limit_of(list, state, &room);
	ps_algorithm_migrate(old, state, limit, state, now);
	limit_list_assign(list, state, index, limit,
	                  limits_share_a_rate(old, limit) ? key_rate_changes(limiter, state) : ++limiter->rate_changes);
}
