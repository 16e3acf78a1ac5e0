#include "redis/store/backlog.h"

#include <stdlib.h>

#define TIMES_FREE 4 /* a rule may hold this many times the entries that are still free */

void ps_backlog_init(struct backlog *backlog)
{
	pthread_mutex_init(&backlog->lock, NULL);
	for (unsigned shard = 0; shard < SHARDS; shard++) {
		list_init(&backlog->shards[shard][false]);
		list_init(&backlog->shards[shard][true]);
	}
}

void ps_backlog_destroy(struct backlog *backlog)
{
	for (unsigned shard = 0; shard < SHARDS; shard++)
		ps_backlog_sweep(backlog, shard, INT64_MAX);
	pthread_mutex_destroy(&backlog->lock);
}

/* Returns: where the debt is, or where it would go. */
static struct adjustment **find_debt(struct backlog *backlog, struct key local_key, int64_t expiry_group)
{
	struct adjustment **place = &backlog->debts[local_key.low % BACKLOG_BUCKETS];
	while (*place && !(key_equals((*place)->local_key, local_key) && (*place)->expiry_group == expiry_group))
		place = &(*place)->next_debt;
	return place;
}

static void add(struct backlog *backlog, struct adjustment *adjustment)
{
	list_append(&backlog->shards[subject_shard(&adjustment->subject)][adjustment->copy.bytes != 0],
	            &adjustment->link);
	backlog->count++;
	backlog->counts[quota_slot(&adjustment->schema)]++;
}

static void withdraw(struct backlog *backlog, struct adjustment *adjustment)
{
	link_remove(&adjustment->link);
	assert(backlog->count);
	backlog->count--;
	backlog->counts[quota_slot(&adjustment->schema)]--;
	if (!adjustment->serial)
		return;
	*find_debt(backlog, adjustment->local_key, adjustment->expiry_group) = adjustment->next_debt;
	adjustment->serial = 0;
	ps_op_set_cost(&adjustment->op, adjustment->amount);
}

size_t ps_backlog_space_left(struct backlog *backlog, const struct key_schema *schema)
{
	const size_t unused = excess(BACKLOG_MAX, backlog_count(backlog));
	return divide_up(excess(TIMES_FREE * unused, backlog_count_of(backlog, schema)), TIMES_FREE + 1);
}

bool ps_backlog_has_debt(struct backlog *backlog, struct key local_key, int64_t expiry_group)
{
	pthread_mutex_lock(&backlog->lock);
	const bool has_debt = *find_debt(backlog, local_key, expiry_group);
	pthread_mutex_unlock(&backlog->lock);
	return has_debt;
}

void ps_backlog_add(struct backlog *backlog, struct adjustment *adjustment)
{
	pthread_mutex_lock(&backlog->lock);
	if (ps_backlog_space_left(backlog, &adjustment->schema)) {
		add(backlog, adjustment);
	} else {
		backlog->dropped++;
		free(adjustment);
	}
	pthread_mutex_unlock(&backlog->lock);
}

uint64_t ps_backlog_add_debt(struct backlog *backlog, const struct adjustment *debt, uint64_t ceiling)
{
	pthread_mutex_lock(&backlog->lock);
	struct adjustment **place = find_debt(backlog, debt->local_key, debt->expiry_group);
	struct adjustment *sum = *place;
	if (!sum && ps_backlog_space_left(backlog, &debt->schema) && (sum = malloc(sizeof *sum))) {
		*sum = *debt;
		sum->next_debt = NULL;
		sum->serial = ++backlog->serials;
		sum->amount = 0;
		add(backlog, *place = sum);
	}
	if (sum) {
		sum->amount = greatest(sum->amount, least(sum->amount + debt->amount, ceiling));
		sum->expires_ns = later(sum->expires_ns, debt->expires_ns);
		sum->op = debt->op;
	} else {
		backlog->dropped++;
	}
	const uint64_t serial = sum ? sum->serial : 0;
	pthread_mutex_unlock(&backlog->lock);
	return serial;
}

void ps_backlog_reduce_debt(struct backlog *backlog, struct key local_key, int64_t expiry_group, uint64_t serial,
                            uint64_t amount)
{
	pthread_mutex_lock(&backlog->lock);
	struct adjustment *debt = *find_debt(backlog, local_key, expiry_group);
	if (debt && debt->serial == serial && !(debt->amount = excess(debt->amount, amount))) {
		withdraw(backlog, debt);
		free(debt);
	}
	pthread_mutex_unlock(&backlog->lock);
}

void ps_backlog_pop(struct backlog *backlog, unsigned shard, bool with_hard_caps, size_t most, struct link *taken)
{
	pthread_mutex_lock(&backlog->lock);
	for (struct link *list = backlog->shards[shard]; list <= &backlog->shards[shard][with_hard_caps]; list++) {
		for (; most && !list_is_empty(list); most--) {
			struct adjustment *adjustment = LIST_FIRST(struct adjustment, list, link);
			withdraw(backlog, adjustment);
			list_append(taken, &adjustment->link);
		}
	}
	pthread_mutex_unlock(&backlog->lock);
}

void ps_backlog_sweep(struct backlog *backlog, unsigned shard, int64_t now_ns)
{
	pthread_mutex_lock(&backlog->lock);
	for (size_t i = 0; i < LENGTH_OF(*backlog->shards); i++) {
		LIST_FOR_EACH (struct adjustment, adjustment, &backlog->shards[shard][i], link) {
			if (adjustment->expires_ns <= now_ns) {
				withdraw(backlog, adjustment);
				free(adjustment);
			}
		}
	}
	pthread_mutex_unlock(&backlog->lock);
}
