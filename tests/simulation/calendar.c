/* Days, weeks and months as the C library has them, which shares nothing with the rules' own calendar. */
#include <stdlib.h>
#include <time.h>

#include "simulation/plan.h"

void calendar_find_boundaries(struct planned_rule *rule)
{
	setenv("TZ", plan.zone, 1);
	tzset();
	struct tm eve;
	localtime_r(&(time_t){ plan.origin_ns / SECOND - 3600 }, &eve);
	for (int i = 0; i < CALENDAR_BOUNDARIES; i++) {
		struct tm boundary = { .tm_year = eve.tm_year, .tm_mon = eve.tm_mon, .tm_mday = 1, .tm_isdst = -1 };
		if (rule->calendar == MONTH)
			boundary.tm_mon += i;
		else
			boundary.tm_mday = eve.tm_mday + (rule->calendar == DAY ? i : 7 * i - (eve.tm_wday + 6) % 7);
		rule->boundaries_ns[i] = mktime(&boundary) * SECOND;
	}
}
