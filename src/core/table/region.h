/* Zeroed memory that grows in place, so that threads can read it without a lock while it does. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "core/table/budget.h"

struct region {
	unsigned char *start;
	size_t bytes; /* usable, in whole pages */
	/* What it may use before it draws on `shared`. */
	size_t own_bytes;
	size_t reserved_bytes;  /* address space only */
	bool allocation_failed; /* the system refused the latest attempt to grow */
	struct budget *shared;
};

size_t ps_region_whole_pages(size_t bytes);

/* Reserve address space for own_bytes and all of `shared`, which may be NULL. Returns: 0 or -ENOMEM. */
int ps_region_open(struct region *region, size_t own_bytes, struct budget *shared);

/* The address space that ps_region_open() reserves for these arguments. */
size_t ps_region_address_space(size_t own_bytes, const struct budget *shared);

/* The size that the region could grow to, given what is left of the shared budget. */
size_t ps_region_max_bytes(const struct region *region);

/* Sets new bounds for future growth. The region keeps the memory that it already has. */
void ps_region_set_bounds(struct region *region, size_t own_bytes, struct budget *shared);

/* Grow to about wanted_bytes, or as far towards it as the budget and the system allow. */
void ps_region_grow(struct region *region, size_t wanted_bytes);

/* Frees all but the first `bytes`, which must be whole pages. The freed addresses stay valid and read as zeros. */
void ps_region_shrink(struct region *region, size_t bytes);

void ps_region_close(struct region *region);
