/* Usage: gateway_floor PORT STATUS REQUEST_BODY_BYTES ANSWER_BODY_BYTES
 * The least that an HTTP server can do: find where each request ends, and send one fixed answer for it. What it costs
 * is the kernel's TCP. It also serves as the upstream. */
#include <arpa/inet.h>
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
#define ANSWERS_BYTES (2 << 20)

static char answers[ANSWERS_BYTES]; /* the one answer, over and over */
static size_t answer_bytes, request_body_bytes;
static struct progress {
	size_t line_bytes; /* of the line that the connection is in the middle of */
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
	                               ? recv(client, answers, progress->body_left, MSG_TRUNC) /* only drops them */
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

static void watch(int poller, int socket)
{
	if (socket < 0 || socket >= SOCKETS_MAX ||
	    epoll_ctl(poller, EPOLL_CTL_ADD, socket, &(struct epoll_event){ .events = EPOLLIN, .data.fd = socket })) {
		perror("gateway_floor");
		exit(1);
	}
	progresses[socket] = (struct progress){ 0 };
}

static int listen_on(uint16_t port)
{
	const struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } };
	const int listener = socket(AF_INET, SOCK_STREAM, 0);
	const int on = 1;
	if (listener < 0 || setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) ||
	    bind(listener, (const struct sockaddr *)&address, sizeof address) || listen(listener, SOMAXCONN))
		return -1;
	return listener;
}

int main(int argc, char **argv)
{
	if (argc != 5)
		return 2;
	request_body_bytes = strtoul(argv[3], NULL, 10);
	answer_bytes = strtoul(argv[4], NULL, 10);
	memset(answers, 'x', sizeof answers);
	char head[128];
	const int head_bytes = snprintf(
	        head, sizeof head, "HTTP/1.1 %.3s Fixed\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n\r\n",
	        argv[2], answer_bytes);
	memcpy(answers, head, (size_t)head_bytes);
	answer_bytes += (size_t)head_bytes;
	for (size_t i = answer_bytes; i < sizeof answers; i++)
		answers[i] = answers[i - answer_bytes];

	const int poller = epoll_create1(0);
	const int listener = listen_on((uint16_t)strtoul(argv[1], NULL, 10));
	watch(poller, listener);
	for (;;) {
		struct epoll_event events[128];
		const int count = epoll_wait(poller, events, 128, -1);
		for (int i = 0; i < count; i++) {
			if (events[i].data.fd == listener)
				watch(poller, accept(listener, NULL, NULL));
			else
				serve(events[i].data.fd);
		}
	}
}
