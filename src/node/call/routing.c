/* Takes an ending to where its local charges and its permits are. To another worker of this process it goes as a
 * message, which comes back once the job is released. To another node it goes through Redis: it is appended to a key
 * that the node polls, and the sender polls another for the result. */
#include <stdlib.h>

#include "node/call/internal.h"

#define POLL_MS 20
#define RESULT_POLL_NS (10 * PENSTOCK_MILLISECOND)
#define FORWARDED_TTL_NS PENSTOCK_DAY /* the node may be down for now */
#define RESULT_TTL_NS (5 * PENSTOCK_SECOND)
#define RESULT_BYTES 8

/* ---- Between workers ---- */

struct release_message {
	struct link link;
	struct release_queue *sender;
	struct ending *ending; /* only the sender's thread uses it; NULL once that has finished */
	struct receipt receipt;
	struct penstock_report report;
	bool has_report, is_done;
};

static bool deliver(struct release_queue *queue, struct release_message *message)
{
	pthread_mutex_lock(&queue->lock);
	const bool is_open = queue->wakeup;
	if (is_open) {
		list_append(&queue->messages, &message->link);
		uv_async_send(queue->wakeup);
	}
	pthread_mutex_unlock(&queue->lock);
	return is_open;
}

static struct release_message *next_message(struct release_queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	struct release_message *message = LIST_POP(struct release_message, &queue->messages, link);
	pthread_mutex_unlock(&queue->lock);
	return message;
}

static void read_messages(uv_async_t *wakeup)
{
	struct call_worker *worker = CONTAINER_OF(wakeup, struct call_worker, wakeup);
	for (struct release_message *message; (message = next_message(worker->queue));) {
		if (!message->is_done) {
			ps_receipt_release(worker, &message->receipt, message->has_report ? &message->report : NULL);
			message->is_done = true;
			if (deliver(message->sender, message))
				continue;
		} else if (message->ending) {
			ps_ending_finish(message->ending, REPLY_ENDED);
		}
		free(message);
	}
}

/* A worker that takes no messages is stopping, and releases its jobs anyway. One that does not exist was another
 * process's. */
void ps_routing_release(struct ending *ending, const struct penstock_report *report)
{
	struct call_worker *worker = ending->worker;
	const uint32_t index = ending->receipt.worker;
	struct release_message *message = NULL;
	if (index == worker_index(worker))
		ps_receipt_release(worker, &ending->receipt, report);
	else if (index < worker->shared->queue_count && (message = malloc(sizeof(*message))))
		*message = (struct release_message){ .sender = worker->queue,
			                             .ending = ending,
			                             .receipt = ending->receipt,
			                             .report = report ? *report : (struct penstock_report){ 0 },
			                             .has_report = report };
	if (message && deliver(&worker->shared->queues[index], message)) {
		ending->message = message;
		return;
	}
	free(message);
	ps_ending_finish(ending, REPLY_ENDED);
}

/* ---- Between nodes ---- */

/* `name` is a node's id or an ending's nonce. */
static struct ttl_command command_for(uint64_t name, enum ttl_action action)
{
	struct ttl_command command = { .action = action };
	wire_put(wire_put((char *)command.name, name, 8), COMPLETION_VERSION, 1);
	return command;
}

static void ask_for_result(struct timer *timer);

static void on_result(void *context, const struct penstock_text *reply)
{
	struct ending *ending = context;
	ending->redis_call = NULL;
	if (reply && reply->length == RESULT_BYTES) {
		const uint64_t status = (uint64_t)wire_get(reply->bytes, RESULT_BYTES);
		const bool is_known = status == REPLY_ENDED || status == REPLY_NO_RECEIPT || status == REPLY_INVALID;
		ps_ending_finish(ending, is_known ? (enum call_status)status : REPLY_FAILED);
		return;
	}
	ending->poll_timer.expired = ask_for_result;
	ps_timer_set(ending->worker->timers, &ending->poll_timer,
	             worker_now(ending->worker).monotonic_ns + RESULT_POLL_NS);
}

