#include "redis/client/connection.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net/resolver.h"
#include "net/tcp.h"
#include "net/tls.h"
#include "redis/format/module_command.h"

#define REPLY_ITEMS_MAX 65536 /* CLUSTER SLOTS has 16384 at most */

#if HIREDIS_MAJOR
typedef size_t item_count;
#else
typedef int item_count;
#endif

struct redis_connection {
	struct link_options options;
	struct endpoint endpoint;
	struct resolver *resolver;
	union address addresses[RESOLVER_MAX_ADDRESSES];
	size_t address_count, addresses_tried;
	uv_timer_t starter;
	struct transport *transport;
	redisReader *reader;
	redisReplyObjectFunctions makers, *hiredis_makers;
	struct buffer output;
	struct chain_list expected;
	struct chain_list unconfirmed; /* answered; the first `confirming` of them are covered by a WAIT that is out */
	size_t confirming;
	struct expectation login, hello, database, inspection, modules, trial, after_trial, wait;
	enum redis_mode mode;
	bool is_to_replica, has_module, told_of_module;
	bool connected, ready, inspecting, broken, closed;
};

static void answer_all_lost(struct redis_connection *link)
{
	for (struct chain *item; (item = chain_shift(&link->unconfirmed)) || (item = chain_shift(&link->expected));) {
		struct expectation *expectation = CONTAINER_OF(item, struct expectation, chain);
		freeReplyObject(expectation->held);
		expectation->held = NULL;
		expectation->answered(expectation, NULL);
	}
}

__attribute__((format(printf, 3, 4))) static void report(struct redis_connection *link, enum redis_trouble trouble,
                                                         const char *format, ...)
{
	if (link->broken)
		return;
	link->broken = trouble != REDIS_NOTICE;
	char reason[512];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(reason, sizeof reason, format, arguments); /* NOLINT(clang-analyzer-valist.Uninitialized) */
	va_end(arguments);
	if (link->options.events)
		link->options.events->trouble(link->options.owner, trouble, reason);
	else if (link->broken)
		answer_all_lost(link);
}

static void say_hello(struct redis_connection *link, struct expectation *expectation)
{
	struct buffer *command = ps_link_command(link, expectation);
	ps_resp_array(command, 2);
	ps_resp_text(command, "HELLO");
	ps_resp_number(command, 2);
}

/* ---- The module ---- */

static void pass_over_module(struct redis_connection *link, const char *why)
{
	if (!link->told_of_module)
		report(link, REDIS_NOTICE, "has a Penstock module that is not used, so the script decides: %s", why);
	link->told_of_module = true;
}

/* A server that is full or read-only says so only after it has found the command and the user's right to it. */
static void on_trial(struct expectation *expectation, const redisReply *reply)
{
	struct redis_connection *link = CONTAINER_OF(expectation, struct redis_connection, trial);
	link->has_module = reply && ps_reply_error(reply) != REDIS_ERROR_FAULT;
	if (reply && !link->has_module)
		pass_over_module(link, reply->str);
}

/* A call with no keys and no steps. The module is not unloaded while its command is any connection's last. */
static void try_module(struct redis_connection *link)
{
	struct buffer *command = ps_link_command(link, &link->trial);
	ps_resp_array(command, 3);
	ps_resp_text(command, MODULE_COMMAND);
	ps_resp_number(command, MODULE_VERSION);
	ps_resp_string(command, "", 1);
	say_hello(link, &link->after_trial);
	ps_link_flush(link);
}

/* HELLO lists the modules to any user, so a server without ours is never sent a command that it does not know. */
static void look_for_module(struct redis_connection *link, const redisReply *hello)
{
	const redisReply *modules = ps_reply_field(hello, "modules", REDIS_REPLY_ARRAY), *version = NULL;
	for (size_t i = 0; modules && i < modules->elements; i++)
		if (ps_reply_field_is(modules->element[i], "name", MODULE_NAME))
			version = ps_reply_field(modules->element[i], "ver", REDIS_REPLY_INTEGER);
	if (!version) {
		link->has_module = link->told_of_module = false;
	} else if (version->integer != MODULE_VERSION) {
		char why[96];
		snprintf(why, sizeof why, "its version is %lld, and this node needs %d", version->integer,
		         MODULE_VERSION);
		link->has_module = false;
		pass_over_module(link, why);
	} else if (!link->has_module) {
		try_module(link);
	}
}

static void on_modules(struct expectation *expectation, const redisReply *reply)
{
	if (reply && !ps_reply_error(reply))
		look_for_module(CONTAINER_OF(expectation, struct redis_connection, modules), reply);
}

