#include "core/algorithm/variable_bucket.h"

#include "core/algorithm/rate_step.h"

/* A copy of a key's state that can be run forward in time. */
struct projection {
	int64_t unix_ns;
	int64_t warmth_ns;
	uint128 level;
};

static struct projection projection_of(const struct limit *limit, const struct variable_bucket *state,
                                       struct moment now)
{
	return (struct projection){ .unix_ns = now.unix_ns + (state->bucket.at_ns - now.monotonic_ns),
		                    .warmth_ns = state->warmth_ns,
		                    .level = bucket_stored_level(&limit->rate, &state->bucket) };
}

static struct rate_step step_of(const struct limit *limit, const struct projection *projection, bool cooling)
{
	return rate_step_at(limit, projection->unix_ns, projection->warmth_ns, cooling);
}

static void run_at(const struct limit *limit, struct projection *projection, uint64_t drain, int64_t span_ns,
                   bool cooling)
{
	projection->level = wide_excess(projection->level, (uint128)drain * (uint64_t)span_ns);
	projection->unix_ns += span_ns;
	projection->warmth_ns = cooling ? later(projection->warmth_ns - span_ns, 0)
	                                : earlier(projection->warmth_ns + span_ns, limit->warmup_ns);
}

/* Runs the projection forward one rate step at a time: at most 200 steps, and usually one. */
static void run(const struct limit *limit, struct projection *projection, int64_t span_ns, bool cooling)
{
	while (span_ns > 0) {
		const struct rate_step step = step_of(limit, projection, cooling);
		const int64_t step_ns = projection->level ? earlier(step.lasts_ns, span_ns) : span_ns;
		run_at(limit, projection, step.drain, step_ns, cooling);
		span_ns -= step_ns;
	}
}

static uint128 floor_at(const struct limit *limit, const struct rate_step *step)
{
	return limit->rate.leaky ? 0 : (uint128)(limit->capacity - step->capacity) * limit->rate.unit;
}

uint128 ps_variable_bucket_floor(const struct limit *limit, const struct variable_bucket *state, struct moment now)
{
	const struct projection projection = projection_of(limit, state, now);
	const struct rate_step step = step_of(limit, &projection, false);
	return floor_at(limit, &step);
}

/* A key's state projected to the time of a request. */
struct current_state {
	int64_t at_ns;
	struct projection projection;
	struct rate_step step;
};

static struct current_state current_state_of(const struct limit *limit, const struct variable_bucket *state,
                                             struct moment now)
{
	const int64_t from_ns = state->bucket.at_ns;
	const int64_t until_ns = later(now.monotonic_ns, from_ns);
	/* If the gap since the last request is too long to count as demand at the cold rate, the key cools for all of
	 * it. Otherwise, demand at only two thirds of that rate would warm the key. */
	const int64_t turn_ns = until_ns <= state->busy_until_ns ? until_ns : later(state->queued_until_ns, from_ns);
	struct projection projection = projection_of(limit, state, now);
	run(limit, &projection, turn_ns - from_ns, false);
	run(limit, &projection, until_ns - turn_ns, true);

	const struct rate_step step = step_of(limit, &projection, false);
	projection.level = wide_greatest(projection.level, floor_at(limit, &step));
	return (struct current_state){ until_ns, projection, step };
}

static void store_current_state(const struct limit *limit, const struct current_state *current,
                                struct variable_bucket *state)
{
	bucket_store_level(&limit->rate, &state->bucket, current->projection.level);
	state->bucket.at_ns = current->at_ns;
	state->warmth_ns = current->projection.warmth_ns;
}

void ps_variable_bucket_advance(const struct limit *limit, struct variable_bucket *state, struct moment now)
{
	const struct current_state current = current_state_of(limit, state, now);
	store_current_state(limit, &current, state);
}

static bool fits_ramp_capacity(const struct limit *limit, const struct rate_step *step,
                               const struct limit_request *request)
{
	return request->cost <= usable_capacity(limit, step->ramp_capacity, request);
}

/* The highest level at which a request fits. A cost above a cold key's capacity passes when the key has nothing else to
 * drain, and is paid off afterwards; otherwise light traffic of large requests would never pass. */
static uint128 fitting_level(const struct limit *limit, const struct rate_step *step,
                             const struct limit_request *request)
{
	return floor_at(limit, step) +
	       (uint128)excess(usable_capacity(limit, step->capacity, request), request->cost) * limit->rate.unit;
}

