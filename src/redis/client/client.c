#include <stdlib.h>
#include <string.h>

#include "redis/client/servers.h"
#include "redis/format/module_command.h"

#define TICK_MS 100
#define TRIES_MAX 8

/* ---- Building a call ---- */

void ps_redis_call_init(struct redis_call *call, enum script_id script, redis_overdue_callback *overdue,
                        redis_done_callback *done)
{
	*call = (struct redis_call){ .script = script, .strings = call->strings, .overdue = overdue, .done = done };
	buffer_rewind(&call->strings);
}

void *ps_redis_call_new(size_t size, enum script_id script, redis_overdue_callback *overdue, redis_done_callback *done)
{
	assert(size >= sizeof(struct redis_call));
	struct redis_call *call = calloc(1, size);
	if (call)
		*call = (struct redis_call){ .script = script, .overdue = overdue, .done = done, .is_owned = true };
	return call;
}

static void free_call(struct redis_call *call)
{
	ps_buffer_free(&call->strings);
	free(call);
}

void ps_redis_call_add_key(struct redis_call *call, const char *name, size_t length)
{
	assert(!call->argument_count);
	if (!call->key_count++)
		call->slot = ps_redis_slot(name, length);
	ps_resp_string(&call->strings, name, length);
}

/* ---- Sending ---- */

void ps_client_flush(struct redis_client *client)
{
	uv_idle_stop(&client->flusher);
	for (struct redis_server *server = client->servers; server; server = server->next)
		for (size_t i = 0; i < 2; i++)
			if (server->channels[i].ready)
				ps_connection_flush(server->channels[i].connection);
}

static void on_flush(uv_idle_t *flusher)
{
	ps_client_flush(flusher->data);
}

static void on_answer(struct pending_reply *answer, const redisReply *reply);

/* Returns: the length of the fence, which is 0 if the call has none. */
static size_t put_call_fence(unsigned char *out, const struct redis_call *call)
{
	return call->fence.key ? put_fence(out, &call->fence, ps_connection_run_id(call->channel->connection)) : 0;
}

static void write_module_head(struct buffer *command, const struct redis_call *call)
{
	char version[DECIMAL_BYTES_MAX + 2 + FENCE_BYTES_MAX];
	char *end = put_decimal(version, MODULE_VERSION);
	if (call->fence.key)
		*end++ = MODULE_FENCE_SEPARATOR;
	end += put_call_fence((unsigned char *)end, call);
	ps_resp_text(command, MODULE_COMMAND);
	ps_resp_string(command, version, (size_t)(end - version));
}

static void write_command(struct buffer *command, const struct redis_call *call)
{
	const size_t fences = call->fence.key != NULL, key_count = fences + call->key_count;
	ps_resp_array(command, (call->by_module ? 2 : 3 + fences) + key_count + call->argument_count);
	if (call->by_module) {
		write_module_head(command, call);
	} else {
		const struct redis_script *script = &call->client->scripts[call->script];
		ps_resp_text(command, call->with_source ? "EVAL" : "EVALSHA");
		ps_resp_text(command, call->with_source ? script->source : script->sha);
		ps_resp_number(command, key_count);
	}
	if (fences)
		ps_resp_text(command, call->fence.key);
	buffer_append_bytes(command, call->strings.bytes, call->strings.length);
	unsigned char fence[1 + FENCE_BYTES_MAX];
	if (fences && !call->by_module)
		ps_resp_string(command, fence, put_call_fence(fence, call));
}

/* The module does what limits.lua does, behind a fence or not. A migration has a second argument. */
static bool suits_module(const struct redis_call *call)
{
	return call->script == SCRIPT_LIMITS || (call->script == SCRIPT_FENCED && call->argument_count == 1);
}

static void send_on(struct redis_channel *channel, struct redis_call *call)
{
	if (call->redirected)
		ps_connection_send(channel->connection, &call->asking, NULL, WORDS("ASKING"));
	call->channel = channel;
	call->connection_number = channel->connection_number;
	call->answer.confirm = call->confirm;
	call->by_module = suits_module(call) && ps_connection_has_module(channel->connection);
	write_command(ps_connection_command(channel->connection, &call->answer, on_answer), call);
	uv_idle_start(&call->client->flusher, on_flush);
}

static struct redis_channel *channel_of(const struct redis_call *call)
{
	struct redis_server *server = call->redirected ? call->redirected : call->client->slots[call->slot];
	return server ? &server->channels[call->confirm] : NULL;
}

static bool can_accept(const struct redis_client *client, const struct redis_channel *channel)
{
	return !client->closing && (channel ? channel_is_available(channel) : !client->lost && !client->mapped);
}

bool ps_client_available(const struct redis_client *client, uint16_t slot, bool confirm)
{
	return can_accept(client, client->slots[slot] ? &client->slots[slot]->channels[confirm] : NULL);
}

