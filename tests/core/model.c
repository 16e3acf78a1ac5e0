#include "core/model.h"

#include <stdlib.h>

void model_open(struct model *model, const struct penstock_limit *limit)
{
	*model = (struct model){ .limit = *limit };
	mpq_init(model->level);
}

void model_close(struct model *model)
{
	mpq_clear(model->level);
}

/* Returns: amount / rate in nanoseconds, rounded up; 0 for an amount below 0. */
static int64_t time_for(const struct model *model, const mpq_t amount)
{
	mpz_t top, bottom;
	mpz_inits(top, bottom, NULL);
	mpz_mul_si(top, mpq_numref(amount), model->limit.period_ns);
	mpz_mul_ui(bottom, mpq_denref(amount), model->limit.count);
	mpz_cdiv_q(top, top, bottom);
	const int64_t time_ns = mpz_sgn(top) > 0 ? mpz_get_si(top) : 0;
	mpz_clears(top, bottom, NULL);
	return time_ns;
}

/* sum = level + whole - rate * time_ns */
static void level_plus(const struct model *model, int64_t whole, int64_t time_ns, mpq_t sum)
{
	mpq_t term;
	mpq_init(term);
	mpq_set_si(term, time_ns, (uint64_t)model->limit.period_ns);
	mpz_mul_ui(mpq_numref(term), mpq_numref(term), model->limit.count);
	mpq_canonicalize(term);
	mpq_sub(sum, model->level, term);
	mpq_set_si(term, whole, 1);
	mpq_add(sum, sum, term);
	mpq_clear(term);
}

/* How long until level + whole - rate * time_ns has drained to 0. */
static int64_t time_until_gone(const struct model *model, int64_t whole, int64_t time_ns)
{
	mpq_t amount;
	mpq_init(amount);
	level_plus(model, whole, time_ns, amount);
	const int64_t gone_ns = time_for(model, amount);
	mpq_clear(amount);
	return gone_ns;
}

static uint64_t bucket_remaining(const struct model *model, uint64_t capacity)
{
	mpz_t whole;
	mpz_init(whole);
	mpz_cdiv_q(whole, mpq_numref(model->level), mpq_denref(model->level));
	const uint64_t remaining = mpz_cmp_ui(whole, capacity) < 0 ? capacity - mpz_get_ui(whole) : 0;
	mpz_clear(whole);
	return remaining;
}

static struct penstock_decision take_from_bucket(struct model *model, uint64_t cost, int64_t now_ns)
{
	const struct penstock_limit *limit = &model->limit;
	level_plus(model, 0, now_ns - model->level_ns, model->level);
	if (mpq_sgn(model->level) < 0)
		mpq_set_ui(model->level, 0, 1);
	model->level_ns = now_ns;

	const uint64_t capacity = limit->capacity ? limit->capacity : limit->count;
	struct penstock_decision decision = { .verdict = PENSTOCK_NEVER,
		                              .remaining = bucket_remaining(model, capacity) };
	if (cost > capacity)
		return decision;
	const bool leaky = limit->algorithm == PENSTOCK_LEAKY_BUCKET;
	const int64_t max_wait_ns = limit->max_wait_ns > 0 ? limit->max_wait_ns : 0;
	const int64_t overflow = (int64_t)cost - (int64_t)capacity;
	decision.retry_after_ns = time_until_gone(model, overflow, leaky ? 0 : max_wait_ns);
	if (leaky && limit->max_wait_ns && time_until_gone(model, 0, max_wait_ns) > decision.retry_after_ns)
		decision.retry_after_ns = time_until_gone(model, 0, max_wait_ns);
	decision.verdict = decision.retry_after_ns ? PENSTOCK_DENY : PENSTOCK_ALLOW;
	if (decision.verdict == PENSTOCK_ALLOW) {
		decision.wait_ns = time_until_gone(model, leaky ? 0 : overflow, 0);
		level_plus(model, (int64_t)cost, 0, model->level);
		decision.remaining = bucket_remaining(model, capacity);
	}
	return decision;
}

static int64_t fixed_expiry(const struct model *model, size_t index)
{
	const int64_t period_ns = model->limit.period_ns;
	if (!model->limit.from_first_request)
		return (model->admissions[index].at_ns / period_ns + 1) * period_ns;
	int64_t ends_ns = 0;
	for (size_t before = 0; before <= index; before++)
		if (model->admissions[before].at_ns >= ends_ns)
			ends_ns = model->admissions[before].at_ns + period_ns;
	return ends_ns;
}

static int64_t sliding_expiry(const struct model *model, size_t index)
{
	const __int128 slots = model->limit.slots                       ? model->limit.slots
	                       : model->limit.period_ns >= PENSTOCK_DAY ? 100
	                                                                : 10;
	const int64_t period_ns = model->limit.period_ns;
	const __int128 slot = model->admissions[index].at_ns * slots / period_ns;
	while (model->limit.count > slots && index + 1 < model->admission_count &&
	       model->admissions[index + 1].at_ns * slots / period_ns == slot)
		index++;
	return model->admissions[index].at_ns + period_ns;
}

static struct penstock_decision take_from_window(struct model *model, uint64_t cost, int64_t now_ns)
{
	const uint64_t count = model->limit.count;
	struct penstock_decision decision = { .verdict = cost > count ? PENSTOCK_NEVER : PENSTOCK_ALLOW };
	uint64_t used = 0;
	for (size_t index = model->admission_count; index--;) {
		const int64_t expiry_ns = model->limit.algorithm == PENSTOCK_FIXED_WINDOW
		                                  ? fixed_expiry(model, index)
		                                  : sliding_expiry(model, index);
		if (expiry_ns <= now_ns)
			break;
		used += model->admissions[index].cost;
		if (decision.verdict == PENSTOCK_ALLOW && used + cost > count)
			decision = (struct penstock_decision){ .verdict = PENSTOCK_DENY,
				                               .retry_after_ns = expiry_ns - now_ns };
	}
	if (decision.verdict == PENSTOCK_ALLOW && cost) {
		if (model->admission_count == MODEL_ADMISSIONS_MAX)
			abort();
		model->admissions[model->admission_count++] = (struct admission){ now_ns, cost };
		used += cost;
	}
	decision.remaining = count - used;
	return decision;
}

struct penstock_decision model_take(struct model *model, uint64_t cost, int64_t now_ns)
{
	const enum penstock_algorithm algorithm = model->limit.algorithm;
	if (algorithm == PENSTOCK_TOKEN_BUCKET || algorithm == PENSTOCK_LEAKY_BUCKET)
		return take_from_bucket(model, cost, now_ns);
	return take_from_window(model, cost, now_ns);
}

uint64_t model_last_period(const struct model *model, int64_t now_ns)
{
	uint64_t total = 0;
	for (size_t index = 0; index < model->admission_count; index++)
		if (model->admissions[index].at_ns > now_ns - model->limit.period_ns)
			total += model->admissions[index].cost;
	return total;
}
