/* What the service's listeners work with on one worker. */
#pragma once

#include "node/call/worker.h"
#include "server/service/common/settings.h"

/* What they need of one generation, that is, of one version of the configuration. */
struct service_context {
	const struct service_settings *settings;
	struct penstock_caller *caller;
	size_t *users; /* the generation lasts for as long as anything is counted here */
	const struct pages *pages;
	const struct cors *cors;       /* or NULL */
	struct jwt_verifier *verifier; /* or NULL */
};

/* One listener's view of the current generation. It stays at one address, and a reload updates it in place. */
struct service_listener {
	struct call_worker *worker;
	const struct service_context *context;
	const struct service_endpoint *endpoint;
	struct call_ttls ttls; /* a copy of the endpoint's, since calls outlive a generation's settings */
};

/* Returns: a new call at the end of the list, or NULL if memory is short. */
static inline struct call *service_add_call(const struct service_listener *listener, struct link *list,
                                            void (*answered)(struct call *), void *owner)
{
	struct call *call = ps_call_new(listener->worker, &listener->ttls, answered, owner);
	if (call)
		list_append(list, &call->link);
	return call;
}
