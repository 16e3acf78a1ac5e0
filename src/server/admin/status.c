/* The state of the node as JSON, for the dashboard and for `penstock admin`. */
#include <inttypes.h>

#include "http/upstream/stats.h"
#include "rules/config/algorithm_names.h"
#include "rules/config/guard.h"
#include "rules/config/line_control.h"
#include "rules/config/own_limit.h"
#include "rules/config/room.h"
#include "server/admin/admin_call.h"

void write_amount(struct json_writer *json, const char *name, const struct penstock_rule *rule, uint64_t units)
{
	char text[PENSTOCK_AMOUNT_SIZE];
	json_write_string(json, name, penstock_amount_format((struct penstock_amount){ units, rule->decimals }, text));
}

void write_rate(struct json_writer *json, struct penstock_amount count, int64_t period_ns)
{
	static const struct period_unit {
		int64_t ns;
		const char *name;
	} units[] = { { 365 * PENSTOCK_DAY, "year" }, { 30 * PENSTOCK_DAY, "month" }, { 7 * PENSTOCK_DAY, "week" },
		      { PENSTOCK_DAY, "day" },        { PENSTOCK_HOUR, "h" },         { PENSTOCK_MINUTE, "min" },
		      { PENSTOCK_SECOND, "s" },       { PENSTOCK_MILLISECOND, "ms" }, { 1, "ns" } };
	const struct period_unit *unit = units;
	while (period_ns % unit->ns)
		unit++;
	char text[PENSTOCK_AMOUNT_SIZE];
	penstock_amount_format(count, text);
	struct buffer *out = json_write_raw(json, "limit");
	if (!period_ns || count.units == PENSTOCK_UNLIMITED)
		ps_buffer_printf(out, "\"%s\"", text);
	else if (period_ns == unit->ns)
		ps_buffer_printf(out, "\"%s/%s\"", text, unit->name);
	else
		ps_buffer_printf(out, "\"%s/%" PRId64 "%s\"", text, period_ns / unit->ns, unit->name);
}

void write_limit(struct json_writer *json, const struct penstock_rule *rule, const struct penstock_limit *limit)
{
	const struct guard_settings *guard = rule_of(rule)->guard;
	if (!limit->algorithm && (!guard->has_gate || guard->gate.limit == PENSTOCK_AUTO))
		json_write_string(json, "limit", guard->has_gate ? "auto" : "");
	else
		write_rate(json, (struct penstock_amount){ limit->count, rule->decimals },
		           limit->algorithm && limit->algorithm != PENSTOCK_TOTAL ? limit->period_ns : 0);
}

void write_key_values(struct json_writer *json, const char *name, const struct key_values *key)
{
	json_write_open(json, name, '[');
	for (size_t i = 0; i < key->count; i++)
		json_write_string(json, NULL, key->values[i]);
	json_write_close(json, ']');
}

void write_key_names(struct json_writer *json, const struct penstock_rule *rule)
{
	json_write_open(json, "key", '[');
	for (size_t i = 0; rule && i < rule->key_count; i++)
		json_write_string(json, NULL, rule->key[i]);
	json_write_close(json, ']');
}

static const char *kind_of(const struct rule *rule)
{
	if (rule->has_rate)
		return algorithm_name(rule->limits->algorithm);
	return rule->guard->has_gate ? "concurrency" : "breaker";
}

static void write_counts(struct json_writer *json, const char *name, const struct counter_totals *totals)
{
	json_write_open(json, name, '{');
	json_write_unsigned(json, "waited", totals->waits.count);
	for (enum penstock_verdict verdict = 0; verdict < VERDICT_COUNT; verdict++)
		json_write_unsigned(json, penstock_verdict_name(verdict), totals->verdicts[verdict]);
	json_write_close(json, '}');
}

static void write_guards(struct json_writer *json, const struct rule_report *report)
{
	const struct penstock_breaker_status *breaker = &report->status.breaker;
	json_write_unsigned(json, "queued", report->queued);
	if (report->status.has_gate) {
		json_write_open(json, "permits", '{');
		json_write_unsigned(json, "limit", report->permit_limit);
		json_write_unsigned(json, "in_flight", report->status.gate.in_flight);
		json_write_close(json, '}');
	}
	if (report->status.has_breaker) {
		json_write_open(json, "breaker", '{');
		json_write_string(json, "state", penstock_breaker_state_name(breaker->state));
		json_write_unsigned(json, "calls", breaker->calls);
		json_write_unsigned(json, "failures", breaker->failures);
		json_write_unsigned(json, "slow_calls", breaker->slow_calls);
		write_seconds(json, "retry_after", breaker->retry_after_ns);
		json_write_close(json, '}');
	}
}

void write_room_times(struct json_writer *json, const struct rule *rule)
{
	const int64_t now_ns = system_unix_ns();
	write_seconds(json, "opens_in", later(rule->room->opens_ns - now_ns, 0));
	if (rule->room->closes_ns)
		write_seconds(json, "closes_in", later(rule->room->closes_ns - now_ns, 0));
}

