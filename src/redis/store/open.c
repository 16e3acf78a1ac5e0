/* A node's life: joining the fleet, staying in it, and leaving. */
#include <errno.h>
#include <sodium.h>
#include <stdlib.h>

#include "redis/store/store.h"
#include "util/clock.h"

#define TICK_MS 100
#define SHARDS_SWEPT_PER_TICK 16
#define CLOSING_MS 1000

extern const char ps_redis_limits_lua[], ps_redis_crossing_lua[];

static const struct yaml_node *section_of(const struct penstock_rules *rules)
{
	return ps_yaml_get(ps_rules_root(rules), "redis");
}

static int fail_with(int code, struct penstock_error *error)
{
	snprintf(error->message, sizeof error->message, "cannot start the Redis client: %s", strerror(-code));
	return code;
}

int penstock_redis_check(const struct penstock_rules *rules, struct penstock_error *error)
{
	struct redis_section section;
	if (!section_of(rules))
		return 0;
	if (!ps_section_read(&section, section_of(rules), error))
		return -EINVAL;
	ps_section_release(&section);
	return 0;
}

/* ---- On the node's loop ---- */

/* The heartbeat goes last: once that is answered, requests go out, and they need the other answers. */
static void keep_in_touch(struct penstock_redis *node, bool is_beat)
{
	ps_forms_exchange(node, is_beat);
	ps_watch_tick(node, node->ticks, is_beat);
	if (is_beat || node->fleet.missed)
		ps_fleet_beat(node, true);
}

static void on_tick(uv_timer_t *ticker)
{
	struct penstock_redis *node = ticker->data;
	const unsigned tick = ++node->ticks;
	if (!node->stopping && !node->opening)
		keep_in_touch(node, tick % (FLEET_BEAT_MS / TICK_MS) == 0);
	if (!backlog_count(&node->backlog))
		return;
	for (unsigned i = 0; i < SHARDS_SWEPT_PER_TICK; i++)
		ps_backlog_sweep(&node->backlog, (tick * SHARDS_SWEPT_PER_TICK + i) % SHARDS, system_monotonic_ns());
	ps_store_schedule(node->store);
}

/* ---- Joining and leaving, on the caller's thread ---- */

static void run_until(struct penstock_redis *node, bool (*reached)(struct penstock_redis *node), uint64_t most_ms)
{
	const uint64_t deadline_ms = uv_now(&node->loop) + most_ms;
	while (!reached(node) && uv_now(&node->loop) < deadline_ms)
		uv_run(&node->loop, UV_RUN_ONCE);
}

static bool is_connected(struct penstock_redis *node)
{
	return ps_client_settled(node->store->client);
}

static bool has_heard(struct penstock_redis *node)
{
	return !node->fleet.beat.out && !node->forms.exchange.out && !ps_watch_awaits_answers(&node->watch);
}

static bool reaches_every_shard(struct penstock_redis *node)
{
	for (unsigned shard = 0; shard < SHARDS; shard++)
		if (!ps_store_reaches(node->store, shard, false))
			return false;
	return true;
}

/* A fault of one seed does not matter if another leads to primaries that all work. */
static int join(struct penstock_redis *node, const struct yaml_node *section, struct penstock_error *error)
{
	const uint64_t patience_ms = redis_patience_ms(&node->section.settings);
	struct penstock_error fault = { "" };
	node->opening = &fault;
	run_until(node, is_connected, 3 * patience_ms);
	keep_in_touch(node, true);
	run_until(node, has_heard, patience_ms);
	node->opening = NULL;
	if (!*fault.message || reaches_every_shard(node))
		return 0;
	ps_yaml_fail_name(section, error, "%s", fault.message);
	return -EACCES;
}

static bool has_delivered(struct penstock_redis *node)
{
	if (!node->forms.missed)
		ps_forms_exchange(node, false);
	const bool is_lending = ps_lender_deliver(node);
	return !ps_store_deliver(node->store) && !is_lending && (has_heard(node) || !reaches_every_shard(node));
}

static void leave(struct penstock_redis *node)
{
	node->stopping = true;
	if (node->fleet.secret_version)
		ps_fleet_beat(node, false);
	run_until(node, has_delivered, CLOSING_MS);
}

static void stop_loop(struct penstock_redis *node)
{
	if (node->store)
		ps_store_close(node->store);
	ps_lender_close(&node->lender);
	uv_close((uv_handle_t *)&node->ticker, NULL);
	uv_close((uv_handle_t *)&node->waker, NULL);
	uv_run(&node->loop, UV_RUN_DEFAULT);
	uv_loop_close(&node->loop);
	ps_lender_free(&node->lender);
}

static int start_loop(struct penstock_redis *node)
{
	int error = uv_loop_init(&node->loop);
	if (error)
		return error;
	if ((error = uv_async_init(&node->loop, &node->waker, NULL))) {
		uv_loop_close(&node->loop);
		return error;
	}
	uv_timer_init(&node->loop, &node->ticker);
	node->ticker.data = node;
	uv_timer_start(&node->ticker, on_tick, TICK_MS, TICK_MS);
	node->store = ps_store_new(node, &node->loop);
	if ((error = node->store ? ps_lender_open(node) : -ENOMEM))
		stop_loop(node);
	return error;
}

static void free_node(struct penstock_redis *node)
{
	ps_backlog_destroy(&node->backlog);
	ps_chore_destroy(&node->fleet.beat);
	ps_forms_destroy(&node->forms);
	ps_section_release(&node->section);
	free(node);
}

static int start(struct penstock_redis *node, const struct yaml_node *section, struct penstock_error *error)
{
	ps_watch_init(node);
	int code = sodium_init() < 0 ? -EIO : ps_key_secret_random(&node->local_secret);
	if (code || (code = ps_fleet_init(node)) || (code = start_loop(node)))
		return fail_with(code, error);
	if (!(code = join(node, section, error)) && (code = ps_thread_start(node)))
		fail_with(code, error);
	if (code) {
		node->options.log = NULL;
		leave(node);
		stop_loop(node);
	}
	return code;
}

int penstock_redis_open(const struct penstock_rules *rules, const struct penstock_redis_options *options,
                        struct penstock_redis **redis, struct penstock_error *error)
{
	if (!ps_yaml_require(ps_rules_root(rules), "redis", error))
		return -EINVAL;
	struct penstock_redis *node = calloc(1, sizeof *node);
	if (!node)
		return fail_with(-ENOMEM, error);
	if (options)
		node->options = *options;
	pthread_mutex_init(&node->lock, NULL);
	pthread_mutex_init(&node->loop_lock, NULL);
	ps_backlog_init(&node->backlog);
	ps_forms_init(&node->forms);
	ps_redis_script_init(&node->crossing_script, ps_redis_crossing_lua);
	ps_redis_script_init(&node->limits_script, ps_redis_limits_lua);
	node->limits_script.is_in_module = true;
	const struct yaml_node *section = section_of(rules);
	const int code = ps_section_read(&node->section, section, error) ? start(node, section, error) : -EINVAL;
	if (code)
		free_node(node);
	else
		*redis = node;
	return code;
}

void penstock_redis_close(struct penstock_redis *redis)
{
	if (!redis)
		return;
	ps_thread_stop(redis);
	leave(redis);
	stop_loop(redis);
	free_node(redis);
}
