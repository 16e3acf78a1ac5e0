/* Reads an upstream's `retry` settings. */
#include "server/gateway/retry.h"

/* A client is waiting, so these are shorter than the library's. */
#define DEFAULT_BACKOFF_NS (25 * PENSTOCK_MILLISECOND)
#define DEFAULT_DEADLINE_NS (5 * PENSTOCK_SECOND)
#define ATTEMPTS_MAX 100

static bool read_jitter(const struct yaml_node *node, double *jitter, struct penstock_error *error)
{
	if (!node || node->kind != YAML_TEXT || node->text[strspn(node->text, "0.%")])
		return ps_yaml_ratio(node, jitter, error);
	*jitter = PENSTOCK_NO_JITTER;
	return true;
}

static bool read_options(const struct yaml_node *map, struct penstock_retry_options *options,
                         struct penstock_error *error)
{
	const struct yaml_node *factor_node = ps_yaml_get(map, "factor");
	struct penstock_amount factor = { 2, 0 };
	uint64_t attempts = 0;
	if (!ps_yaml_integer(ps_yaml_get(map, "attempts"), 1, ATTEMPTS_MAX, &attempts, error) ||
	    !ps_yaml_period(ps_yaml_get(map, "backoff"), &options->backoff_ns, error) ||
	    !ps_yaml_amount(factor_node, &factor, error) ||
	    !ps_yaml_period(ps_yaml_get(map, "max_backoff"), &options->max_backoff_ns, error) ||
	    !read_jitter(ps_yaml_get(map, "jitter"), &options->jitter, error) ||
	    !ps_yaml_period(ps_yaml_get(map, "deadline"), &options->deadline_ns, error) ||
	    !ps_yaml_ratio(ps_yaml_get(map, "budget"), &options->budget, error))
		return false;
	options->attempts = (uint32_t)attempts;
	options->factor = (double)factor.units / (double)ps_power_of_ten(factor.decimals);
	if (!options->backoff_ns && (!options->max_backoff_ns || options->max_backoff_ns > DEFAULT_BACKOFF_NS))
		options->backoff_ns = DEFAULT_BACKOFF_NS;
	return options->factor >= 1 || ps_yaml_check(factor_node, "is below 1", error);
}

bool retry_policy_read(struct retry_policy *policy, const struct yaml_node *node, struct penstock_error *error)
{
	struct penstock_retry_options options = { .deadline_ns = DEFAULT_DEADLINE_NS };
	const struct yaml_node *statuses = ps_yaml_get(node, "statuses");
	if (!node)
		return true;
	if (!ps_yaml_names(
	            node,
	            NAMES("attempts", "backoff", "factor", "max_backoff", "jitter", "deadline", "budget", "statuses"),
	            error) ||
	    !read_options(node, &options, error) || !ps_yaml_statuses(statuses, &policy->statuses, error))
		return false;
	for (unsigned status = 502; !statuses && status <= 504; status++)
		statuses_add(&policy->statuses, status);
	const char *problem = penstock_retry_problem(&options);
	if (problem)
		return ps_yaml_fail_name(node, error, "%s", problem);
	return !penstock_retry_new(&options, &policy->retry) || ps_out_of_memory(error);
}

void retry_policy_free(struct retry_policy *policy)
{
	penstock_retry_free(policy->retry);
}
