/* The public limiter's calls, except for the hot penstock_take family, which is in take.c. */
#include <stdlib.h>

#include "core/algorithm/verdict.h"
#include "core/limiter/limiter.h"

#define DEFAULT_MEMORY_BYTES ((size_t)256 << 20)

int penstock_limiter_new(const struct penstock_limit *limit, const struct penstock_options *options,
                         struct penstock_limiter **limiter)
{
	const struct penstock_options chosen = options ? *options : (struct penstock_options){ 0 };
	struct key_secret secret;
	int error = ps_key_secret_random(&secret);
	if (error)
		return error;
	struct penstock_limiter *made = malloc(sizeof *made);
	if (!made)
		return -ENOMEM;
	const size_t bytes = chosen.memory_bytes ? chosen.memory_bytes : DEFAULT_MEMORY_BYTES;
	const bool has_rings = limit->algorithm == PENSTOCK_SLIDING_WINDOW;
	const size_t spare_bytes = has_rings ? excess(bytes, ps_keyed_limiter_min_bytes(limit, 1)) : 0;
	made->budget = (struct budget){ .total_bytes = excess(ps_region_whole_pages(spare_bytes / 2 + 1),
		                                              ps_region_whole_pages(1)) };
	const struct keyed_limiter_options keyed_options = {
		.limits = limit,
		.limit_count = 1,
		.own_bytes = bytes - made->budget.total_bytes,
		.shared = has_rings ? &made->budget : NULL,
		.evict = chosen.evict_when_full,
	};
	if ((error = ps_keyed_limiter_new(&keyed_options, &made->keyed))) {
		free(made);
		return error;
	}
	ps_clock_init(&made->clock, chosen.clock);
	ps_local_hash_init(&made->hash, &secret);
	*limiter = made;
	return 0;
}

void penstock_limiter_free(struct penstock_limiter *limiter)
{
	if (!limiter)
		return;
	ps_keyed_limiter_free(limiter->keyed);
	free(limiter);
}

int64_t penstock_now(struct penstock_limiter *limiter)
{
	return algorithm_time(limiter->keyed->algorithm, clock_now(&limiter->clock));
}

static struct key fetch_key(const struct penstock_limiter *limiter, const void *bytes, size_t length)
{
	const struct key key = local_hash_of(&limiter->hash, bytes, length);
	table_fetch(current_table(limiter->keyed), key);
	return key;
}

static void prepare_charge(struct charge *charge, const struct penstock_limiter *limiter, const void *key,
                           size_t key_length, uint64_t cost)
{
	charge_init(charge, limiter->keyed, fetch_key(limiter, key, key_length), cost);
}

struct penstock_decision penstock_look(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                       uint64_t cost)
{
	struct charge charge;
	prepare_charge(&charge, limiter, key, key_length, cost);
	ps_keyed_limiter_decide(&charge, 1, clock_now(&limiter->clock), false);
	return decision_copy(charge.decision);
}

struct penstock_decision penstock_acquire(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                          uint64_t cost, int64_t timeout_ns)
{
	struct charge charge;
	prepare_charge(&charge, limiter, key, key_length, cost);
	struct moment now = clock_now(&limiter->clock);
	const int64_t deadline_ns = now.monotonic_ns + earlier(later(timeout_ns, 0), DRAIN_MAX_NS);
	for (;; now = clock_now(&limiter->clock)) {
		const int64_t left_ns = deadline_ns - now.monotonic_ns;
		const int64_t turn_ns = ps_keyed_limiter_reserve(&charge, left_ns, now);
		if (charge.decision.verdict != PENSTOCK_DENY || turn_ns > left_ns)
			break;
		ps_clock_sleep(&limiter->clock, charge.decision.retry_after_ns);
	}
	if (charge.decision.wait_ns)
		ps_clock_sleep(&limiter->clock, charge.decision.wait_ns);
	charge.decision.wait_ns = 0;
	return decision_copy(charge.decision);
}

struct penstock_decision penstock_reserve(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                          uint64_t cost, int64_t max_wait_ns, struct penstock_reservation *reservation)
{
	struct charge charge;
	prepare_charge(&charge, limiter, key, key_length, cost);
	ps_keyed_limiter_reserve(&charge, max_wait_ns, clock_now(&limiter->clock));
	*reservation = (struct penstock_reservation){
		.limiter = charge.decision.verdict == PENSTOCK_ALLOW ? limiter : NULL,
		.key = { charge.key.low, charge.key.high },
		.cost = cost,
		.refund_tally = charge.refund_tally,
		.mark = charge.mark,
	};
	return decision_copy(charge.decision);
}

void penstock_reservation_settle(struct penstock_reservation *reservation, uint64_t true_cost)
{
	struct penstock_limiter *limiter = reservation->limiter;
	if (!limiter)
		return;
	reservation->limiter = NULL;
	struct charge charge;
	charge_init(&charge, limiter->keyed, key_from_words(reservation->key[0], reservation->key[1]),
	            reservation->cost);
	charge.refund_tally = reservation->refund_tally;
	charge.mark = reservation->mark;
	ps_keyed_limiter_settle(&charge, true_cost, clock_now(&limiter->clock));
}

void penstock_reservation_cancel(struct penstock_reservation *reservation)
{
	penstock_reservation_settle(reservation, 0);
}

void penstock_refund(struct penstock_limiter *limiter, const void *key, size_t key_length, uint64_t cost)
{
	ps_keyed_limiter_refund(limiter->keyed, fetch_key(limiter, key, key_length), cost, clock_now(&limiter->clock));
}

void penstock_reset(struct penstock_limiter *limiter, const void *key, size_t key_length)
{
	ps_keyed_limiter_reset(limiter->keyed, fetch_key(limiter, key, key_length));
}

int penstock_set_limit(struct penstock_limiter *limiter, const struct penstock_limit *limit)
{
	return ps_keyed_limiter_change(limiter->keyed, limit, 1, NULL, clock_now(&limiter->clock));
}

int penstock_take_all(const struct penstock_part *parts, size_t count, struct penstock_decision *decision)
{
	*decision = (struct penstock_decision){ .verdict = PENSTOCK_NEVER };
	if (!count || count > PENSTOCK_PARTS_MAX)
		return -EINVAL;
	struct charge charges[PENSTOCK_PARTS_MAX];
	for (size_t index = 0; index < count; index++) {
		const struct penstock_part *part = &parts[index];
		for (size_t before = 0; before < index; before++)
			if (parts[before].limiter == part->limiter)
				return -EINVAL;
		prepare_charge(&charges[index], part->limiter, part->key, part->key_length, part->cost);
	}
	const bool allowed = ps_keyed_limiter_decide(charges, count, clock_now(&parts->limiter->clock), true);
	size_t deciding = 0;
	int64_t wait_ns = 0;
	for (size_t index = 0; index < count; index++) {
		if (decision_takes_precedence(&charges[index].decision, &charges[deciding].decision))
			deciding = index;
		wait_ns = later(wait_ns, charges[index].decision.wait_ns);
	}
	decision_store(decision, charges[deciding].decision);
	decision->wait_ns = allowed ? wait_ns : 0;
	return (int)deciding;
}

struct penstock_usage penstock_limiter_usage(struct penstock_limiter *limiter)
{
	return ps_keyed_limiter_usage(limiter->keyed);
}
