#include "rules/value/quantity.h"

#include <inttypes.h>
#include <stdio.h>

#include "util/clock.h"
#include "util/text.h"

#define MONTHS_MAX 120

static const char NOT_A_NUMBER[] = "is not a number such as 3 or 12.50";
static const char TOO_LARGE[] = "is too large";

uint64_t ps_power_of_ten(unsigned exponent)
{
	uint64_t power = 1;
	while (exponent--)
		power *= 10;
	return power;
}

/* The number units * 10^exponent. */
struct scaled_number {
	uint64_t units;
	int64_t exponent;
	bool is_inexact; /* nonzero digits were dropped */
};

static bool take_digits(struct penstock_text *text, struct scaled_number *number, bool after_point)
{
	const size_t before = text->length;
	for (; text->length && is_digit(text->bytes[0]); *text = text_from(*text, 1)) {
		const bool fits = number->units < UINT64_MAX / 10;
		if (fits)
			number->units = number->units * 10 + (uint64_t)(text->bytes[0] - '0');
		number->is_inexact |= !fits && text->bytes[0] != '0';
		number->exponent += !fits - after_point;
	}
	return text->length < before;
}

static bool take_exponent(struct penstock_text *text, struct scaled_number *number)
{
	if (!text_take(text, 'e') && !text_take(text, 'E'))
		return true;
	const bool negative = !text_take(text, '+') && text_take(text, '-');
	struct scaled_number power = { 0 };
	if (!take_digits(text, &power, false))
		return false;
	const int64_t size = (int64_t)least(power.units, INT32_MAX);
	number->exponent += negative ? -size : size;
	return true;
}

static bool take_number(struct penstock_text *text, struct scaled_number *number)
{
	*number = (struct scaled_number){ 0 };
	const bool whole = take_digits(text, number, false);
	const bool fraction = text_take(text, '.') && take_digits(text, number, true);
	return whole || fraction;
}

static const char *parse_number(struct penstock_text text, struct scaled_number *number)
{
	text = text_trim(text);
	if (!text.length)
		return "is empty";
	const bool negative = !text_take(&text, '+') && text_take(&text, '-');
	if (!take_number(&text, number) || !take_exponent(&text, number) || text.length)
		return NOT_A_NUMBER;
	return negative ? "is negative" : NULL;
}

/* Multiply the number by `factor`, and round it down to a whole one. Returns: false if that is above `most`. */
static bool multiply(struct scaled_number *number, uint64_t factor, uint64_t most)
{
	uint128 product = (uint128)number->units * factor;
	for (; number->exponent < 0 && product; number->exponent++) {
		number->is_inexact |= product % 10 != 0;
		product /= 10;
	}
	for (; number->exponent > 0 && product && product <= most; number->exponent--)
		product *= 10;
	number->units = (uint64_t)product;
	return product <= most;
}

const char *ps_parse_amount(struct penstock_text text, struct penstock_amount *amount)
{
	struct scaled_number number;
	const char *problem = parse_number(text, &number);
	if (problem)
		return problem;
	for (; number.exponent < 0 && number.units && number.units % 10 == 0; number.exponent++)
		number.units /= 10;
	const int64_t decimals = number.exponent < 0 && number.units ? -number.exponent : 0;
	number.exponent += decimals;
	if (!multiply(&number, 1, INT64_MAX) && !decimals)
		return TOO_LARGE;
	if (number.is_inexact || decimals > DECIMALS_MAX)
		return "has too many digits";
	*amount = (struct penstock_amount){ number.units, (unsigned)decimals };
	return NULL;
}

const char *ps_amount_scale(struct penstock_amount amount, unsigned decimals, uint64_t *units)
{
	struct scaled_number number = { amount.units, (int64_t)decimals - amount.decimals, false };
	if (!multiply(&number, 1, PENSTOCK_COUNT_MAX))
		return TOO_LARGE;
	if (number.is_inexact)
		return "has more decimal places than the rule's `decimals`";
	*units = number.units;
	return NULL;
}

char *penstock_amount_format(struct penstock_amount amount, char buffer[PENSTOCK_AMOUNT_SIZE])
{
	if (amount.units == PENSTOCK_UNLIMITED)
		return memcpy(buffer, "unlimited", sizeof("unlimited"));
	const unsigned decimals = (unsigned)least(amount.decimals, DECIMALS_MAX);
	const int length = snprintf(buffer, PENSTOCK_AMOUNT_SIZE, "%0*" PRIu64, (int)decimals + 1, amount.units);
	if (decimals) {
		char *point = buffer + length - decimals;
		memmove(point + 1, point, decimals + 1);
		*point = '.';
	}
	return buffer;
}

const char *penstock_request_set_cost(struct penstock_request *request, struct penstock_text text)
{
	const char *problem = ps_parse_amount(text, &request->cost);
	if (!problem)
		request->look_only = !request->cost.units;
	return problem;
}

const char *ps_parse_seconds(struct penstock_text text, int64_t *ns)
{
	struct scaled_number number;
	const char *problem = parse_number(text, &number);
	if (problem)
		return problem;
	if (!multiply(&number, PENSTOCK_SECOND, PENSTOCK_TIME_MAX))
		return TOO_LARGE;
	*ns = (int64_t)number.units;
	return NULL;
}

