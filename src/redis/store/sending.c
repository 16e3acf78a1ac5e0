/* Gathers takes and adjustments into calls, one open call for each place that keys can go, and hands out the answers.
 */
#include <stdlib.h>

#include "redis/store/store.h"
#include "util/clock.h"

#define MOVING_NS PENSTOCK_SECOND
#define BACKLOG_PAUSE_NS (100 * PENSTOCK_MILLISECOND)
#define ADJUSTMENTS_OUT_MAX 1024 /* a few milliseconds of Redis's time, so that requests behind them are not late */
#define SPARE_ADJUSTMENTS_MAX 1024

bool ps_store_reaches(struct redis_store *store, unsigned shard, bool confirm)
{
	struct fleet *fleet = &store->node->fleet;
	const unsigned version = fleet->secret_version;
	if (version != store->secret_version) {
		store->secret = ps_fleet_secret(fleet);
		store->secret_version = version;
	}
	return version && ps_client_available(store->client, store->node->section.keys.slots[shard], confirm);
}

/* ---- Calls of either kind ---- */

static void recycle(struct batch *batch)
{
	struct redis_store *store = batch->store;
	chain_append(&store->spare_batches, &batch->chain);
	if (store->waiting.count || store->closing || backlog_count(&store->node->backlog))
		ps_store_schedule(store);
}

static struct batch **place_of(struct redis_store *store, unsigned shard, bool confirm)
{
	return &store->open[shard % store_groups(store)][confirm];
}

/* Only here can a call fail at once and run a `done`, which must not happen while calls are being filled. */
static void send_gathered(struct redis_store *store)
{
	for (struct chain *item; (item = chain_shift(&store->gathered));) {
		struct batch *batch = CONTAINER_OF(item, struct batch, chain);
		*place_of(store, batch->shard, batch->call.confirm) = NULL;
		ps_batch_seal(batch);
		batch->call.script =
		        batch->other_key_count ? &store->node->crossing_script : &store->node->limits_script;
		batch->sent_ns = system_monotonic_ns();
		store->timely_calls++;
		if (ps_client_run(store->client, &batch->call))
			counter_add(&store->counters.calls, 1);
		else
			batch->call.done(&batch->call, REDIS_NOT_RUN, NULL);
	}
}

static bool is_moving(const struct redis_store *store, unsigned shard)
{
	return store->moving_until_ns[shard] && store->moving_until_ns[shard] > system_monotonic_ns();
}

struct batch_kind {
	void (*overdue)(struct redis_call *call);
	void (*done)(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply);
};

/* Returns: an open batch with room for `steps`, of which the first is on `key`; NULL if memory is short. */
static struct batch *batch_for(struct redis_store *store, const struct batch_kind *kind, unsigned shard, bool confirm,
                               struct key key, size_t steps)
{
	struct batch **place = place_of(store, shard, confirm);
	if (*place && batch_has_room(*place, steps) &&
	    (!is_moving(store, shard) || ((*place)->key_count == 1 && same_key((*place)->keys[0].key, key))))
		return *place;
	struct chain *spare = chain_shift(&store->spare_batches);
	struct batch *batch = spare ? CONTAINER_OF(spare, struct batch, chain) : calloc(1, sizeof *batch);
	if (!batch)
		return NULL;
	ps_batch_clear(batch);
	batch->store = store;
	batch->shard = shard;
	batch->call.slot = store->node->section.keys.slots[shard];
	batch->call.confirm = confirm;
	batch->call.stays = false;
	batch->call.overdue = kind->overdue;
	batch->call.done = kind->done;
	chain_append(&store->gathered, &batch->chain);
	return *place = batch;
}

static void cross_if_needed(struct batch *batch, unsigned char index, const struct form *form,
                            const struct subject *subject)
{
	struct penstock_redis *node = batch->store->node;
	struct other_forms others;
	if (!batch->keys[index].crosses && ps_forms_others(&node->forms, form, &others))
		ps_batch_cross(batch, &node->section.keys, &batch->store->secret, index, form, *subject, &others);
}