/* A shortcut for time_to_drain(): from the start of a warm-up step, skips the whole steps after which the request still
 * cannot fit. With no ramp under way and steps of equal width, what they drain is an arithmetic series.
 * Returns: the time skipped. */
static int64_t skip_steps(const struct limit *limit, struct projection *projection, const struct limit_request *request)
{
	const uint64_t width_ns = (uint64_t)limit->warmup_ns / RATE_STEPS;
	if (!width_ns || limit->warmup_ns % RATE_STEPS || (uint64_t)projection->warmth_ns % width_ns ||
	    !ramp_is_over(limit, projection->unix_ns))
		return 0;
	const struct rate_step step = step_of(limit, projection, false);
	const struct rate_step warm = rate_step_at(limit, projection->unix_ns, limit->warmup_ns, false);
	const uint128 bound =
	        request ? wide_greatest(fitting_level(limit, &step, request), fitting_level(limit, &warm, request)) : 0;
	const uint64_t steps_left = (uint64_t)(limit->warmup_ns - projection->warmth_ns) / width_ns;
	const uint64_t rise = steps_left ? (warm.drain - step.drain) / steps_left : 0;
	const uint128 level = projection->level;
	uint64_t skipped = 0;
	for (uint64_t stride = 64; stride; stride /= 2) {
		const uint64_t steps = skipped + stride;
		const uint128 drained =
		        ((uint128)step.drain * steps + (uint128)rise * (steps * (steps - 1) / 2)) * width_ns;
		if (steps <= steps_left && drained + bound < level) {
			skipped = steps;
			projection->level = level - drained;
		}
	}
	run_at(limit, projection, 0, (int64_t)(skipped * width_ns), false);
	return (int64_t)(skipped * width_ns);
}

/* How long until the request fits, or with no request until the bucket is empty. The key warms meanwhile. */
static int64_t time_to_drain(const struct limit *limit, struct projection projection, struct rate_step step,
                             const struct limit_request *request)
{
	for (int64_t passed_ns = 0;; step = step_of(limit, &projection, false)) {
		if (!request || fits_ramp_capacity(limit, &step, request)) {
			const uint128 above =
			        wide_excess(projection.level, request ? fitting_level(limit, &step, request) : 0);
			if (above <= (uint128)step.drain * (uint64_t)(step.lasts_ns - 1))
				return passed_ns + (int64_t)divide_up(above, step.drain);
		}
		run_at(limit, &projection, step.drain, step.lasts_ns, false);
		passed_ns += step.lasts_ns + (passed_ns ? 0 : skip_steps(limit, &projection, request));
	}
}

static struct penstock_decision check_current(const struct limit *limit, const struct current_state *current,
                                              const struct limit_request *request)
{
	const struct rate_step *step = &current->step;
	const uint128 room =
	        floor_at(limit, step) + (uint128)usable_capacity(limit, step->capacity, request) * limit->rate.unit;
	const uint64_t remaining = divide_down(wide_excess(room, current->projection.level), limit->rate.unit);
	if (request_can_never_fit(request, limit->capacity))
		return decision_never(remaining);

	const int64_t fits_in_ns = time_to_drain(limit, current->projection, *step, request);
	/* A request may not wait for the ramp to raise the capacity: its charge would drain away before it was due. */
	const int64_t token_max_wait_ns = fits_ramp_capacity(limit, step, request) ? request->max_wait_ns : 0;
	const struct penstock_decision decision =
	        limit->rate.leaky ? bucket_verdict(fits_in_ns, time_to_drain(limit, current->projection, *step, NULL),
	                                           leaky_max_wait(request, limit->capacity), remaining)
	                          : bucket_verdict(0, fits_in_ns, token_max_wait_ns, remaining);
	return decision_delayed(decision, current->at_ns - request->now.monotonic_ns);
}

__attribute__((flatten)) struct penstock_decision ps_variable_bucket_check(const struct limit *limit,
                                                                           const struct variable_bucket *state,
                                                                           const struct limit_request *request)
{
	const struct current_state current = current_state_of(limit, state, request->now);
	return check_current(limit, &current, request);
}

/* A request counts as demand for as long as its cost takes to drain at the cold rate. A burst adds up, but only to a
 * horizon, so that the key cools soon after a flood stops. The horizon is a second or a tenth of the warm-up, whichever
 * is longer, and never over half of the warm-up. */
