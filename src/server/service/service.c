#include "server/service/service.h"

#include "server/envoy/grpc.h"
#include "server/resp/resp.h"

int service_open(struct service *service, const struct service_settings *settings)
{
	struct desk *desk = &service->desk;
	const struct door *doors = settings->doors;
	const int error = desk_open(desk);
	if (error)
		return error;
	service->is_open = true;
	channel_server_init(&service->resp, &resp_protocol, desk, &doors[DOOR_RESP]);
	channel_server_init(&service->envoy, &grpc_protocol, desk, &doors[DOOR_ENVOY]);
	api_open(&service->api, desk, &doors[DOOR_API]);
	return 0;
}

void service_switch(struct service *service, const struct tenure *tenure)
{
	const struct door *doors = tenure->settings->doors;
	service->desk.tenure = tenure;
	service->api.door = &doors[DOOR_API];
	http_server_switch(&service->api.server, &doors[DOOR_API].listen, &service->api, tenure->users);
	channel_server_switch(&service->resp, &doors[DOOR_RESP]);
	channel_server_switch(&service->envoy, &doors[DOOR_ENVOY]);
}

int service_listen(struct service *service, enum door_kind kind, int socket)
{
	return kind == DOOR_API ? http_server_listen(&service->api.server, socket)
	                        : channel_server_listen(kind == DOOR_RESP ? &service->resp : &service->envoy, socket);
}

static void count_drained(struct service *service)
{
	if (--service->undrained)
		return;
	mail_refuse(&service->desk);
	service->drained(service);
}

static void on_api_drained(struct http_server *server)
{
	count_drained(CONTAINER_OF(server, struct service, api.server));
}

static void on_channels_drained(struct channel_server *server)
{
	count_drained(CONTAINER_OF(server->desk, struct service, desk));
}

void service_drain(struct service *service, void (*drained)(struct service *service))
{
	service->undrained = DOOR_KINDS;
	service->drained = drained;
	http_server_drain(&service->api.server, on_api_drained);
	channel_server_drain(&service->resp, on_channels_drained);
	channel_server_drain(&service->envoy, on_channels_drained);
}

void service_close(struct service *service)
{
	if (!service->is_open)
		return;
	api_close(&service->api);
	channel_server_close(&service->resp);
	channel_server_close(&service->envoy);
	desk_close(&service->desk);
}
