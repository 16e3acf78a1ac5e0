/* One Redis client's connection. Private to src/server/service/resp.
 *
 *   session.c               takes commands from the input, and keeps their replies in order
 *   limit_commands.c        the commands that become calls
 *   connection_commands.c   the commands that clients expect of any Redis server */
#pragma once

#include "server/service/common/context.h"
#include "server/service/resp/parser.h"
#include "server/service/resp/resp.h"

struct resp_session {
	struct net_connection net;
	struct buffer input; /* received, but not yet taken */
	struct link calls;   /* whose replies are not yet written, oldest first */
	size_t call_count;
	bool is_authenticated, is_resp3;
	bool is_closing; /* it takes no more commands, and closes once its output is sent */

	bool is_queueing;     /* between MULTI and EXEC */
	struct buffer queued; /* those commands; after EXEC, the ones that have yet to run */
	size_t queued_count, queued_bytes_taken;
};

/* The kind of a command says whether it must wait for the replies to earlier ones. */
enum command_kind {
	COMMAND_CHECK, /* any number of these two may be in progress at once */
	COMMAND_THROTTLE,
	COMMAND_COMPLETION, /* it runs alone, since later checks may depend on what it gives back */
	COMMAND_CONNECTION, /* it writes its reply at once, so it waits for the earlier ones */
};

enum command_kind command_kind_of(struct penstock_text name);

/* Fills in a new call. A completion is also submitted. */
void resp_read_limit_command(struct call *call, enum command_kind kind, const struct resp_command *command);
void resp_write_limit_reply(struct resp_session *session, const struct call *call);

/* Both write their reply at once. The second is for a command after MULTI, and `bytes` are the command as it came. */
void resp_run_connection_command(struct resp_session *session, const struct resp_command *command);
void resp_queue_command(struct resp_session *session, const struct resp_command *command, struct penstock_text bytes);

static inline const struct service_listener *session_listener(const struct resp_session *session)
{
	return session->net.server->context;
}

static inline struct buffer *session_output(const struct resp_session *session)
{
	return &session->net.server->output;
}

/* Writes a line such as ":12" or "*3". */
static inline void resp_write_number(struct buffer *out, struct penstock_text mark, uint64_t number)
{
	buffer_append(out, mark);
	ps_buffer_append_decimal(out, number);
	buffer_append(out, TEXT("\r\n"));
}

static inline void resp_write_string(struct buffer *out, struct penstock_text text)
{
	resp_write_number(out, TEXT("$"), text.length);
	buffer_append(out, text);
	buffer_append(out, TEXT("\r\n"));
}

static inline void resp_write_null(const struct resp_session *session)
{
	buffer_append(session_output(session), session->is_resp3 ? TEXT("_\r\n") : TEXT("$-1\r\n"));
}

/* `start` is such as "ERR ". The text is escaped and cut short, so it may come from the client. */
void resp_write_error(const struct resp_session *session, const char *start, struct penstock_text text);
