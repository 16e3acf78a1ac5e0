/* What the section of every HTTP listener has: where it listens, its TLS, and the proxies in front of it. */
#pragma once

#include "net/tls.h"
#include "server/frontend/client_address.h"

#define LISTEN_SETTING_NAMES "listen", "tls", CLIENT_SETTING_NAMES, "timeouts"
#define LISTEN_TIMEOUT_NAMES "client", "idle"

struct listen_settings {
	union address address;
	struct tls_context *tls; /* or NULL */
	struct client_settings clients;
	int64_t client_timeout_ns; /* for a whole head, each 8 KiB of a body, and any progress in taking a response */
	int64_t idle_timeout_ns;   /* between requests */
};

/* The caller checks the names in the section and in its `timeouts`. Start zeroed, and free also after a failure. */
bool listen_settings_read(struct listen_settings *settings, const struct yaml_node *section,
                          const struct penstock_rules *rules, struct penstock_error *error);
void listen_settings_free(struct listen_settings *settings);

/* Reads one duration above 0 from a section's `timeouts`, or takes the default. */
bool settings_read_timeout(const struct yaml_node *section, const char *name, int64_t default_ns, int64_t *ns,
                           struct penstock_error *error);
