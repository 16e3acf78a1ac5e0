/* A store for threads with no libuv loop. It hands its work to the node's own store, under that loop's lock, and
 * collects the completed calls for its thread to pick up. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "redis/store/store.h"

struct relay {
	struct penstock_store base;
	struct penstock_redis *node;
	struct chain_list complete;
	struct chain_list spares;
	int ready; /* readable while any are complete, unless this thread has completed them itself */
	bool is_ready, runs_loop;
};

struct relayed {
	struct chain chain;
	struct penstock_store_call inner;
	struct penstock_store_call *outer;
	struct relay *relay;
	bool complete;
};

static struct relay *relay_of(const struct penstock_store *base)
{
	return CONTAINER_OF(base, struct relay, base);
}

static struct penstock_store *inner_of(const struct penstock_store *base)
{
	return &relay_of(base)->node->store->base;
}

static struct penstock_store *enter(const struct penstock_store *base)
{
	pthread_mutex_lock(&relay_of(base)->node->loop_lock);
	return inner_of(base);
}

static void leave(const struct penstock_store *base)
{
	struct penstock_redis *node = relay_of(base)->node;
	const bool has_work = uv_is_active((uv_handle_t *)&node->store->flusher);
	pthread_mutex_unlock(&node->loop_lock);
	if (has_work)
		uv_async_send(&node->waker);
}

static void on_complete(struct penstock_store_call *inner)
{
	struct relayed *relayed = CONTAINER_OF(inner, struct relayed, inner);
	struct relay *relay = relayed->relay;
	relayed->complete = true;
	chain_append(&relay->complete, &relayed->chain);
	if (!relay->is_ready && !relay->runs_loop)
		relay->is_ready = !eventfd_write(relay->ready, 1);
}

static void collect(struct relay *relay, struct relayed *relayed)
{
	eventfd_t count;
	chain_remove(&relay->complete, &relayed->chain);
	if (!relay->complete.count && relay->is_ready)
		relay->is_ready = eventfd_read(relay->ready, &count);
}

static bool submit(struct penstock_store *base, struct penstock_store_call *call)
{
	struct relay *relay = relay_of(base);
	struct chain *spare = chain_shift(&relay->spares);
	struct relayed *relayed = spare ? CONTAINER_OF(spare, struct relayed, chain) : malloc(sizeof *relayed);
	if (!relayed) {
		for (size_t i = 0; i < call->count; i++)
			call->charges[i].decision = (struct penstock_decision){ .verdict = PENSTOCK_UNAVAILABLE };
		return true;
	}
	*relayed = (struct relayed){ .inner = *call, .outer = call, .relay = relay };
	relayed->inner.done = on_complete;
	call->pending = relayed;
	struct penstock_store *inner = enter(base);
	const bool complete = inner->methods->submit(inner, &relayed->inner);
	if (call->blocks && !complete && !relay->node->thread.has_stand_in)
		pthread_mutex_unlock(&relay->node->loop_lock); /* await() will send it */
	else
		leave(base);
	if (complete)
		chain_append(&relay->spares, &relayed->chain);
	return complete;
}

static void give_back(struct penstock_store *inner, const struct penstock_store_call *call)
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
	struct relayed *relayed = call->pending;
	struct penstock_store *inner = enter(base);
	if (relayed->complete) {
		collect(relayed->relay, relayed);
		give_back(inner, call);
	} else {
		inner->methods->cancel(inner, &relayed->inner);
	}
	leave(base);
	chain_append(&relayed->relay->spares, &relayed->chain);
}

/* One at a time, since a `done` may cancel another call that is complete. */
void penstock_redis_store_dispatch(struct penstock_store *store)
{
	struct relay *relay = relay_of(store);
	for (bool more = !ps_store_is_on_loop(store); more;) {
		pthread_mutex_lock(&relay->node->loop_lock);
		struct relayed *relayed =
		        relay->complete.first ? CONTAINER_OF(relay->complete.first, struct relayed, chain) : NULL;
		if (relayed)
			collect(relay, relayed);
		more = relay->complete.count;
		pthread_mutex_unlock(&relay->node->loop_lock);
		if (!relayed)
			return;
		chain_append(&relay->spares, &relayed->chain);
		relayed->outer->done(relayed->outer);
	}
}