static void write_lines(struct json_writer *json, const struct node *node, const struct penstock_rule *rule)
{
	json_write_open(json, "lines", '[');
	FOR_EACH_OVERRIDE (override, &node->overrides) {
		const struct override_spec *spec = &override->spec;
		if (!override_controls_line(override, rule->name))
			continue;
		char key[SHOWN_KEY_SIZE];
		ps_override_show_key(&node->config->keys, node->engine, spec, key);
		json_write_open(json, NULL, '{');
		json_write_string(json, "id", spec->id);
		json_write_string(json, "key", key);
		json_write_string(json, "state", spec->state);
		json_write_optional(json, "message", spec->message);
		json_write_close(json, '}');
	}
	json_write_close(json, ']');
}

static void write_room(struct json_writer *json, const struct node *node, const struct rule_report *report)
{
	const struct room_settings *room = report->rule->room;
	const struct line_control control = ps_room_control(report->rule);
	json_write_open(json, "room", '{');
	json_write_string(json, "state", ps_line_state_names[control.state]);
	json_write_optional(json, "message", control.message);
	json_write_unsigned(json, "waiting", report->visitors);
	if (room->pass_ns)
		json_write_unsigned(json, "passes", report->passes);
	if (room->pass_ns && room->max_visitors != PENSTOCK_UNLIMITED)
		json_write_unsigned(json, "max_visitors", room->max_visitors);
	write_room_times(json, report->rule);
	write_lines(json, node, &report->rule->public);
	json_write_close(json, '}');
}

static void write_stock(struct json_writer *json, const struct node *node, const struct penstock_rule *rule)
{
	json_write_open(json, "stock", '[');
	FOR_EACH_STOCK_ITEM (item, &node->stock) {
		char amount[PENSTOCK_AMOUNT_SIZE];
		if (!item->is_listed || strcmp(item->rule, rule->name) != 0)
			continue;
		json_write_open(json, NULL, '{');
		json_write_string(json, "key", item->key);
		if (!text_starts_any_case(penstock_text(item->key), TEXT(KEY_MASK)))
			write_key_values(json, "values", &item->values);
		json_write_string(json, "remaining",
		                  item->is_known ? penstock_amount_format(item->remaining, amount) : NULL);
		json_write_close(json, '}');
	}
	json_write_close(json, ']');
}

static void write_rule(struct json_writer *json, const struct node *node, const struct penstock_rule *rule)
{
	const struct rule_report report = ps_node_rule_report(node, rule);
	const struct penstock_limit *limit = rule_limit(report.rule);
	const struct own_limit_settings *own = report.rule->own_limit;
	json_write_open(json, NULL, '{');
	json_write_string(json, "name", rule->name);
	json_write_string(json, "kind", kind_of(report.rule));
	write_limit(json, rule, limit);
	write_key_names(json, rule);
	json_write_bool(json, "tiered", report.rule->tiers);
	json_write_bool(json, "limit_from", own && own->count_attribute != NO_ATTRIBUTE);
	json_write_bool(json, "billing_date", own && own->date_attribute != NO_ATTRIBUTE);
	json_write_bool(json, "shadow", rule->shadow);
	json_write_bool(json, "shared", report.is_shared);
	json_write_bool(json, "active", rule_is_active(report.rule, system_unix_ns()));
	write_counts(json, "decisions", &report.decisions);
	if (limit->capacity)
		write_amount(json, "capacity", rule, limit->capacity);
	if (report.memory.has_keys) {
		json_write_unsigned(json, "keys", report.memory.keys);
		json_write_unsigned(json, "bytes", report.memory.bytes);
	}
	if (report.standing)
		json_write_unsigned(json, "standing_overrides", report.standing);
	write_guards(json, &report);
	if (report.rule->room)
		write_room(json, node, &report);
	if (limit->algorithm == PENSTOCK_TOTAL)
		write_stock(json, node, rule);
	json_write_close(json, '}');
}

void write_override(struct json_writer *json, const struct node *node, const struct override *override, int64_t now_ms)
{
	const struct override_spec *spec = &override->spec;
	char key[SHOWN_KEY_SIZE];
	ps_override_show_key(&node->config->keys, node->engine, spec, key);
	json_write_string(json, "id", spec->id);
	json_write_string(json, "rule", spec->rule);
	json_write_optional(json, "key", override_has_key(spec) ? key : NULL);
	json_write_optional(json, "limit", spec->limit);
	json_write_optional(json, "capacity", spec->capacity);
	json_write_optional(json, "breaker", spec->breaker);
	json_write_optional(json, "state", spec->state);
	if (!override_controls_room(spec)) {
		ps_json_write_double(json, "until", (double)spec->until_ms / 1000);
		ps_json_write_double(json, "left", (double)(spec->until_ms - now_ms) / 1000);
	}
	json_write_bool(json, "in_force", override->is_in_force);
	json_write_optional(json, "problem", *override->problem.message ? override->problem.message : NULL);
}

