#include "core/climbing_bucket.h"

#include "core/pace.h"

/* A key followed through time. */
struct course {
	int64_t unix_ns;
	int64_t warmth_ns;
	uint128 level;
};

static struct course course_of(const struct limit *limit, const struct climbing_bucket *state, struct moment now)
{
	return (struct course){ .unix_ns = now.unix_ns + (state->bucket.at_ns - now.monotonic_ns),
		                .warmth_ns = state->warmth_ns,
		                .level = bucket_stored_level(&limit->flow, &state->bucket) };
}

static struct pace pace_of(const struct limit *limit, const struct course *course, bool cooling)
{
	return pace_at(limit, course->unix_ns, course->warmth_ns, cooling);
}

static void run_at(const struct limit *limit, struct course *course, uint64_t drain, int64_t span_ns, bool cooling)
{
	course->level = wide_excess(course->level, (uint128)drain * (uint64_t)span_ns);
	course->unix_ns += span_ns;
	course->warmth_ns = cooling ? later(course->warmth_ns - span_ns, 0)
	                            : earlier(course->warmth_ns + span_ns, limit->warmup_ns);
}

/* At most 200 rounds, and usually one. */
static void run(const struct limit *limit, struct course *course, int64_t span_ns, bool cooling)
{
	while (span_ns > 0) {
		const struct pace pace = pace_of(limit, course, cooling);
		const int64_t step_ns = course->level ? earlier(pace.lasts_ns, span_ns) : span_ns;
		run_at(limit, course, pace.drain, step_ns, cooling);
		span_ns -= step_ns;
	}
}

static uint128 floor_at(const struct limit *limit, const struct pace *pace)
{
	return limit->flow.leaky ? 0 : (uint128)(limit->capacity - pace->capacity) * limit->flow.unit;
}

uint128 ps_climbing_floor(const struct limit *limit, const struct climbing_bucket *state, struct moment now)
{
	const struct course course = course_of(limit, state, now);
	const struct pace pace = pace_of(limit, &course, false);
	return floor_at(limit, &pace);
}

/* A key as of now. */
struct present {
	int64_t at_ns;
	struct course course;
	struct pace pace;
};

static struct present present_of(const struct limit *limit, const struct climbing_bucket *state, struct moment now)
{
	const int64_t from_ns = state->bucket.at_ns;
	const int64_t until_ns = later(now.monotonic_ns, from_ns);
	/* A gap too long for the cold rate cools from its start. Else demand at two thirds of that rate would warm. */
	const int64_t turn_ns = until_ns <= state->busy_until_ns ? until_ns : later(state->queued_until_ns, from_ns);
	struct course course = course_of(limit, state, now);
	run(limit, &course, turn_ns - from_ns, false);
	run(limit, &course, until_ns - turn_ns, true);

	const struct pace pace = pace_of(limit, &course, false);
	course.level = wide_greatest(course.level, floor_at(limit, &pace));
	return (struct present){ until_ns, course, pace };
}

static void store_present(const struct limit *limit, const struct present *present, struct climbing_bucket *state)
{
	bucket_store_level(&limit->flow, &state->bucket, present->course.level);
	state->bucket.at_ns = present->at_ns;
	state->warmth_ns = present->course.warmth_ns;
}

void ps_climbing_advance(const struct limit *limit, struct climbing_bucket *state, struct moment now)
{
	const struct present present = present_of(limit, state, now);
	store_present(limit, &present, state);
}

static bool ramp_holds(const struct limit *limit, const struct pace *pace, const struct ask *ask)
{
	return ask->cost <= pace_room(limit, pace->ramp_capacity, ask);
}

/* The highest level at which a request fits. A cost above a cold key's capacity passes when the key has nothing else to
 * drain, and is paid off afterwards; otherwise light traffic of large requests would never pass. */
static uint128 fitting_level(const struct limit *limit, const struct pace *pace, const struct ask *ask)
{
	return floor_at(limit, pace) +
	       (uint128)excess(pace_room(limit, pace->capacity, ask), ask->cost) * limit->flow.unit;
}

/* From the start of a warm-up's step, pass the whole steps after which the request still cannot fit. With no ramp under
 * way and steps of one width, their drains are an arithmetic series. Returns: how long they last. */
