#include "server/service/service.h"

#include "server/service/envoy/grpc.h"
#include "server/service/resp/resp.h"

int service_open(struct service *service, const struct service_settings *settings)
{
	struct call_worker *worker = &service->worker;
	const struct service_endpoint *endpoints = settings->endpoints;
	struct service_listener *listeners = service->listeners;
	const int error = ps_call_worker_open(worker);
	if (error)
		return error;
	service->is_open = true;
	for (size_t kind = 0; kind < ENDPOINT_KINDS; kind++)
		listeners[kind] = (struct service_listener){ .worker = worker, .endpoint = &endpoints[kind] };
	ps_net_server_init(&service->resp, worker->loop, &resp_protocol, &endpoints[ENDPOINT_RESP].listen,
	                   &listeners[ENDPOINT_RESP]);
	ps_net_server_init(&service->envoy, worker->loop, &grpc_protocol, &endpoints[ENDPOINT_ENVOY].listen,
	                   &listeners[ENDPOINT_ENVOY]);
	api_open(&service->api, &listeners[ENDPOINT_API]);
	return 0;
}

void service_switch(struct service *service, const struct service_context *context)
{
	const struct service_endpoint *endpoints = context->settings->endpoints;
	ps_call_worker_switch(&service->worker, context->caller, context->users);
	for (size_t kind = 0; kind < ENDPOINT_KINDS; kind++)
		service->listeners[kind] =
		        (struct service_listener){ &service->worker, context, &endpoints[kind], endpoints[kind].ttls };
	http_server_switch(&service->api.server, &endpoints[ENDPOINT_API].listen, &service->api, context->users);
	ps_net_server_switch(&service->resp, &endpoints[ENDPOINT_RESP].listen, &service->listeners[ENDPOINT_RESP]);
	ps_net_server_switch(&service->envoy, &endpoints[ENDPOINT_ENVOY].listen, &service->listeners[ENDPOINT_ENVOY]);
}

static void count_drained(struct service *service)
{
	if (--service->undrained)
		return;
	ps_call_worker_drain(&service->worker);
	service->drained(service);
}

static void on_api_drained(struct net_server *server)
{
	count_drained(CONTAINER_OF(server, struct service, api.server.net));
}

static void on_server_drained(struct net_server *server)
{
	const struct service_listener *listener = server->context;
	count_drained(CONTAINER_OF(listener->worker, struct service, worker));
}

void service_drain(struct service *service, void (*drained)(struct service *service))
{
	service->undrained = ENDPOINT_KINDS;
	service->drained = drained;
	ps_net_server_drain(&service->api.server.net, on_api_drained);
	ps_net_server_drain(&service->resp, on_server_drained);
	ps_net_server_drain(&service->envoy, on_server_drained);
}

void service_close(struct service *service)
{
	if (!service->is_open)
		return;
	api_close(&service->api);
	ps_net_server_close(&service->resp);
	ps_net_server_close(&service->envoy);
	ps_call_worker_close(&service->worker);
}
