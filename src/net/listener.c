#include "net/listener.h"

#include <errno.h>
#include <unistd.h>

#include "net/tcp.h"
#include "util/log.h"

#define ACCEPTS_PER_TURN 32
#define BACKOFF_MS 100

/* Returns: 0 after `most` attempts, else the error that ended them. */
static int accept_some(struct listener *listener, int most)
{
	for (int i = 0; i < most; i++) {
		union address from = { 0 };
		socklen_t size = sizeof(from);
		struct transport *transport;
		const int socket = accept4(listener->socket, &from.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
		if (socket < 0 && errno != ECONNABORTED && errno != EINTR)
			return -errno;
		if (socket >= 0 && !ps_tcp_adopt(listener->poll.loop, socket, &transport))
			listener->accepted(listener, transport, &from);
	}
	return 0;
}

static void resume(uv_timer_t *timer);

static void on_readable(uv_poll_t *poll, int status, int events)
{
	(void)events;
	struct listener *listener = CONTAINER_OF(poll, struct listener, poll);
	const int error = status ? status : accept_some(listener, ACCEPTS_PER_TURN);
	if (!error || error == UV_EAGAIN)
		return;
	/* Most likely the process is out of descriptors. The socket stays readable, so polling it would spin. */
	LOG_ERROR("cannot accept connections: %s", uv_strerror(error));
	uv_poll_stop(poll);
	uv_timer_start(&listener->backoff, resume, BACKOFF_MS, 0);
}

static void resume(uv_timer_t *timer)
{
	uv_poll_start(&CONTAINER_OF(timer, struct listener, backoff)->poll, UV_READABLE, on_readable);
}

int ps_listener_open(struct listener *listener, struct loop *loop, int socket)
{
	const int error = uv_poll_init_socket(&loop->uv, &listener->poll, socket);
	if (error) {
		close(socket);
		return error;
	}
	listener->socket = socket;
	listener->open = true;
	uv_timer_init(&loop->uv, &listener->backoff);
	return uv_poll_start(&listener->poll, UV_READABLE, on_readable);
}

void ps_listener_close(struct listener *listener)
{
	if (!listener->open)
		return;
	listener->open = false;
	accept_some(listener, SOMAXCONN);
	uv_close((uv_handle_t *)&listener->poll, NULL);
	uv_close((uv_handle_t *)&listener->backoff, NULL);
	close(listener->socket);
}
