/* Imports Alibaba Sentinel's rule files. A rule does not state its type, so that is inferred from its fields. */
#include <string.h>

#include "cli/import/importers.h"
#include "cli/import/pattern.h"
#include "cli/import/setting.h"
#include "rules/yaml/document.h"

enum {
	GRADE_THREADS = 0,
	STRATEGY_RELATED = 1,
	STRATEGY_CHAIN = 2,
	BEHAVIOR_WARMS_UP = 1, /* these two are bits */
	BEHAVIOR_QUEUES = 2,
	DEGRADE_SLOW = 0,
	DEGRADE_ERROR_RATIO = 1,
};

struct sentinel_rule {
	struct draft *draft;
	struct imported_setting *rule;
	GHashTable *named_origins; /* by resource: the callers that have flow rules of their own */
	const char *resource;
	const char *origin; /* a description of the Sentinel rule, for comments and messages */
	const char *match;  /* the conditions that pick the resource */
	GPtrArray *key;
};

static double number(const struct sentinel_rule *source, const char *name, double otherwise)
{
	return setting_number(setting_get(source->rule, name), otherwise);
}

static const char *text(const struct sentinel_rule *source, const char *name, const char *otherwise)
{
	return setting_text(setting_get(source->rule, name), otherwise);
}

static int choice(const struct sentinel_rule *source, const char *name, int otherwise, int most)
{
	const double value = number(source, name, otherwise);
	if (value >= 0 && value <= most && value == (int)value)
		return (int)value;
	draft_fail(source->draft, setting_get(source->rule, name)->position, "%s must be from 0 to %d", name, most);
	return otherwise;
}

static int64_t duration(const struct sentinel_rule *source, const char *name, double otherwise, int64_t unit_ns)
{
	const double ns = number(source, name, otherwise) * (double)unit_ns;
	return (int64_t)CLAMP(ns, 0, (double)PENSTOCK_TIME_MAX);
}

static double whole(double count)
{
	return (double)(int64_t)(count + 1e-9);
}

static void omit(const struct sentinel_rule *source, const char *reason)
{
	draft_omit(source->draft, source->rule->position, "%s: %s", source->origin, reason);
	setting_skip(source->rule);
}

/* The web adapters name a resource after its URL, with or without the method. */
static const char *match_of_name(struct draft *draft, const char *resource)
{
	const size_t letters = strspn(resource, "ABCDEFGHIJKLMNOPQRSTUVWXYZ");
	if (letters && g_str_has_prefix(resource + letters, ":/"))
		return draft_text(draft, "method: %.*s, path: %s", (int)letters, resource,
		                  draft_quoted(draft, resource + letters + 1));
	return draft_text(draft, "%s: %s", *resource == '/' ? "path" : "resource", draft_quoted(draft, resource));
}

/* Returns: false if the rule has been left out. */
static bool read_resource(struct sentinel_rule *source, const char *type)
{
	struct draft *draft = source->draft;
	source->origin = draft_text(draft, "%s rule for %s", type, source->resource);
	if (!setting_bool(setting_get(source->rule, "regex"), false)) {
		source->match = match_of_name(draft, source->resource);
		if (strchr(source->resource, '*'))
			draft_differs(draft, source->rule->position, "a * in a resource's name matches any text");
		return true;
	}
	const GPtrArray *patterns = patterns_of_regex(draft, source->resource, true);
	if (!patterns) {
		omit(source, "this regular expression cannot be written with * alone");
		return false;
	}
	const char *attribute = *(char *)patterns->pdata[0] == '/' ? "path" : "resource";
	source->match = draft_text(draft, "%s: %s", attribute, draft_quoted_list(draft, patterns));
	g_ptr_array_add(source->key, (void *)attribute);
	return true;
}

static void begin(const struct sentinel_rule *source, const char *type)
{
	struct draft *draft = source->draft;
	rule_begin(draft, source->rule->position, draft_text(draft, "%s-%s", type, source->resource), source->origin);
	rule_line(draft, "match: {%s}", source->match);
}

