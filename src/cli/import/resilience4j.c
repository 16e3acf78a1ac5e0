/* Imports Resilience4j's instances, as Spring Boot configures them. */

#include "cli/import/importers.h"
#include "cli/import/spring_config.h"
#include "penstock/limit.h"
#include "util/macros.h"

#define BASES_MAX 16

/* An instance, then the templates that it falls back on. */
struct resilience4j_instance {
	struct draft *draft;
	const struct imported_setting *layers[BASES_MAX + 2];
	size_t layer_count;
};

static const struct imported_setting *find(const struct resilience4j_instance *instance, const char *name)
{
	const struct imported_setting *found = NULL;
	for (size_t i = instance->layer_count; i--;) {
		const struct imported_setting *setting = setting_get(instance->layers[i], name);
		found = setting ? setting : found;
	}
	return found;
}

static double number(const struct resilience4j_instance *instance, const char *name, double otherwise)
{
	return setting_number(find(instance, name), otherwise);
}

static const char *duration(const struct resilience4j_instance *instance, const char *name, int64_t otherwise_ns)
{
	return draft_duration(instance->draft, setting_duration(find(instance, name), otherwise_ns));
}

static void begin(const struct resilience4j_instance *instance, const char *type)
{
	struct draft *draft = instance->draft;
	const struct imported_setting *own = instance->layers[0];
	rule_begin(draft, own->position, draft_text(draft, "%s-%s", own->name, type),
	           draft_text(draft, "%s %s", type, own->name));
	rule_line(draft, "match: {resource: %s}", draft_quoted(draft, own->name));
	rule_differs(draft,
	             "Resilience4j counted in each instance of the application; a rule counts all the callers of "
	             "one Penstock together");
}

static void import_rate_limiter(const struct resilience4j_instance *instance)
{
	struct draft *draft = instance->draft;
	const int64_t timeout_ns = setting_duration(find(instance, "timeoutDuration"), 5 * PENSTOCK_SECOND);
	const int64_t period_ns = setting_duration(find(instance, "limitRefreshPeriod"), 500);
	const double count = number(instance, "limitForPeriod", 50);
	begin(instance, "ratelimiter");
	rule_line(draft, "algorithm: %s", timeout_ns ? "token-bucket" : "fixed-window");
	rule_line(draft, "rate: %s", draft_rate(draft, MAX(count, 0), period_ns));
	if (timeout_ns) {
		rule_line(draft, "max_wait: %s", draft_duration(draft, timeout_ns));
		rule_differs(draft, "callers wait up to timeoutDuration, so this is a token bucket: permits return "
		                    "steadily, not all at the start of a period");
	} else {
		rule_differs(draft, "periods start on the clock, not when the application started");
	}
	if (period_ns < PENSTOCK_MILLISECOND)
		rule_differs(draft, "limitRefreshPeriod (500 ns unless set) is under 1 ms, so the same rate is given "
		                    "over a longer period");
	rule_end(draft);
}

static void import_breaker(const struct resilience4j_instance *instance)
{
	struct draft *draft = instance->draft;
	const double size = number(instance, "slidingWindowSize", 100);
	const double least_calls = number(instance, "minimumNumberOfCalls", 100);
	const bool is_timed = setting_names_match(setting_text(find(instance, "slidingWindowType"), ""), "time-based");
	const int64_t probe_ns = setting_duration(find(instance, "maxWaitDurationInHalfOpenState"), 0);
	/* Marked as read: it makes no visible difference. */
	find(instance, "automaticTransitionFromOpenToHalfOpenEnabled");
	begin(instance, "circuitbreaker");
	rule_line(draft, "breaker:\n      failure_ratio: %.6g", number(instance, "failureRateThreshold", 50) / 100);
	rule_line(draft, "  slow_ratio: %.6g", number(instance, "slowCallRateThreshold", 100) / 100);
	rule_line(draft, "  slow_after: %s", duration(instance, "slowCallDurationThreshold", PENSTOCK_MINUTE));
	rule_line(draft, "  min_calls: %.0f", is_timed ? least_calls : MIN(least_calls, size));
	rule_line(draft, is_timed ? "  window: %.0fs" : "  window_calls: %.0f", size);
	rule_line(draft, "  open_for: %s", duration(instance, "waitDurationInOpenState", PENSTOCK_MINUTE));
	rule_line(draft, "  probes: %.0f", number(instance, "permittedNumberOfCallsInHalfOpenState", 10));
	if (probe_ns)
		rule_line(draft, "  probe_timeout: %s", draft_duration(draft, probe_ns));
	else
		rule_differs(draft, "trial calls that never report time out, and the breaker opens again");
	rule_differs(draft, "a breaker sees no exceptions: the caller reports each outcome, and in the gateway a 5xx "
	                    "or a timeout is a failure");
	rule_end(draft);
}

