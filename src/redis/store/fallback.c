/* Decides without Redis, as each rule's on_store_failure says, and records the debts for Redis to be charged later.
 *
 * With `share`, a rule's fallback limiter enforces this node's share of the limit. It has the whole limit, and every
 * cost is multiplied by the number of nodes. That is exact at any rate, and needs no change of limit when the number
 * changes. */
#include "redis/store/store.h"

/* Where the keys' windows have no common end, debts are summed by tenths of the period, and each sum expires by
 * itself. */
#define EXPIRY_GROUPS 10

static const struct penstock_decision unavailable = { .verdict = PENSTOCK_UNAVAILABLE };

static uint32_t known_nodes(const struct redis_store *store)
{
	return atomic_load_explicit(&store->redis->fleet.membership.nodes, memory_order_relaxed);
}

static uint64_t weighted(uint64_t cost, uint32_t nodes)
{
	return (uint64_t)wide_least((uint128)cost * nodes, PENSTOCK_COUNT_MAX + 1);
}

/* The charge may point to `own` and into `target`. */
static struct charge fallback_charge(const struct bound_rule *rule, const struct check_target *target, uint64_t cost,
                                     struct own_limit *own)
{
	if (target->has_own_limit) {
		own->count = target->spec.limit.count;
		own->calendar = target->spec.has_calendar ? &target->spec.windows.calendar : NULL;
	}
	return (struct charge){ .keyed_limiter = rule->fallback,
		                .key = target_fallback_key(target),
		                .limit_index = target->limit_index,
		                .cost = cost,
		                .own_limit = target->has_own_limit ? own : NULL };
}

/* A bucket is only ever filled, not overdrawn. Otherwise a node that takes more than its share of the traffic would be
 * shut out for long after a failure. */
void ps_fallback_count(struct redis_store *store, const struct bound_rule *rule, const struct check_target *target,
                       uint64_t cost)
{
	if (!rule->fallback)
		return;
	const struct moment now = fleet_now(&store->redis->fleet);
	struct own_limit own;
	struct charge charge = fallback_charge(rule, target, weighted(cost, known_nodes(store)), &own);
	if (!limit_is_bucket(&target->spec.limit)) {
		const uint64_t amount = charge.cost;
		charge.cost = 0;
		ps_keyed_limiter_settle(&charge, amount, now);
	} else if (!ps_keyed_limiter_decide(&charge, 1, now, true) && charge.decision.remaining) {
		charge.cost = least(charge.cost, charge.decision.remaining);
		ps_keyed_limiter_decide(&charge, 1, now, true);
	}
}

/* ---- Space in the backlog ---- */

static int64_t expiry_group_of(const struct limit *limit, int64_t redis_ns, int64_t lifetime_ns)
{
	if (limit_is_bucket(limit) || limit->algorithm == PENSTOCK_TOTAL)
		return 0;
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW && !limit->from_first_request)
		return redis_ns + lifetime_ns;
	return redis_ns / (limit->period_ns / EXPIRY_GROUPS);
}

size_t ps_fallback_keys_left(struct penstock_redis *redis, const struct bound_rule *rule)
{
	const size_t debts = rule->fallback ? backlog_count_of(&redis->backlog, &rule->schema) : 0;
	if (!debts)
		return SIZE_MAX;
	const size_t space = ps_backlog_space_left(&redis->backlog, &rule->schema);
	return least(3 * space < debts ? space : SIZE_MAX,
	             ps_keyed_limiter_keys_left(rule->fallback, fleet_now(&redis->fleet)));
}

/* A key that is already in debt needs no more space. */
static bool backlog_has_space(struct redis_store *store, const struct check_target *target,
                              struct penstock_store_charge *charge)
{
	struct penstock_redis *redis = store->redis;
	if (ps_fallback_keys_left(redis, bound_rule_of(charge)) == SIZE_MAX &&
	    ps_backlog_space_left(&redis->backlog, &target->schema))
		return true;
	const int64_t redis_ns = fleet_now(&redis->fleet).unix_ns;
	const int64_t expiry_group =
	        expiry_group_of(&target->spec.limit, redis_ns, ps_spec_lifetime(&target->spec, redis_ns));
	charge->is_new_key = !ps_backlog_has_debt(&redis->backlog, target->local_key, expiry_group);
	return !charge->is_new_key || ps_backlog_space_left(&redis->backlog, &target->schema);
}

/* ---- Deciding ---- */

/* Sets the result unless the fallback limiter must decide. Returns: whether it must. */
static bool needs_fallback(struct redis_store *store, struct limit_check *check, struct penstock_store_charge *charge,
                           uint32_t nodes, int64_t now_ns)
{
	const struct limit_request request = request_wanted(check, 0);
	struct limit_check probe = *check;
	/* A total may have been refunded or topped up since, so only Redis can say that it is gone. */
	const bool is_total = check->target.spec.limit.algorithm == PENSTOCK_TOTAL;
	if (check->operation) {
		charge->decision = unavailable;
	} else if (!is_total && ps_exhausted_refuses(&store->exhausted, &probe, now_ns, 0)) {
		charge->decision = probe.decision;
		charge->refill_ns = probe.refill_ns;
	} else if (!is_total && request_can_never_fit(&request, check->target.spec.limit.capacity)) {
		charge->decision = (struct penstock_decision){ .verdict = PENSTOCK_NEVER };
	} else if (check->target.on_failure == PENSTOCK_FAILURE_ALLOW) {
		set_unasked(charge);
	} else {
		charge->decision = unavailable;
		charge->is_estimate = true;
		return check->target.on_failure == PENSTOCK_FAILURE_SHARE && nodes &&
		       backlog_has_space(store, &check->target, charge);
	}
	return false;
}

