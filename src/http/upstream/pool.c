#include "http/upstream/pool.h"

#include <stdlib.h>

#include "net/descriptor_quota.h"
#include "net/tcp.h"
#include "penstock/limit.h"
#include "util/log.h"

/* Node.js and Apache close an idle connection after 5 s. Closing first means that a request is seldom sent on one that
 * the server is just closing. */
#define IDLE_NS (4 * PENSTOCK_SECOND)
#define EJECTION_MS 5000
#define FAILURES_BEFORE_EJECTION 5

void upstream_pool_discard(struct pooled_connection *connection)
{
	link_remove(&connection->link);
	timeout_stop(&connection->timeout);
	transport_close(connection->transport);
	free(connection);
}

/* Returns: NULL if the addresses have changed since the connection was made, or it has left its pool. */
static struct pool_target *target_of(const struct pooled_connection *connection)
{
	struct upstream_pool *pool = connection->pool;
	return pool && connection->generation == pool->generation ? &pool->targets[connection->target] : NULL;
}

static void on_idle_received(void *owner, const char *bytes, size_t length)
{
	(void)bytes;
	(void)length;
	upstream_pool_discard(owner);
}

static void on_idle_ended(void *owner, int error, const char *reason)
{
	(void)error;
	(void)reason;
	upstream_pool_discard(owner);
}

static void on_idle_expired(struct timeout *timeout)
{
	upstream_pool_discard(CONTAINER_OF(timeout, struct pooled_connection, timeout));
}

void upstream_pool_keep(struct pooled_connection *connection)
{
	static const struct transport_events events = { .received = on_idle_received, .ended = on_idle_ended };
	struct pool_target *target = target_of(connection);
	if (!target) {
		upstream_pool_discard(connection);
		return;
	}
	transport_own(connection->transport, &events, connection);
	list_append(&target->idle, &connection->link);
	ps_timeout_start(&connection->timeout, &connection->pool->idle);
}

static void drop_targets(struct upstream_pool *pool)
{
	for (size_t i = 0; i < pool->target_count; i++)
		LIST_FOR_EACH (struct pooled_connection, connection, &pool->targets[i].idle, link)
			upstream_pool_discard(connection);
	pool->target_count = pool->next_target = 0;
	pool->generation++;
}

static void add_targets(struct upstream_pool *pool, const struct pool_member *member)
{
	for (size_t i = 0; i < member->address_count; i++) {
		struct pool_target *target = &pool->targets[pool->target_count++];
		*target = (struct pool_target){ .member = member, .address = member->addresses[i] };
		list_init(&target->idle);
	}
}

static void on_resolved(void *owner, const union address *addresses, size_t count, const char *problem)
{
	struct pool_member *member = owner;
	struct upstream_pool *pool = member->pool;
	if (problem)
		LOG_WARNING("cannot resolve %s: %s", member->origin->endpoint.host, problem);
	member->addresses = addresses;
	member->address_count = count;
	pool->unresolved_count -= !member->is_resolved;
	member->is_resolved = true;

	drop_targets(pool);
	for (size_t i = 0; i < pool->member_count; i++)
		add_targets(pool, &pool->members[i]);
	for (struct task *task; (task = LIST_POP(struct task, &pool->waiting, link));)
		ps_loop_defer(pool->loop, task);
}

bool upstream_pool_init(struct upstream_pool *pool, struct loop *loop, const struct upstream_origin *origins,
                        size_t count)
{
	*pool = (struct upstream_pool){ .loop = loop, .unresolved_count = count };
	list_init(&pool->waiting);
	ps_timeout_queue_init(&pool->idle, loop, IDLE_NS, on_idle_expired);
	pool->members = calloc(count, sizeof(*pool->members));
	pool->targets = reallocarray(NULL, count * RESOLVER_MAX_ADDRESSES, sizeof(*pool->targets));
	if (!pool->members || !pool->targets)
		return false;
	for (size_t i = 0; i < count; i++) {
		struct pool_member *member = &pool->members[pool->member_count++];
		*member = (struct pool_member){ .pool = pool, .origin = &origins[i] };
		member->resolver = ps_resolver_start(&loop->uv, &origins[i].endpoint, on_resolved, member);
		if (!member->resolver)
			return false;
	}
	return true;
}

void upstream_pool_close(struct upstream_pool *pool)
{
	drop_targets(pool);
	for (size_t i = 0; i < pool->member_count; i++)
		ps_resolver_stop(pool->members[i].resolver);
	ps_timeout_queue_close(&pool->idle);
	free(pool->members);
	free(pool->targets);
}

