/* penstock_redis_check() and penstock_redis_open() for a caller that has the file's `redis` section at hand. The
 * section is not retained. */
#pragma once

#include "penstock/redis.h"

struct yaml_node;

/* A NULL section passes. */
int ps_redis_check(const struct yaml_node *section, struct penstock_error *error);
int ps_redis_open(const struct yaml_node *section, const struct penstock_redis_options *options,
                  struct penstock_redis **opened, struct penstock_error *error);
