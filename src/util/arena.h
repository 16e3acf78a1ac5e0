/* Memory that is handed out piece by piece and freed all at once. A zeroed arena is empty. */
#pragma once

#include "util/text.h"

struct arena {
	struct arena_block *blocks; /* the one in use comes first */
	size_t used;
	bool exhausted; /* an allocation has failed */
};

/* These return NULL when memory runs out. The memory is aligned for pointers and 64-bit integers. */
void *ps_arena_take_slow(struct arena *arena, size_t wanted);
void *ps_arena_zeroed(struct arena *arena, size_t count, size_t size);
char *ps_arena_copy(struct arena *arena, struct penstock_text text); /* adds a NUL */

/* Add a zeroed item to an array that only this macro has grown. Gives a pointer to the item, or NULL. */
#define ARENA_APPEND(arena, array, count) ps_arena_append(arena, &(array), &(count), sizeof(__typeof__(*(array))))
void *ps_arena_append(struct arena *arena, void *array_pointer, size_t *count, size_t size);

void ps_arena_free(struct arena *arena);
void ps_arena_clear_slow(struct arena *arena);

struct arena_block {
	struct arena_block *next;
	size_t size;
	char bytes[];
};

static inline void *ps_arena_take(struct arena *arena, size_t size)
{
	size = (size + 7) & ~(size_t)7;
	if (!arena->blocks || size > arena->blocks->size - arena->used)
		return ps_arena_take_slow(arena, size);
	arena->used += size;
	return arena->blocks->bytes + arena->used - size;
}

/* Start again, keeping the largest block, so that the same work soon needs no allocation. */
static inline void arena_clear(struct arena *arena)
{
	arena->used = 0;
	arena->exhausted = false;
	if (arena->blocks && arena->blocks->next)
		ps_arena_clear_slow(arena);
}
