/* libuv only reports readiness here. Its streams would raise SIGPIPE in a host program, allocate for each queued
 * write, and go through read() and write(), which cost more than recv() and send(). Those two are called by number,
 * since libc's make each call a point of thread cancellation, with two atomic operations. */
#include "net/tcp.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/buffer.h"

/* A stream that keeps flowing is read in larger pieces. One that is paused starts small again, since its owner holds
 * each piece until a slow peer takes it. */
#define READ_SIZE (64 << 10)
#define READ_DOUBLINGS_MAX 2
#define CACHE_LINE 64
#define OWNER_LINES 5

/* The fields that every event needs come right after the libuv handle, so they are likely to be in the cache. */
struct tcp {
	uv_poll_t poll;
	struct transport transport;
	struct buffer queue; /* what the system has not taken yet; freed whenever it is all sent */
	int socket;
	int watched;     /* the events being polled for */
	int write_error; /* nonzero once nothing more can be sent */
	bool connecting, paused, peer_is_done, ended, shutting_down, closed;
	uint8_t read_doublings;
	size_t queue_sent; /* bytes at the front of the queue that have gone */
};

static struct tcp *tcp_of(const struct transport *transport)
{
	return CONTAINER_OF(transport, struct tcp, transport);
}

static void on_ready(uv_poll_t *poll, int status, int ready);

static bool reads(const struct tcp *tcp)
{
	return !tcp->paused || tcp->peer_is_done;
}

static void update_poll(struct tcp *tcp)
{
	const int input = tcp->connecting || tcp->ended ? 0 : reads(tcp) ? UV_READABLE : UV_DISCONNECT;
	const int wanted = input | (tcp->connecting || tcp->queue.length ? UV_WRITABLE : 0);
	if (tcp->closed || wanted == tcp->watched)
		return;
	tcp->watched = wanted;
	uv_poll_start(&tcp->poll, wanted, on_ready);
}

static void drop_queue(struct tcp *tcp)
{
	ps_buffer_free(&tcp->queue);
	tcp->queue_sent = 0;
}

/* Sent bytes are dropped only once they are a third of the queue, so that moving the rest stays cheap. */
static bool enqueue(struct tcp *tcp, const char *bytes, size_t length)
{
	if (length > tcp->queue.capacity - tcp->queue.length && tcp->queue_sent >= tcp->queue.length / 3) {
		ps_buffer_drop_front(&tcp->queue, tcp->queue_sent);
		tcp->queue_sent = 0;
	}
	buffer_append_bytes(&tcp->queue, bytes, length);
	return !tcp->queue.failed;
}

/* Returns: the bytes that the system took. */
static size_t send_parts(struct tcp *tcp, const struct iovec *parts, size_t count)
{
	const int flags = MSG_NOSIGNAL | (tcp->transport.more_follows ? MSG_MORE : 0);
	const struct msghdr message = { .msg_iov = (struct iovec *)parts, .msg_iovlen = count };
	const ssize_t sent = count == 1
	                             ? syscall(SYS_sendto, tcp->socket, parts->iov_base, parts->iov_len, flags, NULL, 0)
	                             : sendmsg(tcp->socket, &message, flags);
	if (sent < 0 && errno != EAGAIN && errno != EINTR)
		tcp->write_error = -errno;
	return sent < 0 ? 0 : (size_t)sent;
}

static bool tcp_write(struct transport *transport, const struct iovec *parts, size_t count)
{
	struct tcp *tcp = tcp_of(transport);
	if (tcp->write_error)
		return false;
	size_t sent = tcp->connecting || tcp->queue.length ? 0 : send_parts(tcp, parts, count);
	for (size_t i = 0; i < count && !tcp->write_error; i++) {
		const size_t skip = sent < parts[i].iov_len ? sent : parts[i].iov_len;
		sent -= skip;
		if (skip < parts[i].iov_len && !enqueue(tcp, (char *)parts[i].iov_base + skip, parts[i].iov_len - skip))
			tcp->write_error = UV_ENOMEM;
	}
	if (tcp->write_error)
		shutdown(tcp->socket, SHUT_RDWR); /* wakes the reader, who still gets what has arrived */
	update_poll(tcp);
	return !tcp->write_error;
}

static void send_queue(struct tcp *tcp)
{
	const struct iovec part = { tcp->queue.bytes + tcp->queue_sent, tcp->queue.length - tcp->queue_sent };
	if (!tcp->write_error)
		tcp->queue_sent += send_parts(tcp, &part, 1);
	if (!tcp->write_error && tcp->queue_sent < tcp->queue.length)
		return;
	drop_queue(tcp);
	if (tcp->shutting_down)
		shutdown(tcp->socket, SHUT_WR);
	if (tcp->transport.events->drained)
		tcp->transport.events->drained(tcp->transport.owner);
}

static void end(struct tcp *tcp, int error)
{
	tcp->ended = true;
	tcp->transport.events->ended(tcp->transport.owner, error, uv_strerror(error));
}

static void receive(struct tcp *tcp)
{
	char bytes[READ_SIZE << READ_DOUBLINGS_MAX];
	const ssize_t room = READ_SIZE << tcp->read_doublings;
	/* Other connections have pushed the owner out of the cache. Fetching it now overlaps with the system call. */
	for (size_t line = 0; line < OWNER_LINES; line++)
		__builtin_prefetch((char *)tcp->transport.owner + line * CACHE_LINE);
	const ssize_t length = syscall(SYS_recvfrom, tcp->socket, bytes, room, 0, NULL, NULL);
	if (length == room && tcp->read_doublings < READ_DOUBLINGS_MAX)
		tcp->read_doublings++;
	if (length > 0)
		tcp->transport.events->received(tcp->transport.owner, bytes, (size_t)length);
	else if (length == 0)
		end(tcp, tcp->write_error ? tcp->write_error : UV_EOF);
	else if (errno != EAGAIN && errno != EINTR)
		end(tcp, -errno);
}

