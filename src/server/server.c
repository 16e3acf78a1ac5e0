/* The main thread. It hosts the node (see node/node.h), starts the workers, serves the admin listener, takes the
 * signals, and stops everything in order. */
#include "server/server.h"

#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

#include "net/tcp.h"
#include "server/admin/admin.h"
#include "server/stderr_log.h"
#include "server/systemd.h"
#include "server/worker.h"
#include "util/error.h"

static const int handled_signals[] = { SIGTERM, SIGINT, SIGHUP };

enum server_phase {
	PHASE_SERVING,
	PHASE_UNREADY, /* still serving, until load balancers notice that /healthz fails */
	PHASE_DRAINING,
};

struct server {
	struct penstock_error *error;
	enum server_phase phase;
	struct loop loop;
	uv_signal_t signals[LENGTH_OF(handled_signals)];
	uv_timer_t phase_timer;
	struct node node;
	struct worker_pool pool;
	struct admin admin;
	bool has_admin;
};

static struct server_settings *settings_of(const struct server *server)
{
	return &server_config_of(server->node.config)->settings;
}

/* ---- Hosting the node ---- */

static int prepare(struct node *node, struct config *config, struct penstock_engine *engine)
{
	return worker_pool_prepare(&CONTAINER_OF(node, struct server, node)->pool, config, engine);
}

static void commit(struct node *node, bool commits)
{
	struct server *server = CONTAINER_OF(node, struct server, node);
	worker_pool_commit(&server->pool, commits);
	if (commits && server->has_admin)
		admin_switch(&server->admin, &settings_of(server)->admin, &node->generations.current->users);
}

static const struct node_host host = {
	.config_size = sizeof(struct server_config),
	.handles_sigbus = true,
	.read_config = server_config_read,
	.can_follow = server_config_can_follow,
	.start_config = server_config_start,
	.free_config = server_config_free,
	.prepare = prepare,
	.commit = commit,
	.reloading = systemd_notify_reload,
};

/* ---- Signals ---- */

static struct journal_file *mapped_journal;
static struct sigaction earlier_bus_action;

/* A full or broken disk fails a write to the mapped journal. Requests then go on without it. */
static void on_bus_error(int number, siginfo_t *cause, void *context)
{
	(void)context;
	const int saved_errno = errno;
	if (cause->si_code <= 0 || !ps_journal_file_detach(mapped_journal, cause->si_addr)) {
		sigaction(number, &earlier_bus_action, NULL);
		raise(number);
	}
	errno = saved_errno;
}

static void start_phase_timer(struct server *server, uv_timer_cb expired, int64_t duration_ns)
{
	uv_timer_start(&server->phase_timer, expired, (uint64_t)(duration_ns / PENSTOCK_MILLISECOND), 0);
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
	server->node.is_stopping = true;
	LOG_INFO("draining");
	worker_pool_drain(&server->pool);
	start_phase_timer(server, on_drain_overdue, settings_of(server)->gateway.drain_timeout_ns);
}

/* Each further signal cuts the present phase short. */
static void stop(struct server *server, int number)
{
	server->admin.is_ready = false;
	systemd_notify("STOPPING=1");
	if (server->phase == PHASE_DRAINING) {
		uv_stop(&server->loop.uv);
	} else if (server->phase == PHASE_SERVING && number == SIGTERM && server->admin.has_health_checks) {
		server->phase = PHASE_UNREADY;
		LOG_INFO("stopping: /healthz now fails");
		start_phase_timer(server, drain, settings_of(server)->admin.unready_ns);
	} else {
		drain(&server->phase_timer);
	}
}

/* Older configs too, since their requests are still being logged. */
static void reopen_access_logs(struct server *server)
{
	LIST_FOR_EACH (struct config, config, &server->node.configs, link) {
		struct access_log *log = server_config_of(config)->gateway.access_log;
		if (log && log->file)
			ps_log_file_reopen(log->file);
	}
}

static void on_signal(uv_signal_t *handle, int number)
{
	struct server *server = handle->data;
	if (number != SIGHUP) {
		stop(server, number);
		return;
	}
	reopen_access_logs(server);
	ps_node_reload(&server->node, "SIGHUP", false);
}

/* ---- Starting ---- */

static bool open_workers(struct server *server)
{
	const struct server_settings *settings = settings_of(server);
	const struct service_endpoint *endpoints = settings->service.endpoints;
	server->node.calls.issues_receipts = endpoints[ENDPOINT_API].name || endpoints[ENDPOINT_RESP].name;
	/* The main thread makes calls too. */
	int code = ps_call_shared_open(&server->node.calls, settings->service.memory_bytes, settings->worker_count + 1);
	if (!code)
		code = worker_pool_open(&server->pool, settings->worker_count, settings, server->node.redis,
		                        &server->node.calls);
	if (!code && server->has_admin)
		code = admin_open_calls(&server->admin);
	return succeeds(server->error, code, "start", "a worker");
}

