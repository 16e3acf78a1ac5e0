#include "rules/room/line.h"

#include <stdlib.h>
#include <string.h>

#include "util/arithmetic.h"

enum {
	DOUBT_ENOUGH = 3,
	DOUBT_PER_RETURN = 4, /* new tickets count as long as one in five comes back */
	DOUBT_FADING = 8,     /* by this fraction a second, rounded down: only a return ends the last of it */
	PACE_MEMORY_S = 15,
	BLOCK_LEAST = 4,
	BLOCK_GROWTH = 4, /* BLOCK_VISITORS is reached by whole steps */
	MERGED_MAX = BLOCK_VISITORS * 7 / 8,
};

/* Where an order is or belongs. */
struct spot {
	size_t shelf, index;
	bool taken;
};

void ps_line_free(struct line *line)
{
	for (size_t i = 0; i < line->shelf_count; i++)
		free(line->shelves[i].block);
	free(line->shelves);
}

/* The line must not be empty. */
static struct spot locate(const struct line *line, uint32_t order)
{
	size_t shelf = 0, index = 0;
	for (size_t end = line->shelf_count - 1; shelf < end;) {
		const size_t middle = (shelf + end) / 2;
		if (line->shelves[middle].last_order < order)
			shelf = middle + 1;
		else
			end = middle;
	}
	const uint32_t *orders = line->shelves[shelf].block->orders;
	const size_t count = line->shelves[shelf].count;
	for (size_t end = count; index < end;) {
		const size_t middle = (index + end) / 2;
		if (orders[middle] < order)
			index = middle + 1;
		else
			end = middle;
	}
	return (struct spot){ shelf, index, index < count && orders[index] == order };
}

static uint16_t count_untried(const struct block *block, size_t count)
{
	const uint8_t *marks = marks_of(block);
	uint16_t untried = 0;
	for (size_t i = 0; i < count; i++)
		untried = (uint16_t)(untried + marks[i] / MARK_UNTRIED);
	return untried;
}

/* After its block has changed. */
static void take_stock(struct shelf *shelf, size_t count)
{
	shelf->count = (uint16_t)count;
	shelf->untried = count_untried(shelf->block, count);
	shelf->last_order = count ? shelf->block->orders[count - 1] : 0;
}

static void move_visitors(struct block *to, size_t to_index, const struct block *from, size_t from_index, size_t count)
{
	memmove(to->orders + to_index, from->orders + from_index, count * sizeof(*to->orders));
	memmove(marks_of(to) + to_index, marks_of(from) + from_index, count);
}

static struct block *new_block(uint32_t capacity)
{
	struct block *block = malloc(block_bytes(capacity));
	if (block)
		block->capacity = capacity;
	return block;
}

static bool resize(struct shelf *shelf, uint32_t capacity)
{
	struct block *block = new_block(capacity);
	if (!block)
		return false;
	move_visitors(block, 0, shelf->block, 0, shelf->count);
	free(shelf->block);
	shelf->block = block;
	return true;
}

static bool add_shelf(struct line *line, size_t place)
{
	struct shelf *shelves = realloc(line->shelves, (line->shelf_count + 1) * sizeof(*shelves));
	if (!shelves)
		return false;
	line->shelves = shelves;
	struct block *block = new_block(line->shelf_count ? BLOCK_VISITORS : BLOCK_LEAST);
	if (!block)
		return false;
	memmove(shelves + place + 1, shelves + place, (line->shelf_count++ - place) * sizeof(*shelves));
	shelves[place] = (struct shelf){ .block = block };
	return true;
}

/* A line grows at its end, so a split there leaves the old block full. */
static bool split(struct line *line, struct spot *spot)
{
	if (!add_shelf(line, spot->shelf + 1))
		return false;
	struct shelf *full = &line->shelves[spot->shelf], *next = full + 1;
	const size_t kept = spot->index == BLOCK_VISITORS ? BLOCK_VISITORS : BLOCK_VISITORS / 2;
	move_visitors(next->block, 0, full->block, kept, BLOCK_VISITORS - kept);
	take_stock(full, kept);
	take_stock(next, BLOCK_VISITORS - kept);
	if (spot->index >= kept)
		*spot = (struct spot){ spot->shelf + 1, spot->index - kept, false };
	return true;
}

