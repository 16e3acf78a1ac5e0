#include "core/table/table.h"

#include <stdlib.h>

#define WALK_BYTES 16384 /* of the table per ps_table_walk(): some microseconds under its mutex */
#define FIRST_SLOTS 8
#define TAIL_SLOTS 128 /* at the load where tables grow, a probe overflows this with a chance of 10^-23 */

/* A key that is not in its home slot costs a mispredicted branch, which is half of a decision. So a table that fits the
 * CPU's cache, and needs no shared memory, is kept nearly empty. */
#define SPARSE_SLOTS 32768
#define SPARSE_BYTES ((size_t)2 << 20)
#define SPARSE_SLOTS_PER_KEY 16

/* A key that stays under its limit expires between its requests, and adding it again costs as much as five decisions.
 * So while a table fits the CPU's cache and has memory to spare, expired keys get a grace period. */
#define GRACE_NS 1000000000
#define GRACE_TABLE_BYTES ((size_t)4 << 20)

#define MOVE_AT_ONCE_SLOTS 2048
#define MOVE_STEP_SLOTS 64
#define SWEEP_STEP_KEYS 5 /* per new key: under a steady flood, expired keys hold about a tenth of the slots */
#define SWEEP_SLOTS_PER_KEY 6
#define SWEEP_MISSES_MAX 256 /* after this many, checking one key per new key is enough to notice a change */
#define EVICTION_CHOICES 8
#define VERSION_JUMP 0x9e3779bcU /* its low bits, the entry flags, are clear */

/* A full table has a key 2 slots from home on average, so the lines after the first are worth fetching with it. */
#define PREFETCH_SLOTS 3
#define PREFETCH_BYTES_MAX 768

/* A full table searches further for an expired key. The search spends credit that accrues with time, so that fruitless
 * searches take a tenth of the time at most. */
#define SWEEP_CREDIT_MAX 65536
#define SWEEP_NS_PER_CREDIT 100
#define SWEEP_CREDIT_PER_FIND 64

static bool is_occupied(const struct table *table, size_t index)
{
	return entry_key_low(table_slot(table, index)) != 0;
}

static size_t first_empty(const struct table *table, size_t index)
{
	while (is_occupied(table, index))
		index++;
	return index;
}

/* Nobody else can lock an empty slot, since they check its key first. */
static void occupy(const struct table *table, struct entry *entry, struct key key)
{
	assert(key.low && !entry_key_low(entry));
	const unsigned version = entry_version(entry);
	atomic_store_explicit(&entry->version, (version ? version : table->first_version) | ENTRY_LOCKED,
	                      memory_order_relaxed);
	atomic_store_explicit(&entry->key_high, (uint32_t)key.high, memory_order_relaxed);
	atomic_store_explicit(&entry->key_low, key.low, memory_order_release);
}

static void vacate(struct entry *locked)
{
	atomic_store_explicit(&locked->key_low, 0, memory_order_relaxed);
	entry_unlock(locked);
}

static void move_entry(const struct table *table, struct entry *from, struct entry *to)
{
	entry_lock(from);
	memcpy(entry_state(to), entry_state(from), table->stride - sizeof(struct entry));
	occupy(table, to, entry_key(from));
	vacate(from);
	entry_unlock(to);
}

/* Moves each key to where a search will find it, from slot `index` up to the first empty slot at or after `until`.
 * Returns: false if a key could not move, because those moved before it had filled the slots up to the table's end. */
static bool rehash(struct table *table, size_t index, size_t until)
{
	bool is_settled = true;
	for (; index < until || is_occupied(table, index); index++) {
		struct entry *entry = table_slot(table, index);
		if (!entry_key_low(entry))
			continue;
		size_t place = table_home(table, entry_key_low(entry));
		while (place != index && is_occupied(table, place))
			place++;
		if (place != index && place != table->end)
			move_entry(table, entry, table_slot(table, place));
		is_settled &= place != table->end;
	}
	return is_settled;
}

static void move_split(struct table *table, uint64_t split, size_t homes_before)
{
	const uint64_t lower = least(split, table->split), upper = greatest(split, table->split);
	atomic_store_explicit(&table->split, split, memory_order_relaxed);
	const size_t first = (size_t)((uint128)lower * homes_before >> 64);
	/* Each pass packs the keys that it could move, so the next has room for at least one more, and the loop
	 * ends. */
	for (size_t until = (size_t)((uint128)upper * homes_before >> 64) + 1; !rehash(table, first, until);)
		until = table->end;
}

static uint64_t hashes_per_move(size_t homes)
{
	return homes <= MOVE_AT_ONCE_SLOTS ? UINT64_MAX : UINT64_MAX / homes * MOVE_STEP_SLOTS;
}

