/* Gathers checks and adjustments into batches, sends those, and passes on the replies. One batch at a time is filled
 * for each group of shards. */
#include <stdlib.h>

#include "redis/store/store.h"
#include "util/clock.h"

#define MOVING_NS PENSTOCK_SECOND /* how long a slot is assumed to go on moving after it has split a call */
#define BACKLOG_PAUSE_NS (100 * PENSTOCK_MILLISECOND)
#define ADJUSTMENTS_OUT_MAX 1024 /* a few milliseconds of Redis's time, so that requests behind them are not late */
#define SPARE_ADJUSTMENTS_MAX 1024

bool ps_store_reaches(struct redis_store *store, unsigned shard, bool confirm)
{
	struct membership *membership = &store->redis->fleet.membership;
	const unsigned version = membership->secret_version;
	if (version != store->secret_version) {
		store->secret = ps_membership_secret(membership);
		store->secret_version = version;
	}
	return version && ps_client_available(store->client, store->redis->fleet.keys.slots[shard], confirm);
}

/* ---- Calls of either kind ---- */

static void recycle(struct batch *batch)
{
	struct redis_store *store = batch->store;
	list_append(&store->spare_batches, &batch->link);
	if (store->waiting_count || store->closing || backlog_count(&store->redis->backlog))
		ps_store_schedule(store);
}

static struct batch **place_of(struct redis_store *store, unsigned shard, bool confirm)
{
	return &store->open[shard % shard_groups(store->client)][confirm];
}

/* Returns: false if the fence is closed. */
static bool choose_script(struct batch *batch)
{
	struct redis_call *call = &batch->call;
	call->script = batch->has_hard_cap ? SCRIPT_FENCED : batch->other_key_count ? SCRIPT_MIGRATION : SCRIPT_LIMITS;
	call->fence.key = NULL;
	if (batch->has_hard_cap && !ps_fence_call(&batch->store->redis->fleet, batch->shard, call))
		return false;
	call->fence.only_reads = !batch->may_write;
	return true;
}

/* This is the only place where a call can fail at once and run a `done`, which must not happen while batches are being
 * filled. */
