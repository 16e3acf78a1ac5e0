#include "redis/store/store.h"

#include <errno.h>
#include <stdlib.h>

#include "redis/store/room_call.h"
#include "util/clock.h"
#include "util/text.h"

/* With this many calls out, requests gather for up to HOLD_MS: the busier Redis is, the more share each call. */
#define EAGER_CALLS 2
#define HOLD_MS 1

/* ---- Each turn of the loop ---- */

static void on_closed(uv_handle_t *handle)
{
	struct redis_store *store = handle->data;
	if (--store->open_handles)
		return;
	for (struct chain *item; (item = chain_shift(&store->spare_requests));)
		free(CONTAINER_OF(item, struct request, chain));
	for (struct chain *item; (item = chain_shift(&store->spare_adjustments));)
		free(CONTAINER_OF(item, struct adjustment, chain));
	for (struct chain *item; (item = chain_shift(&store->spare_batches));) {
		ps_batch_destroy(CONTAINER_OF(item, struct batch, chain));
		free(CONTAINER_OF(item, struct batch, chain));
	}
	ps_exhausted_destroy(&store->exhausted);
	free(store->replay_room.states);
	free(store);
}

static void shut_down(struct redis_store *store)
{
	uv_close((uv_handle_t *)&store->flusher, on_closed);
	uv_close((uv_handle_t *)&store->holder, on_closed);
	ps_client_free(store->client);
	for (struct chain *item; (item = chain_shift(&store->outbox));)
		ps_backlog_keep(&store->node->backlog, CONTAINER_OF(item, struct adjustment, chain));
	ps_redis_remove_counters(store->node, &store->counters);
}

static void on_held(uv_timer_t *holder)
{
	struct redis_store *store = holder->data;
	store->held_long_enough = true;
	ps_store_schedule(store);
}

static void on_flush(uv_idle_t *flusher)
{
	struct redis_store *store = flusher->data;
	const bool due = store->timely_calls < EAGER_CALLS || store->held_long_enough ||
	                 store->waiting.count >= (size_t)BATCH_KEYS_MAX * store_groups(store);
	uv_idle_stop(flusher);
	ps_store_deliver(store);
	if (due) {
		store->held_long_enough = false;
		uv_timer_stop(&store->holder);
		ps_store_send_waiting(store);
	} else if (store->waiting.count && !uv_is_active((uv_handle_t *)&store->holder)) {
		uv_timer_start(&store->holder, on_held, HOLD_MS, 0);
	}
	ps_client_flush(store->client);
	if (store->closing && !store->timely_calls)
		shut_down(store);
}

void ps_store_schedule(struct redis_store *store)
{
	if (!uv_is_closing((uv_handle_t *)&store->flusher))
		uv_idle_start(&store->flusher, on_flush);
}

/* ---- The methods ---- */

static int bind_rule(struct penstock_store *base, const struct penstock_shared_rule *rule, void **bound)
{
	struct binding *binding = calloc(1, sizeof *binding);
	const int error = binding ? ps_redis_hold_rule(store_of(base)->node, rule, &binding->rule) : -ENOMEM;
	if (error)
		free(binding);
	else
		*bound = binding;
	return error;
}

static void unbind_rule(struct penstock_store *base, void *bound)
{
	struct binding *binding = bound;
	ps_redis_release_rule(store_of(base)->node, binding->rule);
	free(binding);
}

static const struct terms *terms_of(const struct redis_store *store, const struct penstock_store_charge *charge)
{
	struct binding *binding = charge->binding;
	const struct penstock_limit *wanted = &charge->rule->limits[charge->limit_index];
	size_t *number = &binding->recent[charge->limit_index % BINDING_TERMS].limit_number;
	struct terms *terms = &binding->recent[charge->limit_index % BINDING_TERMS].terms;
	if (*number != (size_t)charge->limit_index + 1) {
		*number = (size_t)charge->limit_index + 1;
		ps_terms_prepare(terms, wanted);
	}
	if (terms->has_calendar)
		ps_terms_follow(terms, wanted->calendar, node_now(store->node).unix_ns);
	return terms;
}

