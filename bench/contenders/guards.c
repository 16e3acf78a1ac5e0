/* Benchmarks of the concurrency limit, the breaker, retries and the shedder. One measured call asks for admission and,
 * if it is admitted, finishes at once. */
#include "contenders/calls.h"
#include "penstock/breaker.h"
#include "penstock/concurrency.h"
#include "penstock/retry.h"
#include "penstock/shedder.h"

static struct penstock_gate *gate;
static struct penstock_breaker *breaker;
static struct penstock_retry *retry;
static struct penstock_shedder *shedder;

/* One permit stays taken, so that a limit of 1 refuses. */
static void open_gate(const struct setup *setup)
{
	static struct penstock_permit held;
	require(!penstock_gate_new(&(struct penstock_gate_options){ .limit = (uint32_t)setup->count }, &gate) &&
	                penstock_gate_enter(gate, NULL, &held),
	        "cannot make the gate");
}

static void open_automatic_gate(UNUSED const struct setup *setup)
{
	require(!penstock_gate_new(&(struct penstock_gate_options){ .limit = PENSTOCK_AUTO }, &gate),
	        "cannot make the gate");
}

static bool pass_gate(const char *key, size_t length)
{
	struct penstock_permit permit;
	if (!penstock_gate_enter(gate, &(struct penstock_claim){ .key = key, .key_length = length }, &permit))
		return false;
	penstock_permit_release(&permit, PENSTOCK_SUCCESS);
	return true;
}

static void open_breaker(UNUSED const struct setup *setup)
{
	const struct penstock_breaker_options options = { .failure_ratio = 0.5, .open_for_ns = PENSTOCK_DAY };
	require(!penstock_breaker_new(&options, &breaker), "cannot make the breaker");
}

static bool call_with_result(enum penstock_result result)
{
	struct penstock_pass pass;
	if (penstock_breaker_enter(breaker, &pass).verdict != PENSTOCK_ALLOW)
		return false;
	penstock_pass_finish(&pass, result);
	return true;
}

static void open_tripped_breaker(const struct setup *setup)
{
	open_breaker(setup);
	for (int failures = 0; failures < 100; failures++)
		call_with_result(PENSTOCK_FAILURE);
}

static bool pass_breaker(UNUSED const char *key, UNUSED size_t length)
{
	return call_with_result(PENSTOCK_SUCCESS);
}

static void open_retry(UNUSED const struct setup *setup)
{
	require(!penstock_retry_new(&(struct penstock_retry_options){ .budget = 1 }, &retry), "cannot make the retry");
}

static bool retry_once(UNUSED const char *key, UNUSED size_t length)
{
	struct penstock_attempts attempts = penstock_retry_begin(retry);
	int64_t delay_ns;
	return penstock_retry_next(&attempts, 0, &delay_ns) == PENSTOCK_TRY_AGAIN;
}

/* The shedder is told that it has more cores than the benchmark can use, so that it admits everything. */
static void open_shedder(UNUSED const struct setup *setup)
{
	require(!penstock_shedder_new(&(struct penstock_shedder_options){ .cores = 16 }, &shedder),
	        "cannot make the shedder");
}

static bool pass_shedder(UNUSED const char *key, UNUSED size_t length)
{
	return penstock_shedder_admits(shedder, 0);
}

REPEAT(pass_gate, 1)
REPEAT(pass_breaker, 1)
REPEAT(retry_once, 1)
REPEAT(pass_shedder, 1)

const struct call guard_calls[] = {
	{ "gate", open_gate, repeat_pass_gate, 1 },
	{ "automatic-gate", open_automatic_gate, repeat_pass_gate, 1 },
	{ "breaker", open_breaker, repeat_pass_breaker, 1 },
	{ "tripped-breaker", open_tripped_breaker, repeat_pass_breaker, 1 },
	{ "retry", open_retry, repeat_retry_once, 1 },
	{ "shedder", open_shedder, repeat_pass_shedder, 1 },
	{ 0 },
};