/* The state of a room is shown with its rule, unless it does not apply. */
static void write_overrides(struct json_writer *json, const struct node *node)
{
	const int64_t now_ms = ps_node_now_ms(node);
	json_write_open(json, "overrides", '[');
	FOR_EACH_OVERRIDE (override, &node->overrides) {
		if (!override_is_running(override, now_ms) ||
		    (override_controls_room(&override->spec) && override->is_in_force))
			continue;
		json_write_open(json, NULL, '{');
		write_override(json, node, override, now_ms);
		json_write_close(json, '}');
	}
	json_write_close(json, ']');
}

static void write_standing(struct json_writer *json, const struct standing *standing)
{
	json_write_open(json, "standing_overrides", '{');
	json_write_unsigned(json, "unshared", standing->queued - standing->shared);
	json_write_open(json, "not_in_force", '[');
	for (const struct standing_table *table = standing->set.tables; table; table = table->next) {
		if (!table->problem || !table->count)
			continue;
		json_write_open(json, NULL, '{');
		json_write_string(json, "rule", table->rule);
		json_write_unsigned(json, "count", table->count);
		json_write_string(json, "problem", table->problem);
		json_write_close(json, '}');
	}
	json_write_close(json, ']');
	json_write_close(json, '}');
}

static void write_upstreams(struct json_writer *json)
{
	json_write_open(json, "upstreams", '[');
	for (const struct upstream_stats *upstream = upstream_stats_first(); upstream; upstream = upstream->next) {
		struct histogram_sum latency = { 0 };
		ps_histogram_add_up(&latency, &upstream->latency);
		json_write_open(json, NULL, '{');
		json_write_string(json, "url", upstream->url);
		json_write_bool(json, "up", !upstream->is_down);
		json_write_unsigned(json, "answers", latency.count);
		json_write_unsigned(json, "failures",
		                    upstream->results[UPSTREAM_SERVER_ERROR] + upstream->results[UPSTREAM_BROKEN] +
		                            upstream->results[UPSTREAM_TIMED_OUT] +
		                            upstream->results[UPSTREAM_UNREACHABLE]);
		ps_json_write_double(json, "latency_sum", (double)latency.sum_us / 1e6);
		json_write_close(json, '}');
	}
	json_write_close(json, ']');
}

static void write_redis(struct json_writer *json, struct penstock_redis_stats stats)
{
	const char *decider = !stats.by_module ? "script" : stats.by_script ? "both" : "module";
	json_write_open(json, "redis", '{');
	json_write_bool(json, "up", stats.healthy);
	json_write_string(json, "decides_with", stats.by_module || stats.by_script ? decider : NULL);
	json_write_unsigned(json, "answers", stats.answered_calls);
	json_write_unsigned(json, "failures", stats.failed);
	write_seconds(json, "latency_sum", (int64_t)stats.call_duration_ns);
	json_write_unsigned(json, "losses", stats.losses);
	if (stats.losses)
		write_seconds(json, "latest_loss", stats.latest_loss_ns);
	json_write_bool(json, "recovering", stats.recovering);
	json_write_unsigned(json, "restored", stats.restored);
	json_write_close(json, '}');
}

static void write_state_file(struct json_writer *json, const struct node *node)
{
	const struct snapshotter *state_file = &node->snapshotter;
	json_write_open(json, "state_file", '{');
	json_write_string(json, "path", state_file->path);
	json_write_bool(json, "failing", state_file->is_failing || node->standing.file.failure);
	write_seconds(json, "saved", state_file->saved_ns);
	json_write_close(json, '}');
}

void answer_status(struct admin_call *call)
{
	const struct node *node = call->node;
	const struct counter_totals requests = ps_engine_totals(node->engine);
	struct json_writer *json = admin_begin_json(call);
	ps_override_sync_write_nodes(node, json, "nodes");
	json_write_optional(json, "reload_error", *node->reload_error.message ? node->reload_error.message : NULL);
	write_counts(json, "requests", &requests);
	json_write_unsigned(json, "memory", node_rules(node)->memory_bytes);
	json_write_open(json, "rules", '[');
	for (size_t i = 0; i < penstock_rules_count(node_rules(node)); i++)
		write_rule(json, node, penstock_rules_at(node_rules(node), i));
	json_write_close(json, ']');
	write_overrides(json, node);
	write_standing(json, &node->standing);
	write_upstreams(json);
	if (node->redis)
		write_redis(json, penstock_redis_stats(node->redis));
	if (*node->snapshotter.path)
		write_state_file(json, node);
	admin_end_json(call);
}

void answer_history(struct admin_call *call)
{
	ps_history_write(&call->admin->history, admin_begin_json(call));
	admin_end_json(call);
}
