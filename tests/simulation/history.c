#include "simulation/history.h"

struct history history;

static double seconds(int64_t ns)
{
	return (double)ns / SECOND;
}

static void describe_decision(FILE *out, const struct penstock_decision *decision)
{
	fprintf(out, "%s left %ld", penstock_verdict_name(decision->verdict), (int64_t)decision->remaining);
	if (decision->wait_ns || decision->retry_after_ns)
		fprintf(out, " in %.9f", seconds(decision->wait_ns + decision->retry_after_ns));
}

void call_describe(FILE *out, const struct call *call)
{
	fprintf(out, "#%td %.6f..%.6f node %u config %u user %u item %u cost %ld", call - history.calls,
	        seconds(call->asked.ns), seconds(call->answered.ns), call->process->node, call->config,
	        call->keys[BY_USER], call->keys[BY_ITEM], call->cost);
	if (call->is_dry_run)
		fputs(" rehearsed", out);
	else if (is_admitted(call))
		fprintf(out, " (%ld at %.6f)", call->true_cost, seconds(call->ended.ns));
	if (is_admitted(call) && (call->rules & plan_rules_of_kind(BREAKER) || room_of(call)))
		fputs(call->result == PENSTOCK_FAILURE ? " fails" : call->result ? " succeeds" : "", out);
	if (call->brought)
		fprintf(out, " brings #%td", call->brought - history.calls);
	if (call->given)
		fprintf(out, " gets #%td, place %lu, until %.6f", call->given - history.calls, call->place.number,
		        seconds(call->answered.ns + call->answer.retry_after_ns));
	if (call->failure_retry_ns)
		fprintf(out, " keeps its place until %.6f", seconds(call->ended.ns + call->failure_retry_ns));
	if (call->met_reload)
		fputs(" met a reload", out);
	if (call->by_fallback)
		fprintf(out, " by fallback among %u", call->known_nodes);
	if (call->status)
		fprintf(out, " status %d", call->status);
	else
		fprintf(out, " %s by %d", penstock_verdict_name(call->answer.verdict), call->named_rule);
	for (unsigned rule = 0; rule < plan.rule_count; rule++) {
		if (call->rules >> rule & 1)
			fprintf(out, " | r%u ", rule);
		if (has_outcome(call, rule))
			describe_decision(out, &call->outcomes[rule]);
	}
	fputc('\n', out);
}

void history_describe(FILE *out)
{
	plan_describe(out);
	for (const struct process *process = history.processes; process < history.processes + history.process_count;
	     process++)
		fprintf(out, "%.6f to %.6f: node %u runs with saved state %u%s\n", seconds(process->started_ns),
		        seconds(process->stopped_ns), process->node, process->state_id,
		        process->has_recovered ? ", recovered" : "");
	for (const struct config_period *period = history.config_periods;
	     period < history.config_periods + history.config_period_count; period++)
		fprintf(out, "%.6f: config %u on saved state %u\n", seconds(period->from.ns), period->config,
		        period->state_id);
	for (const struct flood *flood = history.floods; flood < history.floods + history.flood_count; flood++)
		fprintf(out, "%.6f: a flood on r%u of node %u: %ld admitted, %ld unavailable\n", seconds(flood->at_ns),
		        flood->rule, flood->process->node, flood->admitted, flood->unavailable);
	for (const struct opening *opening = history.openings; opening < history.openings + history.opening_count;
	     opening++)
		fprintf(out, "%.6f: r%u opens on node %u\n", seconds(opening->at.ns), opening->rule,
		        opening->process->node);
	for (size_t i = 0; i < history.call_count; i++)
		call_describe(out, &history.calls[i]);
}
