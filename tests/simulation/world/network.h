/* Connections from nodes to servers, in place of sockets and name lookups. A server's number is its port less 1. */
#pragma once

#include <hiredis/hiredis.h>

#include "net/transport.h"
#include "simulation/world/world.h"

/* One direction of a connection, which keeps its bytes in order. */
struct pipe {
	struct connection *connection;
	struct link packets;
	struct event arrival;
};

struct connection {
	struct transport transport;
	struct link link;
	struct host *host;
	unsigned server;
	struct pipe commands, replies;
	bool is_closed, is_broken, is_silent;

	/* The server's. */
	redisReader *reader;
	bool is_asking;
	int64_t wrote_ns; /* when it last ran a script */
};

/* Once the faults are planned. */
void network_begin(void);
void network_end(void);

/* No sooner than `at_ns`, and ahead of the replies that follow. */
void network_reply(struct connection *connection, const char *bytes, size_t length, int64_t at_ns);
