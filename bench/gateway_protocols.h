/* As much of HTTP/1.1, RESP and gRPC as a client needs that sends known requests and counts the answers. */
#ifndef BENCH_GATEWAY_PROTOCOLS_H
#define BENCH_GATEWAY_PROTOCOLS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FRAMING_BYTES_MAX 512 /* that `frame` adds to a request */

struct bytes {
	char *at;
	size_t length;
};

struct piece {
	size_t length;        /* 0 if it is not all there yet; it may be more than has come */
	struct bytes verdict; /* starts with what tells an admission from a refusal; empty if the piece is no answer */
};

struct protocol {
	const char *name;
	/* Writes a connection's request with this number, from 0. Returns: its length. */
	size_t (*frame)(char *out, struct bytes request, uint64_t number);
	struct piece (*cut)(struct bytes input);
};

/* Returns: NULL if there is none of that name. */
const struct protocol *protocol_named(const char *name);

#endif
