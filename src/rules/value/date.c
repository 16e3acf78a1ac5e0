#include "rules/value/date.h"

#include "util/text.h"

int64_t ps_days_from_date(int year, int month, int day)
{
	/* Count years from March. The leap day then comes last, and every five months have 153 days. */
	const int64_t years = year - (month <= 2);
	const int64_t months = (month + 9) % 12;
	const int64_t days_before_1970 = 719468;
	return years * 365 + years / 4 - years / 100 + years / 400 + (153 * months + 2) / 5 + day - 1 -
	       days_before_1970;
}

/* Returns: the number that the next `digits` digits (up to 4) make, or -1. */
static int take_field(struct penstock_text *text, size_t digits)
{
	const int value = text->length < digits ? -1 : (int)text_number(text_head(*text, digits), 9999);
	if (value >= 0)
		*text = text_from(*text, digits);
	return value;
}

static bool take_date(struct penstock_text *text, int64_t *days)
{
	const int year = take_field(text, 4);
	const bool dashes = text_take(text, '-');
	const int month = take_field(text, 2);
	const int day = text_take(text, '-') == dashes ? take_field(text, 2) : -1;
	if (year < 1 || month < 1 || month > 12 || day < 1)
		return false;
	*days = ps_days_from_date(year, month, day);
	return day <= 28 || *days < ps_days_from_date(year + month / 12, month % 12 + 1, 1);
}

static bool take_fraction(struct penstock_text *text, int64_t *ns)
{
	if (!text_take(text, '.') && !text_take(text, ','))
		return true;
	int64_t weight = PENSTOCK_SECOND;
	for (int digit; (digit = take_field(text, 1)) >= 0;)
		*ns += digit * (weight /= 10);
	return weight < PENSTOCK_SECOND;
}

/* A second of 60 is a leap second, and 24:00 is the end of the day. */
static bool take_time_of_day(struct penstock_text *text, int64_t *ns)
{
	int hour = take_field(text, 2);
	if (hour < 0)
		hour = take_field(text, 1);
	const bool colons = text_take(text, ':');
	const int minute = take_field(text, 2);
	const bool has_seconds = colons ? text_take(text, ':') : text->length && is_digit(text->bytes[0]);
	const int second = has_seconds ? take_field(text, 2) : 0;
	*ns = hour * PENSTOCK_HOUR + minute * PENSTOCK_MINUTE + second * PENSTOCK_SECOND;
	if (has_seconds && !take_fraction(text, ns))
		return false;
	return hour >= 0 && minute >= 0 && minute < 60 && second >= 0 && second <= 60 &&
	       (hour < 24 || *ns == PENSTOCK_DAY);
}

const char *ps_parse_time_of_day(struct penstock_text text, int64_t *ns)
{
	text = text_trim(text);
	return take_time_of_day(&text, ns) && !text.length ? NULL : "is not a time of day such as 09:30";
}

static bool parse_offset(struct penstock_text text, int64_t *ns)
{
	*ns = 0;
	if (!text.length || text_is(text, "z") || text_is(text, "utc") || text_is(text, "gmt"))
		return true;
	const bool ahead = text_take(&text, '+');
	if (!ahead && !text_take(&text, '-'))
		return false;
	const int hours = take_field(&text, 2);
	const int minutes = text_take(&text, ':') || text.length ? take_field(&text, 2) : 0;
	*ns = (ahead ? 1 : -1) * (hours * PENSTOCK_HOUR + minutes * PENSTOCK_MINUTE);
	return !text.length && hours >= 0 && hours < 24 && minutes >= 0 && minutes < 60;
}

FLATTEN const char *ps_parse_time(struct penstock_text text, int64_t *unix_ns, bool *has_offset)
{
	static const char not_a_time[] = "is not a time such as 2027-06-18T09:50:00+08:00";
	text = text_trim(text);
	int64_t days, time_ns = 0, offset_ns;
	if (!take_date(&text, &days))
		return not_a_time;
	const bool separated = text_take(&text, 'T') || text_take(&text, 't') || text_take(&text, ' ');
	if (separated ? !take_time_of_day(&text, &time_ns) : text.length > 0)
		return not_a_time;
	if (!parse_offset(text_trim(text), &offset_ns))
		return not_a_time;
	const int64_t day_ns = PENSTOCK_DAY;
	const __int128 total = (__int128)days * day_ns + time_ns - offset_ns;
	if (total < 0 || total > PENSTOCK_TIME_MAX)
		return "is not between the years 1970 and 2116";
	*unix_ns = (int64_t)total;
	*has_offset = text.length > 0;
	return NULL;
}
