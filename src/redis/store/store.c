#include "redis/store/store.h"

#include <errno.h>
#include <stdlib.h>

#include "rules/room/pass_call.h"

/* With this many calls in flight, requests are gathered for up to HOLD_MS, so the busier Redis is, the larger the
 * batches. */
#define EAGER_CALLS 2
#define HOLD_MS 1

#define COPIES_LEAST_BYTES (64 << 10) /* a rule with no key has no share of `memory` */

/* ---- Each turn of the loop ---- */

static void on_closed(uv_handle_t *handle)
{
	struct redis_store *store = handle->data;
	if (--store->open_handles)
		return;
	LIST_FOR_EACH (struct store_request, spare, &store->spare_requests, link)
		free(spare);
	LIST_FOR_EACH (struct adjustment, spare, &store->spare_adjustments, link)
		free(spare);
	LIST_FOR_EACH (struct batch, spare, &store->spare_batches, link) {
		ps_batch_destroy(spare);
		free(spare);
	}
	ps_exhausted_destroy(&store->exhausted);
	free(store->replay_space.states);
	ps_buffer_free(&store->scratch);
	free(store);
}

static void shut_down(struct redis_store *store)
{
	uv_close((uv_handle_t *)&store->flusher, on_closed);
	uv_close((uv_handle_t *)&store->hold_timer, on_closed);
	ps_client_free(store->client);
	for (struct adjustment *item; (item = LIST_POP(struct adjustment, &store->outbox, link));)
		ps_backlog_add(&store->redis->backlog, item);
	ps_health_remove_counters(&store->redis->fleet.health, &store->counters);
}

static void on_hold_expired(uv_timer_t *hold_timer)
{
	struct redis_store *store = hold_timer->data;
	store->held_long_enough = true;
	ps_store_schedule(store);
}

static void on_flush(uv_idle_t *flusher)
{
	struct redis_store *store = flusher->data;
	const bool due = store->calls_in_flight < EAGER_CALLS || store->held_long_enough ||
	                 store->waiting_count >= (size_t)BATCH_KEYS_MAX * shard_groups(store->client);
	uv_idle_stop(flusher);
	ps_store_deliver(store);
	if (due) {
		store->held_long_enough = false;
		uv_timer_stop(&store->hold_timer);
		ps_store_send_waiting(store);
	} else if (store->waiting_count && !uv_is_active((uv_handle_t *)&store->hold_timer)) {
		uv_timer_start(&store->hold_timer, on_hold_expired, HOLD_MS, 0);
	}
	ps_client_flush(store->client);
	if (store->closing && !store->calls_in_flight)
		shut_down(store);
}

void ps_store_schedule(struct redis_store *store)
{
	if (!uv_is_closing((uv_handle_t *)&store->flusher))
		uv_idle_start(&store->flusher, on_flush);
}

/* ---- The methods ---- */

/* The methods that call this serve the blocking stores too. */
static struct penstock_redis *redis_of(const struct penstock_store *base)
{
	return ps_store_is_on_loop(base) ? CONTAINER_OF(base, struct redis_store, base)->redis
	                                 : blocking_store_of(base)->redis;
}

static int bind_rule(struct penstock_store *base, const struct penstock_shared_rule *rule, void **bound)
{
	struct rule_binding *binding = calloc(1, sizeof *binding);
	const int error = binding ? ps_bound_rule_acquire(&redis_of(base)->rules, rule, &binding->rule) : -ENOMEM;
	if (error)
		free(binding);
	else
		*bound = binding;
	if (rule->is_hard_cap)
		redis_of(base)->fleet.membership.is_holder = true;
	return error;
}

static void unbind_rule(struct penstock_store *base, void *bound)
{
	struct rule_binding *binding = bound;
	ps_bound_rule_release(&redis_of(base)->rules, binding->rule);
	free(binding);
}

