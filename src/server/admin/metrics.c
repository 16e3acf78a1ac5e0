/* Prometheus's text format. Every label's value comes from the rule file or from a fixed list, never from a request. */
#include <glib.h>
#include <inttypes.h>

#include "http/upstream/stats.h"
#include "penstock/room.h"
#include "rules/engine/internal.h"
#include "server/admin/admin_call.h"
#include "util/clock.h"

static void begin_family(GString *out, const char *name, const char *type, const char *help)
{
	g_string_append_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void put_value(GString *out, const char *name, const char *type, const char *help, double value)
{
	begin_family(out, name, type, help);
	g_string_append_printf(out, "%s %.15g\n", name, value);
}

/* Neither a rule's name nor an upstream's URL can hold anything that a label would have to escape. */
static void put_histogram(GString *out, const char *name, const char *label, const char *value,
                          const struct histogram_sum *sum)
{
	uint64_t count = 0;
	for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++)
		g_string_append_printf(out, "%s_bucket{%s=\"%s\",le=\"%g\"} %" PRIu64 "\n", name, label, value,
		                       (double)ps_histogram_bounds_ns[i] / PENSTOCK_SECOND, count += sum->counts[i]);
	g_string_append_printf(out, "%s_bucket{%s=\"%s\",le=\"+Inf\"} %" PRIu64 "\n", name, label, value, sum->count);
	g_string_append_printf(out, "%s_sum{%s=\"%s\"} %.6f\n", name, label, value, (double)sum->sum_us / 1e6);
	g_string_append_printf(out, "%s_count{%s=\"%s\"} %" PRIu64 "\n", name, label, value, sum->count);
}

/* ---- Rules ---- */

/* One reading of a rule, so that its metrics agree with each other. */
struct rule_reading {
	const struct rule *rule;
	struct counter_totals counters;
	struct penstock_rule_status status;
	bool has_keyed_limiter;
	struct keyed_limiter_usage usage;
	size_t held, visitors;
};

static struct rule_reading read_rule(struct penstock_engine *engine, const struct rule *rule)
{
	const struct rule_state *state = &engine->states[rule->public.index];
	struct rule_reading reading = { rule,
		                        ps_counters_sum(state->counters),
		                        penstock_rule_status(engine, &rule->public),
		                        state->keyed_limiter,
		                        .held = state->counters->held,
		                        .visitors = penstock_room_waiting(engine, &rule->public) };
	if (state->keyed_limiter)
		reading.usage = ps_keyed_limiter_usage(state->keyed_limiter);
	for (enum limiter_kind kind = LIMITER_KEY_OVERRIDES; kind < LIMITER_LOCKOUTS; kind++) {
		const struct keyed_limiter_usage more =
		        state->limiters[kind] ? ps_keyed_limiter_usage(state->limiters[kind]->keyed_limiter)
		                              : (struct keyed_limiter_usage){ 0 };
		reading.usage.keys += more.keys;
		reading.usage.bytes += more.bytes;
	}
	if (state->guard.lockouts)
		reading.usage.bytes += ps_keyed_limiter_usage(state->guard.lockouts).bytes;
	return reading;
}

static bool can_delay(const struct rule_reading *reading)
{
	return reading->status.has_gate || rule_can_delay(reading->rule) || reading->counters.waits.count;
}

static void put_of_rule(GString *out, const char *name, const struct rule_reading *reading, bool applies,
                        uint64_t value)
{
	if (applies)
		g_string_append_printf(out, "%s{rule=\"%s\"} %" PRIu64 "\n", name, reading->rule->public.name, value);
}

static void put_decisions(GString *out, const char *name, const struct rule_reading *reading)
{
	const struct penstock_rule *rule = &reading->rule->public;
	for (enum penstock_verdict verdict = 0; verdict < VERDICT_COUNT; verdict++)
		g_string_append_printf(out, "%s{rule=\"%s\",mode=\"%s\",verdict=\"%s\"} %" PRIu64 "\n", name,
		                       rule->name, rule->shadow ? "shadow" : "enforce", penstock_verdict_name(verdict),
		                       reading->counters.verdicts[verdict]);
}

