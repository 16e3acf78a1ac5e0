#include "test.h"

#include <stdio.h>
#include <stdlib.h>

#include "rules/body/body.h"

#define JSON "application/json"
#define FORM "application/x-www-form-urlencoded"
#define MULTIPART "multipart/form-data; boundary=XX"
#define PART(disposition, content) "--XX\r\nContent-Disposition: form-data; " disposition "\r\n\r\n" content "\r\n"
#define END "--XX--\r\n"
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

static struct body_reader *reader;

static int set_up(void **state)
{
	(void)state;
	static struct penstock_text inputs[6];
	const char *const names[] = { "ip", "body.amount", "body.order.sku", "body.user_id", "body.金额", "jwt.sub" };
	for (size_t i = 0; i < COUNT(inputs); i++)
		inputs[i] = penstock_text(names[i]);
	reader = ps_body_reader_new(inputs, COUNT(inputs), "body.");
	return !reader;
}

static int tear_down(void **state)
{
	(void)state;
	ps_body_reader_free(reader);
	return 0;
}

/* The status of a refusal, or else "name=value;" for each attribute. */
static const char *describe(struct body_result findings)
{
	static char text[1024];
	snprintf(text, sizeof(text), "%.0u", findings.status);
	for (size_t i = 0; i < findings.count; i++) {
		const struct penstock_attribute *found = &findings.attributes[i];
		snprintf(text + strlen(text), sizeof(text) - strlen(text), "%s=%.*s;",
		         found->name.bytes + strlen("body."), (int)found->value.length, found->value.bytes);
	}
	return text;
}

static const char *read_with_query(const char *type, const char *query, const char *body)
{
	return describe(
	        ps_body_read(reader, &(struct body){ penstock_text(type), penstock_text(query), penstock_text(body) }));
}

#define EXPECT(type, body, result) assert_string_equal(read_with_query(type, "", body), result)

TEST(json_fields_are_found_at_their_own_level)
{
	EXPECT(JSON, "{\"amount\": \"12.50\", \"order\": {\"sku\": \"a\\u00e9\", \"amount\": 9}}",
	       "amount=12.50;order.sku=aé;");
	EXPECT(JSON, "{\"x\": {\"amount\": 1}, \"amounts\": 2, \"note\": \"\\\"amount\\\": 3\"}", "");
	EXPECT(JSON, "{\"order\": [{\"sku\": true}], \"amount\": null, \"金额\": 3}", "order.sku=true;金额=3;");
	EXPECT("Application/Vnd.Api+JSON; Charset=\"UTF-8\"", "\xef\xbb\xbf{\"amount\": 1}\r\n", "amount=1;");
	EXPECT("image/png", "", "");
}

TEST(numbers_keep_every_digit_and_have_one_spelling)
{
	const char *const cases[][2] = {
		{ "90071992547409.93", "90071992547409.93" },
		{ "123456789012345678901234567890.1", "123456789012345678901234567890.1" },
		{ "42.000", "42" },
		{ "4.20e1", "42" },
		{ "4200E-2", "42" },
		{ "0.042e+3", "42" },
		{ "1e3", "1000" },
		{ "1e-3", "0.001" },
		{ "-0.50", "-0.5" },
		{ "-0.0e999999999999999999999", "0" },
		{ "100", "100" },
		{ "\"4.20\"", "4.20" },
	};
	for (size_t i = 0; i < COUNT(cases); i++) {
		char body[128], expected[128];
		snprintf(body, sizeof(body), "{\"amount\":%s}", cases[i][0]);
		snprintf(expected, sizeof(expected), "amount=%s;", cases[i][1]);
		EXPECT(JSON, body, expected);
	}
	EXPECT(JSON, "{\"amount\": 1e99999999999999999999}", "400");
	EXPECT(JSON, "{\"amount\": 1e-100}", "400");
}

TEST(a_json_field_named_twice_is_refused_however_it_is_spelled)
{
	EXPECT(JSON, "{\"amount\": 1, \"amount\": 900}", "400");
	EXPECT(JSON, "{\"amount\": 1, \"\\u0061mount\": 900}", "400");
	EXPECT(JSON, "{\"amount\": 1, \"AMOUNT\": 900}", "400");
	EXPECT(JSON, "{\"amount\": null, \"amount\": 900}", "400");
	EXPECT(JSON, "{\"amount\": 1, \"amount\": {\"value\": 900}}", "400");
	EXPECT(JSON, "{\"amount\": {\"value\": 900}, \"amount\": 1}", "400");
	EXPECT(JSON, "{\"amount\": [5, 5]}", "400");
	EXPECT(JSON, "{\"amount\": 1, \"amount\\u0000x\": 900}", "400");
	EXPECT(JSON, "{\"order\": {\"sku\": 1}, \"order.sku\": 2}", "400");
	EXPECT(JSON, "{\"order\": {\"sku\": 1, \"\\u017f\\u212au\": 2}}", "400");
	EXPECT(JSON, "{\"other\": 1, \"other\": 2, \"amount\": 3}", "amount=3;");
}

