/* Granting, queueing and releasing a gate's permits. Invariant: a permit is granted only while its key has fewer in
 * flight than its limit. */
#include "core/resilience/gate.h"

#include <assert.h>

static bool is_adaptive(const struct penstock_gate *gate)
{
	return gate->limit == PENSTOCK_AUTO;
}

static bool is_leased(const struct penstock_gate *gate)
{
	return gate->leases.length_ns;
}

/* How many more permits this call could take. An adaptive limit may be very small, so there the reserve is rounded up,
 * but one permit is always usable. */
static uint32_t room_for(const struct penstock_gate *gate, const struct penstock_key_queue *queue,
                         const struct penstock_permit *permit)
{
	const uint64_t open =
	        is_adaptive(gate)
	                ? greatest((uint64_t)gate->adaptive.limit * (WHOLE_SHARE - permit->reserve) / WHOLE_SHARE, 1)
	                : permits_usable(permit->limit == PENSTOCK_AUTO ? gate->limit : permit->limit, permit->reserve);
	return (uint32_t)excess(open, (uint64_t)queue->in_flight + queue->lease.held_elsewhere);
}

/* room_for() for a call that has just arrived, which may not overtake a waiter of equal or higher priority. */
static uint32_t room_on_arrival(const struct penstock_gate *gate, const struct penstock_key_queue *queue,
                                const struct penstock_permit *permit)
{
	return queue->first && queue->first->reserve <= permit->reserve ? 0 : room_for(gate, queue, permit);
}

static void grant(struct penstock_gate *gate, struct penstock_permit *permit, int64_t now_ns)
{
	assert(permit->state == PENSTOCK_PERMIT_NONE);
	permit->state = PENSTOCK_PERMIT_HELD;
	permit->since_ns = now_ns;
	permit->queue->in_flight++;
	gate->in_flight++;
}

static void leave_queue(struct penstock_gate *gate, struct penstock_permit *permit)
{
	struct penstock_key_queue *queue = permit->queue;
	assert(queue->waiting && permit->state == PENSTOCK_PERMIT_WAITING);
	*(permit->previous ? &permit->previous->next : &queue->first) = permit->next;
	*(permit->next ? &permit->next->previous : &queue->last) = permit->previous;
	queue->waiting--;
	gate->waiting--;
	permit->state = PENSTOCK_PERMIT_NONE;
}

void ps_gate_end_wait(struct penstock_gate *gate, struct penstock_permit *permit, enum penstock_permit_state state,
                      int64_t now_ns)
{
	leave_queue(gate, permit);
	if (state == PENSTOCK_PERMIT_HELD)
		grant(gate, permit, now_ns);
	permit->wake(permit->context);
}

static void serve_queue(struct penstock_gate *gate, struct penstock_key_queue *queue, int64_t now_ns)
{
	while (queue->first && (now_ns > queue->first->deadline_ns || room_for(gate, queue, queue->first)))
		ps_gate_end_wait(gate, queue->first,
		                 now_ns > queue->first->deadline_ns ? PENSTOCK_PERMIT_NONE : PENSTOCK_PERMIT_HELD,
		                 now_ns);
}

static void close_if_unused(struct penstock_gate *gate, struct penstock_key_queue *queue)
{
	if (!queue->in_flight && !queue->waiting && !queue->lease.report_in_flight &&
	    !queue->lease.next_report.sequence)
		ps_key_map_remove(&gate->queues, &queue->node);
}

static void after_leaving(struct penstock_gate *gate, struct penstock_key_queue *queue, int64_t now_ns)
{
	if (is_leased(gate)) {
		ps_lease_note_change(gate, queue);
		return;
	}
	serve_queue(gate, queue, now_ns);
	close_if_unused(gate, queue);
}

/* Inserts the permit behind every waiter whose reserve is no greater. */
static void enqueue(struct penstock_gate *gate, struct penstock_permit *permit)
{
	struct penstock_key_queue *queue = permit->queue;
	/* Calls with priority are few, so their place is searched for from the front. The rest join at the back. */
	struct penstock_permit *next = NULL;
	if (queue->last && queue->last->reserve > permit->reserve)
		for (next = queue->first; next->reserve <= permit->reserve;)
			next = next->next;
	permit->next = next;
	permit->previous = next ? next->previous : queue->last;
	*(permit->previous ? &permit->previous->next : &queue->first) = permit;
	*(next ? &next->previous : &queue->last) = permit;
	queue->waiting++;
	gate->waiting++;
	permit->state = PENSTOCK_PERMIT_WAITING;
}

static void arrive(struct penstock_gate *gate, struct penstock_permit *permit, int64_t now_ns)
{
	struct penstock_key_queue *queue = permit->queue;
	serve_queue(gate, queue, now_ns);
	if (room_on_arrival(gate, queue, permit)) {
		grant(gate, permit, now_ns);
		return;
	}
	adaptive_note_full(&gate->adaptive);
	if (permit->deadline_ns == now_ns)
		return;
	if (queue->waiting == gate->max_waiting && queue->last->reserve > permit->reserve)
		ps_gate_end_wait(gate, queue->last, PENSTOCK_PERMIT_NONE, now_ns);
	if (queue->waiting < gate->max_waiting)
		enqueue(gate, permit);
}

static void prepare(struct penstock_permit *permit, const struct gate_request *request, int64_t now_ns)
{
	*permit = (struct penstock_permit){
		.wake = permit->wake,
		.context = permit->context,
		.deadline_ns = now_ns + earlier(later(request->max_wait_ns, 0), PENSTOCK_PERIOD_MAX),
		.limit = request->limit,
		.reserve = request->reserve,
	};
}

