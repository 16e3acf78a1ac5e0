/* Benchmarks of the calls in penstock.h. */
#include <string.h>

#include "contenders/calls.h"
#include "penstock/penstock.h"
#include "support/keys.h"

static struct penstock_limit limit;
static struct penstock_limiter *limiter, *second_limiter, *site_limiter;
static int64_t given_ns;

static struct penstock_limit limit_of(const struct setup *setup)
{
	static const struct {
		const char *name;
		struct penstock_limit limit;
	} kinds[] = {
		{ "token-bucket", { .algorithm = PENSTOCK_TOKEN_BUCKET } },
		{ "leaky-bucket", { .algorithm = PENSTOCK_LEAKY_BUCKET } },
		{ "sliding-window", { .algorithm = PENSTOCK_SLIDING_WINDOW } },
		{ "fixed-window", { .algorithm = PENSTOCK_FIXED_WINDOW } },
		{ "warm-up", { .algorithm = PENSTOCK_TOKEN_BUCKET, .warmup_ns = PENSTOCK_MINUTE } },
	};
	struct penstock_limit chosen = { 0 };
	for (size_t index = 0; index < sizeof kinds / sizeof *kinds; index++)
		if (strcmp(kinds[index].name, setup->algorithm) == 0)
			chosen = kinds[index].limit;
	chosen.count = setup->count;
	chosen.period_ns = setup->period_ns;
	return chosen;
}

static struct penstock_limiter *empty_limiter(void)
{
	struct penstock_limiter *made = NULL;
	require(!penstock_limiter_new(&limit, &(struct penstock_options){ .memory_bytes = (size_t)4 << 30 }, &made),
	        "cannot make the limiter");
	return made;
}

/* Adds all the keys at one instant, so that every key is live at once and the table reaches its full size. */
static struct penstock_limiter *full_limiter(uint64_t keys, size_t key_bytes)
{
	struct penstock_limiter *made = empty_limiter();
	given_ns = penstock_now(made);
	for (uint64_t id = 0; id < keys; id++) {
		char key[LONG_KEY_BYTES];
		write_key(id, key, key_bytes);
		penstock_take_at(made, key, key_bytes, 1, given_ns);
	}
	require(penstock_limiter_usage(made).keys == keys, "the table does not hold every key");
	return made;
}

static void open_one(const struct setup *setup)
{
	limit = limit_of(setup);
	limiter = full_limiter(setup->keys, setup->key_bytes);
}

/* Adds the keys by the real clock, so that the table is free to drop those that expire meanwhile. */
static void open_as_keys_come(const struct setup *setup)
{
	limit = limit_of(setup);
	limiter = empty_limiter();
	for (uint64_t id = 0; id < setup->keys; id++) {
		char key[LONG_KEY_BYTES];
		write_key(id, key, setup->key_bytes);
		penstock_take(limiter, key, setup->key_bytes, 1);
	}
}

static void open_three(const struct setup *setup)
{
	open_one(setup);
	second_limiter = full_limiter(setup->keys, setup->key_bytes);
	site_limiter = full_limiter(1, 0);
}

void forget_keys(void)
{
	penstock_limiter_free(limiter);
	limiter = empty_limiter();
}

static bool is_allowed(struct penstock_decision decision)
{
	return decision.verdict == PENSTOCK_ALLOW;
}

static bool take(const char *key, size_t length)
{
	return is_allowed(penstock_take(limiter, key, length, 1));
}

static bool take_id(const char *key, UNUSED size_t length)
{
	uint64_t id;
	memcpy(&id, key, sizeof id);
	return is_allowed(penstock_take_id(limiter, id, 1));
}

static bool take_at(const char *key, size_t length)
{
	given_ns += 5;
	return is_allowed(penstock_take_at(limiter, key, length, 1, given_ns));
}

static size_t take_batch(const char *keys, size_t length)
{
	struct penstock_item items[BATCH];
	struct penstock_decision decisions[BATCH];
	size_t admitted = 0;
	for (size_t index = 0; index < BATCH; index++)
		items[index] = (struct penstock_item){ keys + index * length, length, 1 };
	penstock_take_batch(limiter, items, BATCH, decisions);
	for (size_t index = 0; index < BATCH; index++)
		admitted += is_allowed(decisions[index]);
	return admitted;
}

static bool take_all(const char *key, size_t length)
{
	const struct penstock_part parts[] = { { site_limiter, NULL, 0, 1 },
		                               { limiter, key, length, 1 },
		                               { second_limiter, key, length, 1 } };
	struct penstock_decision decision;
	return penstock_take_all(parts, 3, &decision) >= 0 && is_allowed(decision);
}

static bool look(const char *key, size_t length)
{
	return is_allowed(penstock_look(limiter, key, length, 1));
}

static bool acquire(const char *key, size_t length)
{
	return is_allowed(penstock_acquire(limiter, key, length, 1, PENSTOCK_SECOND));
}

static bool reserve_and_cancel(const char *key, size_t length)
{
	struct penstock_reservation reservation;
	const struct penstock_decision decision = penstock_reserve(limiter, key, length, 1, 0, &reservation);
	penstock_reservation_cancel(&reservation);
	return is_allowed(decision);
}

static bool take_and_refund(const char *key, size_t length)
{
	const bool admitted = take(key, length);
	penstock_refund(limiter, key, length, 1);
	return admitted;
}

static bool reset_and_take(const char *key, size_t length)
{
	penstock_reset(limiter, key, length);
	return take(key, length);
}

static bool set_limit(UNUSED const char *key, UNUSED size_t length)
{
	limit.count ^= 1;
	return !penstock_set_limit(limiter, &limit);
}

REPEAT(take, 1)
REPEAT(take_id, 1)
REPEAT(take_at, 1)
REPEAT(take_batch, BATCH)
REPEAT(take_all, 1)
REPEAT(look, 1)
REPEAT(acquire, 1)
REPEAT(reserve_and_cancel, 1)
REPEAT(take_and_refund, 1)
REPEAT(reset_and_take, 1)
REPEAT(set_limit, 1)

const struct call limiter_calls[] = {
	{ "take", open_one, repeat_take, 1 },
	{ "returning", open_as_keys_come, repeat_take, 1 },
	{ "id", open_one, repeat_take_id, 1 },
	{ "at", open_one, repeat_take_at, 1 },
	{ "batch", open_one, repeat_take_batch, BATCH },
	{ "three", open_three, repeat_take_all, 1 },
	{ "look", open_one, repeat_look, 1 },
	{ "acquire", open_one, repeat_acquire, 1 },
	{ "cancel", open_one, repeat_reserve_and_cancel, 1 },
	{ "refund", open_one, repeat_take_and_refund, 1 },
	{ "reset", open_one, repeat_reset_and_take, 1 },
	{ "set-limit", open_one, repeat_set_limit, 1 },
	{ 0 },
};

const struct call *const call_lists[] = { limiter_calls, guard_calls, override_calls, NULL };
