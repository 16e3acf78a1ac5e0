#include "redis/client/connection.h"

#include <stdio.h>
#include <stdlib.h>

#include "net/resolver.h"
#include "net/tcp.h"
#include "net/tls.h"
#include "redis/format/fence.h"
#include "redis/format/module_command.h"

#define REPLY_ITEMS_MAX 65536 /* CLUSTER SLOTS has 16384 at most */

#if HIREDIS_MAJOR
typedef size_t item_count;
#else
typedef int item_count;
#endif

struct redis_connection {
	struct connection_options options;
	struct endpoint endpoint;
	struct resolver *resolver;
	union address addresses[RESOLVER_MAX_ADDRESSES];
	size_t address_count, addresses_tried;
	uv_timer_t starter; /* runs a step on the loop's next turn; closing it frees the connection */
	struct transport *transport;
	redisReader *reader;
	redisReplyObjectFunctions factory, *hiredis_factory;
	struct buffer output;
	struct link expected;    /* commands that await their replies, in order */
	struct link unconfirmed; /* answered, but their writes must still reach a replica */
	struct link confirming;  /* the same, and covered by the WAIT that is in flight */
	struct pending_reply login, hello, database, identity, inspection, modules, module_probe, after_probe, wait;
	enum redis_mode mode;
	char run_id[FENCE_SERVER_MAX + 1];
	bool is_to_replica, has_module, warned_of_module;
	bool connected, ready, inspecting, broken, closed;
};

static struct pending_reply *next_pending(struct link *list)
{
	return LIST_POP(struct pending_reply, list, link);
}

static void answer_all_lost(struct redis_connection *connection)
{
	struct pending_reply *pending;
	while ((pending = next_pending(&connection->confirming)) ||
	       (pending = next_pending(&connection->unconfirmed)) || (pending = next_pending(&connection->expected))) {
		freeReplyObject(pending->held);
		pending->held = NULL;
		if (pending->answered)
			pending->answered(pending, NULL);
	}
}

__attribute__((format(printf, 3, 4))) static void report(struct redis_connection *connection,
                                                         enum redis_severity severity, const char *format, ...)
{
	if (connection->broken)
		return;
	connection->broken = severity != REDIS_NOTICE;
	char reason[512];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(reason, sizeof reason, format, arguments); /* NOLINT(clang-analyzer-valist.Uninitialized) */
	va_end(arguments);
	if (connection->options.events)
		connection->options.events->problem(connection->options.owner, severity, reason);
	else if (connection->broken)
		answer_all_lost(connection);
}

/* ---- The module ---- */

static void warn_module_unused(struct redis_connection *connection, const char *why)
{
	if (!connection->warned_of_module)
		report(connection, REDIS_NOTICE, "has a Penstock module that is not used, so the script decides: %s",
		       why);
	connection->warned_of_module = true;
}

/* A server that is full or read-only says so only after it has found the command and the user's right to it, so those
 * errors show that the module can be used. */
static void on_module_probe(struct pending_reply *pending, const redisReply *reply)
{
	struct redis_connection *connection = CONTAINER_OF(pending, struct redis_connection, module_probe);
	connection->has_module = reply && ps_reply_error(reply) != REDIS_ERROR_FAULT;
	if (reply && !connection->has_module)
		warn_module_unused(connection, reply->str);
}

/* Sends a call with no keys and no steps. HELLO follows it, because the module refuses to be unloaded while its command
 * is the last that any connection has sent. */
static void probe_module(struct redis_connection *connection)
{
	struct buffer *command = ps_connection_command(connection, &connection->module_probe, on_module_probe);
	ps_resp_array(command, 3);
	ps_resp_text(command, MODULE_COMMAND);
	ps_resp_number(command, MODULE_VERSION);
	ps_resp_string(command, "", 1);
	ps_connection_send(connection, &connection->after_probe, NULL, WORDS("HELLO", "2"));
	ps_connection_flush(connection);
}

