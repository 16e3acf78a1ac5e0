/* Who a request is from, when trusted proxies may stand between the client and a listener. */
#pragma once

#include "http/message.h"
#include "net/peer.h"

struct client {
	bool untrusted_proxy;   /* a forwarding header was ignored or unreadable; see struct penstock_request */
	bool peer_kept_chain;   /* X-Forwarded-For comes from a trusted proxy that maintains it */
	bool via_trusted_proxy; /* the peer is one, and it reads HTTP, so its forwarding headers may pass */
	size_t text_length;
	char text[INET6_ADDRSTRLEN]; /* the `ip` attribute */
};

static inline struct penstock_text client_address(const struct client *client)
{
	return (struct penstock_text){ client->text, client->text_length };
}

/* Call it once for each request. If a forwarding header is being ignored, it logs which setting would change that,
 * once in the life of the process. */
void client_identify(struct client *client, const struct client_settings *settings, const struct peer *peer,
                     const struct http_head *request);

/* A quick first test. A field that can name a client is the configured header, is Forwarded, or starts with an X. */
static inline bool may_be_forwarding_field(const struct client_settings *settings, struct penstock_text name)
{
	return (*name.bytes | 0x20) == 'x' || (*name.bytes | 0x20) == 'f' || name.length == settings->header.length;
}

/* Whether to leave a field out of the request for the upstream: every X-Forwarded-For, and any other field that names
 * a client when no trusted proxy stands behind it. */
bool client_hides_field(const struct client *client, const struct client_settings *settings, struct penstock_text name);

/* Adds X-Forwarded-For to a request for the upstream. */
void client_write_chain(const struct client *client, const struct peer *peer, const struct http_head *request,
                        struct http_fields *fields);