static const struct limit_spec *spec_of(const struct redis_store *store, const struct penstock_store_charge *charge)
{
	struct rule_binding *binding = charge->binding;
	const struct penstock_limit *wanted = &charge->rule->limits[charge->limit_index];
	size_t *number = &binding->recent[charge->limit_index % BINDING_SPECS].limit_number;
	struct limit_spec *spec = &binding->recent[charge->limit_index % BINDING_SPECS].spec;
	if (*number != (size_t)charge->limit_index + 1) {
		*number = (size_t)charge->limit_index + 1;
		ps_spec_prepare(spec, wanted);
	}
	if (spec->has_calendar)
		ps_spec_set_windows(spec, wanted->calendar, fleet_now(&store->redis->fleet).unix_ns);
	return spec;
}

static const struct penstock_limit *limit_of(const struct penstock_store_charge *charge)
{
	return charge->own_limit ? charge->own_limit : &charge->rule->limits[charge->limit_index];
}

/* A rule that is to go on while Redis is down does not stop for want of a copy either. */
static struct copy_terms copy_terms_of(const struct penstock_shared_rule *rule)
{
	if (!rule->is_hard_cap)
		return (struct copy_terms){ 0 };
	return (struct copy_terms){ greatest(rule->memory_bytes, COPIES_LEAST_BYTES), rule->common_bytes,
		                    rule->on_failure == PENSTOCK_FAILURE_REFUSE && !rule->evicts };
}

static void set_target(struct check_target *target, const struct redis_store *store,
                       const struct penstock_store_charge *charge, struct digest values)
{
	target->schema = bound_rule_of(charge)->schema;
	target->subject = (struct subject){ .rule = target->schema.digest, .values = values };
	struct subject schema_free = { .values = values };
	memcpy(&schema_free.rule, target->schema.name, sizeof target->schema.name);
	target->local_key =
	        with_schema_toggled(subject_key(&schema_free, &store->redis->local_secret), &target->schema);
	const struct penstock_limit *wanted = limit_of(charge);
	if (charge->own_limit)
		ps_spec_prepare(&target->spec, wanted);
	else
		target->spec = *spec_of(store, charge);
	if (charge->own_limit && wanted->calendar)
		ps_spec_set_windows(&target->spec, wanted->calendar, fleet_now(&store->redis->fleet).unix_ns);
	target->spec.open_ns = charge->open_ns - charge->open_ns % NS_PER_US;
	target->has_own_limit = charge->own_limit;
	if (target->spec.limit.algorithm == PENSTOCK_FIXED_WINDOW)
		ps_spec_close_windows(&target->spec, wanted->calendar,
		                      ps_detector_reached_ns(&store->redis->fleet.detector,
		                                             subject_shard(&target->subject), system_monotonic_ns()));
	target->rule_serial = bound_rule_of(charge)->serial;
	target->limit_index = charge->limit_index;
	target->on_failure = charge->rule->on_failure;
	target->copy = copy_terms_of(charge->rule);
}

static void set_operation(struct limit_check *check, const struct redis_store *store,
                          const struct penstock_store_charge *charge)
{
	check->operation = charge->operation;
	check->needs_fresh = true;
	if ((check->is_backdated = charge->used_unix_ns))
		check->mark = ps_spec_past_mark(&check->target.spec, limit_of(charge)->calendar, charge->used_unix_ns,
		                                fleet_now(&store->redis->fleet).unix_ns);
}

static bool submit(struct penstock_store *base, struct penstock_store_call *call)
{
	struct redis_store *store = store_of(base);
	if (call->errand)
		return ps_room_call_submit(store, call);
	struct store_request *request = ps_request_new(store, call);
	for (size_t i = 0; i < call->count; i++) {
		struct penstock_store_charge *charge = &call->charges[i];
		charge->decision = (struct penstock_decision){ .verdict = PENSTOCK_UNAVAILABLE };
		charge->refill_ns = 0;
		if (!request)
			continue;
		const struct digest values = i && text_equal(charge->key, charge[-1].key)
		                                     ? context_of(charge - 1).values
		                                     : ps_digest_values(&store->redis->fleet.keys, charge->key);
		struct limit_check *check = &request->checks[i];
		*check = (struct limit_check){ .request = request,
			                       .cost = call->rehearse ? 0 : charge->cost,
			                       .rehearsed = call->rehearse ? charge->cost : 0,
			                       .headroom = charge->headroom,
			                       .shadow = charge->shadow,
			                       .needs_fresh = charge->needs_fresh };
		check->confirm = charge->rule->confirm_replica && check->cost && !check->shadow;
		set_target(&check->target, store, charge, values);
		if (UNLIKELY(charge->max_wait_ns)) {
			struct bucket_rate *rate = &check->target.spec.limit.rate;
			rate->max_wait_ns = earlier(rate->max_wait_ns, later(charge->max_wait_ns, 0));
		}
		if (charge->operation && check->cost)
			set_operation(check, store, charge);
		set_context(charge, (struct charge_context){ .values = values });
	}
	return !request || ps_request_begin(store, request);
}