/* HELLO lists the modules to any user, so a server without ours is never sent a command that it does not know. */
static void look_for_module(struct redis_connection *connection, const redisReply *hello)
{
	const redisReply *modules = ps_reply_field(hello, "modules", REDIS_REPLY_ARRAY), *version = NULL;
	for (size_t i = 0; modules && i < modules->elements; i++)
		if (ps_reply_field_is(modules->element[i], "name", MODULE_NAME))
			version = ps_reply_field(modules->element[i], "ver", REDIS_REPLY_INTEGER);
	if (!version) {
		connection->has_module = connection->warned_of_module = false;
	} else if (version->integer != MODULE_VERSION) {
		char why[96];
		snprintf(why, sizeof why, "its version is %lld, and this node needs %d", version->integer,
		         MODULE_VERSION);
		connection->has_module = false;
		warn_module_unused(connection, why);
	} else if (!connection->has_module) {
		probe_module(connection);
	}
}

static void on_modules(struct pending_reply *pending, const redisReply *reply)
{
	if (reply && !ps_reply_error(reply))
		look_for_module(CONTAINER_OF(pending, struct redis_connection, modules), reply);
}

bool ps_connection_has_module(const struct redis_connection *connection)
{
	return connection->has_module;
}

void ps_connection_forget_module(struct redis_connection *connection)
{
	connection->has_module = false;
}

/* ---- The handshake ---- */

static bool accepted(struct redis_connection *connection, const redisReply *reply, const char *what)
{
	const enum redis_error error = reply ? ps_reply_error(reply) : REDIS_ERROR_NONE;
	if (error)
		report(connection, error == REDIS_ERROR_FAULT ? REDIS_FAULT : REDIS_OUTAGE, "refused %s: %s", what,
		       reply->str);
	return reply && !error;
}

static void on_login(struct pending_reply *pending, const redisReply *reply)
{
	struct redis_connection *connection = CONTAINER_OF(pending, struct redis_connection, login);
	/* That error quotes the command's arguments, so it must not be logged. */
	if (reply && reply->type == REDIS_REPLY_ERROR && strstr(reply->str, "unknown command"))
		report(connection, REDIS_FAULT, "does not know AUTH");
	else
		accepted(connection, reply, "the credentials");
}

static void on_database(struct pending_reply *pending, const redisReply *reply)
{
	accepted(CONTAINER_OF(pending, struct redis_connection, database), reply, "the database number");
}

static void on_hello(struct pending_reply *pending, const redisReply *reply)
{
	struct redis_connection *connection = CONTAINER_OF(pending, struct redis_connection, hello);
	if (reply && reply->type == REDIS_REPLY_ERROR && strncmp(reply->str, "NOAUTH", 6) == 0)
		report(connection, REDIS_FAULT, "needs a password, and none is set (NOAUTH)");
	else if (accepted(connection, reply, "HELLO, which Redis 6.2 and later know")) {
		connection->mode = ps_reply_field_is(reply, "mode", "cluster")    ? REDIS_CLUSTER
		                   : ps_reply_field_is(reply, "mode", "sentinel") ? REDIS_SENTINEL
		                                                                  : REDIS_STANDALONE;
		connection->is_to_replica =
		        connection->mode == REDIS_STANDALONE && ps_reply_field_is(reply, "role", "replica");
		if (connection->is_to_replica)
			report(connection, REDIS_OUTAGE, "is a replica");
		else if (connection->options.purpose == CONNECTION_PRIMARY)
			look_for_module(connection, reply);
	}
}

bool ps_connection_is_to_replica(const struct redis_connection *connection)
{
	return connection->is_to_replica;
}

/* A server that is busy would tell later, so it must not be taken for one that never does. */
static void on_identity(struct pending_reply *pending, const redisReply *reply)
{
	static const char field[] = "run_id:";
	struct redis_connection *connection = CONTAINER_OF(pending, struct redis_connection, identity);
	const char *found = reply && reply->type == REDIS_REPLY_STRING ? strstr(reply->str, field) : NULL;
	const char *run_id = found ? found + sizeof field - 1 : "";
	snprintf(connection->run_id, sizeof connection->run_id, "%.*s", (int)strcspn(run_id, "\r\n"), run_id);
	if (reply && ps_reply_error(reply) == REDIS_ERROR_TRANSIENT)
		accepted(connection, reply, "INFO");
}

