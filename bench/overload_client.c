/* Usage: overload_client PORT SECONDS RATE CLIENTS
 * Places orders with the example shop on loopback, and prints "start latency status" for each order, with times in
 * seconds. With a RATE, orders are sent at random times whether or not earlier ones have been answered, and latency
 * counts from when each was due. With a RATE of 0, each of the CLIENTS orders again as soon as it has its answer. A
 * client gives up after a second, and the order's status is then 0. */
#include <arpa/inet.h>
#include <errno.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#define PATIENCE 1.0
#define SWEEP_EVERY 0.02
#define CLIENTS_MAX 16384
#define EVENTS_MAX 64

static const char ORDER[] = "POST /buy/teapot HTTP/1.1\r\nHost: shop\r\nContent-Length: 0\r\n\r\n";

static struct client {
	int socket; /* 0 if it has none */
	bool is_busy, has_sent;
	double due;
	size_t length;
	char answer[1024];
} clients[CLIENTS_MAX], *idle[CLIENTS_MAX];

static size_t client_count, idle_count;
static struct sockaddr_in shop = { .sin_family = AF_INET };
static int poller;

static double seconds(void)
{
	static double start;
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	const double time = (double)now.tv_sec + (double)now.tv_nsec / 1e9;
	start = start > 0 ? start : time;
	return time - start;
}

static void finish(struct client *client, long status)
{
	if (client->is_busy) {
		printf("%.6f %.6f %ld\n", client->due, seconds() - client->due, status);
		idle[idle_count++] = client;
	}
	client->is_busy = false;
	if (status || client->socket <= 0)
		return;
	close(client->socket);
	client->socket = 0;
}

static void send_order(struct client *client)
{
	client->has_sent = send(client->socket, ORDER, sizeof ORDER - 1, MSG_NOSIGNAL) > 0;
}

static void order(double due)
{
	if (!idle_count) {
		printf("%.6f 0 0\n", due);
		return;
	}
	struct client *client = idle[--idle_count];
	*client = (struct client){ .socket = client->socket, .is_busy = true, .due = due };
	if (client->socket) {
		send_order(client);
		return;
	}
	client->socket = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	struct epoll_event wanted = { EPOLLIN | EPOLLOUT | EPOLLET, { .ptr = client } };
	if (client->socket < 0 ||
	    (connect(client->socket, (struct sockaddr *)&shop, sizeof shop) && errno != EINPROGRESS) ||
	    epoll_ctl(poller, EPOLL_CTL_ADD, client->socket, &wanted)) {
		perror("overload_client");
		exit(1);
	}
}

static void on_ready(struct client *client)
{
	if (client->is_busy && !client->has_sent)
		send_order(client);
	const ssize_t count =
	        read(client->socket, client->answer + client->length, sizeof client->answer - 1 - client->length);
	if (count < 0 && errno == EAGAIN)
		return;
	client->length += count > 0 ? (size_t)count : 0;
	const char *body = strstr(client->answer, "\r\n\r\n"), *length = strstr(client->answer, "Content-Length:");
	if (count <= 0)
		finish(client, 0);
	else if (body && length && strlen(body + 4) >= strtoul(length + strlen("Content-Length:"), NULL, 10))
		finish(client, strtol(client->answer + strlen("HTTP/1.1"), NULL, 10));
}

static void serve_until(double time)
{
	struct epoll_event events[EVENTS_MAX];
	const struct timespec pause = { 0, (long)(fmax(time - seconds(), 0) * 1e9) };
	const int count = epoll_pwait2(poller, events, EVENTS_MAX, &pause, NULL);
	for (int index = 0; index < count; index++)
		on_ready(events[index].data.ptr);
}

static void give_up_on_late_answers(double now)
{
	for (struct client *client = clients; client < clients + client_count; client++)
		if (client->is_busy && now - client->due > PATIENCE)
			finish(client, 0);
}

int main(int argc, char **argv)
{
	if (argc != 5 || (client_count = strtoul(argv[4], NULL, 10)) > CLIENTS_MAX) {
		fputs("Usage: overload_client PORT SECONDS RATE CLIENTS\n", stderr);
		return 2;
	}
	const double length = strtod(argv[2], NULL), rate = strtod(argv[3], NULL);
	shop.sin_port = htons((uint16_t)strtoul(argv[1], NULL, 10));
	shop.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	poller = epoll_create1(0);
	for (; idle_count < client_count; idle_count++)
		idle[idle_count] = &clients[idle_count];

	double due = rate > 0 ? 0 : INFINITY, sweep = 0;
	for (double now; (now = seconds()) < length || idle_count < client_count;) {
		while (due <= now && due < length) {
			order(due);
			due -= log(1 - drand48()) / rate;
		}
		while (rate == 0 && idle_count && now < length)
			order(now);
		if (now >= sweep) {
			give_up_on_late_answers(now);
			sweep = now + SWEEP_EVERY;
		}
		serve_until(due < length ? fmin(due, sweep) : sweep);
	}
	return 0;
}
