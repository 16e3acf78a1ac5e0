#include "node/reloader.h"

#include <errno.h>

#include "redis/store/open.h"
#include "redis/store/registry.h"
#include "util/error.h"

#define SWEEP_MS 250
#define BUSY_SWEEP_MS 10

/* Configs are freed only on the node's thread, since a host's config may have to wait for a thread of its own. */
static void free_unused_configs(struct reloader *reloader)
{
	LIST_FOR_EACH (struct config, config, &reloader->configs, link) {
		if (config == reloader->config || config->generations)
			continue;
		if (reloader->host->free_config)
			reloader->host->free_config(config);
		ps_config_free(config);
	}
}

static void sweep(uv_timer_t *timer)
{
	struct reloader *reloader = CONTAINER_OF(timer, struct reloader, sweeper);
	free_unused_configs(reloader);
	uv_timer_start(timer, sweep, penstock_engine_tidy(reloader->engine) ? BUSY_SWEEP_MS : SWEEP_MS, 0);
}

/* A config that is not put in force is freed by the next sweep. Returns: as ps_config_read. */
static int read_config(struct reloader *reloader, struct config **config, struct penstock_error *error)
{
	const struct node_host *host = reloader->host;
	const int code = ps_config_read(reloader->path, host->config_size, config, error);
	if (code)
		return code;
	list_append(&reloader->configs, &(*config)->link);
	return !host->read_config || host->read_config(*config, error) ? 0 : -EINVAL;
}

static bool start_config(const struct reloader *reloader, struct config *config, const struct config *old,
                         struct penstock_error *error)
{
	return !reloader->host->start_config || reloader->host->start_config(config, old, error);
}

int64_t ps_reloader_now_ms(const struct reloader *reloader)
{
	struct penstock_store *store = reloader->generations.store;
	return (store ? ps_fleet_now_ns(store) : system_unix_ns()) / PENSTOCK_MILLISECOND;
}

/* ---- Changing the engine ---- */

/* Returns: 0 or -errno. */
static int make_engine(struct reloader *reloader, const struct config *config, int64_t now_ms,
                       struct penstock_engine **engine)
{
	const struct penstock_engine_options options = { .shared = reloader->redis, .follows = reloader->engine };
	struct penstock_rules *rules = ps_overrides_derive(&reloader->overrides, &config->keys, config->rules, now_ms);
	const int code = rules ? penstock_engine_new(rules, &options, engine) : -ENOMEM;
	if (!code && !reloader->engine)
		ps_state_enable(*engine);
	penstock_rules_free(rules);
	return code;
}

/* Steps 2 and 3. It takes over the engine. Returns: 0 or -errno. */
static int switch_engine(struct reloader *reloader, struct config *config, struct penstock_engine *engine,
                         int64_t now_ms)
{
	struct penstock_engine *old = reloader->engine;
	int code = reloader->host->prepare ? reloader->host->prepare(reloader, config, engine) : 0;
	if (!code)
		code = ps_generations_prepare(&reloader->generations, config, engine);
	if (!code)
		code = penstock_engine_take_over(engine);
	if (!code) {
		reloader->config = config;
		reloader->engine = engine;
	}
	ps_generations_switch(&reloader->generations, !code);
	reloader->host->commit(reloader, !code);
	penstock_engine_free(code ? engine : old);
	if (!code)
		ps_overrides_commit(&reloader->overrides, &config->keys, engine, now_ms, reloader->logger);
	return code;
}

/* Returns: 0 or -errno. */
static int put_in_force(struct reloader *reloader, struct config *config)
{
	if (reloader->is_stopping)
		return -ESHUTDOWN;
	struct override_set *overrides = &reloader->overrides;
	struct penstock_engine *engine;
	ps_snapshotter_pause(&reloader->snapshotter);
	const int64_t now_ms = ps_reloader_now_ms(reloader);
	int code = make_engine(reloader, config, now_ms, &engine);
	if (!code)
		code = switch_engine(reloader, config, engine, now_ms);
	ps_snapshotter_resume(&reloader->snapshotter, reloader->engine, ps_overrides_format(overrides));
	if (code) /* so that each override's `problem` describes the rules in force again */
		penstock_rules_free(
		        ps_overrides_derive(overrides, &reloader->config->keys, reloader->config->rules, now_ms));
	return code;
}