const char *ps_connection_run_id(const struct redis_connection *connection)
{
	return connection->run_id;
}

static void on_inspection(struct pending_reply *pending, const redisReply *reply)
{
	static const char field[] = "maxmemory_policy:";
	struct redis_connection *connection = CONTAINER_OF(pending, struct redis_connection, inspection);
	connection->inspecting = false;
	if (!reply || connection->options.settings->accept_eviction)
		return;
	const char *found = reply->type == REDIS_REPLY_STRING ? strstr(reply->str, field) : NULL;
	const char *policy = found ? found + sizeof field - 1 : NULL;
	if (policy && strncmp(policy, "noeviction", 10) != 0)
		report(connection, REDIS_FAULT,
		       "has maxmemory-policy %.*s, which silently forgets limits when memory is full; set it to "
		       "noeviction, or put `accept_eviction: true` in the redis section",
		       (int)strcspn(policy, "\r\n"), policy);
	else if (!policy && ps_reply_error(reply) != REDIS_ERROR_TRANSIENT)
		report(connection, REDIS_FAULT,
		       "does not show its eviction policy (INFO memory), and any but noeviction silently forgets "
		       "limits; grant the user +info, or put `accept_eviction: true` in the redis section");
}

void ps_connection_inspect(struct redis_connection *connection)
{
	if (connection->inspecting)
		return;
	connection->inspecting = true;
	if (connection->ready)
		ps_connection_send(connection, &connection->modules, on_modules, WORDS("HELLO", "2"));
	ps_connection_send(connection, &connection->inspection, on_inspection, WORDS("INFO", "memory"));
}

static void log_in(struct redis_connection *connection, const struct redis_credentials *credentials)
{
	if (*credentials->username)
		ps_connection_send(connection, &connection->login, on_login,
		                   WORDS("AUTH", credentials->username, credentials->password));
	else if (*credentials->password)
		ps_connection_send(connection, &connection->login, on_login, WORDS("AUTH", credentials->password));
}

static void on_opened(void *owner)
{
	struct redis_connection *connection = owner;
	const struct redis_settings *settings = connection->options.settings;
	const bool primary = connection->options.purpose == CONNECTION_PRIMARY;
	connection->connected = true;
	log_in(connection,
	       !primary && *settings->sentinel_name ? &settings->sentinel_credentials : &settings->credentials);
	ps_connection_send(connection, &connection->hello, on_hello, WORDS("HELLO", "2"));
	if (primary && settings->database) {
		struct buffer *command = ps_connection_command(connection, &connection->database, on_database);
		ps_resp_array(command, 2);
		ps_resp_text(command, "SELECT");
		ps_resp_number(command, settings->database);
	}
	if (primary) {
		ps_connection_inspect(connection);
		ps_connection_send(connection, &connection->identity, on_identity, WORDS("INFO", "server"));
	}
	ps_connection_flush(connection);
}

/* ---- Replies ---- */

static void on_wait(struct pending_reply *wait, const redisReply *reply)
{
	struct redis_connection *connection = CONTAINER_OF(wait, struct redis_connection, wait);
	if (reply && reply->type == REDIS_REPLY_ERROR)
		report(connection, REDIS_NOTICE, "refused WAIT: %s", reply->str);
	for (struct pending_reply *pending;
	     reply && !connection->broken && (pending = next_pending(&connection->confirming));) {
		redisReply *held = pending->held;
		pending->held = NULL;
		pending->confirmed = reply->type == REDIS_REPLY_INTEGER && reply->integer > 0;
		pending->answered(pending, held);
		freeReplyObject(held);
	}
}

