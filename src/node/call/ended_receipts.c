#include "node/call/ended_receipts.h"

#include "core/table/table.h"
#include "redis/format/keys.h"
#include "rules/persist/journal.h"

/* The Unix time in milliseconds at which it expires, the issuer, the number and the shard, and the marks. */
#define SAVED_WORDS (4 + BLOCK_WORDS)

/* Receipts expire by the wall clock, so their marks do too. */
struct ended_entry {
	int64_t expires_unix_ns;
	struct mark_block block;
};

/* Issuers are random, and no client chooses them, so the hash needs no secret. */
static struct key key_of(const struct mark_block *block)
{
	char name[16];
	wire_put(wire_put(wire_put(name, block->issuer, 8), block->number, 4), block->shard, 4);
	return ps_key_hash(&(struct key_secret){ 0 }, name, sizeof(name));
}

static int64_t expires_ns(const struct table_expiry *expiry, void *entry)
{
	(void)expiry;
	return ((const struct ended_entry *)entry)->expires_unix_ns;
}

/* Returns: the block's entry, which is added if need be; or NULL if there is no room. */
static struct ended_entry *entry_for(struct table *table, const struct mark_block *block, int64_t unix_ns)
{
	const struct key key = key_of(block);
	struct entry *entry = table_find(table, key);
	if (entry)
		return entry_state(entry);
	if (!ps_table_make_room(table, key, &(struct table_expiry){ expires_ns, unix_ns }))
		return NULL;
	entry_unlock(entry = ps_table_add(table, key));
	struct ended_entry *ended = entry_state(entry);
	ended->block = (struct mark_block){ block->issuer, block->number, block->shard, { 0 } };
	return ended;
}

static void merge(struct ended_entry *entry, const struct mark_block *block, int64_t expires_unix_ns)
{
	entry->expires_unix_ns = later(entry->expires_unix_ns, expires_unix_ns);
	for (size_t i = 0; i < BLOCK_WORDS; i++)
		entry->block.words[i] |= block->words[i];
}

static struct saved_key write_entry(const struct ended_entry *entry, uint64_t words[SAVED_WORDS])
{
	words[0] = (uint64_t)(entry->expires_unix_ns / PENSTOCK_MILLISECOND) + 1;
	words[1] = entry->block.issuer;
	words[2] = entry->block.number;
	words[3] = entry->block.shard;
	memcpy(words + 4, entry->block.words, sizeof(entry->block.words));
	return (struct saved_key){ key_of(&entry->block), ENDED_RECEIPTS_TAG, SAVED_WORDS, words };
}

int ps_ended_receipts_mark(struct ended_receipts *ended, struct receipt_id id, const struct mark_block *block,
                           int64_t lifetime_ns, struct penstock_caller *caller)
{
	const struct moment now = clock_now(ended->clock);
	const unsigned marks = marks_in(block, id);
	pthread_mutex_lock(&ended->table->mutex);
	struct ended_entry *entry = entry_for(ended->table, block, now.unix_ns);
	const int found = entry ? (int)marks_in(&entry->block, id) : -ENOSPC;
	const bool is_allowed = entry && marks_allow((unsigned)found, marks);
	uint64_t words[SAVED_WORDS];
	if (is_allowed)
		merge(entry, block, now.unix_ns + lifetime_ns);
	ended->changes += is_allowed && marks;
	if (is_allowed && marks)
		ps_journal_add(caller,
		               &(struct journal_record){ JOURNAL_EXTENSION, .at_ns = now.monotonic_ns,
		                                         .saved = write_entry(entry, words) },
		               lifetime_ns);
	pthread_mutex_unlock(&ended->table->mutex);
	return found;
}

void ps_ended_receipts_unmark(struct ended_receipts *ended, const struct mark_block *block)
{
	pthread_mutex_lock(&ended->table->mutex);
	struct entry *entry = table_find(ended->table, key_of(block));
	for (size_t i = 0; entry && i < BLOCK_WORDS; i++)
		((struct ended_entry *)entry_state(entry))->block.words[i] &= ~block->words[i];
	ended->changes++;
	pthread_mutex_unlock(&ended->table->mutex);
}

