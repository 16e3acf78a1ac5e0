/* The permits of a request that lasts for hours, such as a WebSocket. Unlike its job, they keep no rules alive. */
#pragma once

#include "penstock/rules.h"

struct kept_permit;

/* End an admitted job but for its permits, which may be none. Returns: false, with the job as it was, if memory is
 * short. */
bool ps_finish_keeping_permits(struct penstock_job *job, struct kept_permit **permits);

/* NULL is fine. */
void ps_kept_permits_release(struct kept_permit *permits);