static void aim(struct target *target, const struct redis_store *store, const struct penstock_store_charge *charge,
                struct digest values)
{
	target->form = rule_of(charge)->form;
	target->subject = (struct subject){ .rule = target->form.digest, .values = values };
	struct subject formless = { .values = values };
	memcpy(&formless.rule, target->form.name, sizeof target->form.name);
	target->local_key = with_form_toggled(subject_key(&formless, &store->node->local_secret), &target->form);
	target->terms = *terms_of(store, charge);
	if (target->terms.limit.algorithm == PENSTOCK_FIXED_WINDOW)
		ps_terms_pass(&target->terms, charge->rule->limits[charge->limit_index].calendar,
		              ps_watch_reached_ns(&store->node->watch, subject_shard(&target->subject),
		                                  system_monotonic_ns()));
	target->rule_serial = rule_of(charge)->serial;
	target->limit_index = charge->limit_index;
	target->on_failure = charge->rule->on_failure;
}

static bool submit(struct penstock_store *base, struct penstock_store_call *call)
{
	struct redis_store *store = store_of(base);
	if (call->errand)
		return ps_store_run_errand(store, call);
	struct request *request = ps_request_new(store, call);
	for (size_t i = 0; i < call->count; i++) {
		struct penstock_store_charge *charge = &call->charges[i];
		charge->decision = (struct penstock_decision){ .verdict = PENSTOCK_UNAVAILABLE };
		charge->refill_ns = 0;
		if (!request)
			continue;
		const struct digest values = i && text_equal(charge->key, charge[-1].key)
		                                     ? notes_of(charge - 1).values
		                                     : ps_digest_values(&store->node->section.keys, charge->key);
		struct take *take = &request->takes[i];
		*take = (struct take){ .request = request,
			               .cost = call->rehearse ? 0 : charge->cost,
			               .rehearsed = call->rehearse ? charge->cost : 0,
			               .headroom = charge->headroom,
			               .shadow = charge->shadow };
		take->confirm = charge->rule->confirm_replica && take->cost && !take->shadow;
		aim(&take->target, store, charge, values);
		set_notes(charge, (struct charge_notes){ .values = values });
	}
	return !request || ps_request_begin(store, request);
}

static void cancel(struct penstock_store *base, struct penstock_store_call *call)
{
	if (call->errand)
		ps_store_drop_errand(call);
	else
		ps_request_cancel(store_of(base), call->pending);
}

static void turn_loop(struct penstock_store *base, struct penstock_store_call *call)
{
	(void)call;
	uv_run(store_of(base)->flusher.loop, UV_RUN_ONCE);
}

struct adjustment *ps_store_adjust(struct redis_store *store, enum action action, const struct target *target,
                                   uint64_t amount, const struct penstock_mark *mark)
{
	struct chain *spare = chain_shift(&store->spare_adjustments);
	struct adjustment *adjustment =
	        spare ? CONTAINER_OF(spare, struct adjustment, chain) : malloc(sizeof *adjustment);
	if (!adjustment) {
		store->node->backlog.dropped++;
		return NULL;
	}
	const struct moment now = node_now(store->node);
	const int64_t lifetime_ns =
	        action == ACTION_RESET ? PENSTOCK_PERIOD_MAX : ps_terms_lifetime(&target->terms, now.unix_ns);
	*adjustment = (struct adjustment){ .subject = target->subject,
		                           .form = target->form,
		                           .has_mark = mark,
		                           .local_key = target->local_key,
		                           .expires_ns = now.monotonic_ns + lifetime_ns };
	ps_ask_pack(&adjustment->ask, action, &target->terms, amount, 0, mark);
	ps_exhausted_forget(&store->exhausted, target->local_key);
	chain_append(&store->outbox, &adjustment->chain);
	ps_store_schedule(store);
	return adjustment;
}

