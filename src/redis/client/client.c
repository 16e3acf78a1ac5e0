#include <openssl/sha.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "redis/client/servers.h"
#include "redis/format/module_command.h"

#define TICK_MS 100
#define TRIES_MAX 8

void ps_redis_script_init(struct redis_script *script, const char *source)
{
	unsigned char digest[SHA_DIGEST_LENGTH] = { 0 };
	SHA1((const unsigned char *)source, strlen(source), digest);
	sodium_bin2hex(script->sha, sizeof script->sha, digest, sizeof digest);
	script->source = source;
}

/* ---- Sending ---- */

void ps_client_flush(struct redis_client *client)
{
	uv_idle_stop(&client->flusher);
	for (struct redis_server *server = client->servers; server; server = server->next)
		for (size_t i = 0; i < 2; i++)
			if (server->lanes[i].ready)
				ps_link_flush(server->lanes[i].link);
}

static void on_flush(uv_idle_t *flusher)
{
	ps_client_flush(flusher->data);
}

static void on_answer(struct expectation *answer, const redisReply *reply);

static void write_command(struct buffer *command, const struct redis_call *call)
{
	ps_resp_array(command, (call->by_module ? 2 : 3) + call->key_count + call->argument_count);
	if (call->by_module) {
		ps_resp_text(command, MODULE_COMMAND);
		ps_resp_number(command, MODULE_VERSION);
	} else {
		ps_resp_text(command, call->with_source ? "EVAL" : "EVALSHA");
		ps_resp_text(command, call->with_source ? call->script->source : call->script->sha);
		ps_resp_number(command, call->key_count);
	}
	buffer_append_bytes(command, call->strings.bytes, call->strings.length);
}

static void send_on(struct redis_channel *lane, struct redis_call *call)
{
	if (call->redirected) {
		call->asking = (struct expectation){ .answered = ps_link_ignore_answer };
		struct buffer *asking = ps_link_command(lane->link, &call->asking);
		ps_resp_array(asking, 1);
		ps_resp_text(asking, "ASKING");
	}
	call->lane = lane;
	call->connection = lane->connection;
	call->answer = (struct expectation){ .answered = on_answer, .confirm = call->confirm };
	call->by_module = call->script->is_in_module && ps_link_has_module(lane->link);
	write_command(ps_link_command(lane->link, &call->answer), call);
	uv_idle_start(&call->client->flusher, on_flush);
}

static struct redis_channel *lane_of(const struct redis_call *call)
{
	struct redis_server *server = call->redirected ? call->redirected : call->client->slots[call->slot];
	return server ? &server->lanes[call->confirm] : NULL;
}

static bool can_take(const struct redis_client *client, const struct redis_channel *lane)
{
	return !client->closing && (lane ? lane_is_available(lane) : !client->lost && !client->mapped);
}

bool ps_client_available(const struct redis_client *client, uint16_t slot, bool confirm)
{
	return can_take(client, client->slots[slot] ? &client->slots[slot]->lanes[confirm] : NULL);
}

/* Sends the call, or holds it for a connection that is being made. Returns: false if there is no hope for it. */
static bool dispatch(struct redis_call *call)
{
	struct redis_client *client = call->client;
	struct redis_channel *lane = client->closing ? NULL : lane_of(call);
	call->lane = NULL;
	if (!can_take(client, lane))
		return false;
	if (lane && lane->ready) {
		send_on(lane, call);
		return true;
	}
	if (lane)
		ps_lane_open(lane);
	chain_append(&client->held, &call->held_chain);
	return true;
}

static void finish(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	if (!call->late)
		chain_remove(&call->client->timed, &call->timed_chain);
	call->done(call, outcome, reply);
}

static void dispatch_again(struct redis_call *call)
{
	if (call->late || !dispatch(call))
		finish(call, REDIS_NOT_RUN, NULL);
}

void ps_client_release_held(struct redis_client *client)
{
	struct chain_list held = chain_take(&client->held);
	for (struct chain *item; (item = chain_shift(&held));)
		dispatch_again(CONTAINER_OF(item, struct redis_call, held_chain));
}

/* ---- Answers ---- */

static bool redirect(struct redis_call *call, const redisReply *reply, bool for_good)
{
	struct redis_client *client = call->client;
	struct endpoint target;
	struct redis_server *server = ps_reply_redirection(reply, &call->lane->server->endpoint, &target)
	                                      ? ps_servers_find(client, &target)
	                                      : NULL;
	if (!server)
		return false;
	call->redirected = for_good ? NULL : server;
	call->with_source = false;
	if (for_good) {
		client->slots[call->slot] = server;
		server->has_slots = true;
		client->stale = true;
	}
	return true;
}

static void seek_primary(struct redis_call *call)
{
	if (call->connection != call->lane->connection)
		return;
	ps_servers_seek_primary(call->client);
	ps_lane_retire(call->lane);
}

/* An inspection tells of every other cause, but the module's own refusal of a call would go unseen. */
static void leave_module(struct redis_call *call, const redisReply *reply)
{
	if (call->connection == call->lane->connection)
		ps_link_forget_module(call->lane->link);
	if (strncmp(reply->str, MODULE_ERROR, strlen(MODULE_ERROR)) != 0)
		return;
	char reason[256];
	snprintf(reason, sizeof reason, "refused a call of the module, so the script decides: %s", reply->str);
	ps_client_report(call->client, &call->lane->server->endpoint, REDIS_NOTICE, reason);
}

