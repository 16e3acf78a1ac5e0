/* Usage: gateway_floor PORT STATUS REQUEST_BODY_BYTES ANSWER_BODY_BYTES
 *    or: gateway_floor PORT UPSTREAM_PORT
 * The first form does the least that an HTTP server can: it finds where each request ends, and sends one fixed answer
 * for it. Its cost is therefore that of the kernel's TCP stack. It also serves as the upstream. The second form does
 * the least that a proxy can: it passes bytes between each client and a separate upstream connection for that
 * client. */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <unistd.h>

#define SOCKETS_MAX 4096
#define READ_BYTES 4096
#define RELAY_BYTES (256 << 10)
#define ANSWERS_BYTES (2 << 20)

static char answers[ANSWERS_BYTES]; /* the one answer, over and over */
static size_t answer_bytes, request_body_bytes;
static struct progress {
	size_t line_bytes; /* bytes read so far of the current line */
	size_t body_left;
} progresses[SOCKETS_MAX];

static size_t count_requests(const char *at, const char *end, struct progress *progress)
{
	size_t count = 0;
	for (const char *newline; (newline = memchr(at, '\n', (size_t)(end - at))); progress->line_bytes = 0) {
		const bool is_blank = progress->line_bytes + (size_t)(newline - at) == 1;
		at = newline + 1;
		if (!is_blank)
			continue;
		const size_t here = MIN(request_body_bytes, (size_t)(end - at));
		progress->body_left = request_body_bytes - here;
		count += !progress->body_left;
		at += here;
	}
	progress->line_bytes += (size_t)(end - at);
	return count;
}

static void serve(int client)
{
	char input[READ_BYTES];
	struct progress *progress = &progresses[client];
	const ssize_t length = progress->body_left
	                               ? recv(client, answers, progress->body_left, MSG_TRUNC) /* discards the bytes */
	                               : recv(client, input, sizeof input, 0);
	size_t owed = 0;
	if (length > 0 && progress->body_left)
		owed = (progress->body_left -= (size_t)length) ? 0 : answer_bytes;
	else if (length > 0)
		owed = answer_bytes * count_requests(input, input + length, progress);
	if (length <= 0 || owed > sizeof answers ||
	    (owed && send(client, answers, owed, MSG_NOSIGNAL) != (ssize_t)owed))
		close(client);
}

static int partners[SOCKETS_MAX];

static void relay(int from)
{
	const ssize_t length = recv(from, answers, RELAY_BYTES, MSG_DONTWAIT);
	if (length > 0 ? send(partners[from], answers, (size_t)length, MSG_NOSIGNAL) == length
	               : length && errno == EAGAIN)
		return;
	shutdown(partners[from], SHUT_RDWR);
	partners[partners[from]] = SOCKETS_MAX - 1; /* a descriptor that is never open */
	close(from);
}

static void watch(int poller, int socket)
{
	if (socket < 0 || socket >= SOCKETS_MAX - 1 ||
	    epoll_ctl(poller, EPOLL_CTL_ADD, socket, &(struct epoll_event){ .events = EPOLLIN, .data.fd = socket })) {
		perror("gateway_floor");
		exit(1);
	}
	progresses[socket] = (struct progress){ 0 };
}

/* Listens on the port, or connects to it. */
static int open_socket(const char *port, bool listens)
{
	const struct sockaddr_in address = {
		AF_INET, htons((uint16_t)strtoul(port, NULL, 10)), { htonl(INADDR_LOOPBACK) }, { 0 }
	};
	const int opened = socket(AF_INET, SOCK_STREAM, 0);
	if (opened < 0 || setsockopt(opened, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)))
		return -1;
	if (listens)
		return bind(opened, (const struct sockaddr *)&address, sizeof address) || listen(opened, SOMAXCONN)
		               ? -1
		               : opened;
	return connect(opened, (const struct sockaddr *)&address, sizeof address) ? -1 : opened;
}

static void take_client(int poller, int listener, const char *upstream_port)
{
	const int client = accept(listener, NULL, NULL);
	watch(poller, client);
	if (!upstream_port)
		return;
	watch(poller, partners[client] = open_socket(upstream_port, false));
	partners[partners[client]] = client;
}

static void write_answers(const char *status, size_t body_bytes)
{
	const int head_bytes = snprintf(
	        answers, sizeof answers,
	        "HTTP/1.1 %.3s Fixed\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n\r\n", status, body_bytes);
	answer_bytes = (size_t)head_bytes + body_bytes;
	for (size_t i = (size_t)head_bytes; i < sizeof answers; i++)
		answers[i] = (char)(i < answer_bytes ? 'x' : answers[i - answer_bytes]);
}

int main(int argc, char **argv)
{
	const char *upstream_port = argc == 3 ? argv[2] : NULL;
	if (argc == 5) {
		request_body_bytes = strtoul(argv[3], NULL, 10);
		write_answers(argv[2], strtoul(argv[4], NULL, 10));
	} else if (!upstream_port) {
		return 2;
	}
	const int poller = epoll_create1(0);
	const int listener = open_socket(argv[1], true);
	watch(poller, listener);
	for (;;) {
		struct epoll_event events[128];
		const int count = epoll_wait(poller, events, 128, -1);
		for (int i = 0; i < count; i++) {
			if (events[i].data.fd == listener)
				take_client(poller, listener, upstream_port);
			else
				(upstream_port ? relay : serve)(events[i].data.fd);
		}
	}
}
