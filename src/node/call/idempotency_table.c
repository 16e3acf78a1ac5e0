#include "node/call/idempotency_table.h"

#include "core/algorithm/limit.h"
#include "core/table/table.h"
#include "rules/persist/journal.h"

/* In the state file and the journal, a key has this tag in place of the index of a limit. Its words are the Unix time
 * at which it expires, and then its record's. */
#define SAVED_TAG 1
#define SAVED_WORDS (1 + IDEMPOTENCY_RECORD_WORDS)

struct idempotency_entry {
	int64_t expires_ns; /* monotonic */
	struct idempotency_record record;
};

/* A key whose shard is locked. */
struct idempotency_slot {
	struct table *shard;
	struct key key;
	struct moment now;
	struct idempotency_entry *entry; /* NULL if the key is absent. It may have expired */
};

/* The clock is read under the lock, so that it puts a key's journal records in order. */
static struct idempotency_slot lock_slot(struct idempotency_table *table, struct key key)
{
	struct table *shard = table->shards[key.high % IDEMPOTENCY_SHARDS];
	pthread_mutex_lock(&shard->mutex);
	struct entry *entry = table_find(shard, key);
	return (struct idempotency_slot){ shard, key, clock_now(table->clock), entry ? entry_state(entry) : NULL };
}

static void unlock_slot(const struct idempotency_slot *slot)
{
	pthread_mutex_unlock(&slot->shard->mutex);
}

static int64_t expires_ns(const struct table_expiry *expiry, void *entry)
{
	(void)expiry;
	return ((const struct idempotency_entry *)entry)->expires_ns;
}

/* Returns: 0 or -ENOSPC. */
static int store(struct idempotency_slot *slot, const struct idempotency_record *record, int64_t ttl_ns)
{
	if (!slot->entry) {
		if (!ps_table_make_room(slot->shard, slot->key,
		                        &(struct table_expiry){ expires_ns, slot->now.monotonic_ns }))
			return -ENOSPC;
		struct entry *entry = ps_table_add(slot->shard, slot->key);
		entry_unlock(entry);
		slot->entry = entry_state(entry);
	}
	*slot->entry = (struct idempotency_entry){ slot->now.monotonic_ns + ttl_ns, *record };
	return 0;
}

static struct saved_key write_entry(struct key key, const struct idempotency_entry *entry, struct moment now,
                                    uint64_t words[SAVED_WORDS])
{
	words[0] = (uint64_t)(entry->expires_ns - now.monotonic_ns) + (uint64_t)now.unix_ns;
	ps_idempotency_record_write(&entry->record, words + 1);
	return (struct saved_key){ key, SAVED_TAG, SAVED_WORDS, words };
}

int ps_idempotency_table_claim(struct idempotency_table *table, struct key key, struct idempotency_record *record,
                               int64_t ttl_ns)
{
	struct idempotency_slot slot = lock_slot(table, key);
	const bool is_taken = slot.entry && slot.entry->expires_ns > slot.now.monotonic_ns;
	if (is_taken)
		*record = slot.entry->record;
	const int error = is_taken ? -EEXIST : store(&slot, record, ttl_ns);
	unlock_slot(&slot);
	return error;
}

void ps_idempotency_table_put(struct idempotency_table *table, struct key key, const struct idempotency_record *record,
                              int64_t ttl_ns, struct penstock_caller *caller)
{
	struct idempotency_slot slot = lock_slot(table, key);
	uint64_t words[SAVED_WORDS];
	if (!store(&slot, record, ttl_ns))
		ps_journal_add(caller,
		               &(struct journal_record){ JOURNAL_EXTENSION, .at_ns = slot.now.monotonic_ns,
		                                         .saved = write_entry(key, slot.entry, slot.now, words) },
		               ttl_ns);
	unlock_slot(&slot);
}

void ps_idempotency_table_drop(struct idempotency_table *table, struct key key, const struct idempotency_record *claim)
{
	const struct idempotency_slot slot = lock_slot(table, key);
	if (slot.entry && slot.entry->record.rule_hash == claim->rule_hash)
		slot.entry->expires_ns = 0;
	unlock_slot(&slot);
}

/* ---- Saving and loading ---- */

struct idempotency_export {
	struct key_export *export;
	struct moment now;
};

static void export_entry(void *context, struct entry *entry)
{
	const struct idempotency_export *walk = context;
	if (expires_ns(NULL, entry_state(entry)) <= walk->now.monotonic_ns)
		return;
	const struct saved_key saved =
	        write_entry(entry_key(entry), entry_state(entry), walk->now, walk->export->words);
	walk->export->take(walk->export, &saved);
}

static bool export_shard(struct state_extension *state, size_t list, struct key_export *export)
{
	struct idempotency_table *table = CONTAINER_OF(state, struct idempotency_table, state);
	struct idempotency_export walk = { export, clock_now(table->clock) };
	struct table *shard = table->shards[list];
	pthread_mutex_lock(&shard->mutex);
	const bool more = ps_table_walk(shard, &export->done_up_to, export_entry, &walk);
	pthread_mutex_unlock(&shard->mutex);
	return more;
}

static int import_key(struct state_extension *state, const struct saved_key *saved, size_t list_length)
{
	struct idempotency_record record;
	if (saved->limit_index != SAVED_TAG || saved->word_count != SAVED_WORDS || !saved->key.low ||
	    saved->words[0] > (uint64_t)(PENSTOCK_TIME_MAX + DRAIN_MAX_NS) ||
	    !ps_idempotency_record_read(saved->words + 1, &record))
		return -EINVAL;
	struct idempotency_slot slot = lock_slot(CONTAINER_OF(state, struct idempotency_table, state), saved->key);
	const int64_t ttl_ns = (int64_t)saved->words[0] - slot.now.unix_ns;
	if (ttl_ns > 0 && !slot.shard->count) /* ps_keyed_limiter_preallocate says why */
		ps_table_reserve(slot.shard, list_length);
	const int error = ttl_ns > 0 ? store(&slot, &record, ttl_ns) : 0;
	unlock_slot(&slot);
	return error;
}

int ps_idempotency_table_open(struct idempotency_table *table, size_t memory_bytes, struct clock *clock)
{
	table->clock = clock;
	table->state = (struct state_extension){ IDEMPOTENCY_SHARDS, export_shard, import_key };
	int error = 0;
	for (size_t i = 0; i < IDEMPOTENCY_SHARDS && !error; i++)
		error = ps_table_new(sizeof(struct idempotency_entry), memory_bytes / IDEMPOTENCY_SHARDS, NULL,
		                     &table->shards[i]);
	return error;
}

void ps_idempotency_table_close(struct idempotency_table *table)
{
	for (size_t i = 0; i < IDEMPOTENCY_SHARDS && table->shards[i]; i++)
		ps_table_free(table->shards[i]);
}
