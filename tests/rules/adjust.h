/* An operator's changes to a key of the fixture's first rule. */
#ifndef PENSTOCK_TESTS_RULES_ADJUST_H
#define PENSTOCK_TESTS_RULES_ADJUST_H

#include "fixture.h"

static inline struct penstock_answer adjust(enum penstock_operation operation, const char *amount,
                                            struct penstock_request request)
{
	request.only_rule = penstock_rules_at(fixture.rules, 0);
	request.operation = operation;
	return decide(costing(amount, request));
}

static inline struct penstock_answer top_up(const char *amount, struct penstock_request request)
{
	return adjust(PENSTOCK_TOP_UP, amount, request);
}

static inline struct penstock_answer add_use(const char *amount, int64_t ago_ns, struct penstock_request request)
{
	request.used_unix_ns = ago_ns ? fixture_unix(NULL) - ago_ns : 0;
	return adjust(PENSTOCK_ADD_USE, amount, request);
}

#endif
