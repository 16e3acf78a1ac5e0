/* A plan as its rule files, and in words. */
#include <time.h>

#include "simulation/plan.h"
#include "simulation/world/servers.h"

static void write_time(FILE *out, const char *name, int64_t unix_ns)
{
	char text[32];
	strftime(text, sizeof text, "%FT%TZ", gmtime_r(&(time_t){ unix_ns / SECOND }, &(struct tm){ 0 }));
	fprintf(out, "%s: %s", name, text);
}

const char *plan_limit_text(const struct planned_rule *rule, int64_t count)
{
	static const char *const units[] = { [DAY] = "day", "week", "month" };
	static char text[64];
	if (rule->kind == CONCURRENCY)
		snprintf(text, sizeof text, "%ld", count);
	else if (rule->calendar)
		snprintf(text, sizeof text, "%ld/%s", count, units[rule->calendar]);
	else
		snprintf(text, sizeof text, "%ld/%ldms", count, rule->period_ns / MS);
	return text;
}

static void write_quota(FILE *out, const struct planned_rule *rule, struct quota quota)
{
	fprintf(out, "%s: %s", has_rate(rule) ? "rate" : "concurrency", plan_limit_text(rule, quota.count));
	if (is_bucket(rule))
		fprintf(out, ", capacity: %ld", quota.capacity);
}

static void write_features(FILE *out, unsigned number, unsigned config)
{
	const struct planned_rule *rule = &plan.rules[number];
	if (rule->overrides[config] == IN_THE_FILE) {
		fprintf(out, ", overrides: {%s: {", key_value(rule->key, 1));
		write_quota(out, rule, plan.second_keys[number].quotas[config]);
		fputs("}}", out);
	}
	if (rule->calendar)
		fprintf(out, ", timezone: %s", plan.zone);
	if (rule->warmup_ns)
		fprintf(out, ", warmup: %ldms, cold_factor: %d", rule->warmup_ns / MS, COLD_FACTOR);
	if (rule->ramp_over_ns) {
		fprintf(out, ", ramp: {from: %s, over: %ldms, ", plan_limit_text(rule, rule->ramp_from),
		        rule->ramp_over_ns / MS);
		write_time(out, "start", rule->ramp_start_ns);
		fputc('}', out);
	}
	if (rule->has_room) {
		fputs(", on_refuse: {waiting_room: {", out);
		if (rule->opens_ns)
			write_time(out, "opens_at", rule->opens_ns);
		fputs("}}", out);
	}
}

static void write_limit(FILE *out, unsigned number, unsigned config)
{
	static const char *const algorithms[] = { "token-bucket", "leaky-bucket", "sliding-window", "fixed-window" };
	static const char *const policies[] = { "share", "refuse", "allow" };
	const struct planned_rule *rule = &plan.rules[number];
	if (rule->is_total)
		fprintf(out, "total: %ld", rule->quotas[config].count);
	else
		write_quota(out, rule, rule->is_replaced[config] ? REPLACED_QUOTA : rule->quotas[config]);
	if (has_rate(rule) && !rule->is_total)
		fprintf(out, ", algorithm: %s", algorithms[rule->kind]);
	else if (!has_rate(rule) && !rule->is_local)
		fprintf(out, ", lease: %ldms", LEASE_NS / MS);
	if (rule->max_wait_ns)
		fprintf(out, ", max_wait: %ldms", rule->max_wait_ns / MS);
	if (rule->is_local)
		fputs(", scope: local", out);
	else
		fprintf(out, ", on_store_failure: %s", policies[rule->on_failure]);
	fprintf(out, "%s%s", rule->confirms ? ", confirm: replica" : "", rule->is_shadow ? ", mode: shadow" : "");
	write_features(out, number, config);
}

static void write_breaker(FILE *out, const struct planned_breaker *breaker)
{
	fprintf(out,
	        "breaker: {window_calls: %ld, min_calls: %ld, failure_ratio: %ld%%, probes: %ld, open_for: %ldms, "
	        "probe_timeout: %ldms}",
	        breaker->window_calls, breaker->min_calls, breaker->failure_percent, breaker->probes,
	        breaker->open_for_ns / MS, breaker->probe_timeout_ns / MS);
}

static void write_rule(FILE *out, unsigned number, unsigned config)
{
	static const char *const keys[] = { "", ", key: user", ", key: item" };
	const struct planned_rule *rule = &plan.rules[number];
	const char *prefix = rule->is_absent[config] ? "not-r" : "r";
	fprintf(out, "- {name: %s%u, match: {%s%u: covered}%s, ", prefix, number, prefix, number, keys[rule->key]);
	if (rule->kind == BREAKER)
		write_breaker(out, &rule->breaker);
	else
		write_limit(out, number, config);
	fputs("}\n", out);
	if (rule->is_replaced[config])
		fprintf(out, "  # an operator: %ld, capacity %ld\n", rule->quotas[config].count,
		        rule->quotas[config].capacity);
	if (rule->overrides[config] >= BY_OPERATOR)
		fprintf(out, "  # an operator, for key 1%s: %ld, capacity %ld\n",
		        rule->overrides[config] == BY_HASH ? " by its hash" : "",
		        plan.second_keys[number].quotas[config].count,
		        plan.second_keys[number].quotas[config].capacity);
}

void plan_write_rules(FILE *out, unsigned config)
{
	fprintf(out, "%smemory: %d\nrules:\n", servers_section(), plan.has_floods ? FLOODED_MEMORY_BYTES : 4 << 20);
	for (size_t index = 0; index < plan.rule_count; index++)
		write_rule(out, plan_rule_at(config, index), config);
}

static void describe_clock(FILE *out, const char *owner, unsigned number, const struct wall_clock *clock)
{
	fprintf(out, "%s %u's clock starts at %ld", owner, number, clock->start_ns);
	if (clock->step_back_ns)
		fprintf(out, ", and at %.6f steps back %.6f", (double)clock->step_at_ns / SECOND,
		        (double)clock->step_back_ns / SECOND);
	fputc('\n', out);
}

void plan_describe(FILE *out)
{
	static const char *const topologies[] = { "a primary and a replica", "a sentinel", "a cluster" };
	static const char *const kinds[] = { "slow",     "cut",      "replies cut", "reset",      "silence",
		                             "busy",     "failover", "wipe",        "reshard",    "shortage",
		                             "snapshot", "flush",    "swallowed",   "redirected", "departure" };
	fprintf(out, "%u nodes, %s, packets within %ld us\n", plan.node_count, topologies[fault_plan.topology],
	        fault_plan.latency_ns / US);
	describe_clock(out, "Redis", 0, &fault_plan.redis_clock);
	for (unsigned node = 0; node < plan.node_count; node++)
		describe_clock(out, "node", node, &plan.node_clocks[node]);
	for (const struct fault *fault = fault_plan.faults; fault < fault_plan.faults + fault_plan.fault_count; fault++)
		fprintf(out, "%.6f to %.6f: %s, nodes 0x%x, servers 0x%x\n", (double)fault->from_ns / SECOND,
		        (double)fault->until_ns / SECOND, kinds[fault->kind], fault->nodes & 15, fault->servers & 7);
	for (unsigned config = 0; config < CONFIGS; config++) {
		fprintf(out, "# config %u\n", config);
		plan_write_rules(out, config);
	}
}
