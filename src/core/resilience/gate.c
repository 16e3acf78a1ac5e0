/* Invariant: a permit is granted only while its lane has fewer in flight than its limit. */
#include "core/resilience/gate.h"

static bool is_adaptive(const struct penstock_gate *gate)
{
	return gate->limit == PENSTOCK_AUTO;
}

static bool is_leased(const struct penstock_gate *gate)
{
	return gate->leases.length_ns;
}

/* An adaptive limit may be a handful, so there a reserve is rounded up, short of taking the only permit. */
static uint32_t room_for(const struct penstock_gate *gate, const struct penstock_lane *lane,
                         const struct penstock_permit *permit)
{
	const uint64_t open =
	        is_adaptive(gate)
	                ? greatest((uint64_t)gate->adaptive.limit * (RESERVE_SCALE - permit->reserve) / RESERVE_SCALE,
	                           1)
	                : permits_usable(permit->limit == PENSTOCK_AUTO ? gate->limit : permit->limit, permit->reserve);
	return (uint32_t)excess(open, (uint64_t)lane->in_flight + lane->lease.held_elsewhere);
}

/* The same, but for a newcomer, who may not overtake. */
static uint32_t room_on_arrival(const struct penstock_gate *gate, const struct penstock_lane *lane,
                                const struct penstock_permit *permit)
{
	return lane->first && lane->first->reserve <= permit->reserve ? 0 : room_for(gate, lane, permit);
}

static void grant(struct penstock_gate *gate, struct penstock_permit *permit, int64_t now_ns)
{
	permit->state = PENSTOCK_PERMIT_HELD;
	permit->since_ns = now_ns;
	permit->lane->in_flight++;
	gate->in_flight++;
}

static void leave_queue(struct penstock_gate *gate, struct penstock_permit *permit)
{
	ps_lane_dequeue(permit->lane, permit);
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

static void serve_queue(struct penstock_gate *gate, struct penstock_lane *lane, int64_t now_ns)
{
	while (lane->first && (now_ns > lane->first->deadline_ns || room_for(gate, lane, lane->first)))
		ps_gate_end_wait(gate, lane->first,
		                 now_ns > lane->first->deadline_ns ? PENSTOCK_PERMIT_NONE : PENSTOCK_PERMIT_HELD,
		                 now_ns);
}

static void close_if_unused(struct penstock_gate *gate, struct penstock_lane *lane)
{
	if (!lane->in_flight && !lane->waiting && !lane->lease.report_in_flight && !lane->lease.turn.sequence)
		ps_key_map_remove(&gate->lanes, &lane->node);
}

static void after_leaving(struct penstock_gate *gate, struct penstock_lane *lane, int64_t now_ns)
{
	if (is_leased(gate)) {
		ps_lease_note_change(gate, lane);
		return;
	}
	serve_queue(gate, lane, now_ns);
	close_if_unused(gate, lane);
}

static void enqueue(struct penstock_gate *gate, struct penstock_permit *permit)
{
	ps_lane_enqueue(permit->lane, permit);
	gate->waiting++;
	permit->state = PENSTOCK_PERMIT_WAITING;
}

static void arrive(struct penstock_gate *gate, struct penstock_permit *permit, int64_t now_ns)
{
	struct penstock_lane *lane = permit->lane;
	serve_queue(gate, lane, now_ns);
	if (room_on_arrival(gate, lane, permit)) {
		grant(gate, permit, now_ns);
		return;
	}
	adaptive_note_full(&gate->adaptive);
	if (permit->deadline_ns == now_ns)
		return;
	if (lane->waiting == gate->queue && lane->last->reserve > permit->reserve)
		ps_gate_end_wait(gate, lane->last, PENSTOCK_PERMIT_NONE, now_ns);
	if (lane->waiting < gate->queue)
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

static struct penstock_lane *open_lane(struct penstock_gate *gate, const struct gate_request *request)
{
	return request->limit ? ps_key_map_find_or_add(&gate->lanes, is_adaptive(gate) ? GLOBAL_KEY : request->key)
	                      : NULL;
}

/* Unlocks the gate. */
static enum penstock_permit_state report_state(struct penstock_gate *gate, struct penstock_permit *permit,
                                               uint32_t *remaining)
{
	const enum penstock_permit_state state = permit->state;
	*remaining = permit->lane && state == PENSTOCK_PERMIT_HELD ? room_on_arrival(gate, permit->lane, permit) : 0;
	permit->gate = state == PENSTOCK_PERMIT_NONE ? NULL : gate;
	pthread_mutex_unlock(&gate->mutex);
	return state;
}

enum penstock_permit_state ps_gate_join(struct penstock_gate *gate, const struct gate_request *request, int64_t now_ns,
                                        struct penstock_permit *permit, uint32_t *remaining)
{
	pthread_mutex_lock(&gate->mutex);
	/* A keeper goes by the gate's clock. */
	prepare(permit, request, is_leased(gate) ? clock_now(&gate->clock).monotonic_ns : now_ns);
	permit->lane = open_lane(gate, request);
	permit->is_unserved = !permit->lane;
	if (permit->lane && is_leased(gate)) {
		enqueue(gate, permit);
		ps_lease_note_change(gate, permit->lane);
	} else if (permit->lane) {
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
		after_leaving(gate, permit->lane, now_ns);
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
	struct penstock_lane *lane = from->lane;
	const bool is_waiting = from->state == PENSTOCK_PERMIT_WAITING;
	const bool stands =
	        is_waiting ||
	        (from->state == PENSTOCK_PERMIT_HELD &&
	         (request->limit >= from->limit || lane->in_flight + lane->lease.held_elsewhere <= request->limit));
	if (stands) {
		const struct penstock_permit own = *to;
		*to = *from;
		to->wake = own.wake;
		to->context = own.context;
		to->limit = request->limit;
		from->gate = NULL;
	}
	if (is_waiting) {
		*(to->previous ? &to->previous->next : &lane->first) = to;
		*(to->next ? &to->next->previous : &lane->last) = to;
		after_leaving(gate, lane, now_ns); /* the limit may be higher now */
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
	struct penstock_lane *lane = open_lane(gate, request);
	const uint32_t room = lane ? room_on_arrival(gate, lane, &permit) : 0;
	if (lane)
		close_if_unused(gate, lane);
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
		permit->lane->in_flight--;
		gate->in_flight--;
		permit->state = PENSTOCK_PERMIT_NONE;
	}
	if (state != PENSTOCK_PERMIT_NONE)
		after_leaving(gate, permit->lane, now_ns);
	permit->gate = NULL;
	pthread_mutex_unlock(&gate->mutex);
}
