#include "redis/store/backlog.h"

#include <stdlib.h>

#define TIMES_FREE 4

void ps_backlog_init(struct backlog *backlog)
{
	pthread_mutex_init(&backlog->lock, NULL);
}

void ps_backlog_destroy(struct backlog *backlog)
{
	for (unsigned shard = 0; shard < SHARDS; shard++)
		ps_backlog_sweep(backlog, shard, INT64_MAX);
	pthread_mutex_destroy(&backlog->lock);
}

/* Returns: where the debt is, or where it would go. */
static struct adjustment **find_debt(struct backlog *backlog, struct key local_key, int64_t epoch)
{
	struct adjustment **place = &backlog->debts[local_key.low % BACKLOG_BUCKETS];
	while (*place && !(same_key((*place)->local_key, local_key) && (*place)->epoch == epoch))
		place = &(*place)->next_debt;
	return place;
}

static void add(struct backlog *backlog, struct adjustment *adjustment)
{
	chain_append(&backlog->shards[subject_shard(&adjustment->subject)], &adjustment->chain);
	backlog->count++;
	backlog->counts[share_index(&adjustment->form)]++;
}

static void withdraw(struct backlog *backlog, struct adjustment *adjustment)
{
	chain_remove(&backlog->shards[subject_shard(&adjustment->subject)], &adjustment->chain);
	backlog->count--;
	backlog->counts[share_index(&adjustment->form)]--;
	if (!adjustment->serial)
		return;
	*find_debt(backlog, adjustment->local_key, adjustment->epoch) = adjustment->next_debt;
	adjustment->serial = 0;
	ps_ask_set_cost(&adjustment->ask, adjustment->amount);
}

size_t ps_backlog_room(struct backlog *backlog, const struct form *form)
{
	const size_t unused = excess(BACKLOG_MAX, backlog_count(backlog));
	return divide_up(excess(TIMES_FREE * unused, backlog_count_of(backlog, form)), TIMES_FREE + 1);
}

bool ps_backlog_has_debt(struct backlog *backlog, struct key local_key, int64_t epoch)
{
	pthread_mutex_lock(&backlog->lock);
	const bool has_debt = *find_debt(backlog, local_key, epoch);
	pthread_mutex_unlock(&backlog->lock);
	return has_debt;
}

void ps_backlog_keep(struct backlog *backlog, struct adjustment *adjustment)
{
	pthread_mutex_lock(&backlog->lock);
	if (ps_backlog_room(backlog, &adjustment->form)) {
		add(backlog, adjustment);
	} else {
		backlog->dropped++;
		free(adjustment);
	}
	pthread_mutex_unlock(&backlog->lock);
}

uint64_t ps_backlog_owe(struct backlog *backlog, const struct adjustment *debt, uint64_t ceiling)
{
	pthread_mutex_lock(&backlog->lock);
	struct adjustment **place = find_debt(backlog, debt->local_key, debt->epoch);
	struct adjustment *sum = *place;
	if (!sum && ps_backlog_room(backlog, &debt->form) && (sum = malloc(sizeof *sum))) {
		*sum = *debt;
		sum->next_debt = NULL;
		sum->serial = ++backlog->serials;
		sum->amount = 0;
		add(backlog, *place = sum);
	}
	if (sum) {
		sum->amount = greatest(sum->amount, least(sum->amount + debt->amount, ceiling));
		sum->expires_ns = later(sum->expires_ns, debt->expires_ns);
		sum->ask = debt->ask;
	} else {
		backlog->dropped++;
	}
	const uint64_t serial = sum ? sum->serial : 0;
	pthread_mutex_unlock(&backlog->lock);
	return serial;
}

void ps_backlog_forgive(struct backlog *backlog, struct key local_key, int64_t epoch, uint64_t serial, uint64_t amount)
{
	pthread_mutex_lock(&backlog->lock);
	struct adjustment *debt = *find_debt(backlog, local_key, epoch);
	if (debt && debt->serial == serial && !(debt->amount = excess(debt->amount, amount))) {
		withdraw(backlog, debt);
		free(debt);
	}
	pthread_mutex_unlock(&backlog->lock);
}

void ps_backlog_take(struct backlog *backlog, unsigned shard, size_t most, struct chain_list *taken)
{
	pthread_mutex_lock(&backlog->lock);
	for (; most && backlog->shards[shard].first; most--) {
		struct adjustment *adjustment = CONTAINER_OF(backlog->shards[shard].first, struct adjustment, chain);
		withdraw(backlog, adjustment);
		chain_append(taken, &adjustment->chain);
	}
	pthread_mutex_unlock(&backlog->lock);
}

void ps_backlog_sweep(struct backlog *backlog, unsigned shard, int64_t now_ns)
{
	pthread_mutex_lock(&backlog->lock);
	for (struct chain *item = backlog->shards[shard].first; item;) {
		struct adjustment *adjustment = CONTAINER_OF(item, struct adjustment, chain);
		item = item->next;
		if (adjustment->expires_ns <= now_ns) {
			withdraw(backlog, adjustment);
			free(adjustment);
		}
	}
	pthread_mutex_unlock(&backlog->lock);
}