/* Returns: whether the call's items should be sent again, one key at a time. */
static bool note_ending(struct batch *batch, enum redis_outcome outcome, const redisReply *reply)
{
	struct redis_store *store = batch->store;
	const int64_t now_ns = system_monotonic_ns();
	store->timely_calls -= !batch->call.late;
	if (reply) {
		counter_add(&store->counters.answered_calls, 1);
		counter_add(&store->counters.call_duration_ns, (uint64_t)(now_ns - batch->sent_ns));
	}
	if (outcome != REDIS_SPLIT || batch->key_count == 1)
		return false;
	store->moving_until_ns[batch->shard] = now_ns + MOVING_NS;
	return true;
}

/* ---- Takes ---- */

static void on_takes_overdue(struct redis_call *call)
{
	struct batch *batch = CONTAINER_OF(call, struct batch, call);
	batch->store->timely_calls--;
	for (struct chain *item = batch->items.first; item; item = item->next)
		ps_take_expire(batch->store, CONTAINER_OF(item, struct take, chain));
	ps_store_schedule(batch->store);
}

/* A warm-up must see a refusal before the next ones are kept from it, since refusals are demand. */
static bool looks_exhausted(const struct replayed_key *key, int64_t redis_ns)
{
	const struct limit_request again = take_question(key->last, redis_ns);
	return key->refused ||
	       (!key->stored.limit.warmup_ns &&
	        algorithm_check(&key->stored.limit, key->stored.state, &again).verdict != PENSTOCK_ALLOW);
}

/* is_lasting: false if the charges in it are about to be given back. */
static bool read_answer(struct batch *batch, const redisReply *reply, bool is_lasting)
{
	struct redis_store *store = batch->store;
	struct sighting sighting = { .sent_ns = batch->sent_ns, .received_ns = system_monotonic_ns() };
	const char *problem = ps_batch_replay(batch, reply, &store->replay_room, &sighting.redis_ns);
	if (problem) {
		ps_redis_trouble(store->node, REDIS_FAULT, problem);
		return false;
	}
	ps_watch_note_time(&store->node->watch, batch->shard, sighting.redis_ns, sighting.received_ns);
	for (size_t i = 0; i < batch->key_count; i++) {
		const struct replayed_key *key = &store->replay_room.keys[i];
		if (!key->readable && !is_moved(reply->element[i]->str, reply->element[i]->len))
			ps_redis_trouble(
			        store->node, REDIS_NOTICE,
			        "Redis holds a key in a format that this version does not know; it is left alone");
		else if (key->last && is_lasting && looks_exhausted(key, sighting.redis_ns))
			ps_exhausted_remember(&store->exhausted, &key->last->target, &key->stored, sighting);
		else if (key->last)
			ps_exhausted_forget(&store->exhausted, key->last->target.local_key);
	}
	return true;
}

/* Returns: whether a key of the request that begins at `first` has moved to a form that this node now knows. */
static bool finds_moved_key(const struct batch *batch, const redisReply *reply, const struct chain *first)
{
	bool found = false, more = true;
	for (const struct chain *item = first; more; item = item->next) {
		const struct take *take = CONTAINER_OF(item, const struct take, chain);
		const redisReply *value = reply->element[take->key_index];
		found |= !take->judged && !batch->keys[take->key_index].crosses &&
		         ps_forms_learn(&batch->store->node->forms, &take->target.form, value->str, value->len);
		more = take->joined;
	}
	return found;
}

static void on_takes_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct batch *batch = CONTAINER_OF(call, struct batch, call);
	const bool again = note_ending(batch, outcome, reply);
	const bool replayed = reply && read_answer(batch, reply, outcome == REDIS_ANSWERED);
	const enum fate otherwise = outcome == REDIS_LOST || (reply && !replayed) ? FATE_LOST : FATE_NOT_RUN;
	for (bool begins_request = true, has_moved = false; batch->items.first;) {
		if (begins_request)
			has_moved = replayed && finds_moved_key(batch, reply, batch->items.first);
		struct take *take = CONTAINER_OF(chain_shift(&batch->items), struct take, chain);
		begins_request = !take->joined;
		if (again || (has_moved && !take->charged))
			ps_take_retry(batch->store, take);
		else
			ps_take_resolve(batch->store, take, replayed && take->judged ? FATE_ANSWERED : otherwise,
			                outcome == REDIS_ANSWERED);
	}
	recycle(batch);
}

