/* Reads application/x-www-form-urlencoded, and the field names that it shares with multipart forms. */
#include "rules/body/reader.h"

#include "util/percent.h"

/* Returns: false for a % that starts no escape, which some servers read as %uXXXX. */
static bool decode(struct penstock_text *text)
{
	if (!percent_is_valid(*text))
		return false;
	text->length = percent_decode(*text, true, (char *)text->bytes);
	return true;
}

struct penstock_text ps_body_form_name(struct penstock_text name)
{
	name = form_trim(name);
	char *out = (char *)name.bytes;
	for (const char *at = name.bytes, *end = at + name.length; at < end; at++) {
		const char *index_end = at + 1;
		while (*at == '[' && index_end < end && is_digit(*index_end))
			index_end++;
		if (*at == '[' && index_end < end && *index_end == ']')
			at = index_end;
		else if (*at == '[' && out > name.bytes)
			*out++ = '.';
		else if (*at != '[' && *at != ']')
			*out++ = *at;
	}
	return text_between(name.bytes, out);
}

bool ps_body_form_name_is(char *name, size_t length, bool is_cut, struct penstock_text wanted)
{
	if (is_cut) /* drop an escape that was cut in two */
		length -= 2 - text_find((struct penstock_text){ name + length - 2, 2 }, '%');
	struct penstock_text decoded = { name, percent_decode((struct penstock_text){ name, length }, true, name) };
	is_cut &= !text_has(decoded, '\0'); /* where PHP ends a name */
	return ps_body_name_matches(ps_body_form_name(text_cut(&decoded, '\0')), is_cut, wanted);
}

void ps_body_add_form_field(struct body_reader *reader, struct penstock_text name, struct penstock_text value)
{
	if (reader->source == SOURCE_FORM && text_equal(name, TEXT("_charset_")) && !text_is(value, "utf-8"))
		ps_body_refuse(reader, 415, "The body must be in UTF-8.");
	ps_body_add_field(reader, name, value, false);
}

static void refuse_form(struct body_reader *reader, unsigned status, const char *problem)
{
	if (reader->source == SOURCE_FORM) /* a malformed query is left to the rules on query.* */
		ps_body_refuse(reader, status, problem);
}

/* Older servers also split a form at semicolons. */
static bool hides_a_field(const struct body_reader *reader, struct penstock_text rest)
{
	while (rest.length) {
		struct penstock_text pair = text_cut(&rest, ';');
		struct penstock_text name = text_cut(&pair, '=');
		if (decode(&name) && ps_body_wants(reader, ps_body_form_name(name)))
			return true;
	}
	return false;
}

static void read_pair(struct body_reader *reader, struct penstock_text pair)
{
	const bool has_semicolon = text_has(pair, ';');
	struct penstock_text value = text_cut(&pair, ';');
	struct penstock_text sent_name = text_cut(&value, '=');
	/* Many servers parse JSON or XML whatever the type, and one text can be both that and a form. */
	if (text_has(sent_name, '{') || text_has(sent_name, '"') || text_has(sent_name, '<'))
		refuse_form(reader, 415, "The body is declared as a form but is not one. Check its Content-Type.");
	if (!decode(&sent_name)) {
		refuse_form(reader, 400, "A name in the form has a malformed % escape.");
		return;
	}
	const struct penstock_text name = ps_body_form_name(sent_name);
	const bool wanted = ps_body_wants(reader, name);
	if (has_semicolon && (wanted || hides_a_field(reader, pair)))
		ps_body_refuse(reader, 400, "A semicolon in the form or query must be written as %3B.");
	if (wanted && !decode(&value))
		refuse_form(reader, 400, "A value in the form has a malformed % escape.");
	ps_body_add_form_field(reader, name, value);
}

void ps_body_read_form(struct body_reader *reader, struct penstock_text form)
{
	while (form.length && (form.bytes[form.length - 1] == '\n' || form.bytes[form.length - 1] == '\r'))
		form.length--;
	if (text_has(form, '\0'))
		refuse_form(reader, 415, "The body must be in UTF-8.");
	while (form.length && !reader->result.status)
		read_pair(reader, text_cut(&form, '&'));
}
