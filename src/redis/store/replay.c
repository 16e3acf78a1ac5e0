#include "redis/store/replay.h"

static struct take *take_of(struct chain *item)
{
	return CONTAINER_OF(item, struct take, chain);
}

static bool judge(struct take *take, struct replayed_key *key, int64_t redis_ns)
{
	take->charged = false;
	take->judged = key->readable && terms_cover(&take->target.terms, redis_ns);
	if (!take->judged)
		return false;
	const struct limit_request ask = take_ask(take, redis_ns);
	const struct limit limit = terms_limit(&take->target.terms);
	struct stored *stored = &key->stored;
	take->is_new_key = !stored->exists;
	ps_stored_adopt(stored, &limit, ask.now);
	take->decision = algorithm_check(&stored->limit, stored->state, &ask);
	/* Of equal requests at one instant, only the first that is refused counts as demand. */
	if (stored->exists && !(take->repeats && key->refused))
		algorithm_note_refusal(&stored->limit, stored->state, &ask, take->decision);
	key->refused = take->decision.verdict != PENSTOCK_ALLOW;
	key->last = take;
	if (take->rehearsed) {
		const struct limit_request question = take_question(take, redis_ns);
		take->decision = algorithm_check(&stored->limit, stored->state, &question);
	}
	take->uncharged_remaining = take->decision.remaining;
	return !key->refused;
}

static void record(struct take *take, struct stored *stored, bool admitted, int64_t redis_ns)
{
	const struct limit_request ask = take_ask(take, redis_ns);
	take->charged = admitted && take->decision.verdict == PENSTOCK_ALLOW && algorithm_stores(&stored->limit, &ask);
	take->mark = (struct penstock_mark){ 0 };
	if (take->charged) {
		take->decision = algorithm_charge(&stored->limit, stored->state, &ask, take->decision);
		take->mark = algorithm_mark(&stored->limit, stored->state, &ask, take->decision.wait_ns);
		stored->exists = true;
	}
	take->refill_ns = algorithm_refill_time(&stored->limit, stored->state, &ask, take->decision.remaining);
}

size_t ps_replay_takes(const struct chain_list *takes, struct replayed_key *keys, int64_t redis_ns)
{
	size_t admissions = 0;
	for (struct chain *first = takes->first, *end; first; first = end) {
		const bool alone = !take_of(first)->joined;
		bool admitted = true, more = true;
		for (end = first; more; end = end->next) {
			struct take *take = take_of(end);
			admitted &= judge(take, &keys[take->key_index], redis_ns) || (take->shadow && !alone);
			more = take->joined;
		}
		for (struct chain *item = first; item != end; item = item->next)
			if (take_of(item)->judged)
				record(take_of(item), &keys[take_of(item)->key_index].stored, admitted, redis_ns);
		admissions += admitted;
	}
	return admissions;
}
