/* The main thread: it starts the workers, serves the admin listener, takes the signals and stops everything in order.
 */
#include "server/server.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "net/tcp.h"
#include "server/admin/admin.h"
#include "server/base/failure.h"
#include "server/base/log.h"
#include "server/base/notify.h"
#include "server/base/watch.h"

static const int handled_signals[] = { SIGTERM, SIGINT, SIGHUP };
#define SIGNAL_COUNT (sizeof(handled_signals) / sizeof(*handled_signals))

enum phase {
	PHASE_SERVING,
	PHASE_UNREADY, /* still serving, while balancers notice */
	PHASE_DRAINING,
};

struct server {
	const struct server_options *options;
	struct penstock_error *error;
	enum phase phase;
	struct loop loop;
	uv_signal_t signals[SIGNAL_COUNT];
	uv_timer_t phase_timer;
	struct admin admin;
	bool has_admin;
	struct crew crew;
	struct regime regime;
	struct steward steward;
	struct watch watch;
};

static struct server_settings *settings_of(const struct server *server)
{
	return &server->regime.edition->settings;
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
	server->regime.is_final = true;
	LOG_INFO("draining");
	for (size_t i = 0; i < server->crew.count; i++)
		worker_give_order(&server->crew.workers[i], ORDER_DRAIN);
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
	regime_reopen_logs(&server->regime);
	regime_reload(&server->regime, "SIGHUP", false);
}

static void on_file_changed(struct watch *watch)
{
	regime_reload(&CONTAINER_OF(watch, struct server, watch)->regime, "the file changed", true);
}

static void on_rules_changed(struct regime *regime)
{
	struct server *server = CONTAINER_OF(regime, struct server, regime);
	if (server->has_admin)
		admin_follow_regime(&server->admin);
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
	return open_sockets(server, &settings_of(server)->admin.door.listen, &socket, 1) &&
	       succeeds(server->error, http_server_listen(&server->admin.server, socket), "start",
	                "the admin listener");
}

static bool open_workers(struct server *server)
{
	struct crew *crew = &server->crew;
	const struct server_settings *settings = settings_of(server);
	crew->workers = calloc(settings->worker_count, sizeof(*crew->workers));
	int code = crew->workers ? 0 : UV_ENOMEM;
	if (!code && settings->service.has_doors)
		code = office_open(&crew->office, &settings->service, settings->worker_count);
	while (crew->count < settings->worker_count && !code)
		code = worker_open(&crew->workers[crew->count++], crew, settings);
	return succeeds(server->error, code, "start", "a worker");
}

static bool share_out_sockets(struct server *server, enum door_kind listener, struct listen_settings *settings)
{
	int sockets[WORKERS_MAX], code = 0;
	if (!open_sockets(server, settings, sockets, server->crew.count))
		return false;
	for (size_t i = 0; i < server->crew.count; i++) {
		if (code)
			close(sockets[i]);
		else
			code = worker_listen(&server->crew.workers[i], listener, sockets[i]);
	}
	return succeeds(server->error, code, "start", "a worker");
}

static bool start_workers(struct server *server)
{
	struct server_settings *settings = settings_of(server);
	struct door *doors = settings->service.doors;
	if (settings->has_gateway && !share_out_sockets(server, LISTENER_GATEWAY, &settings->gateway.listen))
		return false;
	for (enum door_kind kind = 0; kind < DOOR_KINDS; kind++)
		if (doors[kind].name && !share_out_sockets(server, kind, &doors[kind].listen))
			return false;
	int code = 0;
	atomic_store(&server->crew.running, server->crew.count);
	for (size_t i = 0; i < server->crew.count && !code; i++)
		code = worker_start(&server->crew.workers[i]);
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
	const struct door *door = settings->service.doors;
	while (!settings->has_gateway && !door->name)
		door++;
	return settings->has_gateway ? &settings->gateway.listen.address : &door->listen.address;
}

