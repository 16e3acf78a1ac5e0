#include "redis/fleet/copies.h"

#include <errno.h>
#include <stdlib.h>

#define OVERHEAD_BYTES (sizeof(struct copy) + 48) /* with its share of the buckets, and the allocator's headers */
#define IN_FLIGHT_BYTES (1 << 20)                 /* for keys that were let in just before the rule's memory was full */
#define BUCKETS_PER_WALK 256

/* A saved copy is these words, then those of each change, and then the value's bytes. The sizes are the value's length,
 * the number of changes and the schema's kind. */
enum {
	WORD_SUBJECT,
	WORD_RULE_NAME = WORD_SUBJECT + sizeof(struct subject) / sizeof(uint64_t),
	WORD_EPOCH,
	WORD_WRITES,
	WORD_EXPIRY,
	WORD_REVISION,
	WORD_SIZES,
	HEAD_WORDS,
	CHANGE_WORDS = 5,
};

void ps_copies_init(struct copies *copies, const struct key_secret *secret)
{
	ps_local_hash_init(&copies->hash, secret);
	for (struct copy_shard *shard = copies->shards; shard < copies->shards + SHARDS; shard++) {
		pthread_mutex_init(&shard->lock, NULL);
		shard->map = (struct key_map){ .item_bytes = sizeof(struct copy), .multiplier = 1 };
		shard->first_expiry_ms = INT64_MAX;
	}
}

void ps_copies_destroy(struct copies *copies)
{
	for (unsigned shard = 0; shard < SHARDS; shard++) {
		ps_copies_sweep(copies, shard, INT64_MAX);
		ps_key_map_free(&copies->shards[shard].map);
	}
}

static struct key key_of(const struct copies *copies, const struct subject *subject)
{
	return local_hash_of(&copies->hash, subject, sizeof *subject);
}

/* ---- Keeping ---- */

/* A sliding window that is longer than `most` bytes has its records joined to later ones, which errs towards refusing.
 * Returns: the length, which is still above `most` if no value can be that short. */
static size_t put_value(unsigned char *out, struct penstock_text value, size_t most)
{
	const unsigned char *bytes = (const unsigned char *)value.bytes;
	const bool is_sliding = value.length > VALUE_HEADER_BYTES && *bytes == value_tag(PENSTOCK_SLIDING_WINDOW);
	const size_t head = is_sliding ? VALUE_HEADER_BYTES + (size_t)bytes[VALUE_HEADER_BYTES - 1] : 0;
	if (!is_sliding || value.length <= greatest(most, head + VALUE_RECORD_BYTES)) {
		if (out && value.length)
			memcpy(out, bytes, value.length);
		return value.length;
	}
	const size_t records = (value.length - head) / VALUE_RECORD_BYTES;
	const size_t kept = greatest(excess(most, head) / VALUE_RECORD_BYTES, 1);
	out = out ? mempcpy(out, bytes, head) : NULL;
	for (size_t i = 0, next = 0; out && i < kept; i++) {
		uint64_t amount = 0;
		for (; next < (i + 1) * records / kept; next++)
			amount +=
			        (uint64_t)wire_get(bytes + head + next * VALUE_RECORD_BYTES + FIELD_BYTES, FIELD_BYTES);
		out = put_field(mempcpy(out, bytes + head + (next - 1) * VALUE_RECORD_BYTES, FIELD_BYTES), amount);
	}
	return head + kept * VALUE_RECORD_BYTES;
}

static size_t data_bytes(const struct copy *copy)
{
	return copy->change_count * sizeof *copy->changes + copy->length;
}

static struct copy_usage *usage_of(struct copies *copies, const struct key_schema *schema)
{
	return &copies->rules[quota_slot(schema)];
}

static size_t most_bytes_of(struct copies *copies, const struct key_schema *schema, struct copy_terms terms)
{
	const size_t of_others = excess(copies->common_bytes, usage_of(copies, schema)->common_bytes);
	return terms.bytes + excess(terms.common_bytes, of_others);
}

