/* Loads the state file at the start, and saves it every few seconds on a thread of its own. */
#pragma once

#include <pthread.h>

#include "node/persist/journal_file.h"
#include "node/persist/state_path.h"

struct snapshotter {
	char path[PATH_MAX]; /* empty with `state_file: none`, and then every call here does nothing */
	char journal_path[PATH_MAX + sizeof(".journal")], folder[PATH_MAX];
	struct logger *logger;
	int lock_file;
	struct journal_file journal;
	struct state_extension *extension;
	struct penstock_text bytes; /* of the file that was found, until it is loaded */
	struct saved_state saved;   /* its `metadata` is empty if there was no file */

	pthread_t thread;
	bool has_thread;
	pthread_mutex_t lock; /* over the rest of this group, and held while the engine is read */
	pthread_cond_t wake;
	struct penstock_engine *engine;
	char *metadata;        /* the overrides, as text */
	bool has_new_metadata; /* which is saved at once */
	bool has_new_engine, is_stopping;

	/* Any thread may read these. */
	_Atomic int64_t saved_ns; /* Unix time at which the file last had every charge */
	_Atomic int64_t duration_ns, size;
	_Atomic uint64_t failures;
	atomic_bool is_failing;
};

/* Locks the state file and reads it. Start zeroed, and close also after a failure.
 * Returns: 0, or with *error set: -EINVAL for a damaged file, or another -errno. */
int ps_snapshotter_open(struct snapshotter *snapshotter, const struct state_settings *settings, const char *version,
                        struct logger *logger, struct penstock_error *error);

/* Loads the file and its journal into a new engine that has no callers yet. `extension` may be NULL; else it must last
 * until the snapshotter is closed.
 * Returns: as ps_snapshotter_open, or -ENOSPC if the keys do not fit. Then it may be tried with another engine. */
int ps_snapshotter_load(struct snapshotter *snapshotter, struct penstock_engine *engine,
                        struct state_extension *extension, struct penstock_error *error);

/* Sets an error about the file that was found; `problem` is a phrase such as "is damaged". Returns: -EINVAL. */
int ps_snapshotter_refuse(const struct snapshotter *snapshotter, const char *problem, struct penstock_error *error);

/* No save reads an engine between these two, so it may be replaced. `engine` must last until the next pause. `metadata`
 * is taken over, and may be NULL to keep the last. */
void ps_snapshotter_pause(struct snapshotter *snapshotter);
void ps_snapshotter_resume(struct snapshotter *snapshotter, struct penstock_engine *engine, char *metadata);

/* Once it has an engine: saves, opens the journal and starts the thread.
 * Returns: false, with *error set, if the file cannot be written. */
bool ps_snapshotter_start(struct snapshotter *snapshotter, bool has_sparse_journal, struct penstock_error *error);

/* If it was started, saves for the last time. Returns: false, with *error set, if that failed. */
bool ps_snapshotter_close(struct snapshotter *snapshotter, struct penstock_error *error);
