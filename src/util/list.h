/* A circular, doubly linked list whose links lie inside the items, so adding an item cannot fail. The list itself is a
 * link: it needs list_init(), and cannot be moved by assignment. A link that is in no list is zeroed. */
#pragma once

#include <assert.h>
#include <stdbool.h>

#include "util/macros.h"

struct link {
	struct link *previous, *next;
};

/* Declares `item`, a pointer to `type`, for each item in turn. The body may remove or free that item, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type and a declared name cannot stand in parentheses. */
#define LIST_FOR_EACH(type, item, list, member)                                                                        \
	for (type * item, *next_##item = LIST_AFTER(type, list, list, member);                                         \
	     (item = next_##item) && (next_##item = LIST_AFTER(type, &item->member, list, member), true);)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Each of these is an item, or NULL if there is none. LIST_POP removes the first item. */
#define LIST_AFTER(type, link, list, member) ((type *)list_item((link)->next, list, offsetof(type, member)))
#define LIST_BEFORE(type, link, list, member) ((type *)list_item((link)->previous, list, offsetof(type, member)))
#define LIST_FIRST(type, list, member) LIST_AFTER(type, list, list, member)
#define LIST_LAST(type, list, member) LIST_BEFORE(type, list, list, member)
#define LIST_POP(type, list, member) ((type *)list_pop(list, offsetof(type, member)))

static inline void list_init(struct link *list)
{
	list->previous = list->next = list;
}

static inline bool list_is_empty(const struct link *list)
{
	return list->next == list;
}

static inline bool link_is_listed(const struct link *link)
{
	return link->next;
}

/* With an item's link in place of `list`, this inserts before that item. */
static inline void list_append(struct link *list, struct link *link)
{
	assert(list->previous->next == list);
	*link = (struct link){ .previous = list->previous, .next = list };
	list->previous->next = link;
	list->previous = link;
}

/* Does nothing to a link that is in no list. */
static inline void link_remove(struct link *link)
{
	if (!link->next)
		return;
	assert(link->previous->next == link && link->next->previous == link);
	link->previous->next = link->next;
	link->next->previous = link->previous;
	*link = (struct link){ 0 };
}

/* Moves all the items of `source` to the end of `list`. */
static inline void list_splice(struct link *list, struct link *source)
{
	if (list_is_empty(source))
		return;
	source->next->previous = list->previous;
	list->previous->next = source->next;
	source->previous->next = list;
	list->previous = source->previous;
	list_init(source);
}

static inline void *list_item(struct link *link, const struct link *list, size_t offset)
{
	return link == list ? NULL : (char *)link - offset;
}

static inline void *list_pop(struct link *list, size_t offset)
{
	struct link *first = list->next;
	if (first == list)
		return NULL;
	list->next = first->next;
	first->next->previous = list;
	*first = (struct link){ 0 };
	return (char *)first - offset;
}
