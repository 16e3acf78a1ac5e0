/* Matches the names in a body with the fields that rules read, as loosely as any common server would. */
#include "rules/body/reader.h"

enum relation {
	UNRELATED,
	SAME,
	MEMBER,
	PARENT, /* the field is inside it */
};

bool ps_body_refuse(struct body_reader *reader, unsigned status, const char *problem)
{
	if (!reader->result.status)
		reader->result = (struct body_result){ .status = status, .problem = problem };
	return false;
}

/* Beyond ASCII too: Go and Java take U+017F for an s and U+212A for a k. */
static gunichar next_folded(const char **at, const char *end)
{
	const gunichar character = (unsigned char)**at < 0x80 ? 0 : g_utf8_get_char_validated(*at, end - *at);
	if (character && g_unichar_validate(character)) {
		*at = g_utf8_next_char(*at);
		return g_unichar_tolower(g_unichar_toupper(character));
	}
	const unsigned char byte = (unsigned char)*(*at)++;
	return byte >= 'A' && byte <= 'Z' ? byte | 0x20U : byte;
}

static enum relation relate(const struct body_reader *reader, struct penstock_text path, struct penstock_text name)
{
	const bool in_form = reader->source == SOURCE_FORM || reader->source == SOURCE_QUERY;
	const char *path_end = path.bytes + path.length, *name_end = name.bytes + name.length;
	while (path.bytes < path_end && name.bytes < name_end) {
		const gunichar wanted = next_folded(&path.bytes, path_end), sent = next_folded(&name.bytes, name_end);
		const bool php_spelling = in_form && wanted == '_' && (sent == '.' || sent == ' ');
		if (wanted != sent && !php_spelling)
			return UNRELATED;
	}
	if (path.bytes < path_end)
		return *path.bytes == '.' ? PARENT : UNRELATED;
	return name.bytes == name_end ? SAME : *name.bytes == '.' ? MEMBER : UNRELATED;
}

bool ps_body_wants(const struct body_reader *reader, struct penstock_text name)
{
	for (size_t i = 0; i < reader->field_count; i++)
		if (relate(reader, reader->fields[i].path, name) == SAME)
			return true;
	return false;
}

/* A name with a NUL is let in, to be refused. */
bool ps_body_leads_to_a_field(void *reader, struct penstock_text name)
{
	const struct body_reader *own = reader;
	for (size_t i = 0; i < own->field_count; i++)
		if (relate(own, own->fields[i].path, name) != UNRELATED)
			return true;
	return memchr(name.bytes, '\0', name.length);
}

/* Servers turn bytes that they cannot decode into one character, so such values would be many keys for one. */
static bool check_text(struct body_reader *reader, struct penstock_text value)
{
	if (!g_utf8_validate_len(value.bytes, value.length, NULL))
		return ps_body_refuse(reader, 400, "A field of the body is not text in UTF-8.");
	if (reader->ascii_only && (size_t)g_utf8_strlen(value.bytes, (gssize)value.length) != value.length)
		return ps_body_refuse(reader, 415, "The body must be in UTF-8.");
	return true;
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
	else if (field->value.length != value.length || memcmp(field->value.bytes, value.bytes, value.length) != 0)
		ps_body_refuse(reader, 400, "The query and the body give different values for one field.");
}

static void take(struct body_reader *reader, struct body_field *field, enum relation relation,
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
	if (reader->source != SOURCE_QUERY && memchr(name.bytes, '\0', name.length)) /* where C would end the name */
		ps_body_refuse(reader, 400, "A name in the body holds a NUL character.");
	for (size_t i = 0; i < reader->field_count && !reader->result.status; i++) {
		const enum relation relation = relate(reader, reader->fields[i].path, name);
		if (reader->source == SOURCE_QUERY && relation == SAME)
			compare_with_query(reader, &reader->fields[i], value);
		else if (reader->source != SOURCE_QUERY && (relation == SAME || relation == MEMBER))
			take(reader, &reader->fields[i], relation, value, is_number);
	}
}
