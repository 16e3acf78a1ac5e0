#include "fixture.h"

static struct yaml_document *document;
static struct penstock_error error;

/* Returns: the root, or NULL with `error` set. It lasts until the next call. */
static const struct yaml_node *parse(const char *yaml)
{
	ps_document_free(document);
	return ps_document_parse(penstock_text(yaml), "a/b.yaml", &document, &error) ? NULL
	                                                                             : ps_document_root(document);
}

static const char *text_at(const struct yaml_node *map, const char *name)
{
	const char *text = NULL;
	return ps_yaml_text(ps_yaml_get(map, name), &text, &error) ? text : error.message;
}

TEST(a_repeated_name_is_an_error_with_both_places)
{
	assert_null(parse("a: 1\nb:\n  c: 1\n  c: 2\n"));
	assert_string_equal(error.message, "a/b.yaml:4:3: `c` is given twice; the first is on line 3");
}

TEST(variables_come_from_the_environment_and_stay_text)
{
	setenv("PENSTOCK_TEST_VALUE", "x: [${HOME}]", 1);
	const struct yaml_node *root =
	        parse("a: <${PENSTOCK_TEST_VALUE}>\nb: $${HOME} $5 ${\nc: ${PENSTOCK_TEST_UNSET}\n"
	              "d: ${PENSTOCK_TEST_UNSET:-8080} ${PENSTOCK_TEST_VALUE:-no} $${A:-b}");
	assert_string_equal(text_at(root, "a"), "<x: [${HOME}]>");
	assert_string_equal(text_at(root, "b"), "${HOME} $5 ${");
	assert_string_equal(text_at(root, "d"), "8080 x: [${HOME}] ${A:-b}");
	assert_string_equal(text_at(root, "c"),
	                    "a/b.yaml:3:4: the environment variable PENSTOCK_TEST_UNSET is not set");
}

TEST(a_merge_fills_in_only_what_is_not_given)
{
	const struct yaml_node *map = ps_yaml_get(parse("base: &base {a: 1, b: 2}\nmore: {<<: *base, b: 3}"), "more");
	assert_int_equal(map->count, 2);
	assert_string_equal(text_at(map, "a"), "1");
	assert_string_equal(text_at(map, "b"), "3");
}

TEST(files_are_read_as_people_save_them)
{
	for (const char *const *yaml = NAMES("\xef\xbb\xbf"
	                                     "a: 1\r\n\r\n",
	                                     "---\na: 1\n---\n", "{\n\t\"a\": 1\n}");
	     *yaml; yaml++)
		assert_string_equal(text_at(parse(*yaml), "a"), "1");
	assert_null(parse("a: 1\nb: caf\xe9\n\n\n"));
	assert_holds(error.message, "b.yaml:2:");
	assert_holds(error.message, "save the file as UTF-8");
	assert_null(parse("a:\n\tb: 1"));
	assert_holds(error.message, "not tabs");
	assert_null(parse("a: {path: /buy/{item}}"));
	assert_holds(error.message, "quote text");
	assert_null(parse("a:\xc2\xa0x\nb: y\n"));
	assert_holds(error.message, "no-break space");
	assert_null(parse("```yaml\na: 1\n```"));
	assert_holds(error.message, "Markdown fence");
	assert_null(parse("// limits\n{\"a\": 1}"));
	assert_holds(error.message, "not //");
	assert_null(parse("a: 1\n---\nb: 2"));
	assert_holds(error.message, "a second YAML document");
}

TEST(bombs_are_refused)
{
	char yaml[4096] = "l0: &l0 [x, x, x, x, x, x, x, x, x]\n", *end = strchr(yaml, '\0');
	for (int level = 1; level < 20; level++)
		end += sprintf(end, "l%1$d: &l%1$d [*l%2$d, *l%2$d, *l%2$d, *l%2$d, *l%2$d, *l%2$d]\n", level,
		               level - 1);
	assert_null(parse(yaml));
	assert_holds(error.message, "aliases expanded");
	assert_null(parse("a: &a [*a]"));
	assert_holds(error.message, "no earlier value");
	assert_null(parse("%TAG !a! b\n--- !a!c 1"));
	assert_holds(error.message, "%TAG directives are not supported");
	memset(yaml, '[', sizeof(yaml) - 1);
	assert_null(parse(yaml));
	assert_holds(error.message, "nest more than 32 deep");
}

TEST(anchors_are_limited)
{
	static char yaml[(DOCUMENT_ANCHORS_MAX + 1) * 16];
	char *end = yaml;
	for (int i = 0; i <= DOCUMENT_ANCHORS_MAX; i++)
		end += sprintf(end, "- &a%d x\n", i);
	assert_null(parse(yaml));
	assert_holds(error.message, "more than 50000 anchors");
}

TEST(relative_paths_start_at_the_file)
{
	char path[64];
	const struct yaml_node *root = parse("near: c.html\nfar: /c.html");
	assert_true(ps_yaml_path(ps_yaml_get(root, "near"), path, sizeof(path), &error));
	assert_string_equal(path, "a/c.html");
	assert_true(ps_yaml_path(ps_yaml_get(root, "far"), path, sizeof(path), &error));
	assert_string_equal(path, "/c.html");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(a_repeated_name_is_an_error_with_both_places),
		RULES_TEST(variables_come_from_the_environment_and_stay_text),
		RULES_TEST(a_merge_fills_in_only_what_is_not_given),
		RULES_TEST(files_are_read_as_people_save_them),
		RULES_TEST(bombs_are_refused),
		RULES_TEST(relative_paths_start_at_the_file),
		RULES_TEST(anchors_are_limited),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