TEST(malformed_json_is_refused_even_after_the_field)
{
	const char *const bodies[] = { "{\"amount\": 1",
		                       "{\"amount\": 1}{\"amount\": 900}",
		                       "{\"amount\": 1,}",
		                       "{\"amount\": 1 /* */}",
		                       "{\"amount\": 01}",
		                       "{\"amount\": NaN}",
		                       "[{\"amount\": 1}]",
		                       "{\"amount\": \"\xff\"}",
		                       "{\"amount\": \"1\\u0000\"}",
		                       "amount=1",
		                       " " };
	for (size_t i = 0; i < COUNT(bodies); i++)
		EXPECT(JSON, bodies[i], "400");
}

TEST(form_fields_are_decoded)
{
	EXPECT(FORM, "x=100%&amount=12%2E50&order%5Bsku%5D=a+b&y=a;b\r\n", "amount=12.50;order.sku=a b;");
	EXPECT(FORM, "order[0][sku]=a&%E9%87%91%E9%A2%9D=2&&amount", "order.sku=a;金额=2;amount=;");
	EXPECT(FORM "; charset=ISO-8859-1", "amount=1&name=%E9", "amount=1;");
}

TEST(a_form_field_named_twice_is_refused_however_it_is_spelled)
{
	const char *const bodies[] = { "amount=1&amount=1",
		                       "amount=1&%61mount=900",
		                       "amount=1&Amount=900",
		                       "amount=1&amount[]=900",
		                       "amount=1&[amount]=900",
		                       "amount=1&+amount=900",
		                       "amount=1&x=1;amount=900",
		                       "amount=1;x=2",
		                       "amount=1&%u0061mount=900",
		                       "amount=1&amount%00x=900",
		                       "user_id=a&user.id=b",
		                       "user_id=a&user[id=b",
		                       "order.sku=a&order[sku]=b",
		                       "amount=%zz",
		                       "amount=%ff" };
	for (size_t i = 0; i < COUNT(bodies); i++)
		EXPECT(FORM, bodies[i], "400");
}

TEST(the_query_must_not_contradict_the_body)
{
	assert_string_equal(read_with_query(FORM, "%41mount=900", "amount=1"), "400");
	assert_string_equal(read_with_query(JSON, "amount=900", "{\"amount\": 1}"), "400");
	assert_string_equal(read_with_query(FORM, "amount=1&page=2&{=%", "amount=1"), "amount=1;");
	assert_string_equal(read_with_query(FORM, "user_id=u", "amount=1"), "400");
}

TEST(a_misleading_type_or_another_charset_is_refused)
{
	EXPECT("text/plain", "{\"amount\": 900}", "415");
	EXPECT("", "{\"amount\": 900}", "415");
	EXPECT(FORM, "{\"amount\": 900, \"x\": \"&amount=1&\"}", "415");
	EXPECT(FORM, "<a><amount>900</amount><!--&amount=1&--></a>", "415");
	EXPECT(JSON "; charset=utf-7", "{\"amount\": 1}", "415");
	EXPECT(FORM "; charset=ibm037", "amount=1", "415");
	EXPECT(FORM "; charset=iso-8859-1", "user_id=%C3%A9", "415");
	EXPECT(FORM, "_charset_=ibm037&amount=1", "415");
	EXPECT(JSON "; charset=utf-8; charset=utf-7", "{\"amount\": 1}", "400");
	EXPECT(JSON ", " FORM, "{\"amount\": 1}", "400");
}

TEST(multipart_fields_are_read_beside_files)
{
	EXPECT(MULTIPART,
	       PART("name=\"photo\"; filename=\"C:\\name.png\"", "\xff\r\n--X\r\n") PART("name=amount", "12.50")
	               PART("name=\"order[sku]\"", "") END,
	       "amount=12.50;order.sku=;");
	EXPECT("multipart/form-data; boundary=\"XX\"",
	       "--XX\r\ncontent-disposition: form-data; name=\"amount\"\r\nContent-Type: text/plain; charset=UTF-8\r\n"
	       "Content-Transfer-Encoding: 8bit\r\n\r\n7\r\n--XX--",
	       "amount=7;");
}

