/* Usage: gateway_load NAME=VALUE... < REQUESTS
 * Puts one short turn of load on a server on loopback, and prints the server's CPU time and the latencies as JSON. The
 * requests are separated by NUL and sent in rotation. ######## in a request is replaced by a key. The NAMEs are the
 * fields of `struct plan`. */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <sched.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "gateway_protocols.h"
#include "support/timing.h"

#define KEY_MARK "########"
#define REQUESTS_MAX 4096
#define REQUEST_BYTES_MAX (4 << 20)
#define CONNECTIONS_MAX 256
#define INPUT_BYTES (256 << 10)
#define KEPT_BYTES_MAX 2048
#define WARM_UP_NS 10000000
#define PATIENCE_MS 5000

static struct plan {
	const struct protocol *protocol;
	const char *admitted, *refused; /* the prefix of each kind of answer; any other answer is an error */
	int64_t port, pid, milliseconds, connections;
	int64_t depth; /* requests sent together; the next go when all are answered */
	int64_t rate;  /* requests a second, timed from when each was due; 0: as many as the server takes */
	int64_t keys;  /* how many keys to draw from; 0: every key is new, counting up from `first_key` */
	int64_t first_key;
	int64_t tls, resumes; /* these two and `reconnects` are 0 or 1 */
	int64_t reconnects;   /* open a new connection for each request */
} plan;

struct connection {
	SSL *ssl;
	int socket;
	bool resumes;
	int64_t unanswered, sent_ns;
	uint64_t sent;
	size_t skipping, kept_length;
	char kept[KEPT_BYTES_MAX]; /* the start of a reply or frame that has not fully arrived */
};

static struct request {
	struct bytes bytes;
	char *key;
} requests[REQUESTS_MAX];
static size_t request_count;
static struct connection connections[CONNECTIONS_MAX], *idle[CONNECTIONS_MAX];
static size_t idle_count;
static int poller;
static SSL_CTX *tls;
static struct latencies all, admitted;

static const char *text_option(char **arguments, const char *name)
{
	const size_t length = strlen(name);
	for (; *arguments; arguments++)
		if (!strncmp(*arguments, name, length) && (*arguments)[length] == '=')
			return *arguments + length + 1;
	errx(2, "%s= is missing", name);
}

static void read_plan(char **arguments)
{
#define NUMBER(name) .name = strtoll(text_option(arguments, #name), NULL, 10)
	plan = (struct plan){ protocol_named(text_option(arguments, "protocol")),
		              text_option(arguments, "admitted"),
		              text_option(arguments, "refused"),
		              NUMBER(port),
		              NUMBER(pid),
		              NUMBER(milliseconds),
		              NUMBER(connections),
		              NUMBER(depth),
		              NUMBER(rate),
		              NUMBER(keys),
		              NUMBER(first_key),
		              NUMBER(tls),
		              NUMBER(resumes),
		              NUMBER(reconnects) };
	if (!plan.protocol || plan.connections > CONNECTIONS_MAX)
		errx(2, "there is no such protocol, or there are too many connections");
}

static void read_requests(void)
{
	static char text[REQUEST_BYTES_MAX];
	const char *end = text + fread(text, 1, sizeof(text) - 1, stdin);
	for (char *at = text; at < end && request_count < REQUESTS_MAX; at += strlen(at) + 1) {
		requests[request_count++] = (struct request){ { at, strlen(at) }, strstr(at, KEY_MARK) };
		if ((strlen(at) + FRAMING_BYTES_MAX) * (size_t)plan.depth > REQUEST_BYTES_MAX)
			errx(2, "a request is too long");
	}
	if (!request_count)
		errx(2, "there is no request");
}

static struct bytes next_request(void)
{
	static size_t turn;
	const struct request *request = &requests[turn++ % request_count];
	int64_t key = plan.keys ? lrand48() % plan.keys : plan.first_key++;
	for (size_t place = strlen(KEY_MARK); request->key && place--; key /= 10)
		request->key[place] = (char)('0' + key % 10);
	return request->bytes;
}

