#include "node/node.h"

#include "node/standing/rules.h"
#include "redis/store/open.h"
#include "util/error.h"

#define SWEEP_MS 250
#define BUSY_SWEEP_MS 10

/* Configs are freed only on the node's thread, since a host's config may have to wait for a thread of its own. */
static void free_unused_configs(struct node *node)
{
	LIST_FOR_EACH (struct config, config, &node->configs, link) {
		if (config == node->config || config->generations)
			continue;
		if (node->host->free_config)
			node->host->free_config(config);
		ps_config_free(config);
	}
}

static void sweep(uv_timer_t *timer)
{
	struct node *node = CONTAINER_OF(timer, struct node, sweeper);
	free_unused_configs(node);
	uv_timer_start(timer, sweep, penstock_engine_tidy(node->engine) ? BUSY_SWEEP_MS : SWEEP_MS, 0);
}

/* A config that is not put in force is freed by the next sweep. Returns: as ps_config_read. */
static int read_config(struct node *node, struct config **config, struct penstock_error *error)
{
	const struct node_host *host = node->host;
	const int code = ps_config_read(node->path, host->config_size, config, error);
	if (code)
		return code;
	list_append(&node->configs, &(*config)->link);
	return !host->read_config || host->read_config(*config, error) ? 0 : -EINVAL;
}

static bool start_config(struct node *node, struct config *config, const struct config *old,
                         struct penstock_error *error)
{
	if (config->decision_log_path && !node->decision_log &&
	    !ps_decision_log_open(config->decision_log_path, node->logger, &node->decision_log, error))
		return false;
	config->decision_log = node->decision_log;
	config->keys.redis = node->redis;
	return !node->host->start_config || node->host->start_config(config, old, error);
}

int64_t ps_node_now_ms(const struct node *node)
{
	struct penstock_store *store = node->generations.store;
	return (store ? ps_fleet_now_ns(store) : system_unix_ns()) / PENSTOCK_MILLISECOND;
}

/* ---- Changing the engine ---- */

/* Returns: 0 or -errno. */
static int make_engine(struct node *node, const struct config *config, int64_t now_ms, struct penstock_engine **engine)
{
	const struct penstock_engine_options options = { .shared = node->redis, .follows = node->engine };
	struct penstock_rules *rules = ps_overrides_derive(&node->overrides, &config->keys, config->rules, now_ms);
	if (rules)
		ps_standing_attach(&node->standing.set, &config->keys, rules);
	const int code = rules ? penstock_engine_new(rules, &options, engine) : -ENOMEM;
	if (!code && !node->engine)
		ps_state_enable(*engine);
	penstock_rules_free(rules);
	return code;
}

/* Steps 2 and 3 of struct node_host. It takes over the engine. Returns: 0 or -errno. */
static int switch_engine(struct node *node, struct config *config, struct penstock_engine *engine, int64_t now_ms)
{
	struct penstock_engine *old = node->engine;
	int code = node->host->prepare ? node->host->prepare(node, config, engine) : 0;
	if (!code)
		code = ps_generations_prepare(&node->generations, config, engine);
	if (!code)
		code = penstock_engine_take_over(engine);
	if (!code) {
		node->config = config;
		node->engine = engine;
	}
	ps_generations_switch(&node->generations, !code);
	node->host->commit(node, !code);
	penstock_engine_free(code ? engine : old);
	if (code)
		return code;
	ps_overrides_commit(&node->overrides, &config->keys, engine, now_ms, node->logger);
	ps_standing_note_attached(&node->standing.set, &config->keys, ps_engine_rules(engine), node->logger);
	return 0;
}

/* Gives the snapshotter what it is to save from now on.
 * Returns: false if memory ran out. It then keeps the earlier overrides, until the next attempt to apply them. */
static bool resume_saving(struct node *node)
{
	char *text = ps_overrides_format(&node->overrides);
	const bool has_text = text;
	node->overrides.has_changed |= !has_text;
	node->overrides_changed_ns = system_unix_ns();
	ps_snapshotter_resume(&node->snapshotter, node->engine, text);
	return has_text;
}

