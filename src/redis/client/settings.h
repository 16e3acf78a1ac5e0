/* Where Redis is and how to talk to it. Settings do not change once made, so threads may share them. */
#pragma once

#include "net/address.h"

#define REDIS_SEEDS_MAX 32
#define REDIS_TEXT_SIZE 2048 /* cloud providers' tokens run to over a thousand bytes */

struct redis_credentials {
	char username[REDIS_TEXT_SIZE];
	char password[REDIS_TEXT_SIZE];
};

/* An endpoint with port 0 is a Unix socket, and its host is the path. */
struct redis_url {
	struct endpoint endpoint;
	struct redis_credentials credentials;
	unsigned database;
	bool tls;
};

struct redis_settings {
	struct endpoint seeds[REDIS_SEEDS_MAX]; /* servers, sentinels or nodes of a cluster, tried in turn */
	size_t seed_count;
	struct redis_credentials credentials;
	unsigned database;
	struct tls_context *tls;             /* NULL for plain connections */
	char server_name[ADDRESS_HOST_SIZE]; /* what certificates must hold; empty for each server's own host */
	char sentinel_name[REDIS_TEXT_SIZE]; /* if set, the seeds are sentinels that watch a primary of this name */
	struct redis_credentials sentinel_credentials;
	uint64_t timeout_ms;
	int64_t recovery_timeout_ns; /* how long hard caps wait for a silent node after a loss of data */
	bool accept_eviction;
};

/* How long connecting, or a question about the topology, may take. */
static inline uint64_t redis_connect_timeout_ms(const struct redis_settings *settings)
{
	return settings->timeout_ms > 500 ? 2 * settings->timeout_ms : 1000;
}

/* redis://[user][:password]@host[:port][/database], rediss:// for TLS, the same with valkey, and unix:///path[?db=N].
 * Returns: NULL, or a static sentence that says what is wrong and quotes nothing, since a URL may hold a password. */
const char *ps_redis_url_parse(struct redis_url *url, const char *text, uint16_t default_port);
