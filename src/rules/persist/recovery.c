/* Replaying the journal after a crash. */
#include <errno.h>
#include <stdlib.h>

#include "rules/engine/internal.h"
#include "rules/persist/journal.h"
#include "rules/room/room.h"

struct recovery {
	struct penstock_engine *engine;
	struct state_extension *extension;
	struct arena arena;
	struct map limiter_indexes; /* from a name in the journal to state index * LIMITER_KINDS + kind */
	const uint64_t **records;
	size_t count;
};

static struct journal_record record_at(const uint64_t *words)
{
	return (struct journal_record){ (enum journal_kind)(words[0] >> 16 & 0xff),
		                        words[0] >> 8 & 0xff,
		                        words[1],
		                        (int64_t)words[2],
		                        { { words[3], (uint32_t)words[4] },
		                          (uint32_t)(words[4] >> 32),
		                          words[0] & 0xff,
		                          words + JOURNAL_FIXED_WORDS } };
}

/* A page ends with its first record that is torn, or is left from an earlier epoch. */
static void collect_page(struct recovery *recovery, const uint64_t *page, uint64_t salt)
{
	for (size_t at = 1, count; at < JOURNAL_PAGE_WORDS; at += count) {
		const uint64_t *words = page + at;
		count = JOURNAL_FIXED_WORDS + (*words & 0xff);
		if (!*words || at + count > JOURNAL_PAGE_WORDS ||
		    *words != journal_head(salt, (int64_t)*page, (uint32_t)*words, words + 1, count - 1))
			return;
		recovery->records[recovery->count++] = words;
	}
}

static bool has_all_words(const struct journal_record *record)
{
	return (record->kind == JOURNAL_ADJUSTMENT || record->kind == JOURNAL_REFUND) &&
	       record->saved.word_count == JOURNAL_ADJUSTMENT_WORDS && record->decimals <= DECIMALS_MAX;
}

/* By time, kind, rule and key, so that a charge lies next to its refunds; and then by what was left. */
static int compare_records(const void *first, const void *second)
{
	const uint64_t *one = *(const uint64_t *const *)first, *other = *(const uint64_t *const *)second;
	if (one[2] != other[2])
		return one[2] < other[2] ? -1 : 1;
	if ((uint32_t)*one != (uint32_t)*other)
		return (uint32_t)*one < (uint32_t)*other ? -1 : 1;
	const int order = memcmp(one + 1, other + 1, (JOURNAL_FIXED_WORDS - 1) * sizeof(*one));
	const struct journal_record record = record_at(one);
	const size_t left = JOURNAL_FIXED_WORDS + JOURNAL_REMAINING;
	return order || !has_all_words(&record) ? order : (one[left] > other[left]) - (one[left] < other[left]);
}

static bool is_charge(const struct journal_record *record)
{
	return record->kind == JOURNAL_CHARGE && record->saved.word_count >= 2 && record->decimals <= DECIMALS_MAX;
}

struct net_charge {
	uint64_t amount, queue_ns;
};

/* Sum the charge at *index and the records that compare equal to it. *index is left at the last of them. */
static struct net_charge net_charge(const struct recovery *recovery, size_t *index)
{
	const uint64_t *const *records = recovery->records;
	__int128 sum = 0;
	uint64_t queue_ns = 0;
	for (;; ++*index) {
		const struct saved_key saved = record_at(records[*index]).saved;
		sum += (int64_t)saved.words[1];
		queue_ns = greatest(queue_ns, saved.word_count > 2 ? saved.words[2] : 0);
		if (*index + 1 == recovery->count || compare_records(&records[*index], &records[*index + 1]))
			break;
	}
	return (struct net_charge){ sum < 0 ? 0 : (uint64_t)wide_least((uint128)sum, PENSTOCK_COUNT_MAX), queue_ns };
}

/* The rule file may have been edited since, so a limit is found by its id. Earlier versions wrote only its index. */
static uint32_t limit_of(const struct rule_limiter *limiter, const struct saved_key *saved)
{
	const uint32_t index = saved->word_count > 3
	                               ? ps_limit_set_find(&limiter->limit_set, saved->words[3], saved->limit_index)
	                               : saved->limit_index;
	return index < limiter->limit_set.count ? index
	                                        : ps_keyed_limiter_limit_index(limiter->keyed_limiter, saved->key);
}

