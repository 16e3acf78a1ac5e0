#include "rules/decision/key_limit.h"

#include "rules/time/zone.h"

_Static_assert(_Alignof(struct key_limit) <= sizeof(uint64_t), "an arena aligns no further");

struct key_limit *ps_key_limit_new(const struct rule *rule, uint32_t index, const struct key_terms *terms,
                                   struct arena *arena)
{
	const struct penstock_limit *listed = &rule->limits[index];
	const unsigned months = terms->has_billing_day ? ps_calendar_months(listed->calendar) : 0;
	const bool has_count = terms->has_count && terms->count != listed->count;
	struct key_limit *own = months || has_count ? ps_arena_take(arena, sizeof(*own)) : NULL;
	if (!own)
		return NULL;
	own->limit = has_count ? ps_limit_with_count(listed, terms->count) : *listed;
	if (months)
		own->limit.calendar = ps_calendar_of_months(arena, rule->zone, months, terms->billing_day);
	own->terms = (struct key_terms){ has_count, months, terms->count, terms->billing_day };
	own->local.count = own->limit.count;
	own->local.calendar = own->limit.calendar;
	return own;
}
