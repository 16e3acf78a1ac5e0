/* Keeps a copy (redis/fleet/copies.h) of each value of a hard cap that a call has written. Redis replies with the
 * values that it found, so those that it left are worked out here, by the same code as in the module. */
#include <stdlib.h>

#include "redis/module/program.h"
#include "redis/store/store.h"

/* What one call did to one key. */
struct key_write {
	const struct subject *subject;
	const struct key_schema *schema;
	struct copy_terms terms;
	int64_t amount, top_up;
	int64_t found_expires_ms; /* needed only if the call may have brought the expiry forward */
};

struct kept_call {
	struct batch *batch;
	const redisReply *reply;
	struct version version;
	int64_t redis_ns;
};

/* ---- Either kind of call ---- */

static struct penstock_text found_value(const struct kept_call *call, size_t index)
{
	const redisReply *value = ps_reply_item(call->reply, index, REDIS_REPLY_STRING);
	return value ? (struct penstock_text){ value->str, value->len } : TEXT("");
}

static bool keep(const struct kept_call *call, const struct key_write *write, const struct copy_update *update)
{
	struct fleet *fleet = &call->batch->store->redis->fleet;
	const enum keep_result result =
	        ps_copies_keep(&fleet->copies, update, &ps_recovery_of(fleet, call->batch->shard)->epoch);
	if (result == COPY_NO_ROOM)
		ps_health_report(
		        &fleet->health, REDIS_NOTICE,
		        "`memory` is full, so some keys of hard caps would not be restored after a loss in Redis");
	return result == COPY_KEPT || (result == COPY_NO_ROOM && !write->terms.is_required);
}

/* A migration has emptied the key under its rule's other schemas, and an older copy must not fill that again. */
static bool keep_migration(const struct kept_call *call, const struct key_write *write, struct copy_update update)
{
	struct other_schemas others;
	bool is_kept = true;
	update.value.length = update.change_count = 0;
	if (!ps_schemas_others(&call->batch->store->redis->fleet.schemas, write->schema, &others))
		return true;
	for (size_t i = 0; i < others.count; i++) {
		update.schema = others.schemas[i];
		is_kept &= keep(call, write, &update);
	}
	return is_kept;
}

static bool keep_key(const struct kept_call *call, size_t index, const struct key_write *write,
                     const struct stored_value *stored)
{
	const struct penstock_text found = found_value(call, index);
	struct buffer *scratch = &call->batch->store->scratch;
	buffer_rewind(scratch);
	char *value = buffer_open(scratch, found.length + VALUE_GROWTH_MAX + BATCH_STEPS_MAX * VALUE_RECORD_BYTES);
	if (!value)
		return false;
	const struct moment now = { call->redis_ns, call->redis_ns };
	const int64_t now_ms = call->redis_ns / PENSTOCK_MILLISECOND;
	const int64_t counts_until_ms =
	        stored->exists ? algorithm_expiry(&stored->limit, stored->state, now) / PENSTOCK_MILLISECOND
	                       : write->found_expires_ms;
	struct copy_change changes[2];
	struct copy_update update = {
		*write->schema,
		write->subject->values,
		write->terms,
		call->version,
		{ value, ps_value_write(stored, (unsigned char *)value) },
		later(ps_value_expiry_ms(stored, call->redis_ns), write->found_expires_ms),
		now_ms,
		.changes = changes,
	};
	changes[update.change_count++] = ps_copy_change(call->version, write->amount, found, now_ms, counts_until_ms);
	if (write->top_up) {
		changes[1] = ps_copy_change(call->version, write->top_up, found, now_ms, counts_until_ms);
		changes[update.change_count++].is_top_up = true;
	}
	return update.expires_ms <= now_ms || (keep(call, write, &update) && (!call->batch->keys[index].migrates ||
	                                                                      keep_migration(call, write, update)));
}

static bool open_call(struct kept_call *call, struct batch *batch, const redisReply *reply)
{
	*call = (struct kept_call){ batch, .reply = reply };
	return ps_reply_time(reply, batch->key_count, &call->redis_ns) &&
	       ps_recovery_read_version(&batch->store->redis->fleet, &batch->call.fence, reply, &call->version);
}

/* ---- Checks ---- */

static int64_t plus(int64_t sum, uint64_t amount)
{
	return (int64_t)least((uint64_t)sum + amount, PENSTOCK_COUNT_MAX);
}

/* A key that is only refused may have been charged by nodes that have gone, or before its rule was a hard cap. */
static bool is_worth_a_copy(struct redis_store *store, const struct limit_check *check)
{
	struct copies *copies = &store->redis->fleet.copies;
	return !check->is_new_key &&
	       ps_copies_keys_left(copies, &check->target.schema, check->target.copy) == SIZE_MAX &&
	       !ps_copies_have(copies, &check->target.subject);
}

