#include "cli/replay/compare.h"

#include <glib.h>
#include <inttypes.h>

#include "cli/common/errors.h"
#include "cli/replay/summary.h"
#include "core/limiter/keyed_limiter.h"
#include "rules/config/algorithm_names.h"
#include "rules/config/rule.h"

/* Measures the largest cost admitted for any one key within one period, exactly and independently of any algorithm. It
 * holds the admissions of about the last period. */
struct burst_meter {
	int64_t period_ns;
	uint64_t worst;
	GHashTable *keys;
	guint prune_at;
};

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

static void drop_until(struct key_history *history, int64_t time_ns)
{
	for (const struct burst_charge *oldest;
	     (oldest = g_queue_peek_head(&history->charges)) && oldest->due_ns <= time_ns;) {
		history->total -= oldest->cost;
		g_free(g_queue_pop_head(&history->charges));
	}
}

static gboolean is_idle(void *history, G_GNUC_UNUSED void *same, void *time_ns)
{
	drop_until(history, *(int64_t *)time_ns);
	return g_queue_is_empty(&((struct key_history *)history)->charges);
}

/* Records a request that arrived at now_ns and goes ahead at due_ns. Neither may be earlier than the key's last. */
static void burst_meter_add(struct burst_meter *meter, uint64_t key, uint64_t cost, int64_t now_ns, int64_t due_ns)
{
	if (g_hash_table_size(meter->keys) > meter->prune_at) {
		g_hash_table_foreach_remove(meter->keys, is_idle, &(int64_t){ now_ns - meter->period_ns });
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

struct algorithm_run {
	struct keyed_limiter *keyed_limiter;
	struct verdict_counts counts;
	double total_wait_ns;
	struct burst_meter burst;
};

struct comparison {
	const struct rule *rule;
	struct algorithm_run runs[ALGORITHM_COUNT];
	struct timeline *timeline;
};

/* The same rate, with whichever of the other settings this algorithm has too. */
static struct penstock_limit limit_as(const struct penstock_limit *limit, enum penstock_algorithm algorithm)
{
	struct penstock_limit other = *limit;
	other.algorithm = algorithm;
	if (algorithm == limit->algorithm ||
	    (algorithm <= PENSTOCK_LEAKY_BUCKET && limit->algorithm <= PENSTOCK_LEAKY_BUCKET))
		return other;
	return (struct penstock_limit){
		.algorithm = algorithm, .count = limit->count, .period_ns = limit->period_ns, .ramp = limit->ramp
	};
}

static int start_run(const struct penstock_rules *rules, const struct rule *rule, enum penstock_algorithm algorithm,
                     struct algorithm_run *run)
{
	struct penstock_limit *limits = g_new(struct penstock_limit, rule->limit_count);
	const char *problem = NULL;
	for (size_t index = 0; index < rule->limit_count && !problem; index++) {
		limits[index] = limit_as(&rule->limits[index], algorithm);
		problem = penstock_limit_problem(&limits[index]);
	}
	const struct keyed_limiter_options options = { limits, rule->limit_count, rules->memory_bytes,
		                                       .evict = rule->evict };
	const int error = problem ? 0 : ps_keyed_limiter_new(&options, &run->keyed_limiter);
	g_free(limits);
	if (problem || error) {
		print_error("cannot try %s as a %s: %s", rule->public.name,
		            ps_algorithm_names[algorithm - PENSTOCK_TOKEN_BUCKET],
		            problem ? problem : "it needs more `memory`");
		return EXIT_BAD_INPUT;
	}
	run->burst.period_ns = rule->limits->period_ns;
	run->burst.keys = g_hash_table_new_full(g_int64_hash, g_int64_equal, free_history, NULL);
	return EXIT_OK;
}

static const struct rule *choose_rule(const struct penstock_rules *rules, const char *name)
{
	g_autoptr(GString) names = g_string_new(NULL);
	const struct rule *chosen = NULL;
	size_t fitting = 0;
	for (const struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++) {
		if (!rule->limit_count || !rule->limits->algorithm || rule->limits->algorithm == PENSTOCK_TOTAL ||
		    rule->own_limit)
			continue;
		g_string_append_printf(names, "%s%s", names->len ? ", " : "", rule->public.name);
		if (!name || strcmp(name, rule->public.name) == 0) {
			chosen = rule;
			fitting++;
		}
	}
	if (fitting != 1)
		usage_error(
		        "replay",
		        "--compare needs the name of a rule that has a rate, and no `limit_from` or `billing_date`: %s",
		        names->len ? names->str : "this file has none");
	return fitting == 1 ? chosen : NULL;
}

int comparison_new(const struct penstock_rules *rules, const char *name, struct timeline *timeline,
                   struct comparison **comparison)
{
	const struct rule *rule = choose_rule(rules, name);
	if (!rule)
		return EXIT_BAD_INPUT;
	struct comparison *made = *comparison = g_new0(struct comparison, 1);
	made->rule = rule;
	made->timeline = timeline;
	int status = EXIT_OK;
	for (unsigned index = 0; index < ALGORITHM_COUNT && status == EXIT_OK; index++)
		status = start_run(rules, rule, PENSTOCK_TOKEN_BUCKET + index, &made->runs[index]);
	return status;
}

void comparison_free(struct comparison *comparison)
{
	if (!comparison)
		return;
	for (struct algorithm_run *run = comparison->runs; run < comparison->runs + ALGORITHM_COUNT; run++) {
		ps_keyed_limiter_free(run->keyed_limiter);
		g_clear_pointer(&run->burst.keys, g_hash_table_destroy);
	}
	g_free(comparison);
}

static void try_request(struct comparison *comparison, int64_t time_ns, const struct penstock_outcome *outcome)
{
	static const struct key_secret same_in_every_run;
	struct charge charge = {
		.key = ps_key_hash(&same_in_every_run, outcome->key.bytes, outcome->key.length),
		.limit_index = (uint32_t)(outcome->limit - comparison->rule->limits),
		.cost = outcome->cost,
	};
	for (size_t index = 0; index < ALGORITHM_COUNT; index++) {
		struct algorithm_run *run = &comparison->runs[index];
		charge.keyed_limiter = run->keyed_limiter;
		const bool allowed = ps_keyed_limiter_decide(&charge, 1, moment_of(time_ns, time_ns), true);
		const int64_t wait_ns = charge.decision.wait_ns;
		run->counts.requests++;
		verdict_counts_add(&run->counts, charge.decision.verdict, wait_ns);
		timeline_count(comparison->timeline, index, time_ns, allowed, wait_ns);
		if (!allowed)
			continue;
		run->total_wait_ns += (double)wait_ns;
		if (!charge.limit_index)
			burst_meter_add(&run->burst, charge.key.low, charge.cost, time_ns, time_ns + wait_ns);
	}
}

void comparison_add(struct comparison *comparison, int64_t time_ns, const struct penstock_answer *answer)
{
	for (size_t index = 0; index < answer->outcome_count; index++)
		if (answer->outcomes[index].rule == &comparison->rule->public && answer->outcomes[index].cost)
			try_request(comparison, time_ns, &answer->outcomes[index]);
}

void comparison_print(FILE *out, const struct comparison *comparison)
{
	const struct penstock_rule *rule = &comparison->rule->public;
	fprintf(out, "\n%s on its own, under each algorithm:\n%-14s %10s %10s %12s %10s %10s %13s %10s\n", rule->name,
	        "algorithm", "allowed", "refused", "worst burst", "delayed", "mean wait", "longest wait", "memory");
	for (size_t index = 0; index < ALGORITHM_COUNT; index++) {
		const struct algorithm_run *run = &comparison->runs[index];
		const struct verdict_counts *counts = &run->counts;
		const uint64_t allowed = counts->verdicts[PENSTOCK_ALLOW];
		const int64_t mean_wait_ns =
		        counts->delayed ? (int64_t)(run->total_wait_ns / (double)counts->delayed) : 0;
		fprintf(out, "%-14s %10" PRIu64 " %10" PRIu64 " %12s %10" PRIu64 " %10s %13s %7zuKiB\n",
		        ps_algorithm_names[index], allowed, counts->requests - allowed,
		        amount_text(rule, run->burst.worst).text, counts->delayed, wait_text(mean_wait_ns).text,
		        wait_text(counts->longest_wait_ns).text,
		        ps_keyed_limiter_usage(run->keyed_limiter).bytes / 1024);
	}
	fprintf(out,
	        "The worst burst is the most that one key sent ahead in any span of one period. The rate is %s a "
	        "period.\n",
	        amount_text(rule, comparison->rule->limits->count).text);
}
