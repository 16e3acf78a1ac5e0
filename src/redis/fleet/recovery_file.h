/* Keeps the copies in a node's state file and journal, with what it takes to use them after a restart: the fleet's
 * secret, the node's place among the holders, and the epochs in which it has reported. */
#pragma once

#include <pthread.h>

#include "redis/fleet/membership.h"
#include "rules/persist/state_file.h"

struct fleet;

/* These two are saved word for word. */
struct saved_fleet {
	uint64_t key_space; /* a hash of the prefix and key_secret. With another, nothing that was saved applies */
	uint64_t holder, holders;
	uint64_t record[FLEET_RECORD_BYTES / sizeof(uint64_t)];
};

struct saved_shard {
	uint64_t reported, written;
};

struct recovery_file {
	struct state_extension extension;
	uint64_t key_space;
	pthread_mutex_t lock; /* over `fleet` and `shards`, which the thread that saves reads */
	struct saved_fleet fleet;
	struct saved_shard shards[SHARDS];
	bool is_loading;      /* until it is resumed. No copy is sent meanwhile */
	bool is_loaded;       /* from a file of this key space */
	bool is_resumed;      /* nothing is noted until then, since it would replace what is loaded */
	atomic_bool is_saved; /* so the node may come back with its copies after it stops */
};

void ps_recovery_file_init(struct fleet *fleet);

/* These need the loop's lock. The first puts what was loaded in force, and the others record any change. */
void ps_recovery_file_resume(struct fleet *fleet);
void ps_recovery_file_note_fleet(struct fleet *fleet);
void ps_recovery_file_note_shard(struct fleet *fleet, unsigned shard);
