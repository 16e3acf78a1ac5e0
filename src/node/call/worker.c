#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "node/call/internal.h"

#define SWEEP_MS 200
#define EVICTIONS_PER_SWEEP 64 /* from each shard */

/* ---- The process ---- */

static bool export_list(struct state_extension *state, size_t list, struct key_export *export)
{
	struct call_shared *shared = CONTAINER_OF(state, struct call_shared, state);
	return list < IDEMPOTENCY_SHARDS ? ps_idempotency_table_export(&shared->idempotency, list, export)
	                                 : ps_ended_receipts_export(&shared->ended, export);
}

static int import_key(struct state_extension *state, const struct saved_key *saved, size_t list_length)
{
	struct call_shared *shared = CONTAINER_OF(state, struct call_shared, state);
	return saved->limit_index == ENDED_RECEIPTS_TAG
	               ? ps_ended_receipts_import(&shared->ended, saved, list_length)
	               : ps_idempotency_table_import(&shared->idempotency, saved, list_length);
}

/* A node that decides nothing still hears of the other nodes' refunds. */
static uint64_t count_changes(struct state_extension *state)
{
	return CONTAINER_OF(state, struct call_shared, state)->ended.changes;
}

int ps_call_shared_open(struct call_shared *shared, size_t memory_bytes, size_t worker_count)
{
	ps_clock_init(&shared->clock, NULL);
	shared->memory_bytes = memory_bytes;
	shared->state = (struct state_extension){ .list_count = IDEMPOTENCY_SHARDS + 1,
		                                  .export = export_list,
		                                  .import = import_key,
		                                  .activity = count_changes };
	shared->queues = calloc(worker_count, sizeof(*shared->queues));
	int error = shared->queues ? ps_key_secret_random(&shared->secret) : -ENOMEM;
	while (!error && shared->queue_count < worker_count) {
		struct release_queue *queue = &shared->queues[shared->queue_count++];
		pthread_mutex_init(&queue->lock, NULL);
		list_init(&queue->messages);
	}
	if (!error)
		error = ps_ended_receipts_open(&shared->ended, memory_bytes, &shared->clock);
	return error ? error : ps_idempotency_table_open(&shared->idempotency, memory_bytes, &shared->clock);
}

void ps_call_shared_close(struct call_shared *shared)
{
	for (size_t i = 0; i < shared->queue_count; i++)
		pthread_mutex_destroy(&shared->queues[i].lock);
	free(shared->queues);
	ps_ended_receipts_close(&shared->ended);
	ps_idempotency_table_close(&shared->idempotency);
}

int ps_call_shared_attach(struct call_shared *shared, struct penstock_engine *engine)
{
	return shared->queues ? ps_engine_enable_inline_limits(engine, shared->memory_bytes) : 0;
}

struct loss_reporter *ps_call_shared_reporter(struct call_shared *shared)
{
	shared->restoration.reporter = (struct loss_reporter){ ps_call_restoration_report, shared->issues_receipts };
	return shared->queues ? &shared->restoration.reporter : NULL;
}

struct state_extension *ps_call_shared_state(struct call_shared *shared)
{
	return shared->queues ? &shared->state : NULL;
}

/* ---- A worker ---- */

/* An idle node must give back its room in Redis too, and may have issued receipts before it was restarted. */
static void sweep(uv_timer_t *sweeper)
{
	struct call_worker *worker = CONTAINER_OF(sweeper, struct call_worker, sweeper);
	for (size_t shard = 0; shard < IDEMPOTENCY_SHARDS; shard++)
		ps_idempotency_evict(worker, shard, EVICTIONS_PER_SWEEP);
	if (worker->shared->issues_receipts) {
		ps_routing_poll(worker);
		ps_refund_news_read(worker);
	}
}

int ps_call_worker_open(struct call_worker *worker)
{
	assert(worker->shared->worker_count < worker->shared->queue_count);
	list_init(&worker->spares);
	list_init(&worker->orphans);
	list_init(&worker->claims);
	list_init(&worker->endings);
	worker->queue = &worker->shared->queues[worker->shared->worker_count++];
	worker->sealer.store = worker->store;
	const int error = ps_routing_open(worker);
	if (error)
		return error;
	uv_timer_init(&worker->loop->uv, &worker->sweeper);
	if (worker->store && !worker_index(worker))
		uv_timer_start(&worker->sweeper, sweep, SWEEP_MS, SWEEP_MS);
	return 0;
}

void ps_call_worker_switch(struct call_worker *worker, struct penstock_caller *caller, size_t *users)
{
	worker->caller = caller;
	worker->users = users;
	worker->sealer.node_secret = worker_secret(worker);
}

void ps_call_worker_drain(struct call_worker *worker)
{
	uv_timer_stop(&worker->sweeper);
	ps_ttl_store_abandon(worker->news.call);
	worker->news.call = NULL;
	ps_endings_close(worker);
	ps_routing_drain(worker);
}

void ps_call_worker_close(struct call_worker *worker)
{
	ps_call_worker_drain(worker);
	while (!list_is_empty(&worker->orphans)) {
		struct call *call = call_of(worker->orphans.previous);
		penstock_cancel(&call->job);
		ps_call_reject(call, REPLY_FAILED, "The server is stopping.");
	}
	ps_receipts_close(worker);
	ps_idempotency_close(worker);
	ps_routing_close(worker);
	handle_close(&worker->sweeper);
	ps_buffer_free(&worker->scratch);
	for (struct call *call; (call = LIST_POP(struct call, &worker->spares, link));) {
		ps_arena_free(&call->arena);
		free(call);
	}
}

uint64_t ps_call_nonce(struct call_worker *worker)
{
	const uint64_t seed[] = { worker_index(worker), worker->nonce_count++ };
	return ps_key_hash(&worker->shared->secret, seed, sizeof(seed)).low;
}
