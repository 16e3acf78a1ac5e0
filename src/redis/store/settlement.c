#include "redis/store/settlement.h"

#include <stdlib.h>

#include "redis/store/store.h"

#define NO_INDEX BLOCK_RECEIPTS

struct settlement_call {
	struct batch batch; /* of the call in flight */
	struct settlement_command command;
	struct link changes;     /* adjustments that have not been sent */
	struct mark_block block; /* what the call in flight adds */
	unsigned index;          /* the receipt's in that block, or NO_INDEX */
	bool has_begun, is_last_call, is_abandoned;
	bool has_raised_doubt; /* for the call in flight, and no earlier attempt had */
};

struct mark_block ps_mark_block_of(struct receipt_id id, unsigned marks)
{
	const uint32_t number = id.serial / BLOCK_RECEIPTS;
	struct mark_block block = { id.issuer, number, (uint32_t)((id.issuer + number) % SHARDS), { 0 } };
	block.words[id.serial % BLOCK_RECEIPTS / 16] = (uint64_t)marks << id.serial % 16 * 4;
	return block;
}

static void free_changes(struct link *changes)
{
	for (struct adjustment *change; (change = LIST_POP(struct adjustment, changes, link));)
		free(change);
}

static void free_settlement(struct settlement_call *settlement)
{
	free_changes(&settlement->changes);
	free_changes(&settlement->batch.items);
	ps_batch_destroy(&settlement->batch);
	free(settlement);
}

void ps_settlement_abandon(struct settlement_call *settlement)
{
	if (settlement) {
		settlement->command.marked = settlement->command.resolve = NULL;
		settlement->is_abandoned = true;
		settlement->command.overdue = NULL;
		settlement->command.done = NULL;
	}
}

/* ---- One call ---- */

static bool shares_call(const struct redis_store *store, const struct adjustment *change, unsigned shard)
{
	const unsigned groups = shard_groups(store->client);
	return subject_shard(&change->subject) % groups == shard % groups;
}

/* Returns: false if they do not fit in one call. */
static bool add_changes(struct settlement_call *settlement)
{
	struct batch *batch = &settlement->batch;
	LIST_FOR_EACH (struct adjustment, change, &settlement->changes, link) {
		if (!shares_call(batch->store, change, batch->shard))
			continue;
		if (!batch_has_space(batch, 1))
			return false;
		link_remove(&change->link);
		ps_store_add_adjustment(batch, change);
	}
	return true;
}

/* The block's key and argument go between the batch's keys and its arguments. */
static void seal(struct settlement_call *settlement)
{
	struct batch *batch = &settlement->batch;
	const struct mark_block *block = &settlement->block;
	char name[KEY_NAME_SIZE + 32];
	char *end = ps_key_start(&batch->store->redis->fleet.keys, block->shard, name);
	end += sprintf(end, "ended:%016llx%x", (unsigned long long)block->issuer, block->number);
	ps_resp_string(&batch->other_keys, name, (size_t)(end - name));

	char argument[1 + FIELD_BYTES + sizeof block->words];
	const int64_t lifetime_ms = (settlement->command.lifetime_ns + PENSTOCK_SECOND) / PENSTOCK_MILLISECOND;
	end = wire_put(wire_put(argument, settlement->index, 1), (uint64_t)lifetime_ms, FIELD_BYTES);
	for (size_t i = 0; i < BLOCK_WORDS; i++)
		end = wire_put(end, block->words[i], 8);
	ps_resp_string(&batch->other_keys, argument, sizeof argument);
	ps_batch_seal(batch);
	batch->call.key_count++;
	batch->call.argument_count++;
}

static void on_overdue(struct redis_call *call)
{
	const struct settlement_command *command = &CONTAINER_OF(call, struct settlement_call, batch.call)->command;
	if (command->overdue)
		command->overdue(command->context);
}

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply);

static struct mark_block block_in_doubt(const struct settlement_call *settlement)
{
	struct mark_block block = settlement->block;
	block.shard += IN_DOUBT;
	return block;
}

/* Returns: false if the call must not go out. */
static bool raise_doubt(struct settlement_call *settlement)
{
	const struct settlement_command *command = &settlement->command;
	if (!command->doubt || !settlement->batch.has_hard_cap)
		return true;
	const struct mark_block block = block_in_doubt(settlement);
	const int found = settlement->is_abandoned ? -1 : command->doubt(command->context, &block);
	settlement->has_raised_doubt = !found;
	return found >= 0;
}

static void resolve_doubt(struct settlement_call *settlement)
{
	const struct mark_block block = block_in_doubt(settlement);
	if (settlement->has_raised_doubt && settlement->command.resolve)
		settlement->command.resolve(settlement->command.context, &block);
	settlement->has_raised_doubt = false;
}

static bool send_block(struct settlement_call *settlement, bool with_changes)
{
	struct batch *batch = &settlement->batch;
	struct redis_store *store = batch->store;
	ps_batch_clear(batch);
	ps_redis_call_init(&batch->call, SCRIPT_SETTLEMENT, on_overdue, on_done);
	batch->shard = settlement->block.shard;
	batch->call.slot = store->redis->fleet.keys.slots[batch->shard];
	if (store->closing || !ps_store_reaches(store, batch->shard, false) ||
	    (with_changes && !add_changes(settlement)))
		return false;
	if (settlement->index != NO_INDEX && !ps_fence_call(&store->redis->fleet, batch->shard, &batch->call))
		return false;
	seal(settlement);
	if (raise_doubt(settlement) && ps_client_run(store->client, &batch->call))
		return true;
	resolve_doubt(settlement);
	return false;
}

/* ---- The calls of a settlement ---- */