static int64_t skip_steps(const struct limit *limit, struct course *course, const struct ask *ask)
{
	const uint64_t width_ns = (uint64_t)limit->warmup_ns / CLIMB_STEPS;
	if (!width_ns || limit->warmup_ns % CLIMB_STEPS || (uint64_t)course->warmth_ns % width_ns ||
	    !ramp_is_over(limit, course->unix_ns))
		return 0;
	const struct pace pace = pace_of(limit, course, false);
	const struct pace warm = pace_at(limit, course->unix_ns, limit->warmup_ns, false);
	const uint128 bound =
	        ask ? wide_greatest(fitting_level(limit, &pace, ask), fitting_level(limit, &warm, ask)) : 0;
	const uint64_t steps_left = (uint64_t)(limit->warmup_ns - course->warmth_ns) / width_ns;
	const uint64_t rise = steps_left ? (warm.drain - pace.drain) / steps_left : 0;
	const uint128 level = course->level;
	uint64_t skipped = 0;
	for (uint64_t stride = 64; stride; stride /= 2) {
		const uint64_t steps = skipped + stride;
		const uint128 drained =
		        ((uint128)pace.drain * steps + (uint128)rise * (steps * (steps - 1) / 2)) * width_ns;
		if (steps <= steps_left && drained + bound < level) {
			skipped = steps;
			course->level = level - drained;
		}
	}
	run_at(limit, course, 0, (int64_t)(skipped * width_ns), false);
	return (int64_t)(skipped * width_ns);
}

/* How long until the request fits, or with no request until the bucket is empty. The key warms meanwhile. */
static int64_t time_to_drain(const struct limit *limit, struct course course, struct pace pace, const struct ask *ask)
{
	for (int64_t passed_ns = 0;; pace = pace_of(limit, &course, false)) {
		if (!ask || ramp_holds(limit, &pace, ask)) {
			const uint128 above = wide_excess(course.level, ask ? fitting_level(limit, &pace, ask) : 0);
			if (above <= (uint128)pace.drain * (uint64_t)(pace.lasts_ns - 1))
				return passed_ns + (int64_t)divide_up(above, pace.drain);
		}
		run_at(limit, &course, pace.drain, pace.lasts_ns, false);
		passed_ns += pace.lasts_ns + (passed_ns ? 0 : skip_steps(limit, &course, ask));
	}
}

static struct penstock_decision judge(const struct limit *limit, const struct present *present, const struct ask *ask)
{
	const struct pace *pace = &present->pace;
	const uint128 room = floor_at(limit, pace) + (uint128)pace_room(limit, pace->capacity, ask) * limit->flow.unit;
	const uint64_t remaining = divide_down(wide_excess(room, present->course.level), limit->flow.unit);
	if (ask_can_never_fit(ask, limit->capacity))
		return decision_never(remaining);

	const int64_t fits_in_ns = time_to_drain(limit, present->course, *pace, ask);
	/* Nobody waits for the ramp to make room: the charge would drain away before it was due. */
	const int64_t token_max_wait_ns = ramp_holds(limit, pace, ask) ? ask->max_wait_ns : 0;
	const struct penstock_decision decision =
	        limit->flow.leaky ? bucket_verdict(fits_in_ns, time_to_drain(limit, present->course, *pace, NULL),
	                                           leaky_max_wait(ask, limit->capacity), remaining)
	                          : bucket_verdict(0, fits_in_ns, token_max_wait_ns, remaining);
	return decision_delayed(decision, present->at_ns - ask->now.monotonic_ns);
}

__attribute__((flatten)) struct penstock_decision
ps_climbing_check(const struct limit *limit, const struct climbing_bucket *state, const struct ask *ask)
{
	const struct present present = present_of(limit, state, ask->now);
	return judge(limit, &present, ask);
}

/* A request stands for the time that its cost takes at the cold rate. Bursts add up, but only so far that a flood which
 * stops is soon seen to have stopped: a second or a tenth of the warm-up, and never over half of it. */
