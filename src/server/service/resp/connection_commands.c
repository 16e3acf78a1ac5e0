/* The commands that Redis clients send when they connect, check a connection or wrap a pipeline in MULTI. */
#include "server/service/resp/session.h"

#define REDIS_VERSION "7.0.0" /* the version that we report; clients choose their features by it */
#define QUEUED_BYTES_MAX (16 << 20)

static void write_ok(struct resp_session *session, const struct resp_command *command)
{
	(void)command;
	buffer_append(session_output(session), TEXT("+OK\r\n"));
}

static void write_error(struct resp_session *session, const char *message)
{
	resp_write_error(session, message, TEXT(""));
}

static void write_map(struct resp_session *session, size_t count)
{
	resp_write_number(session_output(session), session->is_resp3 ? TEXT("%") : TEXT("*"),
	                  session->is_resp3 ? count : 2 * count);
}

/* Any user name will do. Returns: false with the error written. */
static bool authenticate(struct resp_session *session, struct penstock_text password)
{
	const bool is_right = endpoint_admits(session_listener(session)->endpoint, password);
	session->is_authenticated |= is_right;
	if (!is_right)
		write_error(session, "WRONGPASS invalid username-password pair or user is disabled.");
	return is_right;
}

static void run_auth(struct resp_session *session, const struct resp_command *command)
{
	if (authenticate(session, command->words[command->count - 1]))
		write_ok(session, command);
}

static void run_hello(struct resp_session *session, const struct resp_command *command)
{
	const struct penstock_text *words = command->words;
	if (command->count > 1 && !text_is(words[1], "2") && !text_is(words[1], "3")) {
		write_error(session, "NOPROTO unsupported protocol version");
		return;
	}
	for (size_t i = 2; i + 2 < command->count; i += text_is(words[i], "auth") ? 3 : 2)
		if (text_is(words[i], "auth") && !authenticate(session, words[i + 2]))
			return;
	if (!session->is_authenticated) {
		write_error(session, "NOAUTH HELLO must be called with the client already authenticated, or with AUTH");
		return;
	}
	session->is_resp3 = command->count > 1 ? text_is(words[1], "3") : session->is_resp3;
	struct buffer *out = session_output(session);
	write_map(session, 7);
	buffer_append(out, TEXT("$6\r\nserver\r\n$8\r\npenstock\r\n$7\r\nversion\r\n"));
	resp_write_string(out, TEXT(REDIS_VERSION));
	resp_write_number(out, TEXT("$5\r\nproto\r\n:"), session->is_resp3 ? 3 : 2);
	buffer_append(out, TEXT("$2\r\nid\r\n:1\r\n$4\r\nmode\r\n$10\r\nstandalone\r\n$4\r\nrole\r\n$6\r\nmaster\r\n"
	                        "$7\r\nmodules\r\n*0\r\n"));
}

static void run_quit(struct resp_session *session, const struct resp_command *command)
{
	write_ok(session, command);
	session->is_closing = true;
}

static void run_ping(struct resp_session *session, const struct resp_command *command)
{
	if (command->count > 1)
		resp_write_string(session_output(session), command->words[1]);
	else
		buffer_append(session_output(session), TEXT("+PONG\r\n"));
}

static void run_info(struct resp_session *session, const struct resp_command *command)
{
	(void)command;
	resp_write_string(session_output(session),
	                  TEXT("# Server\r\nserver_name:penstock\r\nredis_version:" REDIS_VERSION "\r\n"
	                       "redis_mode:standalone\r\n\r\n# Persistence\r\nloading:0\r\n\r\n"
	                       "# Replication\r\nrole:master\r\n"));
}

static void run_client(struct resp_session *session, const struct resp_command *command)
{
	if (text_is(command->words[1], "setname") || text_is(command->words[1], "setinfo"))
		write_ok(session, command);
	else
		resp_write_error(session, "ERR unknown subcommand ", command->words[1]);
}

/* redis-benchmark warns unless each setting that it asks for has a value. */
static void run_config(struct resp_session *session, const struct resp_command *command)
{
	if (!text_is(command->words[1], "get")) {
		resp_write_error(session, "ERR unknown subcommand ", command->words[1]);
		return;
	}
	const bool is_known = text_is(command->words[2], "save") || text_is(command->words[2], "appendonly");
	write_map(session, is_known);
	if (is_known) {
		resp_write_string(session_output(session), command->words[2]);
		resp_write_string(session_output(session), text_is(command->words[2], "save") ? TEXT("") : TEXT("no"));
	}
}

static void run_multi(struct resp_session *session, const struct resp_command *command)
{
	buffer_clear(&session->queued);
	session->queued_count = session->queued_bytes_taken = 0;
	session->is_queueing = true;
	write_ok(session, command);
}

/* A web page can make a browser POST to loopback, with commands in the body. So, as Redis does, we close the connection
 * at the first sign of HTTP. */
static void run_http(struct resp_session *session, const struct resp_command *command)
{
	(void)command;
	write_error(session, "ERR this port speaks the Redis protocol; HTTP goes to the api listener");
	session->is_closing = true;
}

void resp_run_connection_command(struct resp_session *session, const struct resp_command *command)
{
	static const struct connection_command {
		const char *name;
		void (*run)(struct resp_session *session, const struct resp_command *command);
		size_t min_words, max_words;
		bool needs_no_token;
	} commands[] = {
		{ "auth", run_auth, 2, 3, true },
		{ "hello", run_hello, 1, 7, true },
		{ "quit", run_quit, 1, 1, true },
		{ "post", run_http, 1, RESP_WORDS_MAX, true },
		{ "host:", run_http, 1, RESP_WORDS_MAX, true },
		{ "ping", run_ping, 1, 2, false },
		{ "echo", run_ping, 2, 2, false },
		{ "info", run_info, 1, RESP_WORDS_MAX, false },
		{ "select", write_ok, 2, 2, false },
		{ "client", run_client, 2, RESP_WORDS_MAX, false },
		{ "config", run_config, 3, 3, false },
		{ "multi", run_multi, 1, 1, false },
		{ 0 },
	};
	const struct connection_command *entry = commands;
	while (entry->name && !text_is(command->words[0], entry->name))
		entry++;
	if (!session->is_authenticated && !entry->needs_no_token)
		write_error(session, "NOAUTH Authentication required.");
	else if (!entry->name)
		resp_write_error(session, "ERR unknown command ", command->words[0]);
	else if (command->count < entry->min_words || command->count > entry->max_words)
		resp_write_error(session, "ERR wrong number of arguments for ", command->words[0]);
	else
		entry->run(session, command);
}

/* After EXEC the commands run in order, but not atomically: other clients' commands may come between them. */
void resp_queue_command(struct resp_session *session, const struct resp_command *command, struct penstock_text bytes)
{
	const struct penstock_text name = command->words[0];
	if (text_is(name, "exec")) {
		session->is_queueing = false;
		resp_write_number(session_output(session), TEXT("*"), session->queued_count);
	} else if (text_is(name, "discard")) {
		session->is_queueing = false;
		session->queued.length = 0;
		write_ok(session, command);
	} else if (text_is(name, "multi")) {
		write_error(session, "ERR MULTI calls can not be nested");
	} else if (session->queued.length > QUEUED_BYTES_MAX || !buffer_reserve(&session->queued, bytes.length)) {
		write_error(session, "ERR a transaction can be 16 MiB long at most");
		session->is_closing = true;
	} else {
		buffer_append(&session->queued, bytes);
		session->queued_count++;
		buffer_append(session_output(session), TEXT("+QUEUED\r\n"));
	}
}
