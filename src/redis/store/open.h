/* penstock_redis_check() and penstock_redis_open() for a caller that has the file's `redis` section at hand. The
 * section is not retained. */
#pragma once

#include "penstock/redis.h"

struct loss_reporter;
struct state_extension;
struct yaml_node;

/* A NULL section passes. */
int ps_redis_check(const struct yaml_node *section, struct penstock_error *error);
int ps_redis_open(const struct yaml_node *section, const struct penstock_rules *rules,
                  const struct penstock_redis_options *options, struct penstock_redis **opened,
                  struct penstock_error *error);

/* For a node with a state file: what the store keeps there, followed by `next`, which may be NULL. */
struct state_extension *ps_redis_state(struct penstock_redis *redis, struct state_extension *next);

/* See redis/fleet/recovery.h. It is not called until ps_redis_resume. NULL removes it, and waits for any call. */
void ps_redis_set_reporter(struct penstock_redis *redis, struct loss_reporter *reporter);

/* Call it once, when any saved state has been loaded, and before the first decision. */
void ps_redis_resume(struct penstock_redis *redis);