static void report_fallback(const struct charge *fallback, uint32_t nodes, struct penstock_store_charge *charge)
{
	struct charge_context context = context_of(charge);
	context.weight = nodes;
	set_context(charge, context);
	charge->decision = fallback->decision.verdict == PENSTOCK_NEVER ? unavailable : fallback->decision;
	charge->decision.remaining /= nodes;
	charge->refill_ns = fallback->refill_ns;
	charge->mark = fallback->mark;
}

/* Decides the checks that Redis has not: with `shadows` the shadow ones, each by itself, and else the others, all
 * together. */
static bool decide_some(struct redis_store *store, struct store_request *request, bool shadows, bool admitted)
{
	struct charge local[KEYED_LIMITER_CHARGES_MAX];
	struct own_limit own[KEYED_LIMITER_CHARGES_MAX];
	struct penstock_store_charge *owners[KEYED_LIMITER_CHARGES_MAX];
	const struct moment now = fleet_now(&store->redis->fleet);
	const uint32_t nodes = known_nodes(store);
	const bool commit = !request->call->rehearse;
	size_t count = 0;
	for (size_t i = 0; i < request->count; i++) {
		struct limit_check *check = &request->checks[i];
		struct penstock_store_charge *charge = &request->call->charges[i];
		if (check->decided || check->shadow != shadows)
			continue;
		if (needs_fallback(store, check, charge, nodes, now.monotonic_ns) &&
		    count < KEYED_LIMITER_CHARGES_MAX) {
			local[count] = fallback_charge(bound_rule_of(charge), &check->target,
			                               weighted(charge->cost, nodes), &own[count]);
			local[count].headroom = check->headroom;
			local[count].max_wait_ns = charge->max_wait_ns;
			owners[count++] = charge;
		} else {
			admitted &= shadows || charge->decision.verdict == PENSTOCK_ALLOW;
		}
	}
	if (count && !shadows)
		admitted &= ps_keyed_limiter_decide(local, count, now, admitted && commit);
	for (size_t i = 0; i < count; i++) {
		if (shadows)
			ps_keyed_limiter_decide(&local[i], 1, now, admitted && commit);
		report_fallback(&local[i], nodes, owners[i]);
	}
	return admitted;
}

bool ps_fallback_decide(struct redis_store *store, struct store_request *request, bool others_allow)
{
	return decide_some(store, request, true, decide_some(store, request, false, others_allow));
}

/* ---- Debts ---- */

/* A bucket drains all through the outage, so a node owes no more than its share of the bucket can hold. */
static uint64_t debt_ceiling(const struct check_target *target, uint32_t nodes)
{
	const struct limit *limit = &target->spec.limit;
	if (!limit_is_bucket(limit))
		return PENSTOCK_COUNT_MAX;
	const uint64_t most =
	        (uint64_t)wide_least(highest_admitted_level(&limit->rate) / limit->rate.unit, PENSTOCK_COUNT_MAX);
	return target->on_failure == PENSTOCK_FAILURE_SHARE && nodes ? divide_up(most, nodes) : most;
}

void ps_fallback_add_debt(struct redis_store *store, const struct check_target *target, uint64_t cost,
                          struct charge_context *context)
{
	const struct moment now = fleet_now(&store->redis->fleet);
	const int64_t lifetime_ns = ps_spec_lifetime(&target->spec, now.unix_ns);
	struct adjustment debt = { .subject = target->subject,
		                   .schema = target->schema,
		                   .copy = target->copy,
		                   .local_key = target->local_key,
		                   .expires_ns = now.monotonic_ns + lifetime_ns,
		                   .expiry_group = expiry_group_of(&target->spec.limit, now.unix_ns, lifetime_ns),
		                   .amount = cost };
	ps_op_pack(&debt.op, OP_OVERDRAW, &target->spec, cost, 0, NULL);
	const uint64_t ceiling = greatest(debt_ceiling(target, known_nodes(store)), cost);
	const uint64_t serial = ps_backlog_add_debt(&store->redis->backlog, &debt, ceiling);
	if (context) {
		context->debt_serial = serial;
		context->expiry_group = debt.expiry_group;
	}
}

void ps_fallback_settle(struct redis_store *store, const struct penstock_store_charge *charge,
                        const struct check_target *target, uint64_t true_cost)
{
	const struct charge_context context = context_of(charge);
	if (context.weight) {
		struct own_limit own;
		struct charge fallback =
		        fallback_charge(bound_rule_of(charge), target, weighted(charge->cost, context.weight), &own);
		fallback.mark = charge->mark;
		ps_keyed_limiter_settle(&fallback, weighted(true_cost, context.weight),
		                        fleet_now(&store->redis->fleet));
	}
	if (true_cost > charge->cost)
		ps_fallback_add_debt(store, target, true_cost - charge->cost, NULL);
	else if (context.debt_serial)
		ps_backlog_reduce_debt(&store->redis->backlog, target->local_key, context.expiry_group,
		                       context.debt_serial, charge->cost - true_cost);
}