struct unit {
	const char *names; /* separated by spaces */
	int64_t size;
	enum calendar_unit calendar;
	unsigned months;
};

static const struct unit time_units[] = {
	{ "ns", .size = 1 },
	{ "us \xc2\xb5s", .size = 1000 },
	{ "ms millisecond milliseconds", .size = PENSTOCK_MILLISECOND },
	{ "s sec secs second seconds", .size = PENSTOCK_SECOND },
	{ "m min mins minute minutes", .size = PENSTOCK_MINUTE },
	{ "h hr hour hours", .size = PENSTOCK_HOUR },
	{ "d day days", PENSTOCK_DAY, .calendar = CALENDAR_DAY },
	{ "w week weeks", 7 * PENSTOCK_DAY, .calendar = CALENDAR_WEEK },
	{ "month months", 30 * PENSTOCK_DAY, CALENDAR_MONTH, 1 },
	{ "quarter quarters", 90 * PENSTOCK_DAY, CALENDAR_MONTH, 3 },
	{ "year years", 365 * PENSTOCK_DAY, CALENDAR_MONTH, 12 },
	{ 0 },
};

static const struct unit size_units[] = {
	{ .names = "b", .size = 1 },
	{ .names = "kb", .size = 1000 },
	{ .names = "mb", .size = 1000000 },
	{ .names = "gb", .size = 1000000000 },
	{ .names = "tb", .size = 1000000000000 },
	{ .names = "k kib", .size = 1 << 10 },
	{ .names = "m mib", .size = 1 << 20 },
	{ .names = "g gib", .size = 1 << 30 },
	{ .names = "t tib", .size = INT64_C(1) << 40 },
	{ 0 },
};

static const struct unit *take_unit(struct penstock_text *text, const struct unit *units)
{
	size_t length = 0;
	while (length < text->length && !is_digit(text->bytes[length]))
		length++;
	const struct penstock_text word = text_trim(text_head(*text, length));
	*text = text_from(*text, length);
	if (units == time_units && text_equal(word, penstock_text("M")))
		return NULL; /* ambiguous: some would mean a minute, and others a month */
	for (; units->names; units++)
		for (struct penstock_text names = penstock_text(units->names); names.length;)
			if (text_equal_any_case(word, text_cut(&names, ' ')))
				return units;
	return NULL;
}

const char *ps_parse_duration(struct penstock_text text, int64_t *ns)
{
	text = text_trim(text);
	if (text_take(&text, '-'))
		return "is negative";
	uint64_t total = 0;
	do {
		struct scaled_number number;
		if (!take_number(&text, &number))
			return "is not a duration such as 250ms, 30s or 10min";
		const struct unit *unit = take_unit(&text, time_units);
		if (!unit)
			return "needs one of the units ms, s, min, h, day, week, month or year";
		if (!multiply(&number, (uint64_t)unit->size, PENSTOCK_TIME_MAX - total))
			return "is too long";
		if (number.is_inexact)
			return "is not a whole number of nanoseconds";
		total += number.units;
	} while (text.length);
	*ns = (int64_t)total;
	return NULL;
}

const char *ps_parse_size(struct penstock_text text, size_t *bytes)
{
	text = text_trim(text);
	struct scaled_number number;
	const bool has_number = take_number(&text, &number);
	const struct unit *unit = text.length ? take_unit(&text, size_units) : size_units;
	if (!has_number || !unit || text.length)
		return "is not a size such as 64KiB, 256MiB or 2GB";
	if (!multiply(&number, (uint64_t)unit->size, SIZE_MAX / 4))
		return TOO_LARGE;
	*bytes = (size_t)number.units;
	return NULL;
}

static const char *parse_period(struct penstock_text text, struct rate *rate)
{
	struct penstock_text rest = text;
	struct scaled_number number;
	if (!take_number(&rest, &number))
		number.units = 1;
	const struct unit *unit = take_unit(&rest, time_units);
	const bool is_whole = unit && !rest.length && number.units && !number.exponent;
	if (is_whole && unit->months) {
		if (number.units > MONTHS_MAX / unit->months)
			return "needs a period of ten years at most";
		*rate = (struct rate){ rate->count, (int64_t)number.units * unit->size, CALENDAR_MONTH,
			               (unsigned)number.units * unit->months };
		return NULL;
	}
	if (is_whole && number.units == 1) {
		rate->period_ns = unit->size;
		rate->unit = unit->calendar;
	} else if (ps_parse_duration(text, &rate->period_ns)) {
		return "needs a period such as s, 250ms, 10min, h, day, week, month or year after the slash";
	}
	if (!period_is_valid(rate->period_ns))
		return "needs a period from 1ms to a year";
	return NULL;
}

const char *ps_parse_rate(struct penstock_text text, struct rate *rate)
{
	*rate = (struct rate){ .count = { PENSTOCK_UNLIMITED, 0 }, .period_ns = PENSTOCK_SECOND };
	if (text_is(text_trim(text), "unlimited"))
		return NULL;
	if (!text_has(text, '/'))
		return "is not a rate such as 100/s, 5/10min or unlimited";
	const char *problem = ps_parse_amount(text_cut(&text, '/'), &rate->count);
	if (problem == NOT_A_NUMBER)
		return "needs a plain number such as 1000 or 12.50 before the slash";
	return problem ? problem : parse_period(text_trim(text), rate);
}