static bool is_sparse(const struct table *table, size_t bytes)
{
	return bytes < least(SPARSE_SLOTS * table->stride, SPARSE_BYTES) && 2 * bytes <= table->region.own_bytes;
}

static size_t homes_in(const struct table *table, size_t bytes)
{
	const size_t end = bytes / table->stride - 1;
	return end - least(end / 8, TAIL_SLOTS);
}

/* The number of keys at which a table of this size grows. */
static size_t growth_threshold(const struct table *table, size_t bytes, size_t homes)
{
	return is_sparse(table, bytes) ? homes / SPARSE_SLOTS_PER_KEY : homes / 5 * 4;
}

static void use_region(struct table *table)
{
	const size_t bytes = table->region.bytes;
	table->end = bytes / table->stride - 1;
	table->homes = homes_in(table, bytes);
	table->sweep_cursor = table->sweep_cursor < table->end ? table->sweep_cursor : 0;
	table->prefetch_bytes = bytes <= SPARSE_BYTES ? 0 : least(PREFETCH_SLOTS * table->stride, PREFETCH_BYTES_MAX);
}

static void grow_some(struct table *table)
{
	move_split(table, excess(table->split, hashes_per_move(table->fewer_homes)), table->fewer_homes);
}

/* A sixth at a time keeps a large table between 69% and 80% full: 40 to 47 bytes for a key of 32. */
static void grow(struct table *table)
{
	const size_t bytes = table->region.bytes;
	ps_region_grow(&table->region, bytes + (is_sparse(table, bytes) ? bytes : bytes / 6));
	if (table->region.bytes == bytes)
		return;
	table->fewer_homes = table->homes;
	table->split = UINT64_MAX;
	use_region(table);
	grow_some(table);
}

/* Backward-shift deletion: each later key of the cluster moves into the gap if its search passes through it. */
static void remove_locked(struct table *table, size_t gap)
{
	assert(table->count);
	if (table->on_remove)
		table->on_remove(table->owner, entry_state(table_slot(table, gap)));
	vacate(table_slot(table, gap));
	table->count--;
	for (size_t index = gap + 1; is_occupied(table, index); index++) {
		if (table_home(table, entry_key_low(table_slot(table, index))) <= gap) {
			move_entry(table, table_slot(table, index), table_slot(table, gap));
			gap = index;
		}
	}
}

static bool remove_if_expired_by(struct table *table, size_t index, const struct table_expiry *expiry, int64_t by_ns)
{
	struct entry *entry = table_slot(table, index);
	if (!entry_key_low(entry))
		return false;
	entry_lock(entry);
	const int64_t expires_ns = expiry->expires_ns(expiry, entry_state(entry));
	if (expires_ns > by_ns) {
		entry_unlock(entry);
		return false;
	}
	if (expires_ns > table->latest_removed_ns)
		atomic_store_explicit(&table->latest_removed_ns, expires_ns, memory_order_relaxed);
	remove_locked(table, index);
	return table->may_shrink = true;
}

/* The cursor stays put after a removal, since another key may have moved into the slot. */
static bool sweep_one(struct table *table, const struct table_expiry *expiry, int64_t by_ns)
{
	if (remove_if_expired_by(table, table->sweep_cursor, expiry, by_ns)) {
		table->sweep_misses = 0;
		return true;
	}
	table->sweep_misses += is_occupied(table, table->sweep_cursor);
	table->sweep_cursor = table->sweep_cursor + 1 < table->end ? table->sweep_cursor + 1 : 0;
	return false;
}

static bool has_few_keys(const struct table *table)
{
	return table->count * table->stride < least(table->region.own_bytes / 4, GRACE_TABLE_BYTES);
}

static void sweep_some(struct table *table, const struct table_expiry *expiry)
{
	const int64_t by_ns = expiry->now_ns - (has_few_keys(table) ? GRACE_NS : 0);
	size_t keys = table->sweep_misses < SWEEP_MISSES_MAX ? SWEEP_STEP_KEYS : 1;
	for (size_t slots = keys * SWEEP_SLOTS_PER_KEY; slots && keys; slots--) {
		keys -= is_occupied(table, table->sweep_cursor);
		sweep_one(table, expiry, by_ns);
	}
}

static void sweep_until_found(struct table *table, const struct table_expiry *expiry)
{
	const uint64_t earned = (uint64_t)later(expiry->now_ns - table->credited_ns, 0) / SWEEP_NS_PER_CREDIT;
	table->sweep_credit = least(table->sweep_credit + earned, SWEEP_CREDIT_MAX);
	table->credited_ns = expiry->now_ns;
	for (size_t left = least(table->sweep_credit, table->end); left; left--) {
		table->sweep_credit--;
		if (sweep_one(table, expiry, expiry->now_ns)) {
			table->sweep_credit += SWEEP_CREDIT_PER_FIND;
			return;
		}
	}
}

