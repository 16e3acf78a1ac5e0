/* A request's values, packed for the time that it is held. */
#pragma once

#include "cli/replay/flights.h"
#include "cli/replay/record.h"
#include "cli/replay/reorder.h"

/* Returns: false if out of memory, or stopped by the sink. */
bool payload_hold(struct reorder *reorder, const struct fields *fields, const struct record *record);

struct unpacked {
	struct ending ending;
	const char *problem; /* NULL, or what is wrong with */
	struct value culprit;
};

/* Set the request's cost and attributes, for which `attributes` needs as much room as the record had values. */
void payload_unpack(const struct fields *fields, const struct held *held, struct penstock_attribute *attributes,
                    struct penstock_request *request, struct unpacked *unpacked);
