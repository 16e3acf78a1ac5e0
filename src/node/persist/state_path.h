/* The `state_file` setting. */
#pragma once

#include <limits.h>

#include "rules/yaml/document.h"

/* `path` is empty for `none`. No file is touched. */
bool state_path_read(const struct penstock_rules *rules, char path[PATH_MAX], struct penstock_error *error);

/* A default path follows from the rule file's, so a server whose rule file has moved must look for its state. Each
 * state's lock file says whose it is. */
void state_path_note_owner(int lock_file, const struct penstock_rules *rules, const char *version);

/* With the lock on `path` held. If that is a default one with no state, it gets the latest of a stopped server that had
 * the same address. Where the system chooses the port, that server's rule file must be gone, and have had this version.
 */
void state_path_adopt(const char *path, const struct penstock_rules *rules, const char *version);
