#include "node/call/idempotency_table.h"

#include <stdlib.h>

#include "core/table/table.h"
#include "rules/persist/journal.h"

/* In the state file and the journal, an entry has one of these tags in place of the index of a limit. Its first word is
 * the Unix time at which it expires. */
enum {
	FIRST_RELEASE_TAG = 1, /* then the record's words */
	ENTRY_TAG = 2,
};

/* The words under ENTRY_TAG. The name and the record are packed eight bytes to a word. */
enum {
	WORD_EXPIRES,
	WORD_DROPPABLE, /* a Unix time too */
	WORD_OUTLASTS_LOSS,
	WORD_LENGTH,
	WORD_NAME,
	WORD_RECORD = WORD_NAME + TTL_NAME_BYTES / 8,
};

#define JOURNAL_WORDS_MAX 255
#define RECORD_BYTES_MAX 65536
#define OVERHEAD_BYTES 64 /* for each entry, of the index and of malloc */

/* ---- With a shard locked ---- */

static struct idempotency_entry **slot_entry(struct entry *slot)
{
	return entry_state(slot);
}

/* The slot of an entry that was removed is left empty, for the index to take back. */
static int64_t slot_expires_ns(const struct table_expiry *expiry, void *state)
{
	(void)expiry;
	return *(struct idempotency_entry **)state ? INT64_MAX : 0;
}

static struct idempotency_entry *find(const struct idempotency_shard *shard, struct key key)
{
	struct entry *slot = table_find(shard->index, key);
	return slot ? *slot_entry(slot) : NULL;
}

static size_t size_of(const struct idempotency_entry *entry)
{
	return sizeof(*entry) + entry->length + OVERHEAD_BYTES;
}

/* Takes NULL. Returns: the entry. */
static struct idempotency_entry *take_out(struct idempotency_shard *shard, struct idempotency_entry *entry)
{
	if (entry) {
		*slot_entry(table_find(shard->index, entry->key)) = NULL;
		ps_heap_remove(&shard->ages, &entry->age);
		shard->bytes -= size_of(entry);
	}
	return entry;
}

/* It replaces what the key had. Returns: NULL if memory is short. */
static struct idempotency_entry *store(struct idempotency_shard *shard, struct key key,
                                       const struct ttl_command *command, int64_t expires_ns, struct moment now)
{
	struct idempotency_entry *entry = malloc(sizeof(*entry) + command->value.length);
	struct entry *slot = table_find(shard->index, key);
	if (entry && !slot &&
	    ps_table_make_room(shard->index, key, &(struct table_expiry){ slot_expires_ns, now.monotonic_ns }))
		entry_unlock(slot = ps_table_add(shard->index, key));
	if (!entry || !slot) {
		free(entry);
		return NULL;
	}
	free(take_out(shard, *slot_entry(slot)));
	*entry = (struct idempotency_entry){ .key = key,
		                             .expires_ns = expires_ns,
		                             .length = (uint32_t)command->value.length };
	memcpy(entry->name, command->name, TTL_NAME_BYTES);
	put_text(entry->record, command->value);
	shard->bytes += size_of(entry);
	return *slot_entry(slot) = entry;
}

static bool is_full(const struct idempotency_table *table, const struct idempotency_shard *shard)
{
	return shard->bytes >= table->shard_bytes_max;
}

static size_t word_count_of(size_t record_length)
{
	return WORD_RECORD + (record_length + 7) / 8;
}

static void pack(uint64_t *words, const void *bytes, size_t length)
{
	for (size_t at = 0; at < length; at += 8)
		words[at / 8] = (uint64_t)wire_get((const char *)bytes + at, least(length - at, 8));
}

static void unpack(void *bytes, const uint64_t *words, size_t length)
{
	for (size_t at = 0; at < length; at += 8)
		wire_put((char *)bytes + at, words[at / 8], least(length - at, 8));
}

static struct saved_key write_entry(const struct idempotency_entry *entry, struct moment now, uint64_t *words)
{
	words[WORD_EXPIRES] = (uint64_t)(entry->expires_ns - now.monotonic_ns + now.unix_ns);
	words[WORD_DROPPABLE] = (uint64_t)later(entry->age.due_ns - now.monotonic_ns + now.unix_ns, 0);
	words[WORD_OUTLASTS_LOSS] = entry->outlasts_loss;
	words[WORD_LENGTH] = entry->length;
	pack(words + WORD_NAME, entry->name, TTL_NAME_BYTES);
	pack(words + WORD_RECORD, entry->record, entry->length);
	return (struct saved_key){ entry->key, ENTRY_TAG, word_count_of(entry->length), words };
}

/* ---- Using the table ---- */

