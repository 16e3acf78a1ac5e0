#include "rules/room/line.h"

#include <stdlib.h>
#include <string.h>

#include "util/arithmetic.h"

enum {
	NO_SHOWS_MAX = 3,
	NO_SHOWS_PER_RETURN = 4, /* so new tickets count as long as one in five comes back */
	NO_SHOWS_DECAY = 8,      /* by one part in this many a second, rounded down, so only a return clears the rest */
	RATE_MEMORY_S = 15,
	BLOCK_LEAST = 4,
	BLOCK_GROWTH = 4, /* BLOCK_VISITORS is reached by whole steps */
	MERGED_MAX = BLOCK_VISITORS * 7 / 8,
};

/* Where an order is in the line, or would be inserted. */
struct line_location {
	size_t entry, index;
	bool taken;
};

void ps_line_free(struct room_line *line)
{
	for (size_t i = 0; i < line->entry_count; i++)
		free(line->entries[i].block);
	free(line->entries);
}

/* The line must not be empty. */
static struct line_location locate(const struct room_line *line, uint32_t order)
{
	size_t entry = 0, index = 0;
	for (size_t end = line->entry_count - 1; entry < end;) {
		const size_t middle = (entry + end) / 2;
		if (line->entries[middle].last_order < order)
			entry = middle + 1;
		else
			end = middle;
	}
	const uint32_t *orders = line->entries[entry].block->orders;
	const size_t count = line->entries[entry].count;
	for (size_t end = count; index < end;) {
		const size_t middle = (index + end) / 2;
		if (orders[middle] < order)
			index = middle + 1;
		else
			end = middle;
	}
	return (struct line_location){ entry, index, index < count && orders[index] == order };
}

static uint16_t count_unconfirmed(const struct line_block *block, size_t count)
{
	const uint8_t *stamps = stamps_of(block);
	uint16_t unconfirmed = 0;
	for (size_t i = 0; i < count; i++)
		unconfirmed = (uint16_t)(unconfirmed + stamps[i] / STAMP_UNCONFIRMED);
	return unconfirmed;
}

/* Update a block's index entry after the block has changed. */
static void reindex(struct block_index *entry, size_t count)
{
	entry->count = (uint16_t)count;
	entry->unconfirmed = count_unconfirmed(entry->block, count);
	entry->last_order = count ? entry->block->orders[count - 1] : 0;
}

static void move_visitors(struct line_block *to, size_t to_index, const struct line_block *from, size_t from_index,
                          size_t count)
{
	memmove(to->orders + to_index, from->orders + from_index, count * sizeof(*to->orders));
	memmove(stamps_of(to) + to_index, stamps_of(from) + from_index, count);
}

static struct line_block *new_block(uint32_t capacity)
{
	struct line_block *block = malloc(block_bytes(capacity));
	if (block)
		block->capacity = capacity;
	return block;
}

static bool resize(struct block_index *entry, uint32_t capacity)
{
	struct line_block *block = new_block(capacity);
	if (!block)
		return false;
	move_visitors(block, 0, entry->block, 0, entry->count);
	free(entry->block);
	entry->block = block;
	return true;
}

static bool add_block(struct room_line *line, size_t place)
{
	struct block_index *entries = realloc(line->entries, (line->entry_count + 1) * sizeof(*entries));
	if (!entries)
		return false;
	line->entries = entries;
	struct line_block *block = new_block(line->entry_count ? BLOCK_VISITORS : BLOCK_LEAST);
	if (!block)
		return false;
	memmove(entries + place + 1, entries + place, (line->entry_count++ - place) * sizeof(*entries));
	entries[place] = (struct block_index){ .block = block };
	return true;
}

/* A line grows at its end, so a split there leaves the old block full. */
static bool split(struct room_line *line, struct line_location *location)
{
	if (!add_block(line, location->entry + 1))
		return false;
	struct block_index *full = &line->entries[location->entry], *next = full + 1;
	const size_t kept = location->index == BLOCK_VISITORS ? BLOCK_VISITORS : BLOCK_VISITORS / 2;
	move_visitors(next->block, 0, full->block, kept, BLOCK_VISITORS - kept);
	reindex(full, kept);
	reindex(next, BLOCK_VISITORS - kept);
	if (location->index >= kept)
		*location = (struct line_location){ location->entry + 1, location->index - kept, false };
	return true;
}

static bool insert(struct room_line *line, struct line_location location, uint32_t order, uint8_t stamp)
{
	if (!line->entry_count && !add_block(line, 0))
		return false;
	if (line->entries[location.entry].count == BLOCK_VISITORS && !split(line, &location))
		return false;
	struct block_index *entry = &line->entries[location.entry];
	if (entry->count == entry->block->capacity && !resize(entry, entry->count * (uint32_t)BLOCK_GROWTH))
		return false;
	move_visitors(entry->block, location.index + 1, entry->block, location.index, entry->count - location.index);
	entry->block->orders[location.index] = order;
	stamps_of(entry->block)[location.index] = stamp;
	reindex(entry, entry->count + 1U);
	line->count++;
	return true;
}