/* `more` wraps around to take bytes off. What is set aside for the rule is learnt from its latest write. */
static void count_bytes(struct copies *copies, const struct key_schema *schema, size_t more, size_t own_bytes)
{
	struct copy_usage *usage = usage_of(copies, schema);
	if (own_bytes)
		atomic_store_explicit(&usage->own_bytes, own_bytes, memory_order_relaxed);
	const size_t bytes = atomic_fetch_add(&usage->bytes, more) + more,
	             common_bytes = excess(bytes, usage->own_bytes);
	if (common_bytes != usage->common_bytes)
		copies->common_bytes += common_bytes - atomic_exchange(&usage->common_bytes, common_bytes);
}

static struct subject subject_of(const struct copy_update *update)
{
	return (struct subject){ update->schema.digest, update->values };
}

static void remove_copy(struct copies *copies, struct copy_shard *shard, struct copy *copy)
{
	copies->count--;
	usage_of(copies, &copy->schema)->count--;
	count_bytes(copies, &copy->schema, -(OVERHEAD_BYTES + data_bytes(copy)), 0);
	free(copy->changes);
	ps_key_map_remove(&shard->map, &copy->node);
}

static struct copy *find_or_add(struct copies *copies, struct copy_shard *shard, const struct copy_update *update)
{
	const struct subject subject = subject_of(update);
	const struct key key = key_of(copies, &subject);
	struct copy *copy = ps_key_map_find(&shard->map, key);
	if (copy ||
	    excess(usage_of(copies, &update->schema)->bytes, IN_FLIGHT_BYTES) >
	            most_bytes_of(copies, &update->schema, update->terms) ||
	    !(copy = ps_key_map_find_or_add(&shard->map, key)))
		return copy;
	copy->schema = update->schema;
	copy->values = update->values;
	copies->count++;
	usage_of(copies, &copy->schema)->count++;
	count_bytes(copies, &copy->schema, OVERHEAD_BYTES, update->terms.bytes);
	return copy;
}

/* Once the rule's memory is full, its copies no longer grow, but become coarser. */
static bool rewrite(struct copies *copies, struct copy *copy, const struct copy_update *update)
{
	const bool may_grow = !copy->changes || usage_of(copies, &copy->schema)->bytes <
	                                                most_bytes_of(copies, &update->schema, update->terms);
	assert(copy->changes || !copy->change_count);
	struct copy_change changes[COPY_CHANGES_MAX + 1];
	size_t count = 0;
	for (size_t i = 0; i < copy->change_count; i++)
		if (copy->changes[i].expires_s * INT64_C(1000) > update->now_ms)
			changes[count++] = copy->changes[i];
	for (size_t i = 0; i < update->change_count; i++)
		count = ps_copy_changes_add(changes, count,
		                            may_grow ? COPY_CHANGES_MAX : greatest(copy->change_count, 1),
		                            update->changes[i]);

	const bool is_newer = !version_is_after(copy->version, update->version);
	const struct penstock_text value = is_newer ? update->value : copy_value(copy);
	const size_t most = may_grow ? SIZE_MAX : copy->length, length = put_value(NULL, value, most);
	const size_t old_bytes = data_bytes(copy), bytes = count * sizeof *changes + length;
	struct copy_change *data = is_newer && copy->changes && bytes == old_bytes ? copy->changes : malloc(bytes + 1);
	if (!data)
		return false;
	put_value(mempcpy(data, changes, count * sizeof *changes), value, most);
	if (data != copy->changes) {
		free(copy->changes);
		count_bytes(copies, &copy->schema, bytes - old_bytes, update->terms.bytes);
	}
	copy->changes = data;
	copy->change_count = (unsigned char)count;
	copy->length = (uint32_t)length;
	copy->version = is_newer ? update->version : copy->version;
	copy->expires_ms = later(copy->expires_ms, update->expires_ms);
	return true;
}