bool ps_link_has_module(const struct redis_connection *link)
{
	return link->has_module;
}

void ps_link_forget_module(struct redis_connection *link)
{
	link->has_module = false;
}

/* ---- The handshake ---- */

static bool accepted(struct redis_connection *link, const redisReply *reply, const char *what)
{
	const enum redis_error error = reply ? ps_reply_error(reply) : REDIS_ERROR_NONE;
	if (error)
		report(link, error == REDIS_ERROR_FAULT ? REDIS_FAULT : REDIS_OUTAGE, "refused %s: %s", what,
		       reply->str);
	return reply && !error;
}

static void on_login(struct expectation *expectation, const redisReply *reply)
{
	struct redis_connection *link = CONTAINER_OF(expectation, struct redis_connection, login);
	/* That error quotes the command's arguments. */
	if (reply && reply->type == REDIS_REPLY_ERROR && strstr(reply->str, "unknown command"))
		report(link, REDIS_FAULT, "does not know AUTH");
	else
		accepted(link, reply, "the credentials");
}

static void on_database(struct expectation *expectation, const redisReply *reply)
{
	accepted(CONTAINER_OF(expectation, struct redis_connection, database), reply, "the database number");
}

static void on_hello(struct expectation *expectation, const redisReply *reply)
{
	struct redis_connection *link = CONTAINER_OF(expectation, struct redis_connection, hello);
	if (reply && reply->type == REDIS_REPLY_ERROR && strncmp(reply->str, "NOAUTH", 6) == 0)
		report(link, REDIS_FAULT, "needs a password, and none is set (NOAUTH)");
	else if (accepted(link, reply, "HELLO, which Redis 6.2 and later know")) {
		link->mode = ps_reply_field_is(reply, "mode", "cluster")    ? REDIS_CLUSTER
		             : ps_reply_field_is(reply, "mode", "sentinel") ? REDIS_SENTINEL
		                                                            : REDIS_STANDALONE;
		link->is_to_replica = link->mode == REDIS_STANDALONE && ps_reply_field_is(reply, "role", "replica");
		if (link->is_to_replica)
			report(link, REDIS_OUTAGE, "is a replica");
		else if (link->options.purpose == LINK_PRIMARY)
			look_for_module(link, reply);
	}
}

bool ps_link_is_to_replica(const struct redis_connection *link)
{
	return link->is_to_replica;
}

static void on_inspection(struct expectation *expectation, const redisReply *reply)
{
	static const char field[] = "maxmemory_policy:";
	struct redis_connection *link = CONTAINER_OF(expectation, struct redis_connection, inspection);
	link->inspecting = false;
	if (!reply || link->options.settings->accept_eviction)
		return;
	const char *found = reply->type == REDIS_REPLY_STRING ? strstr(reply->str, field) : NULL;
	const char *policy = found ? found + sizeof field - 1 : NULL;
	if (policy && strncmp(policy, "noeviction", 10) != 0)
		report(link, REDIS_FAULT,
		       "has maxmemory-policy %.*s, which silently forgets limits when memory is full; set it to "
		       "noeviction, or put `accept_eviction: true` in the redis section",
		       (int)strcspn(policy, "\r\n"), policy);
	else if (!policy && ps_reply_error(reply) != REDIS_ERROR_PASSING)
		report(link, REDIS_FAULT,
		       "does not show its eviction policy (INFO memory), and any but noeviction silently forgets "
		       "limits; "
		       "grant the user +info, or put `accept_eviction: true` in the redis section");
}

void ps_link_inspect(struct redis_connection *link)
{
	if (link->inspecting)
		return;
	link->inspecting = true;
	if (link->ready)
		say_hello(link, &link->modules);
	struct buffer *command = ps_link_command(link, &link->inspection);
	ps_resp_array(command, 2);
	ps_resp_text(command, "INFO");
	ps_resp_text(command, "memory");
}

static void log_in(struct redis_connection *link, const struct redis_credentials *credentials)
{
	if (!*credentials->username && !*credentials->password)
		return;
	struct buffer *command = ps_link_command(link, &link->login);
	ps_resp_array(command, *credentials->username ? 3 : 2);
	ps_resp_text(command, "AUTH");
	if (*credentials->username)
		ps_resp_text(command, credentials->username);
	ps_resp_text(command, credentials->password);
}

