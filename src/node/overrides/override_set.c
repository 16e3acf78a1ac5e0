#include "node/overrides/override_set.h"

#include <glib.h>
#include <stdlib.h>
#include <time.h>

#include "node/overrides/key_mask.h"
#include "penstock/protection.h"
#include "rules/config/override.h"
#include "rules/engine/internal.h"
#include "util/buffer.h"
#include "util/error.h"
#include "util/log.h"
#include "util/text.h"

void override_set_init(struct override_set *overrides)
{
	*overrides = (struct override_set){ 0 };
	list_init(&overrides->entries);
}

static void drop(struct override_set *overrides, struct override *override)
{
	override_free(override);
	overrides->count--;
}

void override_set_free(struct override_set *overrides)
{
	for (struct link *link = overrides->entries.next, *next; link != &overrides->entries; link = next) {
		next = link->next;
		drop(overrides, CONTAINER_OF(link, struct override, link));
	}
}

struct override *override_set_find(const struct override_set *overrides, const char *id)
{
	FOR_EACH_OVERRIDE (override, overrides)
		if (!strcmp(override->spec.id, id))
			return override;
	return NULL;
}

struct override *override_set_find_hidden(const struct override_set *overrides, const char *rule,
                                          const char *hidden_key)
{
	struct override *latest = NULL;
	FOR_EACH_OVERRIDE (override, overrides)
		if (!g_strcmp0(override->spec.hidden_key, hidden_key) && !strcmp(override->spec.rule, rule))
			latest = override;
	return latest;
}

/* Every node breaks a tie the same way. */
static bool is_later(const struct override *override, const struct override *other)
{
	return override->spec.made_us != other->spec.made_us ? override->spec.made_us > other->spec.made_us
	                                                     : strcmp(override->text, other->text) > 0;
}

bool override_set_enter(struct override_set *overrides, struct override *override)
{
	struct override *known = override_set_find(overrides, override->spec.id);
	if (known ? !is_later(override, known) : overrides->count == OVERRIDE_SET_ENTRIES_MAX) {
		override_free(override);
		return false;
	}
	override->was_in_force = known && (known->is_in_force || known->was_in_force);
	if (known)
		drop(overrides, known);
	struct link *next = &overrides->entries;
	while (next->previous != &overrides->entries &&
	       is_later(CONTAINER_OF(next->previous, struct override, link), override))
		next = next->previous;
	list_append(next, &override->link);
	overrides->count++;
	overrides->has_changed = true;
	return true;
}

char *override_set_write(const struct override_set *overrides)
{
	struct buffer out = { 0 };
	FOR_EACH_OVERRIDE (override, overrides) {
		buffer_append(&out, penstock_text(override->text));
		buffer_append(&out, TEXT("\n"));
	}
	buffer_append(&out, (struct penstock_text){ "", 1 });
	if (out.failed)
		ps_buffer_free(&out);
	return out.bytes;
}

bool override_set_read(struct override_set *overrides, struct penstock_text text)
{
	while (text.length) {
		struct override *override = override_read(text_cut(&text, '\n'));
		if (!override)
			return false;
		override_set_enter(overrides, override);
	}
	return true;
}

int64_t override_set_expire(struct override_set *overrides, int64_t now_ms)
{
	int64_t next_ms = INT64_MAX;
	for (struct link *link = overrides->entries.next, *next; link != &overrides->entries; link = next) {
		struct override *override = CONTAINER_OF(link, struct override, link);
		next = link->next;
		if (override_is_running(override, now_ms))
			next_ms = earlier(next_ms, override->spec.until_ms);
		else if (override->is_in_force || override->was_in_force)
			overrides->has_changed = true;
		else if (now_ms >= override->spec.keep_ms)
			drop(overrides, override);
	}
	return next_ms;
}

