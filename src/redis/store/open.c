#include "redis/store/open.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>

#include "net/tls.h"
#include "redis/store/store.h"
#include "rules/config/rule.h"
#include "rules/config/rule_set.h"
#include "util/clock.h"
#include "util/error.h"

#define TICK_MS 100
#define SHARDS_SWEPT_PER_TICK 16
#define COPY_SHARDS_SWEPT_PER_TICK 4
#define CLOSING_MS 1000
#define RECONNECTING_MS 700 /* in which a running node finds a server that has come back, and probes it */

static int fail_with(int code, struct penstock_error *error)
{
	succeeds(error, code, "start", "the Redis client");
	return code;
}

int ps_redis_check(const struct yaml_node *section, struct penstock_error *error)
{
	struct redis_settings settings;
	struct key_space keys;
	if (!section)
		return 0;
	if (!ps_section_read(section, &settings, &keys, error))
		return -EINVAL;
	ps_tls_context_release(settings.tls);
	return 0;
}

int penstock_redis_check(const struct penstock_rules *rules, struct penstock_error *error)
{
	return ps_redis_check(ps_yaml_get(ps_rules_kept_root(rules), "redis"), error);
}

/* ---- On the background loop ---- */

/* The heartbeat goes last: requests go out once it is answered, and they need the replies to the other two. */
static void send_periodic_calls(struct penstock_redis *redis, bool is_heartbeat)
{
	ps_schemas_exchange(&redis->fleet, is_heartbeat);
	ps_recovery_advance(&redis->fleet);
	ps_detector_tick(&redis->fleet, redis->ticks, is_heartbeat);
	ps_pass_sync_tick(&redis->fleet);
	const struct membership *membership = &redis->fleet.membership;
	if (is_heartbeat || membership->missed || membership->is_holder != membership->is_counted)
		ps_membership_heartbeat(&redis->fleet, true);
}

static void on_tick(uv_timer_t *ticker)
{
	struct penstock_redis *redis = ticker->data;
	const unsigned tick = ++redis->ticks;
	if (!redis->stopping && !redis->fleet.health.opening)
		send_periodic_calls(redis, tick % (HEARTBEAT_MS / TICK_MS) == 0);
	for (unsigned i = 0; i < COPY_SHARDS_SWEPT_PER_TICK && redis->fleet.copies.count; i++)
		ps_copies_sweep(&redis->fleet.copies, (tick * COPY_SHARDS_SWEPT_PER_TICK + i) % SHARDS,
		                fleet_now(&redis->fleet).unix_ns / PENSTOCK_MILLISECOND);
	if (!backlog_count(&redis->backlog))
		return;
	for (unsigned i = 0; i < SHARDS_SWEPT_PER_TICK; i++)
		ps_backlog_sweep(&redis->backlog, (tick * SHARDS_SWEPT_PER_TICK + i) % SHARDS, system_monotonic_ns());
	ps_store_schedule(redis->store);
}

/* ---- Joining and leaving, on the caller's thread ---- */

static void run_until(struct penstock_redis *redis, bool (*reached)(struct penstock_redis *redis), uint64_t most_ms)
{
	const uint64_t deadline_ms = uv_now(&redis->loop) + most_ms;
	while (!reached(redis) && uv_now(&redis->loop) < deadline_ms)
		uv_run(&redis->loop, UV_RUN_ONCE);
}

static bool is_connected(struct penstock_redis *redis)
{
	return ps_client_settled(redis->store->client);
}

static bool has_all_replies(struct penstock_redis *redis)
{
	return !redis->fleet.membership.heartbeat.out && !redis->fleet.schemas.exchange.out &&
	       !ps_detector_awaits_replies(&redis->fleet.detector);
}

static bool reaches_every_shard(struct penstock_redis *redis)
{
	for (unsigned shard = 0; shard < SHARDS; shard++)
		if (!ps_store_reaches(redis->store, shard, false))
			return false;
	return true;
}

/* A fault at one configured address does not matter if another leads to primaries that all work. */
static int join(struct penstock_redis *redis, const struct yaml_node *section, struct penstock_error *error)
{
	const uint64_t timeout_ms = redis_connect_timeout_ms(&redis->settings);
	struct penstock_error fault = { "" };
	redis->fleet.health.opening = &fault;
	run_until(redis, is_connected, 3 * timeout_ms);
	send_periodic_calls(redis, true);
	run_until(redis, has_all_replies, timeout_ms);
	redis->fleet.health.opening = NULL;
	if (!*fault.message || reaches_every_shard(redis))
		return 0;
	ps_yaml_fail_name(section, error, "%s", fault.message);
	return -EACCES;
}

