/* The `gateway` section, read once into typed values. They never change, so all workers share them. */
#pragma once

#include "http/upstream/request.h"
#include "penstock/retry.h"
#include "rules/config/statuses.h"
#include "rules/match/routes.h"
#include "server/frontend/attributes.h"
#include "server/frontend/listen_settings.h"
#include "server/frontend/tls_settings.h"
#include "server/gateway/access_log.h"
#include "server/gateway/method_rules.h"

#define DRAIN_TIMEOUT_NS (20 * PENSTOCK_SECOND)

/* Where admitted requests go: the `upstream` of a route or of a rule's on_refuse, with the settings that go with it. */
struct upstream {
	struct upstream_origin *origins;
	size_t origin_count;
	struct upstream_tls tls;
	struct penstock_retry *retry; /* NULL without `retry`. All workers share its budget */
	struct statuses retry_statuses;
	struct penstock_text host; /* to send as Host; empty: the client's */
};

struct gateway_settings {
	const struct penstock_rules *rules;
	struct listen_settings listen;
	struct upstream_client_timeouts upstream_timeouts;
	int64_t drain_timeout_ns;
	int64_t open_ns; /* for requests, if the upstream may take longer to earn a refund than the rules expect; else 0
	                  */
	size_t body_limit;
	unsigned limit_headers;

	struct upstream *upstreams; /* each distinct one */
	size_t upstream_count;
	struct matcher *routes;                  /* NULL without `routes` */
	const struct upstream **route_upstreams; /* by route */
	const struct upstream *other_upstream;   /* for requests that no route takes, or NULL */
	const struct upstream **fallbacks;       /* by rule: its on_refuse upstream, or NULL */

	struct attribute_plan attributes;
	struct method_rules method_rules;
	struct access_log_settings access_log;
};

/* The rules and the document must outlive the settings. Start zeroed, and free also after a failure. */
bool gateway_settings_read(struct gateway_settings *settings, const struct yaml_node *section,
                           const struct penstock_rules *rules, struct penstock_error *error);
void gateway_settings_free(struct gateway_settings *settings);
