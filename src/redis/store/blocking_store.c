/* The store from penstock_redis_store_new(), for threads with no libuv loop. It forwards each call to the store on the
 * background loop, under that loop's lock, and keeps the completed calls until its own thread picks them up. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "redis/store/store.h"

struct forwarded_call {
	struct link link;
	struct penstock_store_call inner;
	struct penstock_store_call *outer;
	struct blocking_store *store;
	bool complete;
};

static struct penstock_store *lock_loop(const struct penstock_store *base)
{
	struct penstock_redis *redis = blocking_store_of(base)->redis;
	pthread_mutex_lock(&redis->loop_lock);
	return &redis->store->base;
}

static void unlock_loop(const struct penstock_store *base)
{
	struct penstock_redis *redis = blocking_store_of(base)->redis;
	const bool has_work = uv_is_active((uv_handle_t *)&redis->store->flusher);
	pthread_mutex_unlock(&redis->loop_lock);
	if (has_work)
		uv_async_send(&redis->waker);
}

static void on_complete(struct penstock_store_call *inner)
{
	struct forwarded_call *forwarded = CONTAINER_OF(inner, struct forwarded_call, inner);
	struct blocking_store *store = forwarded->store;
	forwarded->complete = true;
	list_append(&store->complete, &forwarded->link);
	if (!store->is_ready && !store->runs_loop)
		store->is_ready = !eventfd_write(store->ready, 1);
}

static void collect(struct blocking_store *store, struct forwarded_call *forwarded)
{
	eventfd_t count;
	link_remove(&forwarded->link);
	if (list_is_empty(&store->complete) && store->is_ready)
		store->is_ready = eventfd_read(store->ready, &count);
}

static bool submit(struct penstock_store *base, struct penstock_store_call *call)
{
	struct blocking_store *store = blocking_store_of(base);
	struct forwarded_call *forwarded = LIST_POP(struct forwarded_call, &store->spares, link);
	if (!forwarded && !(forwarded = malloc(sizeof *forwarded))) {
		for (size_t i = 0; i < call->count; i++)
			call->charges[i].decision = (struct penstock_decision){ .verdict = PENSTOCK_UNAVAILABLE };
		return true;
	}
	*forwarded = (struct forwarded_call){ .inner = *call, .outer = call, .store = store };
	forwarded->inner.done = on_complete;
	call->pending = forwarded;
	struct penstock_store *inner = lock_loop(base);
	const bool complete = inner->methods->submit(inner, &forwarded->inner);
	if (call->blocks && !complete && !store->redis->thread.is_paused)
		pthread_mutex_unlock(&store->redis->loop_lock); /* await() will send it */
	else
		unlock_loop(base);
	if (complete)
		list_append(&store->spares, &forwarded->link);
	return complete;
}

/* Refunds a complete call that was admitted, and that its caller has cancelled. */
static void refund_call(struct penstock_store *inner, const struct penstock_store_call *call)
{
	for (size_t i = 0; i < call->count; i++)
		if (call->rehearse || (!call->charges[i].shadow && call->charges[i].decision.verdict != PENSTOCK_ALLOW))
			return;
	for (size_t i = 0; i < call->count; i++)
		if (call->charges[i].decision.verdict == PENSTOCK_ALLOW)
			inner->methods->settle(inner, &call->charges[i], 0);
}

static void cancel(struct penstock_store *base, struct penstock_store_call *call)
{
	struct forwarded_call *forwarded = call->pending;
	struct penstock_store *inner = lock_loop(base);
	if (forwarded->complete) {
		collect(forwarded->store, forwarded);
		refund_call(inner, call);
	} else {
		inner->methods->cancel(inner, &forwarded->inner);
	}
	unlock_loop(base);
	list_append(&forwarded->store->spares, &forwarded->link);
}

/* One at a time, since a `done` may cancel another call that is complete. */
void penstock_redis_store_dispatch(struct penstock_store *store)
{
	struct blocking_store *blocking = blocking_store_of(store);
	for (bool more = !ps_store_is_on_loop(store); more;) {
		pthread_mutex_lock(&blocking->redis->loop_lock);
		struct forwarded_call *forwarded = LIST_FIRST(struct forwarded_call, &blocking->complete, link);
		if (forwarded)
			collect(blocking, forwarded);
		more = !list_is_empty(&blocking->complete);
		pthread_mutex_unlock(&blocking->redis->loop_lock);
		if (!forwarded)
			return;
		list_append(&blocking->spares, &forwarded->link);
		forwarded->outer->done(forwarded->outer);
	}
}

static void await(struct penstock_store *base, struct penstock_store_call *call)
{
	(void)call;
	struct blocking_store *store = blocking_store_of(base);
	lock_loop(base);
	if (list_is_empty(&store->complete) && !store->redis->thread.is_paused)
		ps_loop_thread_run_until_complete(store);
	const bool has_complete = !list_is_empty(&store->complete);
	unlock_loop(base);
	if (!has_complete)
		poll(&(struct pollfd){ .fd = store->ready, .events = POLLIN }, 1, -1);
	penstock_redis_store_dispatch(base);
}

static void settle(struct penstock_store *base, const struct penstock_store_charge *charge, uint64_t true_cost)
{
	struct penstock_store *inner = lock_loop(base);
	inner->methods->settle(inner, charge, true_cost);
	unlock_loop(base);
}

static void refund(struct penstock_store *base, const struct penstock_store_charge *charge)
{
	struct penstock_store *inner = lock_loop(base);
	inner->methods->refund(inner, charge);
	unlock_loop(base);
}

static void reset(struct penstock_store *base, const struct penstock_store_charge *charge)
{
	struct penstock_store *inner = lock_loop(base);
	inner->methods->reset(inner, charge);
	unlock_loop(base);
}

int penstock_redis_store_new(struct penstock_redis *redis, struct penstock_store **store)
{
	struct blocking_store *made = malloc(sizeof *made);
	if (!made)
		return -ENOMEM;
	*made = (struct blocking_store){ .base.methods = &made->methods,
		                         .methods = *redis->store->base.methods,
		                         .redis = redis,
		                         .ready = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
	if (made->ready < 0) {
		const int error = -errno;
		free(made);
		return error;
	}
	/* The other methods work for both kinds of store, from any thread. */
	made->methods.submit = submit;
	made->methods.cancel = cancel;
	made->methods.wait = await;
	made->methods.settle = settle;
	made->methods.refund = refund;
	made->methods.reset = reset;
	list_init(&made->complete);
	list_init(&made->spares);
	*store = &made->base;
	return 0;
}

int penstock_redis_store_fd(const struct penstock_store *store)
{
	return ps_store_is_on_loop(store) ? -1 : blocking_store_of(store)->ready;
}

void ps_blocking_store_free(struct penstock_store *base)
{
	struct blocking_store *store = blocking_store_of(base);
	LIST_FOR_EACH (struct forwarded_call, spare, &store->spares, link)
		free(spare);
	close(store->ready);
	free(store);
}