static void sweep_range(struct table *table, size_t index, size_t until, const struct table_expiry *expiry)
{
	while (index < until)
		if (!remove_if_expired_by(table, index, expiry, expiry->now_ns))
			index++;
}

void ps_table_sweep(struct table *table, const struct table_expiry *expiry)
{
	sweep_range(table, 0, table->end, expiry);
}

static bool is_empty_from(const struct table *table, size_t index)
{
	return first_empty(table, homes_in(table, table->shrinks_to_bytes) - 1) <= index;
}

/* One step of shrinking. A reader may still hold the version of a slot whose memory is freed, so first_version jumps:
 * if the slot comes back, it cannot be mistaken for unchanged. */
static void shrink_some(struct table *table, const struct table_expiry *expiry)
{
	const uint64_t split = table->split + least(hashes_per_move(table->homes), UINT64_MAX - table->split);
	/* Expired keys are densest ahead of the sweep cursor, where half as many slots might not hold them all. */
	sweep_range(table, table_home(table, table->split + 1), table_home(table, split) + 1, expiry);
	move_split(table, split, table->homes);
	if (table->split < UINT64_MAX)
		return;
	if (is_empty_from(table, table->shrinks_to_bytes / table->stride - 1)) {
		ps_region_shrink(&table->region, table->shrinks_to_bytes);
		table->first_version += VERSION_JUMP;
		use_region(table);
		table->split = 0;
	}
	/* If the keys overflow the smaller table's tail, the shrink is abandoned and the table grows back. */
	table->shrinks_to_bytes = 0;
}

/* The table halves once the half would hold a third of the keys that make it grow again. */
static bool begin_to_shrink(struct table *table)
{
	if (!table->may_shrink || table->count > growth_threshold(table, table->region.bytes, table->homes) / 6)
		return false;
	const size_t bytes = ps_region_whole_pages(table->region.bytes / 2);
	if (bytes == table->region.bytes || bytes < FIRST_SLOTS * table->stride ||
	    table->count > growth_threshold(table, bytes, homes_in(table, bytes)) / 3)
		return false;
	table->shrinks_to_bytes = bytes;
	table->fewer_homes = homes_in(table, bytes);
	return true;
}

/* Returns: whether the table is changing size. */
static bool resize_some(struct table *table, const struct table_expiry *expiry)
{
	if (table->shrinks_to_bytes || (!table->split && begin_to_shrink(table)))
		shrink_some(table, expiry);
	else if (table->split)
		grow_some(table);
	else
		return false;
	return true;
}

static bool is_full(const struct table *table)
{
	return table->count >= table->homes - table->homes / 8;
}

static bool runs_off_the_end(const struct table *table, struct key key)
{
	return is_occupied(table, table->end - 1) && first_empty(table, table_home(table, key.low)) == table->end;
}

static bool should_grow(const struct table *table)
{
	return table->count >= growth_threshold(table, table->region.bytes, table->homes);
}

bool ps_table_has_room(const struct table *table, struct key key)
{
	return !is_full(table) && !runs_off_the_end(table, key);
}

bool ps_table_reserve(struct table *table, size_t count)
{
	assert(!table->count);
	table->may_shrink = false;
	table->is_nearly_full = true; /* assumed, until the next new key updates it */
	table->split = table->shrinks_to_bytes = 0;
	for (size_t bytes = 0; bytes < table->region.bytes && count > table->homes / 5 * 4; use_region(table)) {
		bytes = table->region.bytes;
		ps_region_grow(&table->region, count / 4 * 5 * table->stride);
	}
	return count <= table->homes - table->homes / 8;
}

/* Returns: the bytes of the slots that keys could fill, were the table to grow as far as it may. */
static size_t update_nearly_full(struct table *table)
{
	const size_t most_bytes = ps_region_max_bytes(&table->region) / 8 * 7;
	const bool is_nearly_full = table->count * table->stride >= most_bytes / 4 * 3;
	if (is_nearly_full != atomic_load_explicit(&table->is_nearly_full, memory_order_relaxed))
		table->is_nearly_full = is_nearly_full;
	return most_bytes;
}

size_t ps_table_keys_left(struct table *table, const struct table_expiry *expiry)
{
	sweep_until_found(table, expiry);
	const size_t most_bytes = update_nearly_full(table);
	return table->is_nearly_full ? excess(most_bytes / table->stride, table->count) : SIZE_MAX;
}