static void write_key(const struct sentinel_rule *source, bool skips_missing)
{
	if (source->key->len)
		rule_line(source->draft, "key: [%s]", draft_join(source->draft, source->key, ", "));
	if (skips_missing)
		rule_line(source->draft, "missing_key: skip");
}

static void write_refusal_of_all(struct draft *draft)
{
	rule_line(draft, "algorithm: fixed-window\n    rate: 0/s");
}

static void write_concurrency(struct draft *draft, double count)
{
	if (count < 1)
		write_refusal_of_all(draft);
	else
		rule_line(draft, "concurrency: %.0f", whole(count));
}

static void write_window(struct draft *draft, double count)
{
	rule_line(draft, "algorithm: sliding-window\n    rate: %s", draft_rate(draft, whole(count), PENSTOCK_SECOND));
	rule_differs(draft, "the count holds for every span of one second; Sentinel's two half-second slots let more "
	                    "through around their edges");
}

/* The queue holds what can leave within the longest wait. */
static double queue_capacity(double count, int64_t period_ns, int64_t max_wait_ns)
{
	return whole(MIN(count * (double)max_wait_ns / (double)period_ns, 1e15)) + 1;
}

static void note_sharing(const struct sentinel_rule *source)
{
	struct imported_setting *config = setting_get(source->rule, "clusterConfig");
	setting_skip(config);
	if (!setting_bool(setting_get(source->rule, "clusterMode"), false))
		rule_differs(source->draft,
		             "Sentinel counted in each instance of the application; a rule counts all the "
		             "callers of one Penstock together");
	else if (setting_number(setting_get(config, "thresholdType"), 0) == 1)
		rule_differs(source->draft,
		             "clusterConfig is not carried over; to share a limit among several Penstock "
		             "nodes, add a `redis` section");
	else
		rule_differs(source->draft, "this cluster limit was per instance and is now the total: multiply it by "
		                            "the number of instances; clusterConfig is not carried over");
}

static void write_flow_limit(const struct sentinel_rule *source, double count)
{
	struct draft *draft = source->draft;
	const int behavior = choice(source, "controlBehavior", 0, 3);
	const int64_t warmup_ns = duration(source, "warmUpPeriodSec", 10, PENSTOCK_SECOND);
	const int64_t max_wait_ns = duration(source, "maxQueueingTimeMs", 500, PENSTOCK_MILLISECOND);
	if (choice(source, "grade", 1, 1) == GRADE_THREADS) {
		write_concurrency(draft, count);
	} else if (!behavior || count <= 0) {
		write_window(draft, count);
	} else {
		rule_line(draft, "algorithm: %s-bucket", behavior & BEHAVIOR_QUEUES ? "leaky" : "token");
		rule_line(draft, "rate: %s", draft_rate(draft, count, PENSTOCK_SECOND));
		if (behavior & BEHAVIOR_QUEUES)
			rule_line(draft, "capacity: %.0f\n    max_wait: %s",
			          queue_capacity(count, PENSTOCK_SECOND, max_wait_ns),
			          draft_duration(draft, max_wait_ns));
		if (behavior & BEHAVIOR_WARMS_UP) {
			rule_line(draft, "warmup: %s", draft_duration(draft, warmup_ns));
			rule_differs(draft, "warm-up also starts at a third of the rate, but climbs by another curve");
		}
	}
}

static void import_flow(struct sentinel_rule *source)
{
	struct draft *draft = source->draft;
	const int strategy = choice(source, "strategy", 0, 2);
	const char *caller = text(source, "limitApp", "default"), *entrance = text(source, "refResource", "");
	const bool is_for_others = !strcmp(caller, "other");
	if (strategy == STRATEGY_RELATED) {
		omit(source, "a rule cannot limit one resource by the traffic of another; `priority` comes closest");
		return;
	}
	if (strategy == STRATEGY_CHAIN)
		source->match = draft_text(draft, "%s, entrance: %s", source->match, draft_quoted(draft, entrance));
	if (*caller && !is_for_others && strcmp(caller, "default") != 0)
		source->match = draft_text(draft, "%s, origin: %s", source->match, draft_quoted(draft, caller));
	begin(source, "flow");
	const GPtrArray *named = g_hash_table_lookup(source->named_origins, source->resource);
	if (is_for_others && named)
		rule_line(draft, "unless: {origin: %s}", draft_quoted_list(draft, named));
	if (is_for_others)
		g_ptr_array_add(source->key, "origin");
	write_key(source, is_for_others);
	write_flow_limit(source, number(source, "count", 0));
	note_sharing(source);
	rule_end(draft);
}

