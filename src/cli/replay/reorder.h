/* The reorder buffer: sorts requests by time, ties in order of arrival, and holds only the latest span of time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PACKED_LINE_BITS 42

/* It is packed because ten minutes of a busy site are millions of these, and fresh memory costs more than unpacking. */
struct __attribute__((packed)) packed_request {
	int64_t time_ns;
	uint64_t line : PACKED_LINE_BITS;
	uint64_t size : 64 - PACKED_LINE_BITS; /* with the payload: at most a line, and a few bytes for each value */
	char payload[];
};

/* Receives requests in order, some at a time. Returns: false to stop. */
typedef bool reorder_sink(void *context, const struct packed_request *const *requests, size_t count);

struct reorder;

/* Returns: NULL if out of memory. */
struct reorder *reorder_new(int64_t span_ns, reorder_sink *sink, void *context);
void reorder_free(struct reorder *reorder);

/* Release what can no longer be overtaken, and make room for one request. time_ns is not negative, and at most
 * span_ns before the latest so far.
 * Returns: where to write its payload, or NULL if out of memory or stopped by the sink. */
char *reorder_add(struct reorder *reorder, int64_t time_ns, uint64_t line, size_t payload_bytes);

/* Release everything. Returns: false if out of memory or stopped by the sink. */
bool reorder_finish(struct reorder *reorder);