/* Collects the unsent takes that can be decided atomically with `first`. Returns: how many. */
static size_t gather_part(struct redis_store *store, struct take *first, struct take *part[BATCH_KEYS_MAX])
{
	const struct take *end = first->request->takes + first->request->count;
	const unsigned groups = store_groups(store), shard = subject_shard(&first->target.subject);
	const size_t most = is_moving(store, shard) ? 1 : BATCH_KEYS_MAX;
	size_t count = 1;
	part[0] = first;
	for (struct take *take = first + 1; take < end && count < most; take++)
		if (take->fate == FATE_UNSENT && subject_shard(&take->target.subject) % groups == shard % groups)
			part[count++] = take;
	return count;
}

/* How many such requests the limit lets through in a nanosecond. */
static double breadth(const struct take *take)
{
	const struct bucket_rate *rate = &take->target.terms.limit.rate;
	return (double)rate->drain / (double)rate->unit / (double)greatest(take->cost, 1);
}

/* A busy bucket cannot be given back what has drained meanwhile, so a flood that another slot refuses would use it up.
 * It therefore waits for the narrower limits, which are the likelier to refuse and have the fewer callers. */
static bool must_wait(const struct redis_store *store, struct take *const *part, size_t count)
{
	const struct request *request = part[0]->request;
	if (count == request->count || store_groups(store) == 1)
		return false;
	bool has_bucket = false;
	double narrowest = breadth(part[0]);
	for (size_t i = 0; i < count; i++) {
		has_bucket |= part[i]->cost && limit_is_bucket(&part[i]->target.terms.limit);
		narrowest = breadth(part[i]) < narrowest ? breadth(part[i]) : narrowest;
	}
	for (const struct take *other = request->takes; has_bucket && other < request->takes + request->count; other++)
		if (other->awaited && !other->shadow && breadth(other) < narrowest)
			return true;
	return false;
}

static void send_part(struct redis_store *store, struct take **part, size_t count, struct chain_list *unsendable)
{
	static const struct batch_kind kind = { on_takes_overdue, on_takes_done };
	bool confirm = false;
	for (size_t i = 0; i < count; i++) {
		part[i]->fate = FATE_HELD;
		confirm |= part[i]->confirm;
	}
	if (must_wait(store, part, count))
		return;
	const struct subject *first = &part[0]->target.subject;
	struct key key = subject_key(first, &store->secret);
	struct batch *batch = batch_for(store, &kind, subject_shard(first), confirm, key, count);
	for (size_t i = 0; i < count; i++) {
		part[i]->fate = FATE_SENT;
		part[i]->primary = confirm && batch ? ps_client_primary(store->client, batch->call.slot) : 0;
		part[i]->joined = i + 1 < count;
		key = i ? subject_key(&part[i]->target.subject, &store->secret) : key;
		if (!batch) {
			chain_append(unsendable, &part[i]->chain);
			continue;
		}
		ps_batch_add_take(batch, &store->node->section.keys, key, part[i]);
		cross_if_needed(batch, part[i]->key_index, &part[i]->target.form, &part[i]->target.subject);
	}
}

void ps_store_send_waiting(struct redis_store *store)
{
	struct chain_list unsendable = { 0 };
	struct take *part[BATCH_KEYS_MAX];
	for (struct chain *item; (item = chain_shift(&store->waiting));) {
		struct request *request = CONTAINER_OF(item, struct request, chain);
		request->is_waiting = false;
		for (struct take *take = request->takes; take < request->takes + request->count; take++)
			if (take->fate == FATE_UNSENT)
				send_part(store, part, gather_part(store, take, part), &unsendable);
	}
	for (struct chain *item; (item = chain_shift(&unsendable));)
		ps_take_resolve(store, CONTAINER_OF(item, struct take, chain), FATE_NOT_RUN, false);
	send_gathered(store);
}

