#include "rules/config/room.h"

#include <stdio.h>

#include "penstock/room.h"
#include "rules/config/override.h"
#include "rules/config/read.h"

#define PASS_COOKIE_PREFIX "penstock-pass-"
#define PASS_COOKIE_NAME_SIZE 128

const struct yaml_node *ps_room_yaml(const struct yaml_node *rule)
{
	return ps_yaml_get(ps_yaml_get(rule, "on_refuse"), "waiting_room");
}

static bool read_hours(const struct rule_reader *reader, const struct yaml_node *yaml, struct room_settings *room)
{
	const struct yaml_node *closes = ps_yaml_get(yaml, "closes_at");
	return ps_yaml_time(ps_yaml_get(yaml, "opens_at"), reader->rule->zone, &room->opens_ns, reader->error) &&
	       ps_yaml_time(closes, reader->rule->zone, &room->closes_ns, reader->error) &&
	       (!closes || room->closes_ns > room->opens_ns ||
	        ps_yaml_check(closes, "must be later than `opens_at`", reader->error));
}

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

static bool ask_for_attributes(const struct rule_reader *reader, const struct yaml_node *yaml, const char *const *names)
{
	for (uint32_t number; *names; names++)
		if (!ps_matcher_attribute(reader->rules->matcher, *names, yaml, &number, reader->error))
			return false;
	return true;
}

/* ---- Passes ---- */

static bool read_pass_rate(const struct yaml_node *yaml, struct room_settings *room, struct penstock_error *error)
{
	/* The default lets a browser load a few heavy pages at once, and then one every few seconds. */
	struct rate *rate = &room->pass_rate;
	*rate = (struct rate){ .count.units = 300, .period_ns = 30 * PENSTOCK_SECOND };
	if (!ps_yaml_rate(yaml, rate, error))
		return false;
	if (rate->count.units == PENSTOCK_UNLIMITED)
		return true;
	if (!rate->count.units || rate->count.decimals || rate->count.units > (uint64_t)rate->period_ns)
		return ps_yaml_check(yaml, "is not a number of requests above 0 in a period, such as 300/30s", error);
	room->pass_interval_ns = (int64_t)divide_up((uint64_t)rate->period_ns, rate->count.units);
	room->pass_burst_ns = room->pass_interval_ns * (int64_t)rate->count.units;
	return true;
}

struct yaml_node ps_room_protected_selector(const struct yaml_node *protects, struct yaml_node *match)
{
	struct yaml_node map = *match = *protects;
	match->name = "match";
	map.items = match;
	map.count = 1;
	return map;
}

static bool read_protects(const struct rule_reader *reader, const struct yaml_node *yaml, struct room_settings *room)
{
	if (!yaml)
		return true;
	if (yaml->kind != YAML_MAP || !yaml->count)
		return ps_yaml_fail(yaml, reader->error,
		                    "`protects` is written like `match`, as in {path: \"/cart/*\"}");
	for (const struct yaml_node *item = yaml->items; item < yaml->items + yaml->count; item++) {
		const struct penstock_text name = penstock_text(item->name);
		const enum attribute_kind kind = ps_attribute_kind(name);
		if (kind == ATTRIBUTE_BODY || kind == ATTRIBUTE_JWT || text_starts(name, VISITOR_PREFIX))
			return ps_yaml_fail_name(item, reader->error, "`protects` cannot depend on `%.60s`",
			                         item->name);
	}
	struct yaml_node match;
	const struct yaml_node map = ps_room_protected_selector(yaml, &match);
	room->protected_selector = ps_matcher_add(reader->rules->matcher, &map, NO_OWNER, reader->error);
	return room->protected_selector != MAP_NONE;
}

/* By default it is the rule's first path that has no wildcard. */
static bool read_door(const struct rule_reader *reader, const struct yaml_node *yaml, struct room_settings *room)
{
	size_t count;
	const struct yaml_node *paths = ps_yaml_items(ps_yaml_get(setting(reader, "match"), "path"), &count);
	for (size_t i = 0; !yaml && i < count; i++)
		if (paths[i].text[0] == '/' && !strpbrk(paths[i].text, "*{"))
			return ps_yaml_copy_text(&paths[i], &reader->rules->arena, &room->door, reader->error);
	if (!ps_yaml_copy_text(yaml, &reader->rules->arena, &room->door, reader->error))
		return false;
	const struct penstock_text door = penstock_text(yaml ? room->door : "/");
	return ((text_starts(door, "/") || text_starts(door, "http://") || text_starts(door, "https://")) &&
	        is_plain_word(door, "-._~:/?#[]@!$&'()*+,;=%")) ||
	       ps_yaml_check(yaml, "is not a percent-encoded path or URL, such as /sale/teapot", reader->error);
}

