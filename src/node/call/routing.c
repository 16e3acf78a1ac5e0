/* Takes a completion to the worker that holds its receipt, since only the thread that submitted a job can end it. To
 * another worker of this process it goes as a message, which comes back with the result. To another node it goes
 * through Redis: it is appended to a key that the worker there polls. */
#include <stdlib.h>

#include "node/call/internal.h"

#define POLL_MS 20
#define FORWARDED_TTL_NS PENSTOCK_MINUTE

struct completion_message {
	struct link link;
	struct completion_queue *sender;
	struct call *call; /* only the sender's thread uses it; NULL once the call is released */
	struct completion completion;
	enum call_status status; /* 0 until the receiver has ended the receipt */
};

static void answer_with(struct call *call, enum call_status status)
{
	ps_call_reject(call, status,
	               status == REPLY_NO_RECEIPT ? "This receipt has been used, has expired, or is not from here."
	               : status == REPLY_INVALID
	                       ? "A rule cannot take that cost: it is too large or has too many decimals."
	               : status == REPLY_FAILED ? "The node that holds this receipt cannot be reached."
	                                        : NULL);
}

static bool deliver(struct completion_queue *queue, struct completion_message *message)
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

static struct completion_message *next_message(struct completion_queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	struct completion_message *message = LIST_POP(struct completion_message, &queue->messages, link);
	pthread_mutex_unlock(&queue->lock);
	return message;
}

static void read_messages(uv_async_t *wakeup)
{
	struct call_worker *worker = CONTAINER_OF(wakeup, struct call_worker, wakeup);
	for (struct completion_message *message; (message = next_message(worker->queue));) {
		if (!message->status) {
			message->status = ps_receipt_end(worker, &message->completion);
			if (deliver(message->sender, message))
				continue;
		} else if (message->call) {
			message->call->message = NULL;
			answer_with(message->call, message->status);
		}
		free(message);
	}
}

static void send_message(struct call *call, struct completion_queue *queue, const struct completion *completion)
{
	struct completion_message *message = malloc(sizeof(*message));
	if (message)
		*message = (struct completion_message){ .sender = call->worker->queue,
			                                .call = call,
			                                .completion = *completion };
	if (message && deliver(queue, message)) {
		call->message = message;
		return;
	}
	free(message);
	answer_with(call, REPLY_FAILED);
}

void ps_routing_abandon(struct call *call)
{
	if (call->message)
		call->message->call = NULL;
	call->message = NULL;
}

static struct ttl_command command_for(uint64_t worker, enum ttl_action action)
{
	struct ttl_command command = { .action = action, .lifetime_ns = FORWARDED_TTL_NS };
	wire_put(wire_put((char *)command.name, worker, 8), COMPLETION_VERSION, 1);
	return command;
}

static void on_forwarded(void *context, const struct penstock_text *reply)
{
	struct call *call = context;
	call->redis_call = NULL;
	answer_with(call, reply && !reply->length ? REPLY_FORWARDED : REPLY_FAILED);
}

static void forward_to_node(struct call *call, const struct completion *completion)
{
	struct ttl_command command = command_for(completion->receipt.worker, TTL_APPEND);
	char bytes[COMPLETION_BYTES];
	command.value = text_between(bytes, ps_completion_put(bytes, completion));
	command.done = on_forwarded;
	command.context = call;
	call->redis_call = ps_ttl_store_send(call->worker->store, &command);
	if (!call->redis_call)
		answer_with(call, REPLY_FAILED);
}

static struct completion_queue *find_queue(const struct call_shared *shared, uint64_t worker)
{
	for (size_t i = 0; i < shared->queue_count; i++)
		if (shared->queues[i].worker == worker)
			return &shared->queues[i];
	return NULL;
}

void ps_call_end_receipt(struct call *call, const struct completion *completion)
{
	struct call_worker *worker = call->worker;
	struct completion_queue *queue = find_queue(worker->shared, completion->receipt.worker);
	const int64_t unix_s = worker_now(worker).unix_ns / PENSTOCK_SECOND;
	assert(call->stage == CALL_NEW);
	call->stage = CALL_COMPLETING;
	if (queue == worker->queue)
		answer_with(call, ps_receipt_end(worker, completion));
	else if (queue)
		send_message(call, queue, completion);
	else if (worker->store && unix_s <= completion->receipt.expires_unix_s)
		forward_to_node(call, completion);
	else
		answer_with(call, REPLY_NO_RECEIPT);
	call->is_submitting = false;
}

static void on_polled(void *context, const struct penstock_text *reply)
{
	struct call_worker *worker = context;
	struct completion completion;
	worker->poll = NULL;
	struct wire_reader wire = { reply ? *reply : TEXT(""), false };
	while (ps_completion_take(&wire, &completion))
		ps_receipt_end(worker, &completion);
}

static void poll_redis(uv_timer_t *poll_timer)
{
	struct call_worker *worker = CONTAINER_OF(poll_timer, struct call_worker, poll_timer);
	struct ttl_command command = command_for(worker->queue->worker, TTL_COLLECT);
	command.done = on_polled;
	command.context = worker;
	if (!worker->receipt_count)
		uv_timer_stop(poll_timer);
	else if (!worker->poll)
		worker->poll = ps_ttl_store_send(worker->store, &command);
}

void ps_routing_start_polling(struct call_worker *worker)
{
	if (worker->store && !uv_is_active((uv_handle_t *)&worker->poll_timer))
		uv_timer_start(&worker->poll_timer, poll_redis, POLL_MS, POLL_MS);
}

int ps_routing_open(struct call_worker *worker)
{
	const int error = uv_async_init(&worker->loop->uv, &worker->wakeup, read_messages);
	if (error)
		return error;
	worker->queue->wakeup = &worker->wakeup;
	return uv_timer_init(&worker->loop->uv, &worker->poll_timer);
}

void ps_call_worker_drain(struct call_worker *worker)
{
	pthread_mutex_lock(&worker->queue->lock);
	worker->queue->wakeup = NULL;
	pthread_mutex_unlock(&worker->queue->lock);
	read_messages(&worker->wakeup);
}

void ps_routing_close(struct call_worker *worker)
{
	ps_call_worker_drain(worker);
	ps_ttl_store_abandon(worker->poll);
	handle_close(&worker->wakeup);
	handle_close(&worker->poll_timer);
}
