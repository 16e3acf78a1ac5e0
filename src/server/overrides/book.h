/* The overrides that a node knows of, the latest of each id. A book belongs to the main thread. */
#pragma once

#include "server/overrides/override.h"

#define BOOK_ENTRIES_MAX 4096 /* with those that have ended */

struct book {
	struct link entries; /* in the order that they were made, which is the same on every node */
	size_t count;
	bool has_changed; /* since it was last put in force */
};

#define FOR_EACH_OVERRIDE(item, book)                                                                                  \
	for (struct override * (item) = (struct override *)(book)->entries.next; &(item)->link != &(book)->entries;    \
	     (item) = (struct override *)(item)->link.next)

void book_init(struct book *book);
void book_free(struct book *book);

struct override *book_find(const struct book *book, const char *id);

/* Returns: NULL, or the latest override of that rule and key. */
struct override *book_find_hidden(const struct book *book, const char *rule, const char *hidden_key);

/* Takes over the override, and keeps it if it is the latest of its id. Returns: whether it is kept. */
bool book_enter(struct book *book, struct override *override);

/* As one text, which the caller frees; NULL if memory ran out. */
char *book_write(const struct book *book);
/* Returns: false if the text is no book's. */
bool book_read(struct book *book, struct penstock_text text);

/* Drops what need not be kept any longer, and notes a change if an override has ended.
 * Returns: the Unix time at which the next one ends, or INT64_MAX. */
int64_t book_expire(struct book *book, int64_t now_ms);

/* `base` with the overrides that apply to it; the others get their `problem`. Keys that `base` takes for secrets are
 * hidden first. Returns: NULL if memory ran out. */
struct penstock_rules *book_derive(struct book *book, struct penstock_rules *base, int64_t now_ms);

/* The keys do not fit under the overrides. Leaves out those that are not yet in force and can be the cause, which are
 * those of a whole rule's limit. Returns: whether there were any. */
bool book_set_aside_unfit(struct book *book);

/* Once the engine of the rules that were derived at now_ms is in force: forces its breakers, and logs what changed. */
void book_note_in_force(struct book *book, struct penstock_engine *engine, int64_t now_ms);

static inline bool override_is_running(const struct override *override, int64_t now_ms)
{
	return now_ms < override->terms.until_ms;
}