static void finish_connecting(struct tcp *tcp)
{
	int error = 0;
	socklen_t size = sizeof(error);
	getsockopt(tcp->socket, SOL_SOCKET, SO_ERROR, &error, &size);
	tcp->connecting = false;
	if (error) {
		tcp->write_error = -error;
		drop_queue(tcp);
		end(tcp, -error);
		return;
	}
	if (tcp->shutting_down && !tcp->queue.length)
		shutdown(tcp->socket, SHUT_WR);
	if (tcp->transport.events->opened)
		tcp->transport.events->opened(tcp->transport.owner);
}

static void on_ready(uv_poll_t *poll, int status, int ready)
{
	struct tcp *tcp = (struct tcp *)poll;
	if (status < 0) { /* libuv has stopped polling; the next system call tells the real error */
		tcp->watched = 0;
		ready = UV_READABLE | UV_WRITABLE | UV_DISCONNECT;
	}
	if (ready & UV_DISCONNECT)
		tcp->peer_is_done = true;
	if (tcp->connecting)
		finish_connecting(tcp);
	if (ready & UV_WRITABLE && tcp->queue.length && !tcp->closed)
		send_queue(tcp);
	if (ready & UV_READABLE && reads(tcp) && !tcp->ended && !tcp->closed)
		receive(tcp);
	update_poll(tcp);
}

static size_t tcp_queued(const struct transport *transport)
{
	const struct tcp *tcp = tcp_of(transport);
	return tcp->queue.length - tcp->queue_sent;
}

static void tcp_pause(struct transport *transport, bool paused)
{
	struct tcp *tcp = tcp_of(transport);
	tcp->paused = paused;
	if (paused)
		tcp->read_doublings = 0;
	update_poll(tcp);
}

static void tcp_shutdown(struct transport *transport)
{
	struct tcp *tcp = tcp_of(transport);
	tcp->shutting_down = true;
	if (!tcp->connecting && !tcp->queue.length)
		shutdown(tcp->socket, SHUT_WR);
}

static void on_closed(uv_handle_t *handle)
{
	free(handle);
}

static void tcp_close(struct transport *transport)
{
	struct tcp *tcp = tcp_of(transport);
	tcp->closed = true;
	drop_queue(tcp);
	uv_close((uv_handle_t *)&tcp->poll, on_closed);
	close(tcp->socket);
}

static int wrap(uv_loop_t *loop, int socket, bool connecting, struct transport **transport)
{
	static const struct transport_methods methods = { tcp_write, tcp_queued, tcp_pause, tcp_shutdown, tcp_close };
	struct tcp *tcp = calloc(1, sizeof(*tcp));
	const int error = tcp ? uv_poll_init_socket(loop, &tcp->poll, socket) : UV_ENOMEM;
	if (error) {
		free(tcp);
		close(socket);
		return error;
	}
	tcp->transport.methods = &methods;
	tcp->socket = socket;
	tcp->connecting = connecting;
	update_poll(tcp);
	*transport = &tcp->transport;
	return 0;
}

static void enable(int socket, int level, int option)
{
	const int on = 1;
	setsockopt(socket, level, option, &on, sizeof(on));
}

/* Accepted sockets inherit their listener's options. */
static int open_socket(const union address *address)
{
	const int opened = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (opened < 0)
		return -errno;
	enable(opened, IPPROTO_TCP, TCP_NODELAY);
	enable(opened, SOL_SOCKET, SO_KEEPALIVE);
	return opened;
}

static int close_with_errno(int socket)
{
	const int error = -errno;
	close(socket);
	return error;
}

int ps_tcp_connect(uv_loop_t *loop, const union address *address, struct transport **transport)
{
	const int socket = open_socket(address);
	if (socket < 0)
		return socket;
	if (connect(socket, &address->any, ps_address_size(address)) && errno != EINPROGRESS)
		return close_with_errno(socket);
	return wrap(loop, socket, true, transport);
}

int ps_tcp_adopt(uv_loop_t *loop, int socket, struct transport **transport)
{
	return wrap(loop, socket, false, transport);
}

int ps_tcp_descriptor(const struct transport *transport)
{
	return tcp_of(transport)->socket;
}

/* The first socket binds without SO_REUSEPORT, so that starting a second server on the port is an error. Otherwise the
 * two would silently share its connections. */
static int listen_on(const union address *address, bool is_first)
{
	const int socket = open_socket(address);
	if (socket < 0)
		return socket;
	enable(socket, SOL_SOCKET, SO_REUSEADDR);
	if (!is_first)
		enable(socket, SOL_SOCKET, SO_REUSEPORT);
	if (bind(socket, &address->any, ps_address_size(address)))
		return close_with_errno(socket);
	enable(socket, SOL_SOCKET, SO_REUSEPORT);
	return listen(socket, SOMAXCONN) ? close_with_errno(socket) : socket;
}

int ps_tcp_listen(union address *address, int *sockets, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const int socket = listen_on(address, i == 0);
		if (socket < 0) {
			while (i)
				close(sockets[--i]);
			return socket;
		}
		sockets[i] = socket;
		getsockname(socket, &address->any, &(socklen_t){ sizeof(*address) });
	}
	return 0;
}
