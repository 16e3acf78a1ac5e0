/* Reads application/x-www-form-urlencoded, and the field names that it shares with multipart forms. */
#include "rules/body/reader.h"

#include "util/percent.h"

/* Returns: false for a % that starts no escape, which some servers read as %uXXXX. */
static bool decode(struct slice *slice)
{
	if (!percent_is_valid(slice_text(*slice)))
		return false;
	slice->end = slice->at + percent_decode(slice_text(*slice), true, slice->at);
	return true;
}

struct penstock_text ps_body_form_name(struct slice name)
{
	name = slice_trim(name);
	char *out = name.at;
	for (const char *at = name.at; at < name.end; at++) {
		const char *index_end = at + 1;
		while (*at == '[' && index_end < name.end && is_digit(*index_end))
			index_end++;
		if (*at == '[' && index_end < name.end && *index_end == ']')
			at = index_end;
		else if (*at == '[' && out > name.at)
			*out++ = '.';
		else if (*at != '[' && *at != ']')
			*out++ = *at;
	}
	return slice_text((struct slice){ name.at, out });
}

bool ps_body_form_name_is(char *name, size_t length, bool is_cut, struct penstock_text wanted)
{
	if (is_cut) /* drop an escape that was cut in two */
		length -= 2 - text_find((struct penstock_text){ name + length - 2, 2 }, '%');
	struct slice decoded = { name, name + percent_decode((struct penstock_text){ name, length }, true, name) };
	is_cut &= !slice_find(decoded, '\0'); /* where PHP ends a name */
	return ps_body_name_matches(ps_body_form_name(slice_cut(&decoded, '\0')), is_cut, wanted);
}

static bool is_charset_field(struct penstock_text name)
{
	return name.length == strlen("_charset_") && !memcmp(name.bytes, "_charset_", name.length);
}

void ps_body_add_form_field(struct body_reader *reader, struct penstock_text name, struct slice value)
{
	if (reader->source == SOURCE_FORM && is_charset_field(name) && !slice_is(value, "utf-8"))
		ps_body_refuse(reader, 415, "The body must be in UTF-8.");
	ps_body_add_field(reader, name, slice_text(value), false);
}

static void refuse_form(struct body_reader *reader, unsigned status, const char *problem)
{
	if (reader->source == SOURCE_FORM) /* a malformed query is left to the rules on query.* */
		ps_body_refuse(reader, status, problem);
}

/* Older servers also split a form at semicolons. */
static bool hides_a_field(const struct body_reader *reader, struct slice rest)
{
	while (rest.at < rest.end) {
		struct slice pair = slice_cut(&rest, ';');
		struct slice name = slice_cut(&pair, '=');
		if (decode(&name) && ps_body_wants(reader, ps_body_form_name(name)))
			return true;
	}
	return false;
}

static void read_pair(struct body_reader *reader, struct slice pair)
{
	char *semicolon = slice_find(pair, ';');
	struct slice value = { pair.at, semicolon ? semicolon : pair.end };
	struct slice sent_name = slice_cut(&value, '=');
	/* Many servers parse JSON or XML whatever the type, and one text can be both that and a form. */
	if (slice_find(sent_name, '{') || slice_find(sent_name, '"') || slice_find(sent_name, '<'))
		refuse_form(reader, 415, "The body is declared as a form but is not one. Check its Content-Type.");
	if (!decode(&sent_name)) {
		refuse_form(reader, 400, "A name in the form has a malformed % escape.");
		return;
	}
	const struct penstock_text name = ps_body_form_name(sent_name);
	const bool wanted = ps_body_wants(reader, name);
	if (semicolon && (wanted || hides_a_field(reader, (struct slice){ semicolon + 1, pair.end })))
		ps_body_refuse(reader, 400, "A semicolon in the form or query must be written as %3B.");
	if (wanted && !decode(&value))
		refuse_form(reader, 400, "A value in the form has a malformed % escape.");
	ps_body_add_form_field(reader, name, value);
}

void ps_body_read_form(struct body_reader *reader, struct slice form)
{
	while (slice_length(form) && (form.end[-1] == '\n' || form.end[-1] == '\r'))
		form.end--;
	if (slice_find(form, '\0'))
		refuse_form(reader, 415, "The body must be in UTF-8.");
	while (form.at < form.end && !reader->result.status)
		read_pair(reader, slice_cut(&form, '&'));
}
