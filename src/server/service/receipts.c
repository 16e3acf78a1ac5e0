/* A receipt is an admitted job that is kept, so that its caller can still say how the work went. */
#include <sodium.h>

#include "penstock/protection.h"
#include "server/service/desk.h"
#include "util/text.h"

#define RECEIPTS_MAX 250000 /* for each worker; about 1 KiB each */
#define AMOUNTS_MAX 16

static struct call **slot_at(const struct desk *desk, size_t slot)
{
	return slot < desk->receipts.length / sizeof(struct call *) ? (struct call **)desk->receipts.bytes + slot
	                                                            : NULL;
}

void receipt_revoke(struct call *call)
{
	struct desk *desk = call->desk;
	const uint32_t slot = call->issued.slot;
	if (!call->issued.nonce)
		return;
	alarm_cancel(desk->alarms, &call->expiry);
	call->issued.nonce = 0;
	*slot_at(desk, slot) = NULL;
	buffer_append(&desk->free_slots, (struct penstock_text){ (const char *)&slot, sizeof(slot) });
	desk->receipt_count--;
}

static void close_receipt(struct call *call)
{
	receipt_revoke(call);
	penstock_finish(&call->job);
	call_recycle_if_done(call);
}

static void on_expired(struct alarm *alarm)
{
	close_receipt(CONTAINER_OF(alarm, struct call, expiry));
}

static uint32_t take_slot(struct desk *desk)
{
	uint32_t slot = (uint32_t)(desk->receipts.length / sizeof(struct call *));
	if (desk->free_slots.length) {
		desk->free_slots.length -= sizeof(slot);
		memcpy(&slot, desk->free_slots.bytes + desk->free_slots.length, sizeof(slot));
	} else {
		desk->receipts.length += sizeof(struct call *);
	}
	return slot;
}

bool receipt_issue(struct call *call, int64_t due_ns)
{
	struct desk *desk = call->desk;
	const struct moment now = clock_now(&desk->office->clock);
	const int64_t lifetime_ns = later(due_ns - now.monotonic_ns, 0) + door_of(call)->receipt_ttl_ns;
	if (desk->receipt_count == RECEIPTS_MAX || !buffer_reserve(&desk->receipts, sizeof(struct call *)))
		return false;
	alarm_set(desk->alarms, &call->expiry, now.monotonic_ns + lifetime_ns);
	call->expiry.ring = on_expired;
	call->reply.receipt = call->issued =
	        (struct receipt){ desk->mailbox->desk, desk_nonce(desk), take_slot(desk),
		                  (uint32_t)((now.unix_ns + lifetime_ns) / PENSTOCK_SECOND + 1) };
	*slot_at(desk, call->issued.slot) = call;
	desk->receipt_count++;
	mail_watch(desk);
	return true;
}

/* Returns: how many there are. */
static size_t read_amounts(const struct ending *ending, struct penstock_attribute amounts[AMOUNTS_MAX])
{
	struct penstock_text rest = { ending->amounts, sizeof(ending->amounts) };
	size_t count = 0;
	for (; count < AMOUNTS_MAX && rest.length && *rest.bytes; count++) {
		amounts[count].name = text_cut(&rest, '\0');
		amounts[count].value = text_cut(&rest, '\0');
	}
	return count;
}

enum reply_status receipt_end(struct desk *desk, const struct ending *ending)
{
	struct call *const *slot = slot_at(desk, ending->receipt.slot);
	struct call *call = slot ? *slot : NULL;
	if (!call || call->issued.nonce != ending->receipt.nonce)
		return REPLY_NO_RECEIPT;
	struct penstock_attribute amounts[AMOUNTS_MAX];
	const struct penstock_request truth = { .attributes = amounts,
		                                .attribute_count = read_amounts(ending, amounts),
		                                .cost = { ending->cost_units, ending->decimals },
		                                .look_only = ending->is_free };
	const struct penstock_report report = { .result = ending->result,
		                                .status = ending->http_status,
		                                .duration_ns = ending->duration_ns };
	if (report.result || report.status)
		penstock_report(&call->job, &report);
	if (penstock_settle(&call->job, &truth))
		return REPLY_INVALID;
	close_receipt(call);
	return REPLY_ENDED;
}

void receipts_close(struct desk *desk)
{
	for (size_t slot = 0; slot_at(desk, slot); slot++)
		if (*slot_at(desk, slot))
			close_receipt(*slot_at(desk, slot));
	ps_buffer_free(&desk->receipts);
	ps_buffer_free(&desk->free_slots);
}

char *receipt_format(const struct receipt *receipt, char text[RECEIPT_TEXT_SIZE])
{
	return sodium_bin2hex(text, RECEIPT_TEXT_SIZE, (const unsigned char *)receipt, sizeof(*receipt));
}

const char *ending_set_receipt(struct ending *ending, struct penstock_text text)
{
	const bool is_valid = text.length == RECEIPT_TEXT_SIZE - 1 &&
	                      !sodium_hex2bin((unsigned char *)&ending->receipt, sizeof(ending->receipt), text.bytes,
	                                      text.length, NULL, NULL, NULL);
	return is_valid && ending->receipt.nonce ? NULL : "is not one that a check has given";
}

const char *ending_set_cost(struct ending *ending, struct penstock_text text)
{
	struct penstock_request request = { 0 };
	const char *problem = penstock_request_set_cost(&request, text);
	ending->is_free = request.look_only;
	ending->cost_units = request.cost.units;
	ending->decimals = (uint8_t)request.cost.decimals;
	return problem;
}

const char *ending_add_amount(struct ending *ending, struct penstock_text name, struct penstock_text value)
{
	struct penstock_attribute amounts[AMOUNTS_MAX];
	struct penstock_amount amount;
	const size_t count = read_amounts(ending, amounts);
	const struct penstock_text *last = count ? &amounts[count - 1].value : NULL;
	const size_t used = last ? (size_t)(last->bytes - ending->amounts) + last->length + 1 : 0;
	const char *problem = ps_parse_amount(value, &amount);
	if (problem || !name.length || memchr(name.bytes, '\0', name.length))
		return problem ? problem : "has no proper name";
	if (count == AMOUNTS_MAX || used + name.length + value.length + 2 > sizeof(ending->amounts))
		return "is one too many: give only the attributes that rules take a cost from";
	memcpy(ending->amounts + used, name.bytes, name.length);
	memcpy(ending->amounts + used + name.length + 1, value.bytes, value.length);
	return NULL;
}

const char *ending_set_outcome(struct ending *ending, struct penstock_text text)
{
	struct penstock_amount status;
	if (text_equal_any_case(text, TEXT("success")))
		ending->result = PENSTOCK_SUCCESS;
	else if (text_equal_any_case(text, TEXT("failure")))
		ending->result = PENSTOCK_FAILURE;
	else if (!ps_parse_amount(text, &status) && !status.decimals && status.units >= 100 && status.units < 600)
		ending->http_status = (uint32_t)status.units;
	else
		return "must be success, failure or an HTTP status";
	return NULL;
}
