/* A rule's `on_refuse`: what an HTTP listener sends in place of its usual refusal. */
#pragma once

#include "rules/yaml/document.h"

struct refusal_header {
	const char *name;           /* a valid name, and none that frames the message */
	struct penstock_text value; /* a template, with no control characters */
};

/* A redirect arrives here as a status and a Location header. */
struct refusal {
	unsigned status; /* 0 for the verdict's usual status */
	struct refusal_header *headers;
	size_t header_count;
	const char *content_type;  /* NULL if the rule gives no body: send the usual one */
	struct penstock_text body; /* a template */
	bool is_plain_text;        /* by default, and not by a Content-Type of its own: a browser gets it in a page */
	bool reloads;      /* by `reload`, or a Refresh header of {retry_after}, which is then not among `headers` */
	bool has_upstream; /* if so, the rest is not set, and the request goes to ps_rule_fallback_yaml */
};

/* Returns: NULL if the rule has no `on_refuse`. It lives as long as the rules. */
const struct refusal *ps_rule_refusal(const struct penstock_rule *rule);