static void on_opened(void *owner)
{
	struct redis_connection *link = owner;
	const struct redis_settings *settings = link->options.settings;
	const bool primary = link->options.purpose == LINK_PRIMARY;
	link->connected = true;
	log_in(link, !primary && *settings->sentinel_name ? &settings->sentinel_credentials : &settings->credentials);
	say_hello(link, &link->hello);
	if (primary && settings->database) {
		struct buffer *command = ps_link_command(link, &link->database);
		ps_resp_array(command, 2);
		ps_resp_text(command, "SELECT");
		ps_resp_number(command, settings->database);
	}
	if (primary)
		ps_link_inspect(link);
	ps_link_flush(link);
}

/* ---- Replies ---- */

static void on_wait(struct expectation *wait, const redisReply *reply)
{
	struct redis_connection *link = CONTAINER_OF(wait, struct redis_connection, wait);
	if (reply && reply->type == REDIS_REPLY_ERROR)
		report(link, REDIS_NOTICE, "refused WAIT: %s", reply->str);
	for (; reply && link->confirming && !link->broken; link->confirming--) {
		struct expectation *expectation =
		        CONTAINER_OF(chain_shift(&link->unconfirmed), struct expectation, chain);
		redisReply *held = expectation->held;
		expectation->held = NULL;
		expectation->confirmed = reply->type == REDIS_REPLY_INTEGER && reply->integer > 0;
		expectation->answered(expectation, held);
		freeReplyObject(held);
	}
}

/* WAIT blocks its connection for a round trip to the replica, so one serves all the commands answered before it. */
static void confirm(struct redis_connection *link)
{
	link->confirming = link->unconfirmed.count;
	struct buffer *command = ps_link_command(link, &link->wait);
	ps_resp_array(command, 3);
	ps_resp_text(command, "WAIT");
	ps_resp_number(command, 1);
	ps_resp_number(command, link->options.settings->timeout_ms);
	ps_link_flush(link);
}

static void deliver(struct redis_connection *link, redisReply *reply)
{
	struct chain *first = chain_shift(&link->expected);
	struct expectation *expectation = first ? CONTAINER_OF(first, struct expectation, chain) : NULL;
	if (!expectation) {
		report(link, REDIS_OUTAGE, "spoke unasked: %s", reply->type == REDIS_REPLY_ERROR ? reply->str : "data");
	} else if (expectation->confirm && reply->type != REDIS_REPLY_ERROR) {
		expectation->held = reply;
		chain_append(&link->unconfirmed, &expectation->chain);
		return;
	} else {
		expectation->answered(expectation, reply);
	}
	freeReplyObject(reply);
}

static void on_received(void *owner, const char *bytes, size_t length)
{
	struct redis_connection *link = owner;
	redisReaderFeed(link->reader, bytes, length);
	void *reply;
	while (!link->broken && redisReaderGetReply(link->reader, &reply) == REDIS_OK && reply)
		deliver(link, reply);
	if (link->reader->err)
		report(link, link->ready ? REDIS_OUTAGE : REDIS_FAULT, "does not speak Redis's protocol: %s",
		       link->reader->errstr);
	if (link->broken)
		return;
	if (link->unconfirmed.count && !link->confirming)
		confirm(link);
	if (!link->ready && !link->expected.count && link->options.events) {
		link->ready = true;
		link->options.events->ready(link->options.owner, link->mode);
	}
}

/* ---- Connecting ---- */

static void connect_next(struct redis_connection *link, const char *last_reason);

static void on_ended(void *owner, int error, const char *reason)
{
	struct redis_connection *link = owner;
	if (error == UV_EPROTO && !link->ready)
		report(link, REDIS_FAULT, "failed the TLS handshake: %s", reason);
	else if (!link->connected)
		connect_next(link, reason);
	else if (link->ready)
		report(link, REDIS_OUTAGE, "closed the connection: %s", reason);
	else
		report(link, REDIS_OUTAGE, "closed the connection before answering (%s); does it need %s?", reason,
		       link->options.settings->tls ? "a client certificate" : "rediss://");
}

static const struct transport_events transport_events = {
	.opened = on_opened,
	.received = on_received,
	.ended = on_ended,
};

static int connect_to(struct redis_connection *link, const union address *address)
{
	const struct redis_settings *settings = link->options.settings;
	const char *name = *settings->server_name ? settings->server_name : link->endpoint.host;
	int error = ps_tcp_connect(link->options.loop, address, &link->transport);
	if (!error && settings->tls)
		error = ps_tls_connect(link->options.loop, settings->tls, name, &link->transport);
	if (error)
		link->transport = NULL;
	else
		transport_own(link->transport, &transport_events, link);
	return error;
}

