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

struct server_options {
	const char *path; /* of the rule file */
	bool watch;       /* reload it whenever it changes */
};

/* Serves until SIGTERM or SIGINT. Sets *error unless it returns SERVER_STOPPED. */
enum server_result server_run(const struct server_options *options, struct penstock_error *error);
