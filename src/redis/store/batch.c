#include "redis/store/batch.h"

#include <limits.h>
#include <stdlib.h>

enum {
	STEP_KEY,
	STEP_ASK,
	STEP_TIMES
};

void ps_batch_clear(struct batch *batch)
{
	buffer_rewind(&batch->call.strings);
	buffer_rewind(&batch->asks);
	buffer_rewind(&batch->other_keys);
	buffer_rewind(&batch->crossings);
	batch->items = (struct chain_list){ 0 };
	batch->key_count = batch->other_key_count = batch->step_count = batch->ask_count = 0;
	memset(batch->places, 0, sizeof batch->places);
}

void ps_batch_destroy(struct batch *batch)
{
	ps_buffer_free(&batch->call.strings);
	ps_buffer_free(&batch->asks);
	ps_buffer_free(&batch->other_keys);
	ps_buffer_free(&batch->crossings);
}

static unsigned char key_index(struct batch *batch, const struct key_space *space, unsigned shard, struct key key)
{
	size_t place = key.low % sizeof batch->places;
	for (; batch->places[place]; place = (place + 1) % sizeof batch->places)
		if (same_key(batch->keys[batch->places[place] - 1].key, key))
			return batch->places[place] - 1;
	char name[KEY_NAME_SIZE];
	ps_resp_string(&batch->call.strings, name, ps_key_name(space, shard, key, name));
	batch->keys[batch->key_count] = (struct batch_key){ .key = key };
	batch->places[place] = (unsigned char)++batch->key_count;
	return batch->places[place] - 1;
}

static unsigned char ask_index(struct batch *batch, const struct packed_ask *ask)
{
	for (size_t index = excess(batch->ask_count, BATCH_RECENT_ASKS); index < batch->ask_count; index++) {
		const struct packed_ask *recent = &batch->recent_asks[index % BATCH_RECENT_ASKS];
		if (recent->length == ask->length && memcmp(recent->bytes, ask->bytes, ask->length) == 0)
			return (unsigned char)index;
	}
	buffer_append_bytes(&batch->asks, ask, 1 + (size_t)ask->length);
	batch->recent_asks[batch->ask_count % BATCH_RECENT_ASKS] = *ask;
	return (unsigned char)batch->ask_count++;
}

static void append_step(struct batch *batch, unsigned char key, unsigned char ask, bool joined)
{
	memcpy(batch->steps[batch->step_count++], (unsigned char[]){ key, ask, !joined }, sizeof *batch->steps);
}

unsigned char ps_batch_add_step(struct batch *batch, const struct key_space *space, unsigned shard, struct key key,
                                const struct packed_ask *ask)
{
	const unsigned char index = key_index(batch, space, shard, key);
	append_step(batch, index, ask_index(batch, ask), false);
	return index;
}

void ps_batch_add_take(struct batch *batch, const struct key_space *space, struct key key, struct take *take)
{
	struct packed_ask packed;
	ps_ask_pack(&packed, take->shadow ? ACTION_SHADOW_TAKE : ACTION_TAKE, &take->target.terms, take->cost,
	            take->headroom, NULL);
	const unsigned char ask = ask_index(batch, &packed);
	const bool alone = !take->joined && (!batch->step_count || batch->steps[batch->step_count - 1][STEP_TIMES]);
	take->key_index = key_index(batch, space, subject_shard(&take->target.subject), key);
	chain_append(&batch->items, &take->chain);

	struct batch_key *known = &batch->keys[take->key_index];
	unsigned char *last = batch->steps[known->last_step];
	known->takes++;
	take->repeats = alone && known->last_is_alone && last[STEP_ASK] == ask && last[STEP_TIMES] < UCHAR_MAX;
	if (take->repeats) {
		last[STEP_TIMES]++;
		return;
	}
	known->last_step = (unsigned char)batch->step_count;
	known->last_is_alone = alone;
	append_step(batch, take->key_index, ask, take->joined);
}

