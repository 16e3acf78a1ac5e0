/* Exact integer arithmetic for rates, whose products need up to 116 bits. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/macros.h"

#define WHOLE_SHARE 1000000 /* shares, such as a priority's reserve, are counted in millionths */

__extension__ typedef unsigned __int128 uint128;

/* The quotient must fit in 64 bits. Ordinary limits take the one-instruction branch. */
static inline uint64_t divide_down(uint128 dividend, uint64_t divisor)
{
	return dividend >> 64 ? (uint64_t)(dividend / divisor) : (uint64_t)dividend / divisor;
}

static inline uint64_t divide_up(uint128 dividend, uint64_t divisor)
{
	if (dividend >> 64)
		return (uint64_t)((dividend - 1) / divisor) + 1;
	return dividend ? ((uint64_t)dividend - 1) / divisor + 1 : 0;
}

static inline uint64_t capped_product(uint64_t first, uint64_t second)
{
	const uint128 product = (uint128)first * second;
	return product >> 64 ? UINT64_MAX : (uint64_t)product;
}

static inline uint64_t remainder_of(uint128 dividend, uint64_t divisor)
{
	return dividend >> 64 ? (uint64_t)(dividend % divisor) : (uint64_t)dividend % divisor;
}

/* value * numerator / denominator, rounded down. */
static inline uint64_t scale_down(uint64_t value, uint64_t numerator, uint64_t denominator)
{
	return divide_down((uint128)value * numerator, denominator);
}

/* By how much `value` is above `bound`, or 0. */
static inline uint64_t excess(uint64_t value, uint64_t bound)
{
	const uint64_t higher = value > bound ? value : bound; /* in this form it compiles to no branch */
	return higher - bound;
}

static inline uint128 wide_excess(uint128 value, uint128 bound)
{
	return value > bound ? value - bound : 0;
}

static inline uint64_t least(uint64_t first, uint64_t second)
{
	return first < second ? first : second;
}

static inline uint64_t greatest(uint64_t first, uint64_t second)
{
	return first > second ? first : second;
}

static inline uint128 wide_least(uint128 first, uint128 second)
{
	return first < second ? first : second;
}

static inline uint128 wide_greatest(uint128 first, uint128 second)
{
	return first > second ? first : second;
}

static inline int64_t earlier(int64_t first_ns, int64_t second_ns)
{
	return first_ns < second_ns ? first_ns : second_ns;
}

static inline int64_t later(int64_t first_ns, int64_t second_ns)
{
	return first_ns > second_ns ? first_ns : second_ns;
}
