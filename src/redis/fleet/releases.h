/* Tells the nodes that wait for a shared permit that one has been released (lua/releases.lua). They all poll one list,
 * so Redis's load does not grow with the number of waiters. A message may be lost, since waiters also retry by
 * themselves now and then. */
#pragma once

#include "redis/client/periodic_call.h"
#include "redis/format/keys.h"

#define RELEASES_PER_MESSAGE 256

struct fleet;

/* As it is laid out in a message. */
struct permit_release {
	unsigned char rule[8], holder[8]; /* the first bytes of the rule's digest, and of the holder's id */
	unsigned char key[KEY_BYTES];
};

/* Set the two callbacks and zero the rest. */
struct release_feed {
	void (*received)(struct fleet *fleet, const struct permit_release *release);
	void (*exchanged)(struct fleet *fleet); /* a call has ended, so the next can be sent */

	struct periodic_call exchange;
	struct permit_release unsent[RELEASES_PER_MESSAGE];
	size_t unsent_count;
	bool is_listening; /* the call in flight asks for the other nodes' messages */
	int64_t read_up_to, read_ns;
};

/* Queues a release for the next message, or drops it if that is full. */
void ps_releases_add(struct release_feed *feed, const struct permit_release *release);

/* Sends the queued releases. If `listens`, it also fetches those of other nodes when that is due.
 * Returns: how long until it should be called again, or INT64_MAX. */
int64_t ps_releases_exchange(struct fleet *fleet, bool listens);
