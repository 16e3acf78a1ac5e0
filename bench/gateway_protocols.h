/* Just enough of HTTP/1.1, RESP and gRPC for a client that sends known requests and counts the answers. */
#ifndef BENCH_GATEWAY_PROTOCOLS_H
#define BENCH_GATEWAY_PROTOCOLS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FRAMING_BYTES_MAX 512 /* the most bytes that `frame` adds to a request */

struct bytes {
	char *at;
	size_t length;
};

struct piece {
	size_t length;        /* 0 if too little has arrived to tell; it may exceed the bytes received so far */
	struct bytes verdict; /* its prefix shows an admission or a refusal; empty if the piece is not an answer */
};

struct protocol {
	const char *name;
	/* Writes a request in wire format. `number` counts the connection's requests from 0. Returns: its length. */
	size_t (*frame)(char *out, struct bytes request, uint64_t number);
	struct piece (*cut)(struct bytes input);
};

/* Returns: NULL if there is none of that name. */
const struct protocol *protocol_named(const char *name);

#endif
