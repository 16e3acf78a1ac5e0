/* Holds the rules in force, and replaces them while decisions go on. A reload and a change of the overrides take the
 * same steps:
 *   1. build a new engine from the file's rules and the overrides, while the old one still decides
 *   2. have the host pause its other threads, and prepare a generation on each
 *   3. move what the keys have used to the new engine, switch every thread to it, and let them go on
 * Whatever can fail comes before the first change. A reloader belongs to the node's thread. */
#pragma once

#include "node/call/worker.h"
#include "node/generation.h"
#include "node/overrides/override_set.h"
#include "node/persist/snapshotter.h"
#include "penstock/redis.h"

struct reloader;

/* The program that a node is part of: the server, or embedded.c. Only `config_size` and `commit` are required. Each
 * function that returns false sets *error. */
struct node_host {
	size_t config_size;
	bool handles_sigbus; /* see persist/journal_file.h */

	/* Reads the host's own settings into the rest of its config. `free_config` follows either way. */
	bool (*read_config)(struct config *config, struct penstock_error *error);
	/* Whether a running process can change from one config to the other. */
	bool (*can_follow)(const struct config *config, const struct config *old, struct penstock_error *error);
	/* Opens what a config needs in order to be put in force. `old` is NULL for the first. */
	bool (*start_config)(struct config *config, const struct config *old, struct penstock_error *error);
	void (*free_config)(struct config *config);

	/* Step 2. Returns: 0 or -errno. `commit` follows either way. */
	int (*prepare)(struct reloader *reloader, struct config *config, struct penstock_engine *engine);
	/* The end of step 3. If it `commits`, the reloader already has its new config, engine and generation. */
	void (*commit)(struct reloader *reloader, bool commits);
	/* Called before and after each reload of the file. */
	void (*reloading)(bool is_done);
};

struct reloader {
	/* Set these first. */
	const char *path; /* of the rule file */
	const struct node_host *host;
	struct logger *logger;
	struct generation_list generations; /* of the node's own thread: set its `loop` and `timers` */

	struct penstock_redis *redis; /* or NULL */
	struct call_shared calls;     /* the host opens it before the start, if it makes calls */
	struct config *config;
	struct override_set overrides;
	struct penstock_engine *engine; /* of the config's rules with the overrides */
	struct snapshotter snapshotter;
	struct link configs; /* the one in force, and older ones that a generation still uses */
	uv_timer_t sweeper;
	bool is_stopping; /* the host's threads are ending, so the rules can no longer change */

	uint64_t reloads, refused_reloads;
	struct penstock_error reload_error; /* of the latest reload; empty if it went ahead */
};

/* Reads the rule file and connects to Redis. Close and free it also after a failure.
 * Returns: 0, or with *error set: -ENOMEM, or another -errno. `config` is then NULL if the file is to blame. */
int ps_reloader_open(struct reloader *reloader, struct penstock_error *error);

/* Loads the saved state, and puts the first engine in force. The host's threads must be set up, but not yet running.
 * Returns: 0, or with *error set: -EINVAL for a damaged state file, or another -errno. */
int ps_reloader_start(struct reloader *reloader, struct penstock_error *error);

/* Reads the rule file again and puts it in force. If that fails, it logs why and sets `reload_error`.
 * is_automatic: the file was only seen to change, so it may be half written. */
bool ps_reloader_reload(struct reloader *reloader, const char *cause, bool is_automatic);

/* Puts the overrides in force as they are now. If that fails, it is logged and their `has_changed` stays set. */
void ps_reloader_apply_overrides(struct reloader *reloader);

/* Unix time by the clock that overrides follow, which is Redis's if there is one. */
int64_t ps_reloader_now_ms(const struct reloader *reloader);

/* After the host's other threads have ended. */
void ps_reloader_close(struct reloader *reloader);
/* After the loop has closed. It saves the state. Returns: false, with *error set, if that failed. */
bool ps_reloader_free(struct reloader *reloader, struct penstock_error *error);
