/* A memory budget that several key tables share. Their regions take from it and give back: see region.c. */
#pragma once

#include <stdatomic.h>

struct budget {
	atomic_size_t total_bytes; /* it may be lowered, even below what is taken */
	atomic_size_t taken_bytes;
};
