/* The linker sends the libraries' allocations through here. Each piece of an arena becomes a separate allocation, so
 * that each can fail, and so that AddressSanitizer sees its bounds. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Optional. Asked before each allocation. */
extern bool (*memory_fails)(void);

void *__real_calloc(size_t count, size_t size);
