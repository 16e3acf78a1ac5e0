/* Each rule's decisions per second over the last two minutes, so that a dashboard has charts the moment it is opened.
 * It runs on the node's thread. */
#pragma once

#include "node/node.h"

#define HISTORY_SECONDS 120
#define HISTORY_COLUMNS 3 /* allowed with no wait, allowed after a wait, and refused */

struct rate_series {
	uint64_t totals[HISTORY_COLUMNS]; /* at the latest sample */
	uint64_t busy_sample;             /* the latest that was not all zero */
	uint32_t rates[HISTORY_COLUMNS][HISTORY_SECONDS];
};

struct rate_history {
	const struct node *node;
	uv_timer_t timer;
	struct rate_series total; /* of whole requests */
	struct link rules;        /* a series for each, in file order */
	uint64_t samples, sampled_ns;
};

void ps_history_open(struct rate_history *history, const struct node *node);
/* The structure must outlive the loop's next turn. */
void ps_history_close(struct rate_history *history);

/* Writes into an open object: "seconds", "total": SERIES, and "rules": {NAME: SERIES} without the idle rules. A series
 * is {"allowed", "waiting", "refused"}, each a list of rates, oldest first. */
void ps_history_write(const struct rate_history *history, struct json_writer *json);
