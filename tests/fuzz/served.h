/* One worker of the server, run on this thread, with one client in memory. */
#ifndef PENSTOCK_TESTS_FUZZ_SERVED_H
#define PENSTOCK_TESTS_FUZZ_SERVED_H

#include "network.h"
#include "server/worker.h"

#define CLIENT_IP "192.0.2.7"

void served_start(const char *yaml);

/* A fresh worker, and a connection to that listener: LISTENER_GATEWAY or an endpoint_kind. */
struct far_end *served_open(unsigned listener);
/* The same, once `load` has put state in the worker's engine and idempotency keys. Returns: NULL, with nothing open, if
 * it fails. */
struct far_end *served_resume(unsigned listener,
                              bool (*load)(struct penstock_engine *engine, struct call_shared *shared));
/* Another connection to the same listener. */
struct far_end *served_connect(unsigned listener);
/* Runs the loop until nothing is due. */
void served_settle(void);
void served_settle_loop(struct loop *loop);
void served_close(void);

/* All of that, for a client that sends `input` and hangs up. `heard` gets the answer. No input could guess a receipt,
 * so "<receipt>" stands for the latest that has come over RESP. */
void served_converse(unsigned listener, struct penstock_text input, bool in_pieces, struct buffer *heard);

#endif