static void cancel(struct penstock_store *base, struct penstock_store_call *call)
{
	if (call->errand)
		ps_room_call_cancel(call);
	else
		ps_request_cancel(store_of(base), call->pending);
}

static void turn_loop(struct penstock_store *base, struct penstock_store_call *call)
{
	(void)call;
	uv_run(store_of(base)->flusher.loop, UV_RUN_ONCE);
}

struct adjustment *ps_store_adjust(struct redis_store *store, enum opcode opcode, const struct check_target *target,
                                   uint64_t amount, const struct penstock_mark *mark)
{
	struct adjustment *adjustment = LIST_POP(struct adjustment, &store->spare_adjustments, link);
	if (adjustment) {
		store->spare_adjustment_count--;
	} else if (!(adjustment = malloc(sizeof *adjustment))) {
		store->redis->backlog.dropped++;
		return NULL;
	}
	const struct moment now = fleet_now(&store->redis->fleet);
	const int64_t lifetime_ns =
	        opcode == OP_RESET ? PENSTOCK_PERIOD_MAX : ps_spec_lifetime(&target->spec, now.unix_ns);
	*adjustment = (struct adjustment){ .subject = target->subject,
		                           .schema = target->schema,
		                           .copy = target->copy,
		                           .has_mark = mark,
		                           .local_key = target->local_key,
		                           .expires_ns = now.monotonic_ns + lifetime_ns };
	ps_op_pack(&adjustment->op, opcode, &target->spec, amount, 0, mark);
	ps_exhausted_forget(&store->exhausted, target->local_key);
	list_append(&store->outbox, &adjustment->link);
	ps_store_schedule(store);
	return adjustment;
}

static void settle(struct penstock_store *base, const struct penstock_store_charge *charge, uint64_t true_cost)
{
	struct redis_store *store = store_of(base);
	struct check_target target;
	set_target(&target, store, charge, context_of(charge).values);
	if (target.spec.limit.unlimited)
		return;
	if (context_of(charge).by_fallback) {
		ps_fallback_settle(store, charge, &target, true_cost);
		return;
	}
	if (true_cost < charge->cost || mark_is_open(target.spec.limit.algorithm, &charge->mark))
		ps_store_adjust(store, OP_REFUND, &target, excess(charge->cost, true_cost), &charge->mark);
	if (true_cost > charge->cost) {
		ps_store_adjust(store, OP_OVERDRAW, &target, true_cost - charge->cost, NULL);
		ps_fallback_count(store, bound_rule_of(charge), &target, true_cost - charge->cost);
	}
}

static void refund(struct penstock_store *base, const struct penstock_store_charge *charge)
{
	struct redis_store *store = store_of(base);
	struct check_target target;
	set_target(&target, store, charge, ps_digest_values(&store->redis->fleet.keys, charge->key));
	if (!target.spec.limit.unlimited)
		ps_store_adjust(store, OP_REFUND, &target, charge->cost, NULL);
}

static void reset(struct penstock_store *base, const struct penstock_store_charge *charge)
{
	struct redis_store *store = store_of(base);
	struct check_target target;
	set_target(&target, store, charge, ps_digest_values(&store->redis->fleet.keys, charge->key));
	if (bound_rule_of(charge)->fallback)
		ps_keyed_limiter_reset(bound_rule_of(charge)->fallback, target_fallback_key(&target));
	ps_store_adjust(store, OP_RESET, &target, 0, NULL);
}