void ps_batch_cross(struct batch *batch, const struct key_space *space, const struct key_secret *secret,
                    unsigned char index, const struct form *form, struct subject subject,
                    const struct other_forms *others)
{
	for (const struct form *other = others->forms; other < others->forms + others->count; other++) {
		char name[KEY_NAME_SIZE];
		subject.rule = other->digest;
		ps_resp_string(&batch->other_keys, name,
		               ps_key_name(space, subject_shard(&subject), subject_key(&subject, secret), name));
		buffer_append_bytes(&batch->crossings, (unsigned char[]){ index, other->kind, others->is_news }, 3);
		buffer_append_bytes(&batch->crossings, form, sizeof *form);
	}
	batch->other_key_count += others->count;
	batch->keys[index].crosses = true;
}

void ps_batch_seal(struct batch *batch)
{
	struct buffer *strings = &batch->call.strings;
	const size_t step_bytes = batch->step_count * sizeof *batch->steps;
	char head[32];
	const int length = sprintf(head, "$%zu\r\n%c", 1 + step_bytes + batch->asks.length, (int)batch->step_count);
	if (batch->other_key_count)
		buffer_append_bytes(strings, batch->other_keys.bytes, batch->other_keys.length);
	buffer_append_bytes(strings, head, (size_t)length);
	buffer_append_bytes(strings, batch->steps, step_bytes);
	buffer_append_bytes(strings, batch->asks.bytes, batch->asks.length);
	buffer_append_bytes(strings, "\r\n", 2);
	if (batch->other_key_count)
		ps_resp_string(strings, batch->crossings.bytes, batch->crossings.length);
	strings->failed |= batch->asks.failed || batch->other_keys.failed || batch->crossings.failed;
	batch->call.key_count = batch->key_count + batch->other_key_count;
	batch->call.argument_count = batch->other_key_count ? 2 : 1;
}

/* ---- The reply ---- */

static size_t value_length(const redisReply *reply, size_t index)
{
	const redisReply *value = ps_reply_item(reply, index, REDIS_REPLY_STRING);
	return value ? value->len : 0;
}

static bool place_states(const struct batch *batch, const redisReply *reply, struct replay_room *room)
{
	size_t offsets[BATCH_KEYS_MAX], total = 0;
	const size_t count = batch->key_count;
	for (size_t i = 0; i < count; i++) {
		offsets[i] = total;
		total += ps_stored_bytes(value_length(reply, i), batch->keys[i].takes);
	}
	if (total > room->state_bytes) {
		free(room->states);
		room->states = malloc(2 * total);
		room->state_bytes = room->states ? 2 * total : 0;
	}
	for (size_t i = 0; i < count && room->states; i++)
		room->keys[i] =
		        (struct replayed_key){ .stored.state = (union state *)(void *)(room->states + offsets[i]) };
	return room->states;
}

const char *ps_batch_replay(struct batch *batch, const redisReply *reply, struct replay_room *room, int64_t *redis_ns)
{
	const redisReply *admissions = ps_reply_item(reply, batch->key_count + 1, REDIS_REPLY_INTEGER);
	if (!admissions || !ps_reply_time(reply, batch->key_count, redis_ns))
		return "Redis gave an answer that makes no sense; is its clock set?";
	if (!place_states(batch, reply, room))
		return "there was no memory to read Redis's answer";
	for (struct chain *item = batch->items.first; item; item = item->next) {
		const struct take *take = CONTAINER_OF(item, struct take, chain);
		const size_t index = take->key_index;
		struct replayed_key *key = &room->keys[index];
		if (!key->stored.limit.algorithm)
			key->readable = ps_stored_read(&key->stored, take->target.terms.limit.algorithm,
			                               reply->element[index]->str, value_length(reply, index),
			                               batch->keys[index].takes);
	}
	if (ps_replay_takes(&batch->items, room->keys, *redis_ns) != (size_t)admissions->integer)
		return "the script in Redis and this node disagree on a decision; a stored value may be damaged";
	return NULL;
}