/* A rule's name may hold two signs that a cookie's name may not. */
static bool name_pass_cookie(const struct rule_reader *reader, struct room_settings *room)
{
	char name[PASS_COOKIE_NAME_SIZE];
	snprintf(name, sizeof(name), PASS_COOKIE_PREFIX "%s", reader->rule->public.name);
	for (char *sign; (sign = strpbrk(name, ":/"));)
		*sign = *sign == ':' ? '~' : '!';
	room->pass_cookie =
	        (struct penstock_text){ ps_arena_copy(&reader->rules->arena, penstock_text(name)), strlen(name) };
	return room->pass_cookie.bytes || ps_out_of_memory(reader->error);
}

static bool read_passes(const struct rule_reader *reader, const struct yaml_node *yaml, struct room_settings *room)
{
	struct penstock_error *error = reader->error;
	const struct yaml_node *pass = ps_yaml_get(yaml, "pass");
	room->max_visitors = PENSTOCK_UNLIMITED;
	room->protected_selector = room->visitor_attribute = MAP_NONE;
	if (!pass)
		return ps_rule_forbid(&(struct rule_reader){ .map = yaml, .error = error },
		                      NAMES("max_visitors", "protects", "pass_rate", "door"),
		                      "needs `pass`, such as `pass: 15min`");
	if (!ps_yaml_duration(pass, &room->pass_ns, error))
		return false;
	if (room->pass_ns < PENSTOCK_SECOND || room->pass_ns > PENSTOCK_DAY)
		return ps_yaml_check(pass, "must be from 1s to 1day", error);
	return ps_rule_forbid(reader, NAMES("idempotency"),
	                      "cannot go with `pass`, under which the rule counts visitors") &&
	       ps_yaml_integer(ps_yaml_get(yaml, "max_visitors"), 1, PASSES_MAX, &room->max_visitors, error) &&
	       read_pass_rate(ps_yaml_get(yaml, "pass_rate"), room, error) &&
	       read_protects(reader, ps_yaml_get(yaml, "protects"), room) &&
	       read_door(reader, ps_yaml_get(yaml, "door"), room) && name_pass_cookie(reader, room) &&
	       ask_for_attributes(reader, yaml, NAMES(PENSTOCK_PASS));
}

/* ---- One room ---- */

bool ps_room_settings_read(const struct rule_reader *reader)
{
	struct rule *rule = reader->rule;
	struct penstock_error *error = reader->error;
	const struct yaml_node *yaml = ps_room_yaml(reader->map);
	bool wanted = yaml;
	if (yaml && yaml->kind == YAML_TEXT) {
		if (!ps_yaml_bool(yaml, &wanted, error))
			return false;
	} else if (!ps_yaml_names(yaml,
	                          NAMES("opens_at", "closes_at", "closes_with", "page", "keep_place", "tickets_per_ip",
	                                "pass", "max_visitors", "protects", "pass_rate", "door"),
	                          error)) {
		return false;
	}
	if (!wanted)
		return true;
	struct room_settings *room = ps_arena_zeroed(&reader->rules->arena, 1, sizeof(*room));
	if (!room)
		return ps_out_of_memory(error);
	rule->room = room;
	room->stock_index = NO_STOCK;
	rule->shared.has_priority = true; /* the store keeps capacity free for those who wait ahead of a request */
	const struct yaml_node *page = ps_yaml_get(yaml, "page");
	return read_hours(reader, yaml, room) && read_passes(reader, yaml, room) &&
	       read_keep(ps_yaml_get(yaml, "keep_place"), room, error) &&
	       read_per_ip(ps_yaml_get(yaml, "tickets_per_ip"), room, error) &&
	       (!page || ps_refusal_read_file(reader, page, &room->page)) &&
	       ask_for_attributes(
	               reader, yaml,
	               NAMES(PENSTOCK_TICKET, "header.cookie", FETCH_DESTINATION, room->per_ip.count ? "ip" : NULL));
}

/* ---- What rooms and other rules say of each other ---- */

