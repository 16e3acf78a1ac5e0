#include "server/listeners.h"

#include "server/worker.h"

static int listen_for_service(struct worker *worker, unsigned kind, int socket)
{
	return service_listen(&worker->service, kind, socket);
}

static int listen_for_gateway(struct worker *worker, unsigned kind, int socket)
{
	(void)kind;
	return http_server_listen(&worker->gateway_server, socket);
}

#define AT(member) offsetof(struct server_settings, member)

const struct listener_type listener_types[LISTENER_KINDS] = {
	[ENDPOINT_API] = { "api", AT(service.endpoints[ENDPOINT_API].listen), listen_for_service },
	[ENDPOINT_RESP] = { "resp", AT(service.endpoints[ENDPOINT_RESP].listen), listen_for_service },
	[ENDPOINT_ENVOY] = { "envoy", AT(service.endpoints[ENDPOINT_ENVOY].listen), listen_for_service },
	[LISTENER_GATEWAY] = { "gateway", AT(gateway.listen), listen_for_gateway },
	[LISTENER_ADMIN] = { "admin", AT(admin.endpoint.listen), NULL },
};
