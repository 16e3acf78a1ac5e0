/* Reads what the section of every listener has: where it listens, its TLS, the proxies in front of it, its timeouts. */
#pragma once

#include "net/listen_settings.h"
#include "rules/yaml/document.h"

#define LISTEN_SETTING_NAMES "listen", "tls", "trusted_proxies", "client_ip_header", "proxy_protocol", "timeouts"
#define LISTEN_TIMEOUT_NAMES "client", "idle"

/* The caller checks the names in the section and in its `timeouts`. Start zeroed, and free also after a failure. */
bool listen_settings_read(struct listen_settings *settings, const struct yaml_node *section,
                          const struct penstock_rules *rules, struct penstock_error *error);
void listen_settings_free(struct listen_settings *settings);

/* The part of those two that is about proxies. The document must outlive the settings. */
bool client_settings_read(struct client_settings *settings, const struct yaml_node *listener,
                          const struct penstock_rules *rules, struct penstock_error *error);
void client_settings_free(struct client_settings *settings);

/* Reads one duration above 0 from a section's `timeouts`, or takes the default. */
bool settings_read_timeout(const struct yaml_node *section, const char *name, int64_t default_ns, int64_t *ns,
                           struct penstock_error *error);
