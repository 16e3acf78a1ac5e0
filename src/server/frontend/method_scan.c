#include "server/frontend/method_scan.h"

#include <glib.h>
#include <llhttp.h>

#include "util/simd.h"

enum {
	FORMAT_FORM = 1,
	FORMAT_PARTS = 2,
	FORMAT_JSON = 4,
	FORMAT_OPAQUE = 8,
};

struct penstock_text method_name(unsigned bit)
{
	return penstock_text(llhttp_method_name((llhttp_method_t)bit));
}

uint64_t method_named(struct penstock_text name)
{
	for (unsigned bit = 0; name.length && bit < METHOD_COUNT; bit++)
		if (text_equal_any_case(name, method_name(bit)))
			return UINT64_C(1) << bit;
	return 0;
}

/* In UTF-8, C4 B1 is a dotless i and C5 BF a long s, whose capitals in Ruby are I and S. */
static void word_add(struct method_word *word, unsigned letter)
{
	if (letter == 0xc4 || letter == 0xc5)
		return;
	if (word->length < sizeof(word->letters))
		word->letters[word->length] = (char)(letter == 0xb1 ? 'i' : letter == 0xbf ? 's' : letter);
	word->length++;
}

static struct penstock_text word_text(const struct method_word *word)
{
	return (struct penstock_text){ word->letters, word->length <= sizeof(word->letters) ? word->length : 0 };
}

static unsigned add_hex_digit(unsigned number, char digit)
{
	return number << 4 | (g_ascii_isxdigit(digit) ? (unsigned)g_ascii_xdigit_value(digit) : 0x100);
}

/* Returns: whether either is there. */
static bool skip_to_either(struct penstock_text *data, signed char one, signed char other)
{
	*data = text_from(*data, text_find_either((struct penstock_text){ data->bytes, data->length }, one, other));
	return data->length;
}

/* ---- URL-encoded forms. PHP drops spaces before a name, reads . as _ and stops at NUL; Rack drops brackets. ---- */

static uint64_t form_result(const struct form_scan *form)
{
	return form->is_named ? method_named(word_text(&form->word)) : 0;
}

static void form_add(struct form_scan *form, unsigned letter)
{
	form->is_cut |= !letter;
	if (!form->is_cut && letter > ' ' && letter != '[' && letter != ']')
		word_add(&form->word, letter == '.' ? '_' : letter);
}

static void form_feed(struct method_scan *scan, char byte)
{
	struct form_scan *form = &scan->form;
	if (byte == '&' || byte == ';') {
		scan->found |= form_result(form);
		*form = (struct form_scan){ 0 };
	} else if (byte == '=' && !form->in_value) {
		const bool is_named = text_equal_any_case(word_text(&form->word), TEXT("_method"));
		*form = (struct form_scan){ .in_value = true, .is_named = is_named };
	} else if (byte == '%') {
		form->escape_left = 2;
		form->escaped = 0;
	} else if (!form->escape_left) {
		form_add(form, byte == '+' ? ' ' : (unsigned char)byte);
	} else {
		form->escaped = add_hex_digit(form->escaped, byte);
		if (!--form->escape_left)
			form_add(form, form->escaped);
	}
}

static void form_feed_all(struct method_scan *scan, struct penstock_text data)
{
	for (; data.length; data = text_from(data, 1)) {
		if (scan->form.in_value && !scan->form.is_named && !skip_to_either(&data, '&', ';'))
			return;
		form_feed(scan, *data.bytes);
	}
}

/* ---- Multipart forms. Servers differ on the boundary, on quoting and on where a part's header ends, so this goes by
 * none of them: a header starts at "Content-D" or "Content-I", and any line from a name on may be the value. ---- */

static bool recent_is(unsigned __int128 recent, struct penstock_text text)
{
	while (text.length && (char)recent == text.bytes[text.length - 1]) {
		text.length--;
		recent >>= 8;
	}
	return !text.length;
}

/* Tomcat decodes name*=UTF-8''... and name="=?UTF-8?...", so either may be the name. */
static bool ends_in_the_name(unsigned __int128 recent)
{
	return recent_is(recent, TEXT("name=_method")) || recent_is(recent, TEXT("name=.method")) ||
	       recent_is(recent, TEXT("id:_method")) ||
	       (recent_is(recent, TEXT("name*")) && !recent_is(recent, TEXT("filename*"))) ||
	       (recent_is(recent, TEXT("name==?")) && !recent_is(recent, TEXT("filename==?")));
}

