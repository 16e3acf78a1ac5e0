/* Matches the names in a body with the fields that rules read, as loosely as any common server would. */
#include "rules/body/reader.h"

#include <utf8proc.h>

#include "util/utf8.h"

enum relation {
	UNRELATED,
	SAME,
	MEMBER, /* the field that was sent is inside the wanted one */
	PARENT, /* the wanted field is inside the one that was sent */
};

bool ps_body_refuse(struct body_reader *reader, unsigned status, const char *problem)
{
	if (!reader->result.status)
		reader->result = (struct body_result){ .status = status, .problem = problem };
	return false;
}

/* Take one character, in lower case. That goes beyond ASCII, since Go and Java take U+017F for an s and U+212A for a
 * k. A byte that is not UTF-8 stands for itself. */
static long take_folded(struct penstock_text *text)
{
	const unsigned char byte = (unsigned char)text->bytes[0];
	const long code = utf8_take(text);
	return code < 0x80 ? (unsigned char)to_lower((char)byte)
	                   : utf8proc_tolower(utf8proc_toupper((utf8proc_int32_t)code));
}

/* Step both texts over the start that they have in common. Returns: whether one of them has ended. */
static bool skip_common(struct penstock_text *path, struct penstock_text *name, bool in_form)
{
	while (path->length && name->length) {
		const long wanted = take_folded(path), sent = take_folded(name);
		const bool php_spelling = in_form && wanted == '_' && (sent == '.' || sent == ' ');
		if (wanted != sent && !php_spelling)
			return false;
	}
	return true;
}

static enum relation relate(const struct body_reader *reader, struct penstock_text path, struct penstock_text name)
{
	if (!skip_common(&path, &name, reader->source == SOURCE_FORM || reader->source == SOURCE_QUERY))
		return UNRELATED;
	if (path.length)
		return *path.bytes == '.' ? PARENT : UNRELATED;
	return !name.length ? SAME : *name.bytes == '.' ? MEMBER : UNRELATED;
}

bool ps_body_name_matches(struct penstock_text name, bool is_cut, struct penstock_text wanted)
{
	return skip_common(&wanted, &name, true) && !name.length && (is_cut || !wanted.length);
}

bool ps_body_wants(const struct body_reader *reader, struct penstock_text name)
{
	for (size_t i = 0; i < reader->field_count; i++)
		if (relate(reader, reader->fields[i].path, name) == SAME)
			return true;
	return false;
}

/* A name with a NUL passes the filter, so that ps_body_add_field refuses it. */
bool ps_body_leads_to_a_field(void *reader, struct penstock_text name)
{
	const struct body_reader *own = reader;
	for (size_t i = 0; i < own->field_count; i++)
		if (relate(own, own->fields[i].path, name) != UNRELATED)
			return true;
	return text_has(name, '\0');
}

/* Servers replace all bytes that they cannot decode with one character. Such values would be many keys here, but one
 * value to the upstream. */
static bool check_text(struct body_reader *reader, struct penstock_text value)
{
	bool is_ascii = true;
	while (value.length) {
		const long code = utf8_take(&value);
		if (code <= 0)
			return ps_body_refuse(reader, 400, "A field of the body is not text in UTF-8.");
		is_ascii &= code < 0x80;
	}
	return is_ascii || !reader->ascii_only || ps_body_refuse(reader, 415, "The body must be in UTF-8.");
}

static void add_attribute(struct body_reader *reader, struct body_field *field, struct penstock_text value,
                          bool is_number)
{
	struct body_result *result = &reader->result;
	if (result->count == reader->field_count + BODY_VALUES_MAX) {
		ps_body_refuse(reader, 400, "A field has too many values.");
		return;
	}
	if (is_number) {
		char *text = reader->numbers[result->count];
		value = (struct penstock_text){ text, ps_body_write_number(value, text) };
	}
	if (is_number && !value.length)
		ps_body_refuse(reader, 400, "A number in the body has too many digits.");
	else if (check_text(reader, value))
		reader->attributes[result->count++] = (struct penstock_attribute){ field->attribute, value };
	field->value = value;
}

static void compare_with_query(struct body_reader *reader, const struct body_field *field, struct penstock_text value)
{
	if (!field->value.bytes)
		ps_body_refuse(reader, 400, "The query gives a field that belongs in the body.");
	else if (!text_equal(field->value, value))
		ps_body_refuse(reader, 400, "The query and the body give different values for one field.");
}

static void record(struct body_reader *reader, struct body_field *field, enum relation relation,
                   struct penstock_text value, bool is_number)
{
	if (reader->source != SOURCE_CLAIMS && (field->named || (relation == SAME && field->has_members)))
		ps_body_refuse(reader, 400, "The body gives a field more than once.");
	else if (relation == SAME && value.bytes)
		add_attribute(reader, field, value, is_number);
	field->named |= relation == SAME;
	field->has_members |= relation == MEMBER;
}

void ps_body_add_field(struct body_reader *reader, struct penstock_text name, struct penstock_text value,
                       bool is_number)
{
	if (reader->source != SOURCE_QUERY && text_has(name, '\0')) /* a server in C would end the name there */
		ps_body_refuse(reader, 400, "A name in the body holds a NUL character.");
	for (size_t i = 0; i < reader->field_count && !reader->result.status; i++) {
		const enum relation relation = relate(reader, reader->fields[i].path, name);
		if (reader->source == SOURCE_QUERY && relation == SAME)
			compare_with_query(reader, &reader->fields[i], value);
		else if (reader->source != SOURCE_QUERY && (relation == SAME || relation == MEMBER))
			record(reader, &reader->fields[i], relation, value, is_number);
	}
}
