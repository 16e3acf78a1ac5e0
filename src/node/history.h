/* Each rule's decisions per second over the last minutes, so that a dashboard has charts the moment it is opened. */
#pragma once

#include "node/reloader.h"

#define HISTORY_SECONDS 120

struct rate_history {
	const struct reloader *reloader;
	uv_timer_t timer;
	struct _GHashTable *series; /* by rule name; the empty name has whole requests */
	uint64_t samples, sampled_ns;
};

void history_open(struct rate_history *history, const struct reloader *reloader);
/* The structure must outlive the loop's next turn. */
void history_close(struct rate_history *history);

/* {"total": SERIES, "rules": {NAME: SERIES}} without the idle rules. A series is {"allowed", "waiting", "refused"},
 * each a list of rates, oldest first. */
json_t *history_describe(const struct rate_history *history);
