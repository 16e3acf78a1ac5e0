/* Where the state file is: the `state_file` setting, or else a default path that follows from the rule file's. */
#pragma once

#include <limits.h>

#include "rules/yaml/document.h"
#include "util/log.h"

struct state_settings {
	bool is_default;
	char path[PATH_MAX];   /* as given; empty for the default, and for `none` */
	const char *rule_file; /* its path */
	const char *address;   /* that the process serves on, or "". It tells apart processes that share a rule file */
};

/* No file is touched. `address` is left empty. */
bool ps_state_settings_read(struct state_settings *settings, const struct yaml_node *root,
                            struct penstock_error *error);

/* `path` is empty for `none`. Returns: 0 or -errno. */
int ps_state_path(const struct state_settings *settings, char path[PATH_MAX]);

/* The default path changes when the rule file moves, and the state must then be found again. So the lock file of a
 * default state says whose it is. `version` is the rule file's. */
void ps_state_record_owner(int lock_file, const struct state_settings *settings, const char *version);

/* Call it with the lock on `path` held. If that is a default path with no state yet, this moves the latest state of a
 * stopped process with the same address there. An address that is empty or has port 0 identifies nothing, so then that
 * process's rule file must also be gone, and have had this version. */
void ps_state_adopt(const char *path, const struct state_settings *settings, const char *version,
                    struct logger *logger);
