/* penstock check: validate a rule file, and say what its rules allow. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/command.h"
#include "cli/common/format.h"
#include "rules/config/room.h"
#include "server/server.h"

#define LISTED_MAX 5

static const char help[] = "Usage: penstock check RULES\n\n"
                           "Validate a rule file, and say in plain words what each rule allows.\n"
                           "Nothing is started, and no connection is made.\n";

static struct short_text duration(int64_t ns)
{
	return duration_text(ns, NAMES(ns > PENSTOCK_DAY ? " days" : " day", " h", " min", " s", " ms", NULL, " ns"));
}

static struct short_text period(const struct penstock_limit *limit)
{
	if (!limit->calendar)
		return duration(limit->period_ns);
	return limit->period_ns == PENSTOCK_DAY       ? (struct short_text){ "day" }
	       : limit->period_ns == 7 * PENSTOCK_DAY ? (struct short_text){ "week" }
	                                              : (struct short_text){ "month" };
}

static struct short_text date(int64_t unix_ns)
{
	return utc_text(unix_ns / PENSTOCK_SECOND, "%F %T UTC");
}

/* `text` is from the rule file, so its control characters are hidden. */
static void print_text(const char *before, const char *text)
{
	fputs(before, stdout);
	for (; *text; text++)
		putchar((unsigned char)*text < ' ' ? '?' : *text);
}

static void print_list(const struct yaml_node *node, const char *last_separator)
{
	size_t count;
	const struct yaml_node *items = ps_yaml_items(node, &count);
	for (size_t i = 0; i < count && i < LISTED_MAX; i++)
		print_text(!i ? "" : i + 1 == count ? last_separator : ", ", items[i].text);
	if (count > LISTED_MAX)
		printf("%s%zu more", last_separator, count - LISTED_MAX);
}

static void print_clause(const struct yaml_node *map)
{
	for (uint32_t i = 0; i < map->count; i++) {
		print_text(i ? " and " : "", map->items[i].name);
		fputs(" is ", stdout);
		print_list(&map->items[i], " or ");
	}
}

static void print_selector(const struct yaml_node *map)
{
	const struct yaml_node *match = ps_yaml_get(map, "match");
	fputs(match && match->count ? "requests whose " : "every request", stdout);
	if (match)
		print_clause(match);
	size_t count;
	const struct yaml_node *unless = ps_yaml_items(ps_yaml_get(map, "unless"), &count);
	for (size_t i = 0; i < count; i++) {
		fputs(i ? ", or " : ", unless ", stdout);
		print_clause(&unless[i]);
	}
}

static void describe_schedule(const struct rule *rule, const struct yaml_node *yaml)
{
	const struct schedule *active = rule->active;
	fputs("  Holds only", stdout);
	if (active->from_ns)
		printf(" from %s", date(active->from_ns).text);
	if (active->until_ns != INT64_MAX)
		printf(" until %s", date(active->until_ns).text);
	if (active->hours_count) {
		fputs(" during ", stdout);
		print_list(ps_yaml_get(ps_yaml_get(yaml, "active"), "hours"), " and ");
		printf(" (%s)", ps_zone_name(active->zone));
	}
	puts(".");
}

static void describe_key(const struct rule *rule, const struct yaml_node *yaml)
{
	static const char *const without[] = { "share one limit", "are refused", "are not limited" };
	if (!rule->public.key_count) {
		puts("  All of them share one limit.");
		return;
	}
	fputs("  Each ", stdout);
	print_list(ps_yaml_get(yaml, "key"), " and ");
	printf("%s has its own limit; requests that lack %s %s.\n", rule->public.key_count > 1 ? " together" : "",
	       rule->public.key_count > 1 ? "one" : "it", without[rule->missing_key]);
	if (rule->evict)
		puts("  When memory is full, a live key is forgotten, and starts afresh.");
}

static void describe_cost(const struct rule *rule)
{
	if (rule->fixed_cost && rule->has_rate)
		printf("  Each request costs %s.\n", amount_text(&rule->public, rule->fixed_cost).text);
	if (rule->public.cost) {
		print_text("  Each request costs its ", rule->public.cost);
		puts(".");
	}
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
	       period(limit).text);
	if (limit->max_wait_ns > 0)
		printf("; a request may wait up to %s", duration(limit->max_wait_ns).text);
	else if (leaky && limit->max_wait_ns == PENSTOCK_NO_WAIT)
		fputs("; a request that would have to wait is refused", stdout);
	if (leaky)
		printf(".\n  At most %s go ahead in any %s, or %s if the last is a single request that fills the "
		       "queue.\n",
		       amount_text(&rule->public, limit->count).text, period(limit).text,
		       amount_text(&rule->public, capacity + limit->count - 1).text);
	else
		printf(".\n  At most %s go ahead in any %s.\n",
		       amount_text(&rule->public, capacity + limit->count - 1).text, period(limit).text);
	if (limit->warmup_ns)
		printf("  A cold key gets 1/%u of the rate and no burst, and reaches the full rate after %s of "
		       "demand.\n",
		       limit->cold_factor ? limit->cold_factor : 3, duration(limit->warmup_ns).text);
}