static void import_bulkhead(const struct resilience4j_instance *instance)
{
	const int64_t wait_ns = setting_duration(find(instance, "maxWaitDuration"), 0);
	begin(instance, "bulkhead");
	rule_line(instance->draft, "concurrency: %.0f", number(instance, "maxConcurrentCalls", 25));
	if (wait_ns)
		rule_line(instance->draft, "max_wait: %s", draft_duration(instance->draft, wait_ns));
	rule_end(instance->draft);
}

static void import_thread_pool(const struct resilience4j_instance *instance)
{
	struct draft *draft = instance->draft;
	const double threads = number(instance, "maxThreadPoolSize", 0), queue = number(instance, "queueCapacity", 100);
	begin(instance, "thread-pool-bulkhead");
	rule_line(draft, "concurrency: %.0f", threads > 0 ? threads : g_get_num_processors());
	if (threads <= 0)
		rule_differs(draft, "maxThreadPoolSize is not set, so the number of CPUs of this machine stands in");
	if (queue > 0) {
		rule_line(draft, "queue: %.0f\n    max_wait: 1min", queue);
		rule_differs(draft, "a thread pool's queue waited without end; this one waits for max_wait");
	}
	rule_end(draft);
}

static void import_retry(const struct resilience4j_instance *instance)
{
	struct draft *draft = instance->draft;
	const bool grows = setting_bool(find(instance, "enableExponentialBackoff"), false);
	const double factor = number(instance, "exponentialBackoffMultiplier", 1.5);
	const struct imported_setting *cap = find(instance, "exponentialMaxWaitDuration");
	draft_omit(draft, instance->layers[0]->position,
	           "retry %s: only the gateway retries, and not by rule; under `gateway` write "
	           "retry: {attempts: %.0f, backoff: %s, factor: %g%s%s}",
	           instance->layers[0]->name, number(instance, "maxAttempts", 3),
	           duration(instance, "waitDuration", 500 * PENSTOCK_MILLISECOND), grows ? factor : 1,
	           cap ? ", max_backoff: " : "", cap ? duration(instance, "exponentialMaxWaitDuration", 0) : "");
}

static void import_time_limiter(const struct resilience4j_instance *instance)
{
	draft_omit(instance->draft, instance->layers[0]->position,
	           "timelimiter %s: only the gateway times calls out, and not by rule; under `gateway` write "
	           "timeouts: {upstream: %s}",
	           instance->layers[0]->name, duration(instance, "timeoutDuration", PENSTOCK_SECOND));
}

static struct resilience4j_instance layered(const struct imported_setting *own, const struct imported_setting *configs)
{
	struct resilience4j_instance instance = { own->draft, { own }, 1 };
	for (const struct imported_setting *base;
	     (base = setting_get(instance.layers[instance.layer_count - 1], "baseConfig"));) {
		const struct imported_setting *config = setting_child(configs, setting_text(base, ""));
		if (!config && setting_names_match(setting_text(base, ""), "default"))
			break;
		if (!config || instance.layer_count > BASES_MAX) {
			draft_fail(own->draft, base->position,
			           config ? "baseConfig %s leads back to itself"
			                  : "baseConfig names %s, which is not under `configs`",
			           setting_text(base, ""));
			break;
		}
		instance.layers[instance.layer_count++] = config;
	}
	instance.layers[instance.layer_count++] = setting_get(configs, "default");
	return instance;
}

static void import_module(const struct imported_setting *module, void (*import)(const struct resilience4j_instance *))
{
	const struct imported_setting *configs = setting_get(module, "configs");
	const struct imported_setting *groups[] = { setting_get(module, "instances"), setting_get(module, "backends") };
	for (size_t g = 0; g < LENGTH_OF(groups); g++)
		for (size_t i = 0; i < setting_count(groups[g]); i++) {
			const struct resilience4j_instance instance = layered(setting_at(groups[g], i), configs);
			import(&instance);
		}
	for (size_t i = 0; i < setting_count(configs); i++) {
		const struct imported_setting *config = configs->children->pdata[i];
		if (!config->was_read || setting_names_match(config->name, "default"))
			draft_omit(config->draft, config->position,
			           "%s template %s, as used by instances that only the code names: list those under "
			           "`instances` to import them",
			           module->name, config->name);
		if (!config->was_read)
			setting_skip(setting_at(configs, i));
	}
}

void import_resilience4j(struct draft *draft, char *const *paths)
{
	static const struct {
		const char *name;
		void (*import)(const struct resilience4j_instance *);
	} modules[] = {
		{ "ratelimiter", import_rate_limiter },
		{ "circuitbreaker", import_breaker },
		{ "bulkhead", import_bulkhead },
		{ "thread-pool-bulkhead", import_thread_pool },
		{ "retry", import_retry },
		{ "timelimiter", import_time_limiter },
	};
	const struct imported_setting *all =
	        setting_get(spring_config_read(draft, paths, "resilience4j"), "resilience4j");
	for (size_t i = 0; i < LENGTH_OF(modules); i++)
		import_module(setting_get(all, modules[i].name), modules[i].import);
	setting_list_unread(all);
	g_string_append(draft->sections,
	                "# Callers send an instance's name as the attribute `resource`.\n" DRAFT_API_SECTION);
}
