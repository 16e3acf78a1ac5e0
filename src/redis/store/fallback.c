/* on_store_failure. A node's part of a limit is the whole limit with every cost multiplied by the number of nodes,
 * which is exact at any rate and needs no change of limit when the number changes. */
#include "redis/store/store.h"

/* Debts of a window that has no common end are summed by tenths of the period, and each sum expires by itself. */
#define DEBT_EPOCHS 10

static const struct penstock_decision unavailable = { .verdict = PENSTOCK_UNAVAILABLE };

static uint32_t known_nodes(const struct redis_store *store)
{
	return atomic_load_explicit(&store->node->fleet.nodes, memory_order_relaxed);
}

static uint64_t weighted(uint64_t cost, uint32_t nodes)
{
	return (uint64_t)wide_least((uint128)cost * nodes, PENSTOCK_COUNT_MAX + 1);
}

static struct charge part_charge(const struct node_rule *rule, const struct target *target, uint64_t cost)
{
	return (struct charge){ .keyed_limiter = rule->part,
		                .key = target_part_key(target),
		                .limit_index = target->limit_index,
		                .cost = cost };
}

/* A bucket's part is only ever filled, not overdrawn: a node that takes more than its share of the traffic would
 * otherwise be shut out for long after a failure. */
void ps_fallback_count(struct redis_store *store, const struct node_rule *rule, const struct target *target,
                       uint64_t cost)
{
	if (!rule->part)
		return;
	const struct moment now = node_now(store->node);
	struct charge charge = part_charge(rule, target, weighted(cost, known_nodes(store)));
	if (!limit_is_bucket(&target->terms.limit)) {
		const uint64_t amount = charge.cost;
		charge.cost = 0;
		ps_keyed_limiter_settle(&charge, amount, now);
	} else if (!ps_keyed_limiter_decide(&charge, 1, now, true) && charge.decision.remaining) {
		charge.cost = least(charge.cost, charge.decision.remaining);
		ps_keyed_limiter_decide(&charge, 1, now, true);
	}
}

/* ---- Room ---- */

static int64_t debt_epoch(const struct limit *limit, int64_t redis_ns, int64_t lifetime_ns)
{
	if (limit_is_bucket(limit))
		return 0;
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW && !limit->from_first_request)
		return redis_ns + lifetime_ns;
	return redis_ns / (limit->period_ns / DEBT_EPOCHS);
}

size_t ps_fallback_room(struct penstock_redis *node, const struct node_rule *rule)
{
	const size_t debts = rule->part ? backlog_count_of(&node->backlog, &rule->form) : 0;
	if (!debts)
		return SIZE_MAX;
	const size_t room = ps_backlog_room(&node->backlog, &rule->form);
	return least(3 * room < debts ? room : SIZE_MAX, ps_keyed_limiter_keys_left(rule->part, node_now(node)));
}

/* A key that is in debt already takes no more room. */
static bool has_room(struct redis_store *store, const struct target *target, struct penstock_store_charge *charge)
{
	struct penstock_redis *node = store->node;
	if (ps_fallback_room(node, rule_of(charge)) == SIZE_MAX && ps_backlog_room(&node->backlog, &target->form))
		return true;
	const int64_t redis_ns = node_now(node).unix_ns;
	const int64_t epoch = debt_epoch(&target->terms.limit, redis_ns, ps_terms_lifetime(&target->terms, redis_ns));
	charge->is_new_key = !ps_backlog_has_debt(&node->backlog, target->local_key, epoch);
	return !charge->is_new_key || ps_backlog_room(&node->backlog, &target->form);
}

/* ---- Deciding ---- */

/* Sets the result unless it depends on the node's part. Returns: whether it does. */
static bool needs_part(struct redis_store *store, struct take *take, struct penstock_store_charge *charge,
                       uint32_t nodes, int64_t now_ns)
{
	const struct limit_request ask = take_question(take, 0);
	struct take probe = *take;
	if (ps_exhausted_refuses(&store->exhausted, &probe, now_ns, 0)) {
		charge->decision = probe.decision;
		charge->refill_ns = probe.refill_ns;
	} else if (request_can_never_fit(&ask, take->target.terms.limit.capacity)) {
		charge->decision = (struct penstock_decision){ .verdict = PENSTOCK_NEVER };
	} else if (take->target.on_failure == PENSTOCK_FAILURE_ALLOW) {
		set_unasked(charge);
	} else {
		charge->decision = unavailable;
		charge->is_estimate = true;
		return take->target.on_failure == PENSTOCK_FAILURE_SHARE && nodes &&
		       has_room(store, &take->target, charge);
	}
	return false;
}

