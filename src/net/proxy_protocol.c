#include "net/proxy_protocol.h"

#include <stdlib.h>

#include "util/buffer.h"
#include "util/log.h"

struct proxy_layer {
	struct transport transport;
	struct transport *lower;
	const struct listen_settings *const *settings;
	struct peer *peer;
	struct buffer header; /* as much as has come */
	bool has_header, has_ended;
	uv_idle_t reaper; /* never started: closing it frees the layer on the loop's next turn */
};

static void on_ended(void *owner, int error, const char *reason)
{
	struct proxy_layer *layer = owner;
	if (layer->has_ended)
		return;
	layer->has_ended = true;
	transport_pause(layer->lower, true);
	layer->transport.events->ended(layer->transport.owner, error, reason);
}

/* Takes the header's bytes from `input`, and sets has_header once it is whole. */
static void read_header(struct proxy_layer *layer, struct penstock_text *input)
{
	const size_t before = layer->header.length, room = PROXY_HEADER_MAX - before;
	buffer_append(&layer->header, text_head(*input, input->length < room ? input->length : room));
	union address source = { .any.sa_family = AF_UNSPEC };
	const int length = layer->header.failed ? -1 : ps_proxy_header_parse(buffer_text(&layer->header), &source);
	if (length < 0) {
		LOG_WARNING("%s did not start with a PROXY header, which proxy_protocol requires", layer->peer->text);
		on_ended(layer, UV_EPROTO, "no valid PROXY header");
	}
	if (length <= 0)
		return;
	const struct client_settings *clients = &(*layer->settings)->clients;
	if (source.any.sa_family != AF_UNSPEC)
		ps_peer_init(layer->peer, clients, &source);
	if (!ps_peer_acquire_quota(layer->peer, clients)) {
		on_ended(layer, UV_EMFILE, "too many connections");
		return;
	}
	ps_buffer_free(&layer->header);
	*input = text_from(*input, (size_t)length - before);
	layer->has_header = true;
}

static void on_received(void *owner, const char *bytes, size_t length)
{
	struct proxy_layer *layer = owner;
	struct penstock_text input = { bytes, length };
	if (!layer->has_header)
		read_header(layer, &input);
	if (layer->has_header && input.length)
		layer->transport.events->received(layer->transport.owner, input.bytes, input.length);
}

static void on_drained(void *owner)
{
	const struct proxy_layer *layer = owner;
	if (layer->transport.events->drained)
		layer->transport.events->drained(layer->transport.owner);
}

static bool layer_write(struct transport *transport, const struct iovec *parts, size_t count)
{
	return transport_writev(((struct proxy_layer *)transport)->lower, parts, count);
}

static size_t layer_queued(const struct transport *transport)
{
	return transport_queued(((const struct proxy_layer *)transport)->lower);
}

static void layer_pause(struct transport *transport, bool paused)
{
	struct proxy_layer *layer = (struct proxy_layer *)transport;
	transport_pause(layer->lower, paused || layer->has_ended);
}

static void layer_shutdown(struct transport *transport)
{
	transport_shutdown(((struct proxy_layer *)transport)->lower);
}

static void on_closed(uv_handle_t *reaper)
{
	free(reaper->data);
}

static void layer_close(struct transport *transport)
{
	struct proxy_layer *layer = (struct proxy_layer *)transport;
	ps_buffer_free(&layer->header);
	transport_close(layer->lower);
	uv_close((uv_handle_t *)&layer->reaper, on_closed);
}

int ps_proxy_protocol_accept(uv_loop_t *loop, const struct listen_settings *const *settings, struct peer *peer,
                             struct transport **transport)
{
	static const struct transport_methods methods = { layer_write, layer_queued, layer_pause, layer_shutdown,
		                                          layer_close };
	static const struct transport_events events = { NULL, on_received, on_drained, on_ended };
	if (!peer->trusted)
		LOG_WARNING("refused %s: with proxy_protocol, only trusted_proxies may connect", peer->text);
	struct proxy_layer *layer = peer->trusted ? malloc(sizeof(*layer)) : NULL;
	if (!layer) {
		transport_close(*transport);
		*transport = NULL;
		return peer->trusted ? UV_ENOMEM : UV_EACCES;
	}
	*layer = (struct proxy_layer){
		.transport.methods = &methods, .lower = *transport, .settings = settings, .peer = peer
	};
	uv_idle_init(loop, &layer->reaper);
	layer->reaper.data = layer;
	transport_own(layer->lower, &events, layer);
	*transport = &layer->transport;
	return 0;
}