static void send_gathered(struct redis_store *store)
{
	for (struct batch *batch; (batch = LIST_POP(struct batch, &store->gathered, link));) {
		*place_of(store, batch->shard, batch->call.confirm) = NULL;
		ps_batch_seal(batch);
		batch->sent_ns = system_monotonic_ns();
		store->calls_in_flight++;
		batch->call.late = false;
		if (!choose_script(batch))
			batch->call.done(&batch->call, REDIS_FENCED, NULL);
		else if (ps_client_run(store->client, &batch->call))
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
	redis_overdue_callback *overdue;
	redis_done_callback *done;
};

/* Returns: an open batch with space for `steps`, of which the first is on `key`; NULL if memory is short. */
static struct batch *batch_for(struct redis_store *store, const struct batch_kind *kind, unsigned shard, bool confirm,
                               struct key key, size_t steps)
{
	struct batch **place = place_of(store, shard, confirm);
	if (*place && batch_has_space(*place, steps) &&
	    (!is_moving(store, shard) || ((*place)->key_count == 1 && key_equals((*place)->keys[0].key, key))))
		return *place;
	struct batch *batch = LIST_POP(struct batch, &store->spare_batches, link);
	if (!batch && !(batch = calloc(1, sizeof *batch)))
		return NULL;
	ps_batch_clear(batch);
	batch->store = store;
	batch->shard = shard;
	batch->call.slot = store->redis->fleet.keys.slots[shard];
	batch->call.confirm = confirm;
	batch->call.no_redirect = false;
	batch->call.overdue = kind->overdue;
	batch->call.done = kind->done;
	list_append(&store->gathered, &batch->link);
	return *place = batch;
}

static void migrate_if_needed(struct batch *batch, unsigned char index, const struct key_schema *schema,
                              const struct subject *subject)
{
	struct penstock_redis *redis = batch->store->redis;
	struct other_schemas others;
	if (!batch->keys[index].migrates && ps_schemas_others(&redis->fleet.schemas, schema, &others))
		ps_batch_add_migration(batch, &redis->fleet.keys, &batch->store->secret, index, schema, *subject,
		                       &others);
}

/* Returns: whether the call's items should be sent again: one key at a time, or without the hard caps. */
static bool record_call_end(struct batch *batch, enum redis_outcome outcome, const redisReply *reply)
{
	struct redis_store *store = batch->store;
	const int64_t now_ns = system_monotonic_ns();
	store->calls_in_flight -= !batch->call.late;
	if (reply) {
		counter_add(&store->counters.answered_calls, 1);
		counter_add(&store->counters.call_duration_ns, (uint64_t)(now_ns - batch->sent_ns));
	}
	if (outcome != REDIS_SPLIT || batch->key_count == 1)
		return outcome == REDIS_FENCED;
	store->moving_until_ns[batch->shard] = now_ns + MOVING_NS;
	return true;
}

/* ---- Checks ---- */

static void on_checks_overdue(struct redis_call *call)
{
	struct batch *batch = CONTAINER_OF(call, struct batch, call);
	batch->store->calls_in_flight--;
	LIST_FOR_EACH (struct limit_check, check, &batch->items, link)
		ps_check_expire(batch->store, check);
	ps_store_schedule(batch->store);
}

/* Refusals count as demand in a warm-up, so Redis must see one before the cache answers the next. */
static bool looks_exhausted(const struct replayed_key *key, int64_t redis_ns)
{
	const struct limit_request again = request_wanted(key->last, redis_ns);
	return key->refused ||
	       (!key->stored.limit.warmup_ns &&
	        algorithm_check(&key->stored.limit, key->stored.state, &again).verdict != PENSTOCK_ALLOW);
}

/* `is_lasting` is false if the batch's charges are about to be refunded. Returns: whether the reply could be
 * replayed. */
static bool read_answer(struct batch *batch, const redisReply *reply, bool is_lasting)
{
	struct redis_store *store = batch->store;
	struct clock_sample sample = { .sent_ns = batch->sent_ns, .received_ns = system_monotonic_ns() };
	const char *problem = ps_batch_replay(batch, reply, &store->replay_space, &sample.redis_ns);
	if (problem) {
		ps_health_report(&store->redis->fleet.health, REDIS_FAULT, problem);
		return false;
	}
	if (batch->has_hard_cap && !ps_store_keep_checked(store, batch, reply))
		return false;
	ps_detector_note_time(&store->redis->fleet.detector, batch->shard, sample.redis_ns, sample.received_ns);
	for (size_t i = 0; i < batch->key_count; i++) {
		const struct replayed_key *key = &store->replay_space.keys[i];
		if (!key->readable && !is_moved(reply->element[i]->str, reply->element[i]->len))
			ps_health_report(
			        &store->redis->fleet.health, REDIS_NOTICE,
			        "Redis holds a key in a format that this version does not know; it is left alone");
		else if (key->last && is_lasting && looks_exhausted(key, sample.redis_ns))
			ps_exhausted_remember(&store->exhausted, &key->last->target, &key->stored, sample,
			                      key->refused ? batch->keys[i].checks : 0);
		else if (key->last)
			ps_exhausted_forget(&store->exhausted, key->last->target.local_key);
	}
	return true;
}

/* Returns: whether a key of the request that begins at `first` has been migrated to a schema that this node now
 * knows. */
static bool finds_moved_key(const struct batch *batch, const redisReply *reply, const struct link *first)
{
	bool found = false, more = true;
	for (const struct link *item = first; more; item = item->next) {
		const struct limit_check *check = CONTAINER_OF(item, const struct limit_check, link);
		const redisReply *value = reply->element[check->key_index];
		found |= !check->evaluated && !batch->keys[check->key_index].migrates &&
		         ps_schemas_learn(&batch->store->redis->fleet.schemas, &check->target.schema, value->str,
		                          value->len);
		more = check->joined;
	}
	return found;
}

static void on_checks_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct batch *batch = CONTAINER_OF(call, struct batch, call);
	const bool again = record_call_end(batch, outcome, reply);
	const bool replayed = reply && read_answer(batch, reply, outcome == REDIS_ANSWERED);
	const enum send_state otherwise = outcome == REDIS_LOST || (reply && !replayed) ? SEND_LOST : SEND_NOT_RUN;
	for (bool begins_request = true, has_moved = false; !list_is_empty(&batch->items);) {
		if (begins_request)
			has_moved = replayed && finds_moved_key(batch, reply, batch->items.next);
		struct limit_check *check = LIST_POP(struct limit_check, &batch->items, link);
		begins_request = !check->joined;
		if (again || (has_moved && !check->charged))
			ps_check_retry(batch->store, check);
		else
			ps_check_resolve(batch->store, check, replayed && check->evaluated ? SEND_ANSWERED : otherwise,
			                 outcome == REDIS_ANSWERED);
	}
	recycle(batch);
}

