#include "rules/room/expiring_table.h"

#include <stdbool.h>
#include <stdlib.h>

#define BUCKETS_LEAST 16

static struct expiring_entry **bucket_of(const struct expiring_table *table, uint64_t id)
{
	return &table->buckets[(id * 0x9e3779b97f4a7c15 >> 32) & (table->bucket_count - 1)];
}

static void link_entry(struct expiring_table *table, struct expiring_entry *entry)
{
	entry->next = *bucket_of(table, entry->id);
	*bucket_of(table, entry->id) = entry;
}

static bool grow(struct expiring_table *table)
{
	const struct expiring_table old = *table;
	const size_t bucket_count = old.bucket_count ? 2 * old.bucket_count : BUCKETS_LEAST;
	struct expiring_entry **buckets = calloc(bucket_count, sizeof(void *));
	if (!buckets)
		return false;
	table->buckets = buckets;
	table->bucket_count = bucket_count;
	for (size_t i = 0; i < old.bucket_count; i++)
		for (struct expiring_entry *entry = old.buckets[i], *next; entry; entry = next) {
			next = entry->next;
			link_entry(table, entry);
		}
	free(old.buckets);
	return true;
}

void *ps_expiring_find(const struct expiring_table *table, uint64_t id)
{
	struct expiring_entry *entry = table->count ? *bucket_of(table, id) : NULL;
	while (entry && entry->id != id)
		entry = entry->next;
	return entry;
}

void *ps_expiring_add(struct expiring_table *table, uint64_t id, size_t size, int64_t expires_ns)
{
	struct expiring_entry *entry = table->count < table->bucket_count || grow(table) ? calloc(1, size) : NULL;
	if (!entry)
		return NULL;
	entry->id = id;
	link_entry(table, entry);
	expiring_set(table, entry, expires_ns);
	table->count++;
	return entry;
}

void *ps_expiring_next(const struct expiring_table *table, const struct expiring_entry *entry)
{
	if (entry && entry->next)
		return entry->next;
	for (size_t i = entry ? (size_t)(bucket_of(table, entry->id) - table->buckets) + 1 : 0; i < table->bucket_count;
	     i++)
		if (table->buckets[i])
			return table->buckets[i];
	return NULL;
}

void ps_expiring_remove(struct expiring_table *table, struct expiring_entry *entry)
{
	struct expiring_entry **link = bucket_of(table, entry->id);
	while (*link != entry)
		link = &(*link)->next;
	*link = entry->next;
	ps_heap_remove(&table->expiries, &entry->expiry);
	free(entry);
	if (!--table->count && table->bucket_count > BUCKETS_LEAST)
		ps_expiring_clear(table);
}

void ps_expiring_sweep(struct expiring_table *table, int64_t now_ns)
{
	for (struct expiring_entry *entry; (entry = expiring_first_due(table, now_ns));)
		ps_expiring_remove(table, entry);
}

void ps_expiring_clear(struct expiring_table *table)
{
	for (size_t i = 0; i < table->bucket_count; i++)
		for (struct expiring_entry *entry = table->buckets[i], *next; entry; entry = next) {
			next = entry->next;
			free(entry);
		}
	free(table->buckets);
	*table = (struct expiring_table){ 0 };
}
