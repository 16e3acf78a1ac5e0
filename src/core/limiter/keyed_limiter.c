/* Creating a keyed limiter, changing its limits, managing its memory and freeing it. Decisions are in decide.c. */
#include "core/limiter/keyed_limiter.h"

#include <errno.h>
#include <stdlib.h>

#include "core/limiter/key_lock.h"

#define RING_SHARE 4 /* without shared memory, large rings get one part in this many of own_bytes, on top of it */

static size_t stored_bytes(const struct limit_list *list)
{
	return list->state_bytes + (list->indexed ? sizeof(struct limit_assignment) : 0) +
	       (list->stores_counts ? sizeof(uint64_t) : 0);
}

/* Widens the slots so that a key fits them under this limit, and with own limits under any count.
 * Returns: the size of ring that it needs. */
static uint32_t fit_slots(struct limit_list *list, const struct penstock_limit *wanted, const struct limit *limit)
{
	struct limit widest = *limit;
	if (list->has_own_limits && limit_is_bucket(limit)) {
		list->indexed = list->stores_counts = widest.rate.wide = true;
		widest.is_variable = wanted->warmup_ns || wanted->ramp.over_ns;
	} else if (list->has_own_limits) {
		widest.ring_size = limit_slots(wanted) + 1;
	}
	if (!wanted->slots)
		widest.ring_size = (uint32_t)least(widest.ring_size, SMALL_RING_SIZE);
	list->state_bytes = greatest(list->state_bytes, algorithm_state_bytes(&widest));
	return widest.ring_size;
}

/* Slots never get smaller than under `old`, so a rate that goes back and forth replaces the table only once. The memory
 * of `spare` is reused or freed. */
static int prepare_limit_list(const struct keyed_limiter_options *options, const struct limit_list *old,
                              struct limit_list *spare, struct limit_list *list)
{
	const struct penstock_limit *wanted = options->limits;
	const size_t count = options->limit_count;
	if (!count || count > UINT32_MAX)
		return -EINVAL;
	const bool has_own_limits = options->has_own_limits || spare->has_own_limits || (old && old->has_own_limits);
	struct limit *limits = spare->count == count ? spare->limits : calloc(count, LIMIT_LIST_ITEM_BYTES);
	if (limits != spare->limits)
		free(spare->limits);
	*spare = (struct limit_list){ 0 };
	if (!limits)
		return -ENOMEM;
	*list = (struct limit_list){ limits, count, old ? old->state_bytes : 0,
		                     .indexed = count > 1 || (old && old->indexed), .has_own_limits = has_own_limits };
	uint64_t ring_size = old ? old->limits->ring_size : 0;
	for (size_t index = 0; index < count; index++) {
		if (ps_limit_prepare(&wanted[index], &limits[index]) ||
		    wanted[index].algorithm != (old ? old->limits : limits)->algorithm) {
			free(limits);
			return -EINVAL;
		}
		ring_size = greatest(ring_size, fit_slots(list, &wanted[index], &limits[index]));
		limit_list_sources(list)[index] = wanted[index];
	}
	for (size_t index = 0; index < count; index++)
		limits[index].ring_size = (uint32_t)ring_size;
	return 0;
}

static void lend_rings(struct keyed_limiter *limiter, const struct limit_list *list)
{
	for (size_t index = 0; index < list->count; index++)
		list->limits[index].rings = &limiter->rings;
}

static void set_ring_budget(struct keyed_limiter *limiter, const struct keyed_limiter_options *options)
{
	limiter->ring_budget.total_bytes = options->own_bytes / RING_SHARE;
	ps_ring_memory_set_budget(&limiter->rings, options->shared ? options->shared : &limiter->ring_budget);
}

/* For a table whose keys are about to be dropped. No other thread may change them meanwhile. */
static void free_rings(struct table *table, const struct limit *limit)
{
	for (size_t index = 0; limit->algorithm == PENSTOCK_SLIDING_WINDOW && index < table->end; index++) {
		struct entry *entry = table_slot(table, index);
		if (!entry_key_low(entry))
			continue;
		entry_lock(entry);
		algorithm_release(limit, entry_state(entry));
		entry_unlock(entry);
	}
}

static void adopt_limit_list(struct keyed_limiter *limiter, struct limit_list list)
{
	free(limiter->list.limits);
	limiter->list = list;
	limiter->only = *list.limits;
}

