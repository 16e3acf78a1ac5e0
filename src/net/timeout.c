#include "net/timeout.h"

#include "penstock/limit.h"

void ps_timeout_queue_init(struct timeout_queue *queue, struct loop *loop, int64_t length_ns,
                           void (*expired)(struct timeout *timeout))
{
	uv_timer_init(&loop->uv, &queue->timer);
	list_init(&queue->pending);
	queue->expired = expired;
	ps_timeout_queue_set_length(queue, length_ns);
}

void ps_timeout_queue_set_length(struct timeout_queue *queue, int64_t length_ns)
{
	queue->length_ms = (uint64_t)(length_ns / PENSTOCK_MILLISECOND) + 1; /* the loop's clock is rounded down */
}

void ps_timeout_queue_close(struct timeout_queue *queue)
{
	uv_close((uv_handle_t *)&queue->timer, NULL);
}

static void expire(uv_timer_t *timer)
{
	struct timeout_queue *queue = CONTAINER_OF(timer, struct timeout_queue, timer);
	const uint64_t now_ms = uv_now(timer->loop);
	for (struct timeout *first; (first = LIST_FIRST(struct timeout, &queue->pending, link));) {
		if (first->due_ms > now_ms) {
			uv_timer_start(timer, expire, first->due_ms - now_ms, 0);
			return;
		}
		timeout_stop(first);
		queue->expired(first);
	}
}

void ps_timeout_start(struct timeout *timeout, struct timeout_queue *queue)
{
	timeout_stop(timeout);
	timeout->due_ms = uv_now(queue->timer.loop) + queue->length_ms;
	list_append(&queue->pending, &timeout->link);
	if (!uv_is_active((uv_handle_t *)&queue->timer))
		uv_timer_start(&queue->timer, expire, queue->length_ms, 0);
}
