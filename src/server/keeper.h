/* Keeps the state file: it loads it at the start, and saves it on a thread of its own while the server runs. */
#pragma once

#include <pthread.h>

#include "rules/document.h"
#include "server/journal_file.h"

struct keeper {
	char *path; /* NULL with `state_file: none`, and then every call here does nothing */
	char *journal_path;
	int lock_file;
	struct journal_file journal;
	struct state_guest *guest;
	struct penstock_text bytes; /* of the file that was found, until it is loaded */
	struct saved_state saved;   /* its `notes` are empty if there was none */

	pthread_t thread;
	bool has_thread;
	pthread_mutex_t lock; /* over the rest of this group, and held while the engine is read */
	pthread_cond_t wake;
	struct penstock_engine *engine;
	char *notes;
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
int keeper_open(struct keeper *keeper, const struct penstock_rules *rules, const char *version,
                struct penstock_error *error);
/* Into a new engine that has no callers yet. `guest` may be NULL; else it must last until the keeper is closed. After
 * -ENOSPC, for keys that do not fit, it may be tried with another engine. */
int keeper_load(struct keeper *keeper, struct penstock_engine *engine, struct state_guest *guest,
                struct penstock_error *error);

/* Says whose the state is, so that it is found if the rule file moves. */
void keeper_note_version(const struct keeper *keeper, const struct penstock_rules *rules, const char *version);

/* Sets an error about the file that was found; `problem` is such as "is damaged". Returns: -EINVAL. */
int keeper_refuse(const struct keeper *keeper, const char *problem, struct penstock_error *error);

/* No engine is read between these two. `engine` must last until the next pause; `notes` is taken over, and may be NULL
 * to keep the last. */
void keeper_pause(struct keeper *keeper);
void keeper_resume(struct keeper *keeper, struct penstock_engine *engine, char *notes);

/* Once it has an engine. Returns: false, with *error set, if the file cannot be written. */
bool keeper_start(struct keeper *keeper, struct penstock_error *error);

/* If it was started, saves for the last time. Returns: false, with *error set, if that failed. */
bool keeper_close(struct keeper *keeper, struct penstock_error *error);
