#include "rules/time/zone.h"

#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "rules/time/tzif.h"
#include "util/arithmetic.h"

enum {
	DAY_SECONDS = 86400,
	DAYS_FROM_MONDAY_TO_1970 = 3,
	SPAN_BITS = 30, /* enough for the seconds of ten years */
	ZONE_FILE_BYTES_MAX = 1 << 20,
};

/* Looking up an offset takes longer than a decision, so a zone and a calendar each cache their latest answer. It is
 * packed into one atomic word, which threads share without a lock. */
struct zone {
	struct tzif rules;
	const char *name;
	_Atomic uint64_t cache; /* high bits: the Unix second plus 1. Low 20 bits: its offset plus a day */
};

struct month_day {
	int month; /* from January 1970 */
	int day;   /* from 1 */
};

struct calendar {
	struct penstock_calendar public;
	struct zone *zone;
	enum calendar_unit unit;
	int months;             /* in a window, for CALENDAR_MONTH */
	struct month_day start; /* of one of those windows */
	_Atomic uint64_t cache; /* high bits: the second when a window ends. SPAN_BITS: how many before it are in it */
};

/* +08:00, +0800 or +08. */
static bool read_offset(const char *name, struct tzif *rules)
{
	char spelled[16];
	const bool is_compact = strlen(name) == strlen("+0800") && !strchr(name, ':');
	snprintf(spelled, sizeof(spelled), "%.3s:%.2s", name, is_compact ? name + 3 : "");
	struct penstock_text text = penstock_text(is_compact ? spelled : name);
	int32_t offset_s;
	if (!ps_tzif_take_time(&text, &offset_s) || text.length || abs(offset_s) >= DAY_SECONDS)
		return false;
	rules->standard_offset_s = rules->summer_offset_s = offset_s;
	return true;
}

/* Returns: 0 or -errno. */
static int load_rules(const char *name, struct arena *arena, struct tzif *rules)
{
	if (!strcmp(name, "UTC") || !strcmp(name, "Z"))
		return 0;
	if (name[0] == '+' || name[0] == '-')
		return read_offset(name, rules) ? 0 : -EINVAL;
	const char *folder = getenv("TZDIR");
	char path[PATH_MAX], *bytes;
	size_t length;
	snprintf(path, sizeof(path), "%s/%s", folder && *folder ? folder : "/usr/share/zoneinfo", name);
	const int status = is_letter(name[0]) && !strstr(name, "..")
	                           ? ps_read_file(path, ZONE_FILE_BYTES_MAX, &bytes, &length)
	                           : -EINVAL;
	if (status)
		return status;
	const bool is_zone = ps_tzif_read((struct penstock_text){ bytes, length }, arena, rules);
	free(bytes);
	return is_zone ? 0 : arena->exhausted ? -ENOMEM : -EINVAL;
}

bool ps_zone_read(const struct yaml_node *yaml, struct arena *arena, struct zone **zone, struct penstock_error *error)
{
	const char *name = NULL;
	if (!ps_yaml_copy_text(yaml, arena, &name, error) || !name)
		return !yaml;
	struct zone *found = ps_arena_zeroed(arena, 1, sizeof(*found));
	const int status = found ? load_rules(name, arena, &found->rules) : -ENOMEM;
	if (status == -ENOMEM)
		return ps_out_of_memory(error);
	if (status)
		return ps_yaml_check(yaml, "is not a known time zone, such as Asia/Shanghai, UTC or +08:00", error);
	found->name = name;
	*zone = found;
	return true;
}

const char *ps_zone_name(const struct zone *zone)
{
	return zone ? zone->name : "UTC";
}

static int64_t offset_at(const struct zone *zone, int64_t unix_s)
{
	return zone ? ps_tzif_offset(&zone->rules, unix_s) : 0;
}

int64_t ps_zone_local_ns(struct zone *zone, int64_t unix_ns)
{
	if (!zone)
		return unix_ns;
	const int64_t unix_s = unix_ns / PENSTOCK_SECOND;
	uint64_t cache = atomic_load_explicit(&zone->cache, memory_order_relaxed);
	if (cache >> 20 != (uint64_t)unix_s + 1) {
		cache = ((uint64_t)unix_s + 1) << 20 | (uint64_t)(offset_at(zone, unix_s) + DAY_SECONDS);
		atomic_store_explicit(&zone->cache, cache, memory_order_relaxed);
	}
	return unix_ns + ((int64_t)(cache & 0xfffff) - DAY_SECONDS) * PENSTOCK_SECOND;
}

/* The first second after `after_s` at which the zone's clocks have reached local_s, which they may skip or repeat. */
static int64_t first_reaching(const struct zone *zone, int64_t local_s, int64_t after_s)
{
	const int64_t by_old = local_s - offset_at(zone, local_s - DAY_SECONDS);
	const int64_t by_new = local_s - offset_at(zone, local_s + DAY_SECONDS);
	const int64_t sooner = earlier(by_old, by_new);
	return sooner > after_s && sooner + offset_at(zone, sooner) >= local_s ? sooner : later(by_old, by_new);
}

