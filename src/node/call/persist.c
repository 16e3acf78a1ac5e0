/* The office's shelves in the state file. In place of the index of a limit, a key has its shelf. Its first word is when
 * it expires, and all times are Unix times. An own limit goes on with its count, capacity and period, and its state: a
 * bucket's time and level, or a window's end and use. An idempotency key goes on as idempotency_record.c has it. */
#include <errno.h>

#include "core/algorithm/algorithm.h"
#include "core/table/table.h"
#include "node/call/worker.h"
#include "rules/persist/journal.h"

#define OWN_LIMIT_WORDS 7

enum saved_shelf {
	SAVED_OWN_LIMITS,
	SAVED_ANSWERS,
	SAVED_SHELVES
};

struct export_walk {
	struct key_export *export;
	enum saved_shelf shelf;
	struct moment now;
};

static struct ttl_map *shelf_of(struct call_shared *shared, enum saved_shelf shelf)
{
	return shelf == SAVED_ANSWERS ? &shared->answers : &shared->own_limits;
}

static void write_own_limit(const struct kept_state *record, uint64_t to_unix, uint64_t *words)
{
	words[1] = record->count;
	words[2] = record->capacity;
	words[3] = (uint64_t)record->period_ns;
	words[4] = (uint64_t)record->state.at_ns + (record->capacity ? to_unix : 0);
	words[5] = record->state.level_low;
	words[6] = record->state.level_high;
}

static struct saved_key write_record(enum saved_shelf shelf, struct key key, const void *record, struct moment now,
                                     uint64_t words[1 + IDEMPOTENCY_RECORD_WORDS])
{
	const uint64_t to_unix = (uint64_t)(now.unix_ns - now.monotonic_ns);
	words[0] = *(const uint64_t *)record + to_unix;
	if (shelf == SAVED_ANSWERS)
		ps_idempotency_record_write(&((const struct idempotency_entry *)record)->memo, words + 1);
	else
		write_own_limit(record, to_unix, words);
	return (struct saved_key){ key, shelf, shelf == SAVED_ANSWERS ? 1 + IDEMPOTENCY_RECORD_WORDS : OWN_LIMIT_WORDS,
		                   words };
}

static void export_record(void *context, struct entry *entry)
{
	const struct export_walk *walk = context;
	const void *record = entry_state(entry);
	if (*(const int64_t *)record <= walk->now.monotonic_ns)
		return;
	uint64_t words[1 + IDEMPOTENCY_RECORD_WORDS];
	const struct saved_key saved = write_record(walk->shelf, entry_key(entry), record, walk->now, words);
	walk->export->take(walk->export, &saved);
}

/* The time is read under the lock, since it puts a key's records in order. */
void ps_call_journal(const struct call_worker *worker, const struct ttl_map *shelf, const struct ttl_map_slot *slot)
{
	const struct moment now = clock_now(&worker->shared->clock);
	const enum saved_shelf which = shelf == &worker->shared->answers ? SAVED_ANSWERS : SAVED_OWN_LIMITS;
	uint64_t words[1 + IDEMPOTENCY_RECORD_WORDS];
	const struct journal_record record = { JOURNAL_EXTENSION, .at_ns = now.monotonic_ns,
		                               .saved = write_record(which, slot->key, slot->record, now, words) };
	ps_journal_add(worker->context->caller, &record, *(const int64_t *)slot->record - now.monotonic_ns);
}

static bool export_shard(struct state_extension *guest, size_t list, struct key_export *export)
{
	struct call_shared *shared = CONTAINER_OF(guest, struct call_shared, guest);
	struct export_walk walk = { export, (enum saved_shelf)(list / TTL_MAP_SHARDS), clock_now(&shared->clock) };
	struct table *table = shelf_of(shared, walk.shelf)->shards[list % TTL_MAP_SHARDS];
	pthread_mutex_lock(&table->mutex);
	const bool more = ps_table_walk(table, &export->done_up_to, export_record, &walk);
	pthread_mutex_unlock(&table->mutex);
	return more;
}

/* A bucket is drained up to now, since its own time may be from before this boot. Returns: false for no such words. */
static bool read_own_limit(const uint64_t *words, struct moment now, struct kept_state *record)
{
	const struct penstock_limit wanted = { words[2] ? PENSTOCK_TOKEN_BUCKET : PENSTOCK_FIXED_WINDOW, words[1],
		                               (int64_t)words[3], .capacity = words[2] };
	struct limit limit;
	if (ps_limit_prepare(&wanted, &limit) || words[4] > SAVED_TIME_MAX)
		return false;
	*record = (struct kept_state){ .count = wanted.count,
		                       .capacity = wanted.capacity,
		                       .period_ns = wanted.period_ns,
		                       .state = { (int64_t)words[4], words[5], words[6] } };
	if (!wanted.capacity)
		return words[5] <= PENSTOCK_COUNT_MAX;
	const uint128 level = bucket_level(&limit.rate, &record->state, now.unix_ns);
	bucket_store_level(&limit.rate, &record->state, level);
	record->state.at_ns = now.monotonic_ns;
	return level <= ps_bucket_highest_level(&limit);
}

union shelved {
	int64_t expires_ns;
	struct kept_state own_limit;
	struct idempotency_entry answer;
};

/* Returns: its size, or 0 for no such words. */
static size_t read_record(const struct saved_key *key, struct moment now, union shelved *record)
{
	size_t size = 0;
	if (key->limit_index == SAVED_OWN_LIMITS && key->word_count == OWN_LIMIT_WORDS)
		size = read_own_limit(key->words, now, &record->own_limit) ? sizeof(record->own_limit) : 0;
	else if (key->limit_index == SAVED_ANSWERS && key->word_count == 1 + IDEMPOTENCY_RECORD_WORDS)
		size = ps_idempotency_record_read(key->words + 1, &record->answer.memo) ? sizeof(record->answer) : 0;
	if (!key->key.low || key->words[0] > SAVED_TIME_MAX)
		return 0;
	record->expires_ns = (int64_t)key->words[0] - now.unix_ns + now.monotonic_ns;
	return size;
}

static int import_record(struct state_extension *guest, const struct saved_key *key, size_t list_length)
{
	struct call_shared *shared = CONTAINER_OF(guest, struct call_shared, guest);
	const struct moment now = clock_now(&shared->clock);
	union shelved record;
	const size_t size = read_record(key, now, &record);
	if (!size)
		return -EINVAL;
	if (record.expires_ns <= now.monotonic_ns)
		return 0;
	struct ttl_map_slot slot = ps_ttl_map_lock(shelf_of(shared, key->limit_index), key->key, now.monotonic_ns);
	if (!slot.table->count) /* see ps_keyed_limiter_preallocate */
		ps_table_reserve(slot.table, list_length);
	if (ps_ttl_map_insert(&slot))
		memcpy(slot.record, &record, size);
	ps_ttl_map_unlock(&slot);
	return slot.record ? 0 : -ENOSPC;
}

struct state_extension *ps_call_shared_state(struct call_shared *shared)
{
	shared->guest = (struct state_extension){ (size_t)SAVED_SHELVES * TTL_MAP_SHARDS, export_shard, import_record };
	return shared->queues ? &shared->guest : NULL;
}
