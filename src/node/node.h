/* A node is a process that decides by a rule file over its whole life: it reloads the file, keeps a state file, applies
 * operators' overrides and shares them through Redis, and keeps statistics. It knows nothing of how requests reach it.
 * Its host does: the server, or embedded.c for a program that links the library. actions.h has what operators can do.
 *
 * Every function here runs on the node's thread, which is the one that runs its loop. */
#pragma once

#include "node/call/worker.h"
#include "node/file_watcher.h"
#include "node/generation.h"
#include "node/override_sync.h"
#include "node/persist/snapshotter.h"
#include "node/standing/standing.h"
#include "node/stock.h"

/* The rules are replaced while decisions go on. A reload and a change of the overrides take the same steps:
 *   1. build a new engine from the file's rules and the overrides, while the old one still decides
 *   2. have the host pause its other threads, and prepare a generation on each
 *   3. move what the keys have used to the new engine, switch every thread to it, and let them go on
 * Whatever can fail comes before the first change.
 *
 * A host takes part through this struct. Only `config_size` and `commit` are required. Each function that returns false
 * sets *error. */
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
	int (*prepare)(struct node *node, struct config *config, struct penstock_engine *engine);
	/* The end of step 3. If it `commits`, the node already has its new config, engine and generation. */
	void (*commit)(struct node *node, bool commits);
	/* Called before and after each reload of the file. */
	void (*reloading)(bool is_done);
};

struct node {
	/* Set these first. */
	const char *path; /* of the rule file */
	const struct node_host *host;
	struct logger *logger;
	struct generation_list generations; /* of the node's own thread: set its `loop` and `timers` */

	struct penstock_redis *redis; /* or NULL */
	struct call_shared calls;     /* the host opens it before the start, if it makes calls */
	struct config *config;
	struct override_set overrides;
	int64_t overrides_changed_ns; /* the Unix time at which the snapshotter was last given them */
	struct standing standing;
	struct penstock_engine *engine; /* of the config's rules with the overrides */
	struct snapshotter snapshotter;
	struct log_file *decision_log; /* or NULL */
	struct link configs;           /* the one in force, and older ones that a generation still uses */
	uv_timer_t sweeper;
	struct override_sync sync;
	struct link adjustments;     /* those that have not ended */
	struct stock_watch stock;    /* the host opens and closes it, if it shows the figures */
	struct file_watcher watcher; /* its `path` is NULL unless the file is watched */
	bool is_stopping;            /* the host's threads are ending, so the rules can no longer change */

	uint64_t reloads, refused_reloads;
	struct penstock_error reload_error; /* of the latest reload; empty if it went ahead */
};

/* ---- Life cycle: node.c ---- */

/* Reads the rule file and connects to Redis. Start zeroed, and close and free it also after a failure.
 * watches: reload whenever the file changes.
 * Returns: 0, or with *error set: -ENOMEM, or another -errno. `config` is then NULL if the file is to blame. */
int ps_node_open(struct node *node, bool watches, struct penstock_error *error);

/* Loads the saved state, and puts the first engine in force. The host's threads must be set up, but not yet running.
 * Returns: 0, or with *error set: -EINVAL for a damaged state file, or another -errno. */
int ps_node_start(struct node *node, struct penstock_error *error);

/* Reads the rule file again and puts it in force. If that fails, it logs why and sets `reload_error`.
 * is_automatic: the file was only seen to change, so it may be half written. */
bool ps_node_reload(struct node *node, const char *cause, bool is_automatic);

/* Puts the overrides in force as they are now. If that fails, it is logged and their `has_changed` stays set. */
void ps_node_apply_overrides(struct node *node);

/* Unix time by the clock that overrides follow, which is Redis's if there is one. */
int64_t ps_node_now_ms(const struct node *node);

/* After the host's other threads have ended. */
void ps_node_close(struct node *node);
/* After the loop has closed. It saves the state. Returns: false, with *error set, if that failed. */
bool ps_node_free(struct node *node, struct penstock_error *error);

/* ---- What is in force. Pointers last until the next reload or change of an override. ---- */

/* With the overrides applied. */
static inline const struct penstock_rules *node_rules(const struct node *node)
{
	return ps_engine_rules(node->engine);
}

/* For decisions on the node's own thread. */
static inline struct penstock_caller *node_caller(const struct node *node)
{
	return node->generations.current->caller;
}