static void settle(struct penstock_store *base, const struct penstock_store_charge *charge, uint64_t true_cost)
{
	struct redis_store *store = store_of(base);
	struct target target;
	aim(&target, store, charge, notes_of(charge).values);
	if (target.terms.limit.unlimited || true_cost == charge->cost)
		return;
	if (notes_of(charge).by_fallback) {
		ps_fallback_settle(store, charge, &target, true_cost);
	} else if (true_cost < charge->cost) {
		ps_store_adjust(store, ACTION_REFUND, &target, charge->cost - true_cost, &charge->mark);
	} else {
		ps_store_adjust(store, ACTION_OVERDRAW, &target, true_cost - charge->cost, NULL);
		ps_fallback_count(store, rule_of(charge), &target, true_cost - charge->cost);
	}
}

static void refund(struct penstock_store *base, const struct penstock_store_charge *charge)
{
	struct redis_store *store = store_of(base);
	struct target target;
	aim(&target, store, charge, ps_digest_values(&store->node->section.keys, charge->key));
	if (!target.terms.limit.unlimited)
		ps_store_adjust(store, ACTION_REFUND, &target, charge->cost, NULL);
}

static void reset(struct penstock_store *base, const struct penstock_store_charge *charge)
{
	struct redis_store *store = store_of(base);
	struct target target;
	aim(&target, store, charge, ps_digest_values(&store->node->section.keys, charge->key));
	if (rule_of(charge)->part)
		ps_keyed_limiter_reset(rule_of(charge)->part, target_part_key(&target));
	ps_store_adjust(store, ACTION_RESET, &target, 0, NULL);
}

static int lend(struct penstock_store *base, const struct penstock_shared_rule *rule, struct penstock_gate *gate,
                int64_t lease_ns)
{
	return ps_lender_lend(store_of(base)->node, rule, gate, lease_ns);
}

static int64_t redis_time(const struct penstock_store *base)
{
	return node_now(CONTAINER_OF(base, const struct redis_store, base)->node).unix_ns;
}

static size_t room(struct penstock_store *base, void *binding)
{
	struct penstock_redis *node = store_of(base)->node;
	const struct node_rule *rule = ((const struct binding *)binding)->rule;
	return least(ps_shares_room(&node->memory, &rule->form), ps_fallback_room(node, rule));
}

/* ---- Life ---- */

static void on_trouble(void *owner, enum redis_trouble trouble, const char *message)
{
	ps_redis_trouble(((struct redis_store *)owner)->node, trouble, message);
}

static void on_recovered(void *owner)
{
	struct redis_store *store = owner;
	store->backlog_after_ns = 0;
	ps_store_schedule(store);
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
	.room = room,
};

struct redis_store *ps_store_new(struct penstock_redis *node, uv_loop_t *loop)
{
	static const struct client_events events = { .trouble = on_trouble, .recovered = on_recovered };
	struct redis_store *store = calloc(1, sizeof *store);
	if (!store || !(store->client = ps_client_new(loop, &node->section.settings, &events, store))) {
		free(store);
		return NULL;
	}
	store->base.methods = &methods;
	store->node = node;
	uv_idle_init(loop, &store->flusher);
	uv_timer_init(loop, &store->holder);
	store->flusher.data = store->holder.data = store;
	store->open_handles = 2;
	ps_redis_add_counters(node, &store->counters);
	return store;
}

void ps_store_close(struct redis_store *store)
{
	store->closing = true;
	ps_store_schedule(store);
}

int penstock_redis_store_on_loop(struct penstock_redis *redis, struct uv_loop_s *loop, struct penstock_store **store)
{
	struct redis_store *made = ps_store_new(redis, loop);
	if (!made)
		return -ENOMEM;
	*store = &made->base;
	return 0;
}

bool ps_store_is_on_loop(const struct penstock_store *store)
{
	return store->methods == &methods;
}

void penstock_redis_store_free(struct penstock_store *store)
{
	if (store && ps_store_is_on_loop(store))
		ps_store_close(store_of(store));
	else if (store)
		ps_relay_free(store);
}
