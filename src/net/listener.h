/* Accepts one listening socket's connections on one loop. */
#pragma once

#include "net/address.h"
#include "net/loop.h"
#include "net/transport.h"

struct listener {
	void (*accepted)(struct listener *listener, struct transport *transport, const union address *from);
	uv_poll_t poll;
	uv_timer_t backoff; /* pauses accepting after an error */
	int socket;
	bool open;
};

/* Takes over the socket, and closes it on failure. Set `accepted` first. Returns: 0 or a libuv error. */
int ps_listener_open(struct listener *listener, struct loop *loop, int socket);
/* Accepts the connections that are already queued, which closing would reset, then closes. May be repeated. */
void ps_listener_close(struct listener *listener);
