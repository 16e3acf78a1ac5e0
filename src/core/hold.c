#include "core/hold.h"

struct table *ps_hold_table(struct ledger *ledger)
{
	for (;;) {
		struct table *table = ledger_table(ledger);
		pthread_mutex_lock(&table->mutex);
		if (ledger_table(ledger) == table)
			return table;
		pthread_mutex_unlock(&table->mutex);
	}
}

struct hold ps_hold_slow(struct ledger *ledger, struct key key)
{
	struct table *table = ps_hold_table(ledger);
	struct entry *entry = table_lock_key(table, key);
	if (entry)
		pthread_mutex_unlock(&table->mutex);
	return (struct hold){ .table = table, .entry = entry, .has_mutex = !entry };
}

static int64_t expires_ns(const struct expiry *expiry, void *state)
{
	const struct ledger_expiry *context = (const struct ledger_expiry *)expiry;
	return algorithm_expiry(terms_limit_of(context->terms, state), state, context->now);
}

struct ledger_expiry ps_ledger_expiry(const struct terms *terms, struct moment now)
{
	return (struct ledger_expiry){ { expires_ns, algorithm_time(terms->limits->algorithm, now) }, terms, now };
}

bool ps_hold_make_room(const struct ledger *ledger, struct table *table, struct key key, struct moment now)
{
	const struct ledger_expiry context = ps_ledger_expiry(&ledger->terms, now);
	return ps_table_make_room(table, key, &context.expiry) || ledger->evict;
}

struct entry *ps_hold_add(const struct ledger *ledger, struct table *table, struct key key, const struct limit *limit,
                          struct moment now)
{
	if (ledger->evict) {
		const struct ledger_expiry context = ps_ledger_expiry(&ledger->terms, now);
		ps_table_evict(table, key, &context.expiry);
	}
	struct entry *entry = ps_table_add(table, key);
	terms_assign(&ledger->terms, entry_state(entry), limit, ledger->rate_changes);
	return entry;
}

void ps_hold_switch(struct ledger *ledger, struct entry *entry, const struct limit *limit, struct moment now)
{
	const struct terms *terms = &ledger->terms;
	union state *state = entry_state(entry);
	const struct limit *old = terms_limit_of(terms, state);
	ps_algorithm_carry(old, state, limit, state, now);
	terms_assign(terms, state, limit,
	             limits_share_a_rate(old, limit) ? ledger_rate_changes(ledger, state) : ++ledger->rate_changes);
}
