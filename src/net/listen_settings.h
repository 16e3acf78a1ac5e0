/* The settings that every listener has. server/frontend/listen_settings.c reads them from the listener's section. */
#pragma once

#include "net/address.h"
#include "net/tls.h"
#include "rules/value/ip.h"

/* How a listener tells its clients from the proxies in front of it. */
struct client_settings {
	struct ip_range *trusted;
	size_t trusted_count;
	/* The one HTTP header that is believed about a client's address, since proxies pass the others on as the client
	 * sent them. Empty if none is. */
	struct penstock_text header;
	bool proxy_protocol;
	bool rules_read_ip;       /* so a forwarding header that is being ignored deserves a warning */
	uint64_t connections_max; /* for each client; 0 on a listener for trusted callers, which has no quota */
};

struct listen_settings {
	union address address;
	struct tls_context *tls; /* or NULL */
	struct client_settings clients;
	int64_t client_timeout_ns; /* for a client to send a request, or to take any more of its responses */
	int64_t idle_timeout_ns;   /* between requests */
};
