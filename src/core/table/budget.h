/* A memory budget that several key tables share. */
#pragma once

#include <assert.h>
#include <stdatomic.h>
#include <stddef.h>

struct budget {
	atomic_size_t total_bytes; /* it may be lowered, even below what is taken */
	atomic_size_t taken_bytes;
};

/* Returns: the bytes granted, which are fewer than wanted once the budget runs out. */
static inline size_t budget_take(struct budget *budget, size_t wanted)
{
	size_t taken = atomic_load(&budget->taken_bytes);
	for (;;) {
		const size_t total = budget->total_bytes, left = total > taken ? total - taken : 0;
		const size_t granted = wanted < left ? wanted : left;
		if (!granted || atomic_compare_exchange_weak(&budget->taken_bytes, &taken, taken + granted))
			return granted;
	}
}

static inline void budget_return(struct budget *budget, size_t bytes)
{
	assert(budget && bytes <= budget->taken_bytes);
	atomic_fetch_sub(&budget->taken_bytes, bytes);
}
