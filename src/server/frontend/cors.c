#include "server/frontend/cors.h"

#include <stdlib.h>

#include "server/frontend/settings.h"

#define OUR_FIELDS "Retry-After, RateLimit, RateLimit-Policy, WWW-Authenticate, Penstock-Ticket, Penstock-Pass"
#define ALLOW_ORIGIN TEXT("Access-Control-Allow-Origin")
#define REQUEST_METHOD TEXT("Access-Control-Request-Method")
#define REQUEST_HEADERS TEXT("Access-Control-Request-Headers")

/* With a wildcard, an origin is `start`, then one or more labels, then `end`. Without one, `end` is empty. */
struct allowed_origin {
	struct penstock_text start, end;
};

struct cors {
	bool any_origin, credentials;
	int64_t max_age_ns;
	struct buffer methods, headers; /* lists; empty allows whatever is asked for */
	struct buffer exposed;
	size_t origin_count;
	struct allowed_origin origins[];
};

/* Browsers send an origin with no final slash and no default port. */
static bool read_origin(struct cors *cors, const struct yaml_node *node, struct penstock_error *error)
{
	const char *text;
	if (!ps_yaml_text(node, &text, error))
		return false;
	if (!strcmp(text, "*")) {
		cors->any_origin = true;
		return !cors->credentials ||
		       ps_yaml_fail(node, error,
		                    "with credentials, \"*\" would let any site act as your users: list the origins");
	}
	struct penstock_text whole = penstock_text(text);
	text_drop_suffix(&whole, "/");
	if (text_starts_any_case(whole, TEXT("http://")))
		text_drop_suffix(&whole, ":80");
	if (text_starts_any_case(whole, TEXT("https://")))
		text_drop_suffix(&whole, ":443");
	const char *mark = memmem(whole.bytes, whole.length, "://", 3);
	const struct penstock_text host = mark ? text_between(mark + 3, whole.bytes + whole.length) : TEXT("");
	const bool wildcard = text_starts_any_case(host, TEXT("*."));
	if (!mark || !is_plain_word(text_between(text, mark), "+-.") ||
	    !is_plain_word(text_from(host, wildcard), "-._:[]"))
		return ps_yaml_fail(node, error,
		                    "\"%s\" is not an origin such as https://shop.example or https://*.shop.example",
		                    text);
	cors->origins[cors->origin_count++] =
	        (struct allowed_origin){ .start = wildcard ? text_between(text, host.bytes) : whole,
		                         .end = wildcard ? text_from(host, 1) : TEXT("") };
	return true;
}

static bool read_list(const struct yaml_node *node, struct buffer *list, struct penstock_error *error)
{
	size_t count;
	const struct yaml_node *items = ps_yaml_items(node, &count);
	for (size_t i = 0; i < count; i++) {
		struct penstock_text token;
		if (!settings_read_token(&items[i], &token, error))
			return false;
		buffer_append(list, list->length ? TEXT(", ") : TEXT(""));
		buffer_append(list, token);
	}
	return !list->failed || ps_out_of_memory(error);
}

bool cors_read(const struct yaml_node *section, struct cors **result, struct penstock_error *error)
{
	*result = NULL;
	if (!section)
		return true;
	if (!ps_yaml_names(section, NAMES("origins", "credentials", "methods", "headers", "expose", "max_age"), error))
		return false;
	size_t count;
	const struct yaml_node *origins = ps_yaml_items(ps_yaml_get(section, "origins"), &count);
	if (!count)
		return ps_yaml_fail_name(section, error, "cors needs origins, such as [https://shop.example]");
	struct cors *cors = *result = calloc(1, sizeof(*cors) + count * sizeof(*cors->origins));
	if (!cors)
		return ps_out_of_memory(error);
	cors->max_age_ns = 600 * PENSTOCK_SECOND;
	buffer_append(&cors->exposed, TEXT(OUR_FIELDS));
	bool good = ps_yaml_bool(ps_yaml_get(section, "credentials"), &cors->credentials, error) &&
	            ps_yaml_duration(ps_yaml_get(section, "max_age"), &cors->max_age_ns, error) &&
	            read_list(ps_yaml_get(section, "methods"), &cors->methods, error) &&
	            read_list(ps_yaml_get(section, "headers"), &cors->headers, error) &&
	            read_list(ps_yaml_get(section, "expose"), &cors->exposed, error);
	for (size_t i = 0; good && i < count; i++)
		good = read_origin(cors, &origins[i], error);
	return good;
}