/* The clock is read under the lock, so that it puts a key's journal records in order. */
static struct idempotency_shard *lock_shard(struct idempotency_table *table, size_t index, struct moment *now)
{
	pthread_mutex_lock(&table->shards[index].index->mutex);
	*now = clock_now(table->clock);
	return &table->shards[index];
}

static void unlock_shard(struct idempotency_shard *shard)
{
	pthread_mutex_unlock(&shard->index->mutex);
}

bool ps_idempotency_table_run(struct idempotency_table *table, struct key key, const struct ttl_command *command,
                              struct buffer *reply)
{
	struct moment now;
	struct idempotency_shard *shard = lock_shard(table, idempotency_shard_of(key), &now);
	struct idempotency_entry *entry = find(shard, key);
	const struct penstock_text stored = entry && entry->expires_ns > now.monotonic_ns
	                                            ? (struct penstock_text){ entry->record, entry->length }
	                                            : TEXT("");
	const size_t length = command->expected.length;
	const bool is_expected =
	        length && length <= stored.length && text_equal(text_head(stored, length), command->expected);
	bool is_done = true;
	if (command->action == TTL_CLAIM && (!stored.length || is_expected))
		is_done = (entry || !is_full(table, shard)) && store(shard, key, command, INT64_MAX, now);
	else if (command->action == TTL_GET && !stored.length)
		is_done = !is_full(table, shard);
	else if (command->action != TTL_DROP)
		buffer_append(reply, stored);
	else if (is_expected)
		free(take_out(shard, entry));
	unlock_shard(shard);
	return is_done && !reply->failed;
}

bool ps_idempotency_table_put(struct idempotency_table *table, struct key key, const struct ttl_command *command,
                              bool outlasts_loss, struct penstock_caller *caller)
{
	struct moment now;
	struct idempotency_shard *shard = lock_shard(table, idempotency_shard_of(key), &now);
	const bool has_room = command->value.length <= RECORD_BYTES_MAX && (find(shard, key) || !is_full(table, shard));
	struct idempotency_entry *entry =
	        has_room ? store(shard, key, command, now.monotonic_ns + command->lifetime_ns, now) : NULL;
	uint64_t words[JOURNAL_WORDS_MAX];
	if (entry) {
		entry->outlasts_loss = outlasts_loss;
		ps_heap_set(&shard->ages, &entry->age,
		            now.monotonic_ns + earlier(command->lifetime_ns, IDEMPOTENCY_KEPT_NS));
	}
	if (entry && word_count_of(entry->length) <= JOURNAL_WORDS_MAX)
		ps_journal_add(caller,
		               &(struct journal_record){ JOURNAL_EXTENSION, .at_ns = now.monotonic_ns,
		                                         .saved = write_entry(entry, now, words) },
		               command->lifetime_ns);
	unlock_shard(shard);
	return entry;
}

struct idempotency_entry *ps_idempotency_table_evict(struct idempotency_table *table, size_t index, bool is_short)
{
	struct moment now;
	struct idempotency_shard *shard = lock_shard(table, index, &now);
	struct idempotency_entry *oldest = heap_next_ns(&shard->ages) <= now.monotonic_ns
	                                           ? CONTAINER_OF(shard->ages.first, struct idempotency_entry, age)
	                                           : NULL;
	if (oldest && !is_short && !is_full(table, shard) && oldest->expires_ns > now.monotonic_ns)
		oldest = NULL;
	take_out(shard, oldest);
	unlock_shard(shard);
	return oldest;
}

/* ---- Walking, saving and loading ---- */

struct entry_walk {
	void (*visit)(void *context, const struct idempotency_entry *entry, struct moment now);
	void *context;
	struct moment now;
};

static void visit_slot(void *context, struct entry *slot)
{
	const struct entry_walk *walk = context;
	const struct idempotency_entry *entry = *slot_entry(slot);
	if (entry && entry->age.sequence && entry->expires_ns > walk->now.monotonic_ns)
		walk->visit(walk->context, entry, walk->now);
}

bool ps_idempotency_table_walk(struct idempotency_table *table, size_t index, uint64_t *cursor,
                               void (*visit)(void *context, const struct idempotency_entry *entry, struct moment now),
                               void *context)
{
	struct entry_walk walk = { visit, context, { 0 } };
	struct idempotency_shard *shard = lock_shard(table, index, &walk.now);
	const bool more = ps_table_walk(shard->index, cursor, visit_slot, &walk);
	unlock_shard(shard);
	return more;
}

static void export_entry(void *context, const struct idempotency_entry *entry, struct moment now)
{
	struct key_export *export = context;
	_Static_assert(WORD_RECORD + RECORD_BYTES_MAX / 8 <= SAVED_WORDS_MAX, "a record can be saved");
	const struct saved_key saved = write_entry(entry, now, export->words);
	export->take(export, &saved);
}