TEST(multipart_that_servers_could_read_differently_is_refused)
{
#define DECOY PART("name=amount", "1")
	const char *const bodies[] = {
		DECOY,
		DECOY PART("name=AMOUNT", "900") END,
		DECOY END PART("name=amount", "900") END,
		"{\"amount\": 900}\r\n" DECOY END,
		DECOY PART("name=x; name=amount", "900") END,
		DECOY PART("name=x; name*=utf-8''amount", "900") END,
		DECOY PART("name=\"\\amount\"", "900") END,
		DECOY PART("name=\"%61mount\"", "900") END,
		DECOY PART("name='amount'", "900") END,
		DECOY PART("name=x; filename=\"; name=amount\"", "900") END,
		DECOY PART("name=x\r\n ; name=amount", "900") END,
		DECOY PART("name=x\r\nContent-Disposition: form-data; name=amount", "900") END,
		DECOY PART("name=x", "\n--XX\nContent-Disposition: form-data; name=amount\n\n900") END,
		PART("name=amount; filename=a", "1") END,
		PART("name=amount\r\nContent-Transfer-Encoding: base64", "1234") END,
	};
	for (size_t i = 0; i < COUNT(bodies); i++)
		EXPECT(MULTIPART, bodies[i], "400");
	EXPECT(MULTIPART "; boundary=YY", DECOY END, "400");
	EXPECT("multipart/form-data; xboundary=YY; boundary=XX", DECOY END, "400");
	EXPECT("multipart/form-data", DECOY END, "400");
}

TEST(claims_may_list_values)
{
	const struct penstock_text claims = penstock_text("{\"order\": {\"sku\": [\"a\", 2]}}");
	assert_string_equal(describe(ps_body_read_claims(reader, claims)), "order.sku=a;order.sku=2;");
}

TEST(damaged_bodies_give_a_field_at_most_once)
{
	const char *const samples[][2] = {
		{ JSON "; charset=\"utf-8\"",
		  "{\"amount\": 1.5e3, \"order\": [{\"sku\": \"\\ud83d\\ude00\"}], \"金额\": -0.1}" },
		{ FORM, "amount=1%2E5&order[0][sku]=a+b&x=1;y=2&user.id=%C3%A9" },
		{ MULTIPART, PART("name=\"amount\"", "1") PART("name=f; filename=\"a\"", "x") END },
	};
	uint64_t seed = 5;
	for (size_t round = 0; round < 60000; round++) {
		char *texts[] = { strdup(samples[round % 3][0]), strdup(samples[round % 3][1]) };
		struct body body = { penstock_text(texts[0]), penstock_text("amount=1"), penstock_text(texts[1]) };
		for (uint64_t changes = random_below(&seed, 4); changes--;) {
			char *text = texts[random_below(&seed, 8) != 0];
			const size_t length = text == texts[0] ? body.content_type.length : body.bytes.length;
			const char copied = text[random_below(&seed, length + 1)];
			text[random_below(&seed, length)] = copied;
		}
		body.bytes.length -= round % 5 ? 0 : random_below(&seed, body.bytes.length);
		const struct body_result found = ps_body_read(reader, &body);
		assert_true(found.status ? found.problem && !found.count : found.count <= 4);
		for (size_t i = 1; i < found.count; i++)
			assert_ptr_not_equal(found.attributes[i].name.bytes, found.attributes[i - 1].name.bytes);
		free(texts[0]);
		free(texts[1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(json_fields_are_found_at_their_own_level),
		cmocka_unit_test(numbers_keep_every_digit_and_have_one_spelling),
		cmocka_unit_test(a_json_field_named_twice_is_refused_however_it_is_spelled),
		cmocka_unit_test(malformed_json_is_refused_even_after_the_field),
		cmocka_unit_test(form_fields_are_decoded),
		cmocka_unit_test(a_form_field_named_twice_is_refused_however_it_is_spelled),
		cmocka_unit_test(the_query_must_not_contradict_the_body),
		cmocka_unit_test(a_misleading_type_or_another_charset_is_refused),
		cmocka_unit_test(multipart_fields_are_read_beside_files),
		cmocka_unit_test(multipart_that_servers_could_read_differently_is_refused),
		cmocka_unit_test(claims_may_list_values),
		cmocka_unit_test(damaged_bodies_give_a_field_at_most_once),
	};
	return cmocka_run_group_tests(tests, set_up, tear_down);
}