static bool check_change(int code, struct penstock_error *error)
{
	if (code == -ENOSPC)
		return fails(error, "the live keys need more room under these limits: raise `memory`");
	return succeeds(error, code, "change", "the rules");
}

void ps_reloader_apply_overrides(struct reloader *reloader)
{
	struct penstock_error error;
	int code = put_in_force(reloader, reloader->config);
	if (code == -ENOSPC && ps_overrides_exclude_unfit(&reloader->overrides))
		code = put_in_force(reloader, reloader->config);
	if (!reloader->is_stopping && !check_change(code, &error))
		LOG_ERROR_TO(reloader->logger, "cannot follow the overrides: %s", error.message);
}

/* ---- Reloading the file ---- */

/* A file that is cut short before its rules is still valid, and would let everything pass. */
static bool is_complete(const struct config *config, const struct config *old, struct penstock_error *error)
{
	const struct yaml_node *list = ps_yaml_get(config->root, "rules");
	return !penstock_rules_count(old->rules) || (list && list->kind == YAML_LIST) ||
	       ps_yaml_fail(config->root, error,
	                    "the file has no `rules`, and may be cut short; to have none, write `rules: []`");
}

static bool reload(struct reloader *reloader, bool is_automatic, struct penstock_error *error)
{
	const struct config *old = reloader->config;
	struct config *config;
	return !read_config(reloader, &config, error) && ps_config_keeps(config->root, old->root, "redis", error) &&
	       ps_config_keeps(config->root, old->root, "state_file", error) &&
	       (!reloader->host->can_follow || reloader->host->can_follow(config, old, error)) &&
	       (!is_automatic || is_complete(config, old, error)) && start_config(reloader, config, old, error) &&
	       check_change(put_in_force(reloader, config), error);
}

bool ps_reloader_reload(struct reloader *reloader, const char *cause, bool is_automatic)
{
	const bool tells_host = reloader->host->reloading && !reloader->is_stopping;
	if (tells_host)
		reloader->host->reloading(false);
	const bool is_reloaded = reload(reloader, is_automatic, &reloader->reload_error);
	if (tells_host)
		reloader->host->reloading(true);
	if (!is_reloaded) {
		reloader->refused_reloads++;
		LOG_TO(reloader->logger, "error", "reload_refused", 1000, NULL, "%s: the rules stay as they were: %s",
		       cause, reloader->reload_error.message);
		return false;
	}
	const struct config *config = reloader->config;
	reloader->reloads++;
	ps_snapshotter_record_owner(&reloader->snapshotter, &config->state, config->version);
	*reloader->reload_error.message = '\0';
	LOG_EVENT_TO(reloader->logger, "reloaded", NULL, "%s: reloaded %s, version %s", cause, reloader->path,
	             config->version);
	return true;
}

/* ---- Starting and stopping ---- */

static void log_redis(void *logger, const char *message)
{
	LOG_WARNING_TO(logger, "%s", message);
}

static void log_breaker_change(void *logger, const char *rule, const struct penstock_breaker_change *change)
{
	const char *state = penstock_breaker_state_name(change->to);
	if (change->to == PENSTOCK_OPEN || change->to == PENSTOCK_FORCED_OPEN)
		LOG_TO(logger, "warning", "breaker_changed", 10, rule, "the breaker of %s is now %s: %s", rule, state,
		       change->reason);
	else
		LOG_TO(logger, "info", "breaker_changed", 10, rule, "the breaker of %s is now %s: %s", rule, state,
		       change->reason);
}

