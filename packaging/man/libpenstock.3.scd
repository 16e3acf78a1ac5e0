libpenstock(3)

# NAME

libpenstock - exact rate limits for C and C++ programs

# SYNOPSIS

```
#include <penstock/penstock.h>

int penstock_limiter_new(const struct penstock_limit *limit,
    const struct penstock_options *options,
    struct penstock_limiter **limiter);

struct penstock_decision penstock_take(
    struct penstock_limiter *limiter,
    const void *key, size_t key_length, uint64_t cost);

void penstock_limiter_free(struct penstock_limiter *limiter);
```

Link with *pkg-config --libs penstock*. For rule files use *penstock-rules* and
_penstock/rules.h_, and for Redis *penstock-redis* and _penstock/redis.h_. For
reloads, saved state, overrides and receipts as well, use *penstock-node* and
_penstock/node.h_.

# DESCRIPTION

A limiter applies one limit to each of any number of keys, and any number of
threads may share it. *penstock_take*() charges _cost_ to _key_ if the limit
allows it. The key is hashed, and no pointer to it is kept. The headers document
every call.

# RETURN VALUE

*penstock_limiter_new*() returns 0 on success, and otherwise *-EINVAL*,
*-ENOSPC* or *-ENOMEM*. If the limit is invalid, *penstock_limit_problem*() says
what is wrong with it.

A decision's _verdict_ is one of these. A refusal charges nothing.

*PENSTOCK_ALLOW*
	Go ahead, after waiting for _wait_ns_ nanoseconds.

*PENSTOCK_DENY*
	Not now. The same request will pass after _retry_after_ns_ nanoseconds, if
	nothing else is charged meanwhile.

*PENSTOCK_NEVER*
	The cost is more than the limit can hold, so waiting will not help.

*PENSTOCK_UNAVAILABLE*
	The key is new, and the limiter has no memory left for it.

# SEE ALSO

*penstock*(1), and _share/doc/penstock/docs/library.md_ under the installation's
prefix.
