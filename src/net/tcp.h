/* Stream sockets (TCP, or Unix) as transports. */
#pragma once

#include <uv.h>

#include "net/address.h"
#include "net/transport.h"

/* Starts to connect; `opened` or `ended` follows. Deadlines are the caller's.
 * Returns: 0, or a libuv error when the attempt failed at once, in which case there is no transport. */
int ps_tcp_connect(uv_loop_t *loop, const union address *address, struct transport **transport);

/* Takes over a connected socket, and closes it on failure. Returns: 0 or a libuv error. */
int ps_tcp_adopt(uv_loop_t *loop, int socket, struct transport **transport);

/* The socket of a transport that one of the two functions above made. */
int ps_tcp_descriptor(const struct transport *transport);

/* Opens `count` listening sockets that do not block, among which the system spreads the address's connections.
 * Port 0 picks a free one, and writes it to `address`.
 * Returns: 0, or a libuv error with none left open. */
int ps_tcp_listen(union address *address, int *sockets, size_t count);
