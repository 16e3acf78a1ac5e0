/* multipart/form-data, in the one shape that browsers and HTTP libraries send. */
#include "rules/body/reader.h"

#define BOUNDARY_MAX 70

struct form_part {
	struct penstock_text disposition, type, encoding; /* NULL if absent */
	struct penstock_text content;
};

static bool skip(struct penstock_text *rest, const char *text)
{
	const size_t length = strlen(text);
	const bool found = rest->length >= length && !memcmp(rest->bytes, text, length);
	*rest = text_from(*rest, found ? length : 0);
	return found;
}

static bool is_one_word(struct penstock_text text)
{
	for (size_t i = 0; i < text.length; i++)
		if ((unsigned char)text.bytes[i] <= ' ' || (unsigned char)text.bytes[i] >= 0x7f)
			return false;
	return text.length;
}

static bool read_headers(struct penstock_text rest, struct form_part *part)
{
	while (!skip(&rest, "\r\n")) {
		struct penstock_text line = text_cut(&rest, '\r');
		if (!skip(&rest, "\n") || text_has(line, '\n') || text_has(line, '\0') || !text_has(line, ':'))
			return false;
		const struct penstock_text name = text_cut(&line, ':');
		struct penstock_text *slot = text_is(name, "Content-Disposition")         ? &part->disposition
		                             : text_is(name, "Content-Type")              ? &part->type
		                             : text_is(name, "Content-Transfer-Encoding") ? &part->encoding
		                                                                          : NULL;
		if (!is_one_word(name) || (slot && slot->bytes))
			return false;
		if (slot)
			*slot = form_trim(line);
	}
	part->content = rest;
	return part->disposition.bytes;
}

static bool is_plain_text(struct body_reader *reader, const struct form_part *part)
{
	struct penstock_text type;
	struct header_parameter charset = { .name = "charset" };
	if (part->type.bytes && !ps_body_parameters(part->type, &type, PARAMETERS(&charset)))
		return false;
	return ps_body_accept_charset(reader, charset.value) &&
	       (!part->encoding.bytes || text_is(part->encoding, "8bit") || text_is(part->encoding, "7bit") ||
	        text_is(part->encoding, "binary"));
}

/* Servers differ on whether they decode %22, \" and =?utf-8?...?= in a name, and on where a quoted file name ends. */
static bool is_plain_name(struct penstock_text name, struct penstock_text filename)
{
	if (text_has(filename, ';') && text_has(filename, '='))
		return false;
	return name.bytes && !text_has(name, '%') && !text_has(name, '=') && !text_has(name, '\'');
}

static bool read_part(struct body_reader *reader, struct penstock_text text)
{
	struct form_part part = { 0 };
	struct penstock_text kind;
	struct header_parameter sent_name = { .name = "name" }, filename = { .name = "filename" };
	if (!read_headers(text, &part) ||
	    !ps_body_parameters(part.disposition, &kind, PARAMETERS(&sent_name, &filename)) ||
	    !text_is(kind, "form-data") || !is_plain_name(sent_name.value, filename.value))
		return false;
	const struct penstock_text name = ps_body_form_name(sent_name.value);
	if (ps_body_wants(reader, name) && (filename.value.bytes || !is_plain_text(reader, &part)))
		return ps_body_refuse(reader, 400, "A field of the form must be plain text, not a file or encoded.");
	ps_body_add_form_field(reader, name, part.content);
	return true;
}

/* A form is refused if it has a preamble or an epilogue, or its delimiter anywhere but on a line of its own. */
static bool read_parts(struct body_reader *reader, struct penstock_text rest, const char *delimiter)
{
	rest = form_trim(rest);
	if (!skip(&rest, delimiter))
		return false;
	const size_t length = strlen(delimiter);
	while (!skip(&rest, "--")) {
		const char *next = skip(&rest, "\r\n") ? memmem(rest.bytes, rest.length, delimiter, length) : NULL;
		if (!next || next - rest.bytes < 2 || memcmp(next - 2, "\r\n", 2) != 0 ||
		    !read_part(reader, text_between(rest.bytes, next - 2)))
			return false;
		rest = text_between(next + length, rest.bytes + rest.length);
	}
	return !rest.length;
}

void ps_body_read_multipart(struct body_reader *reader, struct penstock_text form, struct penstock_text boundary)
{
	char delimiter[BOUNDARY_MAX + sizeof("--")] = "--";
	const bool usable = is_one_word(boundary) && boundary.length <= BOUNDARY_MAX && !text_has(boundary, ',') &&
	                    !text_has(boundary, ';');
	if (usable)
		memcpy(delimiter + 2, boundary.bytes, boundary.length);
	if (!usable || !read_parts(reader, form, delimiter))
		ps_body_refuse(reader, 400, "The multipart form is malformed.");
}