/* Returns: NULL if there is no room. */
static struct copy *apply(struct copies *copies, struct copy_shard *shard, const struct copy_update *update)
{
	struct copy *copy = find_or_add(copies, shard, update);
	if (copy && !rewrite(copies, copy, update)) {
		if (!copy->changes)
			remove_copy(copies, shard, copy);
		return NULL;
	}
	if (copy && version_is_after(copy->version, shard->newest))
		shard->newest = copy->version;
	if (copy)
		shard->first_expiry_ms = earlier(shard->first_expiry_ms, copy->expires_ms);
	return copy;
}

static struct saved_key words_of(const struct copy *copy, const struct copy_change *changes, size_t change_count,
                                 uint64_t *words, size_t most_words)
{
	const struct subject subject = copy_subject(copy);
	memcpy(words + WORD_SUBJECT, &subject, sizeof subject);
	memcpy(words + WORD_RULE_NAME, copy->schema.name, sizeof copy->schema.name);
	words[WORD_EPOCH] = copy->version.epoch;
	words[WORD_WRITES] = copy->version.writes;
	words[WORD_EXPIRY] = (uint64_t)copy->expires_ms;
	words[WORD_REVISION] = copy->revision;
	uint64_t *out = words + HEAD_WORDS;
	for (const struct copy_change *change = changes; change < changes + change_count; change++) {
		*out++ = change->version.epoch;
		*out++ = change->version.writes;
		*out++ = (uint64_t)change->amount;
		*out++ = (uint64_t)change->at_s << 32 | change->expires_s;
		*out++ = (uint64_t)change->is_top_up << 32 | change->found;
	}
	const size_t most = (size_t)(words + most_words - out) * sizeof *words;
	const size_t length = put_value(NULL, copy_value(copy), most), value_words = divide_up(length, sizeof *words);
	assert(length <= most);
	if (length)
		out[value_words - 1] = 0;
	put_value((unsigned char *)out, copy_value(copy), most);
	words[WORD_SIZES] = (uint64_t)length << 32 | change_count << 16 | copy->schema.kind;
	return (struct saved_key){ GLOBAL_KEY, COPY_TAG, (size_t)(out - words) + value_words, words };
}

/* Records are replayed in the order of their times, for which the revisions stand in. */
static void append_record(struct copy_shard *shard, const struct saved_key *saved, int64_t lasts_ns)
{
	const struct journal_record record = { JOURNAL_EXTENSION, .at_ns = (int64_t)shard->revision, .saved = *saved };
	ps_journal_append(shard->journal, &shard->cursor, &record, lasts_ns);
}

enum keep_result ps_copies_keep(struct copies *copies, const struct copy_update *update, const _Atomic uint64_t *epoch)
{
	const struct subject subject = subject_of(update);
	struct copy_shard *shard = &copies->shards[subject_shard(&subject)];
	pthread_mutex_lock(&shard->lock);
	const bool is_outdated = update->version.epoch != *epoch;
	struct copy *copy = is_outdated ? NULL : apply(copies, shard, update);
	if (copy) {
		copy->revision = shard->revision + 1;
		atomic_store_explicit(&shard->revision, copy->revision, memory_order_relaxed);
	}
	if (copy && shard->journal) {
		uint64_t words[JOURNAL_KIND_WORDS_MAX];
		const struct saved_key saved =
		        words_of(copy, update->changes, update->change_count, words, LENGTH_OF(words));
		append_record(shard, &saved,
		              earlier(copy->expires_ms - update->now_ms, INT32_MAX) * PENSTOCK_MILLISECOND);
	}
	pthread_mutex_unlock(&shard->lock);
	return copy ? COPY_KEPT : is_outdated ? COPY_OUTDATED : COPY_NO_ROOM;
}

/* ---- Looking ---- */

