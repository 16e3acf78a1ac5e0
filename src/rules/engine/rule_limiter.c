#include "rules/engine/rule_limiter.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "core/limiter/export.h"
#include "rules/engine/limit_words.h"

const char *const ps_rule_limiter_suffixes[LIMITER_KINDS] = { "", " pinned", " apart", " failures", "" };

static struct limit_set copy_limit_set(const struct limit_set *limit_set)
{
	struct penstock_limit *limits = calloc(limit_set->count, sizeof(*limits));
	if (limits)
		memcpy(limits, limit_set->limits, limit_set->count * sizeof(*limits));
	return (struct limit_set){ limits, limit_set->count, limit_set->decimals };
}

struct rule_limiter *ps_rule_limiter_new(struct keyed_limiter *keyed_limiter, const struct limit_set *limit_set)
{
	struct rule_limiter *limiter = malloc(sizeof(*limiter));
	if (!limiter) {
		ps_keyed_limiter_free(keyed_limiter);
		return NULL;
	}
	*limiter = (struct rule_limiter){ 1, keyed_limiter, .limit_set = copy_limit_set(limit_set) };
	if (limiter->limit_set.limits)
		return limiter;
	ps_rule_limiter_release(limiter);
	return NULL;
}

static struct rule_limiter *acquire(struct rule_limiter *limiter)
{
	assert(!limiter || limiter->references);
	if (limiter)
		limiter->references++;
	return limiter;
}

void ps_rule_limiter_release(struct rule_limiter *limiter)
{
	assert(!limiter || limiter->references);
	while (limiter && atomic_fetch_sub(&limiter->references, 1) == 1) {
		struct rule_limiter *successor = limiter->successor;
		ps_keyed_limiter_free(limiter->keyed_limiter);
		free((void *)limiter->limit_set.limits);
		penstock_rules_free(limiter->calendars);
		free(limiter);
		limiter = successor;
	}
}

struct key_listing {
	struct key_export export;
	struct key *keys;
	size_t count, room;
};

static void list_key(struct key_export *export, const struct saved_key *saved)
{
	struct key_listing *listing = CONTAINER_OF(export, struct key_listing, export);
	if (listing->count < listing->room)
		listing->keys[listing->count++] = saved->key;
}

bool ps_rule_limiter_list_keys(const struct rule_limiter *limiter, struct key *keys, size_t room, size_t *count,
                               struct moment now)
{
	struct key_listing *listing = calloc(1, sizeof(*listing)); /* too large for the stack */
	if (!listing)
		return false;
	listing->export.take = list_key;
	listing->keys = keys;
	listing->room = room;
	while (ps_keyed_limiter_export(limiter->keyed_limiter, &listing->export, now) && listing->count < room)
		continue;
	*count = listing->count;
	free(listing);
	return true;
}

/* If memory is short it says yes, which at worst keeps an empty limiter for longer. */
bool ps_rule_limiter_has_keys(const struct rule_limiter *limiter, struct moment now)
{
	struct key key;
	size_t count;
	return ps_keyed_limiter_usage(limiter->keyed_limiter).keys &&
	       (!ps_rule_limiter_list_keys(limiter, &key, 1, &count, now) || count);
}

/* ---- Changes ---- */

/* Returns: a copy of `wanted` in which each 0 or unlimited limit is replaced by one that counts. Its keys then keep
 * what they have used, and that expires as it would have. */
static struct limit_set effective_limit_set(const struct limiter_spec *spec, const struct rule_limiter *old)
{
	const struct limit_set *wanted = &spec->limit_set;
	const struct limit_set limit_set = copy_limit_set(wanted);
	const struct limit_set *before =
	        old && limit_sets_are_compatible(&old->limit_set, wanted) ? &old->limit_set : NULL;
	const struct penstock_limit *slowest = NULL;
	struct penstock_limit *limits = (struct penstock_limit *)limit_set.limits;
	for (size_t i = 0; limits && i < limit_set.count; i++) {
		if (limit_counts(&limits[i]))
			continue;
		if (!i && spec->has_own_limits && !limits->count) {
			/* Own limits take their period from this one. */
			limits[0] = ps_limit_with_count(limits, 1);
			continue;
		}
		if (!slowest)
			slowest = before ? ps_limit_set_slowest_changed(before, wanted) : ps_limit_set_slowest(wanted);
		slowest = slowest ? slowest : limits;
		limits[i] = !i && before && limit_counts(before->limits) ? *before->limits : *slowest;
		limits[i].calendar = NULL;
	}
	return limit_set;
}

static struct keyed_limiter_options options_for(const struct limit_set *limit_set, const struct limiter_spec *spec)
{
	const size_t own_bytes =
	        greatest(spec->own_bytes, ps_keyed_limiter_min_bytes(limit_set->limits, limit_set->count));
	return (struct keyed_limiter_options){ limit_set->limits, limit_set->count, own_bytes,
		                               spec->shared,      spec->evict,      spec->has_own_limits };
}

