/* Describes `concurrency`, `breaker`, and the settings that depend on a request's outcome. */
#include <stdio.h>

#include "cli/check/describe.h"

static void describe_gate(const struct rule *rule)
{
	const struct guard_settings *guard = rule->guard;
	if (guard->gate.limit == PENSTOCK_AUTO)
		printf("  Concurrency: as many at once as the backend's latency allows, from %u to %u",
		       guard->gate.min_limit, guard->gate.max_limit);
	else
		printf("  Concurrency: %s at once", amount_text(&rule->public, rule->limits->count).text);
	if (guard->max_wait_ns)
		printf("; up to %u more may wait, for up to %s", guard->gate.queue,
		       duration_words(guard->max_wait_ns).text);
	else if (guard->priority_wait_ns && rule->priority_count)
		printf("; only a request with a priority waits, for up to %s",
		       duration_words(guard->priority_wait_ns).text);
	puts(".");
}

static void describe_breaker(const struct penstock_breaker_options *breaker)
{
	if (breaker->window_calls)
		printf("  Breaker: of the last %u calls", breaker->window_calls);
	else
		printf("  Breaker: of the calls in the last %s", duration_words(breaker->window_ns).text);
	printf(", once there are %u, it opens if", breaker->min_calls);
	if (breaker->failure_ratio > 0)
		printf(" %g%% fail", 100 * breaker->failure_ratio);
	if (breaker->failure_count)
		printf("%s %u fail", breaker->failure_ratio > 0 ? " or" : "", breaker->failure_count);
	if (breaker->slow_ratio > 0)
		printf("%s %g%% take over %s", breaker->failure_ratio > 0 || breaker->failure_count ? " or" : "",
		       100 * breaker->slow_ratio, duration_words(breaker->slow_after_ns).text);
	printf(".\n  It refuses everything for %s, then closes after %u good trial call%s.\n",
	       duration_words(breaker->open_for_ns).text, breaker->probes, plural(breaker->probes));
}

void describe_guard(const struct rule *rule, const struct yaml_node *yaml)
{
	const struct guard_settings *guard = rule->guard;
	if (guard->has_gate)
		describe_gate(rule);
	if (guard->has_breaker)
		describe_breaker(&guard->breaker);
	if (guard->has_refund) {
		fputs("  A request is refunded if its status is ", stdout);
		quote_list(ps_yaml_get(yaml, "refund"), " or ");
		puts(".");
	}
	if (guard->has_reset) {
		fputs("  All that a key has used is forgotten when a request's status is ", stdout);
		quote_list(ps_yaml_get(yaml, "reset_on"), " or ");
		puts(".");
	}
	if (guard_counts_failures(guard))
		printf("  Any other outcome is a failure. A key whose failures use up the limit is locked out for %s;\n"
		       "  calls in flight count towards the limit, but lock nobody out.\n",
		       duration_words(guard->lockout.limit.period_ns).text);
	else if (guard_locks_out(guard))
		printf("  A key that is refused is then locked out for %s.\n",
		       duration_words(guard->lockout.limit.period_ns).text);
}