void cors_free(struct cors *cors)
{
	if (!cors)
		return;
	ps_buffer_free(&cors->methods);
	ps_buffer_free(&cors->headers);
	ps_buffer_free(&cors->exposed);
	free(cors);
}

bool cors_is_preflight(const struct cors *cors, const struct http_head *request)
{
	return cors && text_equal(request->method, TEXT("OPTIONS")) && http_head_get(request, TEXT("Origin")).length &&
	       http_head_get(request, REQUEST_METHOD).length;
}

static bool matches(const struct allowed_origin *allowed, struct penstock_text origin)
{
	if (!allowed->end.length)
		return text_equal_any_case(origin, allowed->start);
	if (origin.length <= allowed->start.length + allowed->end.length ||
	    !text_starts_any_case(origin, allowed->start))
		return false;
	const struct penstock_text end = text_from(origin, origin.length - allowed->end.length);
	return text_equal_any_case(end, allowed->end) &&
	       is_plain_word(text_between(origin.bytes + allowed->start.length, end.bytes), "-._");
}

static bool allows(const struct cors *cors, struct penstock_text origin)
{
	for (size_t i = 0; i < cors->origin_count; i++)
		if (matches(&cors->origins[i], origin))
			return true;
	return cors->any_origin;
}

static void write_allowed(struct http_fields *fields, struct penstock_text name, const struct buffer *listed,
                          struct penstock_text asked)
{
	if (listed->length || asked.length)
		http_fields_add(fields, name, listed->length ? buffer_text(listed) : asked);
}

static void write_preflight(const struct cors *cors, const struct http_head *request, struct http_fields *fields)
{
	write_allowed(fields, TEXT("Access-Control-Allow-Methods"), &cors->methods,
	              http_head_get(request, REQUEST_METHOD));
	write_allowed(fields, TEXT("Access-Control-Allow-Headers"), &cors->headers,
	              http_head_get(request, REQUEST_HEADERS));
	http_fields_add(fields, TEXT("Vary"), TEXT("Access-Control-Request-Method, Access-Control-Request-Headers"));
	http_fields_add_number(fields, TEXT("Access-Control-Max-Age"), (uint64_t)(cors->max_age_ns / PENSTOCK_SECOND));
}

void cors_write(const struct cors *cors, const struct http_head *request, const struct http_head *upstream,
                struct http_fields *fields)
{
	if (!cors)
		return;
	/* Even if the request has no Origin, or a cache would hand this answer to a page that needs the fields below.
	 */
	if (!cors->any_origin)
		http_fields_add(fields, TEXT("Vary"), TEXT("Origin"));
	const struct penstock_text origin = http_head_get(request, TEXT("Origin"));
	if (!allows(cors, origin))
		return;
	/* The upstream's own fields win, because browsers refuse a field that comes twice. */
	if (!upstream || !http_head_find(upstream, ALLOW_ORIGIN, NULL)) {
		const struct penstock_text allow_credentials = TEXT("Access-Control-Allow-Credentials");
		http_fields_add(fields, ALLOW_ORIGIN, cors->any_origin ? TEXT("*") : origin);
		if (cors->credentials && !(upstream && http_head_find(upstream, allow_credentials, NULL)))
			http_fields_add(fields, allow_credentials, TEXT("true"));
	}
	if (cors_is_preflight(cors, request))
		write_preflight(cors, request, fields);
	else
		http_fields_add(fields, TEXT("Access-Control-Expose-Headers"), buffer_text(&cors->exposed));
}
