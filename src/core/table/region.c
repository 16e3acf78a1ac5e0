#include "core/table/region.h"

#include <assert.h>
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/arithmetic.h"

#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define RESERVED_BYTES_MAX ((size_t)1 << 40)

static size_t round_down(size_t bytes, size_t step)
{
	return bytes - bytes % step;
}

static size_t page_bytes(void)
{
	return (size_t)sysconf(_SC_PAGESIZE);
}

size_t ps_region_whole_pages(size_t bytes)
{
	return round_down(bytes + page_bytes() - 1, page_bytes());
}

static size_t usable(size_t bytes)
{
	return round_down(least(bytes, RESERVED_BYTES_MAX), page_bytes());
}

size_t ps_region_address_space(size_t own_bytes, const struct budget *shared)
{
	return usable(own_bytes) + usable(shared ? shared->total_bytes : 0);
}

int ps_region_open(struct region *region, size_t own_bytes, struct budget *shared)
{
	own_bytes = usable(own_bytes);
	const size_t reserved_bytes = ps_region_address_space(own_bytes, shared);
	/* Huge pages need an aligned start, so a large region asks for more and trims both ends. */
	const size_t spare = reserved_bytes > HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
	unsigned char *mapped = mmap(NULL, reserved_bytes + spare, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (mapped == MAP_FAILED)
		return -ENOMEM;
	const size_t lead = spare ? -(uintptr_t)mapped % spare : 0;
	if (lead)
		munmap(mapped, lead);
	if (spare) {
		munmap(mapped + lead + reserved_bytes, spare - lead);
		/* Takes effect only for whole 2 MiB that are usable when first touched, so small tables stay small. */
		madvise(mapped + lead, reserved_bytes, MADV_HUGEPAGE);
	}
	*region = (struct region){
		.start = mapped + lead, .own_bytes = own_bytes, .reserved_bytes = reserved_bytes, .shared = shared
	};
	return 0;
}

/* Returns: the bytes granted, which are fewer than wanted once the budget runs out. */
static size_t budget_take(struct budget *budget, size_t wanted)
{
	size_t taken = atomic_load(&budget->taken_bytes);
	for (;;) {
		const size_t granted = least(wanted, excess(budget->total_bytes, taken));
		if (!granted || atomic_compare_exchange_weak(&budget->taken_bytes, &taken, taken + granted))
			return granted;
	}
}

static void return_shared(struct region *region, size_t bytes)
{
	if (!bytes)
		return;
	assert(region->shared && bytes <= region->shared->taken_bytes);
	region->shared->taken_bytes -= bytes;
}

size_t ps_region_max_bytes(const struct region *region)
{
	const struct budget *shared = region->shared;
	const size_t unclaimed = shared ? excess(shared->total_bytes, shared->taken_bytes) : 0;
	return least(greatest(region->bytes, region->own_bytes) + unclaimed, region->reserved_bytes);
}

void ps_region_set_bounds(struct region *region, size_t own_bytes, struct budget *shared)
{
	return_shared(region, excess(region->bytes, region->own_bytes));
	region->own_bytes = greatest(usable(own_bytes), shared ? 0 : region->bytes);
	region->shared = shared;
	if (shared)
		shared->taken_bytes += excess(region->bytes, region->own_bytes);
}

void ps_region_grow(struct region *region, size_t wanted_bytes)
{
	const size_t step = wanted_bytes > HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : page_bytes();
	const size_t nearest = round_down(wanted_bytes + step / 2, step);
	size_t bytes = least(greatest(nearest, round_down(region->bytes + step, step)), region->reserved_bytes);

	const size_t covered = greatest(region->bytes, region->own_bytes);
	const size_t granted = bytes > covered && region->shared ? budget_take(region->shared, bytes - covered) : 0;
	bytes = round_down(least(bytes, covered + granted), page_bytes());
	region->allocation_failed = bytes > region->bytes && mprotect(region->start + region->bytes,
	                                                              bytes - region->bytes, PROT_READ | PROT_WRITE);
	if (bytes > region->bytes && !region->allocation_failed)
		region->bytes = bytes;
	return_shared(region, granted - excess(region->bytes, covered));
}

void ps_region_shrink(struct region *region, size_t bytes)
{
	assert(bytes <= region->bytes && bytes % page_bytes() == 0);
	madvise(region->start + bytes, region->bytes - bytes, MADV_DONTNEED);
	return_shared(region, excess(region->bytes, greatest(bytes, region->own_bytes)));
	region->bytes = bytes;
}

void ps_region_close(struct region *region)
{
	return_shared(region, excess(region->bytes, region->own_bytes));
	munmap(region->start, region->reserved_bytes);
}