static void connect_next(struct redis_connection *link, const char *last_reason)
{
	char reason[256];
	snprintf(reason, sizeof reason, "%s", last_reason);
	if (link->transport)
		transport_close(link->transport);
	link->transport = NULL;
	while (link->addresses_tried < link->address_count) {
		const size_t index = (link->options.attempt + link->addresses_tried++) % link->address_count;
		const int error = connect_to(link, &link->addresses[index]);
		if (!error)
			return;
		uv_strerror_r(error, reason, sizeof reason);
	}
	report(link, REDIS_OUTAGE, "cannot be reached: %s", reason);
}

static void on_resolved(void *owner, const union address *addresses, size_t count, const char *problem)
{
	struct redis_connection *link = owner;
	struct resolver *resolver = link->resolver;
	link->resolver = NULL;
	link->address_count = count;
	for (size_t i = 0; i < count; i++)
		link->addresses[i] = addresses[i];
	connect_next(link, problem ? problem : "its name has no address");
	ps_resolver_stop(resolver);
}

static void on_start(uv_timer_t *starter)
{
	struct redis_connection *link = starter->data;
	if (link->endpoint.port) {
		link->resolver = ps_resolver_start(link->options.loop, &link->endpoint, on_resolved, link);
		if (!link->resolver)
			report(link, REDIS_OUTAGE, "cannot be reached: out of memory");
		return;
	}
	link->address_count = ps_address_from_path(link->addresses, link->endpoint.host);
	connect_next(link, "its path is too long");
}

/* hiredis allocates, and later walks, as many items as an array claims to have. */
static void *make_array(const redisReadTask *task, item_count count)
{
	const struct redis_connection *link = task->privdata;
	return count <= REPLY_ITEMS_MAX ? link->hiredis_makers->createArray(task, count) : NULL;
}

static void limit_arrays(struct redis_connection *link)
{
	link->hiredis_makers = link->reader->fn;
	link->makers = *link->hiredis_makers;
	link->makers.createArray = make_array;
	link->reader->fn = &link->makers;
	link->reader->privdata = link;
}

struct redis_connection *ps_link_open(const struct link_options *options)
{
	struct redis_connection *link = calloc(1, sizeof *link);
	if (!link || !(link->reader = redisReaderCreate())) {
		free(link);
		return NULL;
	}
	limit_arrays(link);
	link->options = *options;
	link->endpoint = *options->endpoint;
	link->login.answered = on_login;
	link->hello.answered = on_hello;
	link->database.answered = on_database;
	link->inspection.answered = on_inspection;
	link->modules.answered = on_modules;
	link->trial.answered = on_trial;
	link->after_trial.answered = ps_link_ignore_answer;
	link->wait.answered = on_wait;
	uv_timer_init(options->loop, &link->starter);
	link->starter.data = link;
	uv_timer_start(&link->starter, on_start, 0, 0);
	return link;
}

static void on_closed(uv_handle_t *starter)
{
	struct redis_connection *link = starter->data;
	redisReaderFree(link->reader);
	ps_buffer_free(&link->output);
	free(link);
}

void ps_link_close(struct redis_connection *link)
{
	if (!link || link->closed)
		return;
	link->closed = link->broken = true;
	ps_resolver_stop(link->resolver);
	if (link->transport)
		transport_close(link->transport);
	uv_close((uv_handle_t *)&link->starter, on_closed);
	answer_all_lost(link);
}

void ps_link_disown(struct redis_connection *link)
{
	ps_link_flush(link);
	link->options.events = NULL;
}

void ps_link_ignore_answer(struct expectation *expectation, const redisReply *reply)
{
	(void)expectation;
	(void)reply;
}

struct buffer *ps_link_command(struct redis_connection *link, struct expectation *expectation)
{
	expectation->confirmed = false;
	expectation->held = NULL;
	chain_append(&link->expected, &expectation->chain);
	return &link->output;
}

static void on_out_of_memory(uv_timer_t *starter)
{
	report(starter->data, REDIS_OUTAGE, "was not sent a command: out of memory");
}

void ps_link_flush(struct redis_connection *link)
{
	if (link->broken || (!link->output.length && !link->output.failed))
		return;
	if (link->output.failed) {
		uv_timer_start(&link->starter, on_out_of_memory, 0, 0);
		return;
	}
	transport_write(link->transport, link->output.bytes, link->output.length);
	buffer_rewind(&link->output);
}

bool ps_link_busy(const struct redis_connection *link)
{
	return link->expected.count || link->unconfirmed.count;
}
