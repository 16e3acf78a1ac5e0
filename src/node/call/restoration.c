#include "node/call/restoration.h"

#include "node/call/worker.h"

#define ROUND_WRITES 256 /* a few milliseconds of Redis's time, so that requests behind them are not late */
#define LIST_COUNT (1 + IDEMPOTENCY_SHARDS)

/* After this many, which take a few seconds, failed writes are skipped. In a Cluster they may be for a primary that is
 * down, and the others must not wait for it. Its return is a loss of its own. */
#define FAILED_ROUNDS_MAX 30

static void send_round(struct call_restoration *restoration);

static void count_answer(struct call_restoration *restoration, bool is_written)
{
	restoration->has_failed |= !is_written;
	if (--restoration->unanswered)
		return;
	if (restoration->has_failed && restoration->failed_rounds < FAILED_ROUNDS_MAX) {
		restoration->failed_rounds++;
		return;
	}
	if (!restoration->has_failed)
		restoration->failed_rounds = 0;
	restoration->round_start = restoration->round_end;
}

/* The next round follows at once, but a failed one waits for the next report. */
static void on_answer(struct call_restoration *restoration, bool is_written)
{
	count_answer(restoration, is_written);
	if (!restoration->unanswered && (!restoration->has_failed || restoration->failed_rounds == FAILED_ROUNDS_MAX))
		send_round(restoration);
}

static void on_block_written(void *restoration, int found)
{
	on_answer(restoration, found >= 0);
}

static void on_record_written(void *restoration, const struct penstock_text *reply)
{
	on_answer(restoration, reply);
}

static void count_write(struct call_restoration *restoration, bool is_sent)
{
	restoration->unanswered += is_sent;
	restoration->has_failed |= !is_sent;
}

static void write_block(void *context, const struct mark_block *block, int64_t lifetime_ns)
{
	struct call_restoration *restoration = context;
	if (block->shard != LOCAL_SHARD && ps_settlement_needs_restoring(restoration->store, block))
		count_write(restoration, ps_settlement_restore(restoration->store, block, lifetime_ns, on_block_written,
		                                               restoration));
}

static void write_record(void *context, const struct idempotency_entry *entry, struct moment now)
{
	struct call_restoration *restoration = context;
	struct ttl_command command = { .action = TTL_PUT,
		                       .value = { entry->record, entry->length },
		                       .lifetime_ns = entry->expires_ns - now.monotonic_ns,
		                       .done = on_record_written,
		                       .context = restoration };
	memcpy(command.name, entry->name, TTL_NAME_BYTES);
	if (entry->outlasts_loss)
		count_write(restoration, ps_ttl_store_send(restoration->store, &command));
}

static void send_round(struct call_restoration *restoration)
{
	struct call_shared *shared = CONTAINER_OF(restoration, struct call_shared, restoration);
	if (restoration->must_restart) {
		restoration->round_start = (struct table_position){ 0 };
		restoration->failed_rounds = 0;
	}
	restoration->must_restart = restoration->has_failed = false;
	restoration->unanswered = 1; /* for the walk itself, which may write nothing */
	struct table_position *at = &restoration->round_end;
	for (*at = restoration->round_start; at->list < LIST_COUNT && restoration->unanswered <= ROUND_WRITES;) {
		const bool more =
		        at->list ? ps_idempotency_table_walk(&shared->idempotency, at->list - 1, &at->cursor,
		                                             write_record, restoration)
		                 : ps_ended_receipts_walk(&shared->ended, &at->cursor, write_block, restoration);
		if (!more)
			*at = (struct table_position){ at->list + 1, 0 };
	}
	count_answer(restoration, true);
}

bool ps_call_restoration_report(struct loss_reporter *reporter, struct penstock_store *store, bool from_start)
{
	struct call_restoration *restoration = CONTAINER_OF(reporter, struct call_restoration, reporter);
	restoration->store = store;
	restoration->must_restart |= from_start;
	if (!restoration->unanswered)
		send_round(restoration);
	return !restoration->unanswered && restoration->round_start.list == LIST_COUNT;
}
