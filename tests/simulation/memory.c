#include "simulation/memory.h"

#include <errno.h>
#include <sys/mman.h>

#include "util/arena.h"

bool (*memory_fails)(void);

static bool fails(void)
{
	if (!memory_fails || !memory_fails())
		return false;
	errno = ENOMEM;
	return true;
}

#define MAY_FAIL(type, name, failure, parameters, arguments)                                                           \
	type __real_##name parameters;                                                                                 \
	type __wrap_##name parameters                                                                                  \
	{                                                                                                              \
		return fails() ? (failure) : __real_##name arguments;                                                  \
	}

MAY_FAIL(void *, malloc, NULL, (size_t size), (size))
MAY_FAIL(void *, realloc, NULL, (void *old, size_t size), (old, size))
MAY_FAIL(void *, reallocarray, NULL, (void *old, size_t count, size_t size), (old, count, size))
MAY_FAIL(void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
MAY_FAIL(int, mprotect, -1, (void *start, size_t size, int access), (start, size, access))
MAY_FAIL(void *, mmap, MAP_FAILED, (void *start, size_t size, int access, int flags, int file, off_t offset),
         (start, size, access, flags, file, offset))

void *__wrap_calloc(size_t count, size_t size)
{
	return fails() ? NULL : __real_calloc(count, size);
}

static void *fill_block(struct arena *arena, void *piece)
{
	if (arena->blocks)
		arena->used = arena->blocks->size = 0;
	return piece;
}

#define IN_OWN_BLOCK(name, parameters, arguments)                                                                      \
	void *__real_##name parameters;                                                                                \
	void *__wrap_##name parameters                                                                                 \
	{                                                                                                              \
		return fill_block(arena, __real_##name arguments);                                                     \
	}

IN_OWN_BLOCK(ps_arena_take_slow, (struct arena * arena, size_t size), (arena, size))
IN_OWN_BLOCK(ps_arena_zeroed, (struct arena * arena, size_t count, size_t size), (arena, count, size))
IN_OWN_BLOCK(ps_arena_copy, (struct arena * arena, struct penstock_text text), (arena, text))
IN_OWN_BLOCK(ps_arena_append, (struct arena * arena, void *array, size_t *count, size_t size),
             (arena, array, count, size))
