#include "core/limiter/export.h"

#include <errno.h>

#include "core/limiter/inline_limit.h"
#include "core/limiter/key_lock.h"

#define BUCKET_WORDS 3
#define VARIABLE_BUCKET_WORDS 6
#define FIXED_WORDS 2
#define TOPPED_UP_WORDS 3
#define TOTAL_WORDS 5

static size_t words_of(const struct limit *limit, const union state *state, uint64_t *words)
{
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW) {
		words[0] = (uint64_t)state->fixed.ends_ns;
		words[1] = fixed_window_debit(&state->fixed);
		words[2] = fixed_window_credit(&state->fixed);
		return fixed_window_is_topped_up(&state->fixed) ? TOPPED_UP_WORDS : FIXED_WORDS;
	}
	if (limit->algorithm == PENSTOCK_TOTAL) {
		words[0] = state->total.used;
		words[1] = state->total.added;
		words[2] = state->total.open;
		words[3] = (uint64_t)state->total.open_until_ns;
		words[4] = (uint64_t)state->total.since_ns;
		return TOTAL_WORDS;
	}
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW) {
		size_t count = 0;
		words[count++] = (uint64_t)state->sliding.at_ns;
		for (uint32_t age = 0; age < state->sliding.length; age++) {
			const struct window_record *record = sliding_record(limit, &state->sliding, age);
			words[count++] = (uint64_t)record->latest_ns;
			words[count++] = record->amount;
		}
		return count;
	}
	words[0] = (uint64_t)state->bucket.at_ns;
	words[1] = state->bucket.level_low;
	words[2] = limit->rate.wide ? state->bucket.level_high : 0;
	if (!limit->is_variable)
		return BUCKET_WORDS;
	words[3] = (uint64_t)state->variable.warmth_ns;
	words[4] = (uint64_t)state->variable.queued_until_ns;
	words[5] = (uint64_t)state->variable.busy_until_ns;
	return VARIABLE_BUCKET_WORDS;
}

static size_t words_of_key(const struct limit_list *list, const union state *state, uint64_t *words)
{
	struct own_limit room;
	const size_t count = words_of(limit_list_limit_of(list, state, &room), state, words);
	if (!limit_list_own_count(list, state))
		return count;
	words[count] = limit_list_own_count(list, state);
	return count + 1;
}

bool ps_saved_key_has_own_count(enum penstock_algorithm algorithm, const struct saved_key *saved)
{
	return algorithm <= PENSTOCK_LEAKY_BUCKET &&
	       (saved->word_count == BUCKET_WORDS + 1 || saved->word_count == VARIABLE_BUCKET_WORDS + 1);
}

struct export_context {
	struct limit_expiry keys;
	struct key_export *export;
};

static void export_entry(void *context, struct entry *entry)
{
	const struct export_context *walk = context;
	const struct limit_list *list = walk->keys.list;
	const struct table_expiry *expiry = &walk->keys.expiry;
	struct key_export *export = walk->export;
	entry_lock(entry);
	union state *state = entry_state(entry);
	if (expiry->expires_ns(expiry, state) > expiry->now_ns) {
		const uint32_t index = limit_list_index_of(list, state);
		const size_t count = list->is_inline ? ps_inline_key_words(state, walk->keys.now, export->words)
		                                     : words_of_key(list, state, export->words);
		export->take(export, &(struct saved_key){ entry_key(entry), index, count, export->words });
	}
	entry_unlock(entry);
}

bool ps_keyed_limiter_export(struct keyed_limiter *limiter, struct key_export *export, struct moment now)
{
	struct table *table = ps_lock_table(limiter);
	const bool more = ps_table_walk(table, &export->done_up_to, export_entry,
	                                &(struct export_context){ ps_limit_expiry(&limiter->list, now), export });
	pthread_mutex_unlock(&table->mutex);
	return more;
}

bool ps_keyed_limiter_preallocate(struct keyed_limiter *limiter, size_t count)
{
	struct table *table = ps_lock_table(limiter);
	const bool fits = !table->count && count < table->region.reserved_bytes && ps_table_reserve(table, count);
	pthread_mutex_unlock(&table->mutex);
	return fits;
}

