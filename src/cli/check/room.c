/* Describes a waiting room. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/check/describe.h"
#include "rules/config/room.h"

static void describe_passes(const struct rule *rule, const struct yaml_node *yaml)
{
	const struct room_settings *room = rule->room;
	printf("  The limit counts visitors. Each gets a pass, and stays in until it has been idle for %s.\n",
	       duration_words(room->pass_ns).text);
	if (room->max_visitors != PENSTOCK_UNLIMITED)
		printf("  At most %" PRIu64 " are in at once%s.\n", room->max_visitors,
		       rule->public.key_count ? ", for each key" : "");
	if (room->pass_interval_ns)
		printf("  Each node admits %" PRIu64 " requests per %s with one pass.\n", room->pass_rate.count.units,
		       duration_words(room->pass_rate.period_ns).text);
	if (room->protected_selector == MAP_NONE)
		return;
	struct yaml_node match;
	const struct yaml_node selector = ps_room_protected_selector(ps_yaml_get(yaml, "protects"), &match);
	fputs("  A pass is also needed for ", stdout);
	quote_selector(&selector);
	puts(".");
	if (room->door)
		printf("  Whoever has none is shown the way to %s.\n", room->door);
	else
		puts("  Set `door` to the address that those without a pass should be shown.");
}

void describe_room(const struct rule *rule, const struct yaml_node *yaml)
{
	const struct yaml_node *room = ps_room_yaml(yaml), *stock = ps_yaml_get(room, "closes_with");
	printf("  Visitors past the limit wait in a waiting room%s.\n",
	       rule->public.key_count ? ", in a line for each key" : "");
	if (rule->room->pass_ns)
		describe_passes(rule, room);
	if (rule->room->opens_ns)
		printf("  It lets nobody in before %s; those who come earlier are shuffled.\n",
		       date_words(rule->room->opens_ns).text);
	if (rule->room->closes_ns)
		printf("  It closes at %s.\n", date_words(rule->room->closes_ns).text);
	if (rule->room->stock_index != NO_STOCK)
		printf("  A line closes when the total of `%s` is gone.\n", stock->text);
	if (rule->room->per_ip_is_default && rule->room->pass_ns)
		printf("  Each node gives a public address %" PRIu64 " tickets or passes per %s.\n",
		       rule->room->per_ip.count, duration_words(rule->room->per_ip.period_ns).text);
	else if (rule->room->per_ip_is_default)
		printf("  Each node gives a public address %" PRIu64
		       " tickets per %s, and gives back those that are used.\n",
		       rule->room->per_ip.count, duration_words(rule->room->per_ip.period_ns).text);
	else if (rule->room->per_ip.count)
		printf("  Each node gives an address %" PRIu64 " tickets per %s.\n", rule->room->per_ip.count,
		       duration_words(rule->room->per_ip.period_ns).text);
}
