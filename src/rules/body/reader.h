/* What the readers of each body format share. The texts that they pass are parts of the reader's own copy of the body,
 * so they may be decoded in place. Private to src/rules/body. */
#pragma once

#include "rules/body/body.h"
#include "util/buffer.h"

#define BODY_NUMBER_MAX 80 /* characters, written out */

struct body_field {
	struct penstock_text attribute; /* the name with its prefix, such as body.order.id */
	struct penstock_text path;      /* without the prefix */
	struct penstock_text value;     /* NULL bytes if there is none */
	bool named;                     /* the body has given it, if only as null */
	bool has_members;
};

enum body_source {
	SOURCE_JSON,
	SOURCE_CLAIMS,
	SOURCE_FORM,
	SOURCE_QUERY, /* read after the body, only to compare with it */
};

struct body_reader {
	enum body_source source;
	bool ascii_only; /* the declared charset agrees with UTF-8 only in ASCII */
	struct body_result result;
	struct penstock_attribute *attributes;
	char (*numbers)[BODY_NUMBER_MAX]; /* one for each attribute */
	struct buffer copy;
	size_t field_count;
	struct body_field fields[];
};

/* Only the first refusal is kept. Returns: false. */
bool ps_body_refuse(struct body_reader *reader, unsigned status, const char *problem);
bool ps_body_wants(const struct body_reader *reader, struct penstock_text name);
/* A json_filter. */
bool ps_body_leads_to_a_field(void *reader, struct penstock_text name);
/* Record a field of the body, if the rules read it. `name` has dots between its levels. */
void ps_body_add_field(struct body_reader *reader, struct penstock_text name, struct penstock_text value,
                       bool is_number);
bool ps_body_accept_charset(struct body_reader *reader, struct penstock_text charset);

void ps_body_read_form(struct body_reader *reader, struct penstock_text form);
void ps_body_read_multipart(struct body_reader *reader, struct penstock_text form, struct penstock_text boundary);
/* Rewrites a form's order[lines][0][sku] as order.lines.sku. */
struct penstock_text ps_body_form_name(struct penstock_text name);
/* ps_body_add_field for a field of a URL-encoded or multipart form. */
void ps_body_add_form_field(struct body_reader *reader, struct penstock_text name, struct penstock_text value);

struct header_parameter {
	const char *name;
	struct penstock_text value; /* NULL bytes until it is found */
};

#define PARAMETERS(...) ((struct header_parameter *const[]){ __VA_ARGS__, NULL })

/* Splits a header's value such as `form-data; name="a"` into its first word and the wanted parameters.
 * Returns: false if it is malformed, uses escapes or repeats one of them. */
bool ps_body_parameters(struct penstock_text text, struct penstock_text *word, struct header_parameter *const *wanted);

/* Write a JSON number in its normal form: 4.20e1 is 42. Returns: the length, or 0 if it does not fit. */
size_t ps_body_write_number(struct penstock_text number, char text[BODY_NUMBER_MAX]);

/* As text_trim, but a vertical tab is kept. */
static inline struct penstock_text form_trim(struct penstock_text text)
{
	while (text.length && is_space(text.bytes[0]) && text.bytes[0] != '\v')
		text = text_from(text, 1);
	while (text.length && is_space(text.bytes[text.length - 1]) && text.bytes[text.length - 1] != '\v')
		text.length--;
	return text;
}
