/* multipart/form-data, in the one shape that browsers and HTTP libraries send. */
#include "rules/body/reader.h"

#include "rules/yaml/document.h"

#define BOUNDARY_MAX 70

struct form_part {
	struct slice disposition, type, encoding; /* NULL if absent */
	struct slice content;
};

static bool skip(struct slice *rest, const char *text)
{
	const size_t length = strlen(text);
	const bool found = slice_length(*rest) >= length && !memcmp(rest->at, text, length);
	rest->at += found ? length : 0;
	return found;
}

static bool is_one_word(struct slice text)
{
	for (const char *at = text.at; at < text.end; at++)
		if ((unsigned char)*at <= ' ' || (unsigned char)*at >= 0x7f)
			return false;
	return text.at < text.end;
}

static bool read_headers(struct slice rest, struct form_part *part)
{
	while (!skip(&rest, "\r\n")) {
		struct slice line = slice_cut(&rest, '\r');
		if (!skip(&rest, "\n") || slice_find(line, '\n') || slice_find(line, '\0') || !slice_find(line, ':'))
			return false;
		const struct slice name = slice_cut(&line, ':');
		struct slice *slot = slice_is(name, "Content-Disposition")         ? &part->disposition
		                     : slice_is(name, "Content-Type")              ? &part->type
		                     : slice_is(name, "Content-Transfer-Encoding") ? &part->encoding
		                                                                   : NULL;
		if (!is_one_word(name) || (slot && slot->at))
			return false;
		if (slot)
			*slot = slice_trim(line);
	}
	part->content = rest;
	return part->disposition.at;
}

static bool is_plain_text(struct body_reader *reader, const struct form_part *part)
{
	struct slice type, charset = { 0 };
	if (part->type.at && !ps_body_parameters(part->type, &type, NAMES("charset"), &charset))
		return false;
	return ps_body_accept_charset(reader, charset) &&
	       (!part->encoding.at || slice_is(part->encoding, "8bit") || slice_is(part->encoding, "7bit") ||
	        slice_is(part->encoding, "binary"));
}

/* Servers differ on whether they decode %22, \" and =?utf-8?...?= in a name, and on where a quoted file name ends. */
static bool is_plain_name(struct slice name, struct slice filename)
{
	if (filename.at && slice_find(filename, ';') && slice_find(filename, '='))
		return false;
	return name.at && !slice_find(name, '%') && !slice_find(name, '=') && !slice_find(name, '\'');
}

static bool read_part(struct body_reader *reader, struct slice text)
{
	enum {
		NAME,
		FILENAME,
		COUNT
	};
	struct form_part part = { 0 };
	struct slice kind, values[COUNT];
	if (!read_headers(text, &part) ||
	    !ps_body_parameters(part.disposition, &kind, NAMES("name", "filename"), values) ||
	    !slice_is(kind, "form-data") || !is_plain_name(values[NAME], values[FILENAME]))
		return false;
	const struct penstock_text name = ps_body_form_name(values[NAME]);
	if (ps_body_wants(reader, name) && (values[FILENAME].at || !is_plain_text(reader, &part)))
		return ps_body_refuse(reader, 400, "A field of the form must be plain text, not a file or encoded.");
	ps_body_add_form_field(reader, name, part.content);
	return true;
}

/* A form is refused if it has a preamble or an epilogue, or its delimiter anywhere but on a line of its own. */
static bool read_parts(struct body_reader *reader, struct slice rest, const char *delimiter)
{
	rest = slice_trim(rest);
	if (!skip(&rest, delimiter))
		return false;
	const size_t length = strlen(delimiter);
	while (!skip(&rest, "--")) {
		char *next = skip(&rest, "\r\n") ? memmem(rest.at, slice_length(rest), delimiter, length) : NULL;
		if (!next || next - rest.at < 2 || memcmp(next - 2, "\r\n", 2) != 0 ||
		    !read_part(reader, (struct slice){ rest.at, next - 2 }))
			return false;
		rest.at = next + length;
	}
	return rest.at == rest.end;
}

void ps_body_read_multipart(struct body_reader *reader, struct slice form, struct slice boundary)
{
	char delimiter[BOUNDARY_MAX + sizeof("--")] = "--";
	const bool usable = boundary.at && is_one_word(boundary) && slice_length(boundary) <= BOUNDARY_MAX &&
	                    !slice_find(boundary, ',') && !slice_find(boundary, ';');
	if (usable)
		memcpy(delimiter + 2, boundary.at, slice_length(boundary));
	if (!usable || !read_parts(reader, form, delimiter))
		ps_body_refuse(reader, 400, "The multipart form is malformed.");
}