/* Sends the call, or holds it for a connection that is being made. Returns: false if its primary is not available. */
static bool dispatch(struct redis_call *call)
{
	struct redis_client *client = call->client;
	struct redis_channel *channel = client->closing ? NULL : channel_of(call);
	call->channel = NULL;
	if (!can_accept(client, channel))
		return false;
	if (channel && channel->ready) {
		send_on(channel, call);
		return true;
	}
	if (channel)
		ps_channel_open(channel);
	list_append(&client->held, &call->held_link);
	return true;
}

static void finish(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	const bool is_owned = call->is_owned; /* any other call may be freed by its `done` */
	link_remove(&call->timed_link);
	call->done(call, outcome, reply);
	if (is_owned)
		free_call(call);
}

static void dispatch_again(struct redis_call *call)
{
	if (call->late || !dispatch(call))
		finish(call, REDIS_NOT_RUN, NULL);
}

void ps_client_release_held(struct redis_client *client)
{
	struct link held;
	list_init(&held);
	list_splice(&held, &client->held);
	for (struct redis_call *item; (item = LIST_POP(struct redis_call, &held, held_link));)
		dispatch_again(item);
}

/* ---- Answers ---- */

static bool redirect(struct redis_call *call, const redisReply *reply, bool is_permanent)
{
	struct redis_client *client = call->client;
	struct endpoint target;
	struct redis_server *server = ps_reply_redirection(reply, &call->channel->server->endpoint, &target)
	                                      ? ps_servers_find(client, &target)
	                                      : NULL;
	if (!server)
		return false;
	call->redirected = is_permanent ? NULL : server;
	call->with_source = false;
	if (is_permanent) {
		client->slots[call->slot] = server;
		server->has_slots = true;
		client->stale = true;
	}
	return true;
}

static void find_new_primary(struct redis_call *call)
{
	if (call->connection_number != call->channel->connection_number)
		return;
	ps_servers_find_new_primary(call->client);
	ps_channel_retire(call->channel);
}

/* The periodic inspection logs every other reason for not using the module, but cannot see it refuse a call. */
static void stop_using_module(struct redis_call *call, const redisReply *reply)
{
	if (call->connection_number == call->channel->connection_number)
		ps_connection_forget_module(call->channel->connection);
	if (strncmp(reply->str, MODULE_ERROR, strlen(MODULE_ERROR)) != 0)
		return;
	char reason[256];
	snprintf(reason, sizeof reason, "refused a call of the module, so the script decides: %s", reply->str);
	ps_client_report(call->client, &call->channel->server->endpoint, REDIS_NOTICE, reason);
}

/* Returns: whether the call is worth sending again. */
static bool prepare_retry(struct redis_call *call, enum redis_error error, const redisReply *reply)
{
	switch (error) {
	case REDIS_ERROR_NO_SCRIPT:
		return call->with_source = true;
	case REDIS_ERROR_NO_MODULE:
		stop_using_module(call, reply);
		return true;
	case REDIS_ERROR_MOVED:
	case REDIS_ERROR_ASK:
		return redirect(call, reply, error == REDIS_ERROR_MOVED);
	case REDIS_ERROR_REPLICA:
		find_new_primary(call);
		return true;
	default:
		return false;
	}
}

static void on_error(struct redis_call *call, enum redis_error error, const redisReply *reply)
{
	const struct endpoint *endpoint = &call->channel->server->endpoint;
	if (error == REDIS_ERROR_TRY_AGAIN) {
		finish(call, REDIS_SPLIT, NULL);
	} else if (error == REDIS_ERROR_FENCED && call->fence.key) {
		call->client->events->fenced(call->client->owner, &call->fence);
		finish(call, REDIS_FENCED, NULL);
	} else if (prepare_retry(call, error, reply) && ++call->tries < TRIES_MAX) {
		if (call->no_redirect && error != REDIS_ERROR_NO_SCRIPT && error != REDIS_ERROR_NO_MODULE)
			finish(call, REDIS_NOT_RUN, NULL);
		else
			dispatch_again(call);
	} else {
		char reason[512];
		snprintf(reason, sizeof reason, "refused a call: %s", reply->str);
		ps_client_report(call->client, endpoint, error == REDIS_ERROR_FAULT ? REDIS_FAULT : REDIS_OUTAGE,
		                 reason);
		finish(call, REDIS_NOT_RUN, NULL);
	}
}

static void on_answer(struct pending_reply *answer, const redisReply *reply)
{
	struct redis_call *call = CONTAINER_OF(answer, struct redis_call, answer);
	struct redis_client *client = call->client;
	struct redis_channel *channel = call->channel;
	const bool recovered =
	        call->late && call->connection_number == channel->connection_number && !--channel->overdue;
	const enum redis_error error = reply ? ps_reply_error(reply) : REDIS_ERROR_NONE;
	if (!reply) {
		finish(call, REDIS_LOST, NULL);
	} else if (error) {
		/* If the module is unloaded, replaced or forbidden, nothing has run, and the script can take over. */
		on_error(call, call->by_module && error == REDIS_ERROR_FAULT ? REDIS_ERROR_NO_MODULE : error, reply);
	} else if (call->confirm && !answer->confirmed) {
		ps_client_report(client, &channel->server->endpoint, REDIS_OUTAGE,
		                 "has no replica that confirms its writes");
		finish(call, REDIS_UNCONFIRMED, reply);
	} else {
		finish(call, REDIS_ANSWERED, reply);
	}
	if (recovered)
		client->events->recovered(client->owner);
}

