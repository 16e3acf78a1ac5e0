/* The public calls on a gate: they hash the key, read the clock and, if asked to, block. The logic is in gate.c. */
#include <errno.h>
#include <stdlib.h>

#include "core/resilience/gate.h"

static uint32_t min_limit_of(const struct penstock_gate_options *options)
{
	return (uint32_t)greatest(options->min_limit, 1);
}

static uint32_t max_limit_of(const struct penstock_gate_options *options)
{
	return options->max_limit ? options->max_limit : (uint32_t)greatest(GATE_DEFAULT_MAX_LIMIT, options->min_limit);
}

void ps_gate_configure(struct penstock_gate *gate, const struct penstock_gate_options *options)
{
	pthread_mutex_lock(&gate->mutex);
	gate->limit = options->limit;
	gate->max_waiting = options->queue ? options->queue : GATE_DEFAULT_QUEUE;
	ps_adaptive_bound(&gate->adaptive, min_limit_of(options), max_limit_of(options));
	pthread_mutex_unlock(&gate->mutex);
}

int penstock_gate_new(const struct penstock_gate_options *options, struct penstock_gate **gate)
{
	const uint32_t min_limit = min_limit_of(options), max_limit = max_limit_of(options);
	if ((options->limit > PENSTOCK_PERMITS_MAX && options->limit != PENSTOCK_AUTO) || min_limit > max_limit ||
	    max_limit > PENSTOCK_PERMITS_MAX || options->queue > PENSTOCK_PERMITS_MAX)
		return -EINVAL;
	struct key_secret secret;
	const int error = ps_key_secret_random(&secret);
	if (error)
		return error;
	struct penstock_gate *made = malloc(sizeof *made);
	if (!made)
		return -ENOMEM;
	*made = (struct penstock_gate){
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.queues = { .item_bytes = sizeof(struct penstock_key_queue),
		            .multiplier = ps_key_hash(&secret, "", 0).low | 1 },
		.references = 1,
	};
	ps_gate_configure(made, options);
	ps_clock_init(&made->clock, options->clock);
	ps_local_hash_init(&made->hash, &secret);
	*gate = made;
	return 0;
}

void penstock_gate_free(struct penstock_gate *gate)
{
	if (!gate || atomic_fetch_sub(&gate->references, 1) > 1)
		return;
	ps_key_map_free(&gate->queues);
	pthread_mutex_destroy(&gate->mutex);
	free(gate);
}

static int64_t gate_now(struct penstock_gate *gate)
{
	return clock_now(&gate->clock).monotonic_ns;
}

static uint32_t reserve_of(double share)
{
	const double millionths = share * WHOLE_SHARE + 0.5;
	return millionths >= WHOLE_SHARE ? WHOLE_SHARE - 1 : millionths > 0 ? (uint32_t)millionths : 0;
}

/* The lock-free path. A gate with a fixed limit only counts its calls that have no key, with no lock and no
 * clock. When the first such call has to wait, the count moves to the queue of GLOBAL_KEY for good. A permit that is
 * held but belongs to no queue was granted by this counter. */
#define COUNTER_MOVED UINT64_MAX

enum counter_answer {
	COUNTER_TAKEN,
	COUNTER_FULL,
	COUNTER_GONE
};

static inline enum counter_answer counter_take(struct penstock_gate *gate, uint32_t most)
{
	uint64_t count = atomic_load_explicit(&gate->counted, memory_order_relaxed);
	while (count < most)
		if (atomic_compare_exchange_weak(&gate->counted, &count, count + 1))
			return COUNTER_TAKEN;
	return count == COUNTER_MOVED ? COUNTER_GONE : COUNTER_FULL;
}

/* Returns: false if the count has moved. */
static inline bool counter_release(struct penstock_gate *gate)
{
	uint64_t count = atomic_load_explicit(&gate->counted, memory_order_relaxed);
	while (count != COUNTER_MOVED)
		if (atomic_compare_exchange_weak(&gate->counted, &count, count - 1))
			return true;
	return false;
}

/* Moves the count to the queue of GLOBAL_KEY, unless that has been done.
 * Returns: that queue, which lasts while a permit is held, or NULL if out of memory. It cannot fail for the holder of a
 *          permit whose count has already moved. */
static inline struct penstock_key_queue *counter_move(struct penstock_gate *gate)
{
	pthread_mutex_lock(&gate->mutex);
	struct penstock_key_queue *queue = ps_key_map_find_or_add(&gate->queues, GLOBAL_KEY);
	if (queue && gate->counted != COUNTER_MOVED) {
		const uint64_t count = atomic_exchange(&gate->counted, COUNTER_MOVED);
		queue->in_flight += (uint32_t)count;
		gate->in_flight += count;
	}
	pthread_mutex_unlock(&gate->mutex);
	return queue;
}

