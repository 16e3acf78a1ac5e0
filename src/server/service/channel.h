/* Connections that carry many calls at once, for RESP and gRPC: accepting, TLS, back pressure, timeouts and closing. */
#pragma once

#include "net/listener.h"
#include "net/timeout.h"
#include "server/service/common/context.h"

enum channel_state {
	CHANNEL_IDLE,
	CHANNEL_RECEIVING, /* the client owes the rest of a request, or its token */
	CHANNEL_BUSY,      /* we owe it answers */
	CHANNEL_FULL,      /* so many that it is not read */
	CHANNEL_DONE,      /* it closes once its output is sent */
};

struct channel {
	struct channel_server *server;
	struct transport *transport;
	struct link link;
	struct task task;
	struct timeout timeout;
	struct timeout_queue *waits_in;
	bool has_progressed; /* the protocol sets it to renew the timeout */
	bool has_input_ended, is_paused, is_done;
};

struct channel_protocol {
	size_t size; /* of its own structure, which starts with a struct channel and is zeroed */
	/* Returns: false, with nothing to close, if memory is short. */
	bool (*open)(struct channel *channel);
	/* Bytes have come, or anything else has changed. It writes to server->output, with channel_has_room() in mind.
	 */
	enum channel_state (*advance)(struct channel *channel, struct penstock_text received);
	void (*close)(struct channel *channel);
};

struct channel_server {
	const struct channel_protocol *protocol;
	void *context;
	struct call_worker *worker;
	const struct service_endpoint *endpoint;
	struct loop *loop;
	struct listener listener;
	struct link channels;
	struct timeout_queue slow, idle, parting;
	struct buffer output; /* of the channel that is being served */
	bool is_draining;
	void (*drained)(struct channel_server *server);
};

void channel_server_init(struct channel_server *server, const struct channel_protocol *protocol,
                         struct call_worker *worker, const struct service_endpoint *endpoint);
/* These are as for an http_server. */
void channel_server_switch(struct channel_server *server, const struct service_endpoint *endpoint);
int channel_server_listen(struct channel_server *server, int socket);
void channel_server_drain(struct channel_server *server, void (*drained)(struct channel_server *server));
void channel_server_close(struct channel_server *server);

/* It advances before the loop next sleeps. */
static inline void channel_wake(struct channel *channel)
{
	ps_loop_defer(channel->server->loop, &channel->task);
}

/* Sends the output if there is much. Returns: false if the client is behind; the channel advances once it catches up.
 */
bool channel_has_room(struct channel *channel);