/* Each node makes the same successor, which then takes the text off Redis too. */
static void hide_keys(struct override_set *overrides, const struct penstock_rules *rules)
{
	for (struct link *link = overrides->entries.next, *next; link != &overrides->entries; link = next) {
		struct override_spec spec = CONTAINER_OF(link, struct override, link)->spec;
		char hidden_key[HIDDEN_KEY_SIZE];
		next = link->next;
		if (spec.hidden_key || !override_hide_key(rules, &spec, hidden_key))
			continue;
		spec.hidden_key = hidden_key;
		spec.made_us++;
		struct override *successor = override_new(&spec);
		if (successor)
			override_set_enter(overrides, successor);
	}
}

struct penstock_rules *override_set_derive(struct override_set *overrides, struct penstock_rules *base, int64_t now_ms)
{
	hide_keys(overrides, base);
	struct penstock_rules *derived = ps_rules_derive(base);
	size_t applied = 0;
	FOR_EACH_OVERRIDE (override, overrides) {
		*override->problem.message = '\0';
		if (!derived || !override_is_running(override, now_ms))
			continue;
		if (override->does_not_fit)
			fails(&override->problem, "the live keys need more room under this limit: raise `memory`");
		else if (applied == OVERRIDES_MAX)
			fails(&override->problem, "%d overrides are in force already", OVERRIDES_MAX);
		else
			applied += override_apply(&override->spec, derived, &override->problem);
	}
	return derived;
}

bool override_set_set_aside_unfit(struct override_set *overrides)
{
	bool has_any = false;
	FOR_EACH_OVERRIDE (override, overrides) {
		const struct override_spec *spec = &override->spec;
		if (override->is_in_force || override->does_not_fit || !spec->limit || override_has_key(spec))
			continue;
		has_any = override->does_not_fit = true;
	}
	return has_any;
}

static void log_start(const struct override *override, const struct penstock_engine *engine)
{
	const struct override_spec *spec = &override->spec;
	char key[SHOWN_KEY_SIZE], until[32];
	struct tm parts;
	strftime(until, sizeof(until), "%FT%TZ", gmtime_r(&(time_t){ spec->until_ms / 1000 }, &parts));
	show_override_key(engine, spec, key);
	if (spec->breaker)
		LOG_EVENT("override_started", spec->rule, "override %s: the breaker is forced %s until %s", spec->id,
		          spec->breaker, until);
	else
		LOG_EVENT("override_started", spec->rule, "override %s: the limit%s%s is %s%s%s until %s", spec->id,
		          override_has_key(spec) ? " of " : "", key, spec->limit,
		          spec->capacity ? " with a capacity of " : "", spec->capacity ? spec->capacity : "", until);
}

static void force_breaker(const struct override_set *overrides, struct penstock_engine *engine,
                          const struct penstock_rule *rule)
{
	const struct penstock_rule_status status = penstock_rule_status(engine, rule);
	if (!status.has_breaker)
		return;
	const enum penstock_breaker_state state = status.breaker.state;
	enum penstock_breaker_state wanted =
	        state == PENSTOCK_FORCED_OPEN || state == PENSTOCK_FORCED_CLOSED ? PENSTOCK_CLOSED : state;
	FOR_EACH_OVERRIDE (override, overrides)
		if (override->is_in_force && override->spec.breaker && !strcmp(override->spec.rule, rule->name))
			wanted = override_breaker_state(&override->spec);
	if (wanted != state)
		penstock_rule_force(engine, rule, wanted);
}

void override_set_note_in_force(struct override_set *overrides, struct penstock_engine *engine, int64_t now_ms)
{
	FOR_EACH_OVERRIDE (override, overrides) {
		const struct override_spec *spec = &override->spec;
		const bool is_running = override_is_running(override, now_ms), applies = !*override->problem.message;
		if (is_running && applies && !override->is_in_force)
			log_start(override, engine);
		else if (!is_running && (override->is_in_force || override->was_in_force))
			LOG_EVENT("override_ended", spec->rule, "override %s has ended", spec->id);
		else if (is_running && !applies)
			LOG_WARNING("override %s does not apply here: %s", spec->id, override->problem.message);
		override->is_in_force = is_running && applies;
		override->was_in_force = false;
	}
	for (size_t i = 0; i < engine->rules->count; i++)
		force_breaker(overrides, engine, &engine->rules->rules[i].public);
	overrides->has_changed = false;
}
