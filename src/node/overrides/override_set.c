#include "node/overrides/override_set.h"

#include <time.h>

#include "penstock/protection.h"
#include "rules/engine.h"
#include "util/error.h"

void ps_overrides_init(struct override_set *set)
{
	*set = (struct override_set){ 0 };
	list_init(&set->entries);
}

static void drop(struct override_set *set, struct override *override)
{
	assert(set->count);
	ps_override_free(override);
	set->count--;
}

void ps_overrides_free(struct override_set *set)
{
	FOR_EACH_OVERRIDE (override, set)
		drop(set, override);
}

struct override *ps_overrides_find(const struct override_set *set, const char *id)
{
	FOR_EACH_OVERRIDE (override, set)
		if (!strcmp(override->spec.id, id))
			return override;
	return NULL;
}

struct override *ps_overrides_find_hidden(const struct override_set *set, const struct override_spec *spec,
                                          const char *hidden_key)
{
	struct override *latest = NULL;
	FOR_EACH_OVERRIDE (override, set)
		if (override->spec.hidden_key && !strcmp(override->spec.hidden_key, hidden_key) &&
		    !strcmp(override->spec.rule, spec->rule) &&
		    override_controls_room(&override->spec) == override_controls_room(spec))
			latest = override;
	return latest;
}

/* Every node breaks a tie the same way. */
static bool is_later(const struct override *override, const struct override *other)
{
	return override->spec.made_us != other->spec.made_us ? override->spec.made_us > other->spec.made_us
	                                                     : strcmp(override->text, other->text) > 0;
}

bool ps_overrides_add(struct override_set *set, struct override *override)
{
	struct override *known = ps_overrides_find(set, override->spec.id);
	if (known ? !is_later(override, known) : set->count == OVERRIDE_SET_ENTRIES_MAX) {
		ps_override_free(override);
		return false;
	}
	override->was_in_force = known && (known->is_in_force || known->was_in_force);
	if (known)
		drop(set, known);
	struct link *next = &set->entries;
	while (next->previous != &set->entries &&
	       is_later(CONTAINER_OF(next->previous, struct override, link), override))
		next = next->previous;
	list_append(next, &override->link);
	set->count++;
	set->has_changed = true;
	return true;
}

char *ps_overrides_format(const struct override_set *set)
{
	struct buffer out = { 0 };
	FOR_EACH_OVERRIDE (override, set)
		ps_buffer_printf(&out, "%s\n", override->text);
	buffer_append_bytes(&out, "", 1);
	if (out.failed)
		ps_buffer_free(&out);
	return out.bytes;
}

bool ps_overrides_parse(struct override_set *set, struct penstock_text text)
{
	while (text.length) {
		struct override *override = ps_override_parse(text_cut(&text, '\n'));
		if (!override)
			return false;
		ps_overrides_add(set, override);
	}
	return true;
}

uint64_t ps_overrides_digest(const struct override_set *set, int64_t now_ms)
{
	uint64_t digest = 0;
	FOR_EACH_OVERRIDE (override, set)
		if (now_ms < override->spec.keep_ms)
			digest += ps_key_hash(&(struct key_secret){ 0 }, override->text, strlen(override->text)).low;
	return digest;
}

int64_t ps_overrides_expire(struct override_set *set, int64_t now_ms)
{
	int64_t next_ms = INT64_MAX;
	FOR_EACH_OVERRIDE (override, set) {
		if (override_is_running(override, now_ms))
			next_ms = earlier(next_ms, override->spec.until_ms);
		else if (override->is_in_force || override->was_in_force)
			set->has_changed = true;
		else if (now_ms >= override->spec.keep_ms)
			drop(set, override);
	}
	return next_ms;
}

/* Replaces each override whose key is stored in the clear but now counts as a secret. Every node makes the same
 * successor, which also removes the old text from Redis. */
static void hide_keys(struct override_set *set, const struct key_policy *policy, const struct penstock_rules *rules)
{
	FOR_EACH_OVERRIDE (override, set) {
		struct override_spec spec = override->spec;
		char hidden_key[HIDDEN_KEY_SIZE];
		if (spec.hidden_key || !ps_override_hide_key(policy, rules, &spec, hidden_key))
			continue;
		spec.hidden_key = hidden_key;
		spec.made_us++;
		struct override *successor = ps_override_new(&spec);
		if (successor)
			ps_overrides_add(set, successor);
	}
}

