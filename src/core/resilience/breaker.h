/* The circuit breaker's internal interface, for callers such as the rule engine that supply their own monotonic
 * time. */
#pragma once

#include "penstock/breaker.h"

/* The options with each default filled in. */
struct penstock_breaker_options ps_breaker_defaults(const struct penstock_breaker_options *options);

/* With a NULL `pass` this only checks, and takes no trial call's place. */
struct penstock_decision ps_breaker_enter(struct penstock_breaker *breaker, int64_t now_ns, struct penstock_pass *pass);
void ps_breaker_finish(struct penstock_pass *pass, enum penstock_result result, int64_t duration_ns, int64_t now_ns);
void ps_breaker_force(struct penstock_breaker *breaker, enum penstock_breaker_state state, int64_t now_ns);
struct penstock_breaker_status ps_breaker_status(struct penstock_breaker *breaker, int64_t now_ns);

/* Whether `options`, with defaults filled in, have the same window and number of probes, so the breaker can adopt
 * them. */
bool ps_breaker_is_compatible(const struct penstock_breaker *breaker, const struct penstock_breaker_options *options);

/* For a reload: takes the state of `old`, which may be this breaker, and the thresholds and times of `options`. No
 * other thread may be in a call on either. */
void ps_breaker_inherit(struct penstock_breaker *breaker, struct penstock_breaker *old,
                        const struct penstock_breaker_options *options);