static void describe_fixed_window(const struct rule *rule, const struct penstock_limit *limit)
{
	printf("  Fixed window: %s per %s%s", amount_text(&rule->public, limit->count).text,
	       limit->calendar ? "calendar " : "", period(limit).text);
	if (limit->from_first_request)
		fputs(", from a key's first request", stdout);
	else if (limit->period_ns >= PENSTOCK_DAY)
		printf(" (%s)", ps_zone_name(limit->calendar ? rule->zone : NULL));
	printf(".\n  At most %s go ahead in one window, but %s in a span that crosses the end of one.\n",
	       amount_text(&rule->public, limit->count).text,
	       amount_text(&rule->public, 2 * limit->count - limit->from_first_request).text);
}

static void describe_limit(const struct rule *rule)
{
	const struct penstock_limit *limit = rule->limits;
	if (!limit->count || limit->count == PENSTOCK_UNLIMITED) {
		puts(limit->count ? "  Admits everything." : "  Refuses everything.");
		return;
	}
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW)
		describe_fixed_window(rule, limit);
	else if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		printf("  Sliding window: at most %s go ahead in any %s.\n",
		       amount_text(&rule->public, limit->count).text, period(limit).text);
	else
		describe_bucket(rule, limit);
	if (limit->ramp.over_ns)
		printf("  The limit is %s per %s until %s, then rises to that over %s.\n",
		       amount_text(&rule->public, limit->ramp.from_count).text,
		       duration(limit->ramp.from_period_ns).text, date(limit->ramp.start_unix_ns).text,
		       duration(limit->ramp.over_ns).text);
}

static void describe_gate(const struct rule *rule)
{
	const struct guard_settings *guard = rule->guard;
	if (guard->gate.limit == PENSTOCK_AUTO)
		printf("  Concurrency: as many at once as the backend's latency allows, from %u to %u",
		       guard->gate.min_limit, guard->gate.max_limit);
	else
		printf("  Concurrency: %s at once", amount_text(&rule->public, rule->limits->count).text);
	if (guard->max_wait_ns)
		printf("; up to %u more may wait, for up to %s", guard->gate.queue, duration(guard->max_wait_ns).text);
	else if (guard->priority_wait_ns && rule->priority_count)
		printf("; only a request with a priority waits, for up to %s", duration(guard->priority_wait_ns).text);
	puts(".");
}

static void describe_breaker(const struct penstock_breaker_options *breaker)
{
	if (breaker->window_calls)
		printf("  Breaker: of the last %u calls", breaker->window_calls);
	else
		printf("  Breaker: of the calls in the last %s", duration(breaker->window_ns).text);
	printf(", once there are %u, it opens if", breaker->min_calls);
	if (breaker->failure_ratio > 0)
		printf(" %g%% fail", 100 * breaker->failure_ratio);
	if (breaker->failure_count)
		printf("%s %u fail", breaker->failure_ratio > 0 ? " or" : "", breaker->failure_count);
	if (breaker->slow_ratio > 0)
		printf("%s %g%% take over %s", breaker->failure_ratio > 0 || breaker->failure_count ? " or" : "",
		       100 * breaker->slow_ratio, duration(breaker->slow_after_ns).text);
	printf(".\n  It refuses everything for %s, then closes after %u good trial call%s.\n",
	       duration(breaker->open_for_ns).text, breaker->probes, plural(breaker->probes));
}

static void describe_guard(const struct rule *rule, const struct yaml_node *yaml)
{
	const struct guard_settings *guard = rule->guard;
	if (guard->has_gate)
		describe_gate(rule);
	if (guard->has_breaker)
		describe_breaker(&guard->breaker);
	if (guard->has_refund) {
		fputs("  A request is refunded if its status is ", stdout);
		print_list(ps_yaml_get(yaml, "refund"), " or ");
		puts(".");
	}
	if (guard_locks_out(guard))
		printf("  A key that is refused is then locked out for %s.\n",
		       duration(guard->lockout.limit.period_ns).text);
}

static void describe_table(const struct penstock_rules *rules, const struct rule *rule, const struct limit_table *table,
                           const struct yaml_node *map)
{
	for (uint32_t i = 0; table && i < map->count && i < LISTED_MAX; i++) {
		const struct penstock_limit *limit = &rule->limits[table->limits[i]];
		print_text("  Where ", rules->matcher->attributes.names[table->attribute].bytes);
		print_text(" is ", map->items[i].name);
		if (limit->count == PENSTOCK_UNLIMITED)
			fputs(", there is no limit", stdout);
		else if (!rule->has_rate)
			printf(", the limit is %s at once", amount_text(&rule->public, limit->count).text);
		else
			printf(", the limit is %s per %s", amount_text(&rule->public, limit->count).text,
			       period(limit).text);
		if (limit_capacity(limit) != limit->count)
			printf(" with a capacity of %s", amount_text(&rule->public, limit->capacity).text);
		puts(".");
	}
	if (table && map->count > LISTED_MAX)
		printf("  And %u more %s.\n", map->count - LISTED_MAX, map->name);
}