static void put_waits(GString *out, const char *name, const struct rule_reading *reading)
{
	if (can_delay(reading))
		put_histogram(out, name, "rule", reading->rule->public.name, &reading->counters.waits);
}

static void put_queue(GString *out, const char *name, const struct rule_reading *reading)
{
	put_of_rule(out, name, reading, can_delay(reading), reading->held + reading->status.gate.waiting);
}

static void put_keys(GString *out, const char *name, const struct rule_reading *reading)
{
	put_of_rule(out, name, reading, reading->has_keyed_limiter, reading->usage.keys);
}

static void put_memory(GString *out, const char *name, const struct rule_reading *reading)
{
	put_of_rule(out, name, reading, reading->has_keyed_limiter, reading->usage.bytes);
}

static void put_in_flight(GString *out, const char *name, const struct rule_reading *reading)
{
	put_of_rule(out, name, reading, reading->status.has_gate, reading->status.gate.in_flight);
}

static void put_permits(GString *out, const char *name, const struct rule_reading *reading)
{
	if (reading->status.has_gate)
		put_of_rule(out, name, reading, true, permit_limit(reading->rule, &reading->status));
}

static void put_visitors(GString *out, const char *name, const struct rule_reading *reading)
{
	put_of_rule(out, name, reading, reading->rule->room, reading->visitors);
}

static void put_breaker(GString *out, const char *name, const struct rule_reading *reading)
{
	for (enum penstock_breaker_state state = 0; reading->status.has_breaker && state <= PENSTOCK_FORCED_CLOSED;
	     state++)
		g_string_append_printf(out, "%s{rule=\"%s\",state=\"%s\"} %d\n", name, reading->rule->public.name,
		                       penstock_breaker_state_name(state), state == reading->status.breaker.state);
}

static const struct metric_family {
	const char *name, *type, *help;
	void (*put)(GString *out, const char *name, const struct rule_reading *reading);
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
	{ 0 },
};

static void put_rules(GString *out, struct penstock_engine *engine)
{
	const struct counter_totals requests = ps_counters_sum(&engine->common->counters);
	begin_family(out, "penstock_requests_total", "counter", "Requests decided, by the verdict of all their rules.");
	for (enum penstock_verdict verdict = 0; verdict < VERDICT_COUNT; verdict++)
		g_string_append_printf(out, "penstock_requests_total{verdict=\"%s\"} %" PRIu64 "\n",
		                       penstock_verdict_name(verdict), requests.verdicts[verdict]);

	const size_t count = engine->rules->count;
	g_autofree struct rule_reading *readings = g_new(struct rule_reading, count);
	for (size_t i = 0; i < count; i++)
		readings[i] = read_rule(engine, &engine->rules->rules[i]);
	for (const struct metric_family *family = rule_families; family->name; family++) {
		begin_family(out, family->name, family->type, family->help);
		for (size_t i = 0; i < count; i++)
			family->put(out, family->name, &readings[i]);
	}
	put_value(out, "penstock_memory_limit_bytes", "gauge", "The `memory` setting.",
	          (double)engine->rules->memory_bytes);
}

/* ---- The rest of the server ---- */

static void put_upstreams(GString *out)
{
	static const char *const results[UPSTREAM_RESULTS] = { "answered", "server_error", "broken", "timed_out",
		                                               "unreachable" };
	begin_family(out, "penstock_upstream_up", "gauge", "0 if the latest call got no answer.");
	for (const struct upstream_stats *meter = upstream_stats_first(); meter; meter = meter->next)
		g_string_append_printf(out, "penstock_upstream_up{upstream=\"%s\"} %d\n", meter->url, !meter->is_down);
	begin_family(out, "penstock_upstream_calls_total", "counter", "Calls to the upstream, retries included.");
	for (const struct upstream_stats *meter = upstream_stats_first(); meter; meter = meter->next)
		for (size_t i = 0; i < UPSTREAM_RESULTS; i++)
			g_string_append_printf(
			        out, "penstock_upstream_calls_total{upstream=\"%s\",result=\"%s\"} %" PRIu64 "\n",
			        meter->url, results[i], (uint64_t)meter->results[i]);
	begin_family(out, "penstock_upstream_latency_seconds", "histogram",
	             "From the start of a call to the head of its answer.");
	for (const struct upstream_stats *meter = upstream_stats_first(); meter; meter = meter->next) {
		struct histogram_sum latency = { 0 };
		ps_histogram_add_up(&latency, &meter->latency);
		put_histogram(out, "penstock_upstream_latency_seconds", "upstream", meter->url, &latency);
	}
}

