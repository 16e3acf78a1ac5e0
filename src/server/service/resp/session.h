/* One Redis client's connection. Private to the listener:
 *   session.c    takes the commands of each read, and keeps their replies in order
 *   limit_commands.c     the commands that become calls
 *   connection_commands.c   the commands that clients expect of any Redis */
#pragma once

#include "server/service/resp/parser.h"
#include "server/service/resp/resp.h"

struct resp_session {
	struct channel channel;
	struct buffer input; /* received, but not yet taken */
	struct link calls;   /* whose replies are not yet written, oldest first */
	size_t call_count;
	bool is_authenticated, is_resp3, quits;

	bool is_queueing;     /* between MULTI and EXEC */
	struct buffer queued; /* those commands; after EXEC, the ones that have yet to run */
	size_t queued_count, queued_taken;
};

/* What a command is to the order of things. */
enum command_kind {
	COMMAND_CHECK, /* these two run beside each other */
	COMMAND_THROTTLE,
	COMMAND_COMPLETION, /* it runs alone, since later checks may count on it */
	COMMAND_CONNECTION,
};

enum command_kind command_kind_of(struct penstock_text name);

/* Fills in a new call; for an ending, it also starts it. */
void resp_read_limit_command(struct call *call, enum command_kind kind, const struct resp_command *command);
void resp_write_limit_reply(struct resp_session *session, const struct call *call);

/* Writes its reply at once. */
void resp_run_connection_command(struct resp_session *session, const struct resp_command *command);
void resp_queue_command(struct resp_session *session, const struct resp_command *command, struct penstock_text bytes);

static inline const struct service_listener *session_listener(const struct resp_session *session)
{
	return session->channel.server->context;
}

static inline struct buffer *session_output(const struct resp_session *session)
{
	return &session->channel.server->output;
}

/* Such as ":12" or "*3". */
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

/* `start` is such as "ERR ". The text may be a stranger's. */
void resp_write_error(struct buffer *out, const char *start, struct penstock_text text);

static inline bool word_is(struct penstock_text word, const char *name)
{
	return text_equal_any_case(word, penstock_text(name));
}
