#include "fixture.h"

#include "rules/config/override.h"
#include "rules/config/rule_set.h"

static void overwrite_text(const struct yaml_node *yaml)
{
	if (yaml->name)
		memset((char *)yaml->name, '?', strlen(yaml->name));
	if (yaml->kind == YAML_TEXT)
		memset((char *)yaml->text, '?', strlen(yaml->text));
	for (uint32_t i = 0; i < yaml->count; i++)
		overwrite_text(&yaml->items[i]);
}

/* The text is overwritten before it is freed, so that a pointer into it shows without a sanitizer. */
static struct penstock_rules *read_and_destroy(const char *text)
{
	struct yaml_document *document;
	struct penstock_rules *rules;
	struct penstock_error error;
	assert_int_equal(ps_document_parse(penstock_text(text), "rules.yaml", &document, &error), 0);
	if (ps_rules_read(ps_document_root(document), &rules, &error))
		fail_msg("%s", error.message);
	overwrite_text(ps_document_root(document));
	ps_document_free(document);
	return rules;
}

static void decide_by(struct penstock_rules *rules)
{
	fixture.rules = rules;
	assert_int_equal(
	        penstock_engine_new(rules, &(struct penstock_engine_options){ .local = true }, &fixture.engine), 0);
	assert_int_equal(penstock_caller_new(fixture.engine, NULL, &fixture.caller), 0);
}

TEST(a_rule_set_outlives_its_document)
{
	decide_by(read_and_destroy("rules:\n"
	                           "- {name: sale, match: {path: '/a-long-name-for-a-shop/{item}'}, key: param.item,\n"
	                           "   cost: amount, algorithm: fixed-window, rate: 5/month, timezone: Asia/Tokyo,\n"
	                           "   tier: plan, tiers: {'gold*': 9/month},\n"
	                           "   on_refuse: {headers: {X-Why: busy, Content-Type: text/x}, body: later}}"));
	assert_answer(ASK("path", "/a-long-name-for-a-shop/1", "amount", "2"), "allow sale 3");
	assert_answer(ASK("path", "/a-long-name-for-a-shop/2", "amount", "2", "plan", "golden"), "allow sale 7");
	const struct rule *rule = fixture.rules->rules;
	size_t count;
	assert_string_equal(penstock_rules_inputs(fixture.rules, &count)[0].bytes, "path");
	assert_string_equal(rule->public.key[0], "param.item");
	assert_string_equal(rule->public.cost, "amount");
	assert_string_equal(ps_zone_name(rule->zone), "Asia/Tokyo");
	assert_string_equal(rule->refusal->headers->name, "X-Why");
	assert_true(text_is(rule->refusal->headers->value, "busy") && text_is(rule->refusal->body, "later"));
	assert_string_equal(rule->refusal->content_type, "text/x");
}

TEST(an_override_keeps_the_settings_of_its_rule_without_the_document)
{
	struct penstock_rules *base =
	        read_and_destroy("rules: [{name: r, algorithm: leaky-bucket, rate: 5/s, max_wait: 2s, warmup: 1min}]");
	struct penstock_error error;
	fixture.rules = ps_rules_derive(base);
	penstock_rules_free(base);
	const struct limit_override override = { penstock_rules_at(fixture.rules, 0), .limit = "7/s" };
	assert_true(ps_rules_override(fixture.rules, &override, &error));
	const struct penstock_limit *limit = rule_limit(fixture.rules->rules);
	assert_int_equal(limit->algorithm, PENSTOCK_LEAKY_BUCKET);
	assert_int_equal(limit->count, 7);
	assert_int_equal(limit->max_wait_ns, 2 * SECOND);
	assert_int_equal(limit->warmup_ns, PENSTOCK_MINUTE);
}

TEST(the_public_loader_keeps_only_the_redis_section_with_its_places)
{
	struct penstock_error error;
	given("jwt: {secret: s}\nredis: {url: [a, b]}\nrules: []");
	assert_int_equal(ps_rules_kept_root(fixture.rules)->count, 1);
	const struct yaml_node *second =
	        &ps_yaml_get(ps_yaml_get(ps_rules_kept_root(fixture.rules), "redis"), "url")->items[1];
	ps_yaml_check(second, "is bad", &error);
	assert_string_equal(error.message, "rules.yaml:2:18: \"b\" is bad");
	given("rules: []");
	assert_null(ps_yaml_get(ps_rules_kept_root(fixture.rules), "redis"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(a_rule_set_outlives_its_document),
		RULES_TEST(an_override_keeps_the_settings_of_its_rule_without_the_document),
		RULES_TEST(the_public_loader_keeps_only_the_redis_section_with_its_places),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
