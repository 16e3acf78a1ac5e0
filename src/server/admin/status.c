#include <glib.h>
#include <inttypes.h>

#include "http/upstream/stats.h"
#include "node/overrides/key_mask.h"
#include "penstock/protection.h"
#include "penstock/room.h"
#include "rules/config/algorithm_names.h"
#include "rules/config/room.h"
#include "rules/engine/internal.h"
#include "server/admin/admin_call.h"
#include "util/clock.h"

json_t *describe_amount(const struct penstock_rule *rule, uint64_t units)
{
	char text[PENSTOCK_AMOUNT_SIZE];
	return json_string(penstock_amount_format((struct penstock_amount){ units, rule->decimals }, text));
}

/* As the rule file would have it: 5/s, 7/3s, 1000/day. */
static json_t *describe_rate(const struct penstock_rule *rule, const struct penstock_limit *limit)
{
	static const struct period_unit {
		int64_t ns;
		const char *name;
	} units[] = { { 30 * PENSTOCK_DAY, "month" }, { 7 * PENSTOCK_DAY, "week" },
		      { PENSTOCK_DAY, "day" },        { PENSTOCK_HOUR, "h" },
		      { PENSTOCK_MINUTE, "min" },     { PENSTOCK_SECOND, "s" },
		      { PENSTOCK_MILLISECOND, "ms" }, { 1, "ns" } };
	const struct period_unit *unit = units;
	while (limit->period_ns % unit->ns)
		unit++;
	char count[PENSTOCK_AMOUNT_SIZE];
	penstock_amount_format((struct penstock_amount){ limit->count, rule->decimals }, count);
	return limit->period_ns == unit->ns
	               ? json_sprintf("%s/%s", count, unit->name)
	               : json_sprintf("%s/%" PRId64 "%s", count, limit->period_ns / unit->ns, unit->name);
}

json_t *describe_limit(const struct penstock_rule *rule, const struct penstock_limit *limit)
{
	const struct guard_settings *guard = rule_of(rule)->guard;
	if (!limit->algorithm && (!guard->has_gate || guard->gate.limit == PENSTOCK_AUTO))
		return json_string(guard->has_gate ? "auto" : "");
	return limit->algorithm && limit->count != PENSTOCK_UNLIMITED ? describe_rate(rule, limit)
	                                                              : describe_amount(rule, limit->count);
}

static const char *kind_of(const struct rule *rule)
{
	if (rule->has_rate)
		return ps_algorithm_names[rule->limits->algorithm - PENSTOCK_TOKEN_BUCKET];
	return rule->guard->has_gate ? "concurrency" : "breaker";
}

static json_t *describe_counts(struct verdict_counters *counters)
{
	const struct counter_totals sum = ps_counters_sum(counters);
	json_t *counts = json_pack("{s:I}", "waited", (json_int_t)sum.waits.count);
	for (enum penstock_verdict verdict = 0; verdict < VERDICT_COUNT; verdict++)
		json_object_set_new(counts, penstock_verdict_name(verdict),
		                    json_integer((json_int_t)sum.verdicts[verdict]));
	return counts;
}

static void add_guards(json_t *fields, struct penstock_engine *engine, const struct rule *rule)
{
	const struct penstock_rule_status status = penstock_rule_status(engine, &rule->public);
	const struct penstock_breaker_status *breaker = &status.breaker;
	const uint64_t queued = engine->states[rule->public.index].counters->held + status.gate.waiting;
	json_object_set_new(fields, "queued", json_integer((json_int_t)queued));
	if (status.has_gate)
		json_object_set_new(fields, "permits",
		                    json_pack("{s:I, s:I}", "limit", (json_int_t)permit_limit(rule, &status),
		                              "in_flight", (json_int_t)status.gate.in_flight));
	if (status.has_breaker)
		json_object_set_new(fields, "breaker",
		                    json_pack("{s:s, s:I, s:I, s:I, s:o}", "state",
		                              penstock_breaker_state_name(breaker->state), "calls",
		                              (json_int_t)breaker->calls, "failures", (json_int_t)breaker->failures,
		                              "slow_calls", (json_int_t)breaker->slow_calls, "retry_after",
		                              json_seconds(breaker->retry_after_ns)));
	if (rule->room)
		json_object_set_new(fields, "room",
		                    json_pack("{s:I, s:o}", "waiting",
		                              (json_int_t)penstock_room_waiting(engine, &rule->public), "opens_in",
		                              json_seconds(later(rule->room->opens_ns - system_unix_ns(), 0))));
}

