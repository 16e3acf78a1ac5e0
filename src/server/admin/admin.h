/* The `admin` listener, for operators and their tools. It runs on the main thread. */
#pragma once

#include "server/admin/history.h"
#include "server/overrides/steward.h"

struct admin {
	struct http_server server;
	struct regime *regime;
	struct steward *steward;
	struct history history;
	bool is_ready;
	bool is_watched; /* something has asked for /healthz */
};

void admin_open(struct admin *admin, struct regime *regime, struct steward *steward);
/* Whenever the regime has changed. */
void admin_follow_regime(struct admin *admin);
/* The structure must outlive the loop's next turn. */
void admin_close(struct admin *admin);