/* A charge's own limit, as its record has it. The calendar knows only the one window. */
struct recorded_limit {
	struct penstock_calendar calendar;
	int64_t window_end_ns;
	struct own_limit own;
};

static int64_t recorded_window_end(const struct penstock_calendar *calendar, int64_t unix_ns)
{
	return later(((const struct recorded_limit *)calendar)->window_end_ns, unix_ns + 1);
}

static struct own_limit *own_limit_of(const struct saved_key *saved, unsigned decimals, unsigned new_decimals,
                                      struct recorded_limit *room)
{
	if (saved->word_count < 6 || saved->words[4] > PENSTOCK_COUNT_MAX)
		return NULL;
	*room = (struct recorded_limit){ { recorded_window_end },
		                         (int64_t)least(saved->words[5], LATEST_SAVED_NS),
		                         .own.count = ps_convert_amount(saved->words[4], decimals, new_decimals) };
	room->own.calendar = room->window_end_ns ? &room->calendar : NULL;
	return &room->own;
}

static void replay_on_room(struct room *room, const struct journal_record *record)
{
	const struct saved_key *saved = &record->saved;
	const uint64_t *words = saved->words;
	if (record->kind == JOURNAL_TICKET && saved->word_count >= 2) {
		struct ticket_uses uses = { .all = 1 };
		if (saved->word_count == 4)
			uses = (struct ticket_uses){ words[2] & TICKET_USES_MAX, words[3] & TICKET_USES_MAX };
		ps_room_replay_spend(room, saved->key, (uint32_t)words[0], (uint32_t)words[1], uses);
	}
	if (record->kind == JOURNAL_PASS && saved->word_count == 4)
		ps_passes_replay(room->passes, saved->key,
		                 &(struct pass){ words[0], words[1], (int64_t)words[2], words[3] });
}

/* Replays a refund or an operator's adjustment. If the saved state has it already, what it gives back is taken again.
 */
static int replay_adjustment(const struct journal_record *record, const struct limit_set *limits, struct charge charge,
                             struct moment at)
{
	const uint64_t *words = record->saved.words;
	const int64_t past_ns = (int64_t)least(words[JOURNAL_PAST_TIME], PENSTOCK_TIME_MAX);
	const uint64_t left = ps_convert_amount(words[JOURNAL_REMAINING], record->decimals, limits->decimals);
	const uint64_t most_left = greatest(left, journal_remaining(charge, at));
	charge.cost = ps_convert_amount(words[JOURNAL_AMOUNT], record->decimals, limits->decimals);
	charge.mark.charged_ns = past_ns;
	int status = 0;
	if (record->kind == JOURNAL_ADJUSTMENT && words[JOURNAL_OPERATION] != PENSTOCK_TOP_UP)
		return ps_keyed_limiter_adjust(&charge, PENSTOCK_ADD_USE, past_ns, at);
	if (record->kind == JOURNAL_ADJUSTMENT)
		status = ps_keyed_limiter_adjust(&charge, PENSTOCK_TOP_UP, past_ns, at);
	else if (limits->limits->algorithm == PENSTOCK_SLIDING_WINDOW)
		ps_keyed_limiter_settle(&charge, 0, at);
	else
		ps_keyed_limiter_refund(charge.keyed_limiter, charge.key, charge.cost, at);
	const uint64_t surplus = excess(journal_remaining(charge, at), most_left);
	charge.cost = 0;
	return status ? status : ps_keyed_limiter_settle(&charge, surplus, at);
}