bool ps_store_keep_checked(struct redis_store *store, struct batch *batch, const redisReply *reply)
{
	struct kept_call call;
	struct key_write writes[BATCH_KEYS_MAX];
	if (!open_call(&call, batch, reply))
		return false;
	memset(writes, 0, batch->key_count * sizeof *writes);
	LIST_FOR_EACH (const struct limit_check, check, &batch->items, link) {
		const struct check_target *target = &check->target;
		struct key_write *write = &writes[check->key_index];
		if (!target->copy.bytes || !check->evaluated ||
		    !(check->charged || batch->keys[check->key_index].migrates || is_worth_a_copy(store, check)))
			continue;
		*write = (struct key_write){ &target->subject, &target->schema, target->copy, write->amount,
			                     .top_up = write->top_up };
		int64_t *sum = check->operation == PENSTOCK_TOP_UP ? &write->top_up : &write->amount;
		*sum = plus(*sum, check->charged ? check->cost : 0);
	}
	const struct subject *subjects[BATCH_KEYS_MAX];
	size_t count = 0;
	for (size_t i = 0; i < batch->key_count; i++)
		count += (subjects[count] = writes[i].subject) != NULL;
	if (count > 4)
		ps_copies_prefetch(&store->redis->fleet.copies, subjects, count);
	bool is_kept = true;
	for (size_t i = 0; i < batch->key_count; i++)
		is_kept &= !writes[i].subject || keep_key(&call, i, &writes[i], &store->replay_space.keys[i].stored);
	return is_kept;
}

/* ---- Adjustments ---- */

struct program_replay {
	struct program program;
	struct program_key keys[BATCH_KEYS_MAX];
	struct key_write writes[BATCH_KEYS_MAX];
	unsigned char bytes[];
};

/* As ps_algorithm_used, but no top-up hides a change. */
static int64_t use_of(const struct stored_value *stored, int64_t redis_ns)
{
	if (!stored->exists)
		return 0;
	if (stored->limit.algorithm == PENSTOCK_TOTAL)
		return (int64_t)stored->state->total.used;
	if (stored->limit.algorithm == PENSTOCK_FIXED_WINDOW && redis_ns < stored->state->fixed.ends_ns)
		return fixed_window_net_use(&stored->state->fixed);
	return (int64_t)ps_algorithm_used(&stored->limit, stored->state, (struct moment){ redis_ns, redis_ns });
}

static struct program_replay *read_program(const struct batch *batch)
{
	const size_t step_bytes = batch->step_count * sizeof *batch->steps, length = 1 + step_bytes + batch->ops.length;
	struct program_replay *replay = malloc(sizeof *replay + length);
	if (!replay)
		return NULL;
	*replay->bytes = (unsigned char)batch->step_count;
	memcpy(mempcpy(replay->bytes + 1, batch->steps, step_bytes), batch->ops.bytes, batch->ops.length);
	memset(replay->writes, 0, batch->key_count * sizeof *replay->writes);
	if (!ps_program_read(&replay->program, replay->bytes, length, batch->key_count))
		return replay;
	free(replay);
	return NULL;
}

/* `states` has room for all the keys. The adjustments are in the order of the steps. */
static bool keep_replayed(const struct kept_call *call, struct program_replay *replay, char *states)
{
	const struct batch *batch = call->batch;
	const struct program_step *step = batch->steps;
	LIST_FOR_EACH (const struct adjustment, item, &batch->items, link)
		replay->writes[step++->key] = (struct key_write){ &item->subject, &item->schema, .terms = item->copy };
	for (size_t i = 0; i < batch->key_count; i++) {
		const struct penstock_text found = found_value(call, i);
		struct stored_value before = { .state = (union state *)(void *)states };
		if (copy_can_hold(found) && stored_read_any(&before, found)) {
			replay->writes[i].amount = -use_of(&before, call->redis_ns);
			replay->writes[i].found_expires_ms = ps_value_expiry_ms(&before, call->redis_ns);
		}
		ps_program_key_init(&replay->program, &replay->keys[i], found.bytes, found.length, states);
		states += ps_program_state_bytes(&replay->program, found.length);
	}
	ps_program_run(&replay->program, replay->keys, call->redis_ns);
	bool is_kept = true;
	for (size_t i = 0; i < batch->key_count; i++) {
		if (!replay->writes[i].terms.bytes || !replay->keys[i].changed)
			continue;
		replay->writes[i].amount += use_of(&replay->keys[i].stored, call->redis_ns);
		is_kept &= keep_key(call, i, &replay->writes[i], &replay->keys[i].stored);
	}
	return is_kept;
}

bool ps_store_keep_adjusted(struct batch *batch, const redisReply *reply)
{
	struct kept_call call;
	struct program_replay *replay = open_call(&call, batch, reply) ? read_program(batch) : NULL;
	size_t bytes = 1;
	for (size_t i = 0; replay && i < batch->key_count; i++)
		bytes += ps_program_state_bytes(&replay->program, found_value(&call, i).length);
	char *states = replay ? malloc(bytes) : NULL;
	const bool is_kept = states && keep_replayed(&call, replay, states);
	free(states);
	free(replay);
	return is_kept;
}
