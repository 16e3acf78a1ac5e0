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
	print_text(": ", override, "state");
	if (number(override, "until") > 0)
		printf(" until %s", utc_text((time_t)number(override, "until"), "%F %T UTC").text);
	print_text("; not in force here: ", override, "problem");
	print_text("; ", override, "note");
	putchar('\n');
}

static void print_rule(const json_t *rule)
{
	const json_t *counts = json_object_get(rule, "decisions"), *permits = json_object_get(rule, "permits");
	printf("%-24s %-15s %-14s %10.0f %10.0f %10.0f", text(rule, "name"), text(rule, "kind"), text(rule, "limit"),
	       number(counts, "allow"), number(counts, "waited"),
	       number(counts, "deny") + number(counts, "never") + number(counts, "unavailable"));
	print_text("  breaker ", json_object_get(rule, "breaker"), "state");
	if (permits)
		printf("  %.0f in flight", number(permits, "in_flight"));
	if (number(rule, "queued") > 0)
		printf("  %.0f queued", number(rule, "queued"));
	if (number(rule, "standing_overrides") > 0)
		printf("  %.0f standing override%s", number(rule, "standing_overrides"),
		       plural((uint64_t)number(rule, "standing_overrides")));
	puts(flag(rule, "shadow") ? "  (shadow)" : "");
}

/* What the rule file says of a room's hours. */
static void print_hours(const json_t *room)
{
	if (json_object_get(room, "closes_in") && number(room, "closes_in") <= 0)
		fputs("; its `closes_at` has passed", stdout);
	else if (number(room, "opens_in") > 0)
		printf("; its `opens_at` is in %.0f s", number(room, "opens_in"));
}

static void print_room_of(const json_t *rule)
{
	const json_t *room = json_object_get(rule, "room"), *lines = json_object_get(room, "lines");
	printf("  %s  %s, %.0f in the waiting room", text(rule, "name"), text(room, "state"), number(room, "waiting"));
	if (json_object_get(room, "passes"))
		printf(", %.0f in", number(room, "passes"));
	print_hours(room);
	print_text(": ", room, "message");
	putchar('\n');
	for (size_t i = 0; i < json_array_size(lines); i++) {
		const json_t *line = json_array_get(lines, i);
		printf("  %s %s  %s", text(rule, "name"), text(line, "key"), text(line, "state"));
		print_text(": ", line, "message");
		putchar('\n');
	}
}

static void print_stock_of(const json_t *rule)
{
	const json_t *stock = json_object_get(rule, "stock");
	for (size_t i = 0; i < json_array_size(stock); i++) {
		const json_t *item = json_array_get(stock, i);
		printf("  %s", text(rule, "name"));
		print_text(" ", item, "key");
		printf(*text(item, "remaining") ? "  %s left\n" : "  not known just now%s\n", text(item, "remaining"));
	}
}

/* For the rules in which that field is there, and is not an empty list. */
static void print_of_rules(const char *title, const json_t *status, const char *name, void (*print)(const json_t *rule))
{
	const json_t *rules = json_object_get(status, "rules");
	for (size_t i = 0; i < json_array_size(rules); i++) {
		const json_t *rule = json_array_get(rules, i), *field = json_object_get(rule, name);
		if (!json_object_size(field) && !json_array_size(field))
			continue;
		if (title)
			printf("\n%s\n", title);
		title = NULL;
		print(rule);
	}
}

static void print_unused_standing(const json_t *table)
{
	printf("%.0f of %s: %s\n", number(table, "count"), text(table, "rule"), text(table, "problem"));
}