static int replay_on_rule(struct penstock_engine *engine, const struct rule_state *state, enum limiter_kind kind,
                          const struct journal_record *record, struct net_charge net)
{
	const struct rule_limiter *limiter = state->limiters[kind], *lockouts = state->limiters[LIMITER_LOCKOUTS];
	const struct saved_key *saved = &record->saved;
	if (!saved->key.low || !saved->word_count)
		return 0;
	const struct moment at =
	        moment_of(earlier(record->at_ns, clock_now(&engine->clock).monotonic_ns), (int64_t)saved->words[0]);
	if (state->room)
		replay_on_room(state->room, record);
	for (size_t other = 0; record->kind == JOURNAL_RESET && other < LIMITER_KINDS; other++)
		if (state->limiters[other])
			ps_keyed_limiter_reset(state->limiters[other]->keyed_limiter, saved->key);
	if (record->kind == JOURNAL_LOCKOUT && lockouts)
		ps_keyed_limiter_take(lockouts->keyed_limiter, saved->key, 1, at);
	/* With no limiter for key overrides, charge the main one. The key's use moves over when its override is
	 * applied. */
	limiter = limiter || kind != LIMITER_KEY_OVERRIDES ? limiter : state->limiters[LIMITER_MAIN];
	if ((!net.amount && !has_all_words(record)) || !limiter)
		return 0;
	const unsigned decimals = limiter->limit_set.decimals;
	struct recorded_limit room;
	struct charge charge = { limiter->keyed_limiter, saved->key, .limit_index = limit_of(limiter, saved),
		                 .own_limit = own_limit_of(saved, record->decimals, decimals, &room) };
	if (has_all_words(record))
		return replay_adjustment(record, &limiter->limit_set, charge, at);
	const int status =
	        ps_keyed_limiter_settle(&charge, ps_convert_amount(net.amount, record->decimals, decimals), at);
	if (net.queue_ns)
		ps_keyed_limiter_extend_queue(limiter->keyed_limiter, saved->key, net.queue_ns, at);
	return status;
}

static int replay_records(struct recovery *recovery)
{
	int shortage = 0;
	for (size_t i = 0; i < recovery->count; i++) {
		int status = 0;
		const struct journal_record record = record_at(recovery->records[i]);
		const struct net_charge net = is_charge(&record) ? net_charge(recovery, &i) : (struct net_charge){ 0 };
		const uint32_t index = ps_map_get(&recovery->limiter_indexes, BYTES_OF(record.name));
		if (record.kind == JOURNAL_EXTENSION && record.saved.limit_index == INLINE_KEY_TAG)
			status = ps_inline_key_load(recovery->engine, &record.saved, 1);
		else if (record.kind == JOURNAL_EXTENSION && record.saved.word_count)
			status = extension_import(recovery->extension, &record.saved, 1);
		else if (index != MAP_NONE)
			status = replay_on_rule(recovery->engine, &recovery->engine->states[index / LIMITER_KINDS],
			                        index % LIMITER_KINDS, &record, net);
		if (status == -ENOMEM)
			return status;
		shortage = status == -ENOSPC ? status : shortage;
	}
	return shortage;
}

int ps_journal_replay(struct penstock_engine *engine, const struct saved_state *state,
                      struct state_extension *extension, const uint64_t *words, size_t word_count)
{
	struct recovery recovery = { engine, extension,
		                     .records = calloc(word_count / JOURNAL_FIXED_WORDS + 1, sizeof(uint64_t *)) };
	for (uint32_t i = 0; i < engine->state_count * LIMITER_KINDS; i++)
		ps_map_add(&recovery.limiter_indexes, &recovery.arena,
		           BYTES_OF(engine->states[i / LIMITER_KINDS].journal_names[i % LIMITER_KINDS]), i);
	int status = -ENOMEM;
	if (recovery.records && !recovery.arena.exhausted) {
		const uint64_t salt = ps_journal_salt(engine);
		for (size_t at = 0; at + JOURNAL_PAGE_WORDS <= word_count; at += JOURNAL_PAGE_WORDS)
			if ((int64_t)words[at] >= state->saved_at.monotonic_ns)
				collect_page(&recovery, words + at, salt);
		qsort(recovery.records, recovery.count, sizeof(*recovery.records), compare_records);
		status = replay_records(&recovery);
	}
	for (size_t i = 0; status != -ENOMEM && i < engine->rules->count; i++)
		if (ps_rule_state_index(engine, engine_rule(engine, i), &engine->states[i]))
			status = -ENOMEM;
	ps_arena_free(&recovery.arena);
	free(recovery.records);
	return status;
}