/* WAIT blocks its connection for a round trip to the replica, so one serves all the commands answered before it. */
static void confirm(struct redis_connection *connection)
{
	list_splice(&connection->confirming, &connection->unconfirmed);
	struct buffer *command = ps_connection_command(connection, &connection->wait, on_wait);
	ps_resp_array(command, 3);
	ps_resp_text(command, "WAIT");
	ps_resp_number(command, 1);
	ps_resp_number(command, connection->options.settings->timeout_ms);
	ps_connection_flush(connection);
}

static void deliver(struct redis_connection *connection, redisReply *reply)
{
	struct pending_reply *pending = next_pending(&connection->expected);
	if (!pending) {
		report(connection, REDIS_OUTAGE, "spoke unasked: %s",
		       reply->type == REDIS_REPLY_ERROR ? reply->str : "data");
	} else if (pending->confirm && reply->type != REDIS_REPLY_ERROR) {
		pending->held = reply;
		list_append(&connection->unconfirmed, &pending->link);
		return;
	} else if (pending->answered) {
		pending->answered(pending, reply);
	}
	freeReplyObject(reply);
}

static void on_received(void *owner, const char *bytes, size_t length)
{
	struct redis_connection *connection = owner;
	redisReaderFeed(connection->reader, bytes, length);
	void *reply;
	while (!connection->broken && redisReaderGetReply(connection->reader, &reply) == REDIS_OK && reply)
		deliver(connection, reply);
	if (connection->reader->err)
		report(connection, connection->ready ? REDIS_OUTAGE : REDIS_FAULT,
		       "does not speak Redis's protocol: %s", connection->reader->errstr);
	if (connection->broken)
		return;
	if (!list_is_empty(&connection->unconfirmed) && list_is_empty(&connection->confirming))
		confirm(connection);
	if (!connection->ready && list_is_empty(&connection->expected) && connection->options.events) {
		connection->ready = true;
		connection->options.events->ready(connection->options.owner, connection->mode);
	}
}

/* ---- Connecting ---- */

static void connect_next(struct redis_connection *connection, const char *last_reason);

static void on_ended(void *owner, int error, const char *reason)
{
	struct redis_connection *connection = owner;
	if (error == UV_EPROTO && !connection->ready)
		report(connection, REDIS_FAULT, "failed the TLS handshake: %s", reason);
	else if (!connection->connected)
		connect_next(connection, reason);
	else if (connection->ready)
		report(connection, REDIS_OUTAGE, "closed the connection: %s", reason);
	else
		report(connection, REDIS_OUTAGE, "closed the connection before answering (%s); does it need %s?",
		       reason, connection->options.settings->tls ? "a client certificate" : "rediss://");
}

static const struct transport_events transport_events = {
	.opened = on_opened,
	.received = on_received,
	.ended = on_ended,
};

static int connect_to(struct redis_connection *connection, const union address *address)
{
	const struct redis_settings *settings = connection->options.settings;
	const char *name = *settings->server_name ? settings->server_name : connection->endpoint.host;
	int error = ps_tcp_connect(connection->options.loop, address, &connection->transport);
	if (!error && settings->tls)
		error = ps_tls_connect(connection->options.loop, settings->tls, name, &connection->transport);
	if (error)
		connection->transport = NULL;
	else
		transport_own(connection->transport, &transport_events, connection);
	return error;
}

static void connect_next(struct redis_connection *connection, const char *last_reason)
{
	char reason[256];
	snprintf(reason, sizeof reason, "%s", last_reason);
	if (connection->transport)
		transport_close(connection->transport);
	connection->transport = NULL;
	while (connection->addresses_tried < connection->address_count) {
		const size_t index =
		        (connection->options.attempt + connection->addresses_tried++) % connection->address_count;
		const int error = connect_to(connection, &connection->addresses[index]);
		if (!error)
			return;
		uv_strerror_r(error, reason, sizeof reason);
	}
	report(connection, REDIS_OUTAGE, "cannot be reached: %s", reason);
}

static void on_resolved(void *owner, const union address *addresses, size_t count, const char *problem)
{
	struct redis_connection *connection = owner;
	struct resolver *resolver = connection->resolver;
	connection->resolver = NULL;
	connection->address_count = count;
	for (size_t i = 0; i < count; i++)
		connection->addresses[i] = addresses[i];
	connect_next(connection, problem ? problem : "its name has no address");
	ps_resolver_stop(resolver);
}

