#include "node/stats.h"

#include "penstock/room.h"
#include "rules/config/guard.h"
#include "rules/config/key_format.h"
#include "rules/config/room.h"

struct rule_report ps_node_rule_report(const struct node *node, const struct penstock_rule *rule)
{
	struct penstock_engine *engine = node->engine;
	const struct guard_settings *guard = rule_of(rule)->guard;
	struct rule_report report = {
		.rule = rule_of(rule),
		.is_shared = ps_engine_is_shared(engine) && (rule_of(rule)->is_shared || (guard && guard->lease_ns)),
		.decisions = ps_engine_rule_totals(engine, rule),
		.memory = ps_engine_rule_stats(engine, rule),
		.status = penstock_rule_status(engine, rule),
		.visitors = penstock_room_waiting(engine, rule),
		.passes = penstock_room_passes(engine, rule),
	};
	for (const struct standing_table *table = node->standing.set.tables; table; table = table->next)
		report.standing += &table->limits == report.rule->standing ? table->count : 0;
	report.queued = report.memory.queued + report.status.gate.waiting;
	/* An override changes the rule's limit, but not the one that its gate reports. */
	if (guard && report.status.has_gate)
		report.permit_limit = guard->gate.limit == PENSTOCK_AUTO
		                              ? report.status.gate.limit
		                              : least(report.rule->limits->count, PENSTOCK_PERMITS_MAX);
	return report;
}

const char *ps_explain_outcome(const struct penstock_job *job, const struct penstock_outcome *outcome)
{
	struct penstock_engine *engine = ps_job_engine(job);
	const struct rule *rule = rule_of(outcome->rule);
	const struct penstock_rule_status status = penstock_rule_status(engine, outcome->rule);
	const struct penstock_decision *decision = &outcome->decision;
	if (decision->verdict == PENSTOCK_UNAVAILABLE && status.has_breaker && status.breaker.retry_after_ns)
		return "its breaker is open";
	if (decision->verdict == PENSTOCK_UNAVAILABLE)
		return ps_engine_is_shared(engine) && rule->is_shared ? "Redis does not answer"
		                                                      : "there is no room for the key in `memory`";
	if (decision->verdict == PENSTOCK_NEVER)
		return text_equal(outcome->key, KEY_MISSING) && rule->missing_key == MISSING_KEY_REFUSE
		               ? "the request lacks its key"
		               : "the cost is more than the limit ever allows";
	if (decision->verdict == PENSTOCK_DENY)
		return guard_locks_out(rule->guard) ? "the key has used up its limit, or is locked out for that"
		                                    : "the key has used up its limit";
	if (status.has_gate && !decision->remaining)
		return rule->guard->max_wait_ns ? "no permit is free, so it would queue for one"
		                                : "no permit is free, so it would be refused";
	if (rule->room && (rule->room->opens_ns > system_unix_ns() || penstock_room_waiting(engine, outcome->rule)))
		return "its waiting room may put the request in line";
	return NULL;
}