static void report_part(const struct charge *part, uint32_t nodes, struct penstock_store_charge *charge)
{
	struct charge_notes notes = notes_of(charge);
	notes.weight = nodes;
	set_notes(charge, notes);
	charge->decision = part->decision.verdict == PENSTOCK_NEVER ? unavailable : part->decision;
	charge->decision.remaining /= nodes;
	charge->refill_ns = part->refill_ns;
	charge->mark = part->mark;
}

/* Decides the open charges that are shadows, each by itself, or the others, all together. */
static bool decide_some(struct redis_store *store, struct request *request, bool shadows, bool admitted)
{
	struct charge parts[KEYED_LIMITER_CHARGES_MAX];
	struct penstock_store_charge *owners[KEYED_LIMITER_CHARGES_MAX];
	const struct moment now = node_now(store->node);
	const uint32_t nodes = known_nodes(store);
	const bool commit = !request->call->rehearse;
	size_t count = 0;
	for (size_t i = 0; i < request->count; i++) {
		struct take *take = &request->takes[i];
		struct penstock_store_charge *charge = &request->call->charges[i];
		if (take->decided || take->shadow != shadows)
			continue;
		if (needs_part(store, take, charge, nodes, now.monotonic_ns) && count < KEYED_LIMITER_CHARGES_MAX) {
			parts[count] = part_charge(rule_of(charge), &take->target, weighted(charge->cost, nodes));
			parts[count].headroom = take->headroom;
			owners[count++] = charge;
		} else {
			admitted &= shadows || charge->decision.verdict == PENSTOCK_ALLOW;
		}
	}
	if (count && !shadows)
		admitted &= ps_keyed_limiter_decide(parts, count, now, admitted && commit);
	for (size_t i = 0; i < count; i++) {
		if (shadows)
			ps_keyed_limiter_decide(&parts[i], 1, now, admitted && commit);
		report_part(&parts[i], nodes, owners[i]);
	}
	return admitted;
}

bool ps_fallback_decide(struct redis_store *store, struct request *request, bool others_allow)
{
	return decide_some(store, request, true, decide_some(store, request, false, others_allow));
}

/* ---- Debts ---- */

/* A bucket has been draining all through the outage, so a node owes no more than its part can hold. */
static uint64_t debt_ceiling(const struct target *target, uint32_t nodes)
{
	const struct limit *limit = &target->terms.limit;
	if (!limit_is_bucket(limit))
		return PENSTOCK_COUNT_MAX;
	const uint128 queue = limit->rate.leaky ? 0 : (uint128)limit->rate.drain * (uint64_t)limit->rate.max_wait_ns;
	const uint64_t most =
	        (uint64_t)wide_least((limit->rate.capacity + queue) / limit->rate.unit, PENSTOCK_COUNT_MAX);
	return target->on_failure == PENSTOCK_FAILURE_SHARE && nodes ? divide_up(most, nodes) : most;
}

void ps_fallback_owe(struct redis_store *store, const struct target *target, uint64_t cost, struct charge_notes *notes)
{
	const struct moment now = node_now(store->node);
	const int64_t lifetime_ns = ps_terms_lifetime(&target->terms, now.unix_ns);
	struct adjustment debt = { .subject = target->subject,
		                   .form = target->form,
		                   .local_key = target->local_key,
		                   .expires_ns = now.monotonic_ns + lifetime_ns,
		                   .epoch = debt_epoch(&target->terms.limit, now.unix_ns, lifetime_ns),
		                   .amount = cost };
	ps_ask_pack(&debt.ask, ACTION_OVERDRAW, &target->terms, cost, 0, NULL);
	const uint64_t ceiling = greatest(debt_ceiling(target, known_nodes(store)), cost);
	const uint64_t serial = ps_backlog_owe(&store->node->backlog, &debt, ceiling);
	if (notes) {
		notes->debt_serial = serial;
		notes->debt_epoch = debt.epoch;
	}
}

void ps_fallback_settle(struct redis_store *store, const struct penstock_store_charge *charge,
                        const struct target *target, uint64_t true_cost)
{
	const struct charge_notes notes = notes_of(charge);
	if (notes.weight) {
		struct charge part = part_charge(rule_of(charge), target, weighted(charge->cost, notes.weight));
		part.mark = charge->mark;
		ps_keyed_limiter_settle(&part, weighted(true_cost, notes.weight), node_now(store->node));
	}
	if (true_cost > charge->cost)
		ps_fallback_owe(store, target, true_cost - charge->cost, NULL);
	else if (notes.debt_serial)
		ps_backlog_forgive(&store->node->backlog, target->local_key, notes.debt_epoch, notes.debt_serial,
		                   charge->cost - true_cost);
}
