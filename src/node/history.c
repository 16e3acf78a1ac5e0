#include "node/history.h"

#include <glib.h>

#include "rules/engine/internal.h"
#include "util/clock.h"

enum history_column {
	LANE_ALLOWED, /* at once */
	LANE_WAITING,
	LANE_REFUSED,
	LANES,
};

struct series {
	uint64_t totals[LANES];
	uint64_t sample;      /* the latest that it has */
	uint64_t busy_sample; /* the latest that was not all zero */
	uint32_t rates[LANES][HISTORY_SECONDS];
};

static void sample_tally(struct rate_history *history, const char *name, struct verdict_counters *counters,
                         uint64_t elapsed_ns)
{
	struct series *series = g_hash_table_lookup(history->series, name);
	if (!series)
		g_hash_table_insert(history->series, g_strdup(name), series = g_new0(struct series, 1));
	const struct counter_totals sum = ps_counters_sum(counters);
	const uint64_t totals[LANES] = { sum.verdicts[PENSTOCK_ALLOW] - sum.waits.count, sum.waits.count,
		                         sum.verdicts[PENSTOCK_DENY] + sum.verdicts[PENSTOCK_NEVER] +
		                                 sum.verdicts[PENSTOCK_UNAVAILABLE] };
	for (size_t lane = 0; lane < LANES; lane++) {
		const uint64_t count = excess(totals[lane], series->totals[lane]);
		series->rates[lane][history->samples % HISTORY_SECONDS] =
		        (uint32_t)((double)count * PENSTOCK_SECOND / (double)elapsed_ns + 0.5);
		series->totals[lane] = totals[lane];
		if (count)
			series->busy_sample = history->samples;
	}
	series->sample = history->samples;
}

static gboolean is_of_no_rule(gpointer name, gpointer series, gpointer history)
{
	(void)name;
	return ((struct series *)series)->sample != ((struct rate_history *)history)->samples;
}

static void sample(uv_timer_t *timer)
{
	struct rate_history *history = CONTAINER_OF(timer, struct rate_history, timer);
	const struct penstock_engine *engine = history->reloader->engine;
	const uint64_t elapsed_ns = (uint64_t)system_monotonic_ns() - history->sampled_ns;
	history->sampled_ns += elapsed_ns;
	history->samples++;
	sample_tally(history, "", &engine->common->counters, elapsed_ns);
	for (size_t i = 0; i < engine->rules->count; i++)
		sample_tally(history, engine->rules->rules[i].public.name, engine->states[i].counters, elapsed_ns);
	g_hash_table_foreach_remove(history->series, is_of_no_rule, history);
}

void history_open(struct rate_history *history, const struct reloader *reloader)
{
	*history = (struct rate_history){ .reloader = reloader,
		                          .series = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
		                          .sampled_ns = (uint64_t)system_monotonic_ns() };
	uv_timer_init(&reloader->generations.loop->uv, &history->timer);
	uv_timer_start(&history->timer, sample, 1000, 1000);
}

void history_close(struct rate_history *history)
{
	uv_close((uv_handle_t *)&history->timer, NULL);
	g_hash_table_unref(history->series);
}

static json_t *describe_lane(const struct series *series, enum history_column lane)
{
	json_t *rates = json_array();
	for (uint64_t sample = excess(series->sample, HISTORY_SECONDS) + 1; sample <= series->sample; sample++)
		json_array_append_new(rates, json_integer(series->rates[lane][sample % HISTORY_SECONDS]));
	return rates;
}

static json_t *describe_series(const struct series *series)
{
	return json_pack("{s:o, s:o, s:o}", "allowed", describe_lane(series, LANE_ALLOWED), "waiting",
	                 describe_lane(series, LANE_WAITING), "refused", describe_lane(series, LANE_REFUSED));
}

json_t *history_describe(const struct rate_history *history)
{
	static const struct series none;
	json_t *rules = json_object();
	GHashTableIter each;
	gpointer name, value;
	for (g_hash_table_iter_init(&each, history->series); g_hash_table_iter_next(&each, &name, &value);) {
		const struct series *series = value;
		if (*(const char *)name && series->busy_sample &&
		    series->busy_sample + HISTORY_SECONDS > series->sample)
			json_object_set_new(rules, name, describe_series(series));
	}
	const struct series *total = g_hash_table_lookup(history->series, "");
	return json_pack("{s:i, s:o, s:o}", "seconds", HISTORY_SECONDS, "total", describe_series(total ? total : &none),
	                 "rules", rules);
}
