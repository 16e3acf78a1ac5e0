/* A ledger's life: making it, changing its limits and freeing it. Decisions are in decide.c. */
#include "core/ledger.h"

#include <errno.h>
#include <stdlib.h>

#include "core/hold.h"

/* A table that was replaced by one with larger slots. Other threads may still be searching it, so its addresses stay.
 */
struct retired {
	struct table *table;
	struct retired *next;
};

static size_t stored_bytes(const struct terms *terms)
{
	return terms->state_bytes + (terms->indexed ? sizeof(struct standing) : 0);
}

/* Slots never shrink from the `old` terms, so a rate that goes back and forth replaces the table once. It
 * takes over the memory of `spare`. */
static int prepare_terms(const struct penstock_limit *wanted, size_t count, const struct terms *old,
                         struct terms *spare, struct terms *terms)
{
	if (!count || count > UINT32_MAX)
		return -EINVAL;
	struct limit *limits = spare->count == count ? spare->limits : calloc(count, sizeof *limits);
	if (limits != spare->limits)
		free(spare->limits);
	*spare = (struct terms){ 0 };
	if (!limits)
		return -ENOMEM;
	*terms = (struct terms){ limits, count, old ? old->state_bytes : 0, count > 1 || (old && old->indexed) };
	uint64_t ring_size = old ? old->limits->ring_size : 0;
	for (size_t index = 0; index < count; index++) {
		if (ps_limit_prepare(&wanted[index], &limits[index]) ||
		    wanted[index].algorithm != (old ? old->limits : limits)->algorithm) {
			free(limits);
			return -EINVAL;
		}
		ring_size = greatest(ring_size, limits[index].ring_size);
		terms->state_bytes = greatest(terms->state_bytes, algorithm_state_bytes(&limits[index]));
	}
	for (size_t index = 0; index < count; index++)
		limits[index].ring_size = (uint32_t)ring_size;
	return 0;
}

static void adopt_terms(struct ledger *ledger, struct terms terms)
{
	free(ledger->terms.limits);
	ledger->terms = terms;
	ledger->only = *terms.limits;
}

static void set_changing(struct ledger *ledger, bool changing)
{
	ledger->shape = changing || ledger->terms.indexed ? SHAPE_OTHER : ledger->only.shape;
	ledger->changing = changing;
}

size_t ps_ledger_least_bytes(const struct penstock_limit *limits, size_t limit_count)
{
	struct terms terms = { .indexed = limit_count > 1 };
	for (size_t index = 0; index < limit_count; index++) {
		struct limit limit;
		if (!ps_limit_prepare(&limits[index], &limit))
			terms.state_bytes = greatest(terms.state_bytes, algorithm_state_bytes(&limit));
	}
	return ps_table_least_bytes(stored_bytes(&terms));
}

int ps_ledger_new(const struct ledger_options *options, struct ledger **ledger)
{
	struct terms terms;
	int error = prepare_terms(options->limits, options->limit_count, NULL, &(struct terms){ 0 }, &terms);
	if (error)
		return error;
	struct table *table = NULL;
	struct ledger *made = calloc(1, sizeof *made);
	error = made ? ps_table_new(stored_bytes(&terms), options->own_bytes, options->shared, &table) : -ENOMEM;
	if (error) {
		free(made);
		free(terms.limits);
		return error;
	}
	made->table = table;
	made->algorithm = terms.limits->algorithm;
	made->evict = options->evict;
	adopt_terms(made, terms);
	set_changing(made, false);
	*ledger = made;
	return 0;
}

void ps_ledger_free(struct ledger *ledger)
{
	if (!ledger)
		return;
	for (struct retired *retired = ledger->retired, *next; retired; retired = next) {
		next = retired->next;
		ps_table_free(retired->table);
		free(retired);
	}
	ps_table_free(ledger->table);
	free(ledger->terms.limits);
	free(ledger->prepared.limits);
	free(ledger);
}

struct change {
	const struct ledger *ledger; /* with the old terms */
	struct terms terms;
	const uint32_t *successors;
	struct moment now;
	const struct ledger_options *room; /* if set, the keys move to a new table with this memory */
};