static bool insert(struct line *line, struct spot spot, uint32_t order, uint8_t mark)
{
	if (!line->shelf_count && !add_shelf(line, 0))
		return false;
	if (line->shelves[spot.shelf].count == BLOCK_VISITORS && !split(line, &spot))
		return false;
	struct shelf *shelf = &line->shelves[spot.shelf];
	if (shelf->count == shelf->block->capacity && !resize(shelf, shelf->count * (uint32_t)BLOCK_GROWTH))
		return false;
	move_visitors(shelf->block, spot.index + 1, shelf->block, spot.index, shelf->count - spot.index);
	shelf->block->orders[spot.index] = order;
	marks_of(shelf->block)[spot.index] = mark;
	take_stock(shelf, shelf->count + 1U);
	line->count++;
	return true;
}

static void note_return(struct line *line, struct shelf *shelf)
{
	shelf->untried--;
	line->doubt = (uint32_t)excess(line->doubt, DOUBT_PER_RETURN);
}

bool ps_line_put(struct line *line, uint32_t order, uint8_t mark)
{
	const struct spot spot = line->count ? locate(line, order) : (struct spot){ 0 };
	if (!spot.taken)
		return insert(line, spot, order, mark);
	struct shelf *shelf = &line->shelves[spot.shelf];
	uint8_t *stored = &marks_of(shelf->block)[spot.index];
	if (mark & MARK_UNTRIED || mark == *stored) /* news of its arrival may come after news of its return */
		return false;
	if (*stored & MARK_UNTRIED)
		note_return(line, shelf);
	*stored = mark;
	return true;
}

void ps_line_remove(struct line *line, uint32_t order)
{
	const struct spot spot = line->count ? locate(line, order) : (struct spot){ 0 };
	line->pace.this_second++;
	if (!spot.taken)
		return;
	struct shelf *shelf = &line->shelves[spot.shelf];
	if (marks_of(shelf->block)[spot.index] & MARK_UNTRIED)
		note_return(line, shelf);
	move_visitors(shelf->block, spot.index, shelf->block, spot.index + 1, shelf->count - spot.index - 1);
	take_stock(shelf, shelf->count - 1U);
	line->count--;
	if (shelf->count)
		return;
	free(shelf->block);
	memmove(shelf, shelf + 1, (--line->shelf_count - spot.shelf) * sizeof(*shelf));
}

static void sweep_shelf(struct line *line, struct shelf *shelf, int64_t now_s)
{
	struct block *block = shelf->block;
	uint8_t *marks = marks_of(block);
	size_t kept = 0;
	for (size_t i = 0; i < shelf->count; i++) {
		block->orders[kept] = block->orders[i];
		marks[kept] = marks[i];
		kept += mark_seconds_left(marks[i], now_s) != 0;
	}
	const struct shelf before = *shelf;
	take_stock(shelf, kept);
	line->count -= before.count - kept;
	line->doubt += (uint32_t)(before.untried - shelf->untried);
}

/* A line's first second is not a whole one. */
static void end_second(struct line_pace *pace)
{
	if (pace->seconds < 2 || pace->this_second <= pace->slowest || ++pace->slowest_age_s > PACE_MEMORY_S) {
		pace->slowest = pace->this_second;
		pace->slowest_age_s = 0;
	}
	pace->seconds = (uint8_t)least(pace->seconds + 1U, 2);
	pace->this_second = 0;
}

void ps_line_sweep(struct line *line, int64_t now_s)
{
	size_t kept = 0;
	end_second(&line->pace);
	line->doubt -= line->doubt / DOUBT_FADING;
	for (size_t i = 0; i < line->shelf_count; i++) {
		struct shelf shelf = line->shelves[i], *previous = kept ? &line->shelves[kept - 1] : NULL;
		sweep_shelf(line, &shelf, now_s);
		if (previous && previous->count + shelf.count <= MERGED_MAX) {
			move_visitors(previous->block, previous->count, shelf.block, 0, shelf.count);
			take_stock(previous, (size_t)previous->count + shelf.count);
			shelf.count = 0;
		}
		if (shelf.count)
			line->shelves[kept++] = shelf;
		else
			free(shelf.block);
	}
	line->shelf_count = kept;
	if (kept == 1 && line->count * BLOCK_GROWTH * BLOCK_GROWTH <= line->shelves->block->capacity)
		resize(line->shelves, line->shelves->block->capacity / BLOCK_GROWTH);
}

struct ahead ps_line_ahead(const struct line *line, uint32_t order)
{
	if (!line->count)
		return (struct ahead){ 0 };
	const struct spot spot = locate(line, order);
	size_t all = spot.index, untried = count_untried(line->shelves[spot.shelf].block, spot.index);
	for (size_t i = 0; i < spot.shelf; i++) {
		all += line->shelves[i].count;
		untried += line->shelves[i].untried;
	}
	return (struct ahead){ all - untried, line->doubt < DOUBT_ENOUGH ? all : all - untried,
		               line->pace.seconds < 2 ? UINT32_MAX : line->pace.slowest };
}
