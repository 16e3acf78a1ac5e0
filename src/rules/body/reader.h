/* What the readers of each body format share. */
#pragma once

#include "rules/body/body.h"
#include "util/text.h"

#define BODY_NUMBER_MAX 80 /* characters, written out */

/* Part of the reader's own copy of the body, which is decoded in place. */
struct slice {
	char *at, *end;
};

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
	char *copy;
	size_t copy_capacity;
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
bool ps_body_accept_charset(struct body_reader *reader, struct slice charset);

void ps_body_read_form(struct body_reader *reader, struct slice form);
void ps_body_read_multipart(struct body_reader *reader, struct slice form, struct slice boundary);
/* Rewrites a form's order[lines][0][sku] as order.lines.sku. */
struct penstock_text ps_body_form_name(struct slice name);
/* ps_body_add_field for a field of a URL-encoded or multipart form. */
void ps_body_add_form_field(struct body_reader *reader, struct penstock_text name, struct slice value);

/* Splits a header's value such as `form-data; name="a"` into its first word and the parameters called `names`. The
 * value of one that is absent is NULL. Returns: false if it is malformed, uses escapes or repeats one of them. */
bool ps_body_parameters(struct slice text, struct slice *word, const char *const *names, struct slice *values);

/* Write a JSON number in its normal form: 4.20e1 is 42. Returns: the length, or 0 if it does not fit. */
size_t ps_body_write_number(struct penstock_text number, char text[BODY_NUMBER_MAX]);

static inline size_t slice_length(struct slice slice)
{
	return (size_t)(slice.end - slice.at);
}

static inline struct penstock_text slice_text(struct slice slice)
{
	return (struct penstock_text){ slice.at, slice_length(slice) };
}

static inline bool slice_is(struct slice slice, const char *word)
{
	return text_is(slice_text(slice), word);
}

static inline char *slice_find(struct slice slice, char wanted)
{
	return memchr(slice.at, wanted, slice_length(slice));
}

/* Returns: what precedes the first separator, or everything. `rest` moves past that and the separator. */
static inline struct slice slice_cut(struct slice *rest, char separator)
{
	char *found = slice_find(*rest, separator);
	const struct slice first = { rest->at, found ? found : rest->end };
	rest->at = found ? found + 1 : rest->end;
	return first;
}

static inline bool is_form_space(char c)
{
	return is_space(c) && c != '\v';
}

static inline struct slice slice_trim(struct slice slice)
{
	while (slice.at < slice.end && is_form_space(*slice.at))
		slice.at++;
	while (slice.at < slice.end && is_form_space(slice.end[-1]))
		slice.end--;
	return slice;
}