static void keep_calendars(struct rule_limiter *limiter, struct penstock_rules *rules)
{
	penstock_rules_free(limiter->calendars);
	limiter->calendars = limit_set_has_calendar(&limiter->limit_set) ? rules : NULL;
	if (limiter->calendars)
		rules->references++;
}

static void drop_limit_set(struct limiter_change *change)
{
	free((void *)change->limit_set.limits);
	change->limit_set.limits = NULL;
}

static int begin_with_new_keyed_limiter(struct limiter_change *change, const struct keyed_limiter_options *options)
{
	struct keyed_limiter *keyed_limiter;
	const int status = ps_keyed_limiter_new(options, &keyed_limiter);
	if (status || !(change->limiter = ps_rule_limiter_new(keyed_limiter, &change->limit_set)))
		return status ? status : -ENOMEM;
	keep_calendars(change->limiter, change->rules);
	drop_limit_set(change);
	return 0;
}

static int begin_with_old_keyed_limiter(struct limiter_change *change, const struct keyed_limiter_options *options,
                                        struct moment now)
{
	struct rule_limiter *limiter = change->old;
	const int status = ps_keyed_limiter_prepare(limiter->keyed_limiter, options, now);
	change->limiter = acquire(limiter);
	if (status || ps_limit_sets_equal(&limiter->limit_set, &change->limit_set)) {
		drop_limit_set(change);
		return status;
	}
	change->index_map = ps_map_limit_indexes(&limiter->limit_set, &change->limit_set, &change->arena);
	return change->index_map ? 0 : -ENOMEM;
}

int ps_rule_limiter_begin_change(struct limiter_change *change, struct rule_limiter *old,
                                 const struct limiter_spec *spec, struct moment now)
{
	*change = (struct limiter_change){ .old = old, .rules = spec->rules };
	if (!spec->limit_set.count) {
		change->limiter = acquire(old);
		return 0;
	}
	change->limit_set = effective_limit_set(spec, old);
	if (!change->limit_set.limits)
		return -ENOMEM;
	const struct keyed_limiter_options options = options_for(&change->limit_set, spec);
	return old && limit_sets_are_compatible(&old->limit_set, &change->limit_set)
	               ? begin_with_old_keyed_limiter(change, &options, now)
	               : begin_with_new_keyed_limiter(change, &options);
}

int ps_rule_limiter_copy_keys(const struct limiter_change *change, struct moment now)
{
	const struct rule_limiter *old = change->old, *limiter = change->limiter;
	return old && old != limiter ? ps_migrate_keys(old->keyed_limiter, &old->limit_set, limiter->keyed_limiter,
	                                               &limiter->limit_set, now)
	                             : 0;
}

void ps_rule_limiter_commit_change(struct limiter_change *change, struct moment now)
{
	struct rule_limiter *limiter = change->limiter;
	if (change->old && change->old != limiter)
		change->old->successor = acquire(limiter);
	if (!change->limit_set.limits)
		return;
	const struct limit_set limit_set = change->limit_set;
	ps_keyed_limiter_change(limiter->keyed_limiter, limit_set.limits, limit_set.count, change->index_map, now);
	change->limit_set = limiter->limit_set;
	limiter->limit_set = limit_set;
	keep_calendars(limiter, change->rules);
}

void ps_rule_limiter_end_change(struct limiter_change *change)
{
	drop_limit_set(change);
	ps_arena_free(&change->arena);
}

void ps_rule_limiter_allot(const struct rule_limiter *limiter, const struct limiter_spec *spec)
{
	const struct keyed_limiter_options options = options_for(&limiter->limit_set, spec);
	ps_keyed_limiter_set_memory(limiter->keyed_limiter, &options);
}

uint64_t ps_rule_limiter_redirect(const struct rule_limiter *limiter, const struct penstock_limit *limit,
                                  uint64_t amount, struct charge *charge)
{
	const unsigned decimals = limiter->limit_set.decimals;
	while (limiter->successor)
		limiter = limiter->successor;
	const uint32_t index = limit ? ps_limit_set_find(&limiter->limit_set, limit_id(limit), charge->limit_index) : 0;
	if (charge->keyed_limiter != limiter->keyed_limiter && decimals != limiter->limit_set.decimals)
		charge->own_limit = NULL;
	charge->keyed_limiter = limiter->keyed_limiter;
	charge->limit_index =
	        index == MAP_NONE ? ps_keyed_limiter_limit_index(limiter->keyed_limiter, charge->key) : index;
	return ps_convert_amount(amount, decimals, limiter->limit_set.decimals);
}
