/* The server's listeners. Binding their sockets, logging them, and checking that a reload leaves them in place all
 * follow the table in listeners.c.
 *
 * To add a protocol for decisions, add an endpoint to service/, and a row to that table. A listener of another kind
 * also needs its settings in settings.c, and its part in the life of a worker in worker.c. Either way, the new section
 * must be listed among the file's top-level names in rules/config/rule_set.c. */
#pragma once

#include "server/service/common/settings.h"

/* The service's endpoints come first, with the numbers of enum endpoint_kind. */
enum {
	LISTENER_GATEWAY = ENDPOINT_KINDS,
	LISTENER_ADMIN,
	LISTENER_KINDS,
};

struct listener_type {
	const char *section;    /* in the rule file */
	size_t settings_offset; /* of its struct listen_settings, within struct server_settings */
	size_t server_offset;   /* of its struct net_server, within struct worker; 0 if the main thread serves it */
};

extern const struct listener_type listener_types[LISTENER_KINDS];
