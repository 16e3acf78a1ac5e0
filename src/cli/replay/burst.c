#include "cli/replay/burst.h"

struct burst_charge {
	int64_t due_ns;
	uint64_t cost;
};

struct key_history {
	uint64_t key;
	uint64_t total;
	GQueue charges;
};

static void free_history(void *history)
{
	g_queue_clear_full(&((struct key_history *)history)->charges, g_free);
	g_free(history);
}

void burst_meter_init(struct burst_meter *meter, int64_t period_ns)
{
	*meter = (struct burst_meter){ .period_ns = period_ns };
	meter->keys = g_hash_table_new_full(g_int64_hash, g_int64_equal, free_history, NULL);
}

void burst_meter_destroy(struct burst_meter *meter)
{
	g_clear_pointer(&meter->keys, g_hash_table_destroy);
}

static void drop_until(struct key_history *history, int64_t time_ns)
{
	for (const struct burst_charge *oldest;
	     (oldest = g_queue_peek_head(&history->charges)) && oldest->due_ns <= time_ns;) {
		history->total -= oldest->cost;
		g_free(g_queue_pop_head(&history->charges));
	}
}

static gboolean is_spent(void *history, G_GNUC_UNUSED void *same, void *time_ns)
{
	drop_until(history, *(int64_t *)time_ns);
	return g_queue_is_empty(&((struct key_history *)history)->charges);
}

void burst_meter_add(struct burst_meter *meter, uint64_t key, uint64_t cost, int64_t now_ns, int64_t due_ns)
{
	if (g_hash_table_size(meter->keys) > meter->prune_at) {
		g_hash_table_foreach_remove(meter->keys, is_spent, &(int64_t){ now_ns - meter->period_ns });
		meter->prune_at = 2 * g_hash_table_size(meter->keys) + 1024;
	}
	struct key_history *history = g_hash_table_lookup(meter->keys, &key);
	if (!history) {
		history = g_memdup2(&(struct key_history){ .key = key }, sizeof *history);
		g_hash_table_add(meter->keys, history);
	}
	drop_until(history, due_ns - meter->period_ns);
	g_queue_push_tail(&history->charges,
	                  g_memdup2(&(struct burst_charge){ due_ns, cost }, sizeof(struct burst_charge)));
	history->total += cost;
	meter->worst = MAX(meter->worst, history->total);
}
