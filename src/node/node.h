/* A node is a process that decides by a rule file over its whole life: it reloads the file, keeps a state file, applies
 * operators' overrides and shares them through Redis, and keeps statistics. It knows nothing of how requests reach it.
 * Its host does: the server, or embedded.c for a program that links the library.
 *
 * Every function here runs on the node's thread, which is the one that runs its loop. */
#pragma once

#include "node/file_watcher.h"
#include "node/override_sync.h"

struct node {
	struct reloader reloader;
	struct override_sync sync;
	struct file_watcher watcher; /* its `path` is NULL unless the file is watched */
};

/* ---- Life cycle ---- */

/* Start zeroed, and set the reloader's first fields. Close and free it also after a failure.
 * watches: reload whenever the file changes. Returns: as ps_reloader_open. */
int ps_node_open(struct node *node, bool watches, struct penstock_error *error);
/* Once the host has set up its threads by the config. Returns: as ps_reloader_start. */
int ps_node_start(struct node *node, struct penstock_error *error);
/* After the host's other threads have ended. */
void ps_node_close(struct node *node);
/* After the loop has closed. It saves the state. Returns: false, with *error set, if that failed. */
bool ps_node_free(struct node *node, struct penstock_error *error);

/* ---- What is in force. Pointers last until the next reload or change of an override. ---- */

/* With the overrides applied. */
static inline const struct penstock_rules *node_rules(const struct node *node)
{
	return ps_engine_rules(node->reloader.engine);
}

/* For decisions on the node's own thread. */
static inline struct penstock_caller *node_caller(const struct node *node)
{
	return node->reloader.generations.current->caller;
}

/* Returns: the rule, or NULL with *error set to a message that offers the nearest name. */
const struct penstock_rule *ps_node_find_rule(const struct node *node, const char *name, struct penstock_error *error);

/* As ps_key_show and ps_override_show_key. */
bool ps_node_show_key(const struct node *node, const struct penstock_rule *rule, struct penstock_text text,
                      char shown[SHOWN_KEY_SIZE]);
void ps_node_show_override_key(const struct node *node, const struct override_spec *spec, char shown[SHOWN_KEY_SIZE]);

/* ---- An operator's actions ---- */

/* `cause` is for the log. Returns: the version now in force, or NULL with *error set. */
const char *ps_node_reload(struct node *node, const char *cause, struct penstock_error *error);

/* Returns: 0; or with *error set: -EINVAL if the spec makes no sense, or -EAGAIN if the override is on record but not
 * in force on this node. */
int ps_node_set_override(struct node *node, const struct override_spec *spec, int64_t duration_ns,
                         const struct override **override, struct penstock_error *error);

/* Returns: false if no such override is running. */
static inline bool node_end_override(struct node *node, const char *id)
{
	return ps_override_sync_end(&node->sync, id);
}

/* A request that looks at one key of one rule, and charges nothing. It points into itself, so it must not move. */
struct key_request {
	struct penstock_request request;
	struct penstock_attribute attributes[KEY_ATTRIBUTES_MAX + 1];
	struct key_values key;
};

/* Set its `key` first. `tier` may be NULL. Returns: false, with *error set, if the rule has no such key or no tiers. */
bool ps_node_build_key_request(const struct node *node, const struct penstock_rule *rule, const char *tier,
                               struct key_request *request, struct penstock_error *error);

/* Forgets what that key has used, and logs `who` asked for it. Returns: 0 or -errno. */
int ps_node_reset_key(struct node *node, const struct key_request *request, const char *who,
                      char shown[SHOWN_KEY_SIZE]);
