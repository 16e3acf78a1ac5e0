/* Follows the addresses of a host name without blocking the loop. It asks the system's resolver (so /etc/hosts and
 * search domains apply) every 5 seconds, and every second while the name fails. Belongs to its loop's thread. */
#pragma once

#include <uv.h>

#include "net/address.h"

#define RESOLVER_MAX_ADDRESSES 32

struct resolver;

/* Comes with the first answer, whenever the set of addresses changes, and when lookups start or stop failing.
 * `problem` is NULL or why the lookup failed; the addresses are then the last good ones, or none. They are in the
 * system's order of preference, carry the endpoint's port, and stay valid until the next call or ps_resolver_stop(). */
typedef void resolver_callback(void *owner, const union address *addresses, size_t count, const char *problem);

/* An IP address needs no lookup and is reported once. The callback never runs before this returns.
 * Returns: NULL if memory is short. */
struct resolver *ps_resolver_start(uv_loop_t *loop, const struct endpoint *endpoint, resolver_callback *callback,
                                   void *owner);

/* Looks again as soon as a second has passed since the last answer. Call it when an address stops answering. */
void ps_resolver_refresh(struct resolver *resolver);

/* No callback follows, and a lookup in progress does not hold the loop up. May be called from the callback. Takes NULL.
 */
void ps_resolver_stop(struct resolver *resolver);
