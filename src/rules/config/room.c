#include "rules/config/room.h"

#include "penstock/room.h"
#include "rules/config/rule.h"

static bool read_keep(const struct yaml_node *node, struct room_settings *room, struct penstock_error *error)
{
	room->keep_ns = 10 * PENSTOCK_MINUTE;
	if (!ps_yaml_duration(node, &room->keep_ns, error))
		return false;
	return (room->keep_ns >= PENSTOCK_MINUTE && room->keep_ns <= PENSTOCK_DAY) ||
	       ps_yaml_check(node, "must be from 1min to 1day", error);
}

static bool read_per_ip(const struct yaml_node *node, struct room_settings *room, struct penstock_error *error)
{
	/* More than the visitors that an office or a carrier's NAT has in one sale, and little against a sale's line.
	 */
	struct rate rate = { .count.units = 1000, .period_ns = 10 * PENSTOCK_MINUTE };
	room->per_ip_is_default = !node;
	if (!ps_yaml_rate(node, &rate, error))
		return false;
	if (rate.count.units == PENSTOCK_UNLIMITED)
		return true;
	room->per_ip = (struct penstock_limit){ PENSTOCK_TOKEN_BUCKET, rate.count.units, .period_ns = rate.period_ns };
	return (rate.count.units && !rate.count.decimals && !penstock_limit_problem(&room->per_ip)) ||
	       ps_yaml_check(node, "is not a number of tickets above 0 in a period, such as 20/min", error);
}

static bool ask_for_attributes(struct penstock_rules *rules, const struct yaml_node *node,
                               const struct room_settings *room, struct penstock_error *error)
{
	const char *const *names =
	        NAMES(PENSTOCK_TICKET, "header.cookie", FETCH_DESTINATION, room->per_ip.count ? "ip" : NULL);
	for (; *names; names++)
		if (ps_matcher_attribute(rules->matcher, *names, node, error) == NO_ATTRIBUTE)
			return false;
	return true;
}

bool ps_room_settings_read(struct penstock_rules *rules, struct rule *rule, struct penstock_error *error)
{
	const struct yaml_node *node = ps_yaml_get(ps_yaml_get(rule->node, "on_refuse"), "waiting_room");
	bool wanted = node;
	if (node && node->kind == YAML_TEXT) {
		if (!ps_yaml_bool(node, &wanted, error))
			return false;
	} else if (!ps_yaml_names(node, NAMES("opens_at", "page", "keep_place", "tickets_per_ip"), error)) {
		return false;
	}
	if (!wanted)
		return true;
	if (!rule->limit_count)
		return ps_yaml_fail_name(node, error,
		                         "a `waiting_room` lets visitors in at a `rate`, which this rule lacks");
	struct room_settings *room = ps_arena_zeroed(&rules->arena, 1, sizeof(*room));
	if (!room)
		return ps_out_of_memory(error);
	rule->room = room;
	rule->shared.has_priority = true; /* those who wait ahead of a request are its headroom */
	const struct yaml_node *page = ps_yaml_get(node, "page");
	return ps_yaml_time(ps_yaml_get(node, "opens_at"), rule->zone, &room->opens_ns, error) &&
	       read_keep(ps_yaml_get(node, "keep_place"), room, error) &&
	       read_per_ip(ps_yaml_get(node, "tickets_per_ip"), room, error) &&
	       (!page || ps_refusal_read_file(page, &rules->arena, &room->page, error)) &&
	       ask_for_attributes(rules, node, room, error);
}

const struct room_settings *ps_rule_room(const struct penstock_rule *rule)
{
	return rule_of(rule)->room;
}
