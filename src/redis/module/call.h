/* One call of the module's command: it opens the keys, runs the program, writes what changed, and replies. */
#pragma once

#include <stdint.h>

#include "redis/module/api.h"

#define CALL_FIRST_KEY 2

/* Returns: NULL, or a static phrase that says why nothing was written or replied. */
const char *ps_module_call(struct api_context *context, struct api_string **arguments, int count);

/* Unix time to the microsecond, as TIME gives it to the script. */
int64_t ps_module_time_ns(void);
