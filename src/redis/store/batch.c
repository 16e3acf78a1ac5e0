#include "redis/store/batch.h"

#include <limits.h>
#include <stdio.h>

void ps_batch_clear(struct batch *batch)
{
	buffer_rewind(&batch->call.strings);
	buffer_rewind(&batch->ops);
	buffer_rewind(&batch->other_keys);
	buffer_rewind(&batch->migrations);
	list_init(&batch->items);
	batch->key_count = batch->other_key_count = batch->step_count = batch->op_count = 0;
	batch->has_hard_cap = batch->may_write = false;
	memset(batch->places, 0, sizeof batch->places);
}

void ps_batch_destroy(struct batch *batch)
{
	ps_buffer_free(&batch->call.strings);
	ps_buffer_free(&batch->ops);
	ps_buffer_free(&batch->other_keys);
	ps_buffer_free(&batch->migrations);
}

static unsigned char key_index(struct batch *batch, const struct key_space *space, unsigned shard, struct key key)
{
	size_t place = key.low % sizeof batch->places;
	for (; batch->places[place]; place = (place + 1) % sizeof batch->places)
		if (key_equals(batch->keys[batch->places[place] - 1].key, key))
			return batch->places[place] - 1;
	char name[KEY_NAME_SIZE];
	ps_resp_string(&batch->call.strings, name, ps_key_name(space, shard, key, name));
	assert(batch->key_count < BATCH_KEYS_MAX);
	batch->keys[batch->key_count] = (struct batch_key){ .key = key };
	batch->places[place] = (unsigned char)++batch->key_count;
	return batch->places[place] - 1;
}

static unsigned char op_index(struct batch *batch, const struct packed_op *op)
{
	for (size_t index = excess(batch->op_count, BATCH_RECENT_OPS); index < batch->op_count; index++) {
		const struct packed_op *recent = &batch->recent_ops[index % BATCH_RECENT_OPS];
		if (recent->length == op->length && memcmp(recent->bytes, op->bytes, op->length) == 0)
			return (unsigned char)index;
	}
	buffer_append_bytes(&batch->ops, op, 1 + (size_t)op->length);
	batch->recent_ops[batch->op_count % BATCH_RECENT_OPS] = *op;
	return (unsigned char)batch->op_count++;
}

static void append_step(struct batch *batch, unsigned char key, unsigned char op, bool joined)
{
	assert(batch->step_count < BATCH_STEPS_MAX);
	batch->steps[batch->step_count++] = (struct program_step){ key, op, .times = !joined };
}

unsigned char ps_batch_add_step(struct batch *batch, const struct key_space *space, unsigned shard, struct key key,
                                const struct packed_op *op)
{
	const unsigned char index = key_index(batch, space, shard, key);
	append_step(batch, index, op_index(batch, op), false);
	return index;
}

void ps_batch_add_check(struct batch *batch, const struct key_space *space, struct key key, struct limit_check *check)
{
	struct packed_op packed;
	ps_op_pack(&packed, check->shadow && !check->operation ? OP_SHADOW_CHARGE : opcode_of(check->operation),
	           &check->target.spec, check->cost, check->headroom, check->is_backdated ? &check->mark : NULL);
	const unsigned char op = op_index(batch, &packed);
	const bool alone = !check->joined && (!batch->step_count || batch->steps[batch->step_count - 1].times);
	check->key_index = key_index(batch, space, subject_shard(&check->target.subject), key);
	list_append(&batch->items, &check->link);

	struct batch_key *known = &batch->keys[check->key_index];
	struct program_step *last = &batch->steps[known->last_step];
	known->checks++;
	batch->has_hard_cap |= check->target.copy.bytes != 0;
	batch->may_write |= check->cost != 0;
	check->repeats =
	        alone && !check->operation && known->last_is_alone && last->op == op && last->times < UCHAR_MAX;
	if (check->repeats) {
		last->times++;
		return;
	}
	known->last_step = (unsigned char)batch->step_count;
	known->last_is_alone = alone;
	append_step(batch, check->key_index, op, check->joined);
}

void ps_batch_add_migration(struct batch *batch, const struct key_space *space, const struct key_secret *secret,
                            unsigned char index, const struct key_schema *schema, struct subject subject,
                            const struct other_schemas *others)
{
	for (const struct key_schema *other = others->schemas; other < others->schemas + others->count; other++) {
		char name[KEY_NAME_SIZE];
		subject.rule = other->digest;
		ps_resp_string(&batch->other_keys, name,
		               ps_key_name(space, subject_shard(&subject), subject_key(&subject, secret), name));
		buffer_append_bytes(&batch->migrations, (unsigned char[]){ index, other->kind, others->is_recent }, 3);
		buffer_append_bytes(&batch->migrations, schema, sizeof *schema);
	}
	batch->other_key_count += others->count;
	batch->keys[index].migrates = batch->may_write = true;
}

void ps_batch_seal(struct batch *batch)
{
	struct buffer *strings = &batch->call.strings;
	const size_t step_bytes = batch->step_count * sizeof *batch->steps;
	char head[32];
	const int length = sprintf(head, "$%zu\r\n%c", 1 + step_bytes + batch->ops.length, (int)batch->step_count);
	buffer_append_bytes(strings, batch->other_keys.bytes, batch->other_keys.length);
	buffer_append_bytes(strings, head, (size_t)length);
	buffer_append_bytes(strings, batch->steps, step_bytes);
	buffer_append_bytes(strings, batch->ops.bytes, batch->ops.length);
	buffer_append_bytes(strings, "\r\n", 2);
	if (batch->other_key_count)
		ps_resp_string(strings, batch->migrations.bytes, batch->migrations.length);
	strings->failed |= batch->ops.failed || batch->other_keys.failed || batch->migrations.failed;
	batch->call.key_count = batch->key_count + batch->other_key_count;
	batch->call.argument_count = batch->other_key_count ? 2 : 1;
}
