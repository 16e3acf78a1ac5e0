/* How a call through a gate or a circuit breaker ended. */
#ifndef PENSTOCK_RESULT_H
#define PENSTOCK_RESULT_H

enum penstock_result {
	PENSTOCK_NO_RESULT, /* the call was not made, or was abandoned for a reason unrelated to the backend */
	PENSTOCK_SUCCESS,
	PENSTOCK_FAILURE,
};

#endif