static void set_changing(struct keyed_limiter *limiter, bool changing)
{
	limiter->variant = changing || limiter->list.indexed ? VARIANT_GENERIC : limiter->only.variant;
	limiter->changing = changing;
}

size_t ps_keyed_limiter_min_bytes(const struct penstock_limit *limits, size_t limit_count)
{
	struct limit_list list = { .indexed = limit_count > 1 };
	for (size_t index = 0; index < limit_count; index++) {
		struct limit limit;
		if (!ps_limit_prepare(&limits[index], &limit))
			fit_slots(&list, &limits[index], &limit);
	}
	return ps_table_min_bytes(stored_bytes(&list));
}

static void free_ring(void *owner, void *state)
{
	algorithm_release(&((struct keyed_limiter *)owner)->only, state);
}

/* Own limits widen the slots beyond what ps_keyed_limiter_min_bytes() allows for. */
static int new_table(struct keyed_limiter *limiter, const struct limit_list *list, size_t own_bytes,
                     struct budget *shared, struct table **table)
{
	const size_t least_bytes = list->has_own_limits ? ps_table_min_bytes(stored_bytes(list)) : 0;
	const int error = ps_table_new(stored_bytes(list), greatest(own_bytes, least_bytes), shared, table);
	if (!error && list->limits->algorithm == PENSTOCK_SLIDING_WINDOW) {
		(*table)->on_remove = free_ring;
		(*table)->owner = limiter;
	}
	return error;
}

int ps_keyed_limiter_new(const struct keyed_limiter_options *options, struct keyed_limiter **limiter)
{
	struct limit_list list;
	int error = prepare_limit_list(options, NULL, &(struct limit_list){ 0 }, &list);
	if (error)
		return error;
	struct table *table = NULL;
	struct keyed_limiter *made = calloc(1, sizeof *made);
	error = made ? new_table(made, &list, options->own_bytes, options->shared, &table) : -ENOMEM;
	if (error) {
		free(made);
		free(list.limits);
		return error;
	}
	made->table = table;
	made->algorithm = list.limits->algorithm;
	made->evict = options->evict;
	pthread_mutex_init(&made->rings.mutex, NULL);
	set_ring_budget(made, options);
	lend_rings(made, &list);
	adopt_limit_list(made, list);
	set_changing(made, false);
	*limiter = made;
	return 0;
}

void ps_keyed_limiter_free(struct keyed_limiter *limiter)
{
	if (!limiter)
		return;
	if (limiter->rings.bytes)
		free_rings(limiter->table, &limiter->only);
	ps_table_free(limiter->table);
	free(limiter->list.limits);
	free(limiter->prepared.limits);
	free(limiter);
}

struct limit_change {
	const struct keyed_limiter *limiter; /* still with the old limits */
	struct limit_list list;
	const uint32_t *successors;
	struct moment now;
	const struct keyed_limiter_options *memory; /* if set, the keys move to a new table with this memory */
};

static void migrate_key(const struct limit_change *change, struct entry *from, struct entry *to)
{
	const struct limit_list *old = &change->limiter->list;
	const uint32_t old_index = limit_list_index_of(old, entry_state(from));
	const uint32_t index = change->successors ? change->successors[old_index] : 0;
	const uint64_t own_count = limit_list_own_count(old, entry_state(from));
	struct own_limit rooms[2];
	const struct limit *old_limit = limit_list_at(old, old_index, own_count, &rooms[0]);
	const struct limit *limit = limit_list_at(&change->list, index, own_count, &rooms[1]);
	const uint32_t rate_changes = limits_share_a_rate(old_limit, limit)
	                                      ? key_rate_changes(change->limiter, entry_state(from))
	                                      : change->limiter->rate_changes + 1;
	ps_algorithm_migrate(old_limit, entry_state(from), limit, entry_state(to), change->now);
	limit_list_assign(&change->list, entry_state(to), index, limit, rate_changes);
}

static void migrate_in_place(struct table *table, const struct limit_change *change)
{
	for (size_t index = 0; index < table->end; index++) {
		struct entry *entry = table_slot(table, index);
		if (!entry_key_low(entry))
			continue;
		entry_lock(entry);
		migrate_key(change, entry, entry);
		entry_unlock(entry);
	}
}