bool ps_yaml_time(const struct yaml_node *yaml, struct zone *zone, int64_t *unix_ns, struct penstock_error *error)
{
	bool has_offset;
	if (!yaml || !ps_yaml_is_text(yaml, error))
		return !yaml;
	if (!ps_yaml_check(yaml, ps_parse_time(penstock_text(yaml->text), unix_ns, &has_offset), error))
		return false;
	if (has_offset)
		return true;
	const int64_t local_s = *unix_ns / PENSTOCK_SECOND;
	*unix_ns += (first_reaching(zone, local_s, INT64_MIN) - local_s) * PENSTOCK_SECOND;
	return zone ||
	       ps_yaml_check(yaml, "needs an offset such as Z or +08:00, or the rule needs a `timezone`", error);
}

/* Days count from 1970 in these. */

static struct month_day month_day_of(int64_t day)
{
	struct tm date;
	gmtime_r(&(time_t){ day * DAY_SECONDS }, &date);
	return (struct month_day){ (date.tm_year - 70) * 12 + date.tm_mon, date.tm_mday };
}

static int64_t first_day_of(int month)
{
	month += 1970 * 12;
	return ps_days_from_date(month / 12, month % 12 + 1, 1);
}

static int64_t start_in_month(const struct calendar *calendar, int month)
{
	return earlier(first_day_of(month) + calendar->start.day, first_day_of(month + 1)) - 1;
}

/* Returns: the first day of the next window. */
static int64_t next_first_day(const struct calendar *calendar, int64_t day)
{
	if (calendar->unit == CALENDAR_DAY)
		return day + 1;
	if (calendar->unit == CALENDAR_WEEK)
		return day + 7 - (day + DAYS_FROM_MONDAY_TO_1970) % 7;
	const int months = calendar->months, current = month_day_of(day).month;
	const int month = current + ((calendar->start.month - current) % months + months) % months;
	return start_in_month(calendar, start_in_month(calendar, month) > day ? month : month + months);
}

static int64_t window_end(const struct penstock_calendar *public, int64_t unix_ns)
{
	struct calendar *calendar = (struct calendar *)public;
	const int64_t unix_s = unix_ns / PENSTOCK_SECOND;
	const uint64_t cache = atomic_load_explicit(&calendar->cache, memory_order_relaxed);
	int64_t end_s = (int64_t)(cache >> SPAN_BITS);
	if (unix_s >= end_s || unix_s < end_s - (int64_t)(cache & ((1U << SPAN_BITS) - 1))) {
		const int64_t day = (unix_s + offset_at(calendar->zone, unix_s) + DAY_SECONDS) / DAY_SECONDS - 1;
		end_s = first_reaching(calendar->zone, next_first_day(calendar, day) * DAY_SECONDS, unix_s);
		end_s = later(end_s, unix_s + 1);
		atomic_store_explicit(&calendar->cache, (uint64_t)end_s << SPAN_BITS | (uint64_t)(end_s - unix_s),
		                      memory_order_relaxed);
	}
	return end_s * PENSTOCK_SECOND;
}

static const struct penstock_calendar *new_calendar(struct arena *arena, struct zone *zone, enum calendar_unit unit,
                                                    unsigned months, int64_t first_day)
{
	struct calendar *calendar = ps_arena_take(arena, sizeof(*calendar));
	if (!calendar)
		return NULL;
	*calendar = (struct calendar){ { window_end }, zone, unit, (int)months, month_day_of(first_day), 0 };
	return &calendar->public;
}

const struct penstock_calendar *ps_calendar_new(struct arena *arena, struct zone *zone, enum calendar_unit unit)
{
	return new_calendar(arena, zone, unit, unit == CALENDAR_MONTH, 0);
}

const struct penstock_calendar *ps_calendar_of_months(struct arena *arena, struct zone *zone, unsigned months,
                                                      int64_t first_day)
{
	return new_calendar(arena, zone, CALENDAR_MONTH, months, first_day);
}

unsigned ps_calendar_months(const struct penstock_calendar *calendar)
{
	return calendar ? (unsigned)((const struct calendar *)calendar)->months : 0;
}

bool ps_calendar_equal(const struct penstock_calendar *first, const struct penstock_calendar *second)
{
	const struct calendar *one = (const struct calendar *)first, *other = (const struct calendar *)second;
	if (!one || !other)
		return one == other;
	return one->unit == other->unit && one->months == other->months &&
	       !memcmp(&one->start, &other->start, sizeof(one->start)) &&
	       !strcmp(ps_zone_name(one->zone), ps_zone_name(other->zone));
}
