#include "node/call/worker.h"

#include <errno.h>
#include <stdlib.h>

int ps_call_shared_open(struct call_shared *shared, const struct service_settings *settings, size_t worker_count)
{
	ps_clock_init(&shared->clock, NULL);
	shared->queues = calloc(worker_count, sizeof(*shared->queues));
	int error = shared->queues ? ps_key_secret_random(&shared->secret) : -ENOMEM;
	while (!error && shared->queue_count < worker_count) {
		struct completion_queue *queue = &shared->queues[shared->queue_count++];
		queue->worker = ps_key_hash(&shared->secret, &shared->queue_count, sizeof(size_t)).low;
		pthread_mutex_init(&queue->lock, NULL);
		list_init(&queue->messages);
	}
	if (!error)
		error = ps_ttl_map_open(&shared->answers, sizeof(struct idempotency_entry), settings->memory_bytes);
	return error ? error : ps_ttl_map_open(&shared->own_limits, sizeof(struct kept_state), settings->memory_bytes);
}

void ps_call_shared_close(struct call_shared *shared)
{
	for (size_t i = 0; i < shared->queue_count; i++)
		pthread_mutex_destroy(&shared->queues[i].lock);
	free(shared->queues);
	ps_ttl_map_close(&shared->answers);
	ps_ttl_map_close(&shared->own_limits);
}

int ps_call_worker_open(struct call_worker *worker)
{
	list_init(&worker->spares);
	list_init(&worker->orphans);
	worker->queue = &worker->shared->queues[worker->shared->worker_count++];
	return ps_routing_open(worker);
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
	own_limits_close(worker);
	for (struct link *link = worker->spares.next; link != &worker->spares;) {
		struct call *call = call_of(link);
		link = link->next;
		ps_arena_free(&call->arena);
		free(call);
	}
}

uint64_t ps_call_nonce(struct call_worker *worker)
{
	const uint64_t seed[] = { worker->queue->worker, worker->nonces++ };
	return ps_key_hash(&worker->shared->secret, seed, sizeof(seed)).low;
}
