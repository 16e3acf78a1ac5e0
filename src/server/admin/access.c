/* Who may use the admin listener. On loopback it needs no token, so a page of any website in the operator's browser
 * could otherwise send it requests: directly, or under a name of its own that it has pointed at loopback. */
#include "server/admin/inquiry.h"

static struct penstock_text field_value(const struct http_head *request, struct penstock_text name)
{
	const struct http_field *field = http_head_find(request, name, NULL);
	return field ? field->value : TEXT("");
}

static bool is_from_another_site(const struct http_head *request)
{
	struct penstock_text origin = field_value(request, TEXT("Origin"));
	const struct penstock_text site = field_value(request, TEXT("Sec-Fetch-Site"));
	if (site.length) /* the browser knows best, also behind a proxy that changes Host */
		return !text_equal(site, TEXT("same-origin")) && !text_equal(site, TEXT("none"));
	if (!origin.length)
		return false;
	text_cut(&origin, '/');
	text_cut(&origin, '/');
	return !origin.length || !text_equal_any_case(origin, request->host);
}

/* No website can own such a name. */
static bool names_this_machine(struct penstock_text host)
{
	struct endpoint endpoint;
	union address address;
	return !host.length ||
	       (!ps_endpoint_parse(&endpoint, host.bytes, host.length, 80) &&
	        (!strcasecmp(endpoint.host, "localhost") || ps_address_from_ip(&address, endpoint.host, 0)));
}

bool inquiry_is_let_in(struct inquiry *inquiry, bool is_public)
{
	const struct exchange *exchange = &inquiry->exchange;
	const struct door *door = &inquiry->admin->regime->edition->settings.admin.door;
	const bool needs_certificate = door->listen.tls && ps_tls_demands_certificate(door->listen.tls);
	if (!door->token.length && !door->listen.tls && !names_this_machine(exchange->request.host))
		inquiry_fail(inquiry, 403,
		             "without a token, the admin listener answers only to localhost or an IP address");
	else if (!is_public && is_from_another_site(&exchange->request))
		inquiry_fail(inquiry, 403, "requests from other websites are refused");
	else if (needs_certificate && !exchange->certificate) /* its connection is older than the setting */
		inquiry_fail(inquiry, 403, "a client certificate is needed");
	else if (!is_public && !door_admits_bearer(door, field_value(&exchange->request, TEXT("Authorization"))))
		inquiry_fail(inquiry, 401, "the admin token is missing or wrong");
	return !exchange->progress.status;
}
