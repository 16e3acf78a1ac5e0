#include "server/listeners.h"

#include "server/worker.h"

#define IN_SETTINGS(member) offsetof(struct server_settings, member)
#define IN_WORKER(member) offsetof(struct worker, member)

const struct listener_type listener_types[LISTENER_KINDS] = {
	[ENDPOINT_API] = { "api", IN_SETTINGS(service.endpoints[ENDPOINT_API].listen),
	                   IN_WORKER(service.api.server.net) },
	[ENDPOINT_RESP] = { "resp", IN_SETTINGS(service.endpoints[ENDPOINT_RESP].listen), IN_WORKER(service.resp) },
	[ENDPOINT_ENVOY] = { "envoy", IN_SETTINGS(service.endpoints[ENDPOINT_ENVOY].listen), IN_WORKER(service.envoy) },
	[LISTENER_GATEWAY] = { "gateway", IN_SETTINGS(gateway.listen), IN_WORKER(gateway_server.net) },
	[LISTENER_ADMIN] = { "admin", IN_SETTINGS(admin.endpoint.listen), 0 },
};
