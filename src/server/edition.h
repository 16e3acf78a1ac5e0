/* One reading of the rule file, with the files that it names. It never changes, so workers share it. */
#pragma once

#include <stdatomic.h>

#include "server/settings.h"

#define EDITION_VERSION_SIZE 13

struct edition {
	struct link link;
	atomic_size_t shifts; /* that use it */
	struct penstock_rules *rules;
	char version[EDITION_VERSION_SIZE]; /* the start of the file's SHA-256 */
	int64_t read_ns;                    /* Unix time */
	struct server_settings settings;
	struct access_log access_log;
	struct gateway_shared gateway;
};

/* Returns: 0, or with *error set: -ENOMEM, or another -errno for a bad file. */
int edition_read(const char *path, struct edition **edition, struct penstock_error *error);

/* Whether a running server can go from `old` to `edition`. Some settings take a restart. */
bool edition_can_follow(const struct edition *edition, const struct edition *old, struct penstock_error *error);

/* Opens the access log, and starts to fetch keys for tokens. `old` may be NULL. */
bool edition_start(struct edition *edition, const struct edition *old, struct penstock_error *error);

/* Only the main thread frees an edition, since that may wait for a thread of its own. NULL is fine. */
void edition_free(struct edition *edition);