/* Returns: the limit's settings for one count, joined by `separator`. */
static const char *parameter_limit(const struct sentinel_rule *source, double count, const char *separator)
{
	struct draft *draft = source->draft;
	const int64_t period_ns = MAX(duration(source, "durationInSec", 1, PENSTOCK_SECOND), 1);
	const int64_t max_wait_ns = duration(source, "maxQueueingTimeMs", 0, PENSTOCK_MILLISECOND);
	const double burst = number(source, "burstCount", 0);
	const char *rate = draft_text(draft, "rate: %s", draft_rate(draft, whole(MAX(count, 0)), period_ns));
	if (count < 1)
		return rate;
	if (choice(source, "controlBehavior", 0, 3) != BEHAVIOR_QUEUES)
		return draft_text(draft, "%s%scapacity: %.0f", rate, separator, whole(count) + burst);
	return draft_text(draft, "%s%scapacity: %.0f%smax_wait: %s", rate, separator,
	                  queue_capacity(whole(count), period_ns, max_wait_ns), separator,
	                  draft_duration(draft, max_wait_ns));
}

static void write_overrides(const struct sentinel_rule *source, bool counts_threads)
{
	struct draft *draft = source->draft;
	const struct imported_setting *items = setting_get(source->rule, "paramFlowItemList");
	if (setting_count(items))
		rule_line(draft, "overrides:");
	for (size_t i = 0; i < setting_count(items); i++) {
		const struct imported_setting *item = setting_at(items, i);
		const char *value = setting_text(setting_get(item, "object"), "");
		const double count = setting_number(setting_get(item, "count"), 0);
		setting_get(item, "classType"); /* values are compared as text */
		if (strchr(value, '*'))
			rule_differs(draft, "a * in an argument's value matches any text");
		if (counts_threads)
			rule_line(draft, "  %s: %.0f", draft_quoted(draft, value), whole(count));
		else
			rule_line(draft, "  %s: {%s}", draft_quoted(draft, value),
			          parameter_limit(source, count, ", "));
	}
}

static void import_parameter(struct sentinel_rule *source)
{
	struct draft *draft = source->draft;
	const bool counts_threads = choice(source, "grade", 1, 1) == GRADE_THREADS;
	const double count = number(source, "count", 0);
	const char *limit = parameter_limit(source, count, "\n    ");
	g_ptr_array_add(source->key, draft_text(draft, "arg.%.0f", number(source, "paramIdx", 0)));
	setting_get(source->rule, "limitApp"); /* Sentinel ignores it here too */
	begin(source, "hot");
	write_key(source, true);
	if (counts_threads)
		rule_line(draft, "concurrency: %.0f", whole(count));
	else
		rule_line(draft, "algorithm: %s-bucket\n    %s",
		          choice(source, "controlBehavior", 0, 3) == BEHAVIOR_QUEUES ? "leaky" : "token", limit);
	write_overrides(source, counts_threads);
	rule_differs(draft, "a hot parameter's tokens return steadily; Sentinel added them once per durationInSec");
	note_sharing(source);
	rule_end(draft);
}

/* Sentinel's breaker opens above its threshold and Penstock's at it, so the threshold is raised by the least step. */
static double just_above(double ratio)
{
	return MIN(ratio + 1e-6, 1);
}

