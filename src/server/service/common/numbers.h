/* Numbers as JSON and RESP calls give them, and as their replies write them: exactly, and with no trailing zeros. */
#pragma once

#include "penstock/rules.h"
#include "rules/value/quantity.h"
#include "util/buffer.h"

/* Returns: NULL, or a phrase that says what is wrong with the seconds. */
static inline const char *read_max_wait(struct penstock_request *request, struct penstock_text seconds)
{
	const char *problem = ps_parse_seconds(seconds, &request->max_wait_ns);
	request->max_wait_ns = request->max_wait_ns ? request->max_wait_ns : PENSTOCK_NO_WAIT;
	return problem;
}

static inline void append_seconds(struct buffer *out, int64_t duration_ns)
{
	if (duration_ns % PENSTOCK_SECOND == 0) {
		ps_buffer_append_decimal(out, (uint64_t)(duration_ns / PENSTOCK_SECOND));
		return;
	}
	ps_buffer_append_seconds(out, duration_ns);
	while (!out->failed && out->bytes[out->length - 1] == '0')
		out->length--;
}

static inline void append_amount(struct buffer *out, struct penstock_amount amount)
{
	char text[PENSTOCK_AMOUNT_SIZE];
	if (amount.decimals)
		buffer_append(out, penstock_text(penstock_amount_format(amount, text)));
	else
		ps_buffer_append_decimal(out, amount.units);
}
