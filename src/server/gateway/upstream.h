/* Where admitted requests go: the `upstream` of a route or of a rule's on_refuse, with the settings that go with it. */
#pragma once

#include "http/upstream/pool.h"
#include "server/frontend/tls_settings.h"
#include "server/gateway/retry.h"

#define UPSTREAM_SETTING_NAMES "upstream", "upstream_tls", "upstream_host", "retry"

/* The YAML that describes one upstream. All but the first may be NULL. */
struct upstream_nodes {
	const struct yaml_node *urls, *tls, *host, *retry;
};

struct upstream {
	struct upstream_origin *origins;
	size_t origin_count;
	struct upstream_tls tls;
	struct retry_policy retry;
	struct penstock_text host; /* to send as Host; empty: the client's */
};

/* Start zeroed, and free also after a failure. */
bool upstream_read(struct upstream *upstream, struct upstream_nodes nodes, struct penstock_error *error);
void upstream_free(struct upstream *upstream);

/* Whether both describe the same servers, so that they can share connections. upstream_read() has accepted `known`. */
bool upstream_nodes_agree(struct upstream_nodes known, struct upstream_nodes nodes);
