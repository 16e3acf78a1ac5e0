/* The life of a connection, on a transport in memory. The tests expire its timeouts themselves. */
#include "test.h"

#include "net/connection.h"

static struct fake_socket {
	struct transport transport;
	size_t queued;
	bool is_paused, has_shut_down, is_closed;
} fake;

static struct loop loop;
static struct net_server server;
static struct net_protocol protocol;
static struct net_connection *connection;
static enum connection_state reported;
static bool has_drained;

int __wrap_ps_listener_open(void);

int __wrap_ps_listener_open(void)
{
	return 0;
}

/* The client takes nothing until a test lowers `queued`. */
static bool fake_write(struct transport *transport, const struct iovec *parts, size_t count)
{
	(void)transport;
	for (size_t i = 0; i < count; i++)
		fake.queued += parts[i].iov_len;
	return true;
}

static size_t fake_queued(const struct transport *transport)
{
	return ((const struct fake_socket *)transport)->queued;
}

static void fake_pause(struct transport *transport, bool paused)
{
	((struct fake_socket *)transport)->is_paused = paused;
}

static void fake_shutdown(struct transport *transport)
{
	((struct fake_socket *)transport)->has_shut_down = true;
}

static void fake_close(struct transport *transport)
{
	((struct fake_socket *)transport)->is_closed = true;
}

static bool on_open(struct net_connection *opened)
{
	connection = opened;
	return true;
}

static enum connection_state echo(struct net_connection *advanced, struct penstock_text received)
{
	buffer_append(&advanced->server->output, received);
	return reported;
}

static void on_close(struct net_connection *closed)
{
	assert_ptr_equal(closed, connection);
	connection = NULL;
}

static void on_drained(struct net_server *drained)
{
	has_drained = drained == &server;
}

static int accept_one(void **state)
{
	static const struct transport_methods methods = { fake_write, fake_queued, fake_pause, fake_shutdown,
		                                          fake_close };
	static const struct listen_settings settings = { .client_timeout_ns = PENSTOCK_HOUR,
		                                         .idle_timeout_ns = PENSTOCK_DAY };
	(void)state;
	fake = (struct fake_socket){ .transport.methods = &methods };
	protocol = (struct net_protocol){
		.size = sizeof(*connection), .open = on_open, .advance = echo, .close = on_close
	};
	reported = CONNECTION_IDLE;
	has_drained = false;
	assert_int_equal(ps_loop_init(&loop), 0);
	ps_net_server_init(&server, &loop, &protocol, &settings, NULL);
	assert_int_equal(ps_net_server_listen(&server, -1), 0);
	server.listener.accepted(&server.listener, &fake.transport, &(union address){ .v4.sin_family = AF_INET });
	return 0;
}

static int close_all(void **state)
{
	(void)state;
	ps_net_server_close(&server);
	ps_loop_close(&loop);
	return !fake.is_closed;
}

static void receive(size_t length, enum connection_state then)
{
	static const char bytes[HIGH_WATER_BYTES];
	reported = then;
	fake.transport.events->received(fake.transport.owner, bytes, length);
}

static void end_input(void)
{
	fake.transport.events->ended(fake.transport.owner, UV_EOF, "");
}

static bool waits_in(const struct timeout_queue *queue)
{
	return queue->pending.next == &connection->timeout.link;
}

static void expire(struct timeout_queue *queue)
{
	assert_true(waits_in(queue));
	timeout_stop(&connection->timeout);
	queue->expired(&connection->timeout);
}

TEST(the_timeout_follows_what_the_protocol_waits_for)
{
	assert_true(waits_in(&server.idle_timeouts));
	receive(0, CONNECTION_BUSY);
	assert_false(link_is_listed(&connection->timeout.link));
	receive(0, CONNECTION_RECEIVING);
	expire(&server.client_timeouts);
	assert_true(fake.is_closed);
}

TEST(a_slow_reader_is_kept_for_as_long_as_it_takes_any_output)
{
	receive(100, CONNECTION_IDLE);
	fake.queued--;
	expire(&server.client_timeouts);
	assert_false(fake.is_closed);
	expire(&server.client_timeouts);
	assert_true(fake.is_closed);
}

TEST(unsent_output_stops_reading_unless_the_protocol_is_full_duplex)
{
	receive(HIGH_WATER_BYTES, CONNECTION_IDLE);
	assert_true(fake.is_paused);
	protocol.is_full_duplex = true;
	receive(0, CONNECTION_BUSY);
	assert_false(fake.is_paused);
	receive(0, CONNECTION_FULL);
	assert_true(fake.is_paused);
}

TEST(a_client_that_finished_sending_waits_without_limit_only_in_full_duplex)
{
	receive(0, CONNECTION_BUSY);
	end_input();
	assert_true(waits_in(&server.linger_timeouts));
	protocol.is_full_duplex = true;
	receive(0, CONNECTION_BUSY);
	assert_false(link_is_listed(&connection->timeout.link));
	receive(0, CONNECTION_IDLE);
	assert_true(fake.is_closed);
}

TEST(a_finished_connection_ignores_input_and_lingers_until_the_client_closes)
{
	receive(0, CONNECTION_DONE);
	receive(100, CONNECTION_IDLE);
	assert_true(fake.has_shut_down && !fake.queued && waits_in(&server.linger_timeouts));
	end_input();
	assert_true(fake.is_closed);
}

TEST(draining_gives_an_idle_client_a_moment_for_a_last_request)
{
	ps_net_server_drain(&server, on_drained);
	receive(0, CONNECTION_IDLE);
	assert_false(has_drained);
	expire(&server.drain_timeouts);
	assert_true(has_drained);
}

int main(void)
{
#define ON_A_CONNECTION(test) cmocka_unit_test_setup_teardown(test, accept_one, close_all)
	const struct CMUnitTest tests[] = {
		ON_A_CONNECTION(the_timeout_follows_what_the_protocol_waits_for),
		ON_A_CONNECTION(a_slow_reader_is_kept_for_as_long_as_it_takes_any_output),
		ON_A_CONNECTION(unsent_output_stops_reading_unless_the_protocol_is_full_duplex),
		ON_A_CONNECTION(a_client_that_finished_sending_waits_without_limit_only_in_full_duplex),
		ON_A_CONNECTION(a_finished_connection_ignores_input_and_lingers_until_the_client_closes),
		ON_A_CONNECTION(draining_gives_an_idle_client_a_moment_for_a_last_request),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
