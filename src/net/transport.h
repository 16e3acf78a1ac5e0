/* A byte stream on a libuv loop: a TCP connection, or a layer such as TLS over another transport.
 * A transport belongs to its loop's thread. No call below ever runs an event before it returns, and any of them may be
 * made from inside an event. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/uio.h>

struct transport_events {
	/* An outgoing connection is ready. Bytes written earlier are sent now. May be NULL. */
	void (*opened)(void *owner);
	/* The bytes are valid only during the call. */
	void (*received)(void *owner, const char *bytes, size_t length);
	/* transport_queued() has fallen to 0, because the bytes were sent or can never be. May be NULL. */
	void (*drained)(void *owner);
	/* Nothing more will be received; comes at most once, after every received byte. `error` is UV_EOF when the peer
	 * finished sending (writing still works), else a libuv error, which is also how a failed connect is reported.
	 * `reason` is for logs and valid only during the call. The owner must still close the transport. */
	void (*ended)(void *owner, int error, const char *reason);
};

struct transport;

/* What an implementation provides: see the functions of the same names below. */
struct transport_methods {
	bool (*write)(struct transport *transport, const struct iovec *parts, size_t count);
	size_t (*queued)(const struct transport *transport);
	void (*pause)(struct transport *transport, bool paused);
	void (*shutdown)(struct transport *transport);
	void (*close)(struct transport *transport);
};

/* A member of each implementation. */
struct transport {
	const struct transport_methods *methods;
	const struct transport_events *events;
	void *owner;
	/* A hint that the owner may set around a write: another or a shutdown follows, so they can share a packet. If
	 * none does, the bytes leave up to 200 ms late. */
	bool more_follows;
};

/* A new transport reads at once, so give it an owner before returning to the loop. The owner may change at any time. */
static inline void transport_own(struct transport *transport, const struct transport_events *events, void *owner)
{
	transport->events = events;
	transport->owner = owner;
}

/* Sends what the system takes at once and copies the rest to a queue, which the caller bounds by transport_queued().
 * Never raises SIGPIPE. Returns: false if the connection is broken or memory is short. `ended` then follows, unless it
 * came already. */
static inline bool transport_writev(struct transport *transport, const struct iovec *parts, size_t count)
{
	return transport->methods->write(transport, parts, count);
}

static inline bool transport_write(struct transport *transport, const void *bytes, size_t length)
{
	const struct iovec part = { .iov_base = (void *)bytes, .iov_len = length };
	return transport_writev(transport, &part, 1);
}

/* Returns: the bytes written but not yet handed to the system. */
static inline size_t transport_queued(const struct transport *transport)
{
	return transport->methods->queued(transport);
}

/* Stops or resumes reading. A layer may still deliver the rest of what it has already read. So that a peer's leaving is
 * noticed, what the system holds is also delivered once the peer can send no more. */
static inline void transport_pause(struct transport *transport, bool paused)
{
	transport->methods->pause(transport, paused);
}

/* Tells the peer, after the queued bytes, that no more follow. Reading goes on. */
static inline void transport_shutdown(struct transport *transport)
{
	transport->methods->shutdown(transport);
}

/* Closes at once and drops the queued bytes. No event follows; the loop frees the memory on its next turn. */
static inline void transport_close(struct transport *transport)
{
	transport->methods->close(transport);
}