struct penstock_rules *ps_overrides_derive(struct override_set *set, const struct key_policy *policy,
                                           struct penstock_rules *base, int64_t now_ms)
{
	hide_keys(set, policy, base);
	struct penstock_rules *derived = ps_rules_derive(base);
	size_t applied = 0;
	FOR_EACH_OVERRIDE (override, set) {
		*override->problem.message = '\0';
		if (!derived || !override_is_running(override, now_ms))
			continue;
		if (override->does_not_fit)
			fails(&override->problem, "the live keys need more room under this limit: raise `memory`");
		else if (override_controls_room(&override->spec))
			ps_override_apply(policy, &override->spec, derived, &override->problem);
		else if (applied == OVERRIDES_MAX)
			fails(&override->problem, "%d overrides are in force already", OVERRIDES_MAX);
		else
			applied += ps_override_apply(policy, &override->spec, derived, &override->problem);
		if (ps_is_out_of_memory(&override->problem)) { /* or else an override in force would be dropped */
			penstock_rules_free(derived);
			return NULL;
		}
	}
	return derived;
}

bool ps_overrides_exclude_unfit(struct override_set *set)
{
	bool has_any = false;
	FOR_EACH_OVERRIDE (override, set) {
		const struct override_spec *spec = &override->spec;
		if (override->is_in_force || override->does_not_fit || !spec->limit || override_has_key(spec))
			continue;
		has_any = override->does_not_fit = true;
	}
	return has_any;
}

static void log_start(const struct override *override, const struct key_policy *policy,
                      const struct penstock_engine *engine, struct logger *logger)
{
	const struct override_spec *spec = &override->spec;
	char key[SHOWN_KEY_SIZE], until[32];
	struct tm parts;
	strftime(until, sizeof(until), "%FT%TZ", gmtime_r(&(time_t){ spec->until_ms / 1000 }, &parts));
	ps_override_show_key(policy, engine, spec, key);
	if (override_controls_room(spec))
		LOG_EVENT_TO(logger, "room_changed", spec->rule, "override %s: the %s%s is %s%s%s", spec->id,
		             override_has_key(spec) ? "line of " : "waiting room", key, spec->state,
		             spec->message ? ", with the message: " : "", spec->message ? spec->message : "");
	else if (spec->breaker)
		LOG_EVENT_TO(logger, "override_started", spec->rule, "override %s: the breaker is forced %s until %s",
		             spec->id, spec->breaker, until);
	else
		LOG_EVENT_TO(logger, "override_started", spec->rule, "override %s: the limit%s%s is %s%s%s until %s",
		             spec->id, override_has_key(spec) ? " of " : "", key, spec->limit,
		             spec->capacity ? " with a capacity of " : "", spec->capacity ? spec->capacity : "", until);
}

static void force_breaker(const struct override_set *set, struct penstock_engine *engine,
                          const struct penstock_rule *rule)
{
	const struct penstock_rule_status status = penstock_rule_status(engine, rule);
	if (!status.has_breaker)
		return;
	const enum penstock_breaker_state state = status.breaker.state;
	enum penstock_breaker_state wanted =
	        state == PENSTOCK_FORCED_OPEN || state == PENSTOCK_FORCED_CLOSED ? PENSTOCK_CLOSED : state;
	FOR_EACH_OVERRIDE (override, set)
		if (override->is_in_force && override->spec.breaker && !strcmp(override->spec.rule, rule->name))
			wanted = strcmp(override->spec.breaker, "open") ? PENSTOCK_FORCED_CLOSED : PENSTOCK_FORCED_OPEN;
	if (wanted != state)
		penstock_rule_force(engine, rule, wanted);
}

void ps_overrides_commit(struct override_set *set, const struct key_policy *policy, struct penstock_engine *engine,
                         int64_t now_ms, struct logger *logger)
{
	FOR_EACH_OVERRIDE (override, set) {
		const struct override_spec *spec = &override->spec;
		const bool is_running = override_is_running(override, now_ms), applies = !*override->problem.message;
		if (is_running && applies && !override->is_in_force)
			log_start(override, policy, engine, logger);
		else if (!is_running && (override->is_in_force || override->was_in_force))
			LOG_EVENT_TO(logger, "override_ended", spec->rule, "override %s has ended", spec->id);
		else if (is_running && !applies)
			LOG_WARNING_TO(logger, "override %s does not apply here: %s", spec->id,
			               override->problem.message);
		override->is_in_force = is_running && applies;
		override->was_in_force = false;
	}
	const struct penstock_rules *rules = ps_engine_rules(engine);
	for (size_t i = 0; i < penstock_rules_count(rules); i++)
		force_breaker(set, engine, penstock_rules_at(rules, i));
	set->has_changed = false;
}
