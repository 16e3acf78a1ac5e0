#include "node/reloader.h"

#include <errno.h>

#include "redis/store/registry.h"
#include "rules/engine/internal.h"
#include "rules/persist/state_file.h"
#include "server/systemd.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/log.h"

#define SWEEP_MS 250
#define BUSY_SWEEP_MS 10

static void free_configs(struct reloader *reloader, const struct config *kept)
{
	for (struct link *link = reloader->configs.next, *next; link != &reloader->configs; link = next) {
		struct config *config = CONTAINER_OF(link, struct config, link);
		next = link->next;
		if (config != kept && !config->generations)
			config_free(config);
	}
}

static void sweep(uv_timer_t *timer)
{
	struct reloader *reloader = CONTAINER_OF(timer, struct reloader, sweeper);
	free_configs(reloader, reloader->config);
	uv_timer_start(timer, sweep, penstock_engine_tidy(reloader->engine) ? BUSY_SWEEP_MS : SWEEP_MS, 0);
}

void reloader_init(struct reloader *reloader, struct loop *loop, struct config *config)
{
	reloader->config = config;
	reloader->generations.loop = loop;
	generation_list_init(&reloader->generations);
	override_set_init(&reloader->overrides);
	list_init(&reloader->configs);
	list_append(&reloader->configs, &config->link);
	uv_timer_init(&loop->uv, &reloader->sweeper);
}

/* With the workers parked. Whatever can fail comes before the first change. Returns: 0 or -errno. */
static int switch_generations(struct reloader *reloader, struct config *config, struct penstock_engine *engine)
{
	struct worker_pool *pool = reloader->pool;
	int code = generation_list_prepare(&reloader->generations, config, engine);
	for (size_t i = 0; !code && i < pool->count; i++)
		code = generation_list_prepare(&pool->workers[i].generations, config, engine);
	if (!code)
		code = penstock_engine_take_over(engine);
	generation_list_switch(&reloader->generations, !code);
	for (size_t i = 0; i < pool->count; i++)
		worker_switch(&pool->workers[i], !code);
	return code;
}

int64_t reloader_now_ms(const struct reloader *reloader)
{
	return (reloader->generations.store ? ps_fleet_now_ns(reloader->generations.store) : system_unix_ns()) /
	       PENSTOCK_MILLISECOND;
}

/* Returns: 0 or -errno. */
static int make_engine(struct reloader *reloader, const struct config *config, int64_t now_ms,
                       struct penstock_engine **engine)
{
	const struct penstock_engine_options options = { .shared = reloader->pool->redis, .follows = reloader->engine };
	struct penstock_rules *rules = override_set_derive(&reloader->overrides, config->rules, now_ms);
	const int code = rules ? penstock_engine_new(rules, &options, engine) : -ENOMEM;
	if (!code && !reloader->engine)
		ps_state_enable(*engine);
	penstock_rules_free(rules);
	return code;
}

/* Takes over the engine. Returns: 0 or -errno. */
static int hand_over(struct reloader *reloader, struct config *config, struct penstock_engine *engine, int64_t now_ms)
{
	const int code = worker_pool_park(reloader->pool) ? switch_generations(reloader, config, engine) : -ETIMEDOUT;
	worker_pool_release(reloader->pool);
	penstock_engine_free(code ? engine : reloader->engine);
	if (code)
		return code;
	reloader->config = config;
	reloader->engine = engine;
	override_set_note_in_force(&reloader->overrides, engine, now_ms);
	reloader->changed(reloader);
	return 0;
}

/* Returns: 0 or -errno. */
static int put_in_force(struct reloader *reloader, struct config *config)
{
	if (reloader->is_final)
		return -ESHUTDOWN;
	struct penstock_engine *engine;
	snapshotter_pause(&reloader->snapshotter);
	const int64_t now_ms = reloader_now_ms(reloader);
	int code = make_engine(reloader, config, now_ms, &engine);
	if (!code)
		code = hand_over(reloader, config, engine, now_ms);
	snapshotter_resume(&reloader->snapshotter, reloader->engine, override_set_write(&reloader->overrides));
	if (code) /* so that each override's `problem` is of the rules in force again */
		penstock_rules_free(override_set_derive(&reloader->overrides, reloader->config->rules, now_ms));
	return code;
}

static bool takes_effect(int code, struct penstock_error *error)
{
	if (code == -ENOSPC)
		return fails(error, "the live keys need more room under these limits: raise `memory`");
	return succeeds(error, code, "change", "the rules");
}

void reloader_refresh(struct reloader *reloader)
{
	struct penstock_error error;
	int code = put_in_force(reloader, reloader->config);
	if (code == -ENOSPC && override_set_set_aside_unfit(&reloader->overrides))
		code = put_in_force(reloader, reloader->config);
	if (!reloader->is_final && !takes_effect(code, &error))
		LOG_ERROR("cannot follow the overrides: %s", error.message);
}