static enum server_result serve(struct server *server)
{
	const struct penstock_rules *rules = server->regime.edition->rules;
	const struct penstock_redis_options redis_options = { .log = log_redis };
	int code = ps_node_get(ps_rules_root(rules), "redis")
	                   ? penstock_redis_open(rules, &redis_options, &server->crew.redis, server->error)
	                   : 0;
	if (code)
		return code == -EINVAL || code == -EACCES ? SERVER_MISCONFIGURED : SERVER_FAILED;
	if ((code = open_workers(server) ? regime_begin(&server->regime, server->error) : -EIO))
		return code == -EINVAL ? SERVER_MISCONFIGURED : SERVER_FAILED;
	steward_start(&server->steward, &server->regime);
	if ((server->has_admin && !start_admin(server)) || !start_workers(server))
		return SERVER_FAILED;
	const struct server_settings *settings = settings_of(server);
	steward_announce(&server->steward, first_address(settings));
	if (server->regime.keeper.path)
		LOG_INFO("the state is kept in %s", server->regime.keeper.path);
	if (server->has_admin)
		announce("admin", &settings->admin.door.listen);
	for (const struct door *door = settings->service.doors; door < settings->service.doors + DOOR_KINDS; door++)
		if (door->name)
			announce(door->name, &door->listen);
	if (settings->has_gateway)
		announce("gateway", &settings->gateway.listen);
	notify_ready();
	uv_run(&server->loop.uv, UV_RUN_DEFAULT);
	return SERVER_STOPPED;
}

/* Returns: 0 or a libuv error. */
static int open_loop(struct server *server, struct edition *edition)
{
	int code = loop_init(&server->loop);
	if (!code)
		code = uv_async_init(&server->loop.uv, &server->crew.all_stopped, on_all_stopped);
	if (code)
		return code;
	uv_timer_init(&server->loop.uv, &server->phase_timer);
	for (size_t i = 0; i < SIGNAL_COUNT; i++) {
		uv_signal_init(&server->loop.uv, &server->signals[i]);
		server->signals[i].data = server;
		uv_signal_start(&server->signals[i], on_signal, handled_signals[i]);
	}
	regime_init(&server->regime, &server->loop, edition);
	if (server->options->watch)
		watch_start(&server->watch, &server->loop);
	server->has_admin = edition->settings.has_admin;
	if (server->has_admin)
		admin_open(&server->admin, &server->regime, &server->steward);
	return 0;
}

/* Returns: false, with the error set, if the state could not be saved. */
static bool close_all(struct server *server)
{
	for (size_t i = 0; i < server->crew.count; i++)
		worker_close(&server->crew.workers[i]);
	free(server->crew.workers);
	if (server->has_admin)
		admin_close(&server->admin);
	steward_close(&server->steward);
	regime_close(&server->regime);
	if (server->options->watch)
		watch_stop(&server->watch);
	for (size_t i = 0; i < SIGNAL_COUNT; i++) {
		uv_close((uv_handle_t *)&server->signals[i], NULL);
		signal(handled_signals[i], SIG_IGN); /* a late one must not spoil the exit status */
	}
	uv_close((uv_handle_t *)&server->phase_timer, NULL);
	uv_close((uv_handle_t *)&server->crew.all_stopped, NULL);
	loop_close(&server->loop);
	steward_free(&server->steward);
	const bool is_saved = regime_free(&server->regime, server->error);
	office_close(&server->crew.office);
	penstock_redis_close(server->crew.redis);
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
		.crew = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER },
		.regime = { .path = options->path, .crew = &server.crew, .changed = on_rules_changed },
	};
	prepare_process();
	watch_init(&server.watch, options->path, on_file_changed);
	struct edition *edition;
	const int code = edition_read(options->path, &edition, error);
	if (code)
		return code == -ENOMEM ? SERVER_FAILED : SERVER_MISCONFIGURED;
	if (!succeeds(error, open_loop(&server, edition), "start", "the main loop")) {
		edition_free(edition);
		return SERVER_FAILED;
	}
	const enum server_result result = serve(&server);
	return close_all(&server) ? result : SERVER_FAILED;
}
