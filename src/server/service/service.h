/* The decision service, as one worker runs it: the `api`, `resp` and `envoy` listeners on one desk. */
#pragma once

#include "node/call/worker.h"
#include "server/service/api/api.h"
#include "server/service/channel.h"

struct service {
	struct call_worker worker;
	struct service_listener listeners[ENDPOINT_KINDS];
	struct api_server api;
	struct channel_server resp, envoy;
	bool is_open;
	size_t undrained;
	void (*drained)(struct service *service);
};

/* Start zeroed, with the desk's first four fields set. Returns: 0 or a libuv error. */
int service_open(struct service *service, const struct service_settings *settings);
/* New calls come under this tenure. It needs one before it listens. */
void service_switch(struct service *service, const struct service_context *context);
/* Takes over a listening socket. Returns: 0 or a libuv error. */
int service_listen(struct service *service, enum endpoint_kind kind, int socket);
/* Stops listening, and calls `drained` once the calls in progress are answered, which may be before it returns. */
void service_drain(struct service *service, void (*drained)(struct service *service));
/* Drops the calls that are left. The structure must outlive the loop's next turn. */
void service_close(struct service *service);
