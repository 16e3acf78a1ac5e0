/* How each upstream has answered since the server started. Any thread may count and read. */
#pragma once

#include "rules/state/tally.h"

enum call_result {
	RESULT_ANSWERED,     /* with a status below 500 */
	RESULT_SERVER_ERROR, /* with one from 500 */
	RESULT_BROKEN,       /* no answer, or not a valid one */
	RESULT_TIMED_OUT,
	RESULT_UNREACHABLE,
	CALL_RESULTS,
};

struct meter {
	struct meter *next;
	size_t origins; /* that use it */
	_Atomic uint64_t results[CALL_RESULTS];
	struct histogram latency; /* until the head of the answer */
	atomic_bool is_down;      /* the latest call got no answer */
	char url[];
};

/* These three are for the main thread. A URL has one meter for as long as any rule file that is in use names it.
 * meter_take() returns NULL if memory is short; meter_release() takes NULL. */
struct meter *meter_take(const char *url);
void meter_release(struct meter *meter);
/* Follow `next` for the others. */
const struct meter *meter_first(void);

void meter_count_answer(struct meter *meter, unsigned status, int64_t latency_ns);
void meter_count_failure(struct meter *meter, enum call_result result);
