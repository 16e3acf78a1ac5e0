/* How a node that lets a shared permit go tells the nodes that wait for it. They all read one list, so Redis's load
 * does not grow with the waiters. News may be lost: waiters also ask by themselves now and then. Under the node's
 * loop_lock.
 */
#pragma once

#include "redis/client/periodic_call.h"
#include "redis/format/keys.h"

#define RELEASES_PER_MESSAGE 256

struct penstock_redis;

struct release {
	unsigned char rule[8], holder[8]; /* the starts of their digest and name */
	unsigned char key[12];
};

struct releases {
	struct chore exchange;
	struct redis_script script;
	struct release unsent[RELEASES_PER_MESSAGE];
	size_t unsent_count;
	bool is_listening; /* in the call that is out */
	int64_t read_up_to, read_ns;
	void (*heard)(struct penstock_redis *node, const struct release *release);
	void (*exchanged)(struct penstock_redis *node);
};

/* It must be zeroed, but for the last two fields. */
void ps_releases_init(struct releases *releases);

void ps_releases_add(struct releases *releases, const struct release *release);

/* Sends the news, and if the node listens, fetches the others' when that is due.
 * Returns: how long until it should be called again, or INT64_MAX. */
int64_t ps_releases_exchange(struct penstock_redis *node, bool listens);