static int lend(struct penstock_store *base, const struct penstock_shared_rule *rule, struct penstock_gate *gate,
                int64_t lease_ns)
{
	struct penstock_redis *redis = redis_of(base);
	pthread_mutex_lock(&redis->loop_lock);
	const int error = ps_renewer_add_gate(&redis->fleet, rule, gate, lease_ns);
	pthread_mutex_unlock(&redis->loop_lock);
	return error;
}

static int sync_passes(struct penstock_store *base, const struct penstock_rule *rule, struct penstock_passes *passes)
{
	struct penstock_redis *redis = redis_of(base);
	pthread_mutex_lock(&redis->loop_lock);
	const int error = ps_pass_sync_add(&redis->fleet, rule->name, passes);
	uv_async_send(&redis->waker);
	pthread_mutex_unlock(&redis->loop_lock);
	if (!error)
		ps_pass_sync_await_first(passes);
	return error;
}

static int64_t redis_time(const struct penstock_store *base)
{
	return fleet_now(&redis_of(base)->fleet).unix_ns;
}

static size_t keys_left(struct penstock_store *base, void *binding)
{
	struct penstock_redis *redis = redis_of(base);
	const struct bound_rule *rule = ((const struct rule_binding *)binding)->rule;
	const struct copy_terms copy = copy_terms_of(rule->shared);
	const size_t left =
	        least(ps_quota_keys_left(&redis->fleet.memory, &rule->schema), ps_fallback_keys_left(redis, rule));
	return copy.is_required ? least(left, ps_copies_keys_left(&redis->fleet.copies, &rule->schema, copy)) : left;
}

/* ---- Starting and stopping ---- */

static void on_problem(void *owner, enum redis_severity severity, const char *message)
{
	ps_health_report(&((struct redis_store *)owner)->redis->fleet.health, severity, message);
}

static void on_recovered(void *owner)
{
	struct redis_store *store = owner;
	store->backlog_after_ns = 0;
	ps_store_schedule(store);
}

static void on_fenced(void *owner, const struct fence *fence)
{
	ps_recovery_note_fenced(&((struct redis_store *)owner)->redis->fleet, fence);
}

static const struct penstock_store_methods methods = {
	.bind = bind_rule,
	.unbind = unbind_rule,
	.submit = submit,
	.cancel = cancel,
	.wait = turn_loop,
	.settle = settle,
	.refund = refund,
	.reset = reset,
	.lend = lend,
	.unix_ns = redis_time,
	.room = keys_left,
	.sync_passes = sync_passes,
};

int penstock_redis_store_on_loop(struct penstock_redis *redis, struct uv_loop_s *loop, struct penstock_store **store)
{
	static const struct client_events events = { on_problem, on_recovered, on_fenced };
	struct redis_store *made = calloc(1, sizeof *made);
	if (!made || !(made->client = ps_client_new(loop, &redis->settings, &events, made))) {
		free(made);
		return -ENOMEM;
	}
	made->base.methods = &methods;
	made->redis = redis;
	list_init(&made->waiting);
	list_init(&made->outbox);
	list_init(&made->gathered);
	list_init(&made->spare_requests);
	list_init(&made->spare_batches);
	list_init(&made->spare_adjustments);

	uv_idle_init(loop, &made->flusher);
	uv_timer_init(loop, &made->hold_timer);
	made->flusher.data = made->hold_timer.data = made;
	made->open_handles = 2;
	ps_health_add_counters(&redis->fleet.health, &made->counters);
	*store = &made->base;
	return 0;
}

bool ps_store_is_on_loop(const struct penstock_store *store)
{
	return store->methods == &methods;
}

void penstock_redis_store_free(struct penstock_store *store)
{
	if (store && ps_store_is_on_loop(store)) {
		store_of(store)->closing = true;
		ps_store_schedule(store_of(store));
	} else if (store) {
		ps_blocking_store_free(store);
	}
}
