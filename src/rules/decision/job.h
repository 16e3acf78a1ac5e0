#include "rules/engine.h"
#define job_may_go_stale ps_job_may_go_stale