static void put_redis(GString *out, struct penstock_redis *redis)
{
	const struct penstock_redis_stats stats = penstock_redis_stats(redis);
	put_value(out, "penstock_redis_up", "gauge", "1 if the latest news of Redis was good.", stats.healthy);
	begin_family(out, "penstock_redis_decides_with", "gauge", "1 for what decides on at least one primary.");
	g_string_append_printf(out,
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
	g_string_append_printf(out,
	                       "penstock_redis_decisions_total{by=\"redis\"} %" PRIu64 "\n"
	                       "penstock_redis_decisions_total{by=\"known_exhausted\"} %" PRIu64 "\n"
	                       "penstock_redis_decisions_total{by=\"on_store_failure\"} %" PRIu64 "\n",
	                       stats.decided, stats.refused_locally, stats.failed);
	begin_family(out, "penstock_redis_latency_seconds", "summary", "Round trips of the calls for rules.");
	g_string_append_printf(
	        out, "penstock_redis_latency_seconds_sum %.6f\npenstock_redis_latency_seconds_count %" PRIu64 "\n",
	        (double)stats.call_duration_ns / PENSTOCK_SECOND, stats.answered_calls);
}

static void put_state_file(GString *out, const struct snapshotter *snapshotter)
{
	put_value(out, "penstock_state_saved_timestamp_seconds", "gauge", "When the state file last had every charge.",
	          (double)snapshotter->saved_ns / PENSTOCK_SECOND);
	put_value(out, "penstock_state_save_duration_seconds", "gauge", "How long the latest save took.",
	          (double)snapshotter->duration_ns / PENSTOCK_SECOND);
	put_value(out, "penstock_state_file_bytes", "gauge", "The size of the state file.", (double)snapshotter->size);
	put_value(out, "penstock_state_save_failures_total", "counter", "Saves that failed.",
	          (double)snapshotter->failures);
}

static void put_reloader(GString *out, const struct reloader *reloader)
{
	size_t overrides = 0;
	FOR_EACH_OVERRIDE (override, &reloader->overrides)
		overrides += override->is_in_force;
	begin_family(out, "penstock_info", "gauge", "The versions of the program and of the rule file.");
	g_string_append_printf(out, "penstock_info{version=\"%s\",rules_version=\"%s\"} 1\n", PENSTOCK_VERSION,
	                       reloader->config->version);
	begin_family(out, "penstock_reloads_total", "counter", "Attempts to reload the rule file.");
	g_string_append_printf(out,
	                       "penstock_reloads_total{result=\"done\"} %" PRIu64
	                       "\npenstock_reloads_total{result=\"refused\"} %" PRIu64 "\n",
	                       reloader->reloads, reloader->refused_reloads);
	put_value(out, "penstock_last_reload_successful", "gauge", "0 if the latest reload was refused.",
	          !*reloader->refusal.message);
	put_value(out, "penstock_overrides", "gauge", "Operators' overrides that are in force.", (double)overrides);
}

static void put_process(GString *out, int64_t started_ns)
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
	const struct reloader *reloader = call->admin->reloader;
	g_autoptr(GString) out = g_string_new("");
	put_rules(out, reloader->engine);
	put_upstreams(out);
	if (reloader->pool->redis)
		put_redis(out, reloader->pool->redis);
	if (reloader->snapshotter.path)
		put_state_file(out, &reloader->snapshotter);
	put_reloader(out, reloader);
	put_process(out, call->admin->sync->started_ns);
	admin_respond(call, 200);
	exchange_send(&call->exchange, TEXT("text/plain; version=0.0.4; charset=utf-8"),
	              (struct penstock_text){ out->str, out->len });
}
