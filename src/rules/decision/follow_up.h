/* A call to the store that follows from how a job ended, and whose answer comes after the job is gone. The caller owns
 * it, and counts it among its jobs, so that the rules outlive it. Private to src/rules. */
#pragma once

#include "rules/decision/evaluation.h"

struct follow_up {
	struct link link;
	struct penstock_caller *caller;
	struct penstock_store_call call;
	/* Called once, and may free the follow-up. If it was cancelled, its charges have no results. */
	void (*end)(struct follow_up *follow_up, bool is_answered);
	bool *has_ended;                 /* while a thread blocks on it */
	struct penstock_limit own_limit; /* that of the first charge; the others may have none */
};

/* Set `end` first. If the job's thread has blocked for the store, it may never run a loop, so it blocks here too. */
void ps_follow_up_submit(const struct evaluation *eval, struct follow_up *follow_up,
                         struct penstock_store_charge *charges, size_t count);

/* The store refunds whatever the call turns out to have charged. */
void ps_follow_up_cancel(struct follow_up *follow_up);
void ps_follow_ups_cancel(struct penstock_caller *caller);
