#include "server/frontend/method_scan.h"

#include <llhttp.h>

#include "rules/body/body.h"
#include "util/arithmetic.h"
#include "util/json_reader.h"
#include "util/percent.h"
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

/* As method_named, but Ruby also takes a dotless i and a long s for I and S. */
static uint64_t method_in_value(struct penstock_text value)
{
	for (unsigned bit = 0; value.length && bit < METHOD_COUNT; bit++)
		if (ps_body_name_matches(value, false, method_name(bit)))
			return UINT64_C(1) << bit;
	return 0;
}

static bool is_whole(const struct field_start *held)
{
	return held->length <= sizeof(held->bytes);
}

static void hold(struct field_start *held, struct penstock_text text)
{
	if (is_whole(held))
		memcpy(held->bytes + held->length, text.bytes, least(text.length, sizeof(held->bytes) - held->length));
	held->length += text.length;
}

/* Returns: nothing if it is too long to be a method. */
static struct penstock_text held_value(const struct field_start *held)
{
	return (struct penstock_text){ held->bytes, is_whole(held) ? held->length : 0 };
}

/* ---- URL-encoded forms ---- */

static uint64_t form_result(const struct form_scan *form)
{
	char value[sizeof(form->held.bytes)];
	if (!form->is_named)
		return 0;
	return method_in_value((struct penstock_text){ value, percent_decode(held_value(&form->held), true, value) });
}

/* A framework may trim the value, so spaces and control characters are left out, however many there are. */
static void hold_form_value(struct field_start *held, struct penstock_text text)
{
	for (; text.length && is_whole(held); text = text_from(text, 1)) {
		if (*text.bytes != '+' && (unsigned char)*text.bytes > ' ')
			hold(held, text_head(text, 1));
		const struct penstock_text value = held_value(held);
		const int escaped = value.length >= 3 ? percent_escape_at(value, value.length - 3) : -1;
		if (escaped >= 0 && escaped <= ' ')
			held->length -= 3;
	}
}

/* Returns: the methods in the fields that have ended. */
static uint64_t form_feed(struct form_scan *form, struct penstock_text data)
{
	struct field_start *held = &form->held;
	uint64_t found = 0;
	while (data.length) {
		const size_t end = text_find_either(data, '&', ';');
		struct penstock_text pair = text_head(data, end);
		if (!form->in_value) {
			form->in_value = text_has(pair, '=');
			hold(held, text_cut(&pair, '='));
			if (form->in_value) {
				form->is_named =
				        ps_body_form_name_is(held->bytes, least(held->length, sizeof(held->bytes)),
				                             !is_whole(held), TEXT("_method"));
				held->length = 0;
			}
		}
		if (form->is_named)
			hold_form_value(held, pair);
		if (end == data.length)
			break;
		found |= form_result(form);
		form->in_value = form->is_named = false;
		held->length = 0;
		data = text_from(data, end + 1);
	}
	return found;
}

/* ---- Multipart forms. Servers differ on the boundary, on quoting and on where a part's header ends.
 * rules/body/multipart.c refuses all such forms, but these have to go on to the upstream. So this goes by no one
 * server's rules: a header starts at "Content-D" or "Content-I", and any line from a name on may be the value. ---- */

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
	return parts->in_value ? method_in_value(held_value(&parts->line)) : 0;
}

static void parts_feed_value(struct method_scan *scan, char byte)
{
	struct parts_scan *parts = &scan->parts;
	if (byte != '\r' && byte != '\n' && byte != '-') {
		hold(&parts->line, (struct penstock_text){ &byte, 1 });
		parts->in_value = is_whole(&parts->line);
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
		parts->line.length = 0;
	}
	if (parts->line_ends == 0x0d0a0d0a) {
		parts->in_header = parts->is_named = false;
	} else if ((unsigned char)byte > ' ' && !strchr("\\\"'[]", byte)) {
		parts->recent = parts->recent << 8 | (unsigned char)to_lower(byte);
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
	parts->recent = parts->recent << 8 | (unsigned char)to_lower(byte);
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

/* ---- JSON. Laravel treats the members of the outer object as a form. ---- */

static void visit_member(void *found, struct penstock_text name, struct penstock_text value)
{
	if (text_equal(name, TEXT("_method")))
		*(uint64_t *)found |= method_in_value(value);
}

/* The object lacks its closing brace, but the reader has visited the value by the time it finds that out. */
static void read_member(struct method_scan *scan)
{
	const struct penstock_text member = held_value(&scan->json.member);
	char object[1 + sizeof(scan->json.member.bytes)] = "{";
	size_t offset;
	memcpy(object + 1, member.bytes, member.length);
	ps_json_flatten(object, 1 + member.length, visit_member, &scan->found, &offset);
}

static void json_feed(struct method_scan *scan, struct penstock_text data)
{
	struct json_scan *json = &scan->json;
	while (data.length) {
		const char byte = *data.bytes;
		size_t length = 1;
		if (json->in_string && !json->after_backslash && byte != '"' && byte != '\\') {
			length = text_find_either(data, '"', '\\');
			hold(&json->member, text_head(data, length));
		} else if (json->in_string || byte == '"' || byte == ':') {
			hold(&json->member, text_head(data, 1));
			json->in_string ^= byte == '"' && !json->after_backslash;
			json->after_backslash = byte == '\\' && !json->after_backslash;
			if (byte == '"' && !json->in_string && json->depth == 1)
				read_member(scan);
		} else if (byte > ' ') {
			json->member.length = 0;
			json->depth += byte == '{' || byte == '[';
			json->depth -= byte == '}' || byte == ']';
		}
		data = text_from(data, length);
	}
}

/* ---- Choosing the formats ---- */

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
		while (i < LENGTH_OF(known) && !text_starts_any_case(type, penstock_text(known[i])))
			i++;
		if (i == LENGTH_OF(known))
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
		scan->found |= form_feed(&scan->form, data);
	if (scan->formats & FORMAT_JSON)
		json_feed(scan, data);
	if (scan->formats & FORMAT_PARTS)
		parts_feed_all(scan, data);
}

uint64_t method_scan_result(const struct method_scan *scan)
{
	return scan->found | form_result(&scan->form) | parts_result(&scan->parts);
}

uint64_t methods_in_query(struct penstock_text query)
{
	if (query.length < strlen("_method=GET"))
		return 0;
	struct form_scan form = { 0 };
	const uint64_t found = form_feed(&form, query);
	return found | form_result(&form);
}