bool upstream_pool_wait(struct upstream_pool *pool, struct task *task)
{
	if (pool->target_count || !pool->unresolved_count)
		return false;
	list_append(&pool->waiting, &task->link);
	return true;
}

/* Returns: the next target that is not ejected, or else the one that was ejected longest ago. */
static struct pool_target *choose_target(struct upstream_pool *pool, const struct pool_target *avoided)
{
	const uint64_t now_ms = uv_now(&pool->loop->uv);
	struct pool_target *best = NULL;
	for (size_t i = 0; i < pool->target_count; i++) {
		struct pool_target *target = &pool->targets[pool->next_target++];
		if (pool->next_target == pool->target_count)
			pool->next_target = 0;
		const bool is_ejected = target->ejected_until_ms > now_ms;
		if (!is_ejected && target != avoided)
			return target;
		if (!best || !is_ejected ||
		    (best->ejected_until_ms > now_ms && target->last_ejection < best->last_ejection))
			best = target;
	}
	return best;
}

static void eject(struct upstream_pool *pool, struct pool_target *target)
{
	target->ejected_until_ms = uv_now(&pool->loop->uv) + EJECTION_MS;
	target->last_ejection = ++pool->ejection_count;
	ps_resolver_refresh(target->member->resolver);
}

static int open_socket(uv_loop_t *loop, const union address *address, unsigned client_connections,
                       struct transport **transport)
{
	const int error = ps_tcp_connect(loop, address, transport);
	if (error)
		return error == UV_ENFILE ? UV_EMFILE : error;
	if (ps_descriptor_quota_allows_upstream(client_connections, ps_tcp_descriptor(*transport)))
		return 0;
	transport_close(*transport);
	return UV_EMFILE;
}

static int connect_to(struct upstream_pool *pool, struct pool_target *target, unsigned client_connections,
                      struct pooled_connection **result)
{
	struct pooled_connection *connection = malloc(sizeof(*connection));
	if (!connection)
		return UV_ENOMEM;
	const struct upstream_origin *origin = target->member->origin;
	*connection = (struct pooled_connection){ .pool = pool,
		                                  .origin = origin,
		                                  .target = (size_t)(target - pool->targets),
		                                  .generation = pool->generation };
	int error = open_socket(&pool->loop->uv, &target->address, client_connections, &connection->transport);
	if (!error && origin->tls)
		error = ps_tls_connect(&pool->loop->uv, origin->tls,
		                       origin->server_name ? origin->server_name : origin->endpoint.host,
		                       &connection->transport);
	if (error) {
		free(connection);
		if (error != UV_EMFILE)
			eject(pool, target);
		return error;
	}
	*result = connection;
	return 0;
}

int upstream_pool_take(struct upstream_pool *pool, const struct pool_target *avoided, bool may_reuse,
                       unsigned client_connections, struct pooled_connection **connection)
{
	struct pool_target *target = choose_target(pool, avoided);
	if (!target)
		return UV_EAI_NONAME;
	if (!may_reuse || list_is_empty(&target->idle))
		return connect_to(pool, target, client_connections, connection);
	*connection = CONTAINER_OF(target->idle.previous, struct pooled_connection, link);
	link_remove(&(*connection)->link);
	timeout_stop(&(*connection)->timeout);
	return 0;
}

void upstream_pool_mark_open(struct pooled_connection *connection)
{
	struct pool_target *target = target_of(connection);
	connection->is_open = true;
	if (target && target->failures_in_a_row < FAILURES_BEFORE_EJECTION)
		target->ejected_until_ms = 0;
}

void upstream_pool_note_result(struct pooled_connection *connection, bool failed)
{
	struct pool_target *target = target_of(connection);
	if (!target)
		return;
	if (!failed) {
		target->failures_in_a_row = 0;
		target->ejected_until_ms = 0;
	} else if (++target->failures_in_a_row >= FAILURES_BEFORE_EJECTION && connection->pool->target_count > 1) {
		LOG_WARNING("upstream %s keeps failing, and is set aside for %d s", target->member->origin->url,
		            EJECTION_MS / 1000);
		eject(connection->pool, target);
	}
}

void upstream_pool_mark_unreachable(struct pooled_connection *connection)
{
	struct pool_target *target = target_of(connection);
	if (target)
		eject(connection->pool, target);
}
