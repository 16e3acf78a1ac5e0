#include "server/service/resp/session.h"

#define BATCH 64
#define CALLS_MAX 1024
#define UNTAKEN_BYTES_MAX (RESP_COMMAND_BYTES_MAX + 1024) /* more than any incomplete command can be */

void resp_write_error(const struct resp_session *session, const char *start, struct penstock_text text)
{
	struct buffer *out = session_output(session);
	buffer_append(out, TEXT("-"));
	buffer_append(out, penstock_text(start));
	ps_buffer_append_escaped(out, text_head(text, least(text.length, 200)));
	buffer_append(out, TEXT("\r\n"));
}

static void on_answered(struct call *call)
{
	connection_wake(call->owner);
}

static void write_replies(struct resp_session *session)
{
	while (session->call_count && call_of(session->calls.next)->stage == CALL_ANSWERED) {
		struct call *call = call_of(session->calls.next);
		/* A client that has left could never end a receipt. Closing the session withdraws the call. */
		if (session->net.has_input_ended && call->issued.issuer) {
			session->is_closing = true;
			return;
		}
		resp_write_limit_reply(session, call);
		ps_call_release(call);
		session->call_count--;
	}
}

static bool awaits_completion(const struct resp_session *session)
{
	return session->call_count && call_of(session->calls.previous)->reply_format == COMMAND_COMPLETION;
}

static void start_call(struct resp_session *session, enum command_kind kind, const struct resp_command *command)
{
	struct call *call = service_add_call(session_listener(session), &session->calls, on_answered, &session->net);
	if (!call) {
		session->is_closing = true;
		return;
	}
	session->call_count++;
	resp_read_limit_command(call, kind, command);
}

/* Returns: false if the command has to wait for the replies before it. */
static bool take_command(struct resp_session *session, const struct resp_command *command, struct penstock_text bytes)
{
	if (!command->count)
		return true;
	const bool may_run = session->is_authenticated && !session->is_queueing;
	const enum command_kind kind = may_run ? command_kind_of(command->words[0]) : COMMAND_CONNECTION;
	if (kind >= COMMAND_COMPLETION && session->call_count)
		return false;
	if (session->is_queueing)
		resp_queue_command(session, command, bytes);
	else if (kind == COMMAND_CONNECTION)
		resp_run_connection_command(session, command);
	else
		start_call(session, kind, command);
	return true;
}

static bool runs_transaction(const struct resp_session *session)
{
	return !session->is_queueing && session->queued_bytes_taken < session->queued.length;
}

/* Takes as many commands as can be decided together. Returns: whether it took any. */
static bool take_batch(struct resp_session *session, struct penstock_text *input)
{
	struct resp_command command;
	struct link *last_submitted = session->calls.previous;
	size_t taken = 0;
	for (; taken < BATCH && !session->is_closing && !awaits_completion(session); taken++) {
		const bool is_queued = runs_transaction(session);
		const struct penstock_text source =
		        is_queued ? text_from(buffer_text(&session->queued), session->queued_bytes_taken) : *input;
		const char *problem = resp_parse(source, &command);
		if (problem && !session->call_count) {
			resp_write_error(session, "ERR Protocol error: ", penstock_text(problem));
			session->is_closing = true;
		}
		if (!command.length || !take_command(session, &command, text_head(source, command.length)))
			break;
		if (is_queued)
			session->queued_bytes_taken += command.length;
		else
			*input = text_from(*input, command.length);
	}
	ps_calls_submit(&session->calls, last_submitted->next);
	return taken;
}

static enum connection_state state_of(const struct resp_session *session)
{
	const bool is_between_commands = !session->input.length && !session->is_queueing && !runs_transaction(session);
	if (session->is_closing || session->input.failed)
		return CONNECTION_DONE;
	if (session->input.length > UNTAKEN_BYTES_MAX)
		return CONNECTION_FULL;
	if (session->call_count)
		return CONNECTION_BUSY;
	if (is_between_commands && session->net.server->is_draining)
		return CONNECTION_DONE;
	return is_between_commands && session->is_authenticated ? CONNECTION_IDLE : CONNECTION_RECEIVING;
}

static void drop_calls(struct resp_session *session)
{
	ps_calls_withdraw(&session->calls);
	ps_calls_release(&session->calls);
	session->call_count = 0;
}

/* `received` is parsed in place, with no copy, unless older input is waiting. */
static enum connection_state advance(struct net_connection *net, struct penstock_text received)
{
	struct resp_session *session = (struct resp_session *)net;
	const bool is_buffered = session->input.length;
	if (is_buffered)
		buffer_append(&session->input, received);
	struct penstock_text input = is_buffered ? buffer_text(&session->input) : received;
	write_replies(session);
	while (session->call_count < CALLS_MAX && ps_connection_has_room(net) && take_batch(session, &input)) {
		write_replies(session);
		net->has_progressed = session->is_authenticated;
	}
	if (is_buffered)
		ps_buffer_drop_front(&session->input, session->input.length - input.length);
	else
		buffer_append(&session->input, input);
	if (!session->input.length && !session->input.failed)
		buffer_clear(&session->input);
	const enum connection_state state = state_of(session);
	if (state == CONNECTION_DONE)
		drop_calls(session);
	return state;
}

static bool open_session(struct net_connection *net)
{
	struct resp_session *session = (struct resp_session *)net;
	list_init(&session->calls);
	session->is_authenticated = !session_listener(session)->endpoint->token.length;
	return true;
}

static void close_session(struct net_connection *net)
{
	struct resp_session *session = (struct resp_session *)net;
	drop_calls(session);
	ps_buffer_free(&session->input);
	ps_buffer_free(&session->queued);
}

const struct net_protocol resp_protocol = {
	.size = sizeof(struct resp_session),
	.open = open_session,
	.advance = advance,
	.close = close_session,
};