static void send_for(struct ending *ending, struct ttl_command command)
{
	command.done = on_result;
	command.context = ending;
	if (!(ending->redis_call = ps_ttl_store_send(ending->worker->store, &command)))
		ps_ending_finish(ending, REPLY_FAILED);
}

static void ask_for_result(struct timer *timer)
{
	struct ending *ending = CONTAINER_OF(timer, struct ending, poll_timer);
	send_for(ending, command_for(ending->nonce, TTL_GET));
}

void ps_routing_forward(struct ending *ending)
{
	struct call_worker *worker = ending->worker;
	struct ttl_command command = command_for(ending->receipt.node, TTL_APPEND);
	char nonce[8];
	wire_put(nonce, ending->nonce = ps_call_nonce(worker), sizeof(nonce));
	buffer_clear(&worker->scratch);
	buffer_append_bytes(&worker->scratch, nonce, sizeof(nonce));
	ps_completion_put(&worker->scratch, &ending->completion);
	command.value = buffer_text(&worker->scratch);
	command.lifetime_ns = FORWARDED_TTL_NS;
	if (worker->store && !worker->scratch.failed)
		send_for(ending, command);
	else
		ps_ending_finish(ending, REPLY_FAILED);
}

void ps_routing_send_result(const struct ending *ending)
{
	struct ttl_command command = command_for(ending->nonce, TTL_PUT);
	char result[RESULT_BYTES];
	command.value = text_between(result, wire_put(result, ending->status, sizeof(result)));
	command.lifetime_ns = RESULT_TTL_NS;
	ps_ttl_store_send(ending->worker->store, &command);
}

void ps_routing_abandon(struct ending *ending)
{
	if (ending->message)
		ending->message->ending = NULL;
	ps_ttl_store_abandon(ending->redis_call);
	ps_timer_cancel(ending->worker->timers, &ending->poll_timer);
}

static void on_polled(void *context, const struct penstock_text *reply)
{
	struct call_worker *worker = context;
	worker->poll = NULL;
	struct wire_reader wire = { reply ? *reply : TEXT(""), false };
	for (struct completion completion; wire.rest.length && !wire.failed;) {
		const uint64_t nonce = wire_take(&wire, 8);
		if (ps_completion_take(&wire, &completion))
			ps_ending_start_forwarded(worker, &completion, nonce);
	}
}

void ps_routing_poll(struct call_worker *worker)
{
	struct ttl_command command = command_for(worker_node_id(worker), TTL_COLLECT);
	command.done = on_polled;
	command.context = worker;
	if (!worker->poll)
		worker->poll = ps_ttl_store_send(worker->store, &command);
}

static void on_poll_due(uv_timer_t *poll_timer)
{
	struct call_worker *worker = CONTAINER_OF(poll_timer, struct call_worker, poll_timer);
	if (worker_now(worker).monotonic_ns < worker->polls_until_ns)
		ps_routing_poll(worker);
	else
		uv_timer_stop(poll_timer);
}

void ps_routing_poll_until(struct call_worker *worker, int64_t until_ns)
{
	worker->polls_until_ns = later(worker->polls_until_ns, until_ns);
	if (worker->store && !uv_is_active((uv_handle_t *)&worker->poll_timer))
		uv_timer_start(&worker->poll_timer, on_poll_due, POLL_MS, POLL_MS);
}

/* ---- Starting and stopping ---- */

int ps_routing_open(struct call_worker *worker)
{
	const int error = uv_async_init(&worker->loop->uv, &worker->wakeup, read_messages);
	if (error)
		return error;
	worker->queue->wakeup = &worker->wakeup;
	return uv_timer_init(&worker->loop->uv, &worker->poll_timer);
}

void ps_routing_drain(struct call_worker *worker)
{
	uv_timer_stop(&worker->poll_timer);
	ps_ttl_store_abandon(worker->poll);
	worker->poll = NULL;
	pthread_mutex_lock(&worker->queue->lock);
	worker->queue->wakeup = NULL;
	pthread_mutex_unlock(&worker->queue->lock);
	read_messages(&worker->wakeup);
}

void ps_routing_close(struct call_worker *worker)
{
	handle_close(&worker->wakeup);
	handle_close(&worker->poll_timer);
}