static int migrate_into(struct table *larger, struct table *table, const struct limit_change *change)
{
	if (!ps_table_reserve(larger, table->count))
		return table_full_error(larger);
	for (size_t index = 0; index < table->end; index++) {
		struct entry *entry = table_slot(table, index);
		if (!entry_key_low(entry))
			continue;
		if (!ps_table_has_room(larger, entry_key(entry)))
			return table_full_error(larger);
		struct entry *copy = ps_table_add(larger, entry_key(entry));
		entry_lock(entry);
		migrate_key(change, entry, copy);
		entry_unlock(entry);
		entry_unlock(copy);
	}
	larger->latest_removed_ns = table->latest_removed_ns;
	return 0;
}

static int replace_table(struct keyed_limiter *limiter, struct table *table, const struct limit_change *change,
                         struct table **larger)
{
	const struct limit_expiry context = ps_limit_expiry(&limiter->list, change->now);
	ps_table_sweep(table, &context.expiry);
	const struct keyed_limiter_options *memory = change->memory;
	int error = new_table(limiter, &change->list, memory ? memory->own_bytes : table->region.own_bytes,
	                      memory ? memory->shared : table->region.shared, larger);
	if (!error && (error = migrate_into(*larger, table, change))) {
		free_rings(*larger, change->list.limits);
		ps_table_free(*larger);
	}
	if (error)
		return error;
	free_rings(table, &limiter->only);
	ps_table_clear(table);
	(*larger)->replaced = table;
	return 0;
}

static int apply_change(struct keyed_limiter *limiter, struct table *table, const struct limit_change *change)
{
	struct table *next = table;
	int error = 0;
	lend_rings(limiter, &change->list);
	set_changing(limiter, true);
	if (!change->memory && stored_bytes(&change->list) == stored_bytes(&limiter->list))
		migrate_in_place(table, change);
	else
		error = replace_table(limiter, table, change, &next);
	if (error) {
		free(change->list.limits);
		set_changing(limiter, false);
		return error;
	}
	limiter->rate_changes += change->list.indexed || !limits_share_a_rate(&limiter->only, change->list.limits);
	adopt_limit_list(limiter, change->list);
	/* The order matters: once the new table is published, the old table's mutex no longer keeps the next change
	 * out. */
	set_changing(limiter, false);
	limiter->table = next;
	return 0;
}

/* A window with a count of 0 keeps the longer of its old and new periods. It admits nothing either way, and a shorter
 * period would forgive what was used. */
static void keep_periods(const struct limit_list *old, struct limit_list *list, const uint32_t *successors)
{
	for (size_t index = 0; index < old->count; index++) {
		struct limit *limit = &list->limits[successors ? successors[index] : 0];
		if (!limit_is_bucket(limit) && !limit->unlimited && !limit->capacity)
			limit->period_ns = later(limit->period_ns, old->limits[index].period_ns);
	}
}

int ps_keyed_limiter_change(struct keyed_limiter *limiter, const struct penstock_limit *limits, size_t limit_count,
                            const uint32_t *successors, struct moment now)
{
	struct table *table = ps_lock_table(limiter);
	struct limit_change change = { .limiter = limiter, .successors = successors, .now = now };
	const struct keyed_limiter_options options = { .limits = limits, .limit_count = limit_count };
	int error = prepare_limit_list(&options, &limiter->list, &limiter->prepared, &change.list);
	if (!error) {
		keep_periods(&limiter->list, &change.list, successors);
		error = apply_change(limiter, table, &change);
	}
	pthread_mutex_unlock(&table->mutex);
	return error;
}

size_t ps_keyed_limiter_limit_count(const struct keyed_limiter *limiter)
{
	return limiter->list.count;
}

/* Moves the keys, with their limits unchanged, to slots that are laid out for `coming`. */
static int move_to_layout(struct keyed_limiter *limiter, struct table *table, const struct limit_list *coming,
                          const struct keyed_limiter_options *memory, struct moment now)
{
	const struct limit_list *old = &limiter->list;
	struct limit *limits = calloc(old->count, LIMIT_LIST_ITEM_BYTES);
	uint32_t *same = calloc(old->count, sizeof *same);
	int error = -ENOMEM;
	if (limits && same) {
		memcpy(limits, old->limits, old->count * LIMIT_LIST_ITEM_BYTES);
		for (uint32_t index = 0; index < old->count; index++) {
			limits[index].ring_size = coming->limits->ring_size;
			same[index] = index;
		}
		struct limit_list list = *coming;
		list.limits = limits;
		list.count = old->count;
		error = apply_change(limiter, table, &(struct limit_change){ limiter, list, same, now, memory });
	} else {
		free(limits);
	}
	free(same);
	return error;
}

