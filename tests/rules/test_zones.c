/* Every zone of the system's database, against the C library. */
#include <ftw.h>
#include <time.h>

#include "fixture.h"
#include "rules/time/zone.h"

#define DAY_S 86400

static const char *folder;
static unsigned zone_count;

static int day_at(time_t unix_s)
{
	struct tm date;
	localtime_r(&unix_s, &date);
	return date.tm_year * 366 + date.tm_yday;
}

/* A day ends when the clocks first show a later one. */
static void check_year(const char *name, struct zone *zone, const struct penstock_calendar *days, int year)
{
	const int64_t start_s = ps_days_from_date(year, 1, 1) * DAY_S;
	for (time_t now_s = start_s, end_s; now_s < start_s + (int64_t)366 * DAY_S; now_s = end_s) {
		struct tm date;
		end_s = days->window_end(days, now_s * SECOND) / SECOND;
		localtime_r(&now_s, &date);
		if (day_at(end_s - 1) != day_at(now_s) || day_at(end_s) <= day_at(now_s) ||
		    ps_zone_local_ns(zone, now_s * SECOND) != (now_s + date.tm_gmtoff) * SECOND)
			fail_msg("in %s, the day of %lld is said to end at %lld", name, (long long)now_s,
			         (long long)end_s);
	}
}

static int check_zone(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)status;
	const char *name = path + strlen(folder) + 1;
	if (kind == FTW_D)
		return place->level && !is_upper(*name) ? FTW_SKIP_SUBTREE : FTW_CONTINUE;
	if (kind != FTW_F || !is_upper(*name))
		return FTW_CONTINUE;
	struct arena arena = { 0 };
	struct zone *zone;
	struct penstock_error error;
	if (!ps_zone_read(&(struct yaml_node){ .kind = YAML_TEXT, .text = name }, &arena, &zone, &error))
		fail_msg("%s", error.message);
	setenv("TZ", path, 1);
	tzset();
	/* Debian's files list each change up to 2037, and leave the later ones to a rule. */
	static const int years[] = { 2011, 2027, 2040, 2100 };
	for (size_t i = 0; i < LENGTH_OF(years); i++)
		check_year(name, zone, ps_calendar_new(&arena, zone, CALENDAR_DAY), years[i]);
	ps_arena_free(&arena);
	zone_count++;
	return FTW_CONTINUE;
}

TEST(every_zones_days_are_the_c_librarys)
{
	const char *chosen = getenv("TZDIR");
	folder = chosen ? chosen : "/usr/share/zoneinfo";
	assert_int_equal(nftw(folder, check_zone, 8, FTW_PHYS | FTW_ACTIONRETVAL), 0);
	assert_true(zone_count > 300);
}

TEST(an_offset_may_be_spelled_with_or_without_a_colon)
{
	for (const char *const *spelling = NAMES("+05:30", "+0530", "+05:30:00"); *spelling; spelling++) {
		struct arena arena = { 0 };
		struct zone *zone;
		struct penstock_error error;
		assert_true(ps_zone_read(&(struct yaml_node){ .kind = YAML_TEXT, .text = *spelling }, &arena, &zone,
		                         &error));
		assert_int_equal(ps_zone_local_ns(zone, 0), 330 * PENSTOCK_MINUTE);
		ps_arena_free(&arena);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_zones_days_are_the_c_librarys),
		cmocka_unit_test(an_offset_may_be_spelled_with_or_without_a_colon),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
