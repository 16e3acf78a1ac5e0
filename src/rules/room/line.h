/* The visitors who wait for one key, in order, at five bytes each. Only those who keep coming back are in it: a visitor
 * who misses its time drops out, and takes its old place again if it returns. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A mark is the second, modulo 128, at which a visitor drops out, and whether it has yet to come back even once. */
#define MARK_SECONDS 0x7f
#define MARK_UNTRIED 0x80
#define MARK_REACH_S 63 /* how far a mark can lie ahead, or behind and still be told from one that does */

#define BLOCK_VISITORS 1024

/* Only a line's sole block is smaller than BLOCK_VISITORS, so that a line of one costs little. */
struct block {
	uint32_t capacity;
	uint32_t orders[]; /* rising; then as many marks */
};

static inline size_t block_bytes(size_t capacity)
{
	return sizeof(struct block) + capacity * (sizeof(uint32_t) + sizeof(uint8_t));
}

static inline uint8_t *marks_of(const struct block *block)
{
	return (uint8_t *)(block->orders + block->capacity);
}

/* What counting needs of a block, so that it touches little memory. No block is empty. */
struct shelf {
	struct block *block;
	uint32_t last_order;
	uint16_t count, untried;
};

/* How many are let in from the line in a second. */
struct line_pace {
	uint32_t this_second;
	uint32_t slowest; /* of the last few seconds, once `seconds` is 2 */
	uint8_t seconds, slowest_age_s;
};

/* Zeroed, it is empty. */
struct line {
	uint32_t id;
	uint32_t doubt; /* rises when new tickets never come back, and falls when they do */
	struct line_pace pace;
	size_t count;
	struct shelf *shelves;
	size_t shelf_count;
};

static inline uint8_t mark_of(int64_t drops_out_s, bool untried)
{
	return (uint8_t)((drops_out_s & MARK_SECONDS) | (untried ? MARK_UNTRIED : 0));
}

/* Returns: 0 if the mark has passed. */
static inline unsigned mark_seconds_left(uint8_t mark, int64_t now_s)
{
	const unsigned left = (unsigned)((mark - now_s) & MARK_SECONDS);
	return left <= MARK_REACH_S ? left : 0;
}

void ps_line_free(struct line *line);

/* Add a visitor or renew it. Returns: whether anything changed, which it does not if memory is short. */
bool ps_line_put(struct line *line, uint32_t order, uint8_t mark);
/* For one who was let in. */
void ps_line_remove(struct line *line, uint32_t order);

/* Drop those whose marks have passed. Call it each second. */
void ps_line_sweep(struct line *line, int64_t now_s);

struct ahead {
	size_t tried; /* who have come back at least once */
	/* With the new tickets, unless those mostly turn out to be thrown away: clients that keep no cookies would
	 * otherwise hold the line for ever. */
	size_t count;
	uint32_t slowest_second; /* the fewest let in during a recent second; UINT32_MAX while that is unknown */
};

struct ahead ps_line_ahead(const struct line *line, uint32_t order);
