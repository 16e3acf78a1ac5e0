/* The sections of a rule file that belong to the server, and the server's part of a config: see node/config.h. */
#pragma once

#include "node/config.h"
#include "server/admin/settings.h"
#include "server/gateway/gateway.h"
#include "server/listeners.h"

#define WORKERS_MAX 256

struct server_settings {
	size_t worker_count;
	struct listen_settings *listeners[LISTENER_KINDS]; /* NULL for a section that the file lacks */
	unsigned main_listener; /* whose address names the node: the gateway, or else the first that workers serve */
	struct gateway_settings gateway;
	struct admin_settings admin;
	struct service_settings service;
	struct pages pages;
	struct cors *cors;
	struct jwt *jwt;
};

struct server_config {
	struct config base;
	struct server_settings settings;
	struct access_log access_log;
	struct gateway_shared gateway;
};

static inline struct server_config *server_config_of(const struct config *config)
{
	return CONTAINER_OF(config, struct server_config, base);
}

/* These are hooks of struct node_host. Starting opens the access log, and begins to fetch the keys for tokens. */
bool server_config_read(struct config *config, struct penstock_error *error);
bool server_config_can_follow(const struct config *config, const struct config *old, struct penstock_error *error);
bool server_config_start(struct config *config, const struct config *old, struct penstock_error *error);
void server_config_free(struct config *config);
