/* The overrides that a node knows of, the latest of each id. A book belongs to the main thread. */
#pragma once

#include "node/overrides/override.h"

#define OVERRIDE_SET_ENTRIES_MAX 4096 /* with those that have ended */

struct override_set {
	struct link entries; /* in the order that they were made, which is the same on every node */
	size_t count;
	bool has_changed; /* since it was last put in force */
};

#define FOR_EACH_OVERRIDE(item, overrides)                                                                             \
	for (struct override * (item) = (struct override *)(overrides)->entries.next;                                  \
	     &(item)->link != &(overrides)->entries; (item) = (struct override *)(item)->link.next)

void override_set_init(struct override_set *overrides);
void override_set_free(struct override_set *overrides);

struct override *override_set_find(const struct override_set *overrides, const char *id);

/* Returns: NULL, or the latest override of that rule and key. */
struct override *override_set_find_hidden(const struct override_set *overrides, const char *rule,
                                          const char *hidden_key);

/* Takes over the override, and keeps it if it is the latest of its id. Returns: whether it is kept. */
bool override_set_enter(struct override_set *overrides, struct override *override);

/* As one text, which the caller frees; NULL if memory ran out. */
char *override_set_write(const struct override_set *overrides);
/* Returns: false if the text is no book's. */
bool override_set_read(struct override_set *overrides, struct penstock_text text);

/* Drops what need not be kept any longer, and notes a change if an override has ended.
 * Returns: the Unix time at which the next one ends, or INT64_MAX. */
int64_t override_set_expire(struct override_set *overrides, int64_t now_ms);

/* `base` with the overrides that apply to it; the others get their `problem`. Keys that `base` takes for secrets are
 * hidden first. Returns: NULL if memory ran out. */
struct penstock_rules *override_set_derive(struct override_set *overrides, struct penstock_rules *base, int64_t now_ms);

/* The keys do not fit under the overrides. Leaves out those that are not yet in force and can be the cause, which are
 * those of a whole rule's limit. Returns: whether there were any. */
bool override_set_set_aside_unfit(struct override_set *overrides);

/* Once the engine of the rules that were derived at now_ms is in force: forces its breakers, and logs what changed. */
void override_set_note_in_force(struct override_set *overrides, struct penstock_engine *engine, int64_t now_ms);

static inline bool override_is_running(const struct override *override, int64_t now_ms)
{
	return now_ms < override->spec.until_ms;
}
