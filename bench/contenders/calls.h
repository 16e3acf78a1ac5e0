#ifndef BENCH_CALLS_H
#define BENCH_CALLS_H

#include "contenders/harness.h"

extern const struct call limiter_calls[], guard_calls[], override_calls[];

#endif
