#include "redis/store/replay.h"

static struct limit_check *check_of(struct link *item)
{
	return CONTAINER_OF(item, struct limit_check, link);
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
		stored->exists = true;
	}
	check->refill_ns = algorithm_refill_time(&stored->limit, stored->state, &request, check->decision.remaining);
}

size_t ps_replay_checks(const struct link *checks, struct replayed_key *keys, int64_t redis_ns)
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
			if (check_of(item)->evaluated)
				record(check_of(item), &keys[check_of(item)->key_index].stored, admitted, redis_ns);
		admissions += admitted;
	}
	return admissions;
}
