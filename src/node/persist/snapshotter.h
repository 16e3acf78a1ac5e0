/* Keeps the state file: it loads it at the start, and saves it on a thread of its own while the server runs. */
#pragma once

#include <pthread.h>

#include "node/persist/journal_file.h"
#include "rules/yaml/document.h"

struct snapshotter {
	char *path; /* NULL with `state_file: none`, and then every call here does nothing */
	char *journal_path;
	int lock_file;
	struct journal_file journal;
	struct state_extension *guest;
	struct penstock_text bytes; /* of the file that was found, until it is loaded */
	struct saved_state saved;   /* its `notes` are empty if there was none */

	pthread_t thread;
	bool has_thread;
	pthread_mutex_t lock; /* over the rest of this group, and held while the engine is read */
	pthread_cond_t wake;
	struct penstock_engine *engine;
	char *metadata;
	bool has_news; /* the notes have changed, and are saved at once */
	bool has_new_engine, is_stopping;

	/* Any thread may read these. */
	_Atomic int64_t saved_ns; /* Unix time at which the file last had everything */
	_Atomic int64_t duration_ns, size;
	_Atomic uint64_t failures;
	atomic_bool is_failing;
};

/* Start zeroed, and close also after a failure. It locks the state file and reads it.
 * Both return: 0, or with *error set: -EINVAL for a damaged file, or another -errno. */
int snapshotter_open(struct snapshotter *snapshotter, const struct penstock_rules *rules, const char *version,
                     struct penstock_error *error);
/* Into a new engine that has no callers yet. `guest` may be NULL; else it must last until the keeper is closed. After
 * -ENOSPC, for keys that do not fit, it may be tried with another engine. */
int snapshotter_load(struct snapshotter *snapshotter, struct penstock_engine *engine, struct state_extension *guest,
                     struct penstock_error *error);

/* Says whose the state is, so that it is found if the rule file moves. */
void snapshotter_note_version(const struct snapshotter *snapshotter, const struct penstock_rules *rules,
                              const char *version);

/* Sets an error about the file that was found; `problem` is such as "is damaged". Returns: -EINVAL. */
int snapshotter_refuse(const struct snapshotter *snapshotter, const char *problem, struct penstock_error *error);

/* No engine is read between these two. `engine` must last until the next pause; `notes` is taken over, and may be NULL
 * to keep the last. */
void snapshotter_pause(struct snapshotter *snapshotter);
void snapshotter_resume(struct snapshotter *snapshotter, struct penstock_engine *engine, char *metadata);

/* Once it has an engine. Returns: false, with *error set, if the file cannot be written. */
bool snapshotter_start(struct snapshotter *snapshotter, struct penstock_error *error);

/* If it was started, saves for the last time. Returns: false, with *error set, if that failed. */
bool snapshotter_close(struct snapshotter *snapshotter, struct penstock_error *error);