static bool sliding_from(const struct limit *limit, const uint64_t *words, size_t count, struct sliding_window *window)
{
	if (count % 2 == 0 || words[0] > PENSTOCK_TIME_MAX)
		return false;
	window->at_ns = (int64_t)words[0];
	int64_t previous_ns = -PENSTOCK_PERIOD_MAX;
	for (const uint64_t *pair = words + 1; pair < words + count; pair += 2) {
		const struct window_record record = { (int64_t)pair[0], pair[1] };
		if (record.latest_ns < previous_ns || record.latest_ns > window->at_ns ||
		    record.amount > PENSTOCK_COUNT_MAX - window->total)
			return false;
		*sliding_record(limit, window, window->length++) = record;
		window->total += record.amount;
		previous_ns = record.latest_ns;
	}
	return true;
}

static bool bucket_from(const struct limit *limit, const uint64_t *words, size_t count, union state *state)
{
	if (count != (limit->is_variable ? VARIABLE_BUCKET_WORDS : BUCKET_WORDS) || words[0] > PENSTOCK_TIME_MAX)
		return false;
	const uint128 level = (uint128)words[2] << 64 | words[1];
	if (level > ps_bucket_highest_level(limit))
		return false;
	state->bucket.at_ns = (int64_t)words[0];
	bucket_store_level(&limit->rate, &state->bucket, level);
	if (!limit->is_variable)
		return true;
	state->variable.warmth_ns = (int64_t)words[3];
	state->variable.queued_until_ns = (int64_t)words[4];
	state->variable.busy_until_ns = (int64_t)words[5];
	return words[3] <= (uint64_t)limit->warmup_ns && words[4] <= words[5] && words[5] <= LATEST_SAVED_NS;
}

static bool fixed_from(const uint64_t *words, size_t count, struct fixed_window *window)
{
	if (count != FIXED_WORDS && (count != TOPPED_UP_WORDS || words[2] > CREDIT_MAX))
		return false;
	*window = count == FIXED_WORDS ? (struct fixed_window){ (int64_t)words[0], words[1] }
	                               : topped_up_window((int64_t)words[0], words[1], words[2]);
	return words[0] <= LATEST_SAVED_NS && words[1] <= PENSTOCK_COUNT_MAX;
}

static bool total_from(const uint64_t *words, size_t count, struct total *total)
{
	if (count != TOTAL_WORDS)
		return false;
	*total = (struct total){ words[0], words[1], words[2], (int64_t)words[3], (int64_t)words[4] };
	return (words[0] | words[1] | words[2]) <= PENSTOCK_COUNT_MAX && words[3] <= LATEST_SAVED_NS &&
	       words[4] <= LATEST_SAVED_NS;
}

static bool state_from(const struct limit *limit, const uint64_t *words, size_t count, union state *state)
{
	if (limit_is_bucket(limit))
		return bucket_from(limit, words, count, state);
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		return sliding_from(limit, words, count, &state->sliding);
	return limit->algorithm == PENSTOCK_TOTAL ? total_from(words, count, &state->total)
	                                          : fixed_from(words, count, &state->fixed);
}

static int import_locked(const struct limit_list *list, struct key_lock *lock, const struct saved_key *saved)
{
	if (lock->entry || saved->limit_index >= list->count)
		return -EINVAL;
	if (!ps_table_has_room(lock->table, saved->key))
		return table_full_error(lock->table);
	const size_t count = saved->word_count - ps_saved_key_has_own_count(list->limits->algorithm, saved);
	const uint64_t own_count = count < saved->word_count ? saved->words[count] : 0;
	if (own_count > PENSTOCK_COUNT_MAX || count > SAVED_WORDS_MAX)
		return -EINVAL;
	struct own_limit room;
	const struct limit *limit = limit_list_at(list, saved->limit_index, own_count, &room);
	lock->entry = ps_table_add(lock->table, saved->key);
	limit_list_assign(list, entry_state(lock->entry), saved->limit_index, limit, 0);
	union state *state = entry_state(lock->entry);
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW &&
	    !ps_ring_reserve(limit, &state->sliding, (uint32_t)(count / 2)))
		return -ENOMEM;
	if (state_from(limit, saved->words, count, state))
		return 0;
	algorithm_clear(limit, state, list->state_bytes);
	return -EINVAL;
}

int ps_keyed_limiter_import(struct keyed_limiter *limiter, const struct saved_key *saved)
{
	if (!saved->key.low)
		return -EINVAL;
	struct key_lock lock = lock_key(limiter, saved->key);
	const int error = import_locked(&limiter->list, &lock, saved);
	unlock_key(&lock);
	return error;
}