bool ps_table_make_room(struct table *table, struct key key, const struct table_expiry *expiry)
{
	sweep_some(table, expiry);
	if (!resize_some(table, expiry) && (should_grow(table) || runs_off_the_end(table, key)) &&
	    table->region.bytes < table->region.reserved_bytes)
		grow(table);
	if (is_full(table))
		sweep_until_found(table, expiry);
	if (runs_off_the_end(table, key))
		sweep_range(table, table_home(table, key.low), table->end, expiry);
	update_nearly_full(table);
	return ps_table_has_room(table, key);
}

bool ps_table_reclaim(struct table *table, size_t slots, const struct table_expiry *expiry)
{
	if (table->region.bytes <= least(table->region.own_bytes, SPARSE_BYTES) && !table->shrinks_to_bytes)
		return false;
	bool found = false;
	for (size_t step = 0; step < least(slots, table->end); step++) {
		found |= sweep_one(table, expiry, expiry->now_ns);
		found |= step % MOVE_STEP_SLOTS == 0 && resize_some(table, expiry);
	}
	return found;
}

static size_t soonest_to_expire(struct table *table, size_t index, const struct table_expiry *expiry)
{
	size_t soonest = index;
	int64_t soonest_ns = INT64_MAX;
	for (size_t choices = least(EVICTION_CHOICES, table->count); choices; index = (index + 1) % table->end) {
		struct entry *entry = table_slot(table, index);
		if (!entry_key_low(entry))
			continue;
		entry_lock(entry);
		const int64_t expires_ns = expiry->expires_ns(expiry, entry_state(entry));
		entry_unlock(entry);
		if (expires_ns <= soonest_ns) {
			soonest = index;
			soonest_ns = expires_ns;
		}
		choices--;
	}
	return soonest;
}

void ps_table_evict(struct table *table, struct key key, const struct table_expiry *expiry)
{
	while (!ps_table_has_room(table, key)) {
		const size_t victim = soonest_to_expire(table, table_home(table, key.low), expiry);
		entry_lock(table_slot(table, victim));
		remove_locked(table, victim);
	}
}

struct entry *ps_table_add(struct table *table, struct key key)
{
	struct entry *entry = table_slot(table, first_empty(table, table_home(table, key.low)));
	assert(entry != table_slot(table, table->end));
	memset(entry_state(entry), 0, table->stride - sizeof(struct entry));
	occupy(table, entry, key);
	table->count++;
	return entry;
}

/* Progress is by hash and not by slot, since keys change slots between calls. */
bool ps_table_walk(struct table *table, uint64_t *done_up_to, void (*visit)(void *context, struct entry *entry),
                   void *context)
{
	const uint64_t after = *done_up_to;
	const uint64_t step = UINT64_MAX / (table->region.bytes / WALK_BYTES + 1);
	const uint64_t up_to = after + least(step, UINT64_MAX - after);
	const size_t last_home = table_home(table, up_to);
	for (size_t index = table_home(table, after);; index++) {
		const uint64_t hash = entry_key_low(table_slot(table, index));
		if (!hash && index >= last_home)
			break;
		if (hash > after && hash <= up_to)
			visit(context, table_slot(table, index));
	}
	*done_up_to = up_to;
	return up_to < UINT64_MAX;
}

void ps_table_clear(struct table *table)
{
	for (size_t index = 0; index < table->end; index++) {
		if (is_occupied(table, index)) {
			entry_lock(table_slot(table, index));
			vacate(table_slot(table, index));
		}
	}
	ps_region_shrink(&table->region, 0);
}

size_t ps_table_min_bytes(size_t state_bytes)
{
	return ps_region_whole_pages(FIRST_SLOTS * (sizeof(struct entry) + state_bytes));
}

int ps_table_new(size_t state_bytes, size_t own_bytes, struct budget *shared, struct table **table)
{
	const size_t least_bytes = ps_table_min_bytes(state_bytes);
	if (own_bytes < least_bytes)
		return -ENOSPC;
	struct table *made = aligned_alloc(alignof(struct table), sizeof *made);
	if (!made)
		return -ENOMEM;
	*made = (struct table){ .stride = sizeof(struct entry) + state_bytes, .mutex = PTHREAD_MUTEX_INITIALIZER };
	if (ps_region_open(&made->region, own_bytes, shared)) {
		free(made);
		return -ENOMEM;
	}
	ps_region_grow(&made->region, least_bytes);
	if (made->region.bytes < least_bytes) {
		ps_table_free(made);
		return -ENOMEM;
	}
	made->slots = made->region.start;
	use_region(made);
	*table = made;
	return 0;
}

void ps_table_free(struct table *table)
{
	for (struct table *replaced; table; table = replaced) {
		replaced = table->replaced;
		ps_region_close(&table->region);
		pthread_mutex_destroy(&table->mutex);
		free(table);
	}
}
