/* A Content-Type, a line with a query, and a body. What we accept must mean the same to other parsers. */
#include <glib.h>
#include <jansson.h>

#include "fuzz.h"
#include "rules/body/body.h"
#include "util/json_reader.h"

static struct body_reader *reader;

void fuzz_start(void)
{
	static const struct penstock_text inputs[] = { { "body.user", 9 },
		                                       { "body.amount", 11 },
		                                       { "body.to.id", 10 } };
	REQUIRE((reader = ps_body_reader_new(inputs, 3, "body.")));
}

static void require_user(struct body_result found, struct penstock_text user)
{
	size_t seen = 0;
	for (size_t i = 0; i < found.count; i++) {
		if (!text_equal(fuzz_span(found.attributes[i].name), TEXT("body.user")))
			continue;
		REQUIRE_SAME(fuzz_span(found.attributes[i].value), user);
		seen++;
	}
	REQUIRE(seen == 1);
}

/* We drop a line break at the end of a form, where a file or an editor left it. */
static void compare_with_glib(struct body_result found, struct penstock_text form)
{
	while (form.length && (form.bytes[form.length - 1] == '\n' || form.bytes[form.length - 1] == '\r'))
		form.length--;
	GHashTable *fields = g_uri_parse_params(form.bytes, (gssize)form.length, "&", G_URI_PARAMS_WWW_FORM, NULL);
	if (!fields)
		return;
	const char *user = g_hash_table_lookup(fields, "user");
	if (user)
		require_user(found, penstock_text(user));
	g_hash_table_unref(fields);
}

static void ignore_value(void *context, struct penstock_text name, struct penstock_text value)
{
	(void)context, (void)value;
	REQUIRE(name.length <= JSON_NAME_MAX);
}

/* Jansson is stricter in the size of numbers, in text that is not Unicode and in NUL, and nests deeper. */
static void compare_with_jansson(struct body_result found, bool read_as_json, struct penstock_text text)
{
	json_error_t error;
	json_t *object = json_loadb(text.bytes, text.length, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &error);
	char *copy = fuzz_copy(text);
	size_t offset;
	const char *problem = ps_json_flatten(copy, text.length, ignore_value, NULL, &offset);
	free(copy);
	if (problem)
		REQUIRE(offset <= text.length &&
		        (!json_is_object(object) || strstr(problem, "deep") || memchr(text.bytes, 0, text.length)));
	else
		REQUIRE(object || json_error_code(&error) != json_error_invalid_syntax ||
		        strstr(error.text, "Unicode"));
	const json_t *user = json_object_get(object, "user");
	if (read_as_json && json_is_string(user))
		require_user(found, (struct penstock_text){ json_string_value(user), json_string_length(user) });
	json_decref(object);
}

void fuzz(struct penstock_text input)
{
	const struct penstock_text type = text_cut(&input, '\n'), query = text_cut(&input, '\n');
	const struct body_result found =
	        ps_body_read(reader, &(struct body){ fuzz_text(type), fuzz_text(query), fuzz_text(input) });
	REQUIRE(!found.status || (found.status >= 400 && found.status < 500 && found.problem));
	if (!found.status && text_equal(type, TEXT("application/x-www-form-urlencoded")))
		compare_with_glib(found, input);
	compare_with_jansson(found, !found.status && text_equal(type, TEXT("application/json")), input);
}
