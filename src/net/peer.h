/* The other end of an accepted connection: a client, or a proxy in front of many. */
#pragma once

#include "net/descriptor_quota.h"
#include "net/listen_settings.h"

struct peer {
	struct descriptor_quota quota;
	bool trusted; /* it is one of trusted_proxies */
	size_t text_length;
	char text[INET6_ADDRSTRLEN];
};

static inline struct penstock_text peer_address(const struct peer *peer)
{
	return (struct penstock_text){ peer->text, peer->text_length };
}

bool ps_is_trusted_proxy(const struct client_settings *settings, const struct ip *ip);

/* Sets the address and `trusted`. */
void ps_peer_init(struct peer *peer, const struct client_settings *settings, const union address *address);
/* Sets `trusted` again, after a reload. */
void ps_peer_update_trust(struct peer *peer, const struct client_settings *settings);

/* Counts the connection against its client's quota. Call it after each ps_peer_init(), and release the quota whatever
 * the result. Returns: false if the connection must close. */
bool ps_peer_acquire_quota(struct peer *peer, const struct client_settings *settings);