/* Tries the lock-free path. Returns: whether that settled it, with the permit held or refused. */
static inline bool join_by_count(struct penstock_gate *gate, const struct penstock_claim *claim,
                                 struct penstock_permit *permit)
{
	if (gate->limit == PENSTOCK_AUTO || (claim && claim->key_length))
		return false;
	const enum counter_answer answer =
	        counter_take(gate, claim ? permits_usable(gate->limit, reserve_of(claim->reserve)) : gate->limit);
	if (answer == COUNTER_GONE || (answer == COUNTER_FULL && claim && claim->max_wait_ns > 0 && counter_move(gate)))
		return false;
	permit->gate = answer == COUNTER_TAKEN ? gate : NULL;
	permit->queue = NULL;
	permit->state = answer == COUNTER_TAKEN ? PENSTOCK_PERMIT_HELD : PENSTOCK_PERMIT_NONE;
	return true;
}

static enum penstock_permit_state join_queue(struct penstock_gate *gate, const struct penstock_claim *claim,
                                             struct penstock_permit *permit)
{
	struct gate_request request = { .key = GLOBAL_KEY, .limit = gate->limit };
	if (claim)
		request = (struct gate_request){ local_hash_of(&gate->hash, claim->key, claim->key_length), gate->limit,
			                         reserve_of(claim->reserve), claim->max_wait_ns };
	uint32_t remaining;
	return ps_gate_join(gate, &request, gate_now(gate), permit, &remaining);
}

enum penstock_permit_state penstock_gate_join(struct penstock_gate *gate, const struct penstock_claim *claim,
                                              struct penstock_permit *permit)
{
	return join_by_count(gate, claim, permit) ? permit->state : join_queue(gate, claim, permit);
}

enum penstock_permit_state penstock_permit_poll(struct penstock_permit *permit)
{
	uint32_t remaining;
	return ps_gate_poll(permit, permit->gate ? gate_now(permit->gate) : 0, &remaining);
}

static void signal_waiter(void *condition)
{
	pthread_cond_signal(condition);
}

static bool wait_for_turn(struct penstock_gate *gate, struct penstock_permit *permit, int64_t max_wait_ns)
{
	const struct timespec deadline = wait_deadline(max_wait_ns);
	pthread_mutex_lock(&gate->mutex);
	while (permit->state == PENSTOCK_PERMIT_WAITING && wait_on(permit->context, &gate->mutex, deadline))
		continue;
	const bool held = permit->state == PENSTOCK_PERMIT_HELD;
	pthread_mutex_unlock(&gate->mutex);
	if (!held)
		ps_gate_release(permit, gate_now(gate));
	return held;
}

bool penstock_gate_enter(struct penstock_gate *gate, const struct penstock_claim *claim, struct penstock_permit *permit)
{
	if (join_by_count(gate, claim, permit))
		return permit->state == PENSTOCK_PERMIT_HELD;
	pthread_cond_t turn = PTHREAD_COND_INITIALIZER;
	permit->wake = signal_waiter;
	permit->context = &turn;
	const enum penstock_permit_state state = join_queue(gate, claim, permit);
	bool held = state == PENSTOCK_PERMIT_HELD;
	if (claim && state == PENSTOCK_PERMIT_WAITING) {
		held = wait_for_turn(gate, permit, claim->max_wait_ns);
		pthread_cond_destroy(&turn);
	}
	permit->context = NULL;
	return held;
}

void penstock_permit_release(struct penstock_permit *permit, enum penstock_result result)
{
	struct penstock_gate *gate = permit->gate;
	if (!gate)
		return;
	if (!permit->queue && counter_release(gate)) {
		permit->gate = NULL;
		permit->state = PENSTOCK_PERMIT_NONE;
		return;
	}
	if (!permit->queue)
		permit->queue = counter_move(gate);
	const int64_t now_ns = gate_now(gate);
	if (gate->limit == PENSTOCK_AUTO && penstock_permit_poll(permit) == PENSTOCK_PERMIT_HELD)
		ps_gate_learn(gate, result, now_ns - permit->since_ns, now_ns);
	ps_gate_release(permit, now_ns);
}

struct penstock_gate_status penstock_gate_get_status(struct penstock_gate *gate)
{
	pthread_mutex_lock(&gate->mutex);
	const uint64_t counted = gate->counted;
	const struct penstock_gate_status status = { gate->limit == PENSTOCK_AUTO ? gate->adaptive.limit : gate->limit,
		                                     gate->in_flight + (counted == COUNTER_MOVED ? 0 : counted),
		                                     gate->waiting };
	pthread_mutex_unlock(&gate->mutex);
	return status;
}