bool ps_idempotency_table_export(struct idempotency_table *table, size_t shard, struct key_export *export)
{
	return ps_idempotency_table_walk(table, shard, &export->done_up_to, export_entry, export);
}

/* Fills in the command's name and record, which is put in `bytes`. Returns: false if the words are not valid. */
static bool read_words(const struct saved_key *saved, struct ttl_command *command, struct buffer *bytes)
{
	const uint64_t *words = saved->words;
	const bool is_first = saved->limit_index == FIRST_RELEASE_TAG && saved->word_count == 1 + FIRST_RECORD_WORDS;
	if (!is_first && (saved->limit_index != ENTRY_TAG || saved->word_count <= WORD_RECORD ||
	                  words[WORD_LENGTH] > RECORD_BYTES_MAX || words[WORD_DROPPABLE] > LATEST_SAVED_NS ||
	                  saved->word_count != word_count_of(words[WORD_LENGTH])))
		return false;
	const size_t length = is_first ? FIRST_RECORD_BYTES : words[WORD_LENGTH];
	if (!saved->key.low || words[WORD_EXPIRES] > LATEST_SAVED_NS || !buffer_reserve(bytes, length))
		return false;
	if (is_first) {
		ps_idempotency_record_from_words(words + 1, bytes->bytes);
	} else {
		unpack(command->name, words + WORD_NAME, TTL_NAME_BYTES);
		unpack(bytes->bytes, words + WORD_RECORD, length);
	}
	command->value = (struct penstock_text){ bytes->bytes, length };
	return true;
}

/* Entries are loaded even beyond the shard's memory, if its index has room. They are evicted as new keys come. */
static int load_entry(struct idempotency_table *table, const struct saved_key *saved, const struct ttl_command *command,
                      size_t list_length)
{
	struct moment now;
	struct idempotency_shard *shard = lock_shard(table, idempotency_shard_of(saved->key), &now);
	const bool is_first = saved->limit_index == FIRST_RELEASE_TAG;
	const int64_t lifetime_ns = (int64_t)saved->words[WORD_EXPIRES] - now.unix_ns;
	const int64_t kept_ns = is_first ? lifetime_ns : (int64_t)saved->words[WORD_DROPPABLE] - now.unix_ns;
	if (lifetime_ns > 0 && !shard->index->count) /* ps_keyed_limiter_preallocate says why */
		ps_table_reserve(shard->index, list_length);
	struct idempotency_entry *entry =
	        lifetime_ns > 0 ? store(shard, saved->key, command, now.monotonic_ns + lifetime_ns, now) : NULL;
	if (entry) {
		entry->outlasts_loss = !is_first && saved->words[WORD_OUTLASTS_LOSS];
		ps_heap_set(&shard->ages, &entry->age, now.monotonic_ns + earlier(kept_ns, IDEMPOTENCY_KEPT_NS));
	}
	const int error = entry || lifetime_ns <= 0                     ? 0
	                  : ps_table_has_room(shard->index, saved->key) ? -ENOMEM
	                                                                : table_full_error(shard->index);
	unlock_shard(shard);
	return error;
}

int ps_idempotency_table_import(struct idempotency_table *table, const struct saved_key *saved, size_t list_length)
{
	struct ttl_command command = { 0 };
	struct buffer bytes = { 0 };
	struct idempotency_record record;
	int error = 0;
	if (!read_words(saved, &command, &bytes) || !ps_idempotency_record_read(command.value, &record))
		error = bytes.failed ? -ENOMEM : -EINVAL;
	else if (record.answered_unix_us) /* the first release saved claims too, which nothing will answer now */
		error = load_entry(table, saved, &command, list_length);
	ps_buffer_free(&bytes);
	return error;
}

int ps_idempotency_table_open(struct idempotency_table *table, size_t memory_bytes, struct clock *clock)
{
	table->clock = clock;
	table->shard_bytes_max = memory_bytes / IDEMPOTENCY_SHARDS;
	int error = 0;
	for (size_t i = 0; i < IDEMPOTENCY_SHARDS && !error; i++)
		error = ps_table_new(sizeof(struct idempotency_entry *), table->shard_bytes_max, NULL,
		                     &table->shards[i].index);
	return error;
}

static void free_entry(void *context, struct entry *slot)
{
	(void)context;
	free(*slot_entry(slot));
}

void ps_idempotency_table_close(struct idempotency_table *table)
{
	for (size_t i = 0; i < IDEMPOTENCY_SHARDS && table->shards[i].index; i++) {
		for (uint64_t cursor = 0; ps_table_walk(table->shards[i].index, &cursor, free_entry, NULL);)
			continue;
		ps_table_free(table->shards[i].index);
	}
}
