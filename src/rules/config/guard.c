#include "rules/config/guard.h"

#include "core/resilience/breaker.h"
#include "core/resilience/gate.h"
#include "rules/config/read.h"

#define DEFAULT_LEASE_NS (10 * PENSTOCK_SECOND)
#define LEASE_NS_MIN (200 * PENSTOCK_MILLISECOND)
#define AUTO_PRIORITY_WAIT_NS PENSTOCK_SECOND

static bool read_count(const struct yaml_node *yaml, uint32_t most, uint32_t *count, struct penstock_error *error)
{
	uint64_t value = *count;
	const bool is_read = ps_yaml_integer(yaml, 1, most, &value, error);
	*count = (uint32_t)value;
	return is_read;
}

static bool read_breaker(const struct yaml_node *map, struct penstock_breaker_options *options,
                         struct penstock_error *error)
{
	if (!ps_yaml_names(map,
	                   NAMES("failure_ratio", "failure_count", "slow_ratio", "slow_after", "min_calls", "window",
	                         "window_calls", "open_for", "probes", "probe_timeout"),
	                   error) ||
	    !ps_yaml_ratio(ps_yaml_get(map, "failure_ratio"), &options->failure_ratio, error) ||
	    !read_count(ps_yaml_get(map, "failure_count"), UINT32_MAX, &options->failure_count, error) ||
	    !ps_yaml_ratio(ps_yaml_get(map, "slow_ratio"), &options->slow_ratio, error) ||
	    !ps_yaml_period(ps_yaml_get(map, "slow_after"), &options->slow_after_ns, error) ||
	    !read_count(ps_yaml_get(map, "min_calls"), UINT32_MAX, &options->min_calls, error) ||
	    !ps_yaml_period(ps_yaml_get(map, "window"), &options->window_ns, error) ||
	    !read_count(ps_yaml_get(map, "window_calls"), PENSTOCK_WINDOW_CALLS_MAX, &options->window_calls, error) ||
	    !ps_yaml_period(ps_yaml_get(map, "open_for"), &options->open_for_ns, error) ||
	    !read_count(ps_yaml_get(map, "probes"), PENSTOCK_PROBES_MAX, &options->probes, error) ||
	    !ps_yaml_period(ps_yaml_get(map, "probe_timeout"), &options->probe_timeout_ns, error))
		return false;
	const char *problem = penstock_breaker_problem(options);
	*options = ps_breaker_defaults(options);
	return !problem || ps_yaml_fail_name(map, error, "%s", problem);
}

static bool read_permits(const struct yaml_node *yaml, uint64_t *count, struct penstock_error *error)
{
	*count = PENSTOCK_UNLIMITED;
	return (yaml->kind == YAML_TEXT && text_is(penstock_text(yaml->text), "unlimited")) ||
	       ps_yaml_integer(yaml, 0, PENSTOCK_PERMITS_MAX, count, error);
}

static bool read_adaptive(const struct rule_reader *reader, struct penstock_gate_options *gate)
{
	*gate = (struct penstock_gate_options){ .limit = PENSTOCK_AUTO, .min_limit = 1 };
	if (!ps_rule_forbid(reader, NAMES("key", "tier", "tiers"),
	                    "cannot go with `concurrency: auto`, which measures one backend") ||
	    !read_count(setting(reader, "min_concurrency"), PENSTOCK_PERMITS_MAX, &gate->min_limit, reader->error))
		return false;
	gate->max_limit = (uint32_t)greatest(GATE_DEFAULT_MAX_LIMIT, gate->min_limit);
	const struct yaml_node *max = setting(reader, "max_concurrency");
	return read_count(max, PENSTOCK_PERMITS_MAX, &gate->max_limit, reader->error) &&
	       (gate->min_limit <= gate->max_limit || ps_yaml_check(max, "is below min_concurrency", reader->error));
}

static bool read_fixed(const struct rule_reader *reader, struct penstock_gate_options *gate)
{
	const struct yaml_node *yaml = setting(reader, "concurrency");
	uint64_t count;
	if (!read_permits(yaml, &count, reader->error))
		return yaml->kind == YAML_TEXT &&
		       ps_yaml_check(yaml, "is not `auto` or a whole number up to 1000000", reader->error);
	gate->limit = (uint32_t)least(count, PENSTOCK_PERMITS_MAX);
	return ps_rule_forbid(reader, NAMES("min_concurrency", "max_concurrency"), "is only for `concurrency: auto`");
}

