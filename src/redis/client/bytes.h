/* Growing byte strings, and RESP commands written into them. A failed allocation sticks until the next clearing, so a
 * run of appends needs one check. Zeroed memory is an empty string. */
#ifndef PENSTOCK_REDIS_BYTES_H
#define PENSTOCK_REDIS_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct bytes {
	char *data;
	size_t length, capacity;
	bool failed;
};

void ps_bytes_append(struct bytes *bytes, const void *data, size_t length);
void ps_bytes_free(struct bytes *bytes);

static inline void bytes_clear(struct bytes *bytes)
{
	bytes->length = 0;
	bytes->failed = false;
}

#define DIGITS_MAX 20

/* Returns: where the digits begin. */
static inline char *digits_before(char *end, uint64_t number)
{
	do
		*--end = (char)('0' + number % 10);
	while (number /= 10);
	return end;
}

/* A command is an array of strings. */
void ps_resp_array(struct bytes *bytes, size_t count);
void ps_resp_string(struct bytes *bytes, const void *data, size_t length);
void ps_resp_text(struct bytes *bytes, const char *text);
void ps_resp_number(struct bytes *bytes, uint64_t number);

#endif
