/* Turns a request's body into body.FIELD attributes. The server behind us reads the same bytes with a parser of its
 * own, so whatever two parsers could read differently is refused. Time is linear in the body's length. */
#pragma once

#include "penstock/rules.h"

#define BODY_VALUES_MAX 256 /* the most values that a token's claims may give, beyond one for each field */

/* One thread's scratch space. It grows to fit the largest body and is then reused. */
struct body_reader;

struct body {
	struct penstock_text content_type;
	struct penstock_text query; /* of the same request, without the ?: many servers merge it with the body */
	struct penstock_text bytes;
};

struct body_result {
	unsigned status;                             /* 0, or the HTTP status to refuse the request with */
	const char *problem;                         /* with a status: a static sentence */
	const struct penstock_attribute *attributes; /* they last until the reader's next use */
	size_t count;
};

/* It looks for those of `inputs` that start with `prefix`, such as "body.". The inputs must outlive it.
 * Returns: NULL if memory is short. */
struct body_reader *ps_body_reader_new(const struct penstock_text *inputs, size_t count, const char *prefix);
void ps_body_reader_free(struct body_reader *reader);

/* JSON, a URL-encoded form or a multipart form. An empty body has no fields. */
struct body_result ps_body_read(struct body_reader *reader, const struct body *body);

/* JSON from a trusted source, in which an array gives its attribute once for each item. */
struct body_result ps_body_read_claims(struct body_reader *reader, struct penstock_text json);

/* ---- For a caller that cannot hold a whole body, and so splits it itself. These refuse nothing. ---- */

/* Whether some server takes a decoded name for `wanted`: in any letter case, and with a dot or a space for _.
 * is_cut: `name` is only the start of the name, so say whether it could go on to be that. */
bool ps_body_name_matches(struct penstock_text name, bool is_cut, struct penstock_text wanted);

/* The same for a name as a URL-encoded form sends it, which is decoded in place. A cut one has at least 2 bytes. */
bool ps_body_form_name_is(char *name, size_t length, bool is_cut, struct penstock_text wanted);
