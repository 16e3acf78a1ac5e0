/* Packs a request's values into a few bytes while it waits in the reorder buffer, and unpacks them. */
#pragma once

#include "cli/replay/in_flight.h"
#include "cli/replay/record.h"
#include "cli/replay/reorder.h"

/* Adds the record to `reorder`. Returns: false if out of memory, or stopped by the sink. */
bool payload_pack(struct reorder *reorder, const struct traffic_fields *fields, const struct traffic_record *record);

/* Set the request's cost and attributes, for which `attributes` needs as much room as the record had values.
 * Returns: NULL, or what is wrong with *bad_value. */
const char *payload_unpack(const struct traffic_fields *fields, const struct packed_request *packed,
                           struct penstock_attribute *attributes, struct penstock_request *request,
                           struct recorded_result *recorded, struct field_value *bad_value);

/* Returns: the first value of that field, or an empty text. */
struct penstock_text payload_find(const struct packed_request *packed, size_t field);
