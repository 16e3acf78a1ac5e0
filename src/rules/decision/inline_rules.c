#include "rules/decision/inline_rules.h"

#include <assert.h>
#include <stdlib.h>

#define CACHED_RULES 256

struct inline_rule_cache {
	struct inline_rule *rules[CACHED_RULES]; /* direct-mapped */
	struct counter_row row;                  /* takes the per-rule counts, which nothing reports */
};

static struct inline_rule *new_rule(struct penstock_caller *caller, const struct inline_spec *spec,
                                    const char **problem)
{
	struct penstock_store *store = caller->store;
	struct inline_rule *made = calloc(1, sizeof(*made));
	if (made && !(*problem = ps_inline_limit_prepare(spec, &made->limit))) {
		struct rule *rule = &made->rule;
		made->references = 1;
		made->public_limit = inline_spec_limit(spec);
		rule->public.name = "#caller"; /* part of the keys in Redis. No rule in a file can have this name */
		rule->public.index = caller->engine->rules->count;
		rule->cost_attribute = NO_ATTRIBUTE;
		rule->has_rate = true;
		rule->limits = &made->public_limit;
		rule->shared = (struct penstock_shared_rule){ &rule->public, rule->limits, 1,
			                                      .on_failure = PENSTOCK_FAILURE_REFUSE };
		if (!store || !store->methods->bind(store, &rule->shared, &made->binding))
			return made;
	}
	free(made);
	return NULL;
}

struct inline_rule *ps_inline_rule_acquire(struct penstock_caller *caller, const struct inline_spec *spec,
                                           const char **problem)
{
	*problem = NULL;
	if (!caller->inline_rules) {
		if (!(caller->inline_rules = calloc(1, sizeof(*caller->inline_rules))))
			return NULL;
		caller->uses[caller->engine->rules->count].row = &caller->inline_rules->row;
	}
	const uint64_t hash =
	        (spec->count * 31 + spec->capacity * 1009 + (uint64_t)spec->period_ns) * 0x9e3779b97f4a7c15;
	struct inline_rule **cached = &caller->inline_rules->rules[(hash >> 32) % CACHED_RULES];
	if (!*cached || !inline_specs_equal(&(*cached)->limit.spec, spec)) {
		ps_inline_rule_release(caller, *cached);
		if (!(*cached = new_rule(caller, spec, problem)))
			return NULL;
	}
	(*cached)->references++;
	return *cached;
}

void ps_inline_rule_release(struct penstock_caller *caller, struct inline_rule *rule)
{
	assert(!rule || rule->references);
	if (!rule || --rule->references)
		return;
	if (caller->store)
		caller->store->methods->unbind(caller->store, rule->binding);
	free(rule);
}

void ps_inline_rules_free(struct penstock_caller *caller)
{
	for (size_t i = 0; caller->inline_rules && i < CACHED_RULES; i++)
		ps_inline_rule_release(caller, caller->inline_rules->rules[i]);
	free(caller->inline_rules);
}
