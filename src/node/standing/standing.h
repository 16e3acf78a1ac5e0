/* Standing overrides: limits for single keys, with no end, of which there may be millions. This keeps a node's set of
 * them in step with its file, and with the fleet through a log in Redis. Every node holds them all. It sends Redis what
 * Redis lacks, so they outlast an outage and any loss there. It all runs on the node's thread. */
#pragma once

#include "net/loop.h"
#include "node/standing/file.h"
#include "redis/store/record_log.h"
#include "util/log.h"

struct standing {
	struct standing_set set;
	struct standing_file file;
	struct logger *logger;
	uv_timer_t timer;
	void (*caught_up)(struct standing *standing); /* with changes from Redis. It is called inside the store */
	uint64_t saved_ms, changed_ms;                /* on the loop's clock */

	struct penstock_store *store; /* or NULL */
	struct record_log log;
	uint64_t read_up_to;     /* a position in the log */
	uint64_t complete_up_to; /* the log's head when it was last read to its end */
	bool has_read_all;       /* since the start, or since Redis lost something */
	bool is_redis_full;
	struct buffer unsent;    /* a struct standing_key for each record that Redis may lack */
	size_t sent, sending;    /* how many at the front of `unsent` Redis has, and how many more are on their way */
	struct buffer outdated;  /* the positions of records that later ones have replaced */
	size_t removing;         /* how many at the front of `outdated` are on their way */
	uint64_t queued, shared; /* how many have ever joined `unsent`, and how many of those Redis has been given */
};

/* Start zeroed, and close and free it also after a failure. `state_path` is empty if nothing is to be kept.
 * Returns: as ps_standing_file_load. */
int ps_standing_open(struct standing *standing, const char *state_path, struct logger *logger,
                     struct penstock_error *error);

/* Set `caught_up` first. `store` is NULL without Redis. */
void ps_standing_start(struct standing *standing, struct loop *loop, struct penstock_store *store);

/* An operator's change. It is stamped later than the one that it replaces, whatever its `made_us` says. Ending an
 * override that does not exist does nothing. Sets *replaces to whether the key had one.
 * Returns: as ps_standing_set_put. */
int ps_standing_change(struct standing *standing, struct standing_record record, bool *replaces);

/* After a run of changes: saves them, and starts to send them. Blocking: until the disk has them. */
void ps_standing_commit(struct standing *standing);

/* Close it before the store is freed, and free it after the last engine that reads its tables. */
void ps_standing_close(struct standing *standing);
void ps_standing_free(struct standing *standing);