/* ---- Adjustments ---- */

static void retire_adjustment(struct redis_store *store, struct adjustment *adjustment)
{
	if (store->spare_adjustments.count < SPARE_ADJUSTMENTS_MAX)
		chain_append(&store->spare_adjustments, &adjustment->chain);
	else
		free(adjustment);
}

static void on_adjustments_overdue(struct redis_call *call)
{
	struct batch *batch = CONTAINER_OF(call, struct batch, call);
	batch->store->timely_calls--;
	batch->store->timely_adjustments -= batch->items.count;
	ps_store_schedule(batch->store);
}

/* One whose answer was lost is not sent again. */
static void on_adjustments_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct batch *batch = CONTAINER_OF(call, struct batch, call);
	struct redis_store *store = batch->store;
	const bool again = note_ending(batch, outcome, reply);
	const bool failed = !again && !reply && outcome != REDIS_LOST;
	store->timely_adjustments -= call->late ? 0 : batch->items.count;
	if (failed)
		store->backlog_after_ns = system_monotonic_ns() + BACKLOG_PAUSE_NS;
	if (again)
		ps_store_schedule(store);
	for (struct chain *item; (item = chain_shift(&batch->items));) {
		struct adjustment *adjustment = CONTAINER_OF(item, struct adjustment, chain);
		if (again) {
			chain_append(&store->outbox, item);
		} else if (failed) {
			ps_backlog_keep(&store->node->backlog, adjustment);
		} else {
			ps_exhausted_forget(&store->exhausted, adjustment->local_key);
			retire_adjustment(store, adjustment);
		}
	}
	recycle(batch);
}

static void send_adjustment(struct redis_store *store, struct adjustment *adjustment)
{
	static const struct batch_kind kind = { on_adjustments_overdue, on_adjustments_done };
	const unsigned shard = subject_shard(&adjustment->subject);
	const uint64_t only_primary = adjustment->only_primary;
	if (only_primary && only_primary != ps_client_primary(store->client, store->node->section.keys.slots[shard])) {
		retire_adjustment(store, adjustment);
		return;
	}
	const bool reachable = ps_store_reaches(store, shard, false);
	const struct key key = subject_key(&adjustment->subject, &store->secret);
	struct batch *batch = reachable ? batch_for(store, &kind, shard, false, key, 1) : NULL;
	if (!batch) {
		ps_backlog_keep(&store->node->backlog, adjustment);
		return;
	}
	batch->call.stays |= only_primary != 0;
	const unsigned char index = ps_batch_add_step(batch, &store->node->section.keys, shard, key, &adjustment->ask);
	if (!adjustment->has_mark)
		cross_if_needed(batch, index, &adjustment->form, &adjustment->subject);
	chain_append(&batch->items, &adjustment->chain);
	store->timely_adjustments++;
}

static void send_backlog(struct redis_store *store)
{
	const int64_t now_ns = system_monotonic_ns();
	for (unsigned shard = 0; shard < SHARDS && now_ns >= store->backlog_after_ns; shard++) {
		struct chain_list taken = { 0 };
		if (store->timely_adjustments < ADJUSTMENTS_OUT_MAX && ps_store_reaches(store, shard, false))
			ps_backlog_take(&store->node->backlog, shard, ADJUSTMENTS_OUT_MAX - store->timely_adjustments,
			                &taken);
		for (struct chain *item; (item = chain_shift(&taken));) {
			struct adjustment *adjustment = CONTAINER_OF(item, struct adjustment, chain);
			if (adjustment->expires_ns > now_ns)
				send_adjustment(store, adjustment);
			else
				retire_adjustment(store, adjustment);
		}
	}
}

bool ps_store_deliver(struct redis_store *store)
{
	if (!store->closing && backlog_count(&store->node->backlog))
		send_backlog(store);
	for (struct chain *item; (item = chain_shift(&store->outbox));)
		send_adjustment(store, CONTAINER_OF(item, struct adjustment, chain));
	send_gathered(store);
	return store->timely_adjustments;
}