static void note_demand(const struct limit *limit, struct climbing_bucket *state, const struct ask *ask, int64_t due_ns)
{
	const struct pace cold = pace_at(limit, course_of(limit, state, ask->now).unix_ns, 0, false);
	if (!cold.drain)
		return;
	const int64_t now_ns = state->bucket.at_ns;
	const uint128 ticks =
	        wide_least((uint128)ask->cost * limit->flow.unit, (uint128)cold.drain * (uint64_t)PENSTOCK_PERIOD_MAX);
	const int64_t credit_ns = (int64_t)divide_up(ticks, cold.drain);
	const int64_t horizon_ns = later(earlier(PENSTOCK_SECOND, limit->warmup_ns / 2), limit->warmup_ns / 10);
	const int64_t busy_ns =
	        earlier(later(state->busy_until_ns, now_ns) + credit_ns, now_ns + later(credit_ns, horizon_ns));
	state->queued_until_ns = later(state->queued_until_ns, due_ns);
	state->busy_until_ns = later(later(state->busy_until_ns, busy_ns), state->queued_until_ns);
}

static void record(const struct limit *limit, const struct present *present, struct climbing_bucket *state,
                   const struct ask *ask, struct penstock_decision decision)
{
	store_present(limit, present, state);
	/* Being turned away until a ramp starts is no demand on the key in the meantime. */
	const int64_t held_ns = ramp_holds(limit, &present->pace, ask) ? decision.wait_ns + decision.retry_after_ns : 0;
	if (limit->warmup_ns)
		note_demand(limit, state, ask, ask->now.monotonic_ns + held_ns);
	if (decision.verdict == PENSTOCK_ALLOW)
		bucket_store_level(&limit->flow, &state->bucket,
		                   flow_plus_cost(&limit->flow, present->course.level, ask->cost));
}

__attribute__((flatten)) void ps_climbing_record(const struct limit *limit, struct climbing_bucket *state,
                                                 const struct ask *ask, struct penstock_decision decision)
{
	const struct present present = present_of(limit, state, ask->now);
	record(limit, &present, state, ask, decision);
}

__attribute__((flatten)) struct penstock_decision ps_climbing_take(const struct limit *limit,
                                                                   struct climbing_bucket *state, const struct ask *ask)
{
	const struct present present = present_of(limit, state, ask->now);
	const struct penstock_decision decision = judge(limit, &present, ask);
	if (ask->cost && climbing_is_recorded(limit, decision.verdict))
		record(limit, &present, state, ask, decision);
	return decision.verdict == PENSTOCK_ALLOW
	               ? decision_allow(excess(decision.remaining, ask->cost), decision.wait_ns)
	               : decision_copy(decision);
}

int64_t ps_climbing_empty_at(const struct limit *limit, const struct climbing_bucket *state, struct moment now)
{
	const int64_t at_ns = state->bucket.at_ns;
	const struct course course = course_of(limit, state, now);

	/* The cold rate is a lower bound: at the ramp's present step, or at the full rate once the ramp is over. */
	const int64_t ramp_left_ns =
	        limit->ramp_over_ns ? later(limit->ramp_start_ns + limit->ramp_over_ns - course.unix_ns, 0) : 0;
	const uint64_t cold_drain = limit->flow.drain / limit->cold_factor;
	if (course.level > (uint128)cold_drain * (uint64_t)(DRAIN_MAX_NS + 2 * PENSTOCK_PERIOD_MAX))
		return INT64_MAX; /* reservations have queued for longer than a cold key could drain */
	int64_t drains_in_ns = ramp_left_ns + (int64_t)divide_up(course.level, cold_drain);
	const uint64_t present_drain = pace_at(limit, course.unix_ns, 0, false).drain;
	if (course.level < (uint128)present_drain * (uint64_t)drains_in_ns)
		drains_in_ns = (int64_t)divide_up(course.level, present_drain);
	if (!limit->warmup_ns)
		return at_ns + drains_in_ns;

	const int64_t turn_ns = later(state->queued_until_ns, at_ns);
	const int64_t cold_at_ns = turn_ns + earlier(state->warmth_ns + (turn_ns - at_ns), limit->warmup_ns);
	return later(later(at_ns + drains_in_ns, cold_at_ns), state->busy_until_ns + 1);
}