static void on_start(uv_timer_t *starter)
{
	struct redis_connection *connection = starter->data;
	if (connection->endpoint.port) {
		connection->resolver =
		        ps_resolver_start(connection->options.loop, &connection->endpoint, on_resolved, connection);
		if (!connection->resolver)
			report(connection, REDIS_OUTAGE, "cannot be reached: out of memory");
		return;
	}
	connection->address_count = ps_address_from_path(connection->addresses, connection->endpoint.host);
	connect_next(connection, "its path is too long");
}

/* hiredis allocates, and later walks, as many items as an array claims to have. */
static void *make_array(const redisReadTask *task, item_count count)
{
	const struct redis_connection *connection = task->privdata;
	return count <= REPLY_ITEMS_MAX ? connection->hiredis_factory->createArray(task, count) : NULL;
}

static void limit_arrays(struct redis_connection *connection)
{
	connection->hiredis_factory = connection->reader->fn;
	connection->factory = *connection->hiredis_factory;
	connection->factory.createArray = make_array;
	connection->reader->fn = &connection->factory;
	connection->reader->privdata = connection;
}

struct redis_connection *ps_connection_open(const struct connection_options *options)
{
	struct redis_connection *connection = calloc(1, sizeof *connection);
	if (!connection || !(connection->reader = redisReaderCreate())) {
		free(connection);
		return NULL;
	}
	limit_arrays(connection);
	list_init(&connection->expected);
	list_init(&connection->unconfirmed);
	list_init(&connection->confirming);
	connection->options = *options;
	connection->endpoint = *options->endpoint;
	uv_timer_init(options->loop, &connection->starter);
	connection->starter.data = connection;
	uv_timer_start(&connection->starter, on_start, 0, 0);
	return connection;
}

static void on_closed(uv_handle_t *starter)
{
	struct redis_connection *connection = starter->data;
	redisReaderFree(connection->reader);
	ps_buffer_free(&connection->output);
	free(connection);
}

void ps_connection_close(struct redis_connection *connection)
{
	if (!connection || connection->closed)
		return;
	connection->closed = connection->broken = true;
	ps_resolver_stop(connection->resolver);
	if (connection->transport)
		transport_close(connection->transport);
	uv_close((uv_handle_t *)&connection->starter, on_closed);
	answer_all_lost(connection);
}

void ps_connection_mute(struct redis_connection *connection)
{
	ps_connection_flush(connection);
	connection->options.events = NULL;
}

struct buffer *ps_connection_command(struct redis_connection *connection, struct pending_reply *pending,
                                     reply_callback *answered)
{
	assert(!link_is_listed(&pending->link));
	pending->answered = answered;
	pending->confirmed = false;
	pending->held = NULL;
	list_append(&connection->expected, &pending->link);
	return &connection->output;
}

void ps_connection_send(struct redis_connection *connection, struct pending_reply *pending, reply_callback *answered,
                        const char *const *words)
{
	struct buffer *command = ps_connection_command(connection, pending, answered);
	size_t count = 0;
	while (words[count])
		count++;
	ps_resp_array(command, count);
	while (*words)
		ps_resp_text(command, *words++);
}

static void on_out_of_memory(uv_timer_t *starter)
{
	report(starter->data, REDIS_OUTAGE, "was not sent a command: out of memory");
}

void ps_connection_flush(struct redis_connection *connection)
{
	if (connection->broken || (!connection->output.length && !connection->output.failed))
		return;
	if (connection->output.failed) {
		uv_timer_start(&connection->starter, on_out_of_memory, 0, 0);
		return;
	}
	transport_write(connection->transport, connection->output.bytes, connection->output.length);
	buffer_rewind(&connection->output);
}

bool ps_connection_busy(const struct redis_connection *connection)
{
	return !list_is_empty(&connection->expected) || !list_is_empty(&connection->unconfirmed) ||
	       !list_is_empty(&connection->confirming);
}
