#include "core/resilience/leases.h"

#include <assert.h>
#include <endian.h>
#include <sodium/crypto_generichash.h>

/* Keys with waiters also poll the store, in case a holder has died or a release notice was lost. All keys together poll
 * at most 100 times a second, unless that would let their records expire. */
#define POLL_NS (100 * PENSTOCK_MILLISECOND)
#define POLL_NS_PER_KEY (10 * PENSTOCK_MILLISECOND)
#define YIELD_NS (260 * PENSTOCK_MILLISECOND) /* just past the time that permits.lua gives a waiter to answer */
#define RENEWALS 4                            /* at least this many in the length of one lease */
#define RENEWAL_NS_MAX PENSTOCK_SECOND        /* so a store that has lost its data soon knows the holders again */

static int64_t lock_and_read_clock(struct penstock_gate *gate)
{
	pthread_mutex_lock(&gate->mutex);
	return clock_now(&gate->clock).monotonic_ns;
}

void ps_lease_begin(struct penstock_gate *gate, int64_t length_ns, void (*wake)(void *context), void *context)
{
	pthread_mutex_lock(&gate->mutex);
	gate->leases = (struct gate_leases){ wake, context, length_ns, gate->leases.reports_due };
	pthread_mutex_unlock(&gate->mutex);
}

void ps_lease_note_change(struct penstock_gate *gate, struct penstock_key_queue *queue)
{
	const bool was_due = heap_next_ns(&gate->leases.reports_due) == 0;
	if (!queue->lease.is_dirty && !queue->lease.report_in_flight) {
		ps_heap_set(&gate->leases.reports_due, &queue->lease.next_report, 0);
		if (!was_due)
			gate->leases.wake(gate->leases.context);
	}
	queue->lease.is_dirty = true;
}

int64_t ps_lease_due_in(struct penstock_gate *gate)
{
	const int64_t now_ns = lock_and_read_clock(gate), due_ns = heap_next_ns(&gate->leases.reports_due);
	pthread_mutex_unlock(&gate->mutex);
	return due_ns == INT64_MAX ? INT64_MAX : later(due_ns - now_ns, 0);
}

static void fill_report(const struct penstock_gate *gate, struct penstock_key_queue *queue, struct lease_report *report)
{
	report->key_queue = queue;
	report->key = queue->node.key;
	report->held = queue->in_flight;
	report->waiting = queue->waiting;
	report->queue = report->listed = 0;
	for (struct penstock_permit *permit = queue->first; permit; permit = permit->next) {
		if (report->listed < LEASE_WAITERS_MAX)
			report->waiters[report->listed++] =
			        (struct lease_waiter){ permits_usable(permit->limit, permit->reserve), permit->reserve,
				                       later(permit->stamp_us, 0) };
		if (permit->deadline_ns > report->made_ns)
			report->queue = gate->max_waiting;
		if (!permit->stamp_us)
			permit->stamp_us = -1; /* reported, but not yet stamped */
	}
}

bool ps_lease_report(struct penstock_gate *gate, struct lease_report *report)
{
	report->made_ns = lock_and_read_clock(gate);
	struct heap_node *due = heap_pop_due(&gate->leases.reports_due, report->made_ns);
	if (due) {
		struct penstock_key_queue *queue = CONTAINER_OF(due, struct penstock_key_queue, lease.next_report);
		assert(!queue->lease.report_in_flight);
		queue->lease.report_in_flight = true;
		queue->lease.is_dirty = false;
		fill_report(gate, queue, report);
	}
	pthread_mutex_unlock(&gate->mutex);
	return due;
}

/* Refuses the waiters that the store did not grant, if they are out of time or beyond the first `room`. */
static void trim_queue(struct penstock_gate *gate, struct penstock_key_queue *queue, uint32_t room, int64_t stamp_us,
                       int64_t now_ns)
{
	uint32_t kept = 0;
	for (struct penstock_permit *permit = queue->first, *next; permit; permit = next) {
		next = permit->next;
		const bool is_new = permit->stamp_us < 0;
		if (!permit->stamp_us)
			continue;
		if (now_ns >= permit->deadline_ns || kept >= (is_new ? room : gate->max_waiting)) {
			ps_gate_end_wait(gate, permit, PENSTOCK_PERMIT_NONE, now_ns);
			queue->lease.is_dirty |= !is_new;
			continue;
		}
		kept++;
		if (is_new)
			permit->stamp_us = stamp_us;
	}
}

