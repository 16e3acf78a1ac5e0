/* The start of a connection with the PROXY protocol. How it is cut into reads must not matter. */
#include <arpa/inet.h>

#include "net/proxy_protocol.h"
#include "network.h"

static uv_loop_t loop;

struct reception {
	struct peer peer;
	struct buffer passed;
	bool refused;
};

void fuzz_start(void)
{
	REQUIRE(!uv_loop_init(&loop));
}

static void on_received(void *owner, const char *bytes, size_t length)
{
	struct reception *reception = owner;
	REQUIRE(!reception->refused);
	buffer_append(&reception->passed, (struct penstock_text){ bytes, length });
}

static void on_ended(void *owner, int error, const char *reason)
{
	struct reception *reception = owner;
	REQUIRE(!reception->refused && error == UV_EPROTO && reason);
	reception->refused = true;
}

static struct reception receive(struct penstock_text input, bool in_pieces)
{
	static const struct transport_events events = { .received = on_received, .ended = on_ended };
	static const struct listen_settings listener = { .clients.proxy_protocol = true }, *settings = &listener;
	struct reception reception = { .peer = { .trusted = true, .text_length = 8, .text = "10.0.0.1" } };
	struct far_end *end = network_call();
	struct transport *transport = &end->transport;
	REQUIRE(!ps_proxy_protocol_accept(&loop, &settings, &reception.peer, &transport));
	transport_own(transport, &events, &reception);
	far_end_send(end, input, in_pieces, NULL);
	transport_close(transport);
	uv_run(&loop, UV_RUN_DEFAULT);
	network_reset();
	return reception;
}

void fuzz(struct penstock_text input)
{
	struct reception whole = receive(input, false), cut = receive(input, true);
	REQUIRE(whole.refused == cut.refused && !strcmp(whole.peer.text, cut.peer.text));
	REQUIRE_SAME(buffer_text(&whole.passed), buffer_text(&cut.passed));
	union address source;
	const int length = ps_proxy_header_parse(input, &source);
	REQUIRE(length <= PROXY_HEADER_MAX && whole.refused == (length < 0));
	REQUIRE_SAME(buffer_text(&whole.passed), length > 0 ? text_from(input, (size_t)length) : TEXT(""));
	REQUIRE(inet_pton(strchr(whole.peer.text, ':') ? AF_INET6 : AF_INET, whole.peer.text, &source) == 1);
	ps_buffer_free(&whole.passed);
	ps_buffer_free(&cut.passed);
}