static void stand_in(struct relay *relay)
{
	ps_thread_relieve(relay->node);
	while (!relay->complete.count) {
		ps_thread_await_work(relay->node, relay->ready);
		relay->runs_loop = true;
		uv_run(&relay->node->loop, UV_RUN_NOWAIT);
		relay->runs_loop = false;
	}
	ps_thread_resume(relay->node);
}

static void await(struct penstock_store *base, struct penstock_store_call *call)
{
	(void)call;
	struct relay *relay = relay_of(base);
	enter(base);
	if (!relay->complete.count && !relay->node->thread.has_stand_in)
		stand_in(relay);
	const bool has_complete = relay->complete.count;
	leave(base);
	if (!has_complete)
		poll(&(struct pollfd){ .fd = relay->ready, .events = POLLIN }, 1, -1);
	penstock_redis_store_dispatch(base);
}

static void settle(struct penstock_store *base, const struct penstock_store_charge *charge, uint64_t true_cost)
{
	struct penstock_store *inner = enter(base);
	inner->methods->settle(inner, charge, true_cost);
	leave(base);
}

static void refund(struct penstock_store *base, const struct penstock_store_charge *charge)
{
	struct penstock_store *inner = enter(base);
	inner->methods->refund(inner, charge);
	leave(base);
}

static void reset(struct penstock_store *base, const struct penstock_store_charge *charge)
{
	struct penstock_store *inner = enter(base);
	inner->methods->reset(inner, charge);
	leave(base);
}

/* Binding touches only the node, which has its own lock. */
static int bind_rule(struct penstock_store *base, const struct penstock_shared_rule *rule, void **binding)
{
	return inner_of(base)->methods->bind(inner_of(base), rule, binding);
}

static void unbind_rule(struct penstock_store *base, void *binding)
{
	inner_of(base)->methods->unbind(inner_of(base), binding);
}

static int lend(struct penstock_store *base, const struct penstock_shared_rule *rule, struct penstock_gate *gate,
                int64_t lease_ns)
{
	return ps_lender_lend(relay_of(base)->node, rule, gate, lease_ns);
}

static int64_t redis_time(const struct penstock_store *base)
{
	return node_now(relay_of(base)->node).unix_ns;
}

static size_t room(struct penstock_store *base, void *binding)
{
	return inner_of(base)->methods->room(inner_of(base), binding);
}

int penstock_redis_store_new(struct penstock_redis *redis, struct penstock_store **store)
{
	static const struct penstock_store_methods methods = {
		.bind = bind_rule,
		.unbind = unbind_rule,
		.submit = submit,
		.cancel = cancel,
		.wait = await,
		.settle = settle,
		.refund = refund,
		.reset = reset,
		.lend = lend,
		.unix_ns = redis_time,
		.room = room,
	};
	struct relay *relay = malloc(sizeof *relay);
	if (!relay)
		return -ENOMEM;
	*relay = (struct relay){ .base.methods = &methods,
		                 .node = redis,
		                 .ready = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
	if (relay->ready < 0) {
		const int error = -errno;
		free(relay);
		return error;
	}
	*store = &relay->base;
	return 0;
}

int penstock_redis_store_fd(const struct penstock_store *store)
{
	return ps_store_is_on_loop(store) ? -1 : relay_of(store)->ready;
}

void ps_relay_free(struct penstock_store *store)
{
	struct relay *relay = relay_of(store);
	for (struct chain *item; (item = chain_shift(&relay->spares));)
		free(CONTAINER_OF(item, struct relayed, chain));
	close(relay->ready);
	free(relay);
}
