#include "clock.h"
#include "penstock/breaker.h"

static struct penstock_breaker *breaker;
static enum penstock_breaker_state told_state;

static void note_change(__attribute__((unused)) void *context, const struct penstock_breaker_change *change)
{
	assert_int_equal(change->from, told_state);
	assert_int_not_equal(change->to, told_state);
	told_state = change->to;
}

static void make(struct penstock_breaker_options options)
{
	options.clock = &fake_clock;
	options.changed = note_change;
	penstock_breaker_free(breaker);
	now_ns = 0;
	told_state = PENSTOCK_CLOSED;
	assert_int_equal(penstock_breaker_new(&options, &breaker), 0);
}

static void call(enum penstock_result result, int times)
{
	for (struct penstock_pass pass; times; times--) {
		assert_true(passes(penstock_breaker_enter(breaker, &pass)));
		penstock_pass_finish(&pass, result);
	}
}

static enum penstock_breaker_state present_state(void)
{
	return penstock_breaker_status(breaker).state;
}

TEST(it_opens_exactly_at_the_ratio_once_min_calls_is_reached)
{
	make((struct penstock_breaker_options){ .failure_ratio = 0.1, .min_calls = 30 });
	call(PENSTOCK_FAILURE, 3);
	call(PENSTOCK_SUCCESS, 26);
	assert_int_equal(present_state(), PENSTOCK_CLOSED);
	call(PENSTOCK_SUCCESS, 1);
	now_ns += SECOND;
	struct penstock_pass pass;
	const struct penstock_decision refusal = penstock_breaker_enter(breaker, &pass);
	assert_int_equal(refusal.verdict, PENSTOCK_UNAVAILABLE);
	assert_int_equal(refusal.retry_after_ns, 4 * SECOND);
}

TEST(a_trial_that_never_reports_times_out_and_its_late_result_is_ignored)
{
	struct penstock_pass hung, other;
	make((struct penstock_breaker_options){ .failure_count = 1, .probe_timeout_ns = 10 * SECOND });
	call(PENSTOCK_FAILURE, 1);
	now_ns = 5 * SECOND;
	assert_true(passes(penstock_breaker_enter(breaker, &hung)));
	assert_false(passes(penstock_breaker_enter(breaker, &other)));
	now_ns = 16 * SECOND;
	assert_int_equal(present_state(), PENSTOCK_OPEN);
	now_ns = 20 * SECOND;
	assert_true(passes(penstock_breaker_enter(breaker, &other)));
	penstock_pass_finish(&hung, PENSTOCK_FAILURE);
	penstock_pass_finish(&other, PENSTOCK_SUCCESS);
	assert_int_equal(present_state(), PENSTOCK_CLOSED);
}

TEST(options_that_could_never_open_it_are_refused)
{
	const struct penstock_breaker_options bad[] = {
		{ .min_calls = 5 },
		{ .failure_ratio = 50 },
		{ .slow_ratio = 0.5 },
		{ .failure_count = 6, .window_calls = 5 },
		{ .failure_ratio = 1, .min_calls = 6, .window_calls = 5 },
		{ .failure_ratio = 1, .window_ns = SECOND, .window_calls = 5 },
		{ .failure_ratio = 1, .open_for_ns = -SECOND },
	};
	for (size_t index = 0; index < sizeof bad / sizeof *bad; index++)
		assert_int_equal(penstock_breaker_new(&bad[index], &breaker), -EINVAL);
}

/* The model keeps every result since the last change of state, and counts them afresh each time. */
#define CALLS 8
#define STEPS 3000

static struct {
	struct penstock_breaker_options options;
	enum penstock_breaker_state state;
	int64_t since_ns;
	struct result {
		int64_t at_ns;
		bool failed, slow;
	} results[STEPS];
	size_t result_count;
	struct call {
		struct penstock_pass pass;
		bool is_running, counts;
		int64_t since_ns;
	} calls[CALLS];
} model;

static void model_become(enum penstock_breaker_state state, int64_t since_ns)
{
	model.state = state;
	model.since_ns = since_ns;
	model.result_count = 0;
	for (size_t index = 0; index < CALLS; index++)
		model.calls[index].counts = false;
}

static void model_pass_time(void)
{
	int64_t deadline_ns = INT64_MAX;
	for (const struct call *call = model.calls; call < model.calls + CALLS; call++)
		if (call->counts && call->since_ns + model.options.probe_timeout_ns < deadline_ns)
			deadline_ns = call->since_ns + model.options.probe_timeout_ns;
	if (model.state == PENSTOCK_HALF_OPEN && now_ns > deadline_ns)
		model_become(PENSTOCK_OPEN, deadline_ns);
	if (model.state == PENSTOCK_OPEN && now_ns >= model.since_ns + model.options.open_for_ns)
		model_become(PENSTOCK_HALF_OPEN, now_ns);
}

static bool model_admits(void)
{
	size_t trials = model.result_count;
	for (size_t index = 0; index < CALLS; index++)
		trials += model.calls[index].counts;
	return model.state == PENSTOCK_CLOSED || model.state == PENSTOCK_FORCED_CLOSED ||
	       (model.state == PENSTOCK_HALF_OPEN && trials < model.options.probes);
}

