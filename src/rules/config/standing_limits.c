#include "rules/config/standing_limits.h"

#include "rules/value/quantity.h"

/* An entry's first word holds the count's units. Its second holds the period, the decimals and whether it is set. */
#define PERIOD_SHIFT 6
#define DECIMALS_MASK 31
_Static_assert(DECIMALS_MAX <= DECIMALS_MASK && PENSTOCK_PERIOD_MAX < INT64_MAX >> PERIOD_SHIFT, "they fit in a word");

struct standing_entry *ps_standing_find(const struct standing_limits *table, struct key hash)
{
	struct standing_entry *entry =
	        atomic_load_explicit(&table->buckets[standing_bucket(hash.low)], memory_order_acquire);
	while (entry && (entry->hash_low != hash.low || entry->hash_high != hash.high))
		entry = entry->next;
	return entry;
}

struct standing_entry *ps_standing_first_from(const struct standing_limits *table, size_t bucket)
{
	while (bucket < STANDING_BUCKETS && !table->buckets[bucket])
		bucket++;
	return bucket < STANDING_BUCKETS ? table->buckets[bucket] : NULL;
}

struct standing_entry *ps_standing_next(const struct standing_limits *table, const struct standing_entry *entry)
{
	return entry && entry->next ? entry->next
	                            : ps_standing_first_from(table, entry ? standing_bucket(entry->hash_low) + 1 : 0);
}

void ps_standing_insert(struct standing_limits *table, struct standing_entry *entry, struct key hash)
{
	entry->hash_low = hash.low;
	entry->hash_high = (uint32_t)hash.high;
	entry->next = table->buckets[standing_bucket(hash.low)];
	table->buckets[standing_bucket(hash.low)] = entry;
}

struct standing_value ps_standing_value(const struct standing_entry *entry)
{
	for (;;) {
		const uint32_t version = entry->version;
		const uint64_t units = entry->words[0], rest = entry->words[1];
		if (version % 2 == 0 && version == entry->version)
			return (struct standing_value){ rest & 1,
				                        { units, (unsigned)(rest >> 1 & DECIMALS_MASK) },
				                        (int64_t)(rest >> PERIOD_SHIFT) };
	}
}

void ps_standing_store(struct standing_entry *entry, struct standing_value value)
{
	entry->version++;
	entry->words[0] = value.count.units;
	entry->words[1] = (uint64_t)value.period_ns << PERIOD_SHIFT | value.count.decimals << 1 | value.is_set;
	entry->version++;
}

/* The result never admits more than the value did: it rounds down, and shrinks with a shorter period but does not grow
 * with a longer one. */
static uint64_t convert(struct standing_value value, unsigned decimals, int64_t period_ns)
{
	uint128 units = value.count.units;
	if (decimals >= value.count.decimals)
		units *= ps_power_of_ten(decimals - value.count.decimals);
	else
		units /= ps_power_of_ten(value.count.decimals - decimals);
	units = wide_least(units, PENSTOCK_COUNT_MAX);
	const bool is_shorter = period_ns && period_ns < value.period_ns;
	return (uint64_t)(is_shorter ? units * (uint64_t)period_ns / (uint64_t)value.period_ns : units);
}

bool ps_standing_limit(const struct rule *rule, struct penstock_text key, uint64_t *count)
{
	const struct standing_entry *entry =
	        ps_standing_find(rule->standing, ps_key_hash(&rule->standing->secret, key.bytes, key.length));
	const struct standing_value value = entry ? ps_standing_value(entry) : (struct standing_value){ 0 };
	if (!value.is_set)
		return false;
	*count = value.count.units == PENSTOCK_UNLIMITED
	                 ? PENSTOCK_UNLIMITED
	                 : convert(value, rule->public.decimals, rule->limits->period_ns);
	return true;
}
