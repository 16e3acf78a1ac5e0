/* A receipt is an admitted job that is kept, so that its caller can still say how the work went. */
#include <sodium.h>

#include "node/call/worker.h"
#include "penstock/protection.h"
#include "util/text.h"

#define RECEIPTS_MAX 250000 /* for each worker; about 1 KiB each */
#define AMOUNTS_MAX 16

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
	ps_timer_cancel(worker->timers, &call->expiry);
	call->issued.nonce = 0;
	*slot_at(worker, slot) = NULL;
	buffer_append(&worker->free_slots, (struct penstock_text){ (const char *)&slot, sizeof(slot) });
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
	const struct moment now = clock_now(&worker->shared->clock);
	const int64_t lifetime_ns = later(due_ns - now.monotonic_ns, 0) + endpoint_of(call)->receipt_ttl_ns;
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

/* Returns: how many there are. */
static size_t read_amounts(const struct completion *completion, struct penstock_attribute amounts[AMOUNTS_MAX])
{
	struct penstock_text rest = { completion->amounts, sizeof(completion->amounts) };
	size_t count = 0;
	for (; count < AMOUNTS_MAX && rest.length && *rest.bytes; count++) {
		amounts[count].name = text_cut(&rest, '\0');
		amounts[count].value = text_cut(&rest, '\0');
	}
	return count;
}

enum call_status ps_receipt_end(struct call_worker *worker, const struct completion *completion)
{
	struct call *const *slot = slot_at(worker, completion->receipt.slot);
	struct call *call = slot ? *slot : NULL;
	if (!call || call->issued.nonce != completion->receipt.nonce)
		return REPLY_NO_RECEIPT;
	struct penstock_attribute amounts[AMOUNTS_MAX];
	const struct penstock_request truth = { .attributes = amounts,
		                                .attribute_count = read_amounts(completion, amounts),
		                                .cost = { completion->cost_units, completion->decimals },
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

char *ps_receipt_format(const struct call_receipt *receipt, char text[RECEIPT_TEXT_SIZE])
{
	return sodium_bin2hex(text, RECEIPT_TEXT_SIZE, (const unsigned char *)receipt, sizeof(*receipt));
}

const char *ps_completion_set_receipt(struct completion *completion, struct penstock_text text)
{
	const bool is_valid = text.length == RECEIPT_TEXT_SIZE - 1 &&
	                      !sodium_hex2bin((unsigned char *)&completion->receipt, sizeof(completion->receipt),
	                                      text.bytes, text.length, NULL, NULL, NULL);
	return is_valid && completion->receipt.nonce ? NULL : "is not one that a check has given";
}

const char *ps_completion_set_cost(struct completion *completion, struct penstock_text text)
{
	struct penstock_request request = { 0 };
	const char *problem = penstock_request_set_cost(&request, text);
	completion->is_free = request.look_only;
	completion->cost_units = request.cost.units;
	completion->decimals = (uint8_t)request.cost.decimals;
	return problem;
}

const char *ps_completion_add_amount(struct completion *completion, struct penstock_text name,
                                     struct penstock_text value)
{
	struct penstock_attribute amounts[AMOUNTS_MAX];
	struct penstock_amount amount;
	const size_t count = read_amounts(completion, amounts);
	const struct penstock_text *last = count ? &amounts[count - 1].value : NULL;
	const size_t used = last ? (size_t)(last->bytes - completion->amounts) + last->length + 1 : 0;
	const char *problem = ps_parse_amount(value, &amount);
	if (problem || !name.length || memchr(name.bytes, '\0', name.length))
		return problem ? problem : "has no proper name";
	if (count == AMOUNTS_MAX || used + name.length + value.length + 2 > sizeof(completion->amounts))
		return "is one too many: give only the attributes that rules take a cost from";
	memcpy(completion->amounts + used, name.bytes, name.length);
	memcpy(completion->amounts + used + name.length + 1, value.bytes, value.length);
	return NULL;
}

const char *ps_completion_set_outcome(struct completion *completion, struct penstock_text text)
{
	struct penstock_amount status;
	if (text_equal_any_case(text, TEXT("success")))
		completion->result = PENSTOCK_SUCCESS;
	else if (text_equal_any_case(text, TEXT("failure")))
		completion->result = PENSTOCK_FAILURE;
	else if (!ps_parse_amount(text, &status) && !status.decimals && status.units >= 100 && status.units < 600)
		completion->http_status = (uint32_t)status.units;
	else
		return "must be success, failure or an HTTP status";
	return NULL;
}
