/* One reading of the rule file, with the files that it names. It never changes, so workers share it. */
#pragma once

#include <stdatomic.h>

#include "server/settings.h"

#define CONFIG_VERSION_SIZE 13

struct config {
	struct link link;
	atomic_size_t generations; /* that use it */
	struct penstock_rules *rules;
	char version[CONFIG_VERSION_SIZE]; /* the start of the file's SHA-256 */
	int64_t read_ns;                   /* Unix time */
	struct server_settings settings;
	struct access_log access_log;
	struct gateway_shared gateway;
};

/* Returns: 0, or with *error set: -ENOMEM, or another -errno for a bad file. */
int config_read(const char *path, struct config **config, struct penstock_error *error);

/* Whether a running server can go from `old` to `edition`. Some settings take a restart. */
bool config_can_follow(const struct config *config, const struct config *old, struct penstock_error *error);

/* Opens the access log, and starts to fetch keys for tokens. `old` may be NULL. */
bool config_start(struct config *config, const struct config *old, struct penstock_error *error);

/* Only the main thread frees an edition, since that may wait for a thread of its own. NULL is fine. */
void config_free(struct config *config);
