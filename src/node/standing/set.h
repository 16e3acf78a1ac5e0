/* The standing overrides that a node knows of, in a table for each rule. The set belongs to the node's thread, though
 * the engine reads its tables on any (rules/config/standing_limits.h). */
#pragma once

#include "node/standing/record.h"

/* Both count what has ended too. */
#define STANDING_KEYS_MAX 10000000
#define STANDING_TABLES_MAX 256

struct standing_override {
	struct standing_entry entry;
	int64_t made_us;
	uint64_t position; /* of its record in Redis, or 0 if it has not been seen there */
	const char *name;
	uint16_t name_length;
	bool is_masked;
};

/* The overrides of one rule, for as long as its keys are made the same way. */
struct standing_table {
	struct standing_table *next;
	const char *rule;
	uint32_t scheme;
	size_t count;        /* of those that have not ended */
	const char *problem; /* NULL if it is in force; else why not */
	bool does_not_fit;   /* in `memory` */
	struct standing_limits limits;
};

/* A zeroed set is empty. */
struct standing_set {
	struct standing_table *tables;
	size_t table_count, key_count;
	bool has_new_table; /* which the engine does not read yet */
	struct arena arena;
};

/* One key's place in a set. It lasts as long as the set does. */
struct standing_key {
	struct standing_table *table;
	struct standing_override *override;
};

void ps_standing_set_free(struct standing_set *set);

/* Returns: the table, or NULL. */
struct standing_table *ps_standing_table(const struct standing_set *set, struct penstock_text rule, uint32_t scheme);

/* Returns: the place of the record's rule and key. Its `override` is NULL if the set has none. */
struct standing_key ps_standing_set_find(const struct standing_set *set, const struct standing_record *record);

/* Puts the record in place of what the set has for its key, with a position of 0. *key is from ps_standing_set_find(),
 * and is completed. Returns: 0, -ENOSPC if the set is full, or -ENOMEM. */
int ps_standing_set_put(struct standing_set *set, const struct standing_record *record, struct standing_key *key);

/* It points into the set. */
struct standing_record ps_standing_record_of(struct standing_key key);

static inline struct standing_override *standing_override_of(struct standing_entry *entry)
{
	return (struct standing_override *)entry;
}

/* Steps to the next key of the set, ended ones included. Start zeroed. Returns: false after the last. */
bool ps_standing_set_next(const struct standing_set *set, struct standing_key *key);