static json_t *describe_rule(struct penstock_engine *engine, const struct rule *rule)
{
	const struct rule_state *state = &engine->states[rule->public.index];
	json_t *key = json_array();
	for (size_t i = 0; i < rule->public.key_count; i++)
		json_array_append_new(key, json_string(rule->public.key[i]));
	json_t *fields =
	        json_pack("{s:s, s:s, s:o, s:o, s:b, s:b, s:b, s:b, s:o}", "name", rule->public.name, "kind",
	                  kind_of(rule), "limit", describe_limit(&rule->public, rule_limit(rule)), "key", key, "tiered",
	                  rule->tiers != NULL, "shadow", rule->public.shadow, "shared",
	                  engine->shared && (rule->is_shared || (rule->guard && rule->guard->lease_ns)), "active",
	                  rule_is_active(rule, system_unix_ns()), "decisions", describe_counts(state->counters));
	if (rule_limit(rule)->capacity)
		json_object_set_new(fields, "capacity", describe_amount(&rule->public, rule_limit(rule)->capacity));
	if (state->keyed_limiter) {
		const struct keyed_limiter_usage usage = ps_keyed_limiter_usage(state->keyed_limiter);
		json_object_set_new(fields, "keys", json_integer((json_int_t)usage.keys));
		json_object_set_new(fields, "bytes", json_integer((json_int_t)usage.bytes));
	}
	add_guards(fields, engine, rule);
	return fields;
}

static json_t *optional_message(const struct penstock_error *error)
{
	g_autofree char *valid = g_utf8_make_valid(error->message, -1);
	return *valid ? json_string(valid) : NULL;
}

json_t *describe_override(const struct reloader *reloader, const struct override *override)
{
	const struct override_spec *spec = &override->spec;
	char key[SHOWN_KEY_SIZE];
	show_override_key(reloader->engine, spec, key);
	return json_pack("{s:s, s:s, s:s*, s:s*, s:s*, s:s*, s:f, s:f, s:b, s:o*}", "id", spec->id, "rule", spec->rule,
	                 "key", override_has_key(spec) ? key : NULL, "limit", spec->limit, "capacity", spec->capacity,
	                 "breaker", spec->breaker, "until", (double)spec->until_ms / 1000, "left",
	                 (double)(spec->until_ms - reloader_now_ms(reloader)) / 1000, "in_force", override->is_in_force,
	                 "problem", optional_message(&override->problem));
}

static json_t *list_overrides(const struct reloader *reloader)
{
	json_t *list = json_array();
	const int64_t now_ms = reloader_now_ms(reloader);
	FOR_EACH_OVERRIDE (override, &reloader->overrides)
		if (override_is_running(override, now_ms))
			json_array_append_new(list, describe_override(reloader, override));
	return list;
}

static json_t *list_upstreams(void)
{
	json_t *list = json_array();
	for (const struct upstream_stats *meter = upstream_stats_first(); meter; meter = meter->next) {
		struct histogram_sum latency = { 0 };
		ps_histogram_add_up(&latency, &meter->latency);
		const uint64_t failures = meter->results[UPSTREAM_SERVER_ERROR] + meter->results[UPSTREAM_BROKEN] +
		                          meter->results[UPSTREAM_TIMED_OUT] + meter->results[UPSTREAM_UNREACHABLE];
		json_array_append_new(list,
		                      json_pack("{s:s, s:b, s:I, s:I, s:f}", "url", meter->url, "up", !meter->is_down,
		                                "answers", (json_int_t)latency.count, "failures", (json_int_t)failures,
		                                "latency_sum", (double)latency.sum_us / 1e6));
	}
	return list;
}

static json_t *describe_redis(struct penstock_redis *redis)
{
	const struct penstock_redis_stats stats = penstock_redis_stats(redis);
	const char *decider = !stats.by_module ? "script" : stats.by_script ? "both" : "module";
	return json_pack("{s:b, s:s?, s:I, s:I, s:f}", "up", stats.healthy, "decides_with",
	                 stats.by_module || stats.by_script ? decider : NULL, "answers",
	                 (json_int_t)stats.answered_calls, "failures", (json_int_t)stats.failed, "latency_sum",
	                 (double)stats.call_duration_ns / PENSTOCK_SECOND);
}

static json_t *describe_state_file(const struct snapshotter *snapshotter)
{
	g_autofree char *path = g_utf8_make_valid(snapshotter->path, -1);
	return json_pack("{s:s, s:b, s:o}", "path", path, "failing", snapshotter->is_failing, "saved",
	                 json_seconds(snapshotter->saved_ns));
}

void answer_status(struct admin_call *call)
{
	const struct reloader *reloader = call->admin->reloader;
	struct penstock_engine *engine = reloader->engine;
	json_t *rules = json_array();
	for (size_t i = 0; i < engine->rules->count; i++)
		json_array_append_new(rules, describe_rule(engine, &engine->rules->rules[i]));
	admin_answer(call, json_pack("{s:o, s:o*, s:o, s:I, s:o, s:o, s:o, s:o*, s:o*}", "nodes",
	                             override_sync_list_nodes(call->admin->sync), "reload_error",
	                             optional_message(&reloader->refusal), "requests",
	                             describe_counts(&engine->common->counters), "memory",
	                             (json_int_t)engine->rules->memory_bytes, "rules", rules, "overrides",
	                             list_overrides(reloader), "upstreams", list_upstreams(), "redis",
	                             reloader->pool->redis ? describe_redis(reloader->pool->redis) : NULL, "state_file",
	                             reloader->snapshotter.path ? describe_state_file(&reloader->snapshotter) : NULL));
}

void answer_history(struct admin_call *call)
{
	admin_answer(call, history_describe(&call->admin->history));
}
