/* The decision service, as one worker runs it: the `api`, `resp` and `envoy` listeners. Each only turns
 * its protocol into calls (see node/call/call.h) and their replies back into its protocol. */
#pragma once

#include "net/connection.h"
#include "node/call/worker.h"
#include "server/service/api/api.h"

struct service {
	struct call_worker worker;
	struct service_listener listeners[ENDPOINT_KINDS];
	struct api_server api;
	struct net_server resp, envoy;
	bool is_open;
	size_t undrained; /* listeners that still have connections */
	void (*drained)(struct service *service);
};

/* Start zeroed, with the first four fields of `worker` set. Returns: 0 or a libuv error. */
int service_open(struct service *service, const struct service_settings *settings);
/* New calls use this context. The service needs one before it listens. */
void service_switch(struct service *service, const struct service_context *context);
/* Stops listening, and calls `drained` once the calls in progress are answered, which may be before it returns. */
void service_drain(struct service *service, void (*drained)(struct service *service));
/* Drops the calls that are left. The structure must outlive the loop's next turn. */
void service_close(struct service *service);