static void import_degrade(struct sentinel_rule *source)
{
	struct draft *draft = source->draft;
	const int grade = choice(source, "grade", DEGRADE_SLOW, 2);
	const double count = number(source, "count", 0), slow_ratio = number(source, "slowRatioThreshold", 1);
	setting_get(source->rule, "limitApp"); /* Sentinel ignores it here too */
	begin(source, "degrade");
	rule_line(draft, "breaker:");
	if (grade == DEGRADE_SLOW)
		rule_line(draft, "  slow_ratio: %.6g\n      slow_after: %s", just_above(slow_ratio),
		          draft_duration(draft, duration(source, "count", 0, PENSTOCK_MILLISECOND)));
	else if (grade == DEGRADE_ERROR_RATIO)
		rule_line(draft, "  failure_ratio: %.6f", just_above(count));
	else
		rule_line(draft, "  failure_count: %.0f", whole(count) + 1);
	rule_line(draft, "  min_calls: %.0f", number(source, "minRequestAmount", 5));
	rule_line(draft, "  window: %s",
	          draft_duration(draft, duration(source, "statIntervalMs", 1000, PENSTOCK_MILLISECOND)));
	rule_line(draft, "  open_for: %s\n      probes: 1",
	          draft_duration(draft, duration(source, "timeWindow", 0, PENSTOCK_SECOND)));
	rule_differs(draft, "a breaker opens at its threshold and Sentinel's above it, so the threshold is raised by "
	                    "the least step; its window slides, where Sentinel's started afresh");
	if (source->key->len)
		rule_differs(draft, "all the resources that match share one breaker");
	rule_end(draft);
}

static void import_authority(struct sentinel_rule *source)
{
	struct draft *draft = source->draft;
	g_auto(GStrv) names = g_strsplit(text(source, "limitApp", ""), ",", -1);
	GPtrArray *callers = draft_list(draft);
	for (char **name = names; *name; name++)
		if (**name)
			g_ptr_array_add(callers, *name);
	const char *list = draft_quoted_list(draft, callers);
	const bool is_deny_list = choice(source, "strategy", 0, 1);
	if (!callers->len) {
		omit(source, "it names no caller, so Sentinel ignores it too");
		return;
	}
	source->match = draft_text(draft, "%s, origin: %s", source->match, is_deny_list ? list : "\"*\"");
	begin(source, "authority");
	if (!is_deny_list)
		rule_line(draft, "unless: {origin: %s}  # as in Sentinel, a caller with no origin passes too", list);
	if (strchr(list, '*'))
		rule_differs(draft, "a * in a caller's name matches any text");
	write_refusal_of_all(draft);
	rule_end(draft);
}

static void import_system(const struct sentinel_rule *source)
{
	struct draft *draft = source->draft;
	const struct file_position position = source->rule->position;
	for (const char *const *name = NAMES("qps", "maxThread"); *name; name++) {
		const double count = number(source, *name, -1);
		if (count < 0)
			continue;
		rule_begin(draft, position, draft_text(draft, "system-%s", *name), "system rule");
		(strcmp(*name, "qps") ? write_concurrency : write_window)(draft, count);
		rule_differs(draft, "a system rule covers every request, not only a process's inbound calls");
		rule_end(draft);
	}
	for (const char *const *name = NAMES("highestSystemLoad", "highestCpuUsage", "avgRt"); *name; name++)
		if (number(source, *name, -1) >= 0)
			draft_omit(draft, position,
			           "system rule on %s: Penstock does not watch the application's machine; "
			           "`concurrency: auto` sheds load by its latency",
			           *name);
	setting_get(source->rule, "limitApp");
}

static bool has_any(const struct imported_setting *rule, const char *const *names)
{
	for (; *names; names++)
		if (setting_text(setting_get(rule, *names), NULL))
			return true;
	return false;
}

