#include "net/descriptor_quota.h"

#include <limits.h>
#include <pthread.h>
#include <sodium.h>
#include <sys/resource.h>

#define COUNTERS (1 << 18) /* clients share one by chance, which they cannot arrange */
#define IPV6_CLIENT_BITS 64

/* A client must leave one descriptor free for every four that it holds, so a lone one can have three quarters. Its
 * requests may go a little further. */
#define CONNECTIONS_PER_FREE 4
#define CONNECTIONS_PER_FREE_UPSTREAM 5

/* Parts of the limit. The last descriptors are for the requests of modest clients, which cannot pipeline their way
 * through more than a quarter of all. The very last are for Redis, health checks, reloads and the state file. */
#define PART_KEPT_FOR_SMALL_CLIENTS 16
#define PART_KEPT_FOR_PROCESS 64
#define PART_OF_SMALL_CLIENTS 64

static atomic_uint counters[COUNTERS];
static unsigned char secret[crypto_shorthash_KEYBYTES];
static int64_t descriptor_limit = INT_MAX;

static void prepare(void)
{
	struct rlimit limit;
	if (!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur < INT_MAX)
		descriptor_limit = (int64_t)limit.rlim_cur;
	crypto_shorthash_keygen(secret);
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
	if (!ps_parse_ip(address, &ip))
		return (struct ip){ 0 };
	return ps_ip_is_v4(&ip) ? ip : ps_ip_truncate(ip, IPV6_CLIENT_BITS);
}

const char *ps_descriptor_quota_acquire(struct descriptor_quota *quota, const struct ip *client, uint64_t most)
{
	prepare_once();
	unsigned count = 0;
	if (client) {
		uint64_t hash;
		crypto_shorthash((unsigned char *)&hash, client->bytes, sizeof(client->bytes), secret);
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
