#include "server/overrides/book.h"

#include <glib.h>
#include <stdlib.h>
#include <time.h>

#include "penstock/protection.h"
#include "rules/engine.h"
#include "rules/state/override.h"
#include "server/admin/mask.h"
#include "server/base/failure.h"
#include "server/base/log.h"
#include "util/buffer.h"
#include "util/text.h"

void book_init(struct book *book)
{
	*book = (struct book){ 0 };
	list_init(&book->entries);
}

static void drop(struct book *book, struct override *override)
{
	override_free(override);
	book->count--;
}

void book_free(struct book *book)
{
	for (struct link *link = book->entries.next, *next; link != &book->entries; link = next) {
		next = link->next;
		drop(book, CONTAINER_OF(link, struct override, link));
	}
}

struct override *book_find(const struct book *book, const char *id)
{
	FOR_EACH_OVERRIDE (override, book)
		if (!strcmp(override->terms.id, id))
			return override;
	return NULL;
}

struct override *book_find_hidden(const struct book *book, const char *rule, const char *hidden_key)
{
	struct override *latest = NULL;
	FOR_EACH_OVERRIDE (override, book)
		if (!g_strcmp0(override->terms.hidden_key, hidden_key) && !strcmp(override->terms.rule, rule))
			latest = override;
	return latest;
}

/* Every node breaks a tie the same way. */
static bool is_later(const struct override *override, const struct override *other)
{
	return override->terms.made_us != other->terms.made_us ? override->terms.made_us > other->terms.made_us
	                                                       : strcmp(override->text, other->text) > 0;
}

bool book_enter(struct book *book, struct override *override)
{
	struct override *known = book_find(book, override->terms.id);
	if (known ? !is_later(override, known) : book->count == BOOK_ENTRIES_MAX) {
		override_free(override);
		return false;
	}
	override->was_in_force = known && (known->is_in_force || known->was_in_force);
	if (known)
		drop(book, known);
	struct link *next = &book->entries;
	while (next->previous != &book->entries &&
	       is_later(CONTAINER_OF(next->previous, struct override, link), override))
		next = next->previous;
	list_append(next, &override->link);
	book->count++;
	book->has_changed = true;
	return true;
}

char *book_write(const struct book *book)
{
	struct buffer out = { 0 };
	FOR_EACH_OVERRIDE (override, book) {
		buffer_append(&out, penstock_text(override->text));
		buffer_append(&out, TEXT("\n"));
	}
	buffer_append(&out, (struct penstock_text){ "", 1 });
	if (out.failed)
		ps_buffer_free(&out);
	return out.bytes;
}

bool book_read(struct book *book, struct penstock_text text)
{
	while (text.length) {
		struct override *override = override_read(text_cut(&text, '\n'));
		if (!override)
			return false;
		book_enter(book, override);
	}
	return true;
}

int64_t book_expire(struct book *book, int64_t now_ms)
{
	int64_t next_ms = INT64_MAX;
	for (struct link *link = book->entries.next, *next; link != &book->entries; link = next) {
		struct override *override = CONTAINER_OF(link, struct override, link);
		next = link->next;
		if (override_is_running(override, now_ms))
			next_ms = earlier(next_ms, override->terms.until_ms);
		else if (override->is_in_force || override->was_in_force)
			book->has_changed = true;
		else if (now_ms >= override->terms.keep_ms)
			drop(book, override);
	}
	return next_ms;
}

/* Each node makes the same successor, which then takes the text off Redis too. */
static void hide_keys(struct book *book, const struct penstock_rules *rules)
{
	for (struct link *link = book->entries.next, *next; link != &book->entries; link = next) {
		struct override_terms terms = CONTAINER_OF(link, struct override, link)->terms;
		char hidden_key[HIDDEN_KEY_SIZE];
		next = link->next;
		if (terms.hidden_key || !override_hide_key(rules, &terms, hidden_key))
			continue;
		terms.hidden_key = hidden_key;
		terms.made_us++;
		struct override *successor = override_new(&terms);
		if (successor)
			book_enter(book, successor);
	}
}

struct penstock_rules *book_derive(struct book *book, struct penstock_rules *base, int64_t now_ms)
{
	hide_keys(book, base);
	struct penstock_rules *derived = ps_rules_derive(base);
	size_t applied = 0;
	FOR_EACH_OVERRIDE (override, book) {
		*override->problem.message = '\0';
		if (!derived || !override_is_running(override, now_ms))
			continue;
		if (override->does_not_fit)
			fails(&override->problem, "the live keys need more room under this limit: raise `memory`");
		else if (applied == OVERRIDES_MAX)
			fails(&override->problem, "%d overrides are in force already", OVERRIDES_MAX);
		else
			applied += override_apply(&override->terms, derived, &override->problem);
	}
	return derived;
}

bool book_set_aside_unfit(struct book *book)
{
	bool has_any = false;
	FOR_EACH_OVERRIDE (override, book) {
		const struct override_terms *terms = &override->terms;
		if (override->is_in_force || override->does_not_fit || !terms->limit || override_has_key(terms))
			continue;
		has_any = override->does_not_fit = true;
	}
	return has_any;
}

static void log_start(const struct override *override, const struct penstock_engine *engine)
{
	const struct override_terms *terms = &override->terms;
	char key[SHOWN_KEY_SIZE], until[32];
	struct tm parts;
	strftime(until, sizeof(until), "%FT%TZ", gmtime_r(&(time_t){ terms->until_ms / 1000 }, &parts));
	show_override_key(engine, terms, key);
	if (terms->breaker)
		LOG_EVENT("override_started", terms->rule, "override %s: the breaker is forced %s until %s", terms->id,
		          terms->breaker, until);
	else
		LOG_EVENT("override_started", terms->rule, "override %s: the limit%s%s is %s%s%s until %s", terms->id,
		          override_has_key(terms) ? " of " : "", key, terms->limit,
		          terms->capacity ? " with a capacity of " : "", terms->capacity ? terms->capacity : "", until);
}

static void force_breaker(const struct book *book, struct penstock_engine *engine, const struct penstock_rule *rule)
{
	const struct penstock_rule_status status = penstock_rule_status(engine, rule);
	if (!status.has_breaker)
		return;
	const enum penstock_breaker_state state = status.breaker.state;
	enum penstock_breaker_state wanted =
	        state == PENSTOCK_FORCED_OPEN || state == PENSTOCK_FORCED_CLOSED ? PENSTOCK_CLOSED : state;
	FOR_EACH_OVERRIDE (override, book)
		if (override->is_in_force && override->terms.breaker && !strcmp(override->terms.rule, rule->name))
			wanted = override_breaker_state(&override->terms);
	if (wanted != state)
		penstock_rule_force(engine, rule, wanted);
}

void book_note_in_force(struct book *book, struct penstock_engine *engine, int64_t now_ms)
{
	FOR_EACH_OVERRIDE (override, book) {
		const struct override_terms *terms = &override->terms;
		const bool is_running = override_is_running(override, now_ms), applies = !*override->problem.message;
		if (is_running && applies && !override->is_in_force)
			log_start(override, engine);
		else if (!is_running && (override->is_in_force || override->was_in_force))
			LOG_EVENT("override_ended", terms->rule, "override %s has ended", terms->id);
		else if (is_running && !applies)
			LOG_WARNING("override %s does not apply here: %s", terms->id, override->problem.message);
		override->is_in_force = is_running && applies;
		override->was_in_force = false;
	}
	for (size_t i = 0; i < engine->rules->count; i++)
		force_breaker(book, engine, &engine->rules->rules[i].public);
	book->has_changed = false;
}
