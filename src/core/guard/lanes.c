#include "core/guard/lanes.h"

#include <stdlib.h>

#define FIRST_BITS 3
#define SPARES_MAX 1024

static size_t bucket_count(const struct lanes *lanes)
{
	return lanes->buckets ? (size_t)1 << lanes->bits : 0;
}

static struct penstock_lane **bucket_of(const struct lanes *lanes, struct key key)
{
	return &lanes->buckets[key.low * lanes->multiplier >> (64 - lanes->bits)];
}

static void push(struct penstock_lane **list, struct penstock_lane *lane)
{
	lane->next = *list;
	*list = lane;
}

/* If memory is short, the chains just grow longer. */
static void grow(struct lanes *lanes)
{
	struct lanes grown = *lanes;
	grown.bits = lanes->buckets ? lanes->bits + 1 : FIRST_BITS;
	grown.buckets = calloc((size_t)1 << grown.bits, sizeof(struct penstock_lane *));
	if (!grown.buckets)
		return;
	for (size_t index = 0; index < bucket_count(lanes); index++)
		for (struct penstock_lane *lane = lanes->buckets[index], *next; lane; lane = next) {
			next = lane->next;
			push(bucket_of(&grown, lane->key), lane);
		}
	free(lanes->buckets);
	*lanes = grown;
}

static struct penstock_lane *new_lane(struct lanes *lanes)
{
	struct penstock_lane *lane = lanes->spares;
	if (!lane)
		return malloc(sizeof *lane);
	lanes->spares = lane->next;
	lanes->spare_count--;
	return lane;
}

struct penstock_lane *ps_lanes_open(struct lanes *lanes, struct key key)
{
	if (lanes->count >= bucket_count(lanes))
		grow(lanes);
	if (!lanes->buckets)
		return NULL;
	struct penstock_lane **bucket = bucket_of(lanes, key), *lane;
	for (lane = *bucket; lane; lane = lane->next)
		if (key_equals(lane->key, key))
			return lane;
	if (!(lane = new_lane(lanes)))
		return NULL;
	*lane = (struct penstock_lane){ .key = key };
	push(bucket, lane);
	lanes->count++;
	return lane;
}

void ps_lanes_close(struct lanes *lanes, struct penstock_lane *lane)
{
	struct penstock_lane **place = bucket_of(lanes, lane->key);
	while (*place != lane)
		place = &(*place)->next;
	*place = lane->next;
	lanes->count--;
	if (lanes->spare_count == SPARES_MAX) {
		free(lane);
		return;
	}
	push(&lanes->spares, lane);
	lanes->spare_count++;
}

static void free_list(struct penstock_lane *lane)
{
	for (struct penstock_lane *next; lane; lane = next) {
		next = lane->next;
		free(lane);
	}
}

void ps_lanes_free(struct lanes *lanes)
{
	for (size_t index = 0; index < bucket_count(lanes); index++)
		free_list(lanes->buckets[index]);
	free_list(lanes->spares);
	free(lanes->buckets);
}

void ps_lane_enqueue(struct penstock_lane *lane, struct penstock_permit *permit)
{
	/* Priority is for the few, so those with it are found from the front, and the rest join at the back. */
	struct penstock_permit *next = NULL;
	if (lane->last && lane->last->reserve > permit->reserve)
		for (next = lane->first; next->reserve <= permit->reserve;)
			next = next->next;
	permit->next = next;
	permit->previous = next ? next->previous : lane->last;
	*(permit->previous ? &permit->previous->next : &lane->first) = permit;
	*(next ? &next->previous : &lane->last) = permit;
	lane->waiting++;
}

void ps_lane_dequeue(struct penstock_lane *lane, struct penstock_permit *permit)
{
	*(permit->previous ? &permit->previous->next : &lane->first) = permit->next;
	*(permit->next ? &permit->next->previous : &lane->last) = permit->previous;
	lane->waiting--;
}
