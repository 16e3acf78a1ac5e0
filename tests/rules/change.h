/* Changing the fixture's rules. */
#ifndef PENSTOCK_TESTS_RULES_CHANGE_H
#define PENSTOCK_TESTS_RULES_CHANGE_H

#include "fixture.h"

#define RULE(settings) "rules: [{name: r, key: [user], " settings "}]"
#define USER(name) REQUEST("user", name)

static inline struct penstock_rules *rules_of(const char *yaml)
{
	struct penstock_rules *rules;
	struct penstock_error error;
	if (penstock_rules_parse(penstock_text(yaml), "rules.yaml", &rules, &error))
		fail_msg("%s", error.message);
	return rules;
}

static inline void assert_refused_file(const char *yaml, const char *why)
{
	struct penstock_rules *rules;
	struct penstock_error error = { "" };
	assert_int_equal(penstock_rules_parse(penstock_text(yaml), "rules.yaml", &rules, &error), -EINVAL);
	assert_holds(error.message, why);
}

/* Takes over the rules. Returns: the old caller. */
static inline struct penstock_caller *follow_with(struct penstock_rules *rules)
{
	struct penstock_engine *old = fixture.engine;
	struct penstock_caller *old_caller = fixture.caller;
	penstock_rules_free(fixture.rules);
	fixture.rules = rules;
	assert_int_equal(
	        penstock_engine_new(rules, &(struct penstock_engine_options){ .follows = old }, &fixture.engine), 0);
	assert_int_equal(penstock_caller_new(fixture.engine, NULL, &fixture.caller), 0);
	assert_int_equal(penstock_engine_take_over(fixture.engine), 0);
	penstock_engine_free(old);
	return old_caller;
}

static inline void change_to(const char *yaml)
{
	penstock_caller_free(follow_with(rules_of(yaml)));
}

/* Returns: how many of the users from `first` on are admitted. */
static inline unsigned admit_users(unsigned first, unsigned count)
{
	unsigned allowed = 0;
	for (unsigned i = first; i < first + count; i++) {
		char name[16];
		snprintf(name, sizeof(name), "%u", i);
		allowed += decide(USER(name)).verdict == PENSTOCK_ALLOW;
	}
	return allowed;
}

#endif
