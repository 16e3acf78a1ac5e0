/* The visitors who wait for one key, sorted by `order` and kept in blocks, at five bytes each. Only those who keep
 * polling are in it: a visitor who misses its time drops out, and takes its old place again if it returns. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each visitor has a one-byte stamp: the second, modulo 128, at which it drops out, and a flag that stays set until it
 * has come back with its ticket once. */
#define STAMP_SECONDS 0x7f
#define STAMP_UNCONFIRMED 0x80
#define STAMP_REACH_S 63 /* how far a stamp can lie ahead or behind without being ambiguous */

#define BLOCK_VISITORS 1024

/* A block has room for BLOCK_VISITORS, unless it is the line's only one: a short line should cost little. */
struct line_block {
	uint32_t capacity;
	uint32_t orders[]; /* ascending, and followed by `capacity` stamps */
};

static inline size_t block_bytes(size_t capacity)
{
	return sizeof(struct line_block) + capacity * (sizeof(uint32_t) + sizeof(uint8_t));
}

static inline uint8_t *stamps_of(const struct line_block *block)
{
	return (uint8_t *)(block->orders + block->capacity);
}

/* A summary of a block, so that counting the visitors ahead touches little memory. No block is empty. */
struct block_index {
	struct line_block *block;
	uint32_t last_order;
	uint16_t count, unconfirmed;
};

/* How many are let in from the line in a second. */
struct line_rate {
	uint32_t this_second;
	uint32_t slowest; /* of the last few seconds, once `seconds` is 2 */
	uint8_t seconds, slowest_age_s;
};

/* Zeroed, it is empty. */
struct room_line {
	uint32_t id;
	uint32_t no_shows; /* rises when new tickets never come back, and falls when they do */
	struct line_rate rate;
	size_t count;
	struct block_index *entries;
	size_t entry_count;
};

static inline uint8_t stamp_of(int64_t drops_out_s, bool unconfirmed)
{
	return (uint8_t)((drops_out_s & STAMP_SECONDS) | (unconfirmed ? STAMP_UNCONFIRMED : 0));
}

/* Returns: 0 if the stamp's time has passed. */
static inline unsigned stamp_seconds_left(uint8_t stamp, int64_t now_s)
{
	const unsigned left = (unsigned)((stamp - now_s) & STAMP_SECONDS);
	return left <= STAMP_REACH_S ? left : 0;
}

void ps_line_free(struct room_line *line);

/* Add a visitor or renew it. Returns: whether anything changed, which it does not if memory is short. */
bool ps_line_put(struct room_line *line, uint32_t order, uint8_t stamp);
/* Remove a visitor who was let in, and count it towards the line's rate. */
void ps_line_remove(struct room_line *line, uint32_t order);

/* Drop the visitors whose time has passed. Call it each second. */
void ps_line_sweep(struct room_line *line, int64_t now_s);

struct line_position {
	size_t confirmed; /* visitors ahead who have come back at least once */
	/* All visitors ahead. While most new tickets never come back, it counts only the confirmed ones: clients that
	 * keep no cookies would otherwise hold up the line for ever. */
	size_t count;
	uint32_t slowest_second; /* the fewest let in during a recent second; UINT32_MAX while that is unknown */
};

struct line_position ps_line_ahead(const struct room_line *line, uint32_t order);
