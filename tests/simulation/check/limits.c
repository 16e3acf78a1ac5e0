/* Never more than a rule promises: over every span that ends with an admission. */
#include "simulation/check/account.h"
#include "simulation/world/servers.h"

static void check_window(const struct account *account, const struct call *call)
{
	const int64_t ns = decision_time_of(call, account->rule).until.ns;
	int64_t sum = 0;
	for (const struct entry *entry = account->entries; entry < account->entries + account->count; entry++)
		if (entry->is_admission && entry->latest.ns <= ns && account_still_counts(account, entry, ns))
			sum += entry->kept;
	promise(sum <= account_most_capacity(account, ns) + account_forgotten(account, ns), call, account->rule,
	        "admitted %ld in one window", sum);
}

static int64_t wait_of(const struct entry *entry, unsigned rule)
{
	return entry->call->outcomes[rule].wait_ns;
}

/* A token bucket lets its capacity go ahead at once, and a leaky one a single request. Each start is the earliest that
 * one request may have gone; the sum leaves out those before it in the history, which only makes the check weaker. */
static void check_bucket(const struct account *account, const struct call *call)
{
	const struct planned_rule *planned = account->planned;
	const unsigned rule = account->rule;
	const int64_t end_ns = call->answered.ns + call->outcomes[rule].wait_ns;
	const int64_t forgotten = account_forgotten(account, end_ns);
	int64_t sum = 0, largest = 0, start_ns = end_ns;
	for (const struct entry *entry = account->entries + account->count; entry-- > account->entries;) {
		if (!entry->is_admission || !entry->kept || entry->call->answered.ns + wait_of(entry, rule) > end_ns)
			continue;
		sum += entry->kept;
		largest = greater(largest, entry->kept);
		start_ns = lesser(start_ns, entry->earliest.ns + wait_of(entry, rule));
		/* A cold key lets a cost above its capacity go ahead, and pays it off afterwards. */
		const int64_t at_once = planned->kind == LEAKY_BUCKET ? largest
		                                                      : account_most_capacity(account, start_ns) +
		                                                                (planned->warmup_ns ? largest - 1 : 0);
		const int64_t rounding =
		        call->outcomes[rule].wait_ns || wait_of(entry, rule) ? planned->quotas->count : 0;
		if (!promise((sum - at_once - forgotten) * account->unit <=
		                     account_drained(account, start_ns, end_ns, true) + rounding,
		             call, rule, "let %ld go ahead in %ld ns", sum, end_ns - start_ns))
			return;
	}
}

void check_limit(const struct account *account, const struct call *call)
{
	const struct planned_rule *planned = account->planned;
	if (!is_counted(call, account->rule))
		return;
	coverage.admissions++;
	coverage.overridden += planned != &plan.rules[account->rule];
	coverage.by_calendar += planned->calendar != NO_CALENDAR;
	coverage.variable_rate += has_variable_rate(planned);
	coverage.recovered += planned->is_local && call->process->has_recovered;
	/* Those who wait keep their times when the rate changes. */
	const bool has_queue = planned->kind == LEAKY_BUCKET || planned->max_wait_ns;
	if (!is_bucket(planned))
		check_window(account, call);
	else if (!has_queue || !planned->varies)
		check_bucket(account, call);
}

/* ---- A node's part, with on_store_failure: share ---- */

static bool is_own_earlier(const struct call *other, const struct call *call, unsigned rule)
{
	return other->process == call->process && count_together(other, call, rule) && is_counted(other, rule) &&
	       !is_before(call->answered, other->answered);
}

static int64_t weight_of(const struct call *call)
{
	return lesser(call->cost, call->true_cost) * call->known_nodes;
}

/* A node's idea of Redis's clock is behind by the time that a timely answer takes. */
static int64_t window_part(const struct call *call, unsigned rule)
{
	const struct planned_rule *planned = planned_for(call, rule);
	const int64_t ns = call->answered.ns, unix_ns = wall_time(&fault_plan.redis_clock, ns);
	const int64_t start_ns = planned->kind == SLIDING_WINDOW
	                                 ? ns - planned->period_ns
	                                 : ns - (unix_ns - window_start(planned, unix_ns)) + TIMEOUT_NS + 2 * MS;
	int64_t sum = 0;
	for (const struct call *other = history.calls; other < history.calls + history.call_count; other++)
		if (is_own_earlier(other, call, rule) && other->answered.ns > start_ns)
			sum += weight_of(other);
	return sum;
}

/* What Redis admitted fills a token bucket's part, to within one unit, and never overdraws it. */
static int64_t bucket_part(const struct call *call, unsigned rule)
{
	const struct planned_rule *planned = planned_for(call, rule);
	const int64_t unit = planned->period_ns, rate = loosest_quota(planned).count;
	const int64_t fill_limit = planned->kind == TOKEN_BUCKET ? (tightest_quota(planned).capacity - 1) * unit : 0;
	int64_t level = 0, at_ns = 0;
	for (const struct call *other = history.calls; other <= call; other++) {
		if (!is_own_earlier(other, call, rule) || other->answered.ns < at_ns)
			continue;
		level = greater(level - rate * (other->answered.ns - at_ns), 0);
		at_ns = other->answered.ns;
		if (other->by_fallback && !(other->was_pending && may_be_split(other)))
			level += weight_of(other) * unit;
		else
			level = greater(level, lesser(level + weight_of(other) * unit, fill_limit));
	}
	const int64_t queue = planned->kind == TOKEN_BUCKET ? rate * planned->max_wait_ns : 0;
	return (level - queue + unit - 1) / unit;
}

void check_share(const struct call *call, unsigned rule)
{
	const struct planned_rule *planned = planned_for(call, rule);
	if (planned->is_local || planned->on_failure != SHARE || !call->by_fallback || !is_counted(call, rule) ||
	    (call->was_pending && may_be_split(call)) ||
	    (planned->kind == FIXED_WINDOW && fault_plan.redis_clock.step_back_ns))
		return;
	coverage.shares++;
	const int64_t part = is_bucket(planned) ? bucket_part(call, rule) : window_part(call, rule);
	promise(call->known_nodes && part <= loosest_quota(planned).capacity, call, rule,
	        "admitted more than this node's part: for the whole fleet it would be %ld", part);
}
