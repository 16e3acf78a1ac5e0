#include "simulation/check/check.h"

#include <stdarg.h>

#include "simulation/check/account.h"

#define CONNECTING_NS (100 * MS)

struct coverage coverage;
static bool is_breached;

bool promise(bool kept, const struct call *call, unsigned rule, const char *format, ...)
{
	if (kept || is_breached)
		return kept;
	is_breached = true;
	if (rule != NO_RULE)
		printf("r%u ", rule);
	va_list arguments;
	va_start(arguments, format);
	vprintf(format, arguments); /* NOLINT(clang-analyzer-valist.Uninitialized) */
	va_end(arguments);
	fputs(call ? ":\n  " : ":\n  # no request\n", stdout);
	if (call)
		call_describe(stdout, call);
	return false;
}

bool needs_permit(const struct call *call)
{
	for (unsigned rule = 0; rule < plan.rule_count; rule++)
		if (covers(call, rule) && plan.rules[rule].kind == CONCURRENCY)
			return true;
	return false;
}

bool may_be_split(const struct call *call)
{
	unsigned attributes = 0;
	for (unsigned rule = 0; rule < plan.rule_count; rule++)
		if (covers(call, rule) && !plan.rules[rule].is_local && has_rate(&plan.rules[rule]))
			attributes |= 1U << plan.rules[rule].key;
	if ((!exposure_of(call).is_healthy && fault_plan.topology == CLUSTER) ||
	    (call->by_fallback && exposure_of(call).is_healthy)) /* only its hard caps were held up */
		return true;
	return attributes & (attributes - 1) && (fault_plan.topology == CLUSTER || !exposure_of(call).is_healthy ||
	                                         call->asked.ns < call->process->started_ns + CONNECTING_NS);
}

static struct quota extreme_quota(const struct planned_rule *rule, int64_t (*pick)(int64_t, int64_t))
{
	struct quota quota = *rule->quotas;
	for (unsigned config = 1; config < CONFIGS; config++)
		quota = (struct quota){ pick(quota.count, rule->quotas[config].count),
			                pick(quota.capacity, rule->quotas[config].capacity) };
	return quota;
}

struct quota loosest_quota(const struct planned_rule *rule)
{
	return extreme_quota(rule, greater);
}

struct quota tightest_quota(const struct planned_rule *rule)
{
	return extreme_quota(rule, lesser);
}

int64_t window_start(const struct planned_rule *rule, int64_t unix_ns)
{
	if (!rule->calendar)
		return unix_ns - unix_ns % rule->period_ns;
	const int64_t *boundary = rule->boundaries_ns + CALENDAR_BOUNDARIES - 1;
	while (boundary > rule->boundaries_ns && *boundary > unix_ns)
		boundary--;
	return *boundary;
}

static void check_rate(const struct account *account, const struct call *call)
{
	check_limit(account, call);
	if (account->planned->has_room) {
		check_room(account, call);
		return;
	}
	check_share(call, account->rule);
	check_figures(account, call);
}

static void check_rule(unsigned rule)
{
	static struct account account;
	bool *is_checked = world_memory(history.call_count);
	for (size_t first = 0; first < history.call_count; first++) {
		if (is_checked[first] || !covers(&history.calls[first], rule))
			continue;
		account_open(&account, &history.calls[first], rule);
		for (size_t i = first; i < history.call_count && !is_breached; i++) {
			const struct call *call = &history.calls[i];
			if (!count_together(call, &history.calls[first], rule))
				continue;
			is_checked[i] = true;
			if (plan.rules[rule].kind == CONCURRENCY)
				check_permits(call, rule);
			else
				check_rate(&account, call);
		}
	}
}

bool check_history(void)
{
	is_breached = false;
	for (unsigned rule = 0; rule < plan.rule_count; rule++)
		(plan.rules[rule].kind == BREAKER ? check_breaker : check_rule)(rule);
	check_floods();
	for (size_t i = 0; i < history.call_count; i++)
		check_answer(&history.calls[i]);
	return !is_breached;
}

bool check_backend(void)
{
	is_breached = false;
	coverage.failed_reloads += history.failed_reloads;
	coverage.stalls += history.stalls;
	coverage.openings += history.opening_count;
	for (size_t i = 0; i < history.call_count && !is_breached; i++)
		check_at_backend(&history.calls[i]);
	return !is_breached;
}

bool check_losses(void)
{
	is_breached = false;
	for (size_t i = 0; i < history.call_count && !is_breached; i++)
		for (unsigned rule = 0; rule < plan.rule_count; rule++)
			check_hard_cap(&history.calls[i], rule);
	return !is_breached;
}
