#include "cli/replay/forecast.h"

#include "rules/config/room.h"
#include "rules/config/rule.h"
#include "rules/room/estimate.h"
#include "util/arithmetic.h"

#define LINES_MAX 100000 /* for each room, over the whole of the traffic */

struct forecast_line {
	int64_t starts_ns, clears_ns;
	double amount; /* the cost to admit between those two times; negative while the opening burst lasts */
	uint64_t visitors;
};

bool forecast_init(struct forecast *forecast, const struct penstock_rules *rules, struct arena *arena)
{
	*forecast = (struct forecast){ .arena = arena };
	for (size_t i = 0; i < penstock_rules_count(rules); i++)
		forecast->has_rooms |= ps_rule_room(penstock_rules_at(rules, i)) != NULL;
	forecast->rooms = ps_arena_zeroed(forecast->arena, penstock_rules_count(rules) + 1, sizeof *forecast->rooms);
	return forecast->rooms;
}

static struct forecast_line *line_of(struct forecast *forecast, const struct penstock_outcome *outcome)
{
	struct room_forecast *room = &forecast->rooms[outcome->rule->index];
	const uint32_t place = ps_map_get(&room->keys, outcome->key);
	if (place != MAP_NONE)
		return &room->lines[place];
	if (outcome->decision.verdict != PENSTOCK_DENY || room->line_count == LINES_MAX)
		return NULL;
	struct forecast_line *line = ARENA_APPEND(forecast->arena, room->lines, room->line_count);
	if (line)
		ps_map_add(&room->keys, forecast->arena, outcome->key, (uint32_t)room->line_count - 1);
	return line;
}

/* Returns: false if the request would not wait. */
static bool join(struct forecast_line *line, const struct penstock_outcome *outcome, int64_t time_ns)
{
	const struct penstock_limit *limit = outcome->limit;
	const int64_t opens_ns = ps_rule_room(outcome->rule)->opens_ns;
	const double cost = (double)outcome->cost;
	if (time_ns >= line->clears_ns) {
		if (outcome->decision.verdict != PENSTOCK_DENY)
			return false;
		const bool has_burst =
		        limit->algorithm != PENSTOCK_LEAKY_BUCKET && !limit->warmup_ns && !limit->ramp.over_ns;
		if (time_ns < opens_ns)
			*line = (struct forecast_line){ opens_ns,
				                        .amount = has_burst ? -(double)limit_capacity(limit) : 0 };
		else
			*line = (struct forecast_line){ time_ns + outcome->decision.retry_after_ns, .amount = -cost };
	}
	line->amount += cost;
	line->visitors++;
	line->clears_ns = line->starts_ns + ps_estimate_wait(limit, line->amount, line->starts_ns);
	return true;
}

/* The line's length at a time, assuming that it moves evenly. */
static uint64_t length_at(const struct forecast_line *line, int64_t time_ns)
{
	if (time_ns <= line->starts_ns)
		return line->visitors;
	return scale_down(line->visitors, (uint64_t)later(line->clears_ns - time_ns, 0),
	                  (uint64_t)later(line->clears_ns - line->starts_ns, 1));
}

void forecast_add(struct forecast *forecast, int64_t time_ns, const struct penstock_answer *answer)
{
	for (size_t i = 0; forecast->has_rooms && i < answer->outcome_count; i++) {
		const struct penstock_outcome *outcome = &answer->outcomes[i];
		const bool may_wait = answer->verdict == PENSTOCK_ALLOW ||
		                      (answer->verdict == PENSTOCK_DENY && answer->rule == outcome->rule);
		struct forecast_line *line =
		        may_wait && ps_rule_room(outcome->rule) ? line_of(forecast, outcome) : NULL;
		if (!line || !join(line, outcome, time_ns))
			continue;
		struct room_forecast *room = &forecast->rooms[outcome->rule->index];
		room->queued++;
		room->longest_line = greatest(room->longest_line, length_at(line, time_ns));
		room->longest_wait_ns = later(room->longest_wait_ns, line->clears_ns - time_ns);
		room->clears_ns = later(room->clears_ns, line->clears_ns);
	}
}
