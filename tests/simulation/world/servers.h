/* Servers 0 and 1 are a primary and its replica, or the two primaries of a cluster, and server 2 is a sentinel. They
 * play their roles themselves, and hand the scripts to one real Redis. */
#pragma once

#include "simulation/world/network.h"

#define TIMEOUT_NS (50 * MS)
#define RECOVERY_TIMEOUT_S 4

/* Once the faults are planned. */
void servers_begin(void);

/* The `redis` section that leads to them. */
const char *servers_section(void);

void servers_receive(struct connection *connection, const char *bytes, size_t length);
