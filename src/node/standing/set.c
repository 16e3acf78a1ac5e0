#include "node/standing/set.h"

#include <errno.h>
#include <stdlib.h>

void ps_standing_set_free(struct standing_set *set)
{
	for (struct standing_table *table = set->tables, *next; table; table = next) {
		next = table->next;
		free(table);
	}
	ps_arena_free(&set->arena);
	*set = (struct standing_set){ 0 };
}

struct standing_table *ps_standing_table(const struct standing_set *set, struct penstock_text rule, uint32_t scheme)
{
	struct standing_table *table = set->tables;
	while (table && (table->scheme != scheme || !text_equal(rule, penstock_text(table->rule))))
		table = table->next;
	return table;
}

struct standing_key ps_standing_set_find(const struct standing_set *set, const struct standing_record *record)
{
	struct standing_table *table = ps_standing_table(set, record->rule, record->scheme);
	return (struct standing_key){ table,
		                      table ? standing_override_of(ps_standing_find(&table->limits, record->hash))
		                            : NULL };
}

static struct standing_table *add_table(struct standing_set *set, const struct standing_record *record)
{
	const char *rule = ps_arena_copy(&set->arena, record->rule);
	struct standing_table *table = rule ? calloc(1, sizeof(*table)) : NULL;
	if (!table)
		return NULL;
	table->next = set->tables;
	table->rule = rule;
	table->scheme = record->scheme;
	table->problem = "they could not be put in force: see the log";
	set->table_count++;
	set->has_new_table = true;
	return set->tables = table;
}

/* An override that has ended holds on to its name, so that setting and ending it many times takes no more memory. */
static bool set_name(struct standing_set *set, struct standing_override *override, const struct standing_record *record)
{
	if (!record->value.is_set)
		return true;
	const bool fits = record->name.length <= override->name_length;
	char *name = fits ? (char *) override->name : ps_arena_take(&set->arena, record->name.length);
	if (!name)
		return false;
	override->name = memcpy(name, record->name.bytes, record->name.length);
	override->name_length = (uint16_t)record->name.length;
	override->is_masked = record->is_masked;
	return true;
}

int ps_standing_set_put(struct standing_set *set, const struct standing_record *record, struct standing_key *key)
{
	const bool is_new = !key->override;
	if ((is_new && set->key_count == STANDING_KEYS_MAX) || (!key->table && set->table_count == STANDING_TABLES_MAX))
		return -ENOSPC;
	if (!key->table && !(key->table = add_table(set, record)))
		return -ENOMEM;
	struct standing_override *override =
	        is_new ? ps_arena_zeroed(&set->arena, 1, sizeof(*override)) : key->override;
	if (!override || !set_name(set, override, record))
		return -ENOMEM;
	key->table->count += record->value.is_set;
	key->table->count -= ps_standing_value(&override->entry).is_set;
	override->made_us = record->made_us;
	override->position = 0;
	ps_standing_store(&override->entry, record->value);
	if (is_new)
		ps_standing_insert(&key->table->limits, &override->entry, record->hash);
	set->key_count += is_new;
	key->override = override;
	return 0;
}

struct standing_record ps_standing_record_of(struct standing_key key)
{
	const struct standing_override *override = key.override;
	const struct standing_value value = ps_standing_value(&override->entry);
	return (struct standing_record){
		.rule = penstock_text(key.table->rule),
		.scheme = key.table->scheme,
		.hash = { override->entry.hash_low, override->entry.hash_high },
		.made_us = override->made_us,
		.value = value,
		.name = value.is_set ? (struct penstock_text){ override->name, override->name_length } : TEXT(""),
		.is_masked = value.is_set && override->is_masked,
	};
}

bool ps_standing_set_next(const struct standing_set *set, struct standing_key *key)
{
	struct standing_entry *entry = key->override ? &key->override->entry : NULL;
	for (key->table = entry ? key->table : set->tables; key->table; key->table = key->table->next)
		if ((entry = ps_standing_next(&key->table->limits, entry)))
			break;
	key->override = standing_override_of(entry);
	return key->table;
}
