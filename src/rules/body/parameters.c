/* The parameters of Content-Type and Content-Disposition. */
#include "rules/body/reader.h"

bool ps_body_accept_charset(struct body_reader *reader, struct slice charset)
{
	if (!charset.at || slice_is(charset, "utf-8") || slice_is(charset, "utf8"))
		return true;
	/* Java's HTTP clients declare ISO-8859-1 unless told otherwise. */
	reader->ascii_only = true;
	return slice_is(charset, "us-ascii") || slice_is(charset, "iso-8859-1") ||
	       ps_body_refuse(reader, 415, "The body must be in UTF-8.");
}

static bool cut_value(struct slice *rest, struct slice *value)
{
	if (rest->at == rest->end || *rest->at != '"') {
		*value = slice_trim(slice_cut(rest, ';'));
		return !slice_find(*value, '"') && !slice_find(*value, ',') && !slice_find(*value, ' ');
	}
	rest->at++;
	if (!slice_find(*rest, '"'))
		return false;
	*value = slice_cut(rest, '"');
	return !slice_length(slice_trim(slice_cut(rest, ';'))) && (value->at == value->end || value->end[-1] != '\\');
}

/* Some servers look for "boundary" or "name=" anywhere in the header, so xboundary= and name*= would count there. */
static bool resembles(struct slice name, const char *wanted)
{
	const size_t length = strlen(wanted);
	for (char *at = name.at; (size_t)(name.end - at) >= length; at++)
		if (slice_is((struct slice){ at, at + length }, wanted))
			return true;
	return false;
}

static bool keep(struct slice name, struct slice value, const char *const *names, struct slice *values)
{
	bool lookalike = false;
	for (size_t i = 0; names[i]; i++) {
		if (slice_is(name, names[i])) {
			const bool first = !values[i].at;
			values[i] = value;
			return first && (!slice_find(value, '\\') || slice_is(name, "filename"));
		}
		lookalike |= resembles(name, names[i]) || resembles(value, names[i]);
	}
	return !lookalike || (slice_is(name, "filename*") && !slice_find(value, '='));
}

bool ps_body_parameters(struct slice text, struct slice *word, const char *const *names, struct slice *values)
{
	for (size_t i = 0; names[i]; i++)
		values[i] = (struct slice){ 0 };
	*word = slice_trim(slice_cut(&text, ';'));
	for (text = slice_trim(text); text.at < text.end; text = slice_trim(text)) {
		const struct slice name = slice_cut(&text, '=');
		struct slice value;
		if (!cut_value(&text, &value) || !keep(name, value, names, values))
			return false;
	}
	return !slice_find(*word, ',');
}
