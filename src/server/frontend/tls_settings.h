/* The `tls` section of a listener, and `upstream_tls`. Both read the files that they name. */
#pragma once

#include "net/tls.h"
#include "rules/yaml/document.h"

/* With no section, *context is left alone. Release it with ps_tls_context_release(). */
bool tls_listener_read(const struct yaml_node *section, struct tls_context **context, struct penstock_error *error);

struct upstream_tls {
	struct tls_context *context;
	const char *server_name; /* to expect in place of the upstream's host, or NULL */
};

/* With no section, it verifies against the system's authorities. */
bool tls_upstream_read(const struct yaml_node *section, struct upstream_tls *tls, struct penstock_error *error);