static void carry_key(const struct change *change, struct entry *from, struct entry *to)
{
	const struct terms *old = &change->ledger->terms;
	const uint32_t old_index = terms_index_of(old, entry_state(from));
	const struct limit *limit = &change->terms.limits[change->successors ? change->successors[old_index] : 0];
	const uint32_t rate_changes = limits_share_a_rate(&old->limits[old_index], limit)
	                                      ? ledger_rate_changes(change->ledger, entry_state(from))
	                                      : change->ledger->rate_changes + 1;
	ps_algorithm_carry(&old->limits[old_index], entry_state(from), limit, entry_state(to), change->now);
	terms_assign(&change->terms, entry_state(to), limit, rate_changes);
}

static void carry_in_place(struct table *table, const struct change *change)
{
	for (size_t index = 0; index < table->end; index++) {
		struct entry *entry = table_slot(table, index);
		if (!entry_key_low(entry))
			continue;
		entry_lock(entry);
		carry_key(change, entry, entry);
		entry_unlock(entry);
	}
}

static int carry_into(struct table *larger, struct table *table, const struct change *change)
{
	if (!ps_table_reserve(larger, table->count))
		return table_shortage(larger);
	for (size_t index = 0; index < table->end; index++) {
		struct entry *entry = table_slot(table, index);
		if (!entry_key_low(entry))
			continue;
		if (!ps_table_has_room(larger, entry_key(entry)))
			return table_shortage(larger);
		struct entry *copy = ps_table_add(larger, entry_key(entry));
		entry_lock(entry);
		carry_key(change, entry, copy);
		entry_unlock(entry);
		entry_unlock(copy);
	}
	larger->forgotten_ns = table->forgotten_ns;
	return 0;
}

static int replace_table(struct ledger *ledger, struct table *table, const struct change *change, struct table **larger)
{
	struct retired *retired = malloc(sizeof *retired);
	if (!retired)
		return -ENOMEM;
	const struct ledger_expiry context = ps_ledger_expiry(&ledger->terms, change->now);
	ps_table_sweep(table, &context.expiry);
	const struct ledger_options *room = change->room;
	int error = ps_table_new(stored_bytes(&change->terms), room ? room->own_bytes : table->region.own_bytes,
	                         room ? room->shared : table->region.shared, larger);
	if (!error && (error = carry_into(*larger, table, change)))
		ps_table_free(*larger);
	if (error) {
		free(retired);
		return error;
	}
	ps_table_clear(table);
	*retired = (struct retired){ table, ledger->retired };
	ledger->retired = retired;
	return 0;
}

static int apply_change(struct ledger *ledger, struct table *table, const struct change *change)
{
	struct table *next = table;
	int error = 0;
	set_changing(ledger, true);
	if (!change->room && stored_bytes(&change->terms) == stored_bytes(&ledger->terms))
		carry_in_place(table, change);
	else
		error = replace_table(ledger, table, change, &next);
	if (error) {
		free(change->terms.limits);
		set_changing(ledger, false);
		return error;
	}
	ledger->rate_changes += change->terms.indexed || !limits_share_a_rate(&ledger->only, change->terms.limits);
	adopt_terms(ledger, change->terms);
	/* In this order: once a new table is out, its mutex no longer keeps the next changer away. */
	set_changing(ledger, false);
	ledger->table = next;
	return 0;
}

/* A window that admits nothing has no use for a period of its own, and a shorter one would forgive what was used. */
static void keep_periods(const struct terms *old, struct terms *terms, const uint32_t *successors)
{
	for (size_t index = 0; index < old->count; index++) {
		struct limit *limit = &terms->limits[successors ? successors[index] : 0];
		if (!limit_is_bucket(limit) && !limit->unlimited && !limit->capacity)
			limit->period_ns = later(limit->period_ns, old->limits[index].period_ns);
	}
}

int ps_ledger_change(struct ledger *ledger, const struct penstock_limit *limits, size_t limit_count,
                     const uint32_t *successors, struct moment now)
{
	struct table *table = ps_hold_table(ledger);
	struct change change = { .ledger = ledger, .successors = successors, .now = now };
	int error = prepare_terms(limits, limit_count, &ledger->terms, &ledger->prepared, &change.terms);
	if (!error) {
		keep_periods(&ledger->terms, &change.terms, successors);
		error = apply_change(ledger, table, &change);
	}
	pthread_mutex_unlock(&table->mutex);
	return error;
}

