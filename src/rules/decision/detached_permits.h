/* The permits of a request that lasts for hours, such as a WebSocket. Unlike its job, they keep no rules alive. */
#pragma once

#include "penstock/rules.h"

struct detached_permit;

/* End an admitted job but for its permits, which may be none. Returns: false, with the job as it was, if memory is
 * short. */
bool ps_job_detach_permits(struct penstock_job *job, struct detached_permit **permits);

/* NULL is fine. */
void ps_detached_permits_release(struct detached_permit *permits);