/* An empty Redis may be a new one, or one that has just lost the data of nodes that are still running. A node that
 * knows nothing itself gives those the time to say so. */
static bool has_outlasted_new_epoch(struct penstock_redis *redis)
{
	const int64_t now_us = fleet_now(&redis->fleet).unix_ns / NS_PER_US;
	for (unsigned shard = 0; shard < SHARDS; shard++)
		if (now_us < (int64_t)redis->fleet.recovery.shards[shard].epoch + RECONNECTING_MS * INT64_C(1000))
			return false;
	return true;
}

static bool has_delivered(struct penstock_redis *redis)
{
	if (!redis->fleet.schemas.missed)
		ps_schemas_exchange(&redis->fleet, false);
	const bool has_passes_out = ps_pass_sync_deliver(&redis->fleet);
	const bool has_reports_out = ps_renewer_deliver(&redis->fleet) || has_passes_out;
	return !ps_store_deliver(redis->store) && !has_reports_out &&
	       (has_all_replies(redis) || !reaches_every_shard(redis));
}

static void leave(struct penstock_redis *redis)
{
	redis->stopping = true;
	if (redis->fleet.membership.secret_version)
		ps_membership_heartbeat(&redis->fleet, false);
	run_until(redis, has_delivered, CLOSING_MS);
}

static void stop_loop(struct penstock_redis *redis)
{
	if (redis->store)
		penstock_redis_store_free(&redis->store->base);
	ps_renewer_close(&redis->fleet.renewer);
	uv_close((uv_handle_t *)&redis->ticker, NULL);
	uv_close((uv_handle_t *)&redis->waker, NULL);
	uv_run(&redis->loop, UV_RUN_DEFAULT);
	uv_loop_close(&redis->loop);
	ps_renewer_free(&redis->fleet.renewer);
}

static int start_loop(struct penstock_redis *redis)
{
	int error = uv_loop_init(&redis->loop);
	if (error)
		return error;
	if ((error = uv_async_init(&redis->loop, &redis->waker, NULL))) {
		uv_loop_close(&redis->loop);
		return error;
	}
	uv_timer_init(&redis->loop, &redis->ticker);
	redis->ticker.data = redis;
	uv_timer_start(&redis->ticker, on_tick, TICK_MS, TICK_MS);
	struct penstock_store *store;
	if ((error = ps_renewer_open(&redis->fleet, &redis->loop)) ||
	    (error = penstock_redis_store_on_loop(redis, &redis->loop, &store))) {
		stop_loop(redis);
		return error;
	}
	redis->store = store_of(store);
	redis->fleet.client = redis->store->client;
	redis->fleet.recovery.store = store;
	return 0;
}

static void free_redis(struct penstock_redis *redis)
{
	ps_backlog_destroy(&redis->backlog);
	ps_periodic_destroy(&redis->fleet.membership.heartbeat);
	ps_pass_sync_free(&redis->fleet.pass_sync);
	ps_schemas_destroy(&redis->fleet.schemas);
	ps_detector_destroy(&redis->fleet.detector);
	ps_copies_destroy(&redis->fleet.copies);
	ps_tls_context_release(redis->settings.tls);
	free(redis);
}

static int start(struct penstock_redis *redis, const struct yaml_node *section, bool has_hard_caps,
                 struct penstock_error *error)
{
	redis->fleet.health.recovery_ns =
	        (int64_t)redis_connect_timeout_ms(&redis->settings) * PENSTOCK_MILLISECOND * 3 / 2;
	int code = sodium_init() < 0 ? -EIO : ps_key_secret_random(&redis->local_secret);
	ps_copies_init(&redis->fleet.copies, &redis->local_secret);
	ps_recovery_init(&redis->fleet, redis->settings.recovery_timeout_ns);
	ps_recovery_file_init(&redis->fleet);
	if (code || (code = ps_membership_init(&redis->fleet.membership, &redis->fleet.keys)) ||
	    (code = start_loop(redis)))
		return fail_with(code, error);
	if (!(code = join(redis, section, error)) && has_hard_caps)
		run_until(redis, has_outlasted_new_epoch, RECONNECTING_MS);
	redis->fleet.recovery.is_serving = true;
	if (!code && (code = ps_loop_thread_start(redis)))
		fail_with(code, error);
	if (code) {
		redis->fleet.health.options.log = NULL;
		leave(redis);
		stop_loop(redis);
	}
	return code;
}