size_t ps_ledger_limit_count(const struct ledger *ledger)
{
	return ledger->terms.count;
}

/* Move the keys, under the limits that they have, to slots that are laid out for `coming`. */
static int move_to_layout(struct ledger *ledger, struct table *table, const struct terms *coming,
                          const struct ledger_options *room, struct moment now)
{
	const struct terms *old = &ledger->terms;
	struct limit *limits = calloc(old->count, sizeof *limits);
	uint32_t *same = calloc(old->count, sizeof *same);
	int error = -ENOMEM;
	if (limits && same) {
		for (uint32_t index = 0; index < old->count; index++) {
			limits[index] = old->limits[index];
			limits[index].ring_size = coming->limits->ring_size;
			same[index] = index;
		}
		const struct terms terms = { limits, old->count, coming->state_bytes, coming->indexed };
		error = apply_change(ledger, table, &(struct change){ ledger, terms, same, now, room });
	} else {
		free(limits);
	}
	free(same);
	return error;
}

int ps_ledger_prepare(struct ledger *ledger, const struct ledger_options *options, struct moment now)
{
	struct table *table = ps_hold_table(ledger);
	struct terms coming;
	int error = prepare_terms(options->limits, options->limit_count, &ledger->terms, &ledger->prepared, &coming);
	if (!error) {
		if (stored_bytes(&coming) != stored_bytes(&ledger->terms))
			error = move_to_layout(ledger, table, &coming, options, now);
		else if (ps_region_span(options->own_bytes, options->shared) > table->region.reserved_bytes)
			move_to_layout(ledger, table, &coming, options, now); /* else it only cannot grow as far */
		ledger->prepared = coming;
	}
	pthread_mutex_unlock(&table->mutex);
	return error;
}

void ps_ledger_allot(struct ledger *ledger, const struct ledger_options *options)
{
	struct table *table = ps_hold_table(ledger);
	ps_region_allot(&table->region, options->own_bytes, options->shared);
	ledger->evict = options->evict;
	pthread_mutex_unlock(&table->mutex);
}

uint32_t ps_ledger_limit_index(struct ledger *ledger, struct key key)
{
	const struct hold hold = hold_key(ledger, key);
	const uint32_t index = hold.entry ? terms_index_of(&ledger->terms, entry_state(hold.entry)) : 0;
	hold_release(&hold);
	return index;
}

bool ps_ledger_tidy(struct ledger *ledger, size_t slots, struct moment now)
{
	struct table *table = ps_hold_table(ledger);
	const struct ledger_expiry context = ps_ledger_expiry(&ledger->terms, now);
	const bool found = ps_table_tidy(table, slots, &context.expiry);
	pthread_mutex_unlock(&table->mutex);
	return found;
}

uint64_t ps_ledger_used(struct ledger *ledger, struct key key, struct moment now)
{
	const struct hold hold = hold_key(ledger, key);
	const struct terms *terms = &ledger->terms;
	const union state *state = hold.entry ? entry_state(hold.entry) : NULL;
	const uint64_t used = state ? ps_algorithm_used(terms_limit_of(terms, state), state, now) : 0;
	hold_release(&hold);
	return used;
}

bool ps_ledger_is_short(const struct ledger *ledger)
{
	return !ledger->evict && atomic_load_explicit(&ledger_table(ledger)->is_short, memory_order_relaxed);
}

size_t ps_ledger_room(struct ledger *ledger, struct moment now)
{
	if (!ps_ledger_is_short(ledger))
		return SIZE_MAX;
	struct table *table = ps_hold_table(ledger);
	const struct ledger_expiry context = ps_ledger_expiry(&ledger->terms, now);
	const size_t room = ps_table_room(table, &context.expiry);
	pthread_mutex_unlock(&table->mutex);
	return room;
}

struct ledger_usage ps_ledger_usage(struct ledger *ledger)
{
	struct table *table = ps_hold_table(ledger);
	const struct ledger_usage usage = { .keys = table->count, .bytes = table->region.bytes };
	pthread_mutex_unlock(&table->mutex);
	return usage;
}