static void describe_priorities(const struct yaml_node *yaml)
{
	size_t count;
	const struct yaml_node *items = ps_yaml_items(ps_yaml_get(yaml, "priority"), &count);
	for (size_t i = 0; i < count; i++) {
		printf("  %s%s of the limit is reserved for %s", i ? "A further " : "",
		       ps_yaml_get(&items[i], "reserve")->text, i ? "those, and for " : "");
		print_selector(&items[i]);
		puts(".");
	}
}

static void describe_room(const struct rule *rule)
{
	printf("  Visitors past the limit wait in a waiting room%s.\n",
	       rule->public.key_count ? ", in a line for each key" : "");
	if (rule->room->opens_ns)
		printf("  It lets nobody in before %s; those who come earlier are shuffled.\n",
		       date(rule->room->opens_ns).text);
	if (rule->room->per_ip_is_default)
		printf("  Each node gives a public address %" PRIu64
		       " tickets per %s, and gives back those that are used.\n",
		       rule->room->per_ip.count, duration(rule->room->per_ip.period_ns).text);
	else if (rule->room->per_ip.count)
		printf("  Each node gives an address %" PRIu64 " tickets per %s.\n", rule->room->per_ip.count,
		       duration(rule->room->per_ip.period_ns).text);
}

static void describe_refusal(const struct rule *rule, const struct yaml_node *yaml)
{
	const struct yaml_node *redirect = ps_yaml_get(ps_yaml_get(yaml, "on_refuse"), "redirect");
	if (rule->public.shadow) {
		puts("  Shadow mode: it reports what it would refuse, and refuses nothing.");
	} else if (rule->room) {
		describe_room(rule);
	} else if (redirect) {
		print_text("  A refused request is redirected to ", redirect->text);
		puts("");
	} else if (rule->refusal && rule->refusal->has_upstream) {
		puts("  A refused request goes to a fallback upstream.");
	} else if (rule->refusal) {
		printf("  A refused request gets this rule's own answer, with status %u.\n",
		       rule->refusal->status ? rule->refusal->status : 429);
	}
}

static void describe_sharing(const struct rule *rule)
{
	static const char *const on_failure[] = { "each node admits its part of the limit", "requests are refused",
		                                  "requests are allowed" };
	if (!rule->is_shared && !(rule->guard && rule->guard->lease_ns))
		puts("  Local: each node has a limit of its own.");
	else
		printf("  Shared through Redis%s; while that is down, %s.\n",
		       rule->shared.confirm_replica ? ", with each charge confirmed by a replica" : "",
		       on_failure[rule->shared.on_failure]);
}

static void describe_other_attributes(const struct penstock_rules *rules)
{
	size_t count, listed = 0;
	const struct penstock_text *inputs = penstock_rules_inputs(rules, &count);
	for (size_t i = 0; i < count; i++) {
		if (ps_attribute_is_http(inputs[i]))
			continue;
		print_text(listed++ ? ", " : "\nRequests through the gateway never have these attributes: ",
		           inputs[i].bytes);
	}
	if (listed)
		puts(".");
}

/* Prints a paragraph for each rule. Conditions and keys are quoted as they are written under `root`. */
static void describe_rules(const struct penstock_rules *rules, const struct yaml_node *root)
{
	for (const struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++) {
		const struct yaml_node *yaml = ps_rule_yaml(root, rule->public.index);
		printf("\n%s\n  Covers ", rule->public.name);
		print_selector(yaml);
		puts(".");
		if (rule->active)
			describe_schedule(rule, yaml);
		describe_key(rule, yaml);
		describe_cost(rule);
		if (rule->has_rate)
			describe_limit(rule);
		if (rule->guard)
			describe_guard(rule, yaml);
		describe_table(rules, rule, rule->overrides, ps_yaml_get(yaml, "overrides"));
		describe_table(rules, rule, rule->tiers, ps_yaml_get(yaml, "tiers"));
		describe_priorities(yaml);
		describe_refusal(rule, yaml);
		if (rules->has_redis)
			describe_sharing(rule);
	}
	if (ps_yaml_get(root, "gateway"))
		describe_other_attributes(rules);
}

static int check(const struct rule_file *file, const char *path)
{
	struct penstock_error error;
	if (!server_check(file->root, file->rules, &error)) {
		print_error("%s", error.message);
		return EXIT_BAD_INPUT;
	}
	const size_t count = penstock_rules_count(file->rules);
	printf("%s is valid: %zu rule%s.\n", path, count, plural(count));
	describe_rules(file->rules, file->root);
	return EXIT_OK;
}

int check_command(int argc, char **argv)
{
	static const struct option options[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
	int status;
	if (!read_flags(argc, argv, options, help, &status))
		return status;
	if (argc - optind != 1)
		return usage_error("check", "check needs one rule file");
	struct rule_file file;
	status = rule_file_load(argv[optind], &file);
	if (status == EXIT_OK)
		status = check(&file, argv[optind]);
	rule_file_free(&file);
	return status;
}
