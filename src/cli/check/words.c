/* The phrases that all of a rule's description uses. */
#include <stdio.h>

#include "cli/check/describe.h"

struct short_text duration_words(int64_t ns)
{
	return duration_text(ns, NAMES(ns > PENSTOCK_DAY ? " days" : " day", " h", " min", " s", " ms", NULL, " ns"));
}

struct short_text date_words(int64_t unix_ns)
{
	return utc_text(unix_ns / PENSTOCK_SECOND, "%F %T UTC");
}

void quote_text(const char *before, const char *text)
{
	fputs(before, stdout);
	for (; *text; text++)
		putchar((unsigned char)*text < ' ' ? '?' : *text);
}

void quote_list(const struct yaml_node *node, const char *last_separator)
{
	size_t count;
	const struct yaml_node *items = ps_yaml_items(node, &count);
	for (size_t i = 0; i < count && i < LISTED_MAX; i++)
		quote_text(!i ? "" : i + 1 == count ? last_separator : ", ", items[i].text);
	if (count > LISTED_MAX)
		printf("%s%zu more", last_separator, count - LISTED_MAX);
}

static void print_clause(const struct yaml_node *map)
{
	for (uint32_t i = 0; i < map->count; i++) {
		quote_text(i ? " and " : "", map->items[i].name);
		fputs(" is ", stdout);
		quote_list(&map->items[i], " or ");
	}
}

void quote_selector(const struct yaml_node *map)
{
	const struct yaml_node *match = ps_yaml_get(map, "match");
	fputs(match && match->count ? "requests whose " : "every request", stdout);
	if (match)
		print_clause(match);
	size_t count;
	const struct yaml_node *unless = ps_yaml_items(ps_yaml_get(map, "unless"), &count);
	for (size_t i = 0; i < count; i++) {
		fputs(i ? ", or " : ", unless ", stdout);
		print_clause(&unless[i]);
	}
}
