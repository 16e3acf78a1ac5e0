/* Prometheus's text format. Every label's value comes from the rule file or from a fixed list, except for the few keys
 * whose stock is watched. */
#include <inttypes.h>

#include "http/upstream/stats.h"
#include "penstock/version.h"
#include "rules/config/line_control.h"
#include "rules/config/room.h"
#include "server/admin/admin_call.h"

static void begin_family(struct buffer *out, const char *name, const char *type, const char *help)
{
	ps_buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void put_value(struct buffer *out, const char *name, const char *type, const char *help, double value)
{
	begin_family(out, name, type, help);
	ps_buffer_printf(out, "%s %.15g\n", name, value);
}

/* Neither a rule's name nor an upstream's URL can hold anything that a label would have to escape. */
static void put_histogram(struct buffer *out, const char *name, const char *label, const char *value,
                          const struct histogram_sum *sum)
{
	uint64_t count = 0;
	for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++)
		ps_buffer_printf(out, "%s_bucket{%s=\"%s\",le=\"%g\"} %" PRIu64 "\n", name, label, value,
		                 (double)ps_histogram_bounds_ns[i] / PENSTOCK_SECOND, count += sum->counts[i]);
	ps_buffer_printf(out, "%s_bucket{%s=\"%s\",le=\"+Inf\"} %" PRIu64 "\n", name, label, value, sum->count);
	ps_buffer_printf(out, "%s_sum{%s=\"%s\"} %.6f\n", name, label, value, (double)sum->sum_us / 1e6);
	ps_buffer_printf(out, "%s_count{%s=\"%s\"} %" PRIu64 "\n", name, label, value, sum->count);
}

/* ---- Rules ---- */

static bool can_delay(const struct rule_report *report)
{
	return report->status.has_gate || rule_can_delay(report->rule) || report->decisions.waits.count;
}

static void put_of_rule(struct buffer *out, const char *name, const struct rule_report *report, bool applies,
                        uint64_t value)
{
	if (applies)
		ps_buffer_printf(out, "%s{rule=\"%s\"} %" PRIu64 "\n", name, report->rule->public.name, value);
}

static void put_decisions(struct buffer *out, const char *name, const struct rule_report *report)
{
	const struct penstock_rule *rule = &report->rule->public;
	for (enum penstock_verdict verdict = 0; verdict < VERDICT_COUNT; verdict++)
		ps_buffer_printf(out, "%s{rule=\"%s\",mode=\"%s\",verdict=\"%s\"} %" PRIu64 "\n", name, rule->name,
		                 rule->shadow ? "shadow" : "enforce", penstock_verdict_name(verdict),
		                 report->decisions.verdicts[verdict]);
}

static void put_waits(struct buffer *out, const char *name, const struct rule_report *report)
{
	if (can_delay(report))
		put_histogram(out, name, "rule", report->rule->public.name, &report->decisions.waits);
}

static void put_queue(struct buffer *out, const char *name, const struct rule_report *report)
{
	put_of_rule(out, name, report, can_delay(report), report->queued);
}

static void put_keys(struct buffer *out, const char *name, const struct rule_report *report)
{
	put_of_rule(out, name, report, report->memory.has_keys, report->memory.all_keys);
}

static void put_memory(struct buffer *out, const char *name, const struct rule_report *report)
{
	put_of_rule(out, name, report, report->memory.has_keys, report->memory.all_bytes);
}

static void put_in_flight(struct buffer *out, const char *name, const struct rule_report *report)
{
	put_of_rule(out, name, report, report->status.has_gate, report->status.gate.in_flight);
}

static void put_permits(struct buffer *out, const char *name, const struct rule_report *report)
{
	put_of_rule(out, name, report, report->status.has_gate, report->permit_limit);
}

static void put_visitors(struct buffer *out, const char *name, const struct rule_report *report)
{
	put_of_rule(out, name, report, report->rule->room, report->visitors);
}

