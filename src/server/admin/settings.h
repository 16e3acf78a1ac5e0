/* The `admin` section. */
#pragma once

#include "server/service/common/settings.h"

struct admin_settings {
	struct service_endpoint endpoint;
	int64_t unready_ns; /* how long /healthz fails before the gateway stops listening */
};

/* Start zeroed, and free endpoint.listen also after a failure. */
bool admin_settings_read(struct admin_settings *settings, const struct yaml_node *section,
                         const struct penstock_rules *rules, struct penstock_error *error);
