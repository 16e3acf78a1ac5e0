/* A breaker's calls for those who bring their own time, which is monotonic. */
#pragma once

#include "penstock/breaker.h"

/* The options with each default filled in. */
struct penstock_breaker_options ps_breaker_defaults(const struct penstock_breaker_options *options);

/* pass: NULL only looks, and spends no trial. */
struct penstock_decision ps_breaker_enter(struct penstock_breaker *breaker, int64_t now_ns, struct penstock_pass *pass);
void ps_breaker_finish(struct penstock_pass *pass, enum penstock_result result, int64_t duration_ns, int64_t now_ns);
void ps_breaker_force(struct penstock_breaker *breaker, enum penstock_breaker_state state, int64_t now_ns);
struct penstock_breaker_status ps_breaker_status(struct penstock_breaker *breaker, int64_t now_ns);

/* Whether the options, with their defaults, have the breaker's window and probes, so that it can take them. */
bool ps_breaker_is_compatible(const struct penstock_breaker *breaker, const struct penstock_breaker_options *options);

/* Take the state of `old`, which may be this breaker, and the thresholds and times of `options`. No other thread may be
 * in a call on either. */
void ps_breaker_inherit(struct penstock_breaker *breaker, struct penstock_breaker *old,
                        const struct penstock_breaker_options *options);