/* Returns: 0 or -errno. */
static int put_in_force(struct node *node, struct config *config)
{
	if (node->is_stopping)
		return -ESHUTDOWN;
	struct penstock_engine *engine;
	ps_snapshotter_pause(&node->snapshotter);
	const int64_t now_ms = ps_node_now_ms(node);
	int code = make_engine(node, config, now_ms, &engine);
	if (!code)
		code = switch_engine(node, config, engine, now_ms);
	resume_saving(node);
	if (code) /* so that each override's `problem` describes the rules in force again */
		penstock_rules_free(
		        ps_overrides_derive(&node->overrides, &node->config->keys, node->config->rules, now_ms));
	return code;
}

static bool check_change(int code, struct penstock_error *error)
{
	if (code == -ENOSPC)
		return fails(error, "the live keys need more room under these limits: raise `memory`");
	return succeeds(error, code, "change", "the rules");
}

/* Returns: whether it left out anything that may be why the live keys do not fit in `memory`. */
static bool exclude_unfit(struct node *node)
{
	const bool has_overrides = ps_overrides_exclude_unfit(&node->overrides);
	return ps_standing_exclude_unfit(&node->standing.set) || has_overrides;
}

void ps_node_apply_overrides(struct node *node)
{
	struct penstock_error error;
	int code = put_in_force(node, node->config);
	if (code == -ENOSPC && exclude_unfit(node))
		code = put_in_force(node, node->config);
	if (!node->is_stopping && !check_change(code, &error))
		LOG_ERROR_TO(node->logger, "cannot follow the overrides: %s", error.message);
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

/* The new file may have room for standing overrides that did not fit. */
static int put_file_in_force(struct node *node, struct config *config)
{
	ps_standing_readmit(&node->standing.set);
	const int code = put_in_force(node, config);
	return code == -ENOSPC && ps_standing_exclude_unfit(&node->standing.set) ? put_in_force(node, config) : code;
}

static bool reload(struct node *node, bool is_automatic, struct penstock_error *error)
{
	const struct config *old = node->config;
	struct config *config;
	return !read_config(node, &config, error) && ps_config_keeps(config->root, old->root, "redis", error) &&
	       ps_config_keeps(config->root, old->root, "state_file", error) &&
	       ps_config_keeps(config->root, old->root, "decision_log", error) &&
	       (!node->host->can_follow || node->host->can_follow(config, old, error)) &&
	       (!is_automatic || is_complete(config, old, error)) && start_config(node, config, old, error) &&
	       check_change(put_file_in_force(node, config), error);
}

bool ps_node_reload(struct node *node, const char *cause, bool is_automatic)
{
	const bool tells_host = node->host->reloading && !node->is_stopping;
	if (tells_host)
		node->host->reloading(false);
	if (node->decision_log && !is_automatic)
		ps_log_file_reopen(node->decision_log);
	const bool is_reloaded = reload(node, is_automatic, &node->reload_error);
	if (tells_host)
		node->host->reloading(true);
	if (!is_reloaded) {
		node->refused_reloads++;
		LOG_TO(node->logger, "error", "reload_refused", 1000, NULL, "%s: the rules stay as they were: %s",
		       cause, node->reload_error.message);
		return false;
	}
	const struct config *config = node->config;
	node->reloads++;
	ps_state_record_owner(node->snapshotter.lock_file, &config->state, config->version);
	*node->reload_error.message = '\0';
	ps_decision_log_action(node->decision_log,
	                       &(struct logged_action){ .name = "reload", .who = cause, .detail = config->version });
	LOG_EVENT_TO(node->logger, "reloaded", NULL, "%s: reloaded %s, version %s", cause, node->path, config->version);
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

static void on_file_changed(struct file_watcher *watcher)
{
	ps_node_reload(CONTAINER_OF(watcher, struct node, watcher), "the file changed", true);
}

int ps_node_open(struct node *node, bool watches, struct penstock_error *error)
{
	if (watches)
		ps_file_watcher_open(&node->watcher, node->generations.loop, node->path, on_file_changed);
	ps_generations_init(&node->generations);
	ps_overrides_init(&node->overrides);
	list_init(&node->configs);
	list_init(&node->adjustments);
	uv_timer_init(&node->generations.loop->uv, &node->sweeper);
	struct config *config;
	int code = read_config(node, &config, error);
	if (code)
		return code;
	node->config = config;
	const struct yaml_node *redis = ps_yaml_get(config->root, "redis");
	const struct penstock_redis_options options = { .log = log_redis, .context = node->logger };
	if (!redis || (code = ps_redis_open(redis, config->rules, &options, &node->redis, error)))
		return code;
	code = penstock_redis_store_on_loop(node->redis, &node->generations.loop->uv, &node->generations.store);
	return succeeds(error, code, "start", "a Redis client") ? 0 : -EIO;
}

/* Makes the first engine, with the saved state in it. Returns: as ps_snapshotter_load. */
static int load_engine(struct node *node, int64_t now_ms, struct penstock_engine **engine, struct penstock_error *error)
{
	if (!succeeds(error, make_engine(node, node->config, now_ms, engine), "set up", "the rules"))
		return -EIO;
	penstock_engine_watch_breakers(*engine, log_breaker_change, node->logger);
	int code = -EIO;
	if (succeeds(error, ps_call_shared_attach(&node->calls, *engine), "set up", "the rules")) {
		struct state_extension *calls = ps_call_shared_state(&node->calls);
		code = ps_snapshotter_load(&node->snapshotter, *engine,
		                           node->redis ? ps_redis_state(node->redis, calls) : calls, error);
	}
	if (!code && node->redis) {
		ps_redis_set_reporter(node->redis, ps_call_shared_reporter(&node->calls));
		ps_redis_resume(node->redis);
	}
	if (code)
		penstock_engine_free(*engine);
	return code;
}

static int restore_state(struct node *node, struct penstock_error *error)
{
	struct snapshotter *snapshotter = &node->snapshotter;
	struct config *config = node->config;
	int code = ps_snapshotter_open(snapshotter, &config->state, config->version, node->logger, error);
	if (code || (code = ps_standing_open(&node->standing, snapshotter->path, node->logger, error)))
		return code;
	if (!ps_overrides_parse(&node->overrides, snapshotter->saved.metadata))
		return errno == ENOMEM
		               ? fail_with_enomem(error)
		               : ps_snapshotter_refuse(snapshotter,
		                                       "has an override that this version of Penstock cannot read",
		                                       error);
	const int64_t now_ms = ps_node_now_ms(node);
	struct penstock_engine *engine;
	code = load_engine(node, now_ms, &engine, error);
	if (code == -ENOSPC && exclude_unfit(node))
		code = load_engine(node, now_ms, &engine, error);
	if (code)
		return code == -ENOSPC ? -EINVAL : code;
	if (!succeeds(error, switch_engine(node, config, engine, now_ms), "set up", "the rules"))
		return -EIO;
	ps_snapshotter_pause(snapshotter);
	if (!resume_saving(node))
		return fail_with_enomem(error);
	uv_timer_start(&node->sweeper, sweep, SWEEP_MS, 0);
	return ps_snapshotter_start(snapshotter, node->host->handles_sigbus, error) ? 0 : -EIO;
}

int ps_node_start(struct node *node, struct penstock_error *error)
{
	assert(node->config && !node->engine);
	const int code = start_config(node, node->config, NULL, error) ? restore_state(node, error) : -EIO;
	if (!code)
		ps_override_sync_start(node);
	return code;
}

void ps_node_close(struct node *node)
{
	ps_override_sync_close(node);
	ps_generations_close(&node->generations);
	penstock_redis_store_free(node->generations.store);
	handle_close(&node->sweeper);
	ps_file_watcher_close(&node->watcher);
}

bool ps_node_free(struct node *node, struct penstock_error *error)
{
	if (node->overrides.has_changed) { /* a change that is not in force may not have reached the snapshotter */
		ps_snapshotter_pause(&node->snapshotter);
		resume_saving(node);
	}
	const bool is_saved = ps_snapshotter_close(&node->snapshotter, error);
	ps_generations_free(&node->generations);
	ps_log_file_close(node->decision_log);
	penstock_engine_free(node->engine);
	node->config = NULL;
	free_unused_configs(node);
	assert(list_is_empty(&node->configs));
	ps_override_sync_free(node);
	ps_overrides_free(&node->overrides);
	ps_standing_free(&node->standing);
	penstock_redis_close(node->redis);
	ps_call_shared_close(&node->calls);
	return is_saved;
}
