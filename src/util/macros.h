/* Small macros that any file may need. */
#pragma once

#include <stddef.h>

#define LENGTH_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The structure in which `pointer` points to `member`. */
#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* A FLATTEN function has everything that it calls inlined into it. Mark the steps that few requests take NOINLINE, so
 * that they stay out of it. */
#define FLATTEN __attribute__((flatten, noinline))
#define NOINLINE __attribute__((noinline))