int ps_reloader_open(struct reloader *reloader, struct penstock_error *error)
{
	ps_generations_init(&reloader->generations);
	ps_overrides_init(&reloader->overrides);
	list_init(&reloader->configs);
	uv_timer_init(&reloader->generations.loop->uv, &reloader->sweeper);
	struct config *config;
	int code = read_config(reloader, &config, error);
	if (code)
		return code;
	reloader->config = config;
	const struct yaml_node *redis = ps_yaml_get(config->root, "redis");
	const struct penstock_redis_options options = { .log = log_redis, .context = reloader->logger };
	if (!redis || (code = ps_redis_open(redis, &options, &reloader->redis, error)))
		return code;
	code = penstock_redis_store_on_loop(reloader->redis, &reloader->generations.loop->uv,
	                                    &reloader->generations.store);
	return succeeds(error, code, "start", "a Redis client") ? 0 : -EIO;
}

/* Makes the first engine, with the saved state in it. Returns: as ps_snapshotter_load. */
static int load_engine(struct reloader *reloader, int64_t now_ms, struct penstock_engine **engine,
                       struct penstock_error *error)
{
	if (!succeeds(error, make_engine(reloader, reloader->config, now_ms, engine), "set up", "the rules"))
		return -EIO;
	penstock_engine_watch_breakers(*engine, log_breaker_change, reloader->logger);
	int code = -EIO;
	if (succeeds(error, ps_call_shared_attach(&reloader->calls, *engine), "set up", "the rules"))
		code = ps_snapshotter_load(&reloader->snapshotter, *engine, ps_call_shared_state(&reloader->calls),
		                           error);
	if (code)
		penstock_engine_free(*engine);
	return code;
}

static int restore_state(struct reloader *reloader, struct penstock_error *error)
{
	struct snapshotter *snapshotter = &reloader->snapshotter;
	struct config *config = reloader->config;
	int code = ps_snapshotter_open(snapshotter, &config->state, config->version, reloader->logger, error);
	if (code)
		return code;
	if (!ps_overrides_parse(&reloader->overrides, snapshotter->saved.metadata))
		return ps_snapshotter_refuse(snapshotter, "has an override that this version of Penstock cannot read",
		                             error);
	const int64_t now_ms = ps_reloader_now_ms(reloader);
	struct penstock_engine *engine;
	code = load_engine(reloader, now_ms, &engine, error);
	if (code == -ENOSPC && ps_overrides_exclude_unfit(&reloader->overrides))
		code = load_engine(reloader, now_ms, &engine, error);
	if (code)
		return code == -ENOSPC ? -EINVAL : code;
	if (!succeeds(error, switch_engine(reloader, config, engine, now_ms), "set up", "the rules"))
		return -EIO;
	ps_snapshotter_pause(snapshotter);
	ps_snapshotter_resume(snapshotter, engine, ps_overrides_format(&reloader->overrides));
	uv_timer_start(&reloader->sweeper, sweep, SWEEP_MS, 0);
	return ps_snapshotter_start(snapshotter, reloader->host->handles_sigbus, error) ? 0 : -EIO;
}

int ps_reloader_start(struct reloader *reloader, struct penstock_error *error)
{
	assert(reloader->config && !reloader->engine);
	return start_config(reloader, reloader->config, NULL, error) ? restore_state(reloader, error) : -EIO;
}

void ps_reloader_close(struct reloader *reloader)
{
	ps_generations_close(&reloader->generations);
	penstock_redis_store_free(reloader->generations.store);
	uv_close((uv_handle_t *)&reloader->sweeper, NULL);
}

bool ps_reloader_free(struct reloader *reloader, struct penstock_error *error)
{
	const bool is_saved = ps_snapshotter_close(&reloader->snapshotter, error);
	ps_generations_free(&reloader->generations);
	penstock_engine_free(reloader->engine);
	reloader->config = NULL;
	free_unused_configs(reloader);
	assert(list_is_empty(&reloader->configs));
	ps_overrides_free(&reloader->overrides);
	ps_call_shared_close(&reloader->calls);
	penstock_redis_close(reloader->redis);
	return is_saved;
}
