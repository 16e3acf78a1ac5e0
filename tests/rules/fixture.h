/* One engine on a clock that the test moves. Requests are written as name, value, name, value... */
#ifndef PENSTOCK_TESTS_RULES_FIXTURE_H
#define PENSTOCK_TESTS_RULES_FIXTURE_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "penstock/store.h"
#include "rules/yaml/document.h"
#include "test.h"
#include "util/text.h"

#define MS PENSTOCK_MILLISECOND
#define SECOND PENSTOCK_SECOND
#define RULES_TEST(name) cmocka_unit_test_teardown(name, close_fixture)

static struct {
	struct penstock_rules *rules;
	struct penstock_engine *engine;
	struct penstock_caller *caller;
	int64_t now_ns;       /* on both clocks, */
	int64_t wall_step_ns; /* but for this */
} fixture;

static inline int64_t fixture_monotonic(void *context)
{
	(void)context;
	return fixture.now_ns;
}

static inline int64_t fixture_unix(void *context)
{
	return fixture_monotonic(context) + fixture.wall_step_ns;
}

static inline int close_fixture(void **state)
{
	(void)state;
	penstock_caller_free(fixture.caller);
	penstock_engine_free(fixture.engine);
	penstock_rules_free(fixture.rules);
	memset(&fixture, 0, sizeof(fixture));
	return 0;
}

static inline int64_t time_of(const char *text)
{
	int64_t unix_ns = 0;
	bool has_offset;
	assert_null(ps_parse_time(penstock_text(text), &unix_ns, &has_offset));
	return unix_ns;
}

static inline void given_with(const char *yaml, struct penstock_engine_options options, struct penstock_store *store)
{
	static const struct penstock_clock clock = { .monotonic_ns = fixture_monotonic, .unix_ns = fixture_unix };
	struct penstock_error error;
	close_fixture(NULL);
	fixture.now_ns = time_of("2027-01-04"); /* a Monday */
	if (penstock_rules_parse(penstock_text(yaml), "rules.yaml", &fixture.rules, &error))
		fail_msg("%s", error.message);
	options.clock = &clock;
	options.shared = store;
	options.local = !store;
	options.secret = (const unsigned char *)"sixteen bytes...";
	assert_int_equal(penstock_engine_new(fixture.rules, &options, &fixture.engine), 0);
	assert_int_equal(penstock_caller_new(fixture.engine, store, &fixture.caller), 0);
}

static inline void given(const char *yaml)
{
	given_with(yaml, (struct penstock_engine_options){ 0 }, NULL);
}

/* One rule named "r", from the inside of a flow map. */
static inline void given_rule(const char *settings)
{
	char yaml[2048];
	snprintf(yaml, sizeof(yaml), "rules: [{name: r, %s}]", settings);
	given(yaml);
}

static inline struct penstock_request request_of(const char *const *words, struct penstock_attribute *attributes)
{
	struct penstock_request request = { .attributes = attributes };
	for (; words[0] && words[1]; words += 2)
		attributes[request.attribute_count++] =
		        (struct penstock_attribute){ penstock_text(words[0]), penstock_text(words[1]) };
	return request;
}

#define REQUEST(...) request_of(NAMES(__VA_ARGS__), (struct penstock_attribute[8]){ { .name = { NULL, 0 } } })

static inline struct penstock_answer decide(struct penstock_request request)
{
	return penstock_decide(fixture.caller, &request);
}

#define ASK(...) decide(REQUEST(__VA_ARGS__))

static inline struct penstock_request costing(const char *cost, struct penstock_request request)
{
	assert_null(penstock_request_set_cost(&request, penstock_text(cost)));
	return request;
}

static inline struct penstock_request via_untrusted_proxy(struct penstock_request request)
{
	request.untrusted_proxy = true;
	return request;
}

static inline unsigned count_allowed(unsigned calls, struct penstock_request request)
{
	unsigned allowed = 0;
	while (calls--)
		allowed += decide(request).verdict == PENSTOCK_ALLOW;
	return allowed;
}

static inline size_t submit(struct penstock_job *job, struct penstock_request request)
{
	job->request = request;
	return penstock_submit(fixture.caller, &job, 1);
}

/* "VERDICT RULE REMAINING", or the problem. */
static inline const char *summary(struct penstock_answer answer)
{
	static char text[256];
	char remaining[PENSTOCK_AMOUNT_SIZE];
	if (answer.status)
		return answer.problem;
	snprintf(text, sizeof(text), "%s %s %s", penstock_verdict_name(answer.verdict),
	         answer.rule ? answer.rule->name : "-", penstock_amount_format(answer.remaining, remaining));
	return text;
}

#define assert_answer(answer, expected) assert_string_equal(summary(answer), expected)

static inline void assert_holds(const char *text, const char *part)
{
	if (!text || !strstr(text, part))
		fail_msg("\"%s\" lacks \"%s\"", text ? text : "(nothing)", part);
}

#endif