static bool read_gate(const struct rule_reader *reader, struct guard_settings *guard)
{
	const struct yaml_node *yaml = setting(reader, "concurrency"), *max_wait = setting(reader, "max_wait");
	const bool is_auto = yaml->kind == YAML_TEXT && text_is(penstock_text(yaml->text), "auto");
	if (setting(reader, "rate") || setting(reader, "total"))
		return ps_yaml_fail_name(yaml, reader->error,
		                         "`concurrency` stands in place of `%s`; for both, write two rules",
		                         setting(reader, "rate") ? "rate" : "total");
	if (!(is_auto ? read_adaptive : read_fixed)(reader, &guard->gate) ||
	    !ps_yaml_duration(max_wait, &guard->max_wait_ns, reader->error))
		return false;
	if (guard->max_wait_ns > PENSTOCK_PERIOD_MAX)
		return ps_yaml_check(max_wait, "is longer than a year", reader->error);
	guard->priority_wait_ns = is_auto && !max_wait ? AUTO_PRIORITY_WAIT_NS : guard->max_wait_ns;
	guard->gate.queue = GATE_DEFAULT_QUEUE;
	if (!guard->max_wait_ns)
		return ps_rule_forbid(reader, NAMES("queue"), "needs a `max_wait`, since no request waits without one");
	return read_count(setting(reader, "queue"), PENSTOCK_PERMITS_MAX, &guard->gate.queue, reader->error);
}

static bool check_settings_apply(const struct rule_reader *reader, bool has_gate, bool has_breaker)
{
	if (!has_gate && !ps_rule_forbid(reader, NAMES("queue", "min_concurrency", "max_concurrency", "lease"),
	                                 "is only for a rule with `concurrency`"))
		return false;
	if (has_breaker &&
	    !ps_rule_forbid(reader, NAMES("key"),
	                    "cannot go with a `breaker`, which watches one backend: write a rule for each"))
		return false;
	if (setting(reader, "rate") || setting(reader, "total") || (!has_gate && !has_breaker))
		return true;
	return ps_rule_forbid(reader,
	                      NAMES("algorithm", "capacity", "slots", "align", "warmup", "cold_factor", "ramp", "cost",
	                            "decimals", "when_full", "confirm", "refund", "reset_on", "block_for"),
	                      "is only for a rule with a `rate`") &&
	       (has_gate || ps_rule_forbid(reader, NAMES("max_wait", "tier", "tiers", "priority"),
	                                   "is only for a rule with a `rate` or `concurrency`"));
}

static bool is_given(const struct rule_reader *reader, const char *name)
{
	return setting(reader, name) && setting(reader, name)->kind != YAML_EMPTY;
}

static bool has_success(const struct statuses *set)
{
	for (unsigned status = 100; status < 400; status++)
		if (statuses_have(set, status))
			return true;
	return false;
}

bool ps_guard_read(const struct rule_reader *reader)
{
	struct rule *rule = reader->rule;
	struct guard_settings read = {
		.has_gate = setting(reader, "concurrency"),
		.has_breaker = setting(reader, "breaker"),
		.has_refund = is_given(reader, "refund"),
		.has_reset = is_given(reader, "reset_on"),
		.lockout.limit = { .algorithm = PENSTOCK_FIXED_WINDOW, .count = 1, .from_first_request = true },
	};
	if (!check_settings_apply(reader, read.has_gate, read.has_breaker) ||
	    (read.has_gate && !read_gate(reader, &read)) ||
	    (read.has_breaker && !read_breaker(setting(reader, "breaker"), &read.breaker, reader->error)) ||
	    !ps_yaml_statuses(setting(reader, "refund"), &read.refunded, reader->error) ||
	    !ps_yaml_statuses(setting(reader, "reset_on"), &read.resetting, reader->error) ||
	    !ps_yaml_period(setting(reader, "block_for"), &read.lockout.limit.period_ns, reader->error))
		return false;
	rule->has_rate = setting(reader, "rate") || setting(reader, "total") || (!read.has_gate && !read.has_breaker);
	if (!read.has_gate && !read.has_breaker && !guard_needs_status(&read) && !guard_locks_out(&read))
		return true;
	read.lockout.counts_failures = guard_locks_out(&read) && (read.has_reset || has_success(&read.refunded));
	if (!(rule->guard = ps_arena_take(&reader->rules->arena, sizeof read)))
		return ps_out_of_memory(reader->error);
	*rule->guard = read;
	if (!rule->has_rate)
		rule->fixed_cost = 1; /* one permit, whatever the request's cost */
	return true;
}

