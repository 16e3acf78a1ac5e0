/* The sections of a rule file that belong to the server. */
#pragma once

#include "server/admin/settings.h"
#include "server/gateway/gateway.h"
#include "server/service/common/settings.h"

#define WORKERS_MAX 256

struct server_settings {
	size_t worker_count;
	bool has_gateway, has_admin;
	struct gateway_settings gateway;
	struct admin_settings admin;
	struct service_settings service;
	struct cors *cors;
	struct jwt *jwt;
};

/* The rules must outlive the settings. Free them also after a failure. */
bool server_settings_read(struct server_settings *settings, const struct penstock_rules *rules,
                          struct penstock_error *error);
void server_settings_free(struct server_settings *settings);
