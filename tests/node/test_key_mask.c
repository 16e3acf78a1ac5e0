#include "test.h"

#include "node/overrides/key_mask.h"

static bool is_secret(const char *settings, const char *attribute, const char *value)
{
	struct yaml_document *document;
	struct penstock_error error;
	struct key_policy policy;
	assert_int_equal(ps_document_parse(penstock_text(settings), "rules.yaml", &document, &error), 0);
	assert_true(ps_key_policy_read(&policy, ps_document_root(document)));
	ps_document_free(document);
	const struct penstock_rule rule = { .key = &attribute, .key_count = 1 };
	const bool result = ps_key_may_be_secret(&policy, &rule, penstock_text(value));
	ps_key_policy_free(&policy);
	return result;
}

TEST(an_attribute_is_harmless_by_its_last_word_not_counting_id_or_name)
{
	for (const char *const *name = NAMES("user", "header.X-Tenant-ID", "query.username", "body.e-mail", "org_name",
	                                     "header.user-agent", "remote_address", "ip");
	     *name; name++)
		assert_false(is_secret("{}", *name, "alice"));
	for (const char *const *name = NAMES("header.x-client", "id", "name", "query.user_id_name", "body.mail",
	                                     "user--id", "header.x-token-user", "my_remote_address");
	     *name; name++)
		assert_true(is_secret("{}", *name, "alice"));
}

TEST(a_value_that_looks_like_a_token_is_secret_unless_its_attribute_is_listed)
{
	assert_true(is_secret("{}", "user", "abcdefghij0123456789"));
	assert_false(is_secret("admin: {show_keys: [USER]}", "user", "abcdefghij0123456789"));
	assert_false(is_secret("admin: {show_keys: header.x-api-key}", "header.x-api-key", "k"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_attribute_is_harmless_by_its_last_word_not_counting_id_or_name),
		cmocka_unit_test(a_value_that_looks_like_a_token_is_secret_unless_its_attribute_is_listed),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