/* Collects the unsent checks that can be decided atomically with `first`. Returns: how many. */
static size_t gather_group(struct redis_store *store, struct limit_check *first,
                           struct limit_check *group[BATCH_KEYS_MAX])
{
	const struct limit_check *end = first->request->checks + first->request->count;
	const unsigned group_count = shard_groups(store->client), shard = subject_shard(&first->target.subject);
	const size_t most = is_moving(store, shard) ? 1 : BATCH_KEYS_MAX;
	size_t count = 1;
	group[0] = first;
	for (struct limit_check *check = first + 1; check < end && count < most; check++)
		if (check->send_state == SEND_PENDING &&
		    subject_shard(&check->target.subject) % group_count == shard % group_count)
			group[count++] = check;
	return count;
}

/* How many such requests the limit lets through in a nanosecond. */
static double admission_rate(const struct limit_check *check)
{
	const struct bucket_rate *rate = &check->target.spec.limit.rate;
	return (double)rate->drain / (double)rate->unit / (double)greatest(check->cost, 1);
}

/* In a Cluster, a request's keys may be in different slots, and a charge in one is refunded if another refuses. A busy
 * bucket cannot be refunded what has drained meanwhile, so a refused flood would use it up. A bucket's check therefore
 * waits for those of lower limits, which are more likely to refuse and have fewer callers. */
static bool must_wait(const struct redis_store *store, struct limit_check *const *group, size_t count)
{
	const struct store_request *request = group[0]->request;
	if (count == request->count || shard_groups(store->client) == 1)
		return false;
	bool has_bucket = false;
	double lowest_rate = admission_rate(group[0]);
	for (size_t i = 0; i < count; i++) {
		has_bucket |= group[i]->cost && limit_is_bucket(&group[i]->target.spec.limit);
		lowest_rate = admission_rate(group[i]) < lowest_rate ? admission_rate(group[i]) : lowest_rate;
	}
	for (const struct limit_check *other = request->checks; has_bucket && other < request->checks + request->count;
	     other++)
		if (other->awaited && !other->shadow && admission_rate(other) < lowest_rate)
			return true;
	return false;
}

static void send_group(struct redis_store *store, struct limit_check **group, size_t count, struct link *unsendable)
{
	static const struct batch_kind kind = { on_checks_overdue, on_checks_done };
	bool confirm = false, is_fenced = false;
	for (size_t i = 0; i < count; i++) {
		group[i]->send_state = SEND_DEFERRED;
		confirm |= group[i]->confirm;
		is_fenced |= awaits_recovery(store, &group[i]->target.subject, group[i]->target.copy);
	}
	if (must_wait(store, group, count))
		return;
	const struct subject *first = &group[0]->target.subject;
	struct key key = subject_key(first, &store->secret);
	struct batch *batch = is_fenced ? NULL : batch_for(store, &kind, subject_shard(first), confirm, key, count);
	for (size_t i = 0; i < count; i++) {
		group[i]->send_state = SEND_IN_FLIGHT;
		group[i]->connection_id =
		        confirm && batch ? ps_client_connection_id(store->client, batch->call.slot) : 0;
		group[i]->joined = i + 1 < count;
		key = i ? subject_key(&group[i]->target.subject, &store->secret) : key;
		if (!batch) {
			list_append(unsendable, &group[i]->link);
			continue;
		}
		ps_batch_add_check(batch, &store->redis->fleet.keys, key, group[i]);
		migrate_if_needed(batch, group[i]->key_index, &group[i]->target.schema, &group[i]->target.subject);
	}
}

void ps_store_send_waiting(struct redis_store *store)
{
	struct link unsendable;
	list_init(&unsendable);
	struct limit_check *group[BATCH_KEYS_MAX];
	for (struct store_request *request; (request = LIST_POP(struct store_request, &store->waiting, link));) {
		store->waiting_count--;
		for (struct limit_check *check = request->checks; check < request->checks + request->count; check++)
			if (check->send_state == SEND_PENDING)
				send_group(store, group, gather_group(store, check, group), &unsendable);
	}
	for (struct limit_check *item; (item = LIST_POP(struct limit_check, &unsendable, link));)
		ps_check_resolve(store, item, SEND_NOT_RUN, false);
	send_gathered(store);
}

/* ---- Adjustments ---- */

