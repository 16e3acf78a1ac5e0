#include "server/service/channel.h"

#include <stdlib.h>

#include "node/call/worker.h"

#define HIGH_WATER 65536
/* For a client that has stopped sending to get its answers, and for one that is told goodbye to hear it. */
#define PARTING_NS (500 * PENSTOCK_MILLISECOND)

static void report_if_drained(struct channel_server *server)
{
	void (*drained)(struct channel_server *) = server->drained;
	if (!drained || !list_is_empty(&server->channels))
		return;
	server->drained = NULL;
	drained(server);
}

static void close_channel(struct channel *channel)
{
	struct channel_server *server = channel->server;
	server->protocol->close(channel);
	task_cancel(&channel->task);
	timeout_stop(&channel->timeout);
	transport_close(channel->transport);
	link_remove(&channel->link);
	free(channel);
	report_if_drained(server);
}

/* After a failure it goes on failing, until advance() sees that. */
static void send_output(struct channel *channel)
{
	struct buffer *output = &channel->server->output;
	if (output->length && !output->failed)
		output->failed = !transport_write(channel->transport, output->bytes, output->length);
	output->length = 0;
}

bool channel_has_room(struct channel *channel)
{
	if (channel->server->output.length >= HIGH_WATER)
		send_output(channel);
	return !channel->server->output.failed && transport_queued(channel->transport) < HIGH_WATER;
}

static struct timeout_queue *choose_wait(struct channel *channel, enum channel_state state)
{
	struct channel_server *server = channel->server;
	if (transport_queued(channel->transport))
		return &server->slow;
	if (channel->has_input_ended || state == CHANNEL_DONE)
		return &server->parting;
	return state == CHANNEL_IDLE ? &server->idle : state == CHANNEL_RECEIVING ? &server->slow : NULL;
}

static void wait_for_client(struct channel *channel, enum channel_state state)
{
	struct timeout_queue *queue = choose_wait(channel, state);
	if (!queue)
		timeout_stop(&channel->timeout);
	else if (queue != channel->waits_in || channel->has_progressed)
		ps_timeout_start(&channel->timeout, queue);
	channel->waits_in = queue;
	channel->has_progressed = false;

	const bool pauses = state == CHANNEL_FULL || transport_queued(channel->transport) >= HIGH_WATER;
	if (pauses != channel->is_paused)
		transport_pause(channel->transport, pauses);
	channel->is_paused = pauses;
}

/* This may free the channel. */
static void advance(struct channel *channel, struct penstock_text received)
{
	struct channel_server *server = channel->server;
	const enum channel_state state = channel->is_done ? CHANNEL_DONE : server->protocol->advance(channel, received);
	send_output(channel);
	const bool is_broken = server->output.failed;
	server->output.failed = false;
	const bool owes_nothing =
	        state != CHANNEL_BUSY && state != CHANNEL_FULL && !transport_queued(channel->transport);
	if (is_broken || (channel->has_input_ended && owes_nothing)) {
		close_channel(channel);
		return;
	}
	if (state == CHANNEL_DONE && !channel->is_done)
		transport_shutdown(channel->transport);
	channel->is_done = state == CHANNEL_DONE;
	wait_for_client(channel, state);
}

static void run_task(struct task *task)
{
	advance(CONTAINER_OF(task, struct channel, task), TEXT(""));
}

static void on_received(void *owner, const char *bytes, size_t length)
{
	advance(owner, (struct penstock_text){ bytes, length });
}

static void on_drained(void *owner)
{
	((struct channel *)owner)->has_progressed = true;
	advance(owner, TEXT(""));
}

static void on_ended(void *owner, int error, const char *reason)
{
	(void)reason;
	((struct channel *)owner)->has_input_ended = true;
	if (error == UV_EOF)
		advance(owner, TEXT(""));
	else
		close_channel(owner);
}

static void on_expired(struct timeout *timeout)
{
	close_channel(CONTAINER_OF(timeout, struct channel, timeout));
}

static void on_accepted(struct listener *listener, struct transport *transport, const union address *from)
{
	static const struct transport_events events = { NULL, on_received, on_drained, on_ended };
	(void)from;
	struct channel_server *server = CONTAINER_OF(listener, struct channel_server, listener);
	struct tls_context *tls = server->endpoint->listen.tls;
	if (tls && ps_tls_accept(&server->loop->uv, tls, &transport))
		return;
	struct channel *channel = calloc(1, server->protocol->size);
	if (channel)
		*channel = (struct channel){ .server = server, .transport = transport, .task.run = run_task };
	if (!channel || !server->protocol->open(channel)) {
		free(channel);
		transport_close(transport);
		return;
	}
	list_append(&server->channels, &channel->link);
	transport_own(transport, &events, channel);
	channel_wake(channel);
}

void channel_server_init(struct channel_server *server, const struct channel_protocol *protocol,
                         struct call_worker *worker, const struct service_endpoint *endpoint)
{
	*server = (struct channel_server){
		.protocol = protocol, .worker = worker, .endpoint = endpoint, .loop = worker->loop
	};
	list_init(&server->channels);
	ps_timeout_queue_init(&server->slow, worker->loop, endpoint->listen.client_timeout_ns, on_expired);
	ps_timeout_queue_init(&server->idle, worker->loop, endpoint->listen.idle_timeout_ns, on_expired);
	ps_timeout_queue_init(&server->parting, worker->loop, PARTING_NS, on_expired);
}

void channel_server_switch(struct channel_server *server, const struct service_endpoint *endpoint)
{
	server->endpoint = endpoint;
	ps_timeout_queue_set_length(&server->slow, endpoint->listen.client_timeout_ns);
	ps_timeout_queue_set_length(&server->idle, endpoint->listen.idle_timeout_ns);
}

int channel_server_listen(struct channel_server *server, int socket)
{
	server->listener.accepted = on_accepted;
	return ps_listener_open(&server->listener, server->loop, socket);
}

void channel_server_drain(struct channel_server *server, void (*drained)(struct channel_server *server))
{
	ps_listener_close(&server->listener);
	server->is_draining = true;
	server->drained = drained;
	for (struct link *link = server->channels.next; link != &server->channels; link = link->next)
		channel_wake(CONTAINER_OF(link, struct channel, link));
	report_if_drained(server);
}

void channel_server_close(struct channel_server *server)
{
	ps_listener_close(&server->listener);
	server->drained = NULL;
	for (struct link *link = server->channels.next; link != &server->channels;) {
		struct channel *channel = CONTAINER_OF(link, struct channel, link);
		link = link->next;
		close_channel(channel);
	}
	ps_timeout_queue_close(&server->slow);
	ps_timeout_queue_close(&server->idle);
	ps_timeout_queue_close(&server->parting);
	ps_buffer_free(&server->output);
}
