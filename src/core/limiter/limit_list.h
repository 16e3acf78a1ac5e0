/* The limits that a keyed limiter's keys can have, and how a key's slot records which one it has. */
#pragma once

#include <assert.h>

#include "core/algorithm/limit.h"

/* A limiter's limits, and the slot layout that fits them all. */
struct limit_list {
	struct limit *limits;
	size_t count;
	size_t state_bytes;
	bool indexed;   /* a struct limit_assignment follows each state */
	bool is_inline; /* the list is empty, and each key stores its own limit: see inline_limit.h */
};

/* Which of the limiter's limits a key has. */
struct limit_assignment {
	uint32_t limit_index;
	uint32_t rate_changes; /* the limiter's rate_changes when the key got its rate */
};

static inline struct limit_assignment *limit_list_assignment(const struct limit_list *list, const void *state)
{
	return (struct limit_assignment *)((const char *)state + list->state_bytes);
}

static inline uint32_t limit_list_index_of(const struct limit_list *list, const void *state)
{
	return list->indexed ? limit_list_assignment(list, state)->limit_index : 0;
}

static inline const struct limit *limit_list_limit_of(const struct limit_list *list, const void *state)
{
	return &list->limits[limit_list_index_of(list, state)];
}

static inline void limit_list_assign(const struct limit_list *list, void *state, const struct limit *limit,
                                     uint32_t rate_changes)
{
	assert(!list->indexed || (size_t)(limit - list->limits) < list->count);
	if (list->indexed)
		*limit_list_assignment(list, state) =
		        (struct limit_assignment){ (uint32_t)(limit - list->limits), rate_changes };
}
