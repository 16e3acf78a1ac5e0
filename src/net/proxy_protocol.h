/* The PROXY protocol, versions 1 and 2, with which a balancer names its client at the start of a connection. */
#pragma once

#include <uv.h>

#include "net/peer.h"
#include "net/transport.h"
#include "util/text.h"

#define PROXY_HEADER_MAX 4096 /* the protocol asks senders to stay within one TCP segment */

/* Reads the header at the start of `bytes`. `source` is left alone if the proxy speaks for itself.
 * Returns: the header's length, 0 if more is needed, or -1 if it is no such header. */
int ps_proxy_header_parse(struct penstock_text bytes, union address *source);

/* Replaces *transport by a layer that takes the header off and sets *peer from it, before any byte is delivered.
 * *settings is read when the header comes, so a reload may replace it. `settings` and `peer` must outlive the layer.
 * Returns: 0, or a libuv error (UV_EACCES: the peer is not trusted), after which *transport is closed and NULL. */
int ps_proxy_protocol_accept(uv_loop_t *loop, const struct listen_settings *const *settings, struct peer *peer,
                             struct transport **transport);
