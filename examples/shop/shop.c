/* A tiny web shop to put behind the gateway: GET / lists its items, and POST /buy/ITEM places an order.
 * It listens on a free loopback port, which it prints, and gives each connection a thread.
 * It accepts up to SHOP_ORDER_RATE orders a second (default 2000). */
#include <arpa/inet.h>
#include <penstock/penstock.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "orders.h"

struct request {
	char method[16];
	char path[256]; /* without its query */
	bool is_last;   /* the last request on its connection */
};

static const char *const items[] = { "kettle", "lamp", "teapot" };
static struct penstock_limiter *order_limiter;

static bool read_request(FILE *client, struct request *request)
{
	char line[16384];
	if (!fgets(line, sizeof line, client) || sscanf(line, "%15s %255[^? ]", request->method, request->path) != 2)
		return false;
	long body_bytes = 0;
	request->is_last = strstr(line, " HTTP/1.0");
	while (fgets(line, sizeof line, client) && strcmp(line, "\r\n") != 0) {
		if (!strncasecmp(line, "Content-Length:", 15))
			body_bytes = strtol(line + 15, NULL, 10);
		if (!strncasecmp(line, "Transfer-Encoding:", 18) || !strncasecmp(line, "Connection: close", 17))
			request->is_last = true;
	}
	while (body_bytes > 0 && fgetc(client) != EOF)
		body_bytes--;
	return !feof(client) && !ferror(client);
}

/* This function and the next return the code and reason for the status line. */
static const char *order(const char *item, char *body, size_t size)
{
	if (penstock_take(order_limiter, NULL, 0, 1).verdict != PENSTOCK_ALLOW) {
		snprintf(body, size, "{\"error\": \"too many orders\"}\n");
		return "429 Too Many Requests";
	}
	const unsigned long number = orders_place(item);
	if (!number) {
		snprintf(body, size, "{\"error\": \"the database is busy\"}\n");
		return "503 Service Unavailable";
	}
	snprintf(body, size, "{\"order\": %lu, \"item\": \"%s\"}\n", number, item);
	return "200 OK";
}

static const char *answer(const struct request *request, char *body, size_t size)
{
	if (!strcmp(request->path, "/")) {
		snprintf(body, size, "{\"items\": [\"%s\", \"%s\", \"%s\"]}\n", items[0], items[1], items[2]);
		return "200 OK";
	}
	const bool is_order = !strcmp(request->method, "POST") && !strncmp(request->path, "/buy/", 5);
	for (size_t i = 0; is_order && i < sizeof items / sizeof *items; i++)
		if (!strcmp(request->path + 5, items[i]))
			return order(items[i], body, size);
	snprintf(body, size, "{\"error\": \"try GET / or POST /buy/%s\"}\n", items[0]);
	return "404 Not Found";
}

static void *serve(void *client)
{
	struct request request = { 0 };
	while (!request.is_last && read_request(client, &request)) {
		char body[256];
		const char *status = answer(&request, body, sizeof body);
		dprintf(fileno(client),
		        "HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n%s\r\n%s", status,
		        strlen(body), request.is_last ? "Connection: close\r\n" : "",
		        strcmp(request.method, "HEAD") ? body : "");
	}
	fclose(client);
	return NULL;
}

static void start_serving(int connection)
{
	FILE *client = fdopen(connection, "r");
	pthread_t thread;
	if (!client)
		close(connection);
	else if (pthread_create(&thread, NULL, serve, client))
		fclose(client);
	else
		pthread_detach(thread);
}

static bool limit_orders(void)
{
	const char *rate = getenv("SHOP_ORDER_RATE");
	const struct penstock_limit limit = { .algorithm = PENSTOCK_TOKEN_BUCKET,
		                              .count = rate ? strtoull(rate, NULL, 10) : 2000,
		                              .period_ns = PENSTOCK_SECOND };
	const int error = penstock_limiter_new(&limit, NULL, &order_limiter);
	if (error)
		fprintf(stderr, "shop: cannot limit orders: %s\n", strerror(-error));
	return !error;
}

int main(void)
{
	if (!limit_orders() || !orders_open())
		return 1;
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t size = sizeof address;
	const int listener = socket(AF_INET, SOCK_STREAM, 0);
	if (listener < 0 || bind(listener, (struct sockaddr *)&address, size) || listen(listener, SOMAXCONN) ||
	    getsockname(listener, (struct sockaddr *)&address, &size)) {
		perror("shop: cannot listen");
		return 1;
	}
	printf("%d\n", ntohs(address.sin_port));
	fflush(stdout);

	signal(SIGPIPE, SIG_IGN);
	for (;;) {
		const int connection = accept(listener, NULL, NULL);
		if (connection >= 0)
			start_serving(connection);
		else
			usleep(10000); /* out of descriptors, most likely */
	}
}
