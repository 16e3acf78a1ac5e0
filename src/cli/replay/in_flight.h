/* Simulates requests that take time: each holds its permits for its recorded `duration`, and then its `status` is
 * reported. A request that ends at an instant ends before any that arrives at that instant. */
#pragma once

#include "penstock/protection.h"
#include "util/heap.h"
#include "util/list.h"

/* How a request ended, according to the traffic. */
struct recorded_result {
	int64_t duration_ns;
	unsigned status;  /* 0 if it is not given */
	bool was_refused; /* it was refused when it was recorded, so its status is not the backend's */
};

/* Receives the answers in order of arrival, with any time in a queue added to their waits. */
typedef void in_flight_callback(void *context, uint64_t line, int64_t time_ns, const struct penstock_answer *answer);

struct in_flight {
	struct penstock_caller *caller; /* set it before adding a request */
	in_flight_callback *answered;
	void *context;

	struct link unanswered; /* the requests whose answers have not been delivered yet, oldest first */
	struct link spares;
	struct heap ends; /* when each running request ends */
	int64_t next_dispatch_ns;
};

/* Whether a request may wait in a queue, and be checked by another rule when its turn comes. */
bool rules_recheck_after_wait(const struct penstock_rules *rules);

void in_flight_init(struct in_flight *in_flight, in_flight_callback *answered, void *context);

/* Requests must come in order of time. Returns: false if out of memory. */
bool in_flight_add(struct in_flight *in_flight, const struct penstock_request *request, uint64_t line,
                   struct recorded_result recorded);

/* Let every request run to its end, and free the memory. It may be called again. */
void in_flight_drain(struct in_flight *in_flight);