static uint64_t parts_result(const struct parts_scan *parts)
{
	return parts->in_value ? method_named(word_text(&parts->word)) : 0;
}

static void parts_feed_value(struct method_scan *scan, char byte)
{
	struct parts_scan *parts = &scan->parts;
	if (byte != '\r' && byte != '\n' && byte != '-') {
		word_add(&parts->word, (unsigned char)byte);
		parts->in_value = parts->word.length <= sizeof(parts->word.letters);
		return;
	}
	scan->found |= parts_result(parts);
	parts->in_value = false;
}

static void parts_feed_header(struct parts_scan *parts, char byte)
{
	parts->line_ends = parts->line_ends << 8 | (unsigned char)byte;
	if (byte == '\n' && parts->is_named) {
		parts->in_value = true;
		parts->word.length = 0;
	}
	if (parts->line_ends == 0x0d0a0d0a) {
		parts->in_header = parts->is_named = false;
	} else if ((unsigned char)byte > ' ' && !strchr("\\\"'[]", byte)) {
		parts->recent = parts->recent << 8 | (unsigned char)g_ascii_tolower(byte);
		parts->is_named |= ends_in_the_name(parts->recent);
	}
}

static void parts_feed(struct method_scan *scan, char byte)
{
	struct parts_scan *parts = &scan->parts;
	if (parts->in_value)
		parts_feed_value(scan, byte);
	if (parts->in_header) {
		parts_feed_header(parts, byte);
		return;
	}
	parts->recent = parts->recent << 8 | (unsigned char)g_ascii_tolower(byte);
	parts->in_header = recent_is(parts->recent, TEXT("content-d")) || recent_is(parts->recent, TEXT("content-i"));
}

/* Returns: how many bytes of a part's content can be passed over: all but the word before the next dash. */
static size_t parts_skippable(const struct parts_scan *parts, struct penstock_text data, size_t *dash)
{
	const size_t before = strlen("content");
	if (parts->in_header || parts->in_value || (char)parts->recent == '-')
		return *dash = 0;
	const char *found = memchr(data.bytes, '-', data.length);
	*dash = found ? (size_t)(found - data.bytes) : data.length - 1;
	return *dash > before ? *dash - before : 0;
}

static void parts_feed_all(struct method_scan *scan, struct penstock_text data)
{
	for (size_t last; data.length; data = text_from(data, last + 1))
		for (size_t i = parts_skippable(&scan->parts, data, &last); i <= last; i++)
			parts_feed(scan, data.bytes[i]);
}

/* ---- JSON, whose top level is a form to Laravel ---- */

static void json_feed_string(struct method_scan *scan, char byte)
{
	struct json_scan *json = &scan->json;
	if (json->after_backslash) {
		json->after_backslash = false;
		json->escape_left = byte == 'u' ? 4 : 0;
		json->escaped = 0;
		if (byte != 'u')
			word_add(&json->word, '\\');
	} else if (json->escape_left) {
		json->escaped = add_hex_digit(json->escaped, byte);
		if (!--json->escape_left)
			word_add(&json->word, json->escaped < 0x80 ? json->escaped : '?');
	} else if (byte == '\\') {
		json->after_backslash = true;
	} else if (byte != '"') {
		word_add(&json->word, (unsigned char)byte);
	} else {
		json->in_string = false;
		scan->found |= json->is_named ? method_named(word_text(&json->word)) : 0;
	}
}

static void json_feed(struct method_scan *scan, char byte)
{
	struct json_scan *json = &scan->json;
	if (json->in_string) {
		json_feed_string(scan, byte);
	} else if (byte == '"') {
		json->in_string = true;
		json->word.length = 0;
	} else if (byte == ':') {
		json->is_named = json->depth == 1 && text_equal(word_text(&json->word), TEXT("_method"));
	} else if (byte > ' ') {
		json->is_named = false;
		json->depth += byte == '{' || byte == '[';
		json->depth -= byte == '}' || byte == ']';
	}
}

