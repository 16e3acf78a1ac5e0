#pragma once

#include "core/hold.h"
#include "core/local_hash.h"
#include "penstock/penstock.h"

struct penstock_limiter {
	struct ledger *ledger;
	struct clock clock;
	struct local_hash hash;
};