int ps_keyed_limiter_prepare(struct keyed_limiter *limiter, const struct keyed_limiter_options *options,
                             struct moment now)
{
	struct table *table = ps_lock_table(limiter);
	struct limit_list coming;
	int error = prepare_limit_list(options, &limiter->list, &limiter->prepared, &coming);
	if (!error) {
		if (stored_bytes(&coming) != stored_bytes(&limiter->list))
			error = move_to_layout(limiter, table, &coming, options, now);
		/* If this move fails, the table just grows less. */
		else if (ps_region_address_space(options->own_bytes, options->shared) > table->region.reserved_bytes)
			move_to_layout(limiter, table, &coming, options, now);
		limiter->prepared = coming;
	}
	pthread_mutex_unlock(&table->mutex);
	return error;
}

void ps_keyed_limiter_set_memory(struct keyed_limiter *limiter, const struct keyed_limiter_options *options)
{
	struct table *table = ps_lock_table(limiter);
	ps_region_set_bounds(&table->region, options->own_bytes, options->shared);
	set_ring_budget(limiter, options);
	limiter->evict = options->evict;
	pthread_mutex_unlock(&table->mutex);
}

uint32_t ps_keyed_limiter_limit_index(struct keyed_limiter *limiter, struct key key)
{
	const struct key_lock lock = lock_key(limiter, key);
	const uint32_t index = lock.entry ? limit_list_index_of(&limiter->list, entry_state(lock.entry)) : 0;
	unlock_key(&lock);
	return index;
}

bool ps_keyed_limiter_reclaim(struct keyed_limiter *limiter, size_t slots, struct moment now)
{
	struct table *table = ps_lock_table(limiter);
	const struct limit_expiry context = ps_limit_expiry(&limiter->list, now);
	const bool found = ps_table_reclaim(table, slots, &context.expiry);
	pthread_mutex_unlock(&table->mutex);
	return found;
}

uint64_t ps_keyed_limiter_used(struct keyed_limiter *limiter, struct key key, struct moment now)
{
	const struct key_lock lock = lock_key(limiter, key);
	const struct limit_list *list = &limiter->list;
	const union state *state = lock.entry ? entry_state(lock.entry) : NULL;
	struct own_limit room;
	const uint64_t used = state ? ps_algorithm_used(limit_list_limit_of(list, state, &room), state, now) : 0;
	unlock_key(&lock);
	return used;
}

uint64_t ps_keyed_limiter_credit(struct keyed_limiter *limiter, struct key key)
{
	const struct key_lock lock = lock_key(limiter, key);
	const struct total *total = lock.entry && limiter->algorithm == PENSTOCK_TOTAL ? entry_state(lock.entry) : NULL;
	const uint64_t credit = total ? excess(total->added, total->used) : 0;
	unlock_key(&lock);
	return credit;
}

bool ps_keyed_limiter_is_nearly_full(const struct keyed_limiter *limiter)
{
	return !limiter->evict && atomic_load_explicit(&current_table(limiter)->is_nearly_full, memory_order_relaxed);
}

size_t ps_keyed_limiter_keys_left(struct keyed_limiter *limiter, struct moment now)
{
	if (!ps_keyed_limiter_is_nearly_full(limiter))
		return SIZE_MAX;
	struct table *table = ps_lock_table(limiter);
	const struct limit_expiry context = ps_limit_expiry(&limiter->list, now);
	const size_t left = ps_table_keys_left(table, &context.expiry);
	pthread_mutex_unlock(&table->mutex);
	return left;
}

struct penstock_usage ps_keyed_limiter_usage(struct keyed_limiter *limiter)
{
	struct table *table = ps_lock_table(limiter);
	const struct penstock_usage usage = { .keys = table->count,
		                              .bytes = table->region.bytes + limiter->rings.bytes };
	pthread_mutex_unlock(&table->mutex);
	return usage;
}
