#include "rules/time/schedule.h"

enum {
	EVERY_DAY = 0x7f
};

/* Returns: 0 for Monday to 6, or -1. Three letters are enough. */
static int weekday_named(struct penstock_text name)
{
	static const char *const days[] = {
		"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"
	};
	name = text_trim(name);
	for (int day = 0; day < 7; day++)
		if (name.length >= 3 && text_starts_any_case(penstock_text(days[day]), name))
			return day;
	return -1;
}

/* Mon-Fri, or Sat,Sun. Returns: a bit for each day; 0 for bad text. */
static unsigned parse_days(struct penstock_text text)
{
	unsigned days = text.length ? 0 : EVERY_DAY;
	while (text.length) {
		struct penstock_text range = text_cut(&text, ',');
		const bool is_range = text_has(range, '-');
		const int first = weekday_named(text_cut(&range, '-'));
		const int last = is_range ? weekday_named(range) : first;
		if (first < 0 || last < 0)
			return 0;
		for (int day = first; day <= (last < first ? last + 7 : last); day++)
			days |= 1U << day % 7;
	}
	return days;
}

static const char *parse_hours(struct penstock_text text, struct weekly_hours *hours)
{
	size_t first_digit = 0;
	while (first_digit < text.length && !is_digit(text.bytes[first_digit]))
		first_digit++;
	hours->days = parse_days(text_trim(text_head(text, first_digit)));
	struct penstock_text times = text_from(text, first_digit);
	int64_t end_ns;
	if (!hours->days || ps_parse_time_of_day(text_cut(&times, '-'), &hours->start_ns) ||
	    ps_parse_time_of_day(times, &end_ns) || hours->start_ns >= PENSTOCK_DAY)
		return "is not weekly hours such as \"Mon-Fri 09:30-16:00\" or \"Sat,Sun 00:00-24:00\"";
	hours->length_ns = end_ns - hours->start_ns + (end_ns < hours->start_ns ? PENSTOCK_DAY : 0);
	return hours->length_ns ? NULL : "ends when it starts; a whole day is 00:00-24:00";
}

bool ps_schedule_read(const struct yaml_node *yaml, struct zone *zone, struct arena *arena,
                      const struct schedule **result, struct penstock_error *error)
{
	if (!yaml)
		return true;
	struct schedule *schedule = ps_arena_take(arena, sizeof(*schedule));
	if (!schedule)
		return ps_out_of_memory(error);
	*schedule = (struct schedule){ .until_ns = INT64_MAX, .zone = zone };
	*result = schedule;
	const struct yaml_node *until = ps_yaml_get(yaml, "until");
	if (!ps_zone_read(ps_yaml_get(yaml, "timezone"), arena, &schedule->zone, error) ||
	    !ps_yaml_names(yaml, NAMES("from", "until", "hours", "timezone"), error) ||
	    !ps_yaml_time(ps_yaml_get(yaml, "from"), schedule->zone, &schedule->from_ns, error) ||
	    !ps_yaml_time(until, schedule->zone, &schedule->until_ns, error))
		return false;
	if (schedule->until_ns <= schedule->from_ns)
		return ps_yaml_check(until, "is not later than `from`", error);
	size_t count;
	for (const struct yaml_node *item = ps_yaml_items(ps_yaml_get(yaml, "hours"), &count); count--; item++) {
		struct weekly_hours *hours = ARENA_APPEND(arena, schedule->hours, schedule->hours_count);
		if (!hours)
			return ps_out_of_memory(error);
		if (!YAML_READ_WITH(parse_hours, item, hours, error))
			return false;
	}
	return until || schedule->hours_count || ps_yaml_get(yaml, "from") ||
	       ps_yaml_fail_name(yaml, error, "`active` needs `from`, `until` or `hours`");
}

bool ps_schedule_is_active(const struct schedule *schedule, int64_t unix_ns)
{
	if (unix_ns < schedule->from_ns || unix_ns >= schedule->until_ns)
		return false;
	if (!schedule->hours_count)
		return true;
	/* 1970 began on a Thursday. A further week keeps the result above 0 in every zone. */
	const int64_t since_a_monday = ps_zone_local_ns(schedule->zone, unix_ns) + 10 * PENSTOCK_DAY;
	for (size_t i = 0; i < schedule->hours_count; i++) {
		const struct weekly_hours *hours = &schedule->hours[i];
		const int64_t shifted = since_a_monday - hours->start_ns;
		if (hours->days >> shifted / PENSTOCK_DAY % 7 & 1 && shifted % PENSTOCK_DAY < hours->length_ns)
			return true;
	}
	return false;
}
