/* Describes a waiting room. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/check/describe.h"
#include "rules/config/room.h"

void describe_room(const struct rule *rule)
{
	printf("  Visitors past the limit wait in a waiting room%s.\n",
	       rule->public.key_count ? ", in a line for each key" : "");
	if (rule->room->opens_ns)
		printf("  It lets nobody in before %s; those who come earlier are shuffled.\n",
		       date_words(rule->room->opens_ns).text);
	if (rule->room->per_ip_is_default)
		printf("  Each node gives a public address %" PRIu64
		       " tickets per %s, and gives back those that are used.\n",
		       rule->room->per_ip.count, duration_words(rule->room->per_ip.period_ns).text);
	else if (rule->room->per_ip.count)
		printf("  Each node gives an address %" PRIu64 " tickets per %s.\n", rule->room->per_ip.count,
		       duration_words(rule->room->per_ip.period_ns).text);
}