static void recycle_adjustment(struct redis_store *store, struct adjustment *adjustment)
{
	if (store->spare_adjustment_count < SPARE_ADJUSTMENTS_MAX) {
		list_append(&store->spare_adjustments, &adjustment->link);
		store->spare_adjustment_count++;
	} else {
		free(adjustment);
	}
}

static void on_adjustments_overdue(struct redis_call *call)
{
	struct batch *batch = CONTAINER_OF(call, struct batch, call);
	batch->store->calls_in_flight--;
	batch->store->adjustments_in_flight -= batch->step_count;
	ps_store_schedule(batch->store);
}

/* An adjustment whose reply was lost is not sent again, since it may have been applied. */
static void on_adjustments_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct batch *batch = CONTAINER_OF(call, struct batch, call);
	struct redis_store *store = batch->store;
	const bool again = record_call_end(batch, outcome, reply);
	const bool failed = !again && !reply && outcome != REDIS_LOST;
	store->adjustments_in_flight -= call->late ? 0 : batch->step_count;
	if (reply && batch->has_hard_cap)
		ps_store_keep_adjusted(batch, reply);
	if (failed)
		store->backlog_after_ns = system_monotonic_ns() + BACKLOG_PAUSE_NS;
	if (again)
		ps_store_schedule(store);
	for (struct adjustment *adjustment; (adjustment = LIST_POP(struct adjustment, &batch->items, link));) {
		if (again) {
			list_append(&store->outbox, &adjustment->link);
		} else if (failed) {
			ps_backlog_add(&store->redis->backlog, adjustment);
		} else {
			ps_exhausted_forget(&store->exhausted, adjustment->local_key);
			recycle_adjustment(store, adjustment);
		}
	}
	recycle(batch);
}

void ps_store_add_adjustment(struct batch *batch, struct adjustment *adjustment)
{
	const struct subject *subject = &adjustment->subject;
	const unsigned char index = ps_batch_add_step(batch, &batch->store->redis->fleet.keys, subject_shard(subject),
	                                              subject_key(subject, &batch->store->secret), &adjustment->op);
	if (!adjustment->has_mark)
		migrate_if_needed(batch, index, &adjustment->schema, subject);
	list_append(&batch->items, &adjustment->link);
	batch->has_hard_cap |= adjustment->copy.bytes != 0;
	batch->may_write = true;
}

static void send_adjustment(struct redis_store *store, struct adjustment *adjustment)
{
	static const struct batch_kind kind = { on_adjustments_overdue, on_adjustments_done };
	const unsigned shard = subject_shard(&adjustment->subject);
	const uint64_t only_connection = adjustment->only_connection;
	if (only_connection &&
	    only_connection != ps_client_connection_id(store->client, store->redis->fleet.keys.slots[shard])) {
		recycle_adjustment(store, adjustment);
		return;
	}
	const bool reachable = ps_store_reaches(store, shard, false) &&
	                       !awaits_recovery(store, &adjustment->subject, adjustment->copy);
	const struct key key = subject_key(&adjustment->subject, &store->secret);
	struct batch *batch = reachable ? batch_for(store, &kind, shard, false, key, 1) : NULL;
	if (!batch) {
		ps_backlog_add(&store->redis->backlog, adjustment);
		return;
	}
	batch->call.no_redirect |= only_connection != 0;
	ps_store_add_adjustment(batch, adjustment);
	store->adjustments_in_flight++;
}

static void send_backlog(struct redis_store *store)
{
	const int64_t now_ns = system_monotonic_ns();
	for (unsigned shard = 0; shard < SHARDS && now_ns >= store->backlog_after_ns; shard++) {
		struct link taken;
		list_init(&taken);
		if (store->adjustments_in_flight < ADJUSTMENTS_OUT_MAX && ps_store_reaches(store, shard, false))
			ps_backlog_pop(&store->redis->backlog, shard, fence_is_open(&store->redis->fleet, shard),
			               ADJUSTMENTS_OUT_MAX - store->adjustments_in_flight, &taken);
		for (struct adjustment *adjustment; (adjustment = LIST_POP(struct adjustment, &taken, link));) {
			if (adjustment->expires_ns > now_ns)
				send_adjustment(store, adjustment);
			else
				recycle_adjustment(store, adjustment);
		}
	}
}

bool ps_store_deliver(struct redis_store *store)
{
	if (!store->closing && backlog_count(&store->redis->backlog))
		send_backlog(store);
	for (struct adjustment *item; (item = LIST_POP(struct adjustment, &store->outbox, link));)
		send_adjustment(store, item);
	send_gathered(store);
	return store->adjustments_in_flight;
}