static void open_connection(struct connection *connection, SSL_SESSION *session)
{
	const struct sockaddr_in address = { AF_INET, htons((uint16_t)plan.port), { htonl(INADDR_LOOPBACK) }, { 0 } };
	const int opened = socket(AF_INET, SOCK_STREAM, 0);
	*connection = (struct connection){ .socket = opened, .resumes = session };
	if (opened < 0 || setsockopt(opened, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) ||
	    connect(opened, (const struct sockaddr *)&address, sizeof(address)) ||
	    epoll_ctl(poller, EPOLL_CTL_ADD, opened, &(struct epoll_event){ EPOLLIN, { connection } }))
		err(1, "cannot connect");
	if (plan.tls && (fcntl(opened, F_SETFL, O_NONBLOCK) || !(connection->ssl = SSL_new(tls)) ||
	                 !SSL_set_fd(connection->ssl, opened) || !SSL_set_session(connection->ssl, session)))
		errx(1, "cannot set up TLS");
}

static void reconnect(struct connection *connection)
{
	SSL_SESSION *session = plan.resumes ? SSL_get1_session(connection->ssl) : NULL;
	if (session) /* otherwise freeing the connection would make the session unusable */
		SSL_set_shutdown(connection->ssl, SSL_SENT_SHUTDOWN);
	SSL_free(connection->ssl);
	close(connection->socket);
	open_connection(connection, session);
	SSL_SESSION_free(session);
}

/* Returns: whether the handshake is complete. */
static bool shake_hands(const struct connection *connection)
{
	const bool is_over = SSL_connect(connection->ssl) == 1;
	if (is_over ? SSL_session_reused(connection->ssl) != connection->resumes : !SSL_want_read(connection->ssl))
		errx(1, "the TLS handshake failed, or did not resume its session");
	return is_over;
}

static void send_requests(struct connection *connection, int64_t due_ns)
{
	static char output[REQUEST_BYTES_MAX];
	size_t length = 0;
	if (plan.reconnects && connection->sent)
		reconnect(connection);
	connection->sent_ns = due_ns;
	if (plan.tls && !connection->sent && !shake_hands(connection))
		return;
	for (; connection->unanswered < plan.depth; connection->unanswered++)
		length += plan.protocol->frame(output + length, next_request(), connection->sent++);
	if ((plan.tls ? SSL_write(connection->ssl, output, (int)length)
	              : send(connection->socket, output, length, MSG_NOSIGNAL)) != (ssize_t)length)
		err(1, "cannot send");
}

static bool starts_with(struct bytes bytes, const char *start)
{
	return *start && bytes.length >= strlen(start) && !memcmp(bytes.at, start, strlen(start));
}

/* An answer's latency is measured to the arrival of its start, not of its end. */
static void take_answers(struct connection *connection, struct bytes input)
{
	const int64_t latency_ns = wall_ns() - connection->sent_ns;
	for (struct piece piece = { .length = connection->skipping };;) {
		const size_t taken = piece.length < input.length ? piece.length : input.length;
		connection->skipping = piece.length - taken;
		input = (struct bytes){ input.at + taken, input.length - taken };
		if (!input.length || !(piece = plan.protocol->cut(input)).length)
			break;
		if (!piece.verdict.length)
			continue;
		if (starts_with(piece.verdict, plan.admitted))
			latencies_add(&admitted, latency_ns);
		else if (!starts_with(piece.verdict, plan.refused))
			errx(1, "an unexpected answer: %.*s", (int)piece.verdict.length, piece.verdict.at);
		latencies_add(&all, latency_ns);
		connection->unanswered--;
	}
	if (input.length > KEPT_BYTES_MAX)
		errx(1, "an answer's head is too long");
	memcpy(connection->kept, input.at, connection->kept_length = input.length);
}

