/* One reading of the rule file: its rules, and apart from them the node's own settings. A config does not change once
 * it is in force, so threads share it. A host with settings of its own makes this the first member of a larger struct.
 */
#pragma once

#include <errno.h>
#include <stdatomic.h>

#include "node/log/log_file.h"
#include "node/overrides/key_mask.h"
#include "node/persist/state_path.h"
#include "util/list.h"

#define CONFIG_VERSION_SIZE 13

struct config {
	struct link link;
	atomic_size_t generations;         /* how many use it */
	char version[CONFIG_VERSION_SIZE]; /* the start of the file's SHA-256 */
	int64_t read_ns;                   /* Unix time */

	struct penstock_rules *rules;
	struct state_settings state;
	struct key_policy keys;
	char *decision_log_path;       /* or NULL */
	struct log_file *decision_log; /* the node's, once the config is about to be put in force; or NULL */

	/* Only for reading settings, and for comparing them at a reload. Settings may point to its text. */
	struct yaml_document *document;
	const struct yaml_node *root;
};

/* Allocates `size` zeroed bytes, of which it fills in the struct config.
 * Returns: 0, or with *error set: -ENOMEM, or another -errno for a bad file. */
int ps_config_read(const char *path, size_t size, struct config **config, struct penstock_error *error);
void ps_config_free(struct config *config);

/* For a setting that cannot change while the process runs.
 * Returns: whether both maps have the same value under that name. If not, *error says that it takes a restart. */
bool ps_config_keeps(const struct yaml_node *map, const struct yaml_node *old_map, const char *name,
                     struct penstock_error *error);
/* The same for one whose value may change, but which can be neither added nor removed. */
bool ps_config_keeps_presence(const struct yaml_node *map, const struct yaml_node *old_map, const char *name,
                              struct penstock_error *error);

static inline int fail_with_enomem(struct penstock_error *error)
{
	ps_out_of_memory(error);
	return -ENOMEM;
}