static void print_redis(const json_t *redis)
{
	puts(flag(redis, "up") ? "Redis is up." : "Redis is down.");
	if (number(redis, "losses") > 0)
		printf("It may have lost data %.0f time%s, last at %s. This node has restored %.0f key%s.\n",
		       number(redis, "losses"), plural((uint64_t)number(redis, "losses")),
		       utc_text((time_t)number(redis, "latest_loss"), "%F %T UTC").text, number(redis, "restored"),
		       plural((uint64_t)number(redis, "restored")));
	if (flag(redis, "recovering"))
		puts("Hard caps follow `on_store_failure` until the nodes have restored their keys.");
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
	const json_t *standing = json_object_get(status, "standing_overrides");
	printf("%-26s %-15s %-14s %10s %10s %10s\n", "Rules", "kind", "limit", "allowed", "waited", "refused");
	print_list(NULL, status, "rules", print_rule);
	print_of_rules("Waiting rooms", status, "room", print_room_of);
	print_of_rules("Stock", status, "stock", print_stock_of);
	print_list("Overrides", status, "overrides", print_override);
	print_list("Standing overrides that are not in force", standing, "not_in_force", print_unused_standing);
	print_list("Nodes (this one first)", status, "nodes", print_node);
	print_list("Upstreams", status, "upstreams", print_upstream);
	putchar('\n');
	if (redis)
		print_redis(redis);
	if (number(standing, "unshared") > 0)
		printf("%.0f changes of standing overrides have not reached Redis yet.\n",
		       number(standing, "unshared"));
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
	puts(*text(answer, "warning") ? " is yet to be reset." : " is as good as new.");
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
	else if (strcmp(text(answer, "verdict"), "allow") != 0)
		puts("No rule covers it, so `unmatched: refuse` would refuse it.");
	else
		puts(json_array_size(json_object_get(answer, "rules")) ? "No limit stands in its way."
		                                                       : "No rule covers it, so it would pass.");
	print_list(NULL, answer, "rules", print_outcome);
}

void print_end(const json_t *answer)
{
	printf("Override %s has ended.\n", text(answer, "id"));
}

/* Ends the sentence about a change, with the nodes that have it if there is a fleet. */
static void print_reach(const json_t *answer)
{
	const json_t *nodes = json_object_get(answer, "nodes");
	size_t done = 0;
	for (size_t i = 0; i < json_array_size(nodes); i++)
		done += flag(json_array_get(nodes, i), "done");
	if (done < json_array_size(nodes))
		printf(", on %zu of %zu nodes", done, json_array_size(nodes));
	else if (done > 1)
		printf(", on all %zu nodes", done);
	puts(".");
}

void print_room(const json_t *answer)
{
	const char *state = text(answer, "state"), *room_state = text(answer, "room_state");
	const bool is_line = json_object_get(answer, "key");
	printf("The %s of %s", is_line ? "line" : "waiting room", text(answer, "rule"));
	print_text(" ", answer, "key");
	printf(" is %s", state);
	print_hours(answer);
	print_reach(answer);
	if (is_line && strcmp(room_state, "open") != 0 && strcmp(room_state, state) != 0 &&
	    strcmp(state, "closed") != 0)
		printf("But the whole room is %s, which holds for this line too.\n", room_state);
	else if (!is_line && !strcmp(state, "open") && number(answer, "held_lines") > 0)
		printf("Of its lines, %.0f stay paused or closed: see `penstock admin status`.\n",
		       number(answer, "held_lines"));
}

void print_adjusted(const json_t *answer)
{
	const json_t *key = json_array_get(json_object_get(answer, "keys"), 0);
	fputs(text(answer, "rule"), stdout);
	print_text(" ", key, "key");
	if (flag(answer, "repeated"))
		puts(": an earlier call with this idempotency key did it, so nothing was changed now.");
	else if (*text(key, "remaining"))
		printf(": %s left%s.\n", text(key, "remaining"), flag(answer, "shared") ? "" : " on this node");
	else
		puts(": nothing was changed.");
}

void print_standing_change(const json_t *answer)
{
	const double set = number(answer, "set"), ended = number(answer, "ended");
	if (set + ended <= 0) {
		puts("There was no such standing override.");
		return;
	}
	printf("%s %.0f standing override%s of %s", set > 0 ? "Set" : "Ended", set + ended,
	       plural((uint64_t)(set + ended)), text(answer, "rule"));
	print_reach(answer);
}
