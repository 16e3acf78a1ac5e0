#include "node/history.h"

struct rule_series {
	struct link link;
	struct rate_series series;
	char name[];
};

static void add_sample(struct rate_series *series, uint64_t sample, struct counter_totals sum, uint64_t elapsed_ns)
{
	const uint64_t totals[HISTORY_COLUMNS] = { sum.verdicts[PENSTOCK_ALLOW] - sum.waits.count, sum.waits.count,
		                                   sum.verdicts[PENSTOCK_DENY] + sum.verdicts[PENSTOCK_NEVER] +
		                                           sum.verdicts[PENSTOCK_UNAVAILABLE] };
	for (size_t column = 0; column < HISTORY_COLUMNS; column++) {
		const uint64_t count = excess(totals[column], series->totals[column]);
		series->rates[column][sample % HISTORY_SECONDS] =
		        (uint32_t)((double)count * PENSTOCK_SECOND / (double)elapsed_ns + 0.5);
		series->totals[column] = totals[column];
		if (count)
			series->busy_sample = sample;
	}
}

/* Takes the rule's series out of the list, or makes one. It is the list's first unless a reload has changed the rules.
 * Returns: NULL if memory ran out. */
static struct rule_series *take_series(struct link *list, const char *name)
{
	LIST_FOR_EACH (struct rule_series, rule, list, link) {
		if (!strcmp(rule->name, name)) {
			link_remove(&rule->link);
			return rule;
		}
	}
	struct rule_series *made = calloc(1, sizeof(*made) + strlen(name) + 1);
	if (made)
		memcpy(made->name, name, strlen(name) + 1);
	return made;
}

static void free_series(struct link *list)
{
	for (struct rule_series *rule; (rule = LIST_POP(struct rule_series, list, link));)
		free(rule);
}

static void on_timer(uv_timer_t *timer)
{
	struct rate_history *history = CONTAINER_OF(timer, struct rate_history, timer);
	const struct penstock_engine *engine = history->node->engine;
	const struct penstock_rules *rules = ps_engine_rules(engine);
	const uint64_t elapsed_ns = uv_hrtime() - history->sampled_ns;
	history->sampled_ns += elapsed_ns;
	add_sample(&history->total, ++history->samples, ps_engine_totals(engine), elapsed_ns);
	struct link previous;
	list_init(&previous);
	list_splice(&previous, &history->rules);
	for (size_t i = 0; i < penstock_rules_count(rules); i++) {
		const struct penstock_rule *rule = penstock_rules_at(rules, i);
		struct rule_series *kept = take_series(&previous, rule->name);
		if (!kept)
			continue;
		add_sample(&kept->series, history->samples, ps_engine_rule_totals(engine, rule), elapsed_ns);
		list_append(&history->rules, &kept->link);
	}
	free_series(&previous);
}

void ps_history_open(struct rate_history *history, const struct node *node)
{
	*history = (struct rate_history){ .node = node, .sampled_ns = uv_hrtime() };
	list_init(&history->rules);
	uv_timer_init(&node->generations.loop->uv, &history->timer);
	uv_timer_start(&history->timer, on_timer, 1000, 1000);
}

void ps_history_close(struct rate_history *history)
{
	handle_close(&history->timer);
	free_series(&history->rules);
}

static void write_series(struct json_writer *json, const char *name, const struct rate_series *series, uint64_t latest)
{
	static const char *const names[HISTORY_COLUMNS] = { "allowed", "waiting", "refused" };
	json_write_open(json, name, '{');
	for (size_t column = 0; column < HISTORY_COLUMNS; column++) {
		json_write_open(json, names[column], '[');
		for (uint64_t sample = excess(latest, HISTORY_SECONDS) + 1; sample <= latest; sample++)
			json_write_unsigned(json, NULL, series->rates[column][sample % HISTORY_SECONDS]);
		json_write_close(json, ']');
	}
	json_write_close(json, '}');
}

void ps_history_write(const struct rate_history *history, struct json_writer *json)
{
	json_write_unsigned(json, "seconds", HISTORY_SECONDS);
	write_series(json, "total", &history->total, history->samples);
	json_write_open(json, "rules", '{');
	LIST_FOR_EACH (struct rule_series, rule, &history->rules, link)
		if (rule->series.busy_sample && rule->series.busy_sample + HISTORY_SECONDS > history->samples)
			write_series(json, rule->name, &rule->series, history->samples); /* a name needs no escaping */
	json_write_close(json, '}');
}
