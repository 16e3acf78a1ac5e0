/* A log of records in Redis, which nodes append to and each read at their own pace (lua/record_log.lua). Unlike a set
 * of the fleet registry it is never read whole, so it may hold millions. A record that is in the log is not added
 * again. Each call also finds out whether Redis has lost any of what the previous call saw, however that happened. */
#pragma once

#include "penstock/redis.h"

/* The most that one call appends, removes or reads. Redis then spends a few milliseconds on it. */
#define RECORD_LOG_BATCH 500

struct log_record {
	struct penstock_text bytes; /* they must not start with '@' */
	uint64_t position;          /* above 0, and higher for a later record */
};

enum log_outcome {
	LOG_WRITTEN, /* the call's records are in the log, and its removals are made */
	LOG_FULL,    /* Redis has no room for them, and only the reading was done */
	LOG_LOST,    /* Redis has lost records, and nothing was done. Read the log again from its start */
	LOG_FAILED,  /* there was no answer, so the call may or may not have run */
};

/* It must stay in place until its store is freed. */
struct record_log {
	const char *name; /* letters only */
	/* Ends each call that was started. The records last only for this call. It must not start another. */
	void (*done)(struct record_log *log, enum log_outcome outcome, const struct log_record *read, size_t count);

	uint64_t head; /* no record is at a higher position, as of the latest answer */
	bool is_busy;
};

struct log_request {
	uint64_t read_after; /* a position, or 0 for the start */
	const struct penstock_text *appends;
	size_t append_count;
	const uint64_t *removals; /* positions */
	size_t removal_count;
};

/* For a log that is not busy, and a store from penstock_redis_store_on_loop(). The request is copied.
 * Returns: false, with no callback to follow, if Redis cannot be reached or memory is short. */
bool ps_record_log_call(struct record_log *log, struct penstock_store *store, const struct log_request *request);