/* Returns: as snapshotter_load. */
static int load_engine(struct reloader *reloader, int64_t now_ms, struct penstock_engine **engine,
                       struct penstock_error *error)
{
	if (!succeeds(error, make_engine(reloader, reloader->config, now_ms, engine), "set up", "the rules"))
		return -EIO;
	penstock_engine_watch_breakers(*engine, log_breaker_change, NULL);
	struct call_shared *shared = &reloader->pool->shared;
	const int code =
	        succeeds(error, ps_call_shared_attach(shared, *engine), "set up", "the rules")
	                ? snapshotter_load(&reloader->snapshotter, *engine, ps_call_shared_state(shared), error)
	                : -EIO;
	if (code)
		penstock_engine_free(*engine);
	return code;
}

static int resume_saved_state(struct reloader *reloader, struct penstock_error *error)
{
	struct snapshotter *snapshotter = &reloader->snapshotter;
	int code = snapshotter_open(snapshotter, reloader->config->rules, reloader->config->version, error);
	if (code)
		return code;
	if (!override_set_read(&reloader->overrides, snapshotter->saved.metadata))
		return snapshotter_refuse(snapshotter, "has an override that this version of Penstock cannot read",
		                          error);
	const int64_t now_ms = reloader_now_ms(reloader);
	struct penstock_engine *engine;
	code = load_engine(reloader, now_ms, &engine, error);
	if (code == -ENOSPC && override_set_set_aside_unfit(&reloader->overrides))
		code = load_engine(reloader, now_ms, &engine, error);
	if (code)
		return code == -ENOSPC ? -EINVAL : code;
	if (!succeeds(error, hand_over(reloader, reloader->config, engine, now_ms), "set up", "the rules"))
		return -EIO;
	snapshotter_pause(snapshotter);
	snapshotter_resume(snapshotter, engine, override_set_write(&reloader->overrides));
	uv_timer_start(&reloader->sweeper, sweep, SWEEP_MS, 0);
	return snapshotter_start(snapshotter, error) ? 0 : -EIO;
}

int reloader_begin(struct reloader *reloader, struct penstock_error *error)
{
	struct penstock_redis *redis = reloader->pool->redis;
	const int code = redis ? penstock_redis_store_on_loop(redis, &reloader->generations.loop->uv,
	                                                      &reloader->generations.store)
	                       : 0;
	if (!succeeds(error, code, "start", "a Redis client") || !config_start(reloader->config, NULL, error))
		return -EIO;
	return resume_saved_state(reloader, error);
}

/* A file that is cut short before its rules is still valid, and would let everything pass. */
static bool has_its_rules(const struct config *config, const struct config *old, struct penstock_error *error)
{
	const struct yaml_node *root = ps_rules_root(config->rules), *list = ps_yaml_get(root, "rules");
	return !penstock_rules_count(old->rules) || (list && list->kind == YAML_LIST) ||
	       ps_yaml_fail(root, error,
	                    "the file has no `rules`, and may be cut short; to have none, write `rules: []`");
}

static bool reload(struct reloader *reloader, bool is_unasked, struct penstock_error *error)
{
	struct config *config;
	if (config_read(reloader->path, &config, error))
		return false;
	list_append(&reloader->configs, &config->link);
	return config_can_follow(config, reloader->config, error) &&
	       (!is_unasked || has_its_rules(config, reloader->config, error)) &&
	       config_start(config, reloader->config, error) && takes_effect(put_in_force(reloader, config), error);
}

bool reloader_reload(struct reloader *reloader, const char *cause, bool is_unasked)
{
	if (!reloader->is_final)
		notify_reloading();
	const bool reloaded = reload(reloader, is_unasked, &reloader->refusal);
	if (!reloader->is_final)
		notify_ready();
	if (!reloaded) {
		reloader->refused_reloads++;
		LOG_AT("error", "reload_refused", 1000, NULL, "%s: the rules stay as they were: %s", cause,
		       reloader->refusal.message);
		return false;
	}
	reloader->reloads++;
	snapshotter_note_version(&reloader->snapshotter, reloader->config->rules, reloader->config->version);
	*reloader->refusal.message = '\0';
	LOG_EVENT("reloaded", NULL, "%s: reloaded %s, version %s", cause, reloader->path, reloader->config->version);
	return true;
}

void reloader_reopen_logs(struct reloader *reloader)
{
	for (struct link *link = reloader->configs.next; link != &reloader->configs; link = link->next) {
		struct access_log *log = CONTAINER_OF(link, struct config, link)->gateway.access_log;
		if (log && log->writer)
			access_log_reopen(log);
	}
}

void reloader_close(struct reloader *reloader)
{
	generation_list_close(&reloader->generations);
	penstock_redis_store_free(reloader->generations.store);
	uv_close((uv_handle_t *)&reloader->sweeper, NULL);
}

bool reloader_free(struct reloader *reloader, struct penstock_error *error)
{
	const bool is_saved = snapshotter_close(&reloader->snapshotter, error);
	generation_list_free(&reloader->generations);
	penstock_engine_free(reloader->engine);
	free_configs(reloader, NULL);
	override_set_free(&reloader->overrides);
	return is_saved;
}
