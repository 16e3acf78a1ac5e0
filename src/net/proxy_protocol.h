/* The PROXY protocol, versions 1 and 2, with which a balancer names its client at the start of a connection. */
#pragma once

#include <uv.h>

#include "net/transport.h"
#include "server/frontend/client_address.h"

#define PROXY_HEADER_MAX 4096 /* the protocol asks senders to stay within one TCP segment */

/* Reads the header at the start of `bytes`. `source` is left alone if the proxy speaks for itself.
 * Returns: the header's length, 0 if more is needed, or -1 if it is no such header. */
int ps_proxy_header_parse(struct penstock_text bytes, union address *source);

/* Replaces *transport by a layer that takes the header off and sets *peer from it, before any byte is delivered.
 * `peer` and `settings` must stay until the layer is closed.
 * Returns: 0, or a libuv error (UV_EACCES: the peer is not trusted), after which *transport is closed and NULL. */
int peer_expect_proxy_header(uv_loop_t *loop, const struct client_settings *settings, struct peer *peer,
                             struct transport **transport);
