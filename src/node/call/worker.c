#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "node/call/internal.h"

int ps_call_shared_open(struct call_shared *shared, size_t memory_bytes, size_t worker_count)
{
	ps_clock_init(&shared->clock, NULL);
	shared->memory_bytes = memory_bytes;
	shared->queues = calloc(worker_count, sizeof(*shared->queues));
	int error = shared->queues ? ps_key_secret_random(&shared->secret) : -ENOMEM;
	while (!error && shared->queue_count < worker_count) {
		struct completion_queue *queue = &shared->queues[shared->queue_count++];
		queue->worker = ps_key_hash(&shared->secret, &shared->queue_count, sizeof(size_t)).low;
		pthread_mutex_init(&queue->lock, NULL);
		list_init(&queue->messages);
	}
	return error ? error : ps_idempotency_table_open(&shared->idempotency, memory_bytes, &shared->clock);
}

void ps_call_shared_close(struct call_shared *shared)
{
	for (size_t i = 0; i < shared->queue_count; i++)
		pthread_mutex_destroy(&shared->queues[i].lock);
	free(shared->queues);
	ps_idempotency_table_close(&shared->idempotency);
}

int ps_call_shared_attach(struct call_shared *shared, struct penstock_engine *engine)
{
	return shared->queues ? ps_engine_enable_inline_limits(engine, shared->memory_bytes) : 0;
}

struct state_extension *ps_call_shared_state(struct call_shared *shared)
{
	return shared->queues ? &shared->idempotency.state : NULL;
}

int ps_call_worker_open(struct call_worker *worker)
{
	assert(worker->shared->worker_count < worker->shared->queue_count);
	list_init(&worker->spares);
	list_init(&worker->orphans);
	worker->queue = &worker->shared->queues[worker->shared->worker_count++];
	return ps_routing_open(worker);
}

void ps_call_worker_switch(struct call_worker *worker, struct penstock_caller *caller, size_t *users)
{
	worker->caller = caller;
	worker->users = users;
}

void ps_call_worker_close(struct call_worker *worker)
{
	while (!list_is_empty(&worker->orphans)) {
		struct call *call = call_of(worker->orphans.previous);
		penstock_cancel(&call->job);
		ps_call_reject(call, REPLY_FAILED, "The server is stopping.");
	}
	ps_receipts_close(worker);
	ps_routing_close(worker);
	for (struct call *call; (call = LIST_POP(struct call, &worker->spares, link));) {
		ps_arena_free(&call->arena);
		free(call);
	}
}

uint64_t ps_call_nonce(struct call_worker *worker)
{
	const uint64_t seed[] = { worker->queue->worker, worker->nonce_count++ };
	return ps_key_hash(&worker->shared->secret, seed, sizeof(seed)).low;
}
