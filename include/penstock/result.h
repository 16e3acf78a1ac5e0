/* How a call through a gate or a circuit breaker ended. */
#ifndef PENSTOCK_RESULT_H
#define PENSTOCK_RESULT_H

enum penstock_result {
	PENSTOCK_NO_RESULT, /* it was not made, or was given up for a reason that says nothing of the backend */
	PENSTOCK_SUCCESS,
	PENSTOCK_FAILURE,
};

#endif
