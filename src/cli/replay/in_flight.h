/* Requests that last: each holds its permits for its `duration`, and then its `status` is reported. What ends at an
 * instant ends before anything arrives at it. */
#pragma once

#include "penstock/protection.h"
#include "util/heap.h"

/* What the traffic says became of a request. */
struct recorded_result {
	int64_t duration_ns;
	unsigned status;  /* 0 if it is not given */
	bool was_refused; /* when it was recorded, so its status is not the backend's */
};

struct in_flight_request;

struct in_flight {
	/* Set these first. Answers are given in order of arrival, with any time in a queue added to their waits. */
	struct penstock_caller *caller;
	void (*answered)(void *context, uint64_t line, int64_t time_ns, const struct penstock_answer *answer);
	void *context;

	struct in_flight_request *oldest, *newest; /* of those whose answers have not been given */
	struct in_flight_request *spares;
	struct heap ends;
	int64_t next_dispatch_ns;
};

/* The first rule that cannot do without durations, or without statuses; else NULL. */
const struct penstock_rule *rule_needing_durations(const struct penstock_rules *rules);
const struct penstock_rule *rule_needing_statuses(const struct penstock_rules *rules);

/* Whether a request may wait in a queue, and be judged by another rule when its turn comes. */
bool rules_recheck_after_wait(const struct penstock_rules *rules);

/* In order of time. Returns: false if out of memory. */
bool in_flight_add(struct in_flight *in_flight, const struct penstock_request *request, uint64_t line,
                   struct recorded_result recorded);

/* Let every request run to its end, and free the memory. It may be called again. */
void in_flight_drain(struct in_flight *in_flight);