static void import_rule(struct sentinel_rule *source)
{
	const struct imported_setting *rule = source->rule;
	if (has_any(rule, NAMES("qps", "maxThread", "highestSystemLoad", "highestCpuUsage", "avgRt"))) {
		import_system(source);
	} else if (!*source->resource) {
		draft_fail(source->draft, rule->position, "this is no Sentinel rule: it has no `resource`");
	} else if (has_any(rule, NAMES("resourceMode", "intervalSec"))) {
		source->origin = draft_text(source->draft, "gateway flow rule for %s", source->resource);
		omit(source, "it names a route or an API group whose paths are not in this file");
	} else if (!has_any(rule, NAMES("count"))) {
		if (has_any(rule, NAMES("grade", "controlBehavior", "paramIdx", "timeWindow")) ||
		    !strcmp(text(source, "limitApp", "default"), "default"))
			draft_fail(source->draft, rule->position, "the rule for %s has no `count`", source->resource);
		else if (read_resource(source, "authority"))
			import_authority(source);
	} else if (number(source, "count", 0) < 0) {
		source->origin = draft_text(source->draft, "rule for %s", source->resource);
		omit(source, "its count is negative, so Sentinel ignores it too");
	} else if (has_any(rule, NAMES("paramIdx"))) {
		if (read_resource(source, "hot-parameter"))
			import_parameter(source);
	} else if (has_any(rule, NAMES("timeWindow"))) {
		if (read_resource(source, "degrade"))
			import_degrade(source);
	} else if (read_resource(source, "flow")) {
		import_flow(source);
	}
}

/* Sentinel's dashboard wraps some rules in a record of its own. */
static void collect_rule(GPtrArray *rules, struct imported_setting *record)
{
	struct imported_setting *inner = setting_get(record, "rule");
	for (const char *const *name = NAMES("id", "app", "ip", "port", "gmtCreate", "gmtModified"); *name; name++) {
		setting_get(record, *name);
		setting_get(inner, *name);
	}
	for (size_t i = 0; inner && i < setting_count(record); i++)
		if (record->children->pdata[i] != inner)
			setting_skip(setting_at(record, i));
	g_ptr_array_add(rules, inner ? inner : record);
}

static GHashTable *find_named_origins(struct draft *draft, const GPtrArray *rules)
{
	GHashTable *origins = draft_table(draft);
	for (guint i = 0; i < rules->len; i++) {
		const struct sentinel_rule source = { draft, rules->pdata[i], .resource = "" };
		const char *caller = text(&source, "limitApp", ""), *resource = text(&source, "resource", "");
		if (!has_any(source.rule, NAMES("count")) || has_any(source.rule, NAMES("paramIdx", "timeWindow")) ||
		    g_strv_contains(NAMES("", "default", "other"), caller))
			continue;
		if (!g_hash_table_contains(origins, resource))
			g_hash_table_insert(origins, (void *)resource, draft_list(draft));
		g_ptr_array_add(g_hash_table_lookup(origins, resource), (void *)caller);
	}
	return origins;
}

void import_sentinel(struct draft *draft, char *const *paths)
{
	GPtrArray *roots = draft_list(draft), *rules = draft_list(draft);
	for (const char *content; *paths && (content = draft_read_file(draft, *paths)); paths++) {
		struct imported_setting *root = setting_root(draft, *paths);
		g_ptr_array_add(roots, root);
		setting_add_yaml(root, content, false);
		if (!root->is_list && root->children)
			collect_rule(rules, root);
		for (size_t i = 0; root->is_list && i < setting_count(root); i++)
			collect_rule(rules, setting_at(root, i));
	}
	GHashTable *origins = find_named_origins(draft, rules);
	for (guint i = 0; i < rules->len && !draft->error; i++) {
		struct sentinel_rule source = { draft, rules->pdata[i], origins, .key = draft_list(draft) };
		source.resource = text(&source, "resource", "");
		import_rule(&source);
	}
	for (guint i = 0; i < roots->len; i++)
		setting_list_unread(roots->pdata[i]);
	g_string_append(draft->sections,
	                "# Callers send the attributes `resource` (for a URL: `path` and `method`), `origin` for the\n"
	                "# calling application, `entrance` for the call chain, and `arg.0`, `arg.1`... for "
	                "arguments.\n" DRAFT_API_SECTION);
}
