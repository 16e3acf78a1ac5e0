/* The main thread: it starts the workers, serves the admin listener, takes the signals and stops everything in order.
 */
#include "server/server.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "net/tcp.h"
#include "node/file_watcher.h"
#include "server/admin/admin.h"
#include "server/systemd.h"
#include "util/error.h"
#include "util/log.h"

static const int handled_signals[] = { SIGTERM, SIGINT, SIGHUP };
#define SIGNAL_COUNT (sizeof(handled_signals) / sizeof(*handled_signals))

enum server_phase {
	PHASE_SERVING,
	PHASE_UNREADY, /* still serving, while balancers notice */
	PHASE_DRAINING,
};

struct server {
	const struct server_options *options;
	struct penstock_error *error;
	enum server_phase phase;
	struct loop loop;
	uv_signal_t signals[SIGNAL_COUNT];
	uv_timer_t phase_timer;
	struct admin admin;
	bool has_admin;
	struct worker_pool pool;
	struct reloader reloader;
	struct override_sync sync;
	struct file_watcher watch;
};

static struct server_settings *settings_of(const struct server *server)
{
	return &server->reloader.config->settings;
}

static uint64_t milliseconds(int64_t duration_ns)
{
	return (uint64_t)(duration_ns / PENSTOCK_MILLISECOND);
}

static void on_all_stopped(uv_async_t *async)
{
	uv_stop(async->loop);
}

static void on_drain_overdue(uv_timer_t *timer)
{
	LOG_WARNING("timeouts.drain has passed: closing the connections that are left");
	uv_stop(timer->loop);
}

static void drain(uv_timer_t *timer)
{
	struct server *server = CONTAINER_OF(timer, struct server, phase_timer);
	server->phase = PHASE_DRAINING;
	server->reloader.is_final = true;
	LOG_INFO("draining");
	for (size_t i = 0; i < server->pool.count; i++)
		worker_give_order(&server->pool.workers[i], ORDER_DRAIN);
	uv_timer_start(timer, on_drain_overdue, milliseconds(settings_of(server)->gateway.drain_timeout_ns), 0);
}

/* Each further signal cuts the present phase short. */
static void stop(struct server *server, int number)
{
	server->admin.is_ready = false;
	notify_stopping();
	if (server->phase == PHASE_DRAINING) {
		uv_stop(&server->loop.uv);
	} else if (server->phase == PHASE_SERVING && number == SIGTERM && server->admin.is_watched) {
		server->phase = PHASE_UNREADY;
		LOG_INFO("stopping: /healthz now fails");
		uv_timer_start(&server->phase_timer, drain, milliseconds(settings_of(server)->admin.unready_ns), 0);
	} else {
		drain(&server->phase_timer);
	}
}

static void on_signal(uv_signal_t *handle, int number)
{
	struct server *server = handle->data;
	if (number != SIGHUP) {
		stop(server, number);
		return;
	}
	reloader_reopen_logs(&server->reloader);
	reloader_reload(&server->reloader, "SIGHUP", false);
}

static void on_file_changed(struct file_watcher *watch)
{
	reloader_reload(&CONTAINER_OF(watch, struct server, watch)->reloader, "the file changed", true);
}

static void on_rules_changed(struct reloader *reloader)
{
	struct server *server = CONTAINER_OF(reloader, struct server, reloader);
	if (server->has_admin)
		admin_follow_reloader(&server->admin);
}

static bool open_sockets(struct server *server, struct listen_settings *settings, int *sockets, size_t count)
{
	char text[ADDRESS_TEXT_SIZE];
	return succeeds(server->error, ps_tcp_listen(&settings->address, sockets, count), "listen on",
	                ps_address_format(&settings->address, text));
}

static bool start_admin(struct server *server)
{
	int socket;
	return open_sockets(server, &settings_of(server)->admin.endpoint.listen, &socket, 1) &&
	       succeeds(server->error, http_server_listen(&server->admin.server, socket), "start",
	                "the admin listener");
}

static bool open_workers(struct server *server)
{
	struct worker_pool *pool = &server->pool;
	const struct server_settings *settings = settings_of(server);
	pool->workers = calloc(settings->worker_count, sizeof(*pool->workers));
	int code = pool->workers ? 0 : UV_ENOMEM;
	if (!code && settings->service.has_endpoints)
		code = ps_call_shared_open(&pool->shared, settings->service.memory_bytes, settings->worker_count);
	while (pool->count < settings->worker_count && !code)
		code = worker_open(&pool->workers[pool->count++], pool, settings);
	return succeeds(server->error, code, "start", "a worker");
}

static bool share_out_sockets(struct server *server, enum endpoint_kind listener, struct listen_settings *settings)
{
	int sockets[WORKERS_MAX], code = 0;
	if (!open_sockets(server, settings, sockets, server->pool.count))
		return false;
	for (size_t i = 0; i < server->pool.count; i++) {
		if (code)
			close(sockets[i]);
		else
			code = worker_listen(&server->pool.workers[i], listener, sockets[i]);
	}
	return succeeds(server->error, code, "start", "a worker");
}

static bool start_workers(struct server *server)
{
	struct server_settings *settings = settings_of(server);
	struct service_endpoint *endpoints = settings->service.endpoints;
	if (settings->has_gateway && !share_out_sockets(server, LISTENER_GATEWAY, &settings->gateway.listen))
		return false;
	for (enum endpoint_kind kind = 0; kind < ENDPOINT_KINDS; kind++)
		if (endpoints[kind].name && !share_out_sockets(server, kind, &endpoints[kind].listen))
			return false;
	int code = 0;
	atomic_store(&server->pool.running, server->pool.count);
	for (size_t i = 0; i < server->pool.count && !code; i++)
		code = worker_start(&server->pool.workers[i]);
	return succeeds(server->error, code, "start", "a worker");
}

