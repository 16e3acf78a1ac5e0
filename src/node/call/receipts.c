/* The receipts that a worker has out. Each keeps an admitted call and its job, so that the caller can still refund or
 * settle the charge, and say how the work went. A receipt has its call's slot in it, so finding the call takes no
 * search. */
#include <assert.h>

#include "node/call/internal.h"
#include "penstock/protection.h"

#define RECEIPTS_MAX 250000 /* for each worker; they take about 1 KiB each */

static struct call **slot_at(const struct call_worker *worker, size_t slot)
{
	return slot < worker->receipts.length / sizeof(struct call *) ? (struct call **)worker->receipts.bytes + slot
	                                                              : NULL;
}

void ps_receipt_revoke(struct call *call)
{
	struct call_worker *worker = call->worker;
	const uint32_t slot = call->issued.slot;
	if (!call->issued.nonce)
		return;
	assert(*slot_at(worker, slot) == call && worker->receipt_count);
	ps_timer_cancel(worker->timers, &call->expiry);
	call->issued.nonce = 0;
	*slot_at(worker, slot) = NULL;
	buffer_append_bytes(&worker->free_slots, &slot, sizeof(slot));
	worker->receipt_count--;
}

static void close_receipt(struct call *call)
{
	ps_receipt_revoke(call);
	penstock_finish(&call->job);
	ps_call_recycle_if_done(call);
}

static void on_expired(struct timer *timer)
{
	close_receipt(CONTAINER_OF(timer, struct call, expiry));
}

/* worker->receipts has room for one more. */
static uint32_t take_slot(struct call_worker *worker)
{
	uint32_t slot = (uint32_t)(worker->receipts.length / sizeof(struct call *));
	if (worker->free_slots.length) {
		worker->free_slots.length -= sizeof(slot);
		memcpy(&slot, worker->free_slots.bytes + worker->free_slots.length, sizeof(slot));
	} else {
		worker->receipts.length += sizeof(struct call *);
	}
	return slot;
}

bool ps_receipt_issue(struct call *call, int64_t due_ns)
{
	struct call_worker *worker = call->worker;
	const struct moment now = worker_now(worker);
	const int64_t lifetime_ns = later(due_ns - now.monotonic_ns, 0) + call->ttls->receipt_ns;
	if (worker->receipt_count == RECEIPTS_MAX || !buffer_reserve(&worker->receipts, sizeof(struct call *)))
		return false;
	ps_timer_set(worker->timers, &call->expiry, now.monotonic_ns + lifetime_ns);
	call->expiry.expired = on_expired;
	call->reply.receipt = call->issued =
	        (struct call_receipt){ worker->queue->worker, ps_call_nonce(worker), take_slot(worker),
		                       (uint32_t)((now.unix_ns + lifetime_ns) / PENSTOCK_SECOND + 1) };
	*slot_at(worker, call->issued.slot) = call;
	worker->receipt_count++;
	ps_routing_start_polling(worker);
	return true;
}

enum call_status ps_receipt_end(struct call_worker *worker, const struct completion *completion)
{
	struct call *const *slot = slot_at(worker, completion->receipt.slot);
	struct call *call = slot ? *slot : NULL;
	if (!call || call->issued.nonce != completion->receipt.nonce)
		return REPLY_NO_RECEIPT;
	struct penstock_attribute amounts[COMPLETION_AMOUNTS_MAX];
	const struct penstock_request truth = { .attributes = amounts,
		                                .attribute_count = ps_completion_amounts(completion, amounts),
		                                .cost = completion->cost,
		                                .look_only = completion->is_free };
	const struct penstock_report report = { .result = completion->result,
		                                .status = completion->http_status,
		                                .duration_ns = completion->duration_ns };
	if (report.result || report.status)
		penstock_report(&call->job, &report);
	if (penstock_settle(&call->job, &truth))
		return REPLY_INVALID;
	close_receipt(call);
	return REPLY_ENDED;
}

void ps_receipts_close(struct call_worker *worker)
{
	for (size_t slot = 0; slot_at(worker, slot); slot++)
		if (*slot_at(worker, slot))
			close_receipt(*slot_at(worker, slot));
	ps_buffer_free(&worker->receipts);
	ps_buffer_free(&worker->free_slots);
}
