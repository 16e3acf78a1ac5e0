/* The rules see a path with its . and .. segments resolved, but many servers route by the path as it was sent. So that
 * both mean the same resource, the gateway forwards such a path in its resolved form. */
#pragma once

#include "util/buffer.h"

#define TARGET_PROBLEM "Servers differ on what this path means. Send it without . and .. segments."

enum target_shape {
	TARGET_PLAIN,
	TARGET_DOUBLE_SLASH, /* at its start, where URL parsers see a host */
	TARGET_DOT_SEGMENTS,
	TARGET_AMBIGUOUS, /* it has no resolved form that is sure to mean the same */
};

enum target_shape target_shape(struct penstock_text target);

/* Not for TARGET_AMBIGUOUS. */
void target_write_resolved(struct buffer *out, struct penstock_text target);
