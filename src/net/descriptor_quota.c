#include "net/descriptor_quota.h"

#include <limits.h>
#include <pthread.h>
#include <sys/resource.h>

#include "core/table/key.h"

#define COUNTERS (1 << 18) /* two clients may share one by chance, but cannot arrange to */

/* A client must leave one descriptor free for every four that it holds, so a lone client can have three quarters of
 * them. Upstream connections for its requests may take a little more. */
#define CONNECTIONS_PER_FREE 4
#define CONNECTIONS_PER_FREE_UPSTREAM 5

/* Fractions of the descriptor limit. A small client holds at most 1/64 of it, so even with 16 pipelined requests on
 * each connection it needs at most a quarter. The last 1/16 is kept for the upstream connections of small clients,
 * and the last 1/64 of all for Redis, health checks, reloads and the state file. */
#define PART_KEPT_FOR_SMALL_CLIENTS 16
#define PART_KEPT_FOR_PROCESS 64
#define PART_OF_SMALL_CLIENTS 64

static atomic_uint counters[COUNTERS];
static struct key_secret secret;
static int64_t descriptor_limit = INT_MAX;

static void prepare(void)
{
	struct rlimit limit;
	if (!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur < INT_MAX)
		descriptor_limit = (int64_t)limit.rlim_cur;
	ps_key_secret_random(&secret); /* if this fails, the counters still work, but collisions can be arranged */
}

static void prepare_once(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, prepare);
}

static bool leaves_free(int descriptor, int part, unsigned more)
{
	return descriptor < descriptor_limit - descriptor_limit / part - more;
}

struct ip ps_client_prefix(struct penstock_text address)
{
	struct ip ip;
	return ps_parse_ip(address, &ip) ? ip_client(ip) : (struct ip){ 0 };
}

const char *ps_descriptor_quota_acquire(struct descriptor_quota *quota, const struct ip *client, uint64_t most)
{
	prepare_once();
	unsigned count = 0;
	if (client) {
		const uint64_t hash = ps_key_hash(&secret, client->bytes, sizeof(client->bytes)).low;
		quota->held = &counters[hash % COUNTERS];
		count = atomic_fetch_add_explicit(quota->held, 1, memory_order_relaxed) + 1;
	}
	if (count > most)
		return "it has reached connections_per_client";
	return leaves_free(quota->descriptor, PART_KEPT_FOR_SMALL_CLIENTS, count / CONNECTIONS_PER_FREE)
	               ? NULL
	               : "too many open files";
}

void ps_descriptor_quota_release(struct descriptor_quota *quota)
{
	if (quota->held)
		atomic_fetch_sub_explicit(quota->held, 1, memory_order_relaxed);
	quota->held = NULL;
}

bool ps_descriptor_quota_allows_upstream(unsigned count, int descriptor)
{
	prepare_once();
	if (count <= descriptor_limit / PART_OF_SMALL_CLIENTS)
		return leaves_free(descriptor, PART_KEPT_FOR_PROCESS, 0);
	return leaves_free(descriptor, PART_KEPT_FOR_SMALL_CLIENTS, count / CONNECTIONS_PER_FREE_UPSTREAM);
}
