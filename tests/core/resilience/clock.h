/* The fake clock, for gates, breakers, retries and shedders. */
#ifndef PENSTOCK_TEST_GUARD_CLOCK_H
#define PENSTOCK_TEST_GUARD_CLOCK_H

#include <errno.h>

#include "core/fixture.h"

static const struct penstock_clock fake_clock = { fake_monotonic, fake_unix, fake_sleep, NULL };

#endif
