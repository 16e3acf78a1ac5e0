/* The request that a proxy asks about in forward auth, as the proxy's header fields describe it:
 *
 *   Caddy, Traefik    X-Forwarded-Method, X-Forwarded-Host, X-Forwarded-Uri
 *   ingress-nginx     X-Original-Method, X-Original-URL
 *   nginx, by hand    either of those, or X-Original-URI
 *
 * A proxy sets the fields of its own convention, and passes on any others that the client has sent. We cannot tell
 * which came from whom, so all the fields that are present must agree. */
#pragma once

#include "http/message.h"

struct forwarded_value {
	struct penstock_text text; /* `bytes` is NULL if no field gives it */
	bool has_conflict;
};

struct forwarded_request {
	struct forwarded_value method, host, target;
};

/* The result points into the head. */
struct forwarded_request forwarded_request_read(const struct http_head *head);