/* The last eighth is left for the copies to grow. */
size_t ps_copies_keys_left(struct copies *copies, const struct key_schema *schema, struct copy_terms terms)
{
	const size_t most_bytes = most_bytes_of(copies, schema, terms);
	const size_t bytes = atomic_load_explicit(&usage_of(copies, schema)->bytes, memory_order_relaxed);
	if (bytes < most_bytes / 4 * 3)
		return SIZE_MAX;
	const size_t each = bytes / greatest(usage_of(copies, schema)->count, 1);
	return excess(most_bytes / 8 * 7, bytes) / greatest(each, OVERHEAD_BYTES);
}

bool ps_copies_have(struct copies *copies, const struct subject *subject)
{
	struct copy_shard *shard = &copies->shards[subject_shard(subject)];
	pthread_mutex_lock(&shard->lock);
	const bool has = ps_key_map_find(&shard->map, key_of(copies, subject));
	pthread_mutex_unlock(&shard->lock);
	return has;
}

/* A copy is three cache misses away, each of which needs the one before. */
void ps_copies_prefetch(struct copies *copies, const struct subject *const *subjects, size_t count)
{
	for (unsigned depth = 0; depth < 3; depth++) {
		for (size_t i = 0; i < count; i++) {
			struct copy_shard *shard = &copies->shards[subject_shard(subjects[i])];
			const struct key key = key_of(copies, subjects[i]);
			pthread_mutex_lock(&shard->lock);
			const void *next =
			        shard->map.buckets ? &shard->map.buckets[key.low >> (64 - shard->map.bits)] : NULL;
			if (next && depth > 0)
				next = *(struct key_map_node *const *)next;
			if (next && depth > 1)
				next = ((const struct copy *)next)->changes;
			pthread_mutex_unlock(&shard->lock);
			if (next) {
				__builtin_prefetch(next);
				__builtin_prefetch((const char *)next + 64);
			}
		}
	}
}

struct version ps_copies_newest(struct copies *copies, unsigned shard)
{
	pthread_mutex_lock(&copies->shards[shard].lock);
	const struct version newest = copies->shards[shard].newest;
	pthread_mutex_unlock(&copies->shards[shard].lock);
	return newest;
}

/* A bucket holds a range of hashes, and growth only splits buckets, so a hash keeps its meaning as a place. */
bool ps_copies_walk(struct copies *copies, unsigned shard, uint64_t *place,
                    bool (*visit)(void *context, struct copy *copy), void *context)
{
	const struct key_map *map = &copies->shards[shard].map;
	pthread_mutex_lock(&copies->shards[shard].lock);
	bool has_more = map->buckets, goes_on = true;
	for (size_t i = 0; has_more && goes_on && i < BUCKETS_PER_WALK; i++) {
		for (struct key_map_node *node = map->buckets[*place >> (64 - map->bits)], *next; node; node = next) {
			next = node->next;
			goes_on &= visit(context, CONTAINER_OF(node, struct copy, node));
		}
		has_more = *place += UINT64_C(1) << (64 - map->bits);
	}
	pthread_mutex_unlock(&copies->shards[shard].lock);
	return has_more;
}

struct sweep {
	struct copies *copies;
	struct copy_shard *shard;
	int64_t now_ms;
};

static bool sweep_copy(void *context, struct copy *copy)
{
	const struct sweep *sweep = context;
	if (copy->expires_ms <= sweep->now_ms)
		remove_copy(sweep->copies, sweep->shard, copy);
	else
		sweep->shard->first_expiry_ms = earlier(sweep->shard->first_expiry_ms, copy->expires_ms);
	return true;
}

void ps_copies_sweep(struct copies *copies, unsigned shard, int64_t now_ms)
{
	struct sweep sweep = { copies, &copies->shards[shard], now_ms };
	pthread_mutex_lock(&sweep.shard->lock);
	const bool is_due = sweep.shard->first_expiry_ms <= now_ms;
	if (is_due)
		sweep.shard->first_expiry_ms = INT64_MAX;
	pthread_mutex_unlock(&sweep.shard->lock);
	for (uint64_t place = 0; is_due && ps_copies_walk(copies, shard, &place, sweep_copy, &sweep);)
		continue;
}

