/* The `api`, `resp` and `envoy` sections: the doors through which trusted callers ask for decisions. */
#pragma once

#include "server/gateway/attributes.h"
#include "server/http/listen_settings.h"

enum door_kind {
	DOOR_API,
	DOOR_RESP,
	DOOR_ENVOY,
	DOOR_KINDS,
};

struct door {
	const char *name; /* of its section; NULL if the file has none */
	struct listen_settings listen;
	struct penstock_text token; /* empty if there is none */
	int64_t receipt_ttl_ns, idempotency_ttl_ns;
};

struct service_settings {
	const struct penstock_rules *rules;
	struct door doors[DOOR_KINDS];
	bool has_doors;
	size_t memory_bytes; /* for idempotency keys, and as much for the limits that callers bring */

	struct attribute_plan auth_attributes;
	unsigned limit_headers;
	bool charges_refused; /* Envoy's descriptors that bring their own cost */
};

/* The rules must outlive the settings. Start zeroed, and free also after a failure. */
bool service_settings_read(struct service_settings *settings, const struct penstock_rules *rules,
                           struct penstock_error *error);
void service_settings_free(struct service_settings *settings);

/* Once its `name` and `listen` are set. A door beyond loopback needs a token or client certificates. */
bool door_read_token(struct door *door, const struct node *section, struct penstock_error *error);

/* Whether the door has no token, or this is it. The time taken tells nothing of the token. */
bool door_admits(const struct door *door, struct penstock_text token);
/* The same for the value of an Authorization header. */
bool door_admits_bearer(const struct door *door, struct penstock_text authorization);
