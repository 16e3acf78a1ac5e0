/* The `api`, `resp` and `envoy` sections of the file. Each describes an endpoint: a listener on which trusted callers
 * ask for decisions. The `admin` section is read as an endpoint too. */
#pragma once

#include "node/call/call.h"
#include "server/frontend/attributes.h"
#include "server/frontend/listen_settings.h"

enum endpoint_kind {
	ENDPOINT_API,
	ENDPOINT_RESP,
	ENDPOINT_ENVOY,
	ENDPOINT_KINDS,
};

struct service_endpoint {
	const char *name; /* of its section; NULL if the file has none */
	struct listen_settings listen;
	struct penstock_text token; /* empty if there is none */
	struct call_ttls ttls;
};

struct service_settings {
	const struct penstock_rules *rules;
	struct service_endpoint endpoints[ENDPOINT_KINDS];
	bool has_endpoints;
	size_t memory_bytes; /* for idempotency keys, and as much again for inline limits */

	struct attribute_plan auth_attributes; /* what forward auth must collect for the rules */
	unsigned limit_headers;
	bool charges_refused; /* an Envoy descriptor with its own hits_addend is charged even if it is refused */
};

/* The rules must outlive the settings. Start zeroed, and free also after a failure. */
bool service_settings_read(struct service_settings *settings, const struct yaml_node *root,
                           const struct penstock_rules *rules, struct penstock_error *error);
void service_settings_free(struct service_settings *settings);

/* Reads how a section listens, and its token. `names` are all that the section may have. It fails if the endpoint
 * listens beyond loopback with neither a token nor client certificates. Free its `listen` also after a failure. */
bool endpoint_read(struct service_endpoint *endpoint, const struct yaml_node *section, const char *const *names,
                   const struct penstock_rules *rules, struct penstock_error *error);

/* Whether this is the endpoint's token, or the endpoint has none. The time taken reveals nothing about the token. */
bool endpoint_admits(const struct service_endpoint *endpoint, struct penstock_text token);
/* The same for the value of an Authorization header. */
bool endpoint_admits_bearer(const struct service_endpoint *endpoint, struct penstock_text authorization);
