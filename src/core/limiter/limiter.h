#pragma once

#include "core/limiter/key_lock.h"
#include "core/table/local_hash.h"
#include "penstock/penstock.h"

struct penstock_limiter {
	struct keyed_limiter *keyed_limiter;
	struct clock clock;
	struct local_hash hash;
};