static void log_redis(void *context, const char *message)
{
	(void)context;
	LOG_WARNING("%s", message);
}

static void announce(const char *name, const struct listen_settings *settings)
{
	char text[ADDRESS_TEXT_SIZE];
	LOG_INFO("%s listening on %s%s", name, ps_address_format(&settings->address, text),
	         settings->tls ? " with TLS" : "");
}

static const union address *first_address(const struct server_settings *settings)
{
	const struct service_endpoint *endpoint = settings->service.endpoints;
	while (!settings->has_gateway && !endpoint->name)
		endpoint++;
	return settings->has_gateway ? &settings->gateway.listen.address : &endpoint->listen.address;
}

static enum server_result serve(struct server *server)
{
	const struct penstock_rules *rules = server->reloader.config->rules;
	const struct penstock_redis_options redis_options = { .log = log_redis };
	int code = ps_yaml_get(ps_rules_root(rules), "redis")
	                   ? penstock_redis_open(rules, &redis_options, &server->pool.redis, server->error)
	                   : 0;
	if (code)
		return code == -EINVAL || code == -EACCES ? SERVER_MISCONFIGURED : SERVER_FAILED;
	if ((code = open_workers(server) ? reloader_begin(&server->reloader, server->error) : -EIO))
		return code == -EINVAL ? SERVER_MISCONFIGURED : SERVER_FAILED;
	override_sync_start(&server->sync, &server->reloader);
	if ((server->has_admin && !start_admin(server)) || !start_workers(server))
		return SERVER_FAILED;
	const struct server_settings *settings = settings_of(server);
	override_sync_announce(&server->sync, first_address(settings));
	if (server->reloader.snapshotter.path)
		LOG_INFO("the state is kept in %s", server->reloader.snapshotter.path);
	if (server->has_admin)
		announce("admin", &settings->admin.endpoint.listen);
	for (const struct service_endpoint *endpoint = settings->service.endpoints;
	     endpoint < settings->service.endpoints + ENDPOINT_KINDS; endpoint++)
		if (endpoint->name)
			announce(endpoint->name, &endpoint->listen);
	if (settings->has_gateway)
		announce("gateway", &settings->gateway.listen);
	notify_ready();
	uv_run(&server->loop.uv, UV_RUN_DEFAULT);
	return SERVER_STOPPED;
}

/* Returns: 0 or a libuv error. */
static int open_loop(struct server *server, struct config *config)
{
	int code = ps_loop_init(&server->loop);
	if (!code)
		code = uv_async_init(&server->loop.uv, &server->pool.all_stopped, on_all_stopped);
	if (code)
		return code;
	uv_timer_init(&server->loop.uv, &server->phase_timer);
	for (size_t i = 0; i < SIGNAL_COUNT; i++) {
		uv_signal_init(&server->loop.uv, &server->signals[i]);
		server->signals[i].data = server;
		uv_signal_start(&server->signals[i], on_signal, handled_signals[i]);
	}
	reloader_init(&server->reloader, &server->loop, config);
	if (server->options->watch)
		ps_file_watcher_start(&server->watch, &server->loop);
	server->has_admin = config->settings.has_admin;
	if (server->has_admin)
		admin_open(&server->admin, &server->reloader, &server->sync);
	return 0;
}

/* Returns: false, with the error set, if the state could not be saved. */
static bool close_all(struct server *server)
{
	for (size_t i = 0; i < server->pool.count; i++)
		worker_close(&server->pool.workers[i]);
	free(server->pool.workers);
	if (server->has_admin)
		admin_close(&server->admin);
	override_sync_close(&server->sync);
	reloader_close(&server->reloader);
	if (server->options->watch)
		ps_file_watcher_stop(&server->watch);
	for (size_t i = 0; i < SIGNAL_COUNT; i++) {
		uv_close((uv_handle_t *)&server->signals[i], NULL);
		signal(handled_signals[i], SIG_IGN); /* a late one must not spoil the exit status */
	}
	uv_close((uv_handle_t *)&server->phase_timer, NULL);
	uv_close((uv_handle_t *)&server->pool.all_stopped, NULL);
	ps_loop_close(&server->loop);
	override_sync_free(&server->sync);
	const bool is_saved = reloader_free(&server->reloader, server->error);
	ps_call_shared_close(&server->pool.shared);
	penstock_redis_close(server->pool.redis);
	return is_saved;
}

/* The usual soft limit of 1024 descriptors is 500 proxied requests. A log that fails is no reason to stop serving. */
static void prepare_process(void)
{
	struct rlimit limit;
	if (!getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
}

enum server_result server_run(const struct server_options *options, struct penstock_error *error)
{
	struct server server = {
		.options = options,
		.error = error,
		.pool = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER },
		.reloader = { .path = options->path, .pool = &server.pool, .changed = on_rules_changed },
	};
	prepare_process();
	ps_file_watcher_init(&server.watch, options->path, on_file_changed);
	struct config *config;
	const int code = config_read(options->path, &config, error);
	if (code)
		return code == -ENOMEM ? SERVER_FAILED : SERVER_MISCONFIGURED;
	if (!succeeds(error, open_loop(&server, config), "start", "the main loop")) {
		config_free(config);
		return SERVER_FAILED;
	}
	const enum server_result result = serve(&server);
	return close_all(&server) ? result : SERVER_FAILED;
}
