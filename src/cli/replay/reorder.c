/* A ring of bins, each a thin slice of time whose requests lie end to end. A request is written once and read once,
 * and a bin is sorted only if it was filled out of order. At the default span a bin is under a second wide, so a log
 * in whole seconds needs no sorting, however it is shuffled. */
#include "cli/replay/reorder.h"

#include <assert.h>
#include <stdlib.h>

#include "util/buffer.h"

#define BIN_COUNT 2048
#define WORD_BITS 64

struct reorder_bin {
	struct buffer requests;
	size_t count;
	int64_t last_ns;
	bool unsorted;
};

struct reorder {
	int64_t span_ns;
	unsigned width_bits; /* a bin covers 2^width_bits ns */
	uint64_t first_bin;  /* counted from time 0: all before it are released */
	reorder_sink *sink;
	void *context;
	struct buffer order;                      /* memory for the pointers that the sink is given */
	uint64_t occupied[BIN_COUNT / WORD_BITS]; /* so that a quiet hour is skipped in a few steps */
	struct reorder_bin bins[BIN_COUNT];
};

struct reorder *reorder_new(int64_t span_ns, reorder_sink *sink, void *context)
{
	struct reorder *reorder = calloc(1, sizeof *reorder);
	if (!reorder)
		return NULL;
	reorder->span_ns = span_ns;
	reorder->sink = sink;
	reorder->context = context;
	/* A span touches up to two bins more than fit in it. */
	while ((span_ns >> reorder->width_bits) + 2 > BIN_COUNT)
		reorder->width_bits++;
	return reorder;
}

void reorder_free(struct reorder *reorder)
{
	if (!reorder)
		return;
	for (size_t i = 0; i < BIN_COUNT; i++)
		ps_buffer_free(&reorder->bins[i].requests);
	ps_buffer_free(&reorder->order);
	free(reorder);
}

static int compare_packed(const void *left, const void *right)
{
	const struct packed_request *a = *(const struct packed_request *const *)left;
	const struct packed_request *b = *(const struct packed_request *const *)right;
	if (a->time_ns != b->time_ns)
		return a->time_ns < b->time_ns ? -1 : 1;
	return (a > b) - (a < b);
}

static bool release_bin(struct reorder *reorder, size_t index)
{
	struct reorder_bin *bin = &reorder->bins[index];
	const size_t pointer_bytes = sizeof(const struct packed_request *);
	const struct packed_request **order = (void *)buffer_open(&reorder->order, bin->count * pointer_bytes);
	if (!order)
		return false;
	for (size_t i = 0, at = 0; i < bin->count; at += order[i++]->size)
		order[i] = (const struct packed_request *)(bin->requests.bytes + at);
	if (bin->unsorted)
		qsort(order, bin->count, pointer_bytes, compare_packed);

	const bool go_on = reorder->sink(reorder->context, order, bin->count);
	ps_buffer_free(&bin->requests);
	*bin = (struct reorder_bin){ 0 };
	reorder->occupied[index / WORD_BITS] &= ~(UINT64_C(1) << index % WORD_BITS);
	return go_on;
}

static bool release_before(struct reorder *reorder, uint64_t end_bin)
{
	const uint64_t ring_end = reorder->first_bin + BIN_COUNT;
	for (uint64_t at = reorder->first_bin; at < end_bin && at < ring_end;) {
		const uint64_t ahead = reorder->occupied[at % BIN_COUNT / WORD_BITS] >> at % WORD_BITS;
		if (!ahead)
			at += WORD_BITS - at % WORD_BITS;
		else if (!(ahead & 1))
			at += (unsigned)__builtin_ctzll(ahead);
		else if (!release_bin(reorder, at++ % BIN_COUNT))
			return false;
	}
	reorder->first_bin = end_bin;
	return true;
}

char *reorder_add(struct reorder *reorder, int64_t time_ns, uint64_t line, size_t payload_bytes)
{
	const int64_t settled_ns = time_ns > reorder->span_ns ? time_ns - reorder->span_ns : 0;
	const uint64_t settled_bin = (uint64_t)settled_ns >> reorder->width_bits;
	if (settled_bin > reorder->first_bin && !release_before(reorder, settled_bin))
		return NULL;

	assert((uint64_t)time_ns >> reorder->width_bits >= reorder->first_bin);
	const size_t index = ((uint64_t)time_ns >> reorder->width_bits) % BIN_COUNT;
	const size_t size = sizeof(struct packed_request) + payload_bytes;
	struct reorder_bin *bin = &reorder->bins[index];
	struct packed_request *packed = (void *)buffer_open(&bin->requests, size);
	if (!packed)
		return NULL;
	*packed = (struct packed_request){ time_ns, line & ((UINT64_C(1) << PACKED_LINE_BITS) - 1),
		                           size & ((1U << (64 - PACKED_LINE_BITS)) - 1) };
	buffer_close(&bin->requests, packed->payload + payload_bytes);
	bin->count++;
	bin->unsorted |= time_ns < bin->last_ns;
	bin->last_ns = time_ns;
	reorder->occupied[index / WORD_BITS] |= UINT64_C(1) << index % WORD_BITS;
	return packed->payload;
}

bool reorder_finish(struct reorder *reorder)
{
	return release_before(reorder, reorder->first_bin + BIN_COUNT);
}
