/* Simulates requests that take time: each holds its permits for its recorded `duration`, and then its `status` is
 * reported. A request that ends at an instant ends before any that arrives at that instant. */
#pragma once

#include "penstock/protection.h"
#include "util/heap.h"

/* How a request ended, according to the traffic. */
struct recorded_result {
	int64_t duration_ns;
	unsigned status;  /* 0 if it is not given */
	bool was_refused; /* it was refused when it was recorded, so its status is not the backend's */
};

struct in_flight_request;

struct in_flight {
	/* Set these three first. Answers are delivered in order of arrival, with any time in a queue added to their
	 * waits. */
	struct penstock_caller *caller;
	void (*answered)(void *context, uint64_t line, int64_t time_ns, const struct penstock_answer *answer);
	void *context;

	struct in_flight_request *oldest, *newest; /* the requests whose answers have not been delivered yet */
	struct in_flight_request *spares;
	struct heap ends;
	int64_t next_dispatch_ns;
};

/* Returns: the first rule that needs the requests' durations, or their statuses; else NULL. */
const struct penstock_rule *rule_needing_durations(const struct penstock_rules *rules);
const struct penstock_rule *rule_needing_statuses(const struct penstock_rules *rules);

/* Whether a request may wait in a queue, and be judged by another rule when its turn comes. */
bool rules_recheck_after_wait(const struct penstock_rules *rules);

/* Requests must come in order of time. Returns: false if out of memory. */
bool in_flight_add(struct in_flight *in_flight, const struct penstock_request *request, uint64_t line,
                   struct recorded_result recorded);

/* Let every request run to its end, and free the memory. It may be called again. */
void in_flight_drain(struct in_flight *in_flight);
