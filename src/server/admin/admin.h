/* The `admin` listener, for operators and their tools. It runs on the main thread, which is also the node's. */
#pragma once

#include "http/server.h"
#include "node/history.h"
#include "server/admin/settings.h"

struct admin {
	struct http_server server;
	struct node *node;
	const struct admin_settings *settings; /* those in force */
	struct rate_history history;
	struct timer_queue timers;
	struct call_worker calls; /* for idempotency keys */
	bool is_ready;
	bool has_health_checks; /* something has asked for /healthz */
};

void admin_open(struct admin *admin, struct node *node, struct loop *loop, const struct admin_settings *settings);
/* Once the node's `calls` are open, and before its start. Returns: 0 or a libuv error. */
int admin_open_calls(struct admin *admin);
/* For each new generation. Its requests are counted in *users, and the settings must last while any is. */
void admin_switch(struct admin *admin, const struct admin_settings *settings, size_t *users);
/* The structure must outlive the loop's next turn. */
void admin_close(struct admin *admin);
