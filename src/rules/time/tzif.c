#include "rules/time/tzif.h"

#include <time.h>

#include "rules/value/date.h"
#include "util/wire.h"

enum {
	HOUR_S = 3600,
	DAY_S = 24 * HOUR_S,
	THURSDAY = 4,        /* the first day of 1970 */
	FIRST_OF_MARCH = 59, /* in a year with no leap day */
	TYPE_BYTES = 6,
};

/* ---- The rule that ends the file, such as CET-1CEST,M3.5.0,M10.5.0/3 ---- */

static bool take_number(struct penstock_text *text, int lowest, int highest, int *number)
{
	const size_t length = text->length;
	for (*number = 0; text->length && is_digit(*text->bytes) && *number <= highest; *text = text_from(*text, 1))
		*number = *number * 10 + *text->bytes - '0';
	return text->length < length && *number >= lowest && *number <= highest;
}

bool ps_tzif_take_time(struct penstock_text *text, int32_t *seconds)
{
	const int sign = !text_take(text, '+') && text_take(text, '-') ? -1 : 1;
	int hours, minutes = 0, rest = 0;
	const bool is_valid = take_number(text, 0, 167, &hours) &&
	                      (!text_take(text, ':') || take_number(text, 0, 59, &minutes)) &&
	                      (!text_take(text, ':') || take_number(text, 0, 59, &rest));
	*seconds = sign * (hours * HOUR_S + minutes * 60 + rest);
	return is_valid;
}

/* Step over a zone abbreviation and the offset after it, which counts westwards. With no offset, *offset_s stays. */
static bool take_offset(struct penstock_text *rule, int32_t *offset_s)
{
	if (text_take(rule, '<'))
		text_cut(rule, '>');
	while (rule->length && is_letter(*rule->bytes))
		*rule = text_from(*rule, 1);
	if (!rule->length || *rule->bytes == ',')
		return true;
	const bool is_valid = ps_tzif_take_time(rule, offset_s);
	*offset_s = -*offset_s;
	return is_valid && *offset_s > -DAY_S && *offset_s < DAY_S;
}

static bool take_change(struct penstock_text *rule, struct yearly_change *change)
{
	change->time_s = 2 * HOUR_S;
	bool is_valid = text_take(rule, ',');
	if (text_take(rule, 'M')) {
		is_valid = is_valid && take_number(rule, 1, 12, &change->month) && text_take(rule, '.') &&
		           take_number(rule, 1, 5, &change->week) && text_take(rule, '.') &&
		           take_number(rule, 0, 6, &change->day);
	} else {
		change->skips_leap_day = text_take(rule, 'J');
		is_valid = is_valid && take_number(rule, change->skips_leap_day, 365, &change->day);
		change->day -= change->skips_leap_day;
	}
	return is_valid && (!text_take(rule, '/') || ps_tzif_take_time(rule, &change->time_s));
}

static bool read_rule(struct penstock_text rule, struct tzif *zone)
{
	if (!take_offset(&rule, &zone->standard_offset_s))
		return false;
	zone->summer_offset_s = zone->standard_offset_s + (rule.length ? HOUR_S : 0);
	return !rule.length || (take_offset(&rule, &zone->summer_offset_s) && take_change(&rule, &zone->summer_start) &&
	                        take_change(&rule, &zone->summer_end) && !rule.length);
}

/* ---- The file ---- */

static uint64_t take_big_endian(struct wire_reader *file, size_t size)
{
	return __builtin_bswap64(wire_take(file, size)) >> (64 - 8 * size);
}

struct tzif_block {
	size_t count;
	struct wire_reader times;
	struct penstock_text type_indexes, types;
};

