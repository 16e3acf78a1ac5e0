/* Intrusive doubly linked lists. Unlike the server's circular ones, they are counted, can be moved by assignment, and
 * are empty when zeroed; but an item cannot leave without naming its list. */
#pragma once

#include "util/macros.h"

struct chain {
	struct chain *previous, *next;
};

struct chain_list {
	struct chain *first, *last;
	size_t count;
};

/* next: an item of the list, or NULL for its end. */
static inline void chain_insert(struct chain_list *list, struct chain *item, struct chain *next)
{
	*item = (struct chain){ next ? next->previous : list->last, next };
	*(item->previous ? &item->previous->next : &list->first) = item;
	*(next ? &next->previous : &list->last) = item;
	list->count++;
}

static inline void chain_append(struct chain_list *list, struct chain *item)
{
	chain_insert(list, item, NULL);
}

static inline void chain_remove(struct chain_list *list, struct chain *item)
{
	*(item == list->first ? &list->first : &item->previous->next) = item->next;
	*(item->next ? &item->next->previous : &list->last) = item->previous;
	list->count--;
}

/* Returns: the first item, now removed, or NULL. */
static inline struct chain *chain_shift(struct chain_list *list)
{
	struct chain *item = list->first;
	if (item)
		chain_remove(list, item);
	return item;
}

/* Returns: all the items, leaving the list empty. */
static inline struct chain_list chain_take(struct chain_list *list)
{
	const struct chain_list taken = *list;
	*list = (struct chain_list){ 0 };
	return taken;
}
