#include "rules/state/usage.h"

#include <errno.h>
#include <stdlib.h>

#include "core/transfer.h"
#include "rules/state/limit_words.h"

const char *const ps_usage_suffixes[USAGE_KINDS] = { "", " pinned", " apart", "" };

static struct ledger_terms copy_terms(const struct ledger_terms *terms)
{
	struct penstock_limit *limits = calloc(terms->count, sizeof(*limits));
	if (limits)
		memcpy(limits, terms->limits, terms->count * sizeof(*limits));
	return (struct ledger_terms){ limits, terms->count, terms->decimals };
}

struct usage *ps_usage_new(struct ledger *ledger, const struct ledger_terms *terms)
{
	struct usage *usage = malloc(sizeof(*usage));
	if (!usage) {
		ps_ledger_free(ledger);
		return NULL;
	}
	*usage = (struct usage){ 1, ledger, .terms = copy_terms(terms) };
	if (usage->terms.limits)
		return usage;
	ps_usage_release(usage);
	return NULL;
}

struct usage *ps_usage_share(struct usage *usage)
{
	if (usage)
		usage->references++;
	return usage;
}

void ps_usage_release(struct usage *usage)
{
	while (usage && atomic_fetch_sub(&usage->references, 1) == 1) {
		struct usage *successor = usage->successor;
		ps_ledger_free(usage->ledger);
		free((void *)usage->terms.limits);
		penstock_rules_free(usage->calendars);
		free(usage);
		usage = successor;
	}
}

struct key_search {
	struct key_export export;
	bool has_found;
};

static void note_found(struct key_export *export, const struct saved_key *saved)
{
	(void)saved;
	((struct key_search *)export)->has_found = true;
}

bool ps_usage_has_keys(const struct usage *usage, struct moment now)
{
	if (!ps_ledger_usage(usage->ledger).keys)
		return false;
	struct key_search *search = calloc(1, sizeof(*search));
	if (!search)
		return true; /* which only keeps it for longer */
	search->export.take = note_found;
	while (ps_ledger_export(usage->ledger, &search->export, now) && !search->has_found)
		continue;
	const bool has_found = search->has_found;
	free(search);
	return has_found;
}

/* ---- Changes ---- */

/* A key whose limit becomes 0 or unlimited keeps the limit that it had, so that its use expires as it would have. */
static struct ledger_terms terms_to_count_by(const struct ledger_terms *wanted, const struct usage *old)
{
	const struct ledger_terms terms = copy_terms(wanted);
	const struct ledger_terms *before = old && terms_share_a_ledger(&old->terms, wanted) ? &old->terms : NULL;
	const struct penstock_limit *slowest = NULL;
	struct penstock_limit *limits = (struct penstock_limit *)terms.limits;
	for (size_t i = 0; limits && i < terms.count; i++) {
		if (limit_counts(&limits[i]))
			continue;
		if (!slowest)
			slowest = before ? ps_terms_slowest_changed(before, wanted) : ps_terms_slowest(wanted);
		limits[i] = !i && before && limit_counts(before->limits) ? *before->limits : *slowest;
		limits[i].calendar = NULL;
	}
	return terms;
}

static struct ledger_options options_for(const struct ledger_terms *terms, const struct usage_need *need)
{
	return (struct ledger_options){ terms->limits, terms->count,
		                        greatest(need->own_bytes, ps_ledger_least_bytes(terms->limits, terms->count)),
		                        need->shared, need->evict };
}

static void keep_calendars(struct usage *usage, struct penstock_rules *rules)
{
	penstock_rules_free(usage->calendars);
	usage->calendars = NULL;
	for (size_t i = 0; !usage->calendars && i < usage->terms.count; i++)
		if (usage->terms.limits[i].calendar) {
			usage->calendars = rules;
			rules->references++;
		}
}

static void drop_terms(struct usage_change *change)
{
	free((void *)change->terms.limits);
	change->terms.limits = NULL;
}

static int begin_with_new_ledger(struct usage_change *change, const struct ledger_options *options)
{
	struct ledger *ledger;
	const int status = ps_ledger_new(options, &ledger);
	if (status || !(change->usage = ps_usage_new(ledger, &change->terms)))
		return status ? status : -ENOMEM;
	keep_calendars(change->usage, change->need.rules);
	drop_terms(change);
	return 0;
}

static int begin_with_old_ledger(struct usage_change *change, const struct ledger_options *options, struct moment now)
{
	struct usage *usage = change->old;
	const int status = ps_ledger_prepare(usage->ledger, options, now);
	change->usage = ps_usage_share(usage);
	if (status || ps_terms_equal(&usage->terms, &change->terms)) {
		drop_terms(change);
		return status;
	}
	change->successors = ps_carry_successors(&usage->terms, &change->terms, &change->arena);
	return change->successors ? 0 : -ENOMEM;
}

int ps_usage_begin_change(struct usage_change *change, struct usage *old, struct usage_need need, struct moment now,
                          struct usage **usage)
{
	*change = (struct usage_change){ .old = old, .need = need };
	int status = 0;
	if (!need.terms.count) {
		change->usage = ps_usage_share(old);
	} else if (!(change->terms = terms_to_count_by(&need.terms, old)).limits) {
		status = -ENOMEM;
	} else {
		const struct ledger_options options = options_for(&change->terms, &need);
		status = old && terms_share_a_ledger(&old->terms, &change->terms)
		                 ? begin_with_old_ledger(change, &options, now)
		                 : begin_with_new_ledger(change, &options);
	}
	*usage = change->usage;
	return status;
}

int ps_usage_copy_keys(const struct usage_change *change, struct moment now)
{
	const struct usage *old = change->old, *usage = change->usage;
	return old && old != usage ? ps_carry_across(old->ledger, &old->terms, usage->ledger, &usage->terms, now) : 0;
}

void ps_usage_commit_change(struct usage_change *change, struct moment now)
{
	struct usage *usage = change->usage;
	if (change->old && change->old != usage)
		change->old->successor = ps_usage_share(usage);
	if (!change->terms.limits)
		return;
	const struct ledger_terms terms = change->terms;
	ps_ledger_change(usage->ledger, terms.limits, terms.count, change->successors, now);
	change->terms = usage->terms;
	usage->terms = terms;
	keep_calendars(usage, change->need.rules);
}

void ps_usage_end_change(struct usage_change *change)
{
	drop_terms(change);
	ps_arena_free(&change->arena);
}

void ps_usage_allot(const struct usage *usage, const struct usage_need *need)
{
	const struct ledger_options options = options_for(&usage->terms, need);
	ps_ledger_allot(usage->ledger, &options);
}

uint64_t ps_usage_redirect(const struct usage *usage, const struct penstock_limit *limit, uint64_t amount,
                           struct charge *charge)
{
	const unsigned decimals = usage->terms.decimals;
	while (usage->successor)
		usage = usage->successor;
	const uint32_t index = limit ? ps_terms_find(&usage->terms, limit_id(limit), charge->limit_index) : 0;
	charge->ledger = usage->ledger;
	charge->limit_index = index == MAP_NONE ? ps_ledger_limit_index(usage->ledger, charge->key) : index;
	return ps_carry_amount(amount, decimals, usage->terms.decimals);
}
