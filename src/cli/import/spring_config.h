/* Reads Spring's application.yml and application.properties. */
#pragma once

#include "cli/import/setting.h"

/* Later files override earlier ones. A document that belongs to a profile is passed over, and listed as an omission if
 * it has settings under `topic`. Returns: the root. */
struct imported_setting *spring_config_read(struct draft *draft, char *const *paths, const char *topic);
