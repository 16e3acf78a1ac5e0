/* The `admin` listener, for operators and their tools. It runs on the main thread. */
#pragma once

#include "node/history.h"
#include "node/override_sync.h"

struct admin {
	struct http_server server;
	struct reloader *reloader;
	struct override_sync *sync;
	struct rate_history history;
	bool is_ready;
	bool is_watched; /* something has asked for /healthz */
};

void admin_open(struct admin *admin, struct reloader *reloader, struct override_sync *sync);
/* Whenever the regime has changed. */
void admin_follow_reloader(struct admin *admin);
/* The structure must outlive the loop's next turn. */
void admin_close(struct admin *admin);