bool ps_guard_read_limit(const struct rule_reader *reader, const struct yaml_node *entry, struct penstock_limit *limit)
{
	*limit = (struct penstock_limit){ .count = PENSTOCK_UNLIMITED };
	if (!reader->rule->guard->has_gate || reader->rule->guard->gate.limit == PENSTOCK_AUTO)
		return true;
	if (entry->kind != YAML_MAP)
		return read_permits(entry, &limit->count, reader->error);
	return ps_yaml_names(entry, NAMES("concurrency"), reader->error) &&
	       ps_yaml_require(entry, "concurrency", reader->error) &&
	       read_permits(ps_yaml_get(entry, "concurrency"), &limit->count, reader->error);
}

/* Name something that the store keeps beside the rule's own count. No rule's name has a #. */
static bool name_beside(const struct rule_reader *reader, const char *suffix, struct penstock_rule *named)
{
	const struct penstock_rule *rule = &reader->rule->public;
	char *name = ps_arena_take(&reader->rules->arena, strlen(rule->name) + strlen(suffix) + 1);
	if (!name)
		return ps_out_of_memory(reader->error);
	stpcpy(stpcpy(name, rule->name), suffix);
	*named = (struct penstock_rule){ .name = name, .index = rule->index };
	return true;
}

static bool share_lockout(const struct rule_reader *reader)
{
	struct lockout *lockout = &reader->rule->guard->lockout;
	if (!name_beside(reader, "#block", &lockout->named) ||
	    !name_beside(reader, "#failures", &lockout->failures_named))
		return false;
	lockout->failures_named.decimals = reader->rule->public.decimals;
	/* While the store is away, the rule's own limit decides what becomes of a request. */
	lockout->shared = (struct penstock_shared_rule){ .rule = &lockout->named,
		                                         .limits = &lockout->limit,
		                                         .limit_count = 1,
		                                         .has_priority = true,
		                                         .on_failure = PENSTOCK_FAILURE_ALLOW };
	lockout->shared.is_hard_cap = reader->rule->is_hard_cap || lockout->limit.period_ns >= PENSTOCK_HOUR;
	return true;
}

bool ps_guard_read_sharing(const struct rule_reader *reader)
{
	struct rule *rule = reader->rule;
	struct guard_settings *guard = rule->guard;
	if (rule->room && guard_locks_out(guard))
		return ps_yaml_fail_name(setting(reader, "block_for"), reader->error,
		                         "`block_for` cannot go with a waiting room");
	if (rule->has_rate)
		return !guard_locks_out(guard) || share_lockout(reader);
	if (rule->room)
		return ps_yaml_fail_name(setting(reader, "on_refuse"), reader->error,
		                         "a waiting room needs a rule with a `rate`");
	const bool wants_sharing = rule->is_shared;
	rule->is_shared = false;
	if (!wants_sharing)
		return ps_rule_forbid(reader, NAMES("lease"), "is for shared rules, and this one is local");
	if (!guard->has_gate || guard->gate.limit == PENSTOCK_AUTO || rule->public.shadow)
		return ps_rule_forbid(
		        reader, NAMES("scope", "on_store_failure", "lease"),
		        "does not apply: each node has its own breakers, and its own permits under `concurrency: auto` "
		        "or in shadow mode");
	if (!setting(reader, "on_store_failure"))
		rule->shared.on_failure = PENSTOCK_FAILURE_REFUSE;
	guard->lease_ns = DEFAULT_LEASE_NS;
	return ps_yaml_period(setting(reader, "lease"), &guard->lease_ns, reader->error) &&
	       (guard->lease_ns >= LEASE_NS_MIN ||
	        ps_yaml_check(setting(reader, "lease"), "must be at least 200ms", reader->error));
}