static void put_passes(struct buffer *out, const char *name, const struct rule_report *report)
{
	put_of_rule(out, name, report, report->rule->room && report->rule->room->pass_ns, report->passes);
}

static void put_room_state(struct buffer *out, const char *name, const struct rule_report *report)
{
	for (enum line_state state = 0; report->rule->room && ps_line_state_names[state]; state++)
		ps_buffer_printf(out, "%s{rule=\"%s\",state=\"%s\"} %d\n", name, report->rule->public.name,
		                 ps_line_state_names[state], state == ps_room_control(report->rule).state);
}

static void put_standing(struct buffer *out, const char *name, const struct rule_report *report)
{
	put_of_rule(out, name, report, report->rule->standing, report->standing);
}

static void put_breaker(struct buffer *out, const char *name, const struct rule_report *report)
{
	for (enum penstock_breaker_state state = 0; report->status.has_breaker && state <= PENSTOCK_FORCED_CLOSED;
	     state++)
		ps_buffer_printf(out, "%s{rule=\"%s\",state=\"%s\"} %d\n", name, report->rule->public.name,
		                 penstock_breaker_state_name(state), state == report->status.breaker.state);
}

static const struct metric_family {
	const char *name, *type, *help;
	void (*put)(struct buffer *out, const char *name, const struct rule_report *report);
} rule_families[] = {
	{ "penstock_decisions_total", "counter", "Requests that the rule let through or refused.", put_decisions },
	{ "penstock_wait_seconds", "histogram", "Waits that the rule gave.", put_waits },
	{ "penstock_queued_requests", "gauge", "Requests that wait for their turn or for a permit.", put_queue },
	{ "penstock_keys", "gauge", "Keys in memory, with expired ones that await reuse.", put_keys },
	{ "penstock_key_memory_bytes", "gauge", "Memory that holds the rule's keys.", put_memory },
	{ "penstock_in_flight_requests", "gauge", "Requests that hold a permit.", put_in_flight },
	{ "penstock_concurrency_limit", "gauge", "Permits for each key.", put_permits },
	{ "penstock_breaker_state", "gauge", "1 for the state that the breaker is in.", put_breaker },
	{ "penstock_room_visitors", "gauge", "Visitors in the waiting room.", put_visitors },
	{ "penstock_room_passes", "gauge", "Visitors who are in, across the fleet.", put_passes },
	{ "penstock_room_state", "gauge", "1 for the state that an operator has given the room.", put_room_state },
	{ "penstock_standing_overrides", "gauge", "Keys that have a limit of their own with no end.", put_standing },
	{ 0 },
};

static void put_rules(struct buffer *out, const struct node *node)
{
	const struct counter_totals requests = ps_engine_totals(node->engine);
	begin_family(out, "penstock_requests_total", "counter", "Requests decided, by the verdict of all their rules.");
	for (enum penstock_verdict verdict = 0; verdict < VERDICT_COUNT; verdict++)
		ps_buffer_printf(out, "penstock_requests_total{verdict=\"%s\"} %" PRIu64 "\n",
		                 penstock_verdict_name(verdict), requests.verdicts[verdict]);

	const size_t count = penstock_rules_count(node_rules(node));
	struct rule_report *reports = calloc(count + 1, sizeof(*reports));
	if (!reports) {
		out->failed = true;
		return;
	}
	for (size_t i = 0; i < count; i++)
		reports[i] = ps_node_rule_report(node, penstock_rules_at(node_rules(node), i));
	for (const struct metric_family *family = rule_families; family->name; family++) {
		begin_family(out, family->name, family->type, family->help);
		for (size_t i = 0; i < count; i++)
			family->put(out, family->name, &reports[i]);
	}
	put_value(out, "penstock_memory_limit_bytes", "gauge", "The `memory` setting.",
	          (double)node_rules(node)->memory_bytes);
	free(reports);
}

/* ---- The rest of the server ---- */