static bool has_shared_hard_cap(const struct penstock_rules *rules)
{
	for (const struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++)
		if (rule->is_shared && rule->is_hard_cap)
			return true;
	return false;
}

int ps_redis_open(const struct yaml_node *section, const struct penstock_rules *rules,
                  const struct penstock_redis_options *options, struct penstock_redis **opened,
                  struct penstock_error *error)
{
	struct penstock_redis *redis = calloc(1, sizeof *redis);
	if (!redis)
		return fail_with(-ENOMEM, error);
	struct fleet *fleet = &redis->fleet;
	if (options)
		fleet->health.options = *options;
	pthread_mutex_init(&fleet->health.lock, NULL);
	list_init(&fleet->health.counters);
	pthread_mutex_init(&fleet->schemas.lock, NULL);
	redis->rules.fleet = fleet;
	pthread_mutex_init(&redis->rules.lock, NULL);
	list_init(&redis->rules.list);
	pthread_mutex_init(&redis->loop_lock, NULL);
	ps_backlog_init(&redis->backlog);

	const int code = ps_section_read(section, &redis->settings, &fleet->keys, error)
	                         ? start(redis, section, has_shared_hard_cap(rules), error)
	                         : -EINVAL;
	if (code)
		free_redis(redis);
	else
		*opened = redis;
	return code;
}

int penstock_redis_open(const struct penstock_rules *rules, const struct penstock_redis_options *options,
                        struct penstock_redis **redis, struct penstock_error *error)
{
	if (!ps_yaml_require(ps_rules_kept_root(rules), "redis", error))
		return -EINVAL;
	return ps_redis_open(ps_yaml_get(ps_rules_kept_root(rules), "redis"), rules, options, redis, error);
}

/* ---- A node's saved state ---- */

struct state_extension *ps_redis_state(struct penstock_redis *redis, struct state_extension *next)
{
	pthread_mutex_lock(&redis->loop_lock);
	redis->fleet.file.is_loading = true;
	pthread_mutex_unlock(&redis->loop_lock);
	redis->fleet.file.extension.next = next;
	return &redis->fleet.file.extension;
}

void ps_redis_set_reporter(struct penstock_redis *redis, struct loss_reporter *reporter)
{
	pthread_mutex_lock(&redis->loop_lock);
	redis->reporter = reporter;
	redis->fleet.recovery.reporter = redis->fleet.file.is_resumed ? reporter : NULL;
	redis->fleet.membership.is_holder |= redis->fleet.recovery.reporter && reporter->is_awaited;
	pthread_mutex_unlock(&redis->loop_lock);
}

void ps_redis_resume(struct penstock_redis *redis)
{
	struct fleet *fleet = &redis->fleet;
	pthread_mutex_lock(&redis->loop_lock);
	fleet->recovery.reporter = redis->reporter;
	fleet->membership.is_holder |= (redis->reporter && redis->reporter->is_awaited) || fleet->copies.count;
	ps_recovery_file_resume(fleet);
	pthread_mutex_unlock(&redis->loop_lock);
}

/* ---- Statistics, and the end ---- */

struct penstock_redis_stats penstock_redis_stats(struct penstock_redis *redis)
{
	struct penstock_redis_stats stats = ps_health_stats(&redis->fleet.health);
	stats.nodes = redis->fleet.membership.nodes;
	stats.owed = backlog_count(&redis->backlog);
	stats.dropped = redis->backlog.dropped;
	stats.losses = redis->fleet.recovery.losses;
	stats.latest_loss_ns = redis->fleet.recovery.latest_loss_ns;
	stats.recovering = redis->fleet.recovery.recovering_shards;
	stats.restored = redis->fleet.recovery.restored;
	stats.copies = redis->fleet.copies.count;
	return stats;
}

void penstock_redis_close(struct penstock_redis *redis)
{
	if (!redis)
		return;
	ps_loop_thread_stop(redis);
	leave(redis);
	stop_loop(redis);
	free_redis(redis);
}