static void receive(struct connection *connection)
{
	static char input[INPUT_BYTES];
	const bool was_busy = connection->unanswered || connection->skipping;
	if (plan.tls && !connection->sent) {
		send_requests(connection, connection->sent_ns);
		return;
	}
	memcpy(input, connection->kept, connection->kept_length);
	char *room = input + connection->kept_length;
	const ssize_t length = plan.tls ? SSL_read(connection->ssl, room, INPUT_BYTES - KEPT_BYTES_MAX)
	                                : recv(connection->socket, room, INPUT_BYTES - KEPT_BYTES_MAX, 0);
	if (length <= 0 && plan.tls && SSL_want_read(connection->ssl)) /* a session ticket, or part of a TLS record */
		return;
	if (length <= 0 && (was_busy || !plan.reconnects))
		errx(1, "the server closed a connection");
	if (length <= 0) {
		epoll_ctl(poller, EPOLL_CTL_DEL, connection->socket, NULL);
		return;
	}
	take_answers(connection, (struct bytes){ input, connection->kept_length + (size_t)length });
	if (was_busy && !connection->unanswered && !connection->skipping)
		idle[idle_count++] = connection;
}

/* Returns: when the next request is due. */
static int64_t send_what_is_due(int64_t due_ns, int64_t end_ns)
{
	while (idle_count) {
		const int64_t now_ns = wall_ns();
		if (now_ns >= end_ns || (plan.rate && now_ns < due_ns))
			break;
		send_requests(idle[--idle_count], plan.rate ? due_ns : now_ns);
		due_ns += plan.rate ? 1000000000 / plan.rate : 0;
	}
	return due_ns;
}

/* At a fixed rate this busy-polls, since requests are only microseconds apart. */
static void run_for(int64_t duration_ns)
{
	const int64_t end_ns = wall_ns() + duration_ns;
	int64_t due_ns = send_what_is_due(wall_ns(), end_ns);
	while (idle_count < (size_t)plan.connections || (plan.rate && wall_ns() < end_ns)) {
		struct epoll_event events[CONNECTIONS_MAX];
		const bool is_owed = idle_count < (size_t)plan.connections;
		const bool may_sleep = is_owed && (!plan.rate || !idle_count || wall_ns() >= end_ns);
		const int count = epoll_wait(poller, events, CONNECTIONS_MAX, may_sleep ? PATIENCE_MS : 0);
		if (!count && may_sleep)
			errx(1, "the server does not answer");
		if (!count)
			sched_yield();
		for (int i = 0; i < count; i++) {
			receive(events[i].data.ptr);
			due_ns = send_what_is_due(due_ns, end_ns);
		}
		due_ns = send_what_is_due(due_ns, end_ns);
	}
}

static int64_t server_cpu_ns(void)
{
	clockid_t clock;
	struct timespec spent;
	if (clock_getcpuclockid((pid_t)plan.pid, &clock) || clock_gettime(clock, &spent))
		errx(1, "cannot read the server's CPU time");
	return spent.tv_sec * 1000000000 + spent.tv_nsec;
}

int main(int argc, char **argv)
{
	(void)argc;
	read_plan(argv);
	read_requests();
	srand48(wall_ns());
	poller = epoll_create1(0);
	if (plan.tls && (tls = SSL_CTX_new(TLS_client_method()))) {
		SSL_CTX_clear_mode(tls, SSL_MODE_AUTO_RETRY);
		/* Use what browsers choose, whatever this system's defaults are. */
		SSL_CTX_set_ciphersuites(tls, "TLS_AES_128_GCM_SHA256");
		SSL_CTX_set1_groups_list(tls, "X25519");
	}
	for (; idle_count < (size_t)plan.connections; idle_count++)
		open_connection(idle[idle_count] = &connections[idle_count], NULL);
	run_for(WARM_UP_NS);
	memset(&all, 0, sizeof(all));
	memset(&admitted, 0, sizeof(admitted));

	const int64_t started_ns = wall_ns(), spent_ns = server_cpu_ns();
	run_for(plan.milliseconds * 1000000);
	printf("{\"wall_ns\": %ld, \"cpu_ns\": %ld, \"answers\": %lu, \"admitted\": %lu, \"next_key\": %ld, "
	       "\"p99_ns\": %ld, \"p999_ns\": %ld, \"admitted_p50_ns\": %ld, \"admitted_p99_ns\": %ld}\n",
	       wall_ns() - started_ns, server_cpu_ns() - spent_ns, all.count, admitted.count, plan.first_key,
	       latencies_percentile(&all, 99), latencies_percentile(&all, 99.9), latencies_percentile(&admitted, 50),
	       latencies_percentile(&admitted, 99));
	return 0;
}