unsigned ps_ended_receipts_find(struct ended_receipts *ended, struct receipt_id id)
{
	const struct mark_block block = local_block_of(id, 0);
	pthread_mutex_lock(&ended->table->mutex);
	struct entry *entry = table_find(ended->table, key_of(&block));
	const unsigned marks = entry ? marks_in(&((struct ended_entry *)entry_state(entry))->block, id) : 0;
	pthread_mutex_unlock(&ended->table->mutex);
	return marks;
}

/* ---- Walking, saving and loading ---- */

struct block_walk {
	void (*visit)(void *context, const struct mark_block *block, int64_t lifetime_ns);
	void *context;
	int64_t unix_ns;
};

static void visit_entry(void *context, struct entry *slot)
{
	const struct block_walk *walk = context;
	const struct ended_entry *entry = entry_state(slot);
	if (entry->expires_unix_ns > walk->unix_ns)
		walk->visit(walk->context, &entry->block, entry->expires_unix_ns - walk->unix_ns);
}

bool ps_ended_receipts_walk(struct ended_receipts *ended, uint64_t *cursor,
                            void (*visit)(void *context, const struct mark_block *block, int64_t lifetime_ns),
                            void *context)
{
	struct block_walk walk = { visit, context, clock_now(ended->clock).unix_ns };
	pthread_mutex_lock(&ended->table->mutex);
	const bool more = ps_table_walk(ended->table, cursor, visit_entry, &walk);
	pthread_mutex_unlock(&ended->table->mutex);
	return more;
}

static void export_block(void *context, const struct mark_block *block, int64_t lifetime_ns)
{
	(void)lifetime_ns;
	struct key_export *export = context;
	const struct saved_key saved = write_entry(CONTAINER_OF(block, const struct ended_entry, block), export->words);
	export->take(export, &saved);
}

bool ps_ended_receipts_export(struct ended_receipts *ended, struct key_export *export)
{
	return ps_ended_receipts_walk(ended, &export->done_up_to, export_block, export);
}

int ps_ended_receipts_import(struct ended_receipts *ended, const struct saved_key *saved, size_t list_length)
{
	const uint64_t *words = saved->words;
	if (saved->word_count != SAVED_WORDS || words[0] > INT64_MAX / PENSTOCK_MILLISECOND || words[2] > UINT32_MAX ||
	    (words[3] >= IN_DOUBT + (uint64_t)SHARDS && words[3] != LOCAL_SHARD))
		return -EINVAL;
	const int64_t unix_ns = clock_now(ended->clock).unix_ns,
	              expires_unix_ns = (int64_t)words[0] * PENSTOCK_MILLISECOND;
	if (expires_unix_ns <= unix_ns)
		return 0;
	struct mark_block block = { words[1], (uint32_t)words[2], (uint32_t)words[3], { 0 } };
	memcpy(block.words, words + 4, sizeof(block.words));
	pthread_mutex_lock(&ended->table->mutex);
	if (!ended->table->count) /* ps_keyed_limiter_preallocate says why */
		ps_table_reserve(ended->table, list_length);
	struct ended_entry *entry = entry_for(ended->table, &block, unix_ns);
	if (entry)
		merge(entry, &block, expires_unix_ns);
	pthread_mutex_unlock(&ended->table->mutex);
	return entry ? 0 : table_full_error(ended->table);
}

int ps_ended_receipts_open(struct ended_receipts *ended, size_t memory_bytes, struct clock *clock)
{
	ended->clock = clock;
	return ps_table_new(sizeof(struct ended_entry), memory_bytes, NULL, &ended->table);
}

void ps_ended_receipts_close(struct ended_receipts *ended)
{
	if (ended->table)
		ps_table_free(ended->table);
}