static bool model_should_open(void)
{
	const struct penstock_breaker_options *options = &model.options;
	uint32_t calls = 0, failures = 0, slow_calls = 0;
	for (size_t index = 0; index < model.result_count; index++) {
		const struct result *result = &model.results[index];
		if (options->window_calls
		            ? index + options->window_calls < model.result_count
		            : now_ns * 20 / options->window_ns - result->at_ns * 20 / options->window_ns >= 20)
			continue;
		calls++;
		failures += result->failed;
		slow_calls += result->slow;
	}
	return calls >= options->min_calls && ((options->failure_ratio > 0 && 2 * failures >= calls) ||
	                                       (options->failure_count && failures >= options->failure_count) ||
	                                       (options->slow_ratio > 0 && 4 * slow_calls >= 3 * calls));
}

static void model_finish(struct call *call, enum penstock_result result)
{
	const bool counts = call->counts && result != PENSTOCK_NO_RESULT, failed = result == PENSTOCK_FAILURE;
	const bool slow = model.options.slow_after_ns && now_ns - call->since_ns > model.options.slow_after_ns;
	call->is_running = call->counts = false;
	if (!counts)
		return;
	model.results[model.result_count++] = (struct result){ now_ns, failed, slow };
	if (model.state == PENSTOCK_HALF_OPEN ? failed || slow : model.state == PENSTOCK_CLOSED && model_should_open())
		model_become(PENSTOCK_OPEN, now_ns);
	else if (model.state == PENSTOCK_HALF_OPEN && model.result_count == model.options.probes)
		model_become(PENSTOCK_CLOSED, now_ns);
}

static struct penstock_breaker_options random_options(uint64_t *seed)
{
	const uint64_t kinds = 1 + random_below(seed, 7), by_count = random_below(seed, 2);
	return (struct penstock_breaker_options){
		.failure_ratio = kinds & 1 ? 0.5 : 0,
		.failure_count = kinds & 2 ? 4 : 0,
		.slow_ratio = kinds & 4 ? 0.75 : 0,
		.slow_after_ns = kinds & 4 ? 8 * MS : 0,
		.min_calls = 1 + (uint32_t)random_below(seed, 6),
		.window_ns = by_count ? 0 : (int64_t)(5 + random_below(seed, 60)) * MS,
		.window_calls = by_count ? 6 + (uint32_t)random_below(seed, 10) : 0,
		.open_for_ns = (int64_t)(1 + random_below(seed, 20)) * MS,
		.probes = 1 + (uint32_t)random_below(seed, 3),
		.probe_timeout_ns = (int64_t)(5 + random_below(seed, 20)) * MS,
	};
}

static void take_step(uint64_t *seed)
{
	static const enum penstock_result results[] = { PENSTOCK_NO_RESULT, PENSTOCK_FAILURE, PENSTOCK_SUCCESS,
		                                        PENSTOCK_SUCCESS };
	struct call *call = &model.calls[random_below(seed, CALLS)];
	now_ns += (int64_t)(random_below(seed, 200) ? random_below(seed, 3) : 100) * MS;
	model_pass_time();
	if (!random_below(seed, model.state >= PENSTOCK_FORCED_OPEN ? 20 : 300)) {
		model_become((enum penstock_breaker_state)random_below(seed, 5), now_ns);
		penstock_breaker_force(breaker, model.state);
	} else if (call->is_running) {
		const enum penstock_result result = results[random_below(seed, 4)];
		model_finish(call, result);
		penstock_pass_finish(&call->pass, result);
		penstock_pass_finish(&call->pass, PENSTOCK_FAILURE);
	} else {
		call->is_running = call->counts = model_admits();
		call->since_ns = now_ns;
		const struct penstock_decision decision = penstock_breaker_enter(breaker, &call->pass);
		assert_int_equal(passes(decision), call->is_running);
		assert_int_equal(decision.retry_after_ns > 0, !call->is_running);
	}
}

TEST(random_interleavings_agree_with_a_model)
{
	size_t visits[5] = { 0 };
	for (uint64_t round = 0; round < 200; round++) {
		uint64_t seed = round;
		memset(&model, 0, sizeof model);
		make(model.options = random_options(&seed));
		for (size_t step = 0; step < STEPS; step++) {
			take_step(&seed);
			if (!random_below(&seed, 4)) {
				assert_int_equal(present_state(), model.state);
				assert_int_equal(told_state, model.state);
			}
			visits[model.state]++;
		}
	}
	for (size_t index = 0; index < 5; index++)
		assert_true(visits[index] > 1000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_opens_exactly_at_the_ratio_once_min_calls_is_reached),
		cmocka_unit_test(a_trial_that_never_reports_times_out_and_its_late_result_is_ignored),
		cmocka_unit_test(options_that_could_never_open_it_are_refused),
		cmocka_unit_test(random_interleavings_agree_with_a_model),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
