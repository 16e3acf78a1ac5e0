#pragma once

#include "rules/decision/stages.h"

/* is_key_operation: as for ps_plan. Returns: whether the job is planned. Else it has its answer. */
bool ps_open_job(struct penstock_caller *caller, struct penstock_job *job, bool is_key_operation);

static inline bool job_is_pending(const struct penstock_job *job)
{
	return job->receipt && job->receipt->awaits;
}

/* For a pending job: whether a reload could still make it stale. */
static inline bool job_may_go_stale(const struct penstock_job *job)
{
	return job->receipt->slow;
}