static struct tzif_block take_block(struct wire_reader *file, size_t time_bytes)
{
	file->failed |= !text_equal(wire_bytes(file, 4), penstock_text("TZif"));
	wire_bytes(file, 16);
	const size_t utc_flags = take_big_endian(file, 4), standard_flags = take_big_endian(file, 4);
	const size_t leap_seconds = take_big_endian(file, 4), count = take_big_endian(file, 4);
	const size_t types = take_big_endian(file, 4), name_bytes = take_big_endian(file, 4);
	struct tzif_block block = { count, .times.rest = wire_bytes(file, count * time_bytes) };
	block.type_indexes = wire_bytes(file, count);
	block.types = wire_bytes(file, types * TYPE_BYTES);
	wire_bytes(file, name_bytes + leap_seconds * (time_bytes + 4) + standard_flags + utc_flags);
	return block;
}

static bool read_type(const struct tzif_block *block, size_t index, int32_t *offset_s)
{
	struct wire_reader types = { .rest = block->types };
	wire_bytes(&types, index * TYPE_BYTES);
	*offset_s = (int32_t)take_big_endian(&types, 4);
	return !types.failed && *offset_s > -DAY_S && *offset_s < DAY_S;
}

bool ps_tzif_read(struct penstock_text bytes, struct arena *arena, struct tzif *zone)
{
	struct wire_reader file = { .rest = bytes };
	take_block(&file, 4); /* skip the copy of the data that has 32-bit times */
	struct tzif_block block = take_block(&file, 8);
	if (file.failed || !read_type(&block, 0, &zone->first_offset_s) ||
	    !(zone->transitions = ps_arena_zeroed(arena, block.count, sizeof(*zone->transitions))))
		return false;
	zone->standard_offset_s = zone->first_offset_s;
	for (; zone->count < block.count; zone->count++) {
		if (!read_type(&block, (unsigned char)block.type_indexes.bytes[zone->count], &zone->standard_offset_s))
			return false;
		zone->transitions[zone->count] =
		        (struct tzif_transition){ (int64_t)take_big_endian(&block.times, 8), zone->standard_offset_s };
	}
	return read_rule(text_trim(file.rest), zone);
}

/* ---- Offsets ---- */

static int64_t local_time_of(const struct yearly_change *change, int year)
{
	int64_t day;
	if (change->month) {
		const int64_t first = ps_days_from_date(year, change->month, 1);
		const int64_t end = ps_days_from_date(year + change->month / 12, change->month % 12 + 1, 1);
		day = first + (change->day - (first + THURSDAY) % 7 + 7) % 7 + (int64_t)(change->week - 1) * 7;
		day -= day >= end ? 7 : 0;
	} else if (change->skips_leap_day && change->day >= FIRST_OF_MARCH) {
		day = ps_days_from_date(year, 3, 1) + change->day - FIRST_OF_MARCH;
	} else {
		day = ps_days_from_date(year, 1, 1) + change->day;
	}
	return day * DAY_S + change->time_s;
}

static int32_t offset_by_rule(const struct tzif *zone, int64_t unix_s)
{
	if (zone->summer_offset_s == zone->standard_offset_s)
		return zone->standard_offset_s;
	struct tm date;
	gmtime_r(&(time_t){ unix_s + zone->standard_offset_s }, &date);
	const int64_t start_s = local_time_of(&zone->summer_start, 1900 + date.tm_year) - zone->standard_offset_s;
	const int64_t end_s = local_time_of(&zone->summer_end, 1900 + date.tm_year) - zone->summer_offset_s;
	const bool is_summer =
	        start_s <= end_s ? unix_s >= start_s && unix_s < end_s : unix_s >= start_s || unix_s < end_s;
	return is_summer ? zone->summer_offset_s : zone->standard_offset_s;
}

int32_t ps_tzif_offset(const struct tzif *zone, int64_t unix_s)
{
	size_t passed = zone->count;
	while (passed && zone->transitions[passed - 1].unix_s > unix_s)
		passed--;
	if (passed == zone->count)
		return offset_by_rule(zone, unix_s);
	return passed ? zone->transitions[passed - 1].offset_s : zone->first_offset_s;
}
