/* Runs the listeners that a rule file names. */
#pragma once

#include "rules/yaml/document.h"

enum server_result {
	SERVER_STOPPED,
	SERVER_FAILED,
	SERVER_MISCONFIGURED,
};

/* Validates every section besides the rules, and the files that they name, without using the network. `rules` were read
 * from `root`. */
bool server_check(const struct yaml_node *root, const struct penstock_rules *rules, struct penstock_error *error);

/* Serves by the rule file at `path` until SIGTERM or SIGINT. watches: reload the file whenever it changes.
 * Sets *error unless it returns SERVER_STOPPED. */
enum server_result server_run(const char *path, bool watches, struct penstock_error *error);
