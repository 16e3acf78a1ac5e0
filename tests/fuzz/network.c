#include "network.h"

#include "core/table/key.h"
#include "net/resolver.h"

struct far_end far_ends[FAR_ENDS_MAX];
size_t far_end_count;

static struct far_end *still_open(const struct transport *transport)
{
	struct far_end *end = (struct far_end *)transport;
	REQUIRE(!end->is_closed);
	return end;
}

static bool on_write(struct transport *transport, const struct iovec *parts, size_t count)
{
	for (size_t i = 0; i < count; i++)
		buffer_append(&still_open(transport)->heard,
		              (struct penstock_text){ parts[i].iov_base, parts[i].iov_len });
	return true;
}

static size_t on_queued(const struct transport *transport)
{
	still_open(transport);
	return 0;
}

static void on_pause(struct transport *transport, bool paused)
{
	(void)paused;
	still_open(transport);
}

static void on_shutdown(struct transport *transport)
{
	still_open(transport);
}

static void on_close(struct transport *transport)
{
	still_open(transport)->is_closed = true;
}

void network_reset(void)
{
	for (; far_end_count; far_end_count--) {
		REQUIRE(far_ends[far_end_count - 1].is_closed);
		ps_buffer_free(&far_ends[far_end_count - 1].heard);
	}
}

struct far_end *network_call(void)
{
	static const struct transport_methods methods = { on_write, on_queued, on_pause, on_shutdown, on_close };
	far_ends[far_end_count] = (struct far_end){ .transport.methods = &methods, .is_open = true };
	return &far_ends[far_end_count++];
}

bool network_connect(void)
{
	bool any = false;
	for (struct far_end *end = far_ends; end < far_ends + far_end_count; end++) {
		if (end->is_open || end->is_closed)
			continue;
		any = end->is_open = true;
		if (end->transport.events->opened)
			end->transport.events->opened(end->transport.owner);
	}
	return any;
}

void far_end_send(struct far_end *end, struct penstock_text bytes, bool in_pieces, void (*between)(void))
{
	while (bytes.length && !end->is_closed && !end->has_ended) {
		const size_t length = in_pieces ? 1 + fuzz_random(fuzz_random(2) ? 3 : bytes.length) : bytes.length;
		const struct penstock_text piece = fuzz_take_bytes(&bytes, length);
		char *exact = fuzz_copy(piece);
		end->transport.events->received(end->transport.owner, exact, piece.length);
		free(exact);
		if (between)
			between();
	}
}

void far_end_hang_up(struct far_end *end, int error)
{
	if (end->is_closed || end->has_ended)
		return;
	end->has_ended = true;
	end->transport.events->ended(end->transport.owner, error, "hung up");
}

/* All by the same amount, so that libuv's heap stays in order. */
static void hasten(uv_handle_t *handle, void *milliseconds)
{
	if (handle->type == UV_TIMER && uv_is_active(handle))
		((uv_timer_t *)handle)->timeout -= *(unsigned *)milliseconds;
}

void network_pass_time(uv_loop_t *loop, unsigned milliseconds)
{
	fuzz_now_ns += milliseconds * PENSTOCK_MILLISECOND;
	uv_walk(loop, hasten, &milliseconds);
}

int __wrap_ps_tcp_connect(uv_loop_t *loop, const union address *address, struct transport **transport)
{
	(void)loop, (void)address;
	if (far_end_count == FAR_ENDS_MAX)
		return UV_EMFILE;
	struct far_end *end = network_call();
	end->is_outgoing = true;
	end->is_open = false;
	*transport = &end->transport;
	return 0;
}

__typeof__(ps_resolver_start) __real_ps_resolver_start;

/* An address needs no lookup. */
struct resolver *__wrap_ps_resolver_start(uv_loop_t *loop, const struct endpoint *endpoint, resolver_callback *callback,
                                          void *owner)
{
	return __real_ps_resolver_start(loop, &(struct endpoint){ .host = "127.0.0.1", .port = endpoint->port },
	                                callback, owner);
}

int __wrap_clock_gettime(clockid_t id, struct timespec *time)
{
	(void)id;
	*time = (struct timespec){ fuzz_now_ns / PENSTOCK_SECOND, fuzz_now_ns % PENSTOCK_SECOND };
	return 0;
}

uint64_t __wrap_uv_now(const uv_loop_t *loop)
{
	(void)loop;
	return (uint64_t)(fuzz_now_ns / PENSTOCK_MILLISECOND);
}

int __wrap_ps_key_secret_random(struct key_secret *secret)
{
	*secret = (struct key_secret){ { 1 } };
	return 0;
}
