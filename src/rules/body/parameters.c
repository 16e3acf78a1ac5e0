/* The parameters of Content-Type and Content-Disposition. */
#include "rules/body/reader.h"

bool ps_body_accept_charset(struct body_reader *reader, struct penstock_text charset)
{
	if (!charset.bytes || text_is(charset, "utf-8") || text_is(charset, "utf8"))
		return true;
	/* Java's HTTP clients declare ISO-8859-1 unless told otherwise. */
	reader->ascii_only = true;
	return text_is(charset, "us-ascii") || text_is(charset, "iso-8859-1") ||
	       ps_body_refuse(reader, 415, "The body must be in UTF-8.");
}

static bool cut_value(struct penstock_text *rest, struct penstock_text *value)
{
	if (!text_take(rest, '"')) {
		*value = form_trim(text_cut(rest, ';'));
		return !text_has(*value, '"') && !text_has(*value, ',') && !text_has(*value, ' ');
	}
	if (!text_has(*rest, '"'))
		return false;
	*value = text_cut(rest, '"');
	return !form_trim(text_cut(rest, ';')).length && (!value->length || value->bytes[value->length - 1] != '\\');
}

/* Some servers look for "boundary" or "name=" anywhere in the header, so xboundary= and name*= would count there. */
static bool resembles(struct penstock_text name, const char *wanted)
{
	while (name.length && !text_starts(name, wanted))
		name = text_from(name, 1);
	return name.length;
}

static bool keep(struct penstock_text name, struct penstock_text value, struct header_parameter *const *wanted)
{
	bool lookalike = false;
	for (struct header_parameter *parameter; (parameter = *wanted); wanted++) {
		if (text_is(name, parameter->name)) {
			const bool first = !parameter->value.bytes;
			parameter->value = value;
			return first && (!text_has(value, '\\') || text_is(name, "filename"));
		}
		lookalike |= resembles(name, parameter->name) || resembles(value, parameter->name);
	}
	return !lookalike || (text_is(name, "filename*") && !text_has(value, '='));
}

bool ps_body_parameters(struct penstock_text text, struct penstock_text *word, struct header_parameter *const *wanted)
{
	*word = form_trim(text_cut(&text, ';'));
	for (text = form_trim(text); text.length; text = form_trim(text)) {
		const struct penstock_text name = text_cut(&text, '=');
		struct penstock_text value;
		if (!cut_value(&text, &value) || !keep(name, value, wanted))
			return false;
	}
	return !text_has(*word, ',');
}