/* ---- Deadlines ---- */

static void expire_held(struct redis_call *call)
{
	struct redis_client *client = call->client;
	struct redis_channel *channel = channel_of(call);
	if (channel) {
		channel->failing = true;
		ps_client_report(client, &channel->server->endpoint, REDIS_OUTAGE, "did not take a connection in time");
	} else {
		client->lost = true;
		ps_client_report(client, &client->discovery.endpoint, REDIS_OUTAGE, "did not answer in time");
	}
	link_remove(&call->held_link);
	finish(call, REDIS_NOT_RUN, NULL);
}

static void expire_sent(struct redis_call *call)
{
	struct redis_client *client = call->client;
	struct redis_channel *channel = call->channel;
	call->late = true;
	if (call->connection_number == channel->connection_number && !channel->overdue++) {
		channel->since_ms = uv_now(client->loop);
		ps_client_report(client, &channel->server->endpoint, REDIS_OUTAGE,
		                 call->confirm ? "did not answer in time, or its replica did not"
		                               : "did not answer in time");
	}
	if (call->overdue)
		call->overdue(call);
}

/* libuv runs timers before it reads sockets. So a call expires only when this timer fires a second time: if it was this
 * process that stalled, a reply that has already arrived still counts. */
static void on_deadline(uv_timer_t *deadline)
{
	struct redis_client *client = deadline->data;
	struct redis_call *call;
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a call leaves the list before it is freed */
	while ((call = LIST_FIRST(struct redis_call, &client->timed, timed_link)) &&
	       call->deadline_ms <= client->expiring_ms) {
		link_remove(&call->timed_link);
		if (call->channel)
			expire_sent(call);
		else
			expire_held(call);
	}
	client->expiring_ms = uv_now(client->loop);
	if (call) {
		const uint64_t left_ms =
		        call->deadline_ms > client->expiring_ms ? call->deadline_ms - client->expiring_ms : 1;
		uv_timer_start(deadline, on_deadline, left_ms, 0);
	}
}

bool ps_client_run(struct redis_client *client, struct redis_call *call)
{
	assert(!link_is_listed(&call->timed_link) && !link_is_listed(&call->held_link));
	call->client = client;
	call->redirected = NULL;
	call->tries = 0;
	call->with_source = call->late = false;
	if (call->strings.failed || !dispatch(call)) {
		if (call->is_owned)
			free_call(call);
		return false;
	}
	uv_update_time(client->loop);
	call->deadline_ms = uv_now(client->loop) + client->settings->timeout_ms;
	list_append(&client->timed, &call->timed_link);
	if (!uv_is_active((uv_handle_t *)&client->deadline))
		uv_timer_start(&client->deadline, on_deadline, client->settings->timeout_ms, 0);
	return true;
}

/* ---- Starting and stopping ---- */

static void on_tick(uv_timer_t *ticker)
{
	ps_servers_tick(ticker->data);
	ps_client_flush(ticker->data);
}

struct redis_client *ps_client_new(uv_loop_t *loop, const struct redis_settings *settings,
                                   const struct client_events *events, void *owner)
{
	struct redis_client *client = calloc(1, sizeof *client);
	if (!client)
		return NULL;
	client->loop = loop;
	client->settings = settings;
	client->events = events;
	client->owner = owner;
	client->scripts = ps_redis_scripts();
	list_init(&client->held);
	list_init(&client->timed);
	uv_update_time(loop);
	uv_timer_init(loop, &client->ticker);
	uv_timer_init(loop, &client->deadline);
	uv_idle_init(loop, &client->flusher);
	client->ticker.data = client->deadline.data = client->flusher.data = client;
	client->open_handles = 3;
	uv_timer_start(&client->ticker, on_tick, TICK_MS, TICK_MS);
	client->inspected_ms = uv_now(loop);
	ps_discovery_start(client);
	return client;
}

static void on_closed(uv_handle_t *handle)
{
	struct redis_client *client = handle->data;
	if (!--client->open_handles)
		free(client);
}

void ps_client_free(struct redis_client *client)
{
	client->closing = true;
	ps_client_release_held(client);
	ps_servers_stop(client);
	uv_close((uv_handle_t *)&client->ticker, on_closed);
	uv_close((uv_handle_t *)&client->deadline, on_closed);
	uv_close((uv_handle_t *)&client->flusher, on_closed);
}
