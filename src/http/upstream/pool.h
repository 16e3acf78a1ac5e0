/* A pool of servers that can stand in for each other, and one loop's idle connections to them. Each origin resolves to
 * one or more targets, which take requests in turn. A target that cannot be reached, or keeps failing, is ejected for
 * a few seconds. */
#pragma once

#include "net/resolver.h"
#include "net/timeout.h"
#include "net/tls.h"
#include "util/text.h"

/* One http:// or https:// address. */
struct upstream_origin {
	const char *url;
	struct penstock_text authority;
	struct endpoint endpoint;
	struct tls_context *tls; /* NULL for http:// */
	const char *server_name; /* the name that its certificate must hold; NULL: the endpoint's host */
	struct upstream_stats *stats;
};

/* One IP address of an origin. */
struct pool_target {
	const struct pool_member *member;
	union address address;
	struct link idle;          /* most recently used last */
	uint64_t ejected_until_ms; /* until then it is used only if all the others are ejected too */
	unsigned failures_in_a_row;
	uint64_t last_ejection; /* the pool's ejection_count when it was last ejected */
};

struct pooled_connection {
	struct upstream_pool *pool; /* this and `origin` are NULL once it has left its pool */
	struct transport *transport;
	const struct upstream_origin *origin;
	size_t target;       /* its index in the pool */
	unsigned generation; /* the pool's, when `target` was a valid index */
	bool is_open;
	struct link link;
	struct timeout timeout;
};

/* An origin and what its name resolves to. */
struct pool_member {
	struct upstream_pool *pool;
	const struct upstream_origin *origin;
	struct resolver *resolver;
	const union address *addresses;
	size_t address_count;
	bool is_resolved; /* the first lookup has ended, well or badly */
};

struct upstream_pool {
	struct loop *loop;
	struct pool_member *members;
	size_t member_count, unresolved_count;
	struct pool_target *targets;
	size_t target_count, next_target;
	unsigned generation; /* changes whenever the targets are rebuilt */
	uint64_t ejection_count;
	struct timeout_queue idle;
	struct link waiting; /* tasks to defer once a name is first resolved */
};

/* The origins must outlive the pool. Returns: false if memory is short. Close the pool either way. */
bool upstream_pool_init(struct upstream_pool *pool, struct loop *loop, const struct upstream_origin *origins,
                        size_t count);
/* The structure must outlive the loop's next turn. */
void upstream_pool_close(struct upstream_pool *pool);

/* Returns: true if there is no address yet but there may be soon; the task is then deferred when that changes. */
bool upstream_pool_wait(struct upstream_pool *pool, struct task *task);

/* Gets a connection to the next target, passing over `avoided` unless all the others are ejected. It is an idle one
 * if there is one and `may_reuse`, else it is still connecting; give its transport an owner. client_connections is
 * descriptor_quota_used() of the client that it is for.
 * Returns: 0 or a libuv error; UV_EMFILE if no descriptor can be spared. */
int upstream_pool_take(struct upstream_pool *pool, const struct pool_target *avoided, bool may_reuse,
                       unsigned client_connections, struct pooled_connection **connection);

void upstream_pool_mark_open(struct pooled_connection *connection);
void upstream_pool_note_result(struct pooled_connection *connection, bool failed);
void upstream_pool_mark_unreachable(struct pooled_connection *connection);

/* Each of these ends the caller's use of the connection. */
void upstream_pool_keep(struct pooled_connection *connection);
void upstream_pool_discard(struct pooled_connection *connection);
