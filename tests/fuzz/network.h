/* Connections in memory, in place of sockets, with the fuzzers' clock and no chance. The linker sends the product's
 * calls here, so no input can make it reach a real address. */
#ifndef PENSTOCK_TESTS_FUZZ_NETWORK_H
#define PENSTOCK_TESTS_FUZZ_NETWORK_H

#include "fuzz.h"
#include "net/tcp.h"

#define FAR_ENDS_MAX 256

/* The far end of a transport. */
struct far_end {
	struct transport transport;
	struct buffer heard;
	size_t handled; /* of that, by the fuzzer */
	bool is_outgoing, is_open, has_ended, is_closed;
};

extern struct far_end far_ends[FAR_ENDS_MAX];
extern size_t far_end_count;

/* Forget every connection. The product must have closed them. */
void network_reset(void);

/* For a listener to accept. */
struct far_end *network_call(void);

/* Completes the product's attempts to connect. Returns: whether there were any. */
bool network_connect(void);

/* In one read, or in pieces of random size with `between` (if not NULL) called after each. */
void far_end_send(struct far_end *end, struct penstock_text bytes, bool in_pieces, void (*between)(void));
void far_end_hang_up(struct far_end *end, int error);

static inline struct penstock_text far_end_unhandled(const struct far_end *end)
{
	return text_from(buffer_text(&end->heard), end->handled);
}

void network_pass_time(uv_loop_t *loop, unsigned milliseconds);

#endif
