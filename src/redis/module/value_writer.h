/* Encodes a key's state as the value and the expiry that the script would give it. redis/format/value.h has the
 * layout. */
#pragma once

#include "redis/format/value.h"

/* By how much a call can lengthen a value: a header, parameters, and a long bucket's tail or one more record. */
#define VALUE_GROWTH_MAX 160

/* The longest value: a sliding window with all the records that it can have. */
#define VALUE_BYTES_MAX (VALUE_GROWTH_MAX + (PENSTOCK_SLOTS_MAX + 1) * VALUE_RECORD_BYTES)

/* Returns: the length, which is 0 if the key does not exist. */
size_t ps_value_write(const struct stored_value *stored, unsigned char *value);

/* Returns: the Unix millisecond from which the key is as good as new, which is 1 or more. */
int64_t ps_value_expiry_ms(const struct stored_value *stored, int64_t now_ns);