static bool send_next(struct settlement_call *settlement)
{
	const struct settlement_command *command = &settlement->command;
	const unsigned home = ps_mark_block_of(command->id, 0).shard;
	unsigned shard = home;
	LIST_FOR_EACH (struct adjustment, change, &settlement->changes, link)
		if (!shares_call(settlement->batch.store, change, home))
			shard = subject_shard(&change->subject);
	const bool only_begins = shard != home && !settlement->has_begun;
	settlement->is_last_call = shard == home;
	settlement->block =
	        ps_mark_block_of(command->id, command->marks | (command->marks && !only_begins ? ENDING_DONE : 0));
	settlement->block.shard = only_begins ? home : shard;
	return send_block(settlement, !only_begins);
}

static void finish(struct settlement_call *settlement, int found)
{
	const struct settlement_command command = settlement->command;
	free_settlement(settlement);
	if (command.done)
		command.done(command.context, found);
}

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct settlement_call *settlement = CONTAINER_OF(call, struct settlement_call, batch.call);
	struct batch *batch = &settlement->batch;
	const struct settlement_command *command = &settlement->command;
	const redisReply *marks = ps_reply_item(reply, 0, REDIS_REPLY_INTEGER);
	const redisReply *changed = ps_reply_item(reply, 1, REDIS_REPLY_ARRAY);
	if (!reply && outcome != REDIS_LOST)
		resolve_doubt(settlement);
	if (!marks || (changed && batch->has_hard_cap && !ps_store_keep_adjusted(batch, changed))) {
		finish(settlement, -1);
		return;
	}
	const unsigned found = (unsigned)marks->integer & 15;
	const bool is_made = marks_allow(found, command->marks);
	LIST_FOR_EACH (struct adjustment, change, &batch->items, link)
		ps_exhausted_forget(&batch->store->exhausted, change->local_key);
	free_changes(&batch->items);
	struct mark_block marked = is_made ? settlement->block : ps_mark_block_of(command->id, found);
	marked.shard = settlement->block.shard;
	if (command->marked)
		command->marked(command->context, &marked);
	resolve_doubt(settlement);

	/* Another shard may have had its changes from an earlier attempt, and the rest must still follow. */
	const bool is_over = settlement->is_last_call || (!settlement->has_begun && !is_made);
	settlement->has_begun = true;
	if (is_over || !send_next(settlement))
		finish(settlement, is_over ? (int)found : -1);
}

static struct settlement_call *new_settlement(struct redis_store *store, const struct settlement_command *command)
{
	struct settlement_call *settlement = calloc(1, sizeof *settlement);
	if (!settlement)
		return NULL;
	settlement->batch.store = store;
	settlement->command = *command;
	list_init(&settlement->changes);
	list_init(&settlement->batch.items);
	return settlement;
}

/* Takes what the command adds to the store's outbox. Returns: false if any of it is missing. */
static bool collect_changes(struct settlement_call *settlement)
{
	struct redis_store *store = settlement->batch.store;
	const uint64_t dropped = store->redis->backlog.dropped;
	struct link earlier_changes;
	list_init(&earlier_changes);
	list_splice(&earlier_changes, &store->outbox);
	const bool is_collected = settlement->command.collect(settlement->command.context);
	list_splice(&settlement->changes, &store->outbox);
	list_splice(&store->outbox, &earlier_changes);
	return is_collected && store->redis->backlog.dropped == dropped;
}

struct settlement_call *ps_settlement_send(struct penstock_store *store, const struct settlement_command *command)
{
	struct settlement_call *settlement = new_settlement(store_of(store), command);
	if (!settlement)
		return NULL;
	settlement->index = command->id.serial % BLOCK_RECEIPTS;
	if ((!command->collect || collect_changes(settlement)) && send_next(settlement))
		return settlement;
	free_settlement(settlement);
	return NULL;
}

/* Behind a fence that is open, nothing has been lost, and a call whose marks are in doubt may be on its way. */
bool ps_settlement_needs_restoring(struct penstock_store *store, const struct mark_block *block)
{
	uint64_t marks = 0;
	for (size_t i = 0; i < BLOCK_WORDS; i++)
		marks |= block->words[i];
	return marks &&
	       (block->shard < IN_DOUBT || !fence_is_open(&store_of(store)->redis->fleet, block->shard - IN_DOUBT));
}

struct settlement_call *ps_settlement_restore(struct penstock_store *store, const struct mark_block *block,
                                              int64_t lifetime_ns, void (*done)(void *context, int found),
                                              void *context)
{
	struct settlement_call *settlement = new_settlement(
	        store_of(store),
	        &(struct settlement_command){ .lifetime_ns = lifetime_ns, .done = done, .context = context });
	if (!settlement)
		return NULL;
	settlement->block = *block;
	settlement->block.shard %= IN_DOUBT;
	settlement->index = NO_INDEX;
	settlement->is_last_call = true;
	if (send_block(settlement, false))
		return settlement;
	free_settlement(settlement);
	return NULL;
}

bool ps_fleet_secret(struct penstock_store *store, unsigned char secret[FLEET_SECRET_BYTES])
{
	struct redis_store *on_loop = store_of(store);
	const struct digest *salt = &on_loop->redis->fleet.keys.salt;
	_Static_assert(sizeof on_loop->secret + sizeof *salt == FLEET_SECRET_BYTES, "the secret has these two halves");
	ps_store_reaches(on_loop, 0, false); /* it brings the store's copy of the secret up to date */
	memcpy(mempcpy(secret, &on_loop->secret, sizeof on_loop->secret), salt, sizeof *salt);
	return on_loop->secret_version;
}
