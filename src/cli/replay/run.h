/* One replay: read the traffic, put it in order, decide it and report. */
#pragma once

#include "node/overrides/key_mask.h"

struct replay_options {
	const char *traffic_path;
	int64_t reorder_ns;
	size_t top_keys;
	bool decisions;
	const char *html_path; /* or NULL */
	bool compare;
	const char *compared_rule;    /* or NULL for the only one */
	struct key_policy key_policy; /* which keys a report masks */
};

/* Returns: an exit_status. */
int replay_run(struct penstock_rules *rules, const struct replay_options *options);
