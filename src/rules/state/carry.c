#include "rules/state/carry.h"

#include <errno.h>
#include <stdlib.h>

#include "core/transfer.h"
#include "rules/state/limit_words.h"

bool ps_terms_equal(const struct ledger_terms *old, const struct ledger_terms *terms)
{
	for (size_t i = 0; old->count == terms->count && i < old->count; i++) {
		const struct limit_words first = words_of_limit(&old->limits[i]),
		                         second = words_of_limit(&terms->limits[i]);
		if (memcmp(&first, &second, sizeof(first)) != 0 ||
		    !ps_calendar_equal(old->limits[i].calendar, terms->limits[i].calendar))
			return false;
	}
	return old->count == terms->count;
}

static struct penstock_text text_of_words(const struct limit_words *words)
{
	return (struct penstock_text){ (const char *)words, sizeof(*words) };
}

/* The limits by their words, but for the first. */
static struct map index_limits(const struct ledger_terms *terms, struct arena *arena)
{
	struct map indexes = { 0 };
	for (uint32_t i = 1; i < terms->count; i++) {
		const struct limit_words words = words_of_limit(&terms->limits[i]);
		ps_map_add(&indexes, arena, text_of_words(&words), i);
	}
	return indexes;
}

static uint32_t find_limit(const struct map *indexes, const struct penstock_limit *limit)
{
	const struct limit_words words = words_of_limit(limit);
	return ps_map_get(indexes, text_of_words(&words));
}

/* A window forgets by its period, and a bucket by its rate. */
static bool forgets_later(const struct penstock_limit *limit, const struct penstock_limit *other)
{
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW || limit->algorithm == PENSTOCK_FIXED_WINDOW)
		return limit->period_ns > other->period_ns;
	return compare_rates(limit->count, limit->period_ns, other->count, other->period_ns) < 0;
}

/* A key is only a hash, so which limit it gets is known at its next request. Until then a key whose limit is gone has
 * the slowest that it may have been given, so that nothing is forgiven early. */
const uint32_t *ps_carry_successors(const struct ledger_terms *old, const struct ledger_terms *terms,
                                    struct arena *arena)
{
	const struct map before = index_limits(old, arena), after = index_limits(terms, arena);
	uint32_t slowest = 0;
	for (uint32_t i = 1; i < terms->count; i++)
		if (find_limit(&before, &terms->limits[i]) == MAP_NONE &&
		    forgets_later(&terms->limits[i], &terms->limits[slowest]))
			slowest = i;
	uint32_t *successors = ps_arena_zeroed(arena, old->count, sizeof(*successors));
	for (size_t i = 1; successors && i < old->count; i++) {
		const uint32_t same = find_limit(&after, &old->limits[i]);
		successors[i] = same == MAP_NONE ? slowest : same;
	}
	return arena->exhausted ? NULL : successors;
}

uint32_t ps_terms_find(const struct ledger_terms *terms, uint64_t id, uint32_t guess)
{
	if (guess < terms->count && limit_id(&terms->limits[guess]) == id)
		return guess;
	for (uint32_t i = 0; i < terms->count; i++)
		if (limit_id(&terms->limits[i]) == id)
			return i;
	return MAP_NONE;
}

int64_t ps_terms_lifetime_ns(const struct ledger_terms *terms)
{
	int64_t longest_ns = 0;
	for (size_t i = 0; i < terms->count; i++)
		longest_ns = later(longest_ns, limit_lifetime_ns(&terms->limits[i]));
	return longest_ns;
}

const struct penstock_limit *ps_terms_slowest(const struct ledger_terms *terms)
{
	const struct penstock_limit *slowest = NULL;
	for (const struct penstock_limit *limit = terms->limits; limit < terms->limits + terms->count; limit++)
		if (limit_counts(limit) && (!slowest || forgets_later(limit, slowest)))
			slowest = limit;
	return slowest;
}

static void find_slower_than(const struct ledger_terms *terms, const struct map *others,
                             const struct penstock_limit **slowest)
{
	for (const struct penstock_limit *limit = terms->limits + 1; limit < terms->limits + terms->count; limit++)
		if (limit_counts(limit) && find_limit(others, limit) == MAP_NONE &&
		    (!*slowest || forgets_later(limit, *slowest)))
			*slowest = limit;
}

const struct penstock_limit *ps_terms_slowest_changed(const struct ledger_terms *old, const struct ledger_terms *terms)
{
	struct arena arena = { 0 };
	const struct map before = index_limits(old, &arena), after = index_limits(terms, &arena);
	const struct penstock_limit *slowest = limit_counts(terms->limits) ? terms->limits : NULL;
	find_slower_than(old, &after, &slowest);
	find_slower_than(terms, &before, &slowest);
	ps_arena_free(&arena);
	return slowest ? slowest : ps_terms_slowest(terms);
}

struct crossing {
	struct key_export export;
	struct arena arena;
	struct charge *charges; /* one for each key of the latest batch */
	size_t count;
};

static void note_key(struct key_export *export, const struct saved_key *saved)
{
	struct crossing *crossing = (struct crossing *)export;
	struct charge *charge = ARENA_APPEND(&crossing->arena, crossing->charges, crossing->count);
	if (charge)
		*charge = (struct charge){ .key = saved->key, .limit_index = saved->limit_index };
}

uint64_t ps_carry_amount(uint64_t amount, unsigned old_decimals, unsigned decimals)
{
	const uint128 unit = ps_power_of_ten(old_decimals);
	return (uint64_t)wide_least(((uint128)amount * ps_power_of_ten(decimals) + unit - 1) / unit,
	                            PENSTOCK_COUNT_MAX);
}

int ps_carry_across(struct ledger *from, const struct ledger_terms *old, struct ledger *to,
                    const struct ledger_terms *terms, struct moment now)
{
	struct crossing *crossing = calloc(1, sizeof(*crossing));
	if (!crossing)
		return -ENOMEM;
	crossing->export.take = note_key;
	ps_ledger_expect(to, ps_ledger_usage(from).keys);
	struct arena arena = { 0 };
	const uint32_t *successors = ps_carry_successors(old, terms, &arena);
	int status = successors ? 0 : -ENOMEM;
	for (bool more = true; more && !status;) {
		arena_clear(&crossing->arena);
		crossing->charges = NULL;
		crossing->count = 0;
		more = ps_ledger_export(from, &crossing->export, now);
		status = crossing->arena.exhausted ? -ENOMEM : 0;
		for (struct charge *charge = crossing->charges; !status && crossing->count;
		     crossing->count--, charge++) {
			const uint64_t used = ps_ledger_used(from, charge->key, now);
			charge->ledger = to;
			charge->limit_index = successors[charge->limit_index];
			status = ps_ledger_settle(charge, ps_carry_amount(used, old->decimals, terms->decimals), now);
		}
	}
	ps_arena_free(&arena);
	ps_arena_free(&crossing->arena);
	free(crossing);
	return status;
}