static void put_upstreams(struct buffer *out)
{
	static const char *const results[UPSTREAM_RESULTS] = { "answered", "server_error", "broken", "timed_out",
		                                               "unreachable" };
	begin_family(out, "penstock_upstream_up", "gauge", "0 if the latest call got no answer.");
	for (const struct upstream_stats *upstream = upstream_stats_first(); upstream; upstream = upstream->next)
		ps_buffer_printf(out, "penstock_upstream_up{upstream=\"%s\"} %d\n", upstream->url, !upstream->is_down);
	begin_family(out, "penstock_upstream_calls_total", "counter", "Calls to the upstream, retries included.");
	for (const struct upstream_stats *upstream = upstream_stats_first(); upstream; upstream = upstream->next)
		for (size_t i = 0; i < UPSTREAM_RESULTS; i++)
			ps_buffer_printf(out,
			                 "penstock_upstream_calls_total{upstream=\"%s\",result=\"%s\"} %" PRIu64 "\n",
			                 upstream->url, results[i], (uint64_t)upstream->results[i]);
	begin_family(out, "penstock_upstream_latency_seconds", "histogram",
	             "From the start of a call to the head of its answer.");
	for (const struct upstream_stats *upstream = upstream_stats_first(); upstream; upstream = upstream->next) {
		struct histogram_sum latency = { 0 };
		ps_histogram_add_up(&latency, &upstream->latency);
		put_histogram(out, "penstock_upstream_latency_seconds", "upstream", upstream->url, &latency);
	}
}

static void put_redis(struct buffer *out, struct penstock_redis_stats stats)
{
	put_value(out, "penstock_redis_up", "gauge", "1 if the latest news of Redis was good.", stats.healthy);
	begin_family(out, "penstock_redis_decides_with", "gauge", "1 for what decides on at least one primary.");
	ps_buffer_printf(out,
	                 "penstock_redis_decides_with{code=\"module\"} %d\n"
	                 "penstock_redis_decides_with{code=\"script\"} %d\n",
	                 stats.by_module, stats.by_script);
	put_value(out, "penstock_redis_nodes", "gauge", "Nodes that share this Redis.", stats.nodes);
	put_value(out, "penstock_redis_owed_charges", "gauge", "Charges, refunds and resets that wait for Redis.",
	          (double)stats.owed);
	put_value(out, "penstock_redis_dropped_charges_total", "counter", "Those given up for lack of room.",
	          (double)stats.dropped);
	begin_family(out, "penstock_redis_decisions_total", "counter",
	             "Requests under shared rules, by what decided them.");
	ps_buffer_printf(out,
	                 "penstock_redis_decisions_total{by=\"redis\"} %" PRIu64 "\n"
	                 "penstock_redis_decisions_total{by=\"known_exhausted\"} %" PRIu64 "\n"
	                 "penstock_redis_decisions_total{by=\"on_store_failure\"} %" PRIu64 "\n",
	                 stats.decided, stats.refused_locally, stats.failed);
	begin_family(out, "penstock_redis_latency_seconds", "summary", "Round trips of the calls for rules.");
	ps_buffer_printf(out,
	                 "penstock_redis_latency_seconds_sum %.6f\npenstock_redis_latency_seconds_count %" PRIu64 "\n",
	                 (double)stats.call_duration_ns / PENSTOCK_SECOND, stats.answered_calls);
}

static void put_losses(struct buffer *out, struct penstock_redis_stats stats)
{
	put_value(out, "penstock_redis_losses_total", "counter", "Times that Redis may have lost data.",
	          (double)stats.losses);
	put_value(out, "penstock_redis_recovering", "gauge", "1 while the nodes restore hard caps after a loss.",
	          stats.recovering);
	put_value(out, "penstock_redis_restored_keys_total", "counter",
	          "Keys that this node has put back after a loss.", (double)stats.restored);
	put_value(out, "penstock_redis_copies", "gauge", "Keys of hard caps that this node could put back.",
	          (double)stats.copies);
}