static struct penstock_key_queue *open_queue(struct penstock_gate *gate, const struct gate_request *request)
{
	return request->limit ? ps_key_map_find_or_add(&gate->queues, is_adaptive(gate) ? GLOBAL_KEY : request->key)
	                      : NULL;
}

/* Unlocks the gate, and returns the permit's state. */
static enum penstock_permit_state report_state(struct penstock_gate *gate, struct penstock_permit *permit,
                                               uint32_t *remaining)
{
	const enum penstock_permit_state state = permit->state;
	*remaining = permit->queue && state == PENSTOCK_PERMIT_HELD ? room_on_arrival(gate, permit->queue, permit) : 0;
	permit->gate = state == PENSTOCK_PERMIT_NONE ? NULL : gate;
	pthread_mutex_unlock(&gate->mutex);
	return state;
}

enum penstock_permit_state ps_gate_join(struct penstock_gate *gate, const struct gate_request *request, int64_t now_ns,
                                        struct penstock_permit *permit, uint32_t *remaining)
{
	pthread_mutex_lock(&gate->mutex);
	/* The lease renewer checks deadlines by the gate's clock, so a leased gate sets them by that clock too. */
	prepare(permit, request, is_leased(gate) ? clock_now(&gate->clock).monotonic_ns : now_ns);
	permit->queue = open_queue(gate, request);
	permit->is_unserved = !permit->queue;
	if (permit->queue && is_leased(gate)) {
		enqueue(gate, permit);
		ps_lease_note_change(gate, permit->queue);
	} else if (permit->queue) {
		arrive(gate, permit, now_ns);
	}
	return report_state(gate, permit, remaining);
}

enum penstock_permit_state ps_gate_poll(struct penstock_permit *permit, int64_t now_ns, uint32_t *remaining)
{
	struct penstock_gate *gate = permit->gate;
	*remaining = 0;
	if (!gate)
		return PENSTOCK_PERMIT_NONE;
	pthread_mutex_lock(&gate->mutex);
	if (permit->state == PENSTOCK_PERMIT_WAITING && now_ns >= permit->deadline_ns && !is_leased(gate)) {
		leave_queue(gate, permit);
		after_leaving(gate, permit->queue, now_ns);
	}
	return report_state(gate, permit, remaining);
}

bool ps_gate_transfer(struct penstock_permit *from, struct penstock_permit *to, const struct gate_request *request,
                      int64_t now_ns)
{
	struct penstock_gate *gate = from->gate;
	if (!gate)
		return false;
	pthread_mutex_lock(&gate->mutex);
	struct penstock_key_queue *queue = from->queue;
	const bool is_waiting = from->state == PENSTOCK_PERMIT_WAITING;
	const bool stands =
	        is_waiting ||
	        (from->state == PENSTOCK_PERMIT_HELD &&
	         (request->limit >= from->limit || queue->in_flight + queue->lease.held_elsewhere <= request->limit));
	if (stands) {
		const struct penstock_permit own = *to;
		*to = *from;
		to->wake = own.wake;
		to->context = own.context;
		to->limit = request->limit;
		from->gate = NULL;
	}
	if (is_waiting) {
		*(to->previous ? &to->previous->next : &queue->first) = to;
		*(to->next ? &to->next->previous : &queue->last) = to;
		after_leaving(gate, queue, now_ns); /* the limit may be higher now */
	}
	pthread_mutex_unlock(&gate->mutex);
	return stands;
}

bool ps_gate_has_queued(const struct penstock_permit *permit)
{
	pthread_mutex_lock(&permit->gate->mutex);
	const bool has_queued = !is_leased(permit->gate) || permit->stamp_us > 0;
	pthread_mutex_unlock(&permit->gate->mutex);
	return has_queued;
}

uint32_t ps_gate_look(struct penstock_gate *gate, const struct gate_request *request, int64_t now_ns)
{
	struct penstock_permit permit = { 0 };
	prepare(&permit, request, now_ns);
	pthread_mutex_lock(&gate->mutex);
	struct penstock_key_queue *queue = open_queue(gate, request);
	const uint32_t room = queue ? room_on_arrival(gate, queue, &permit) : 0;
	if (queue)
		close_if_unused(gate, queue);
	pthread_mutex_unlock(&gate->mutex);
	return room;
}

void ps_gate_learn(struct penstock_gate *gate, enum penstock_result result, int64_t latency_ns, int64_t now_ns)
{
	if (!is_adaptive(gate) || result == PENSTOCK_NO_RESULT)
		return;
	pthread_mutex_lock(&gate->mutex);
	ps_adaptive_learn(&gate->adaptive, latency_ns, result == PENSTOCK_FAILURE, gate->in_flight, now_ns);
	pthread_mutex_unlock(&gate->mutex);
}

void ps_gate_release(struct penstock_permit *permit, int64_t now_ns)
{
	struct penstock_gate *gate = permit->gate;
	if (!gate)
		return;
	pthread_mutex_lock(&gate->mutex);
	const enum penstock_permit_state state = permit->state;
	if (state == PENSTOCK_PERMIT_WAITING) {
		leave_queue(gate, permit);
	} else if (state == PENSTOCK_PERMIT_HELD) {
		assert(permit->queue->in_flight && gate->in_flight);
		permit->queue->in_flight--;
		gate->in_flight--;
		permit->state = PENSTOCK_PERMIT_NONE;
	}
	if (state != PENSTOCK_PERMIT_NONE)
		after_leaving(gate, permit->queue, now_ns);
	permit->gate = NULL;
	pthread_mutex_unlock(&gate->mutex);
}