static void json_feed_all(struct method_scan *scan, struct penstock_text data)
{
	const struct json_scan *json = &scan->json;
	for (; data.length; data = text_from(data, 1)) {
		const bool is_idle = json->in_string && !json->after_backslash && !json->escape_left &&
		                     (json->depth > 1 || json->word.length > sizeof(json->word.letters));
		if (is_idle && !skip_to_either(&data, '"', '\\'))
			return;
		json_feed(scan, *data.bytes);
	}
}

/* ---- All of them ---- */

/* Returns: what follows the word, or NULL bytes. */
static struct penstock_text after_word(struct penstock_text text, struct penstock_text word)
{
	for (; text.length; text = text_from(text, 1))
		if (text_starts_any_case(text, word))
			return text_from(text, word.length);
	return (struct penstock_text){ 0 };
}

/* Whether every character set that the type names spells ASCII as ASCII does. */
static bool keeps_ascii(struct penstock_text type)
{
	static const char *const known[] = { "utf-8", "utf8", "us-ascii", "iso-8859-", "windows-125",
		                             "gb",    "big5", "euc-",     "shift_jis", "koi8" };
	while ((type = after_word(type, TEXT("charset"))).bytes) {
		while (type.length && strchr("=\"' \t", *type.bytes))
			type = text_from(type, 1);
		size_t i = 0;
		while (i < G_N_ELEMENTS(known) && !text_starts_any_case(type, penstock_text(known[i])))
			i++;
		if (i == G_N_ELEMENTS(known))
			return false;
	}
	return true;
}

/* Rack reads a multipart body without a boundary, and one without a type, as URL-encoded. */
static unsigned formats_of(struct penstock_text type)
{
	const struct penstock_text media = text_trim_blanks(text_head(type, text_find(type, ';')));
	const bool has_parts = text_starts_any_case(type, TEXT("multipart/"));
	const struct penstock_text boundary = after_word(type, TEXT("boundary="));
	const bool has_boundary = boundary.length > 1 && !strchr(";,\"", boundary.bytes[*boundary.bytes == '"']);
	const bool is_form = !media.length || *media.bytes == ',' || (has_parts && !has_boundary) ||
	                     text_starts_any_case(type, TEXT("application/x-www-form-urlencoded"));
	const bool is_json = after_word(type, TEXT("/json")).bytes || after_word(type, TEXT("+json")).bytes;
	const unsigned formats =
	        (is_form ? FORMAT_FORM : 0) | (has_parts ? FORMAT_PARTS : 0) | (is_json ? FORMAT_JSON : 0);
	return formats && !keeps_ascii(type) ? FORMAT_OPAQUE : formats;
}

unsigned method_scan_formats(const struct http_head *request)
{
	if (!request->body_length || !text_equal(request->method, TEXT("POST")))
		return 0;
	unsigned formats = http_head_has(request, FIELD_CONTENT_TYPE) ? 0 : FORMAT_FORM;
	for (const struct http_field *field = request->fields; field < request->fields + request->field_count; field++)
		if (field->kind == FIELD_CONTENT_TYPE || text_equal_any_case(field->name, TEXT("Content_Type")))
			formats |= formats_of(field->value);
	return formats && http_head_is_encoded(request) ? FORMAT_OPAQUE : formats;
}

void method_scan_start(struct method_scan *scan, unsigned formats)
{
	*scan = (struct method_scan){ .formats = formats, .found = formats & FORMAT_OPAQUE ? METHODS_ALL : 0 };
}

void method_scan_feed(struct method_scan *scan, struct penstock_text data)
{
	if (scan->formats & FORMAT_FORM)
		form_feed_all(scan, data);
	if (scan->formats & FORMAT_JSON)
		json_feed_all(scan, data);
	if (scan->formats & FORMAT_PARTS)
		parts_feed_all(scan, data);
}

uint64_t method_scan_result(const struct method_scan *scan)
{
	return scan->found | form_result(&scan->form) | parts_result(&scan->parts);
}

uint64_t methods_in_query(struct penstock_text query)
{
	struct method_scan scan;
	if (query.length < strlen("_method=GET"))
		return 0;
	method_scan_start(&scan, FORMAT_FORM);
	method_scan_feed(&scan, query);
	return method_scan_result(&scan);
}
