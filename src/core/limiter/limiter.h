/* The inside of the public limiter: a keyed limiter with its own clock and key hash. */
#pragma once

#include "core/limiter/key_lock.h"
#include "core/table/local_hash.h"
#include "penstock/penstock.h"

struct penstock_limiter {
	struct keyed_limiter *keyed;
	struct clock clock;
	struct local_hash hash;
	struct budget budget; /* the part of its memory that a sliding window's table and large rings compete for */
};
