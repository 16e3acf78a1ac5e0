/* Who a request is from, when trusted proxies may stand between the client and a listener. */
#pragma once

#include "http/message.h"
#include "net/address.h"
#include "net/descriptor_quota.h"
#include "rules/yaml/document.h"

/* The names that client_settings_read() takes from a listener's section. */
#define CLIENT_SETTING_NAMES "trusted_proxies", "client_ip_header", "proxy_protocol"

struct client_settings {
	struct ip_range *trusted;
	size_t trusted_count;
	struct penstock_text
	        header; /* the only one that is believed, since proxies pass the others on as sent. May be empty */
	bool proxy_protocol;
	bool rules_read_ip;
	uint64_t connections_max; /* for each client; 0 on a listener for trusted callers, which turns nobody away */
};

/* The other end of a connection. */
struct peer {
	struct descriptor_quota quota;
	bool trusted;
	size_t text_length;
	char text[INET6_ADDRSTRLEN];
};

struct client {
	bool untrusted_proxy; /* for penstock_request */
	bool peer_kept_chain; /* X-Forwarded-For comes from a trusted proxy that maintains it */
	bool vouched;         /* the peer is a trusted proxy that reads HTTP, so its forwarding headers may pass */
	size_t text_length;
	char text[INET6_ADDRSTRLEN]; /* the `ip` attribute */
};

static inline struct penstock_text client_address(const struct client *client)
{
	return (struct penstock_text){ client->text, client->text_length };
}

/* The rules must outlive the settings. Free them also after a failure. */
bool client_settings_read(struct client_settings *settings, const struct yaml_node *listener,
                          const struct penstock_rules *rules, struct penstock_error *error);
void client_settings_free(struct client_settings *settings);

/* Once for each connection. */
void peer_init(struct peer *peer, const struct client_settings *settings, const union address *address);

/* After each peer_init(). Returns: false if the connection must close. Leave the seat either way. */
bool peer_take_quota(struct peer *peer, const struct client_settings *settings);

/* Again, under other settings. */
void peer_update_trust(struct peer *peer, const struct client_settings *settings);

/* Once for each request. Logs, once in the process's life, what to set when a proxy's word is being ignored. */
void client_identify(struct client *client, const struct client_settings *settings, const struct peer *peer,
                     const struct http_head *request);

/* A quick first test: every other field that tells of a client is Forwarded, or starts with an X. */
static inline bool may_be_forwarding_field(const struct client_settings *settings, struct penstock_text name)
{
	return (*name.bytes | 0x20) == 'x' || (*name.bytes | 0x20) == 'f' || name.length == settings->header.length;
}

/* Whether to leave a field out of the request for the upstream: every X-Forwarded-For, and any other field that names
 * a client when no trusted proxy stands behind it. */
bool client_hides_field(const struct client *client, const struct client_settings *settings, struct penstock_text name);

/* Appends the X-Forwarded-For line for the upstream. */
void client_write_chain(const struct client *client, const struct peer *peer, const struct http_head *request,
                        struct buffer *out);