/* A key as it is shown has no control characters, so only these two need escaping. */
static void put_label_value(struct buffer *out, const char *text)
{
	for (; *text; text++)
		ps_buffer_printf(out, "%s%c", *text == '"' || *text == '\\' ? "\\" : "", *text);
}

static void put_stock(struct buffer *out, const struct stock_watch *watch)
{
	begin_family(out, "penstock_stock", "gauge", "What is left of a total.");
	FOR_EACH_STOCK_ITEM (item, watch) {
		char amount[PENSTOCK_AMOUNT_SIZE];
		if (!item->is_listed || !item->is_known || item->remaining.units == PENSTOCK_UNLIMITED)
			continue;
		ps_buffer_printf(out, "penstock_stock{rule=\"%s\",key=\"", item->rule);
		put_label_value(out, item->key);
		ps_buffer_printf(out, "\"} %s\n", penstock_amount_format(item->remaining, amount));
	}
}

static void put_state_file(struct buffer *out, const struct snapshotter *snapshotter)
{
	put_value(out, "penstock_state_saved_timestamp_seconds", "gauge", "When the state file last had every charge.",
	          (double)snapshotter->saved_ns / PENSTOCK_SECOND);
	put_value(out, "penstock_state_save_duration_seconds", "gauge", "How long the latest save took.",
	          (double)snapshotter->duration_ns / PENSTOCK_SECOND);
	put_value(out, "penstock_state_file_bytes", "gauge", "The size of the state file.", (double)snapshotter->size);
	put_value(out, "penstock_state_save_failures_total", "counter", "Saves that failed.",
	          (double)snapshotter->failures);
}

static void put_reloads(struct buffer *out, const struct node *node)
{
	begin_family(out, "penstock_info", "gauge", "The versions of the program and of the rule file.");
	ps_buffer_printf(out, "penstock_info{version=\"%s\",rules_version=\"%s\"} 1\n", PENSTOCK_VERSION,
	                 node->config->version);
	begin_family(out, "penstock_reloads_total", "counter", "Attempts to reload the rule file.");
	ps_buffer_printf(out,
	                 "penstock_reloads_total{result=\"done\"} %" PRIu64
	                 "\npenstock_reloads_total{result=\"refused\"} %" PRIu64 "\n",
	                 node->reloads, node->refused_reloads);
	put_value(out, "penstock_last_reload_successful", "gauge", "0 if the latest reload was refused.",
	          !*node->reload_error.message);
	size_t in_force = 0;
	FOR_EACH_OVERRIDE (override, &node->overrides)
		in_force += override->is_in_force && !override_controls_room(&override->spec);
	put_value(out, "penstock_overrides", "gauge", "Operators' overrides that are in force.", (double)in_force);
}

static void put_process(struct buffer *out, int64_t started_ns)
{
	size_t resident = 0;
	uv_resident_set_memory(&resident);
	put_value(out, "process_resident_memory_bytes", "gauge", "Resident memory.", (double)resident);
	put_value(out, "process_cpu_seconds_total", "counter", "User and system CPU time.",
	          (double)system_clock_ns(CLOCK_PROCESS_CPUTIME_ID) / PENSTOCK_SECOND);
	put_value(out, "process_start_time_seconds", "gauge", "When the server started, in Unix time.",
	          (double)started_ns / PENSTOCK_SECOND);
}

void answer_metrics(struct admin_call *call)
{
	const struct node *node = call->node;
	struct buffer *out = &call->reply;
	put_rules(out, node);
	put_stock(out, &node->stock);
	put_upstreams(out);
	if (node->redis) {
		put_redis(out, penstock_redis_stats(node->redis));
		put_losses(out, penstock_redis_stats(node->redis));
	}
	if (*node->snapshotter.path)
		put_state_file(out, &node->snapshotter);
	put_reloads(out, node);
	put_process(out, node->sync.started_ns);
	admin_send_reply(call, 200, "text/plain; version=0.0.4; charset=utf-8");
}
