/* Who may use the admin listener. On loopback it needs no token, so without these checks any website that is open in
 * the operator's browser could send it requests: directly, or under its own name pointed at loopback (DNS rebinding).
 */
#include "server/admin/admin_call.h"

static bool is_from_another_site(const struct http_head *request)
{
	struct penstock_text origin = http_head_get(request, TEXT("Origin"));
	const struct penstock_text site = http_head_get(request, TEXT("Sec-Fetch-Site"));
	if (site.length) /* this is right even behind a proxy that changes Host */
		return !text_equal(site, TEXT("same-origin")) && !text_equal(site, TEXT("none"));
	if (!origin.length)
		return false;
	text_cut(&origin, '/');
	text_cut(&origin, '/');
	return !origin.length || !text_equal_any_case(origin, request->host);
}

/* No website can own `localhost` or an IP address, so DNS rebinding cannot produce such a Host. */
static bool names_this_machine(struct penstock_text host)
{
	struct endpoint endpoint;
	union address address;
	return !host.length ||
	       (!ps_endpoint_parse(&endpoint, host.bytes, host.length, 80) &&
	        (!strcasecmp(endpoint.host, "localhost") || ps_address_from_ip(&address, endpoint.host, 0)));
}

bool admin_authorize(struct admin_call *call, bool is_public)
{
	const struct exchange *exchange = &call->exchange;
	const struct service_endpoint *endpoint = &call->admin->settings->endpoint;
	const bool needs_certificate = endpoint->listen.tls && ps_tls_demands_certificate(endpoint->listen.tls);
	if (!endpoint->token.length && !endpoint->listen.tls && !names_this_machine(exchange->request.host))
		admin_fail(call, 403, "without a token, the admin listener answers only to localhost or an IP address");
	else if (!is_public && is_from_another_site(&exchange->request))
		admin_fail(call, 403, "requests from other websites are refused");
	else if (needs_certificate && !exchange->certificate) /* its connection is older than the setting */
		admin_fail(call, 403, "a client certificate is needed");
	else if (!is_public &&
	         !endpoint_admits_bearer(endpoint, http_head_get(&exchange->request, TEXT("Authorization"))))
		admin_fail(call, 401, "the admin token is missing or wrong");
	return !exchange->progress.status;
}
