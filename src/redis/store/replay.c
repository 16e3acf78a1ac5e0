/* The script returns only the values that it found, its time, and how many requests it admitted. Replaying the same
 * steps on those values with the core's algorithms gives every decision in full, and verifies the script's count. */
#include <stdlib.h>

#include "redis/store/batch.h"

static struct limit_check *check_of(struct link *item)
{
	return CONTAINER_OF(item, struct limit_check, link);
}

/* The script does not count it as an admission. */
static void run_operation(struct limit_check *check, struct replayed_key *key, struct limit_request request)
{
	struct stored_value *stored = &key->stored;
	check->charged = ps_stored_adjust(stored, check->operation, check->cost,
	                                  check->is_backdated ? &check->mark : NULL, request.now);
	request.cost = 0;
	check->uncharged_remaining = algorithm_check(&stored->limit, stored->state, &request).remaining;
	check->decision = decision_allow(check->uncharged_remaining, 0);
	check->refill_ns = algorithm_refill_time(&stored->limit, stored->state, &request, check->decision.remaining);
	key->refused = false;
	key->last = check;
}

static bool run_check(struct limit_check *check, struct replayed_key *key, int64_t redis_ns)
{
	check->charged = false;
	check->evaluated = key->readable && spec_covers(&check->target.spec, redis_ns);
	if (!check->evaluated)
		return false;
	const struct limit_request request = request_sent(check, redis_ns);
	const struct limit limit = spec_limit(&check->target.spec);
	struct stored_value *stored = &key->stored;
	check->is_new_key = !stored->exists;
	ps_stored_set_limit(stored, &limit, request.now);
	if (check->operation) {
		run_operation(check, key, request);
		return false;
	}
	check->decision = algorithm_check(&stored->limit, stored->state, &request);
	/* Of equal requests at one instant, only the first that is refused counts as demand. */
	if (stored->exists && !(check->repeats && key->refused))
		algorithm_note_refusal(&stored->limit, stored->state, &request, check->decision);
	key->refused = check->decision.verdict != PENSTOCK_ALLOW;
	key->last = check;
	if (check->rehearsed) {
		const struct limit_request question = request_wanted(check, redis_ns);
		check->decision = algorithm_check(&stored->limit, stored->state, &question);
	}
	check->uncharged_remaining = check->decision.remaining;
	return !key->refused;
}

static void record(struct limit_check *check, struct stored_value *stored, bool admitted, int64_t redis_ns)
{
	const struct limit_request request = request_sent(check, redis_ns);
	check->charged =
	        admitted && check->decision.verdict == PENSTOCK_ALLOW && algorithm_stores(&stored->limit, &request);
	check->mark = (struct penstock_mark){ 0 };
	if (check->charged) {
		check->decision = algorithm_charge(&stored->limit, stored->state, &request, check->decision);
		check->mark = algorithm_mark(&stored->limit, stored->state, &request, check->decision.wait_ns);
		algorithm_open(&stored->limit, stored->state, &request, check->target.spec.open_ns, &check->mark);
		stored->exists = true;
	}
	check->refill_ns = algorithm_refill_time(&stored->limit, stored->state, &request, check->decision.remaining);
}

/* Sets each check's results. `keys` end as the script left them.
 * Returns: the number of admissions, as the script counts them. */
static size_t replay_checks(const struct link *checks, struct replayed_key *keys, int64_t redis_ns)
{
	size_t admissions = 0;
	for (struct link *first = checks->next, *end; first != checks; first = end) {
		const bool alone = !check_of(first)->joined;
		bool admitted = true, more = true;
		for (end = first; more; end = end->next) {
			struct limit_check *check = check_of(end);
			admitted &= run_check(check, &keys[check->key_index], redis_ns) || (check->shadow && !alone);
			more = check->joined;
		}
		for (struct link *item = first; item != end; item = item->next)
			if (check_of(item)->evaluated && !check_of(item)->operation)
				record(check_of(item), &keys[check_of(item)->key_index].stored, admitted, redis_ns);
		admissions += admitted;
	}
	return admissions;
}

static size_t value_length(const redisReply *reply, size_t index)
{
	const redisReply *value = ps_reply_item(reply, index, REDIS_REPLY_STRING);
	return value ? value->len : 0;
}

static bool place_states(const struct batch *batch, const redisReply *reply, struct replay_space *space)
{
	size_t offsets[BATCH_KEYS_MAX], total = 0;
	const size_t count = batch->key_count;
	for (size_t i = 0; i < count; i++) {
		offsets[i] = total;
		total += ps_stored_bytes(value_length(reply, i), batch->keys[i].checks);
	}
	if (total > space->state_bytes) {
		free(space->states);
		space->states = malloc(2 * total);
		space->state_bytes = space->states ? 2 * total : 0;
	}
	for (size_t i = 0; i < count && space->states; i++)
		space->keys[i] =
		        (struct replayed_key){ .stored.state = (union state *)(void *)(space->states + offsets[i]) };
	return space->states;
}

const char *ps_batch_replay(struct batch *batch, const redisReply *reply, struct replay_space *space, int64_t *redis_ns)
{
	const redisReply *admissions = ps_reply_item(reply, batch->key_count + 1, REDIS_REPLY_INTEGER);
	if (!admissions || !ps_reply_time(reply, batch->key_count, redis_ns))
		return "Redis gave an answer that makes no sense; is its clock set?";
	if (!place_states(batch, reply, space))
		return "there was no memory to read Redis's answer";
	LIST_FOR_EACH (const struct limit_check, check, &batch->items, link) {
		const size_t index = check->key_index;
		struct replayed_key *key = &space->keys[index];
		if (!key->stored.limit.algorithm)
			key->readable = ps_stored_read(&key->stored, check->target.spec.limit.algorithm,
			                               reply->element[index]->str, value_length(reply, index),
			                               batch->keys[index].checks);
	}
	if (replay_checks(&batch->items, space->keys, *redis_ns) != (size_t)admissions->integer)
		return "the script in Redis and this node disagree on a decision; a stored value may be damaged";
	return NULL;
}