static void note_demand(const struct limit *limit, struct variable_bucket *state, const struct limit_request *request,
                        int64_t due_ns)
{
	const struct rate_step cold = rate_step_at(limit, projection_of(limit, state, request->now).unix_ns, 0, false);
	if (!cold.drain)
		return;
	const int64_t now_ns = state->bucket.at_ns;
	const uint128 ticks = wide_least((uint128)request->cost * limit->rate.unit,
	                                 (uint128)cold.drain * (uint64_t)PENSTOCK_PERIOD_MAX);
	const int64_t credit_ns = (int64_t)divide_up(ticks, cold.drain);
	const int64_t horizon_ns = later(earlier(PENSTOCK_SECOND, limit->warmup_ns / 2), limit->warmup_ns / 10);
	const int64_t busy_ns =
	        earlier(later(state->busy_until_ns, now_ns) + credit_ns, now_ns + later(credit_ns, horizon_ns));
	state->queued_until_ns = later(state->queued_until_ns, due_ns);
	state->busy_until_ns = later(later(state->busy_until_ns, busy_ns), state->queued_until_ns);
}

static void record(const struct limit *limit, const struct current_state *current, struct variable_bucket *state,
                   const struct limit_request *request, struct penstock_decision decision)
{
	store_current_state(limit, current, state);
	/* The time that a request must wait for the ramp to raise the capacity does not count as demand. */
	const int64_t held_ns =
	        fits_ramp_capacity(limit, &current->step, request) ? decision.wait_ns + decision.retry_after_ns : 0;
	if (limit->warmup_ns)
		note_demand(limit, state, request, request->now.monotonic_ns + held_ns);
	if (decision.verdict == PENSTOCK_ALLOW)
		bucket_store_level(&limit->rate, &state->bucket,
		                   ticks_plus_cost(&limit->rate, current->projection.level, request->cost));
}

__attribute__((flatten)) void ps_variable_bucket_record(const struct limit *limit, struct variable_bucket *state,
                                                        const struct limit_request *request,
                                                        struct penstock_decision decision)
{
	const struct current_state current = current_state_of(limit, state, request->now);
	record(limit, &current, state, request, decision);
}

__attribute__((flatten)) struct penstock_decision
ps_variable_bucket_take(const struct limit *limit, struct variable_bucket *state, const struct limit_request *request)
{
	const struct current_state current = current_state_of(limit, state, request->now);
	const struct penstock_decision decision = check_current(limit, &current, request);
	if (request->cost && variable_bucket_records(limit, decision.verdict))
		record(limit, &current, state, request, decision);
	return decision.verdict == PENSTOCK_ALLOW
	               ? decision_allow(excess(decision.remaining, request->cost), decision.wait_ns)
	               : decision_copy(decision);
}

int64_t ps_variable_bucket_empty_at(const struct limit *limit, const struct variable_bucket *state, struct moment now)
{
	const int64_t at_ns = state->bucket.at_ns;
	const struct projection projection = projection_of(limit, state, now);

	/* The cold rate is a lower bound: at the ramp's present step, or at the full rate once the ramp is over. */
	const int64_t ramp_left_ns =
	        limit->ramp_over_ns ? later(limit->ramp_start_ns + limit->ramp_over_ns - projection.unix_ns, 0) : 0;
	const uint64_t cold_drain = limit->rate.drain / limit->cold_factor;
	if (projection.level > (uint128)cold_drain * (uint64_t)(DRAIN_MAX_NS + 2 * PENSTOCK_PERIOD_MAX))
		return INT64_MAX; /* reservations have queued for longer than a cold key could drain */
	int64_t drains_in_ns = ramp_left_ns + (int64_t)divide_up(projection.level, cold_drain);
	const uint64_t current_drain = rate_step_at(limit, projection.unix_ns, 0, false).drain;
	if (projection.level < (uint128)current_drain * (uint64_t)drains_in_ns)
		drains_in_ns = (int64_t)divide_up(projection.level, current_drain);
	if (!limit->warmup_ns)
		return at_ns + drains_in_ns;

	const int64_t turn_ns = later(state->queued_until_ns, at_ns);
	const int64_t cold_at_ns = turn_ns + earlier(state->warmth_ns + (turn_ns - at_ns), limit->warmup_ns);
	return later(later(at_ns + drains_in_ns, cold_at_ns), state->busy_until_ns + 1);
}
