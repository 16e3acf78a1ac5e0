/* Describes a rule's limits: its own, and those of its overrides and tiers. */
#include <stdio.h>

#include "cli/check/describe.h"
#include "core/algorithm/limit.h"
#include "rules/config/own_limit.h"

static struct short_text period_words(const struct penstock_limit *limit)
{
	const unsigned months = ps_calendar_months(limit->calendar);
	if (!limit->calendar)
		return duration_words(limit->period_ns);
	if (!months)
		return limit->period_ns == PENSTOCK_DAY ? (struct short_text){ "day" } : (struct short_text){ "week" };
	struct short_text words;
	const char *unit = months % 12 == 0 ? "year" : months == 3 ? "quarter" : "month";
	const unsigned count = months % 12 == 0 ? months / 12 : months == 3 ? 1 : months;
	if (count == 1)
		snprintf(words.text, sizeof(words.text), "%s", unit);
	else
		snprintf(words.text, sizeof(words.text), "%u %ss", count, unit);
	return words;
}

/* The most in one period is capacity + count - 1: a span excludes its first instant, so the last unit that the period
 * earns comes just too late for it. */
static void describe_bucket(const struct rule *rule, const struct penstock_limit *limit)
{
	const uint64_t capacity = limit_capacity(limit);
	const bool leaky = limit->algorithm == PENSTOCK_LEAKY_BUCKET;
	printf(leaky ? "  Leaky bucket: queues up to %s, and lets them go evenly at %s per %s"
	             : "  Token bucket: a burst of up to %s, then %s per %s",
	       amount_text(&rule->public, capacity).text, amount_text(&rule->public, limit->count).text,
	       period_words(limit).text);
	if (limit->max_wait_ns > 0)
		printf("; a request may wait up to %s", duration_words(limit->max_wait_ns).text);
	else if (leaky && limit->max_wait_ns == PENSTOCK_NO_WAIT)
		fputs("; a request that would have to wait is refused", stdout);
	if (leaky)
		printf(".\n  At most %s go ahead in any %s, or %s if the last is a single request that fills the "
		       "queue.\n",
		       amount_text(&rule->public, limit->count).text, period_words(limit).text,
		       amount_text(&rule->public, capacity + limit->count - 1).text);
	else
		printf(".\n  At most %s go ahead in any %s.\n",
		       amount_text(&rule->public, capacity + limit->count - 1).text, period_words(limit).text);
	if (limit->warmup_ns)
		printf("  A cold key gets 1/%u of the rate and no burst, and reaches the full rate after %s of "
		       "demand.\n",
		       limit->cold_factor ? limit->cold_factor : 3, duration_words(limit->warmup_ns).text);
}

static void describe_fixed_window(const struct rule *rule, const struct penstock_limit *limit)
{
	const bool is_billed = rule->own_limit && rule->own_limit->date_name;
	const struct short_text period = period_words(limit);
	const bool is_several = limit->calendar && is_digit(period.text[0]);
	printf("  Fixed window: %s per %s%s%s", amount_text(&rule->public, limit->count).text,
	       !limit->calendar || is_several ? ""
	       : is_billed                    ? "billing "
	                                      : "calendar ",
	       period.text, is_several && !is_billed ? " by the calendar, counted from January 1970" : "");
	if (limit->from_first_request)
		fputs(", from a key's first request", stdout);
	else if (limit->period_ns >= PENSTOCK_DAY)
		printf(" (%s)", ps_zone_name(limit->calendar ? rule->zone : NULL));
	printf(".\n  At most %s go ahead in one window, but %s in a span that crosses the end of one.\n",
	       amount_text(&rule->public, limit->count).text,
	       amount_text(&rule->public, 2 * limit->count - limit->from_first_request).text);
}

static void describe_sliding_window(const struct rule *rule, const struct penstock_limit *limit)
{
	printf("  Sliding window: at most %s go ahead in any %s.\n", amount_text(&rule->public, limit->count).text,
	       period_words(limit).text);
	const uint32_t slots = limit_slots(limit);
	if (limit->count > slots || rule->own_limit)
		printf("  Use is given back at most %s late, which is %.3g%% of the period.\n",
		       duration_words(limit->period_ns / slots).text, 100.0 / slots);
}

static void describe_total(const struct rule *rule, const struct penstock_limit *limit)
{
	printf("  Total: %s in all. It never refills, unless an operator restocks it.\n",
	       amount_text(&rule->public, limit->count).text);
}

static void describe_own_limit(const struct rule *rule)
{
	const struct own_limit_settings *own = rule->own_limit;
	if (own && own->count_name) {
		quote_text("  Where a request has ", own->count_name);
		printf(", that is its key's limit in place of %s.\n",
		       amount_text(&rule->public, rule->limits->count).text);
	}
	if (own && own->date_name) {
		quote_text("  A key's windows start on the date in ", own->date_name);
		puts(", or on the last day of a month that is too short. Without a date they follow the calendar.");
	}
}

static void describe_first_limit(const struct rule *rule)
{
	const struct penstock_limit *limit = rule->limits;
	if (!limit_counts(limit)) {
		puts(limit->count ? "  Admits everything." : "  Refuses everything.");
		return;
	}
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW)
		describe_fixed_window(rule, limit);
	else if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		describe_sliding_window(rule, limit);
	else if (limit->algorithm == PENSTOCK_TOTAL)
		describe_total(rule, limit);
	else
		describe_bucket(rule, limit);
	if (limit->ramp.over_ns)
		printf("  The limit is %s per %s until %s, then rises to that over %s.\n",
		       amount_text(&rule->public, limit->ramp.from_count).text,
		       duration_words(limit->ramp.from_period_ns).text, date_words(limit->ramp.start_unix_ns).text,
		       duration_words(limit->ramp.over_ns).text);
}

void describe_limit(const struct rule *rule)
{
	describe_first_limit(rule);
	describe_own_limit(rule);
}

void describe_table(const struct penstock_rules *rules, const struct rule *rule, const struct limit_table *table,
                    const struct yaml_node *map)
{
	for (uint32_t i = 0; table && i < map->count && i < LISTED_MAX; i++) {
		const struct penstock_limit *limit = &rule->limits[table->limits[i]];
		quote_text("  Where ", rules->matcher->attributes.names[table->attribute].bytes);
		quote_text(" is ", map->items[i].name);
		if (limit->count == PENSTOCK_UNLIMITED)
			fputs(", there is no limit", stdout);
		else if (!rule->has_rate)
			printf(", the limit is %s at once", amount_text(&rule->public, limit->count).text);
		else if (limit->algorithm == PENSTOCK_TOTAL)
			printf(", the total is %s", amount_text(&rule->public, limit->count).text);
		else
			printf(", the limit is %s per %s", amount_text(&rule->public, limit->count).text,
			       period_words(limit).text);
		if (limit_capacity(limit) != limit->count)
			printf(" with a capacity of %s", amount_text(&rule->public, limit->capacity).text);
		puts(".");
	}
	if (table && map->count > LISTED_MAX)
		printf("  And %u more %s.\n", map->count - LISTED_MAX, map->name);
}
