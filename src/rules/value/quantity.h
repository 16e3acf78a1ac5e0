/* Parsers for amounts, durations, sizes and rates. Each returns NULL, or a static phrase that is to follow the quoted
 * text in an error, such as "is negative". Spaces around a value are ignored. */
#pragma once

#include "penstock/rules.h"

#define DECIMALS_MAX 18

uint64_t ps_power_of_ten(unsigned exponent);

/* 12, 12.50 or 1.25e3, exactly. The result has no more decimals than it needs. */
const char *ps_parse_amount(struct penstock_text text, struct penstock_amount *amount);

/* The amount in units of 10^-decimals, if that is whole and at most PENSTOCK_COUNT_MAX. */
const char *ps_amount_scale(struct penstock_amount amount, unsigned decimals, uint64_t *units);

/* Decimal seconds with no unit, such as a Unix time, up to PENSTOCK_TIME_MAX. It rounds down to a nanosecond. */
const char *ps_parse_seconds(struct penstock_text text, int64_t *ns);

/* 250ms, 1.5s, 10min, 1h30m: ns, us, ms, s, m or min, h, d or day, week, month (30 days), quarter (90 days), year (365
 * days). */
const char *ps_parse_duration(struct penstock_text text, int64_t *ns);

/* 4096, 64KiB, 256MiB, 1.5GB. */
const char *ps_parse_size(struct penstock_text text, size_t *bytes);

enum calendar_unit {
	CALENDAR_NONE,
	CALENDAR_DAY,
	CALENDAR_WEEK,
	CALENDAR_MONTH,
};

struct rate {
	struct penstock_amount count; /* units is PENSTOCK_UNLIMITED for "unlimited" */
	int64_t period_ns;
	enum calendar_unit unit; /* set if the period is written as one day or week, or as whole months */
	unsigned months;         /* for CALENDAR_MONTH. Then the period may be up to ten years */
};

/* 100/s, 7/3s, 1250.50/day, unlimited. */
const char *ps_parse_rate(struct penstock_text text, struct rate *rate);
