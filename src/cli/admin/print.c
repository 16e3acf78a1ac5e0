#include "cli/admin/print.h"

#include <stdio.h>
#include <string.h>

#include "cli/common/format.h"

/* A field that is missing reads as empty, 0 or false. */

static const char *text(const json_t *object, const char *name)
{
	const char *value = json_string_value(json_object_get(object, name));
	return value ? value : "";
}

static double number(const json_t *object, const char *name)
{
	return json_number_value(json_object_get(object, name));
}

static bool flag(const json_t *object, const char *name)
{
	return json_is_true(json_object_get(object, name));
}

static void print_text(const char *before, const json_t *object, const char *name)
{
	if (*text(object, name))
		printf("%s%s", before, text(object, name));
}

static void print_seconds(const char *before, const json_t *object, const char *name)
{
	if (number(object, name) > 0)
		printf("%s%.3f s", before, number(object, name));
}

/* title: NULL for none. It is not printed for an empty list. */
static void print_list(const char *title, const json_t *object, const char *name, void (*print)(const json_t *item))
{
	const json_t *list = json_object_get(object, name);
	if (title && json_array_size(list))
		printf("\n%s\n", title);
	for (size_t i = 0; i < json_array_size(list); i++) {
		fputs("  ", stdout);
		print(json_array_get(list, i));
	}
}

void print_override(const json_t *override)
{
	printf("%s  %s", text(override, "id"), text(override, "rule"));
	print_text(" ", override, "key");
	print_text(": ", override, "limit");
	print_text(" with capacity ", override, "capacity");
	print_text(": breaker forced ", override, "breaker");
	printf(" until %s", utc_text((time_t)number(override, "until"), "%F %T UTC").text);
	print_text("; not in force here: ", override, "problem");
	putchar('\n');
}

static void print_rule(const json_t *rule)
{
	const json_t *counts = json_object_get(rule, "decisions"), *permits = json_object_get(rule, "permits");
	const json_t *room = json_object_get(rule, "room");
	printf("%-24s %-15s %-14s %10.0f %10.0f %10.0f", text(rule, "name"), text(rule, "kind"), text(rule, "limit"),
	       number(counts, "allow"), number(counts, "waited"),
	       number(counts, "deny") + number(counts, "never") + number(counts, "unavailable"));
	print_text("  breaker ", json_object_get(rule, "breaker"), "state");
	if (permits)
		printf("  %.0f in flight", number(permits, "in_flight"));
	if (number(rule, "queued") > 0)
		printf("  %.0f queued", number(rule, "queued"));
	if (room)
		printf("  %.0f in the waiting room", number(room, "waiting"));
	puts(flag(rule, "shadow") ? "  (shadow)" : "");
}

static void print_node(const json_t *node)
{
	printf("%s %s  rules %s%s\n", text(node, "host"), text(node, "address"), text(node, "version"),
	       flag(node, "reload_failed") ? "  (its last reload was refused)" : "");
}

static void print_upstream(const json_t *upstream)
{
	printf("%s  %s, %.0f answers, %.0f failures\n", text(upstream, "url"), flag(upstream, "up") ? "up" : "down",
	       number(upstream, "answers"), number(upstream, "failures"));
}

void print_status(const json_t *status)
{
	const json_t *redis = json_object_get(status, "redis"), *state = json_object_get(status, "state_file");
	printf("%-26s %-15s %-14s %10s %10s %10s\n", "Rules", "kind", "limit", "allowed", "waited", "refused");
	print_list(NULL, status, "rules", print_rule);
	print_list("Overrides", status, "overrides", print_override);
	print_list("Nodes (this one first)", status, "nodes", print_node);
	print_list("Upstreams", status, "upstreams", print_upstream);
	putchar('\n');
	if (redis)
		puts(flag(redis, "up") ? "Redis is up." : "Redis is down.");
	if (state)
		printf("The state %s %s.\n", flag(state, "failing") ? "cannot be saved to" : "is kept in",
		       text(state, "path"));
	if (*text(status, "reload_error"))
		printf("The last reload was refused: %s\n", text(status, "reload_error"));
}

void print_reload(const json_t *answer)
{
	printf("Reloaded: version %s is in force.\n", text(answer, "version"));
}

static void print_hot_key(const json_t *key)
{
	printf("%10.0f  %s\n", number(key, "count"), text(key, "key"));
}

void print_hot_keys(const json_t *answer)
{
	puts(json_array_size(json_object_get(answer, "busiest")) ? "Busiest" : "The rule has seen no keys lately.");
	print_list(NULL, answer, "busiest", print_hot_key);
	print_list("Most refused", answer, "most_refused", print_hot_key);
}

static void print_use(const json_t *outcome)
{
	fputs(text(outcome, "rule"), stdout);
	print_text(" ", outcome, "key");
	if (*text(outcome, "limit"))
		printf(": %s left of %s", text(outcome, "remaining"), text(outcome, "limit"));
	print_seconds("; waits ", outcome, "wait");
	print_text("; ", outcome, "note");
	print_seconds("; retry in ", outcome, "retry_after");
}

void print_key(const json_t *answer)
{
	const json_t *outcome = json_array_get(json_object_get(answer, "rules"), 0);
	if (!outcome) {
		puts("The rule has no figure for this key just now.");
		return;
	}
	print_use(outcome);
	if (!strcmp(text(outcome, "verdict"), "allow"))
		print_seconds("; more in ", outcome, "refill");
	putchar('\n');
}

void print_reset(const json_t *answer)
{
	fputs(text(answer, "rule"), stdout);
	print_text(" ", answer, "key");
	puts(" is as good as new.");
}

static void print_outcome(const json_t *outcome)
{
	printf("%-12s", text(outcome, "verdict"));
	print_use(outcome);
	puts(flag(outcome, "shadow") ? " (a shadow rule, which refuses nothing)" : "");
}

void print_explanation(const json_t *answer)
{
	if (*text(answer, "rule"))
		printf("%s would refuse it.\n", text(answer, "rule"));
	else
		puts(json_array_size(json_object_get(answer, "rules")) ? "No limit stands in its way."
		                                                       : "No rule covers it, so it would pass.");
	print_list(NULL, answer, "rules", print_outcome);
}

void print_end(const json_t *answer)
{
	printf("Override %s has ended.\n", text(answer, "id"));
}