static bool link_stock(const struct penstock_rules *rules, const struct rule *rule, const struct yaml_node *yaml,
                       struct penstock_error *error)
{
	if (!yaml || !ps_yaml_is_text(yaml, error))
		return !yaml;
	const struct rule *stock = rule_of(ps_rules_find(rules, yaml->text));
	if (!stock)
		return ps_yaml_check(yaml, "is not the name of a rule", error);
	if (!stock->has_rate || stock->limits->algorithm != PENSTOCK_TOTAL)
		return ps_yaml_check(yaml, "is not a rule with a `total`", error);
	if (stock->own_limit || stock->tiers)
		return ps_yaml_check(yaml, "has a total that depends on the request, so it is never gone for everybody",
		                     error);
	bool has_same_key = !stock->public.key_count || stock->public.key_count == rule->public.key_count;
	for (size_t i = 0; has_same_key && stock->public.key_count > 1 && i < stock->public.key_count; i++)
		has_same_key = stock->key[i] == rule->key[i];
	if (!has_same_key)
		return ps_yaml_check(yaml, "must have the same `key` as this rule, or none", error);
	rule->room->stock_index = stock->public.shadow ? NO_STOCK : stock->public.index;
	return true;
}

/* Returns: the first node with this name or text, or NULL. */
static const struct yaml_node *find_mention(const struct yaml_node *yaml, struct penstock_text name)
{
	if ((yaml->name && text_is(name, yaml->name)) || (yaml->kind == YAML_TEXT && text_is(name, yaml->text)))
		return yaml;
	const struct yaml_node *found = NULL;
	for (size_t i = 0; !found && i < yaml->count; i++)
		found = find_mention(&yaml->items[i], name);
	return found;
}

/* While a room is not in force nobody has its visitor.RULE. A rule with that key would then count everybody as one. */
static void follow_room(const struct penstock_rules *rules, const struct rule *room_rule, uint32_t attribute)
{
	for (struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++) {
		for (size_t i = 0; i < rule->public.key_count; i++) {
			if (rule->key[i] == attribute && room_rule->public.shadow)
				rule->missing_key = MISSING_KEY_SKIP;
			if (rule->key[i] == attribute && !rule->active)
				rule->active = room_rule->active;
		}
	}
}

/* A caller of the decision service may have an attribute of its own whose name starts like this. */
static bool link_visitor(const struct penstock_rules *rules, uint32_t attribute, const struct yaml_node *list,
                         struct penstock_error *error)
{
	const struct penstock_text name = rules->matcher->attributes.names[attribute];
	const char *rule_name = name.bytes + strlen(VISITOR_PREFIX);
	const struct rule *rule = rule_of(ps_rules_find(rules, rule_name));
	const bool gives_passes = rule && rule->room && rule->room->pass_ns;
	for (size_t i = 0; gives_passes && i <= rule->public.index; i++) {
		const struct rule *earlier = &rules->rules[i];
		const struct yaml_node *mention =
		        earlier->room && earlier->room->pass_ns ? find_mention(&list->items[i], name) : NULL;
		if (mention)
			return ps_yaml_fail(mention, error,
			                    "a rule with `pass` can read `%s` only if it comes after `%s`", name.bytes,
			                    rule_name);
	}
	if (gives_passes) {
		rule->room->visitor_attribute = attribute;
		follow_room(rules, rule, attribute);
	}
	if (gives_passes || (!rule && !rules->matcher->attributes.is_gateway_only))
		return true;
	const struct yaml_node *mention = find_mention(list, name);
	return ps_yaml_fail(mention ? mention : list, error,
	                    "`%.120s` needs a rule named `%.100s` whose waiting room has `pass`", name.bytes,
	                    rule_name);
}

bool ps_rooms_link(struct penstock_rules *rules, const struct yaml_node *list, struct penstock_error *error)
{
	for (const struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++) {
		if (!rule->room)
			continue;
		if (!link_stock(rules, rule, ps_yaml_get(ps_room_yaml(&list->items[rule->public.index]), "closes_with"),
		                error))
			return false;
		if (!rule->room->pass_ns || rule->public.shadow)
			continue;
		size_t *index = ARENA_APPEND(&rules->arena, rules->pass_rooms, rules->pass_room_count);
		if (!index)
			return ps_out_of_memory(error);
		*index = rule->public.index;
	}
	const struct attribute_table *attributes = &rules->matcher->attributes;
	for (uint32_t i = 0; i < attributes->count; i++)
		if (text_starts(attributes->names[i], VISITOR_PREFIX) && !link_visitor(rules, i, list, error))
			return false;
	return true;
}

const struct room_settings *ps_rule_room(const struct penstock_rule *rule)
{
	return rule_of(rule)->room;
}