/* Each worker gets a socket of its own on the one address, and the kernel shares out the connections. */
static bool open_listener(struct server *server, unsigned kind, struct listen_settings *settings)
{
	const bool is_for_workers = listener_types[kind].server_offset;
	const size_t count = is_for_workers ? server->pool.count : 1;
	int sockets[WORKERS_MAX], code = ps_tcp_listen(&settings->address, sockets, count);
	char text[ADDRESS_TEXT_SIZE];
	if (!succeeds(server->error, code, "listen on", ps_address_format(&settings->address, text)))
		return false;
	if (!is_for_workers)
		return succeeds(server->error, ps_net_server_listen(&server->admin.server.net, *sockets), "start",
		                "the admin listener");
	for (size_t i = 0; i < count; i++) {
		if (code)
			close(sockets[i]);
		else
			code = ps_net_server_listen(worker_server(&server->pool.workers[i], kind), sockets[i]);
	}
	return succeeds(server->error, code, "start", "a worker");
}

static void log_listener(const struct server_settings *settings, unsigned kind)
{
	const struct listen_settings *listener = settings->listeners[kind];
	char text[ADDRESS_TEXT_SIZE];
	if (listener)
		LOG_INFO("%s listening on %s%s", listener_types[kind].section,
		         ps_address_format(&listener->address, text), listener->tls ? " with TLS" : "");
}

static bool start_serving(struct server *server)
{
	const struct server_settings *settings = settings_of(server);
	for (unsigned kind = 0; kind < LISTENER_KINDS; kind++)
		if (settings->listeners[kind] && !open_listener(server, kind, settings->listeners[kind]))
			return false;
	if (!succeeds(server->error, worker_pool_start(&server->pool), "start", "a worker"))
		return false;
	char address[ADDRESS_TEXT_SIZE];
	ps_override_sync_announce(&server->node,
	                          ps_address_format(&settings->listeners[settings->main_listener]->address, address));
	if (*server->node.snapshotter.path)
		LOG_INFO("the state is kept in %s", server->node.snapshotter.path);
	log_listener(settings, LISTENER_ADMIN);
	for (unsigned kind = 0; kind < LISTENER_KINDS; kind++)
		if (kind != LISTENER_ADMIN)
			log_listener(settings, kind);
	systemd_notify("READY=1");
	return true;
}

static enum server_result serve(struct server *server, bool watches)
{
	int code = ps_node_open(&server->node, watches, server->error);
	if (code && !server->node.config)
		return code == -ENOMEM ? SERVER_FAILED : SERVER_MISCONFIGURED;
	if (code)
		return code == -EINVAL || code == -EACCES ? SERVER_MISCONFIGURED : SERVER_FAILED;
	server->has_admin = settings_of(server)->listeners[LISTENER_ADMIN];
	if (server->has_admin)
		admin_open(&server->admin, &server->node, &server->loop, &settings_of(server)->admin);
	if ((code = open_workers(server) ? ps_node_start(&server->node, server->error) : -EIO))
		return code == -EINVAL ? SERVER_MISCONFIGURED : SERVER_FAILED;
	if (!start_serving(server))
		return SERVER_FAILED;
	uv_run(&server->loop.uv, UV_RUN_DEFAULT);
	return SERVER_STOPPED;
}

/* Returns: 0 or a libuv error. */
static int open_loop(struct server *server)
{
	int code = ps_loop_init(&server->loop);
	if (!code)
		code = uv_async_init(&server->loop.uv, &server->pool.all_stopped, on_all_stopped);
	if (code)
		return code;
	uv_timer_init(&server->loop.uv, &server->phase_timer);
	for (size_t i = 0; i < LENGTH_OF(handled_signals); i++) {
		uv_signal_init(&server->loop.uv, &server->signals[i]);
		server->signals[i].data = server;
		uv_signal_start(&server->signals[i], on_signal, handled_signals[i]);
	}
	mapped_journal = &server->node.snapshotter.journal;
	sigaction(SIGBUS, &(struct sigaction){ .sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO },
	          &earlier_bus_action);
	return 0;
}

/* Returns: false, with the error set, if the state could not be saved. */
static bool close_all(struct server *server)
{
	worker_pool_close(&server->pool);
	if (server->has_admin)
		admin_close(&server->admin);
	ps_node_close(&server->node);
	for (size_t i = 0; i < LENGTH_OF(handled_signals); i++) {
		uv_close((uv_handle_t *)&server->signals[i], NULL);
		signal(handled_signals[i], SIG_IGN); /* a late one must not spoil the exit status */
	}
	uv_close((uv_handle_t *)&server->phase_timer, NULL);
	uv_close((uv_handle_t *)&server->pool.all_stopped, NULL);
	ps_loop_close(&server->loop);
	const bool is_saved = ps_node_free(&server->node, server->error);
	sigaction(SIGBUS, &earlier_bus_action, NULL);
	mapped_journal = NULL;
	return is_saved;
}

/* The usual soft limit of 1024 descriptors would allow only 500 proxied requests. A log that cannot be written is no
 * reason to stop serving. */
static void prepare_process(void)
{
	struct rlimit limit;
	if (!getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	stderr_log_install();
}

enum server_result server_run(const char *path, bool watches, struct penstock_error *error)
{
	struct server server = {
		.error = error,
		.pool = WORKER_POOL_INITIALIZER,
		.node = { .path = path, .host = &host, .logger = &ps_process_logger, .generations.loop = &server.loop },
	};
	prepare_process();
	if (!succeeds(error, open_loop(&server), "start", "the main loop"))
		return SERVER_FAILED;
	const enum server_result result = serve(&server, watches);
	return close_all(&server) ? result : SERVER_FAILED;
}