/* ---- Saving and loading ---- */

struct saved_key ps_copy_export(const struct copy *copy, uint64_t *words)
{
	return words_of(copy, copy->changes, copy->change_count, words, SAVED_WORDS_MAX);
}

static bool read_words(const struct saved_key *saved, struct copy_update *update, struct copy_change *changes)
{
	const uint64_t *words = saved->words;
	if (saved->word_count < HEAD_WORDS)
		return false;
	struct subject subject;
	memcpy(&subject, words + WORD_SUBJECT, sizeof subject);
	update->schema = (struct key_schema){ .kind = (unsigned char)words[WORD_SIZES], .digest = subject.rule };
	memcpy(update->schema.name, words + WORD_RULE_NAME, sizeof update->schema.name);
	update->values = subject.values;
	update->version = (struct version){ words[WORD_EPOCH], words[WORD_WRITES] };
	update->expires_ms = (int64_t)least(words[WORD_EXPIRY], PENSTOCK_TIME_MAX / NS_PER_US);
	update->change_count = words[WORD_SIZES] >> 16 & 0xffff;
	update->value.length = words[WORD_SIZES] >> 32;
	if (update->change_count > COPY_CHANGES_MAX || update->value.length > VALUE_BYTES_MAX ||
	    saved->word_count !=
	            HEAD_WORDS + update->change_count * CHANGE_WORDS + divide_up(update->value.length, sizeof *words))
		return false;
	words += HEAD_WORDS;
	for (size_t i = 0; i < update->change_count; i++, words += CHANGE_WORDS) {
		changes[i] =
		        (struct copy_change){ { words[0], words[1] }, (int64_t)words[2],  (uint32_t)(words[3] >> 32),
			                      (uint32_t)words[3],     (uint32_t)words[4], words[4] >> 32 };
		if (words[2] + PENSTOCK_COUNT_MAX > 2 * PENSTOCK_COUNT_MAX)
			return false;
	}
	update->value.bytes = (const char *)words;
	return copy_can_hold(update->value);
}

/* The state file may already have what a record of the journal says, which its revision shows. */
int ps_copies_import(struct copies *copies, const struct saved_key *saved, int64_t now_ms)
{
	struct copy_change changes[COPY_CHANGES_MAX];
	struct copy_update update = { .terms = COPY_ANYWAY, .now_ms = now_ms, .changes = changes };
	if (!read_words(saved, &update, changes))
		return -EINVAL;
	const struct subject subject = subject_of(&update);
	struct copy_shard *shard = &copies->shards[subject_shard(&subject)];
	const uint64_t revision = saved->words[WORD_REVISION];
	pthread_mutex_lock(&shard->lock);
	struct copy *copy = ps_key_map_find(&shard->map, key_of(copies, &subject));
	if ((!copy || copy->revision < revision) && (copy = apply(copies, shard, &update)))
		copy->revision = revision;
	shard->revision = greatest(shard->revision, revision);
	pthread_mutex_unlock(&shard->lock);
	return copy ? 0 : -ENOMEM;
}

void ps_copies_use_journal(struct copies *copies, struct journal *journal)
{
	for (struct copy_shard *shard = copies->shards; shard < copies->shards + SHARDS; shard++) {
		pthread_mutex_lock(&shard->lock);
		shard->journal = journal;
		pthread_mutex_unlock(&shard->lock);
	}
}

void ps_copies_journal(struct copies *copies, unsigned shard, const struct saved_key *saved)
{
	pthread_mutex_lock(&copies->shards[shard].lock);
	copies->shards[shard].revision++;
	if (copies->shards[shard].journal)
		append_record(&copies->shards[shard], saved, INT64_MAX);
	pthread_mutex_unlock(&copies->shards[shard].lock);
}
