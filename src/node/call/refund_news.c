/* Tells every node of the fleet which receipts have been refunded. After a loss of data in Redis, a refund comes back
 * with any node's later copy of its key. So its marks must not depend on the node that made it being there too.
 *
 * Each refund is appended to a key for its quarter of a second, and the first worker of each node reads those keys. */
#include "node/call/internal.h"

#define SPAN_NS (250 * PENSTOCK_MILLISECOND)
#define KEPT_SPANS 40
#define LATE_NS (100 * PENSTOCK_MILLISECOND) /* how long after its end a span may still be appended to */
#define ITEM_BYTES 17

static struct ttl_command command_for(int64_t span, enum ttl_action action)
{
	struct ttl_command command = { .action = action, .name = "refunds1", .lifetime_ns = KEPT_SPANS * SPAN_NS };
	wire_put(command.name + 8, (uint64_t)span, 8);
	return command;
}

void ps_refund_news_send(struct call_worker *worker, struct receipt_id id, unsigned marks, int64_t lifetime_ns)
{
	char item[ITEM_BYTES];
	char *end = wire_put(wire_put(wire_put(item, id.issuer, 8), id.serial, 4), marks, 1);
	struct ttl_command command = command_for(worker_now(worker).unix_ns / SPAN_NS, TTL_APPEND);
	command.value =
	        text_between(item, wire_put(end, least((uint64_t)(lifetime_ns / PENSTOCK_SECOND), UINT32_MAX), 4));
	ps_ttl_store_send(worker->store, &command);
}

static void on_read(void *context, const struct penstock_text *reply)
{
	struct call_worker *worker = context;
	struct refund_news *news = &worker->news;
	news->call = NULL;
	if (!reply)
		return;
	struct wire_reader wire = { text_from(*reply, least(news->bytes_read, reply->length)), false };
	while (wire.rest.length >= ITEM_BYTES) {
		const uint64_t issuer = wire_take(&wire, 8);
		const struct receipt_id id = { issuer, (uint32_t)wire_take(&wire, 4) };
		const struct mark_block block = ps_mark_block_of(id, wire_take(&wire, 1) & 15);
		ps_ended_receipts_mark(&worker->shared->ended, id, &block,
		                       (int64_t)wire_take(&wire, 4) * PENSTOCK_SECOND, worker->caller);
	}
	news->bytes_read = news->is_complete ? 0 : reply->length;
	news->span += news->is_complete;
	if (news->is_complete)
		ps_refund_news_read(worker);
}

void ps_refund_news_read(struct call_worker *worker)
{
	struct refund_news *news = &worker->news;
	const int64_t now_ns = worker_now(worker).unix_ns, span = now_ns / SPAN_NS;
	if (news->call)
		return;
	if (news->span < span - KEPT_SPANS || news->span > span)
		*news = (struct refund_news){ .span = span - KEPT_SPANS };
	news->is_complete = now_ns >= (news->span + 1) * SPAN_NS + LATE_NS;
	struct ttl_command command = command_for(news->span, TTL_GET);
	command.done = on_read;
	command.context = worker;
	news->call = ps_ttl_store_send(worker->store, &command);
}
