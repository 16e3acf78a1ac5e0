/* Gives admitted calls their receipts. The charges travel in the receipt, but permits and breakers' passes cannot, so
 * the worker keeps a call that has any until its receipt is ended or `receipt_ttl` is over. The receipt has the call's
 * slot in it, so finding the call takes no search. */
#include <errno.h>

#include "node/call/internal.h"

#define HELD_MAX 250000 /* for each worker; they take about 1 KiB each */
#define LIFETIME_MAX_NS (100 * PENSTOCK_PERIOD_MAX)

/* ---- Jobs that are kept ---- */

static struct call **slot_at(const struct call_worker *worker, size_t slot)
{
	return slot < worker->held.length / sizeof(struct call *) ? (struct call **)worker->held.bytes + slot : NULL;
}

static void leave_slot(struct call *call)
{
	struct call_worker *worker = call->worker;
	if (!call->slot_number)
		return;
	const uint32_t slot = (uint32_t)call->slot_number - 1;
	assert(*slot_at(worker, slot) == call && worker->held_count);
	ps_timer_cancel(worker->timers, &call->expiry);
	call->slot_number = 0;
	*slot_at(worker, slot) = NULL;
	buffer_append_bytes(&worker->free_slots, &slot, sizeof(slot));
	worker->held_count--;
}

/* The owner may not have read the job's answer yet, so the job is finished only when the call is recycled. */
static void release_job(struct call *call)
{
	leave_slot(call);
	penstock_release(&call->job);
	ps_call_recycle_if_done(call);
}

static void on_expired(struct timer *timer)
{
	release_job(CONTAINER_OF(timer, struct call, expiry));
}

/* Returns: false if there is no room. */
static bool take_slot(struct call *call, int64_t until_ns)
{
	struct call_worker *worker = call->worker;
	if (worker->held_count == HELD_MAX || !buffer_reserve(&worker->held, sizeof(struct call *)))
		return false;
	uint32_t slot = (uint32_t)(worker->held.length / sizeof(struct call *));
	if (worker->free_slots.length) {
		worker->free_slots.length -= sizeof(slot);
		memcpy(&slot, worker->free_slots.bytes + worker->free_slots.length, sizeof(slot));
	} else {
		worker->held.length += sizeof(struct call *);
	}
	*slot_at(worker, slot) = call;
	call->slot_number = (size_t)slot + 1;
	worker->held_count++;
	call->expiry.expired = on_expired;
	ps_timer_set(worker->timers, &call->expiry, until_ns);
	return true;
}

void ps_receipt_release(struct call_worker *worker, const struct receipt *receipt, const struct penstock_report *report)
{
	struct call *const *slot = slot_at(worker, receipt->slot);
	struct call *call = slot ? *slot : NULL;
	if (!call || call->issued.issuer != receipt->id.issuer || call->issued.serial != receipt->id.serial)
		return;
	ps_job_keep_permits_only(&call->job);
	if (report)
		penstock_report_outcome(&call->job, report);
	release_job(call);
}

void ps_receipts_close(struct call_worker *worker)
{
	for (size_t slot = 0; slot_at(worker, slot); slot++)
		if (*slot_at(worker, slot))
			release_job(*slot_at(worker, slot));
	ps_buffer_free(&worker->charges);
	ps_buffer_free(&worker->held);
	ps_buffer_free(&worker->free_slots);
}

/* ---- Receipts ---- */

static struct receipt_id next_id(struct call_worker *worker)
{
	struct receipt_id *next = &worker->next_receipt;
	if (!next->serial) /* at the start, and when the serials are used up */
		next->issuer = ps_call_nonce(worker);
	return (struct receipt_id){ next->issuer, next->serial++ };
}

/* Returns: as ps_receipt_issue. */
static int seal(struct call *call, const struct receipt *receipt)
{
	struct buffer *sealed = &call->worker->scratch;
	buffer_clear(sealed);
	ps_receipt_seal(&call->worker->sealer, receipt, sealed);
	if (sealed->length > RECEIPT_BYTES_MAX)
		return -E2BIG;
	char *text = sealed->failed ? NULL : ps_arena_take(&call->arena, ps_receipt_text_size(sealed->length));
	if (!text)
		return -ENOSPC;
	ps_receipt_format(buffer_text(sealed), text);
	call->reply.receipt = text;
	return 0;
}

int ps_receipt_issue(struct call *call, int64_t due_ns)
{
	struct call_worker *worker = call->worker;
	const struct moment now = worker_now(worker);
	const int64_t wait_ns = later(due_ns - now.monotonic_ns, 0), hold_ns = wait_ns + call->ttls->receipt_ns;
	const int64_t lifetime_ns =
	        later(hold_ns, wait_ns + earlier(ps_job_receipt_lasts_ns(&call->job), LIFETIME_MAX_NS));
	const int64_t key_ns = call->claim ? wait_ns + call->ttls->idempotency_ns : 0;
	struct buffer *charges = &worker->charges;
	buffer_clear(charges);
	struct receipt receipt = {
		.flags = ps_job_write_receipt(&call->job, charges) | (call->claim ? RECEIPT_HAS_KEY : 0),
		.expires_unix_ms = (now.unix_ns + lifetime_ns) / PENSTOCK_MILLISECOND,
		.key_outlives_ms = later(key_ns - lifetime_ns, 0) / PENSTOCK_MILLISECOND,
		.node = worker_node_id(worker),
		.worker = worker_index(worker),
	};
	if (charges->failed)
		return -ENOSPC;
	receipt.charges = buffer_text(charges);
	receipt.id = call->issued = next_id(worker);
	/* With no slot to spare, a breaker does not hear of this outcome. That is no reason to refuse the request. */
	if (ps_job_has_permits(&call->job) && take_slot(call, now.monotonic_ns + hold_ns)) {
		receipt.flags |= RECEIPT_HAS_PERMITS;
		receipt.slot = (uint32_t)call->slot_number - 1;
	} else if (ps_call_holds_permit(call)) {
		return -ENOSPC;
	}
	if (receipt.flags & (RECEIPT_LOCAL | RECEIPT_HAS_PERMITS))
		ps_routing_poll_until(worker, now.monotonic_ns + hold_ns);
	return seal(call, &receipt);
}

void ps_receipt_revoke(struct call *call)
{
	call->issued.issuer = 0;
	leave_slot(call);
}