static void confirm(struct room_line *line, struct block_index *entry)
{
	entry->unconfirmed--;
	line->no_shows = (uint32_t)excess(line->no_shows, NO_SHOWS_PER_RETURN);
}

bool ps_line_put(struct room_line *line, uint32_t order, uint8_t stamp)
{
	const struct line_location location = line->count ? locate(line, order) : (struct line_location){ 0 };
	if (!location.taken)
		return insert(line, location, order, stamp);
	struct block_index *entry = &line->entries[location.entry];
	uint8_t *stored = &stamps_of(entry->block)[location.index];
	if (stamp & STAMP_UNCONFIRMED || stamp == *stored) /* updates from other nodes may come out of order */
		return false;
	if (*stored & STAMP_UNCONFIRMED)
		confirm(line, entry);
	*stored = stamp;
	return true;
}

void ps_line_remove(struct room_line *line, uint32_t order)
{
	const struct line_location location = line->count ? locate(line, order) : (struct line_location){ 0 };
	line->rate.this_second++;
	if (!location.taken)
		return;
	struct block_index *entry = &line->entries[location.entry];
	if (stamps_of(entry->block)[location.index] & STAMP_UNCONFIRMED)
		confirm(line, entry);
	move_visitors(entry->block, location.index, entry->block, location.index + 1,
	              entry->count - location.index - 1);
	reindex(entry, entry->count - 1U);
	line->count--;
	if (entry->count)
		return;
	free(entry->block);
	memmove(entry, entry + 1, (--line->entry_count - location.entry) * sizeof(*entry));
}

static void sweep_block(struct room_line *line, struct block_index *entry, int64_t now_s)
{
	struct line_block *block = entry->block;
	uint8_t *stamps = stamps_of(block);
	size_t kept = 0;
	for (size_t i = 0; i < entry->count; i++) {
		block->orders[kept] = block->orders[i];
		stamps[kept] = stamps[i];
		kept += stamp_seconds_left(stamps[i], now_s) != 0;
	}
	const struct block_index before = *entry;
	reindex(entry, kept);
	line->count -= before.count - kept;
	line->no_shows += (uint32_t)(before.unconfirmed - entry->unconfirmed);
}

/* Track the slowest recent second. A line's first second is incomplete, so it is not used. */
static void end_second(struct line_rate *rate)
{
	if (rate->seconds < 2 || rate->this_second <= rate->slowest || ++rate->slowest_age_s > RATE_MEMORY_S) {
		rate->slowest = rate->this_second;
		rate->slowest_age_s = 0;
	}
	rate->seconds = (uint8_t)least(rate->seconds + 1U, 2);
	rate->this_second = 0;
}

void ps_line_sweep(struct room_line *line, int64_t now_s)
{
	size_t kept = 0;
	end_second(&line->rate);
	line->no_shows -= line->no_shows / NO_SHOWS_DECAY;
	for (size_t i = 0; i < line->entry_count; i++) {
		struct block_index entry = line->entries[i], *previous = kept ? &line->entries[kept - 1] : NULL;
		sweep_block(line, &entry, now_s);
		if (previous && previous->count + entry.count <= MERGED_MAX) {
			move_visitors(previous->block, previous->count, entry.block, 0, entry.count);
			reindex(previous, (size_t)previous->count + entry.count);
			entry.count = 0;
		}
		if (entry.count)
			line->entries[kept++] = entry;
		else
			free(entry.block);
	}
	line->entry_count = kept;
	if (kept == 1 && line->count * BLOCK_GROWTH * BLOCK_GROWTH <= line->entries->block->capacity)
		resize(line->entries, line->entries->block->capacity / BLOCK_GROWTH);
}

struct line_position ps_line_ahead(const struct room_line *line, uint32_t order)
{
	if (!line->count)
		return (struct line_position){ 0 };
	const struct line_location location = locate(line, order);
	size_t all = location.index,
	       unconfirmed = count_unconfirmed(line->entries[location.entry].block, location.index);
	for (size_t i = 0; i < location.entry; i++) {
		all += line->entries[i].count;
		unconfirmed += line->entries[i].unconfirmed;
	}
	return (struct line_position){ all - unconfirmed, line->no_shows < NO_SHOWS_MAX ? all : all - unconfirmed,
		                       line->rate.seconds < 2 ? UINT32_MAX : line->rate.slowest };
}