static int64_t next_report_ns(const struct penstock_gate *gate, const struct penstock_key_queue *queue, int64_t most_ns,
                              int64_t now_ns)
{
	const int64_t renewal_ns = earlier(gate->leases.length_ns / RENEWALS, RENEWAL_NS_MAX);
	if (!queue->waiting)
		return now_ns + renewal_ns;
	const int64_t poll_ns = later((int64_t)least(gate->waiting, gate->queues.count) * POLL_NS_PER_KEY, POLL_NS);
	int64_t due_ns =
	        now_ns + earlier(earlier(poll_ns, most_ns), queue->in_flight ? renewal_ns : gate->leases.length_ns / 2);
	for (const struct penstock_permit *permit = queue->first; permit; permit = permit->next)
		due_ns = earlier(due_ns, permit->deadline_ns);
	return due_ns;
}

/* most_ns: the longest time until the next report, for a key with waiters. Unlocks the gate. */
static void schedule_report(struct penstock_gate *gate, struct penstock_key_queue *queue, int64_t most_ns,
                            int64_t now_ns)
{
	struct key_lease *lease = &queue->lease;
	assert(lease->report_in_flight);
	lease->report_in_flight = false;
	if (queue->in_flight || queue->waiting || now_ns < lease->recorded_until_ns)
		ps_heap_set(&gate->leases.reports_due, &lease->next_report,
		            lease->is_dirty ? 0 : next_report_ns(gate, queue, most_ns, now_ns));
	else
		ps_key_map_remove(&gate->queues, &queue->node);
	pthread_mutex_unlock(&gate->mutex);
}

void ps_lease_answer(struct penstock_gate *gate, const struct lease_report *report, const struct lease_answer *answer)
{
	struct penstock_key_queue *queue = report->key_queue;
	const int64_t now_ns = lock_and_read_clock(gate);
	const uint32_t granted = (uint32_t)least(answer->granted, report->listed);
	const bool is_recorded = report->held || granted || (report->queue && report->waiting);
	queue->lease.recorded_until_ns = is_recorded ? now_ns + gate->leases.length_ns : 0;
	queue->lease.held_elsewhere = answer->held_elsewhere;
	for (struct penstock_permit *permit = queue->first; permit; permit = permit->next)
		permit->is_unserved = false;

	/* The queue may have changed since the report, so a grant goes only to a waiter that may use as many permits as
	 * the one it was meant for. */
	for (uint32_t index = 0; index < granted && queue->first; index++)
		if (permits_usable(queue->first->limit, queue->first->reserve) >= report->waiters[index].open)
			ps_gate_end_wait(gate, queue->first, PENSTOCK_PERMIT_HELD, now_ns);
	if (granted < report->listed)
		trim_queue(gate, queue, (uint32_t)excess(gate->max_waiting, answer->waiting_elsewhere),
		           answer->stamp_us, now_ns);
	else
		queue->lease.is_dirty |= queue->waiting > 0;
	queue->lease.is_dirty |= report->queue && granted < report->waiting && !queue->waiting;
	schedule_report(gate, queue, answer->yields ? YIELD_NS : INT64_MAX, now_ns);
}

void ps_lease_note_release(struct penstock_gate *gate, struct key key)
{
	pthread_mutex_lock(&gate->mutex);
	struct penstock_key_queue *queue = ps_key_map_find(&gate->queues, key);
	if (queue && queue->waiting)
		ps_lease_note_change(gate, queue);
	pthread_mutex_unlock(&gate->mutex);
}

static bool fits_share(const struct penstock_key_queue *queue, uint32_t nodes)
{
	return nodes == LEASE_ALLOW_ALL ||
	       queue->in_flight < permits_usable(queue->first->limit / nodes, queue->first->reserve);
}

void ps_lease_fail(struct penstock_gate *gate, const struct lease_report *report, uint32_t nodes, bool may_have_run)
{
	struct penstock_key_queue *queue = report->key_queue;
	const int64_t now_ns = lock_and_read_clock(gate);
	if (may_have_run && (report->held || report->waiting))
		queue->lease.recorded_until_ns = now_ns + gate->leases.length_ns;
	queue->lease.held_elsewhere = 0;
	while (queue->first && fits_share(queue, nodes))
		ps_gate_end_wait(gate, queue->first, PENSTOCK_PERMIT_HELD, now_ns);
	for (struct penstock_permit *permit = queue->first; permit; permit = permit->next)
		permit->is_unserved = true;
	trim_queue(gate, queue, gate->max_waiting, -1, now_ns);
	schedule_report(gate, queue, RENEWAL_NS_MAX, now_ns);
}

struct key ps_lease_key(const void *bytes, size_t length)
{
	uint64_t words[2];
	crypto_generichash((unsigned char *)words, sizeof words, bytes, length, NULL, 0);
	return key_from_words(le64toh(words[0]), le64toh(words[1]));
}
