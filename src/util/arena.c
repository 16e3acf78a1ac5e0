#include "util/arena.h"

#include <stdlib.h>

enum {
	FIRST_BLOCK_BYTES = 256
};

/* Each block is at least half as large again as the last, so the newest is the largest. */
void *ps_arena_take_slow(struct arena *arena, size_t wanted)
{
	const size_t usual = arena->blocks ? arena->blocks->size / 2 * 3 : FIRST_BLOCK_BYTES;
	const size_t size = wanted > usual ? wanted : usual;
	struct arena_block *block = malloc(sizeof(*block) + size);
	if (!block) {
		arena->exhausted = true;
		return NULL;
	}
	*block = (struct arena_block){ .next = arena->blocks, .size = size };
	arena->blocks = block;
	arena->used = wanted;
	return block->bytes;
}

void *ps_arena_zeroed(struct arena *arena, size_t count, size_t size)
{
	void *piece = ps_arena_take(arena, count * size);
	return piece ? memset(piece, 0, count * size) : NULL;
}

char *ps_arena_copy(struct arena *arena, struct penstock_text text)
{
	char *copy = ps_arena_take(arena, text.length + 1);
	if (!copy)
		return NULL;
	if (text.length)
		memcpy(copy, text.bytes, text.length);
	copy[text.length] = '\0';
	return copy;
}

/* An array's capacity is its count rounded up to a power of two, so it need not be stored. */
void *ps_arena_append(struct arena *arena, void *array_pointer, size_t *count, size_t size)
{
	char *items;
	memcpy(&items, array_pointer, sizeof(items));
	if (!(*count & (*count - 1))) {
		char *larger = ps_arena_zeroed(arena, *count ? 2 * *count : 1, size);
		if (!larger)
			return NULL;
		items = *count ? memcpy(larger, items, *count * size) : larger;
		memcpy(array_pointer, &items, sizeof(items));
	}
	return items + (*count)++ * size;
}

static void free_blocks(struct arena_block *block)
{
	while (block) {
		struct arena_block *next = block->next;
		free(block);
		block = next;
	}
}

void ps_arena_clear_slow(struct arena *arena)
{
	free_blocks(arena->blocks->next);
	arena->blocks->next = NULL;
}

void ps_arena_free(struct arena *arena)
{
	free_blocks(arena->blocks);
	*arena = (struct arena){ 0 };
}
