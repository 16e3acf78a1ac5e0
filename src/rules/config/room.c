#include "rules/config/room.h"

#include "penstock/room.h"
#include "rules/config/read.h"

static bool read_keep(const struct yaml_node *yaml, struct room_settings *room, struct penstock_error *error)
{
	room->keep_ns = 10 * PENSTOCK_MINUTE;
	if (!ps_yaml_duration(yaml, &room->keep_ns, error))
		return false;
	return (room->keep_ns >= PENSTOCK_MINUTE && room->keep_ns <= PENSTOCK_DAY) ||
	       ps_yaml_check(yaml, "must be from 1min to 1day", error);
}

static bool read_per_ip(const struct yaml_node *yaml, struct room_settings *room, struct penstock_error *error)
{
	/* The default is above the visitors behind an office's or a carrier's NAT in one sale, yet small beside the
	 * line of a sale. */
	struct rate rate = { .count.units = 1000, .period_ns = 10 * PENSTOCK_MINUTE };
	room->per_ip_is_default = !yaml;
	if (!ps_yaml_rate(yaml, &rate, error))
		return false;
	if (rate.count.units == PENSTOCK_UNLIMITED)
		return true;
	room->per_ip = (struct penstock_limit){ PENSTOCK_TOKEN_BUCKET, rate.count.units, .period_ns = rate.period_ns };
	return (rate.count.units && !rate.count.decimals && !penstock_limit_problem(&room->per_ip)) ||
	       ps_yaml_check(yaml, "is not a number of tickets above 0 in a period, such as 20/min", error);
}

static bool ask_for_attributes(const struct rule_reader *reader, const struct yaml_node *yaml, bool reads_ip)
{
	const char *const *names = NAMES(PENSTOCK_TICKET, "header.cookie", FETCH_DESTINATION, reads_ip ? "ip" : NULL);
	for (uint32_t number; *names; names++)
		if (!ps_matcher_attribute(reader->rules->matcher, *names, yaml, &number, reader->error))
			return false;
	return true;
}

bool ps_room_settings_read(const struct rule_reader *reader)
{
	struct rule *rule = reader->rule;
	struct penstock_error *error = reader->error;
	const struct yaml_node *yaml = ps_yaml_get(setting(reader, "on_refuse"), "waiting_room");
	bool wanted = yaml;
	if (yaml && yaml->kind == YAML_TEXT) {
		if (!ps_yaml_bool(yaml, &wanted, error))
			return false;
	} else if (!ps_yaml_names(yaml, NAMES("opens_at", "page", "keep_place", "tickets_per_ip"), error)) {
		return false;
	}
	if (!wanted)
		return true;
	struct room_settings *room = ps_arena_zeroed(&reader->rules->arena, 1, sizeof(*room));
	if (!room)
		return ps_out_of_memory(error);
	rule->room = room;
	rule->shared.has_priority = true; /* the store keeps capacity free for those who wait ahead of a request */
	const struct yaml_node *page = ps_yaml_get(yaml, "page");
	return ps_yaml_time(ps_yaml_get(yaml, "opens_at"), rule->zone, &room->opens_ns, error) &&
	       read_keep(ps_yaml_get(yaml, "keep_place"), room, error) &&
	       read_per_ip(ps_yaml_get(yaml, "tickets_per_ip"), room, error) &&
	       (!page || ps_refusal_read_file(reader, page, &room->page)) &&
	       ask_for_attributes(reader, yaml, room->per_ip.count);
}

const struct room_settings *ps_rule_room(const struct penstock_rule *rule)
{
	return rule_of(rule)->room;
}
