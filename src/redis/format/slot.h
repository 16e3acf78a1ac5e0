/* Redis Cluster's hash slots. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define REDIS_SLOTS 16384

/* The slot of a key, or of the text in its first {...} if that is not empty. */
uint16_t ps_redis_slot(const char *key, size_t length);
