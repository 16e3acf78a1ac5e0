/* The limits that a keyed limiter's keys can have, and how a key's slot records which one it has. */
#pragma once

#include <assert.h>

#include "core/limiter/keyed_limiter.h"

/* A limiter's limits, and the slot layout that fits them all. */
struct limit_list {
	struct limit *limits; /* followed in memory by the limits that they were prepared from */
	size_t count;
	size_t state_bytes;
	bool indexed;   /* a struct limit_assignment follows each state */
	bool is_inline; /* the list is empty, and each key stores its own limit: see inline_limit.h */
	bool has_own_limits;
	/* A bucket drains by its count, so with own limits that follows the assignment. It is 0 if the key has none.
	 * The other algorithms' states mean the same under any count. */
	bool stores_counts;
};

#define LIMIT_LIST_ITEM_BYTES (sizeof(struct limit) + sizeof(struct penstock_limit))

static inline struct penstock_limit *limit_list_sources(const struct limit_list *list)
{
	return (struct penstock_limit *)(void *)(list->limits + list->count);
}

/* Returns: a limit of the list with another count and calendar, prepared in own->prepared. If that is not valid, as it
 * may not be after a change of the list, it returns the list's limit. */
const struct limit *ps_limit_list_vary(const struct limit_list *list, uint32_t index, struct own_limit *own);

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

static inline uint64_t *limit_list_count_place(const struct limit_list *list, const void *state)
{
	return (uint64_t *)(void *)(limit_list_assignment(list, state) + 1);
}

static inline uint64_t limit_list_own_count(const struct limit_list *list, const void *state)
{
	return UNLIKELY(list->stores_counts) ? *limit_list_count_place(list, state) : 0;
}

/* The limit at `index` with a key's own count, which may be 0. It may be prepared in `room`. */
static inline const struct limit *limit_list_at(const struct limit_list *list, uint32_t index, uint64_t own_count,
                                                struct own_limit *room)
{
	if (LIKELY(!own_count))
		return &list->limits[index];
	room->count = own_count;
	room->calendar = NULL;
	return ps_limit_list_vary(list, index, room);
}

static inline const struct limit *limit_list_limit_of(const struct limit_list *list, const void *state,
                                                      struct own_limit *room)
{
	return limit_list_at(list, limit_list_index_of(list, state), limit_list_own_count(list, state), room);
}

/* The count that a key stores while it is under `limit`, which is the one at `index` or is varied from it. */
static inline uint64_t limit_list_count_for(const struct limit_list *list, uint32_t index, const struct limit *limit)
{
	return UNLIKELY(list->stores_counts) && limit != &list->limits[index] ? limit->count : 0;
}

static inline bool limit_list_is_assigned(const struct limit_list *list, const void *state, uint32_t index,
                                          const struct limit *limit)
{
	return !list->indexed || (limit_list_index_of(list, state) == index &&
	                          limit_list_own_count(list, state) == limit_list_count_for(list, index, limit));
}

static inline void limit_list_assign(const struct limit_list *list, void *state, uint32_t index,
                                     const struct limit *limit, uint32_t rate_changes)
{
	assert(!list->indexed || index < list->count);
	if (list->indexed)
		*limit_list_assignment(list, state) = (struct limit_assignment){ index, rate_changes };
	if (list->stores_counts)
		*limit_list_count_place(list, state) = limit_list_count_for(list, index, limit);
}