/* Returns: whether the call is worth sending again. */
static bool remedy(struct redis_call *call, enum redis_error error, const redisReply *reply)
{
	switch (error) {
	case REDIS_ERROR_NO_SCRIPT:
		return call->with_source = true;
	case REDIS_ERROR_NO_MODULE:
		leave_module(call, reply);
		return true;
	case REDIS_ERROR_MOVED:
	case REDIS_ERROR_ASK:
		return redirect(call, reply, error == REDIS_ERROR_MOVED);
	case REDIS_ERROR_REPLICA:
		seek_primary(call);
		return true;
	default:
		return false;
	}
}

static void on_error(struct redis_call *call, enum redis_error error, const redisReply *reply)
{
	const struct endpoint *endpoint = &call->lane->server->endpoint;
	if (error == REDIS_ERROR_TRY_AGAIN) {
		finish(call, REDIS_SPLIT, NULL);
	} else if (remedy(call, error, reply) && ++call->tries < TRIES_MAX) {
		if (call->stays && error != REDIS_ERROR_NO_SCRIPT && error != REDIS_ERROR_NO_MODULE)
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

static void on_answer(struct expectation *answer, const redisReply *reply)
{
	struct redis_call *call = CONTAINER_OF(answer, struct redis_call, answer);
	struct redis_client *client = call->client;
	struct redis_channel *lane = call->lane;
	const bool recovered = call->late && call->connection == lane->connection && !--lane->overdue;
	const enum redis_error error = reply ? ps_reply_error(reply) : REDIS_ERROR_NONE;
	if (!reply) {
		finish(call, REDIS_LOST, NULL);
	} else if (error) {
		/* Unloaded, replaced or forbidden: whichever it is, nothing has run, and the script may. */
		on_error(call, call->by_module && error == REDIS_ERROR_FAULT ? REDIS_ERROR_NO_MODULE : error, reply);
	} else if (call->confirm && !answer->confirmed) {
		ps_client_report(client, &lane->server->endpoint, REDIS_OUTAGE,
		                 "has no replica that confirms its writes");
		finish(call, REDIS_UNCONFIRMED, reply);
	} else {
		finish(call, REDIS_ANSWERED, reply);
	}
	if (recovered && client->events->recovered)
		client->events->recovered(client->owner);
}

/* ---- Deadlines ---- */

static void expire_held(struct redis_call *call)
{
	struct redis_client *client = call->client;
	struct redis_channel *lane = lane_of(call);
	if (lane) {
		lane->failing = true;
		ps_client_report(client, &lane->server->endpoint, REDIS_OUTAGE, "did not take a connection in time");
	} else {
		client->lost = true;
		ps_client_report(client, &client->scout.endpoint, REDIS_OUTAGE, "did not answer in time");
	}
	chain_remove(&client->held, &call->held_chain);
	finish(call, REDIS_NOT_RUN, NULL);
}

static void expire_sent(struct redis_call *call)
{
	struct redis_client *client = call->client;
	struct redis_channel *lane = call->lane;
	chain_remove(&client->timed, &call->timed_chain);
	call->late = true;
	if (call->connection == lane->connection && !lane->overdue++) {
		lane->since_ms = uv_now(client->loop);
		ps_client_report(client, &lane->server->endpoint, REDIS_OUTAGE,
		                 call->confirm ? "did not answer in time, or its replica did not"
		                               : "did not answer in time");
	}
	if (call->overdue)
		call->overdue(call);
}

static struct redis_call *oldest_call(const struct redis_client *client)
{
	return client->timed.first ? CONTAINER_OF(client->timed.first, struct redis_call, timed_chain) : NULL;
}

/* Timers run before sockets are read. A call expires only on the timer's second visit, so that when it is this process
 * that was held up, an answer that is already here still counts. */
static void on_deadline(uv_timer_t *deadline)
{
	struct redis_client *client = deadline->data;
	struct redis_call *call;
	while ((call = oldest_call(client)) && call->deadline_ms <= client->expiring_ms) {
		if (call->lane)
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
	call->client = client;
	call->redirected = NULL;
	call->tries = 0;
	call->with_source = call->late = false;
	if (call->strings.failed || !dispatch(call))
		return false;
	uv_update_time(client->loop);
	call->deadline_ms = uv_now(client->loop) + client->settings->timeout_ms;
	chain_append(&client->timed, &call->timed_chain);
	if (!uv_is_active((uv_handle_t *)&client->deadline))
		uv_timer_start(&client->deadline, on_deadline, client->settings->timeout_ms, 0);
	return true;
}

bool ps_client_is_stranded(const struct redis_call *call)
{
	return call->late && call->connection != call->lane->connection;
}

void ps_client_give_up(struct redis_call *call)
{
	ps_lane_close_retired(call->lane);
}

/* ---- Life ---- */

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
	uv_update_time(loop);
	uv_timer_init(loop, &client->ticker);
	uv_timer_init(loop, &client->deadline);
	uv_idle_init(loop, &client->flusher);
	client->ticker.data = client->deadline.data = client->flusher.data = client;
	client->open_handles = 3;
	uv_timer_start(&client->ticker, on_tick, TICK_MS, TICK_MS);
	ps_servers_start(client);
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
