#include "fixture.h"

#include "server/frontend/page/page.h"
#include "server/frontend/room_fields.h"
#include "server/frontend/room_request.h"

static struct pages pages;

static int read_pages(void **state)
{
	(void)state;
	struct penstock_error error;
	return !pages_read(&pages, NULL, &error);
}

static int free_pages(void **state)
{
	(void)state;
	pages_free(&pages);
	return 0;
}

static const struct language *language_for(const char *accepted)
{
	return languages_choose(&pages.languages, penstock_text(accepted));
}

static const char *filled(const char *template, struct page page)
{
	struct buffer out = { 0 };
	page.language = page.language ? page.language : language_for("");
	page_write(&out, penstock_text(template), &page);
	return take_text(&out);
}

TEST(the_best_liked_language_is_chosen)
{
	static const char *const cases[][2] = {
		{ "", "en" },
		{ "fr", "en" },
		{ "zh", "zh" },
		{ "ZH-hans-CN", "zh" },
		{ "fr, zh-CN;q=0.9, en;q=0.8", "zh" },
		{ "zh;q=0.25 , en ; q=0.3", "en" },
		{ "zh;q=0", "en" },
		{ "en-GB,zh", "en" },
		{ "zhx,-,;,q=,*", "en" },
	};
	for (size_t i = 0; i < LENGTH_OF(cases); i++)
		assert_string_equal(language_for(cases[i][0])->tag.bytes, cases[i][1]);
}

TEST(every_phrase_has_been_translated)
{
	const struct language *english = language_for("en"), *chinese = language_for("zh");
	for (size_t id = 0; id < PHRASE_COUNT; id++) {
		assert_non_null(english->phrases[id].before.bytes);
		assert_ptr_not_equal(english->phrases[id].before.bytes, chinese->phrases[id].before.bytes);
	}
}

TEST(a_wait_is_given_in_its_two_largest_units_rounded_up)
{
	static const struct {
		int64_t seconds;
		const char *english, *chinese;
	} cases[] = {
		{ 59, "59 s", "59 秒" },    { 61, "2 min", "2 分钟" },
		{ 3600, "1 h", "1 小时" },  { 49142, "13 h 40 min", "13 小时 40 分钟" },
		{ 86399, "1 day", "1 天" }, { 574740, "6 days 16 h", "6 天 16 小时" },
	};
	for (size_t i = 0; i < LENGTH_OF(cases); i++) {
		struct page page = { .wait_ns = cases[i].seconds * PENSTOCK_SECOND };
		assert_string_equal(filled("{wait}", page), cases[i].english);
		page.language = language_for("zh");
		assert_string_equal(filled("{wait}", page), cases[i].chinese);
		assert_int_equal(strstr(filled("{wait_until}", page), " UTC</time>") != NULL, cases[i].seconds >= 3600);
	}
}

TEST(only_placeholders_are_replaced)
{
	assert_string_equal(filled("p{a:b}{{place}}${place}{x}{}{place", (struct page){ .place = 7 }),
	                    "p{a:b}{7}${place}{x}{}{place");
}

TEST(a_message_stays_text)
{
	struct page page = { .message = TEXT("<b>\"{place}&"), .door = "/\"><" };
	assert_string_equal(filled("{text.message}", page), "&lt;b&gt;&quot;{place}&amp;");
	assert_contains(filled("{text.action}", page), "href=\"/&quot;&gt;&lt;\"");
	page = (struct page){ .own_text = TEXT("<{wait}>{text.message}"), .wait_ns = PENSTOCK_SECOND };
	assert_string_equal(filled("{text.message}", page), "&lt;1 s&gt;");
}

TEST(a_form_is_called_unsent_only_if_it_is_known_to_be)
{
	for (enum page_state at = 0; at < PAGE_STATES; at++)
		for (enum page_form form = FORM_NONE; form <= FORM_RESENT; form++) {
			const char *page = filled("{text.lead}{text.advice}{text.action}",
			                          (struct page){ .state = at, .form = form });
			assert_int_equal(strstr(page, "has not been sent") != NULL, form == FORM_UNSENT);
		}
}

TEST(a_poll_is_the_last_parameter_of_the_query)
{
	enum page_form form = FORM_NONE;
	assert_true(room_read_poll(&(struct http_head){ .target = TEXT("/a?b&penstock-poll=unsent") }, &form));
	assert_int_equal(form, FORM_UNSENT);
	for (const char *const *target =
	             NAMES("/a&penstock-poll=page", "/a?xpenstock-poll=page", "/a?penstock-poll=", "/page", "");
	     *target; target++)
		assert_false(room_read_poll(&(struct http_head){ .target = penstock_text(*target) }, &form));
}

TEST(a_private_response_is_kept_by_browsers_alone)
{
	struct http_fields fields = { 0 };
	room_fields_copy_as_private(
	        &fields,
	        request_of("GET", "Cache-Control: public, max-age=60\nETag: a\ncache-control: S-Maxage=9,immutable\n"
	                          "CDN-Cache-Control: max-age=9\nSurrogate-Control: max-age=9"));
	assert_string_equal(take_fields(&fields), "ETag: a\r\nCache-Control: private, max-age=60, immutable\r\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_best_liked_language_is_chosen),
		cmocka_unit_test(every_phrase_has_been_translated),
		cmocka_unit_test(a_wait_is_given_in_its_two_largest_units_rounded_up),
		cmocka_unit_test(only_placeholders_are_replaced),
		cmocka_unit_test(a_message_stays_text),
		cmocka_unit_test(a_form_is_called_unsent_only_if_it_is_known_to_be),
		cmocka_unit_test(a_poll_is_the_last_parameter_of_the_query),
		cmocka_unit_test(a_private_response_is_kept_by_browsers_alone),
	};
	return cmocka_run_group_tests(tests, read_pages, free_pages);
}
