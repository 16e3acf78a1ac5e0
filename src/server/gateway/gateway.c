/* Sets up and frees what a worker's gateway needs. Requests are handled in request.c. */
#include <stdlib.h>

#include "server/gateway/request.h"

void gateway_hand_over_streams(struct gateway *gateway)
{
	assert(gateway->server->net.context != gateway || list_is_empty(&gateway->streams));
	LIST_FOR_EACH (struct proxied_request, proxied, &gateway->streams, link) {
		link_remove(&proxied->link);
		proxied_follow_reload(proxied);
		upstream_request_move(&proxied->outbound, &proxied->gateway->client);
		list_append(&proxied->gateway->streams, &proxied->link);
	}
}

static bool open_pools(struct gateway *gateway, struct loop *loop)
{
	const struct gateway_settings *settings = gateway->shared.settings;
	gateway->pools = calloc(settings->upstream_count, sizeof(*gateway->pools));
	if (!gateway->pools)
		return false;
	for (size_t i = 0; i < settings->upstream_count; i++) {
		const struct upstream *upstream = &settings->upstreams[i];
		if (!upstream_pool_init(&gateway->pools[gateway->pool_count++], loop, upstream->origins,
		                        upstream->origin_count))
			return false;
	}
	return true;
}

bool gateway_open(struct gateway *gateway, const struct gateway_shared *shared, struct http_server *server,
                  struct call_worker *calls, struct penstock_caller *caller)
{
	struct loop *loop = calls->loop;
	const struct gateway_settings *settings = shared->settings;
	*gateway = (struct gateway){ .shared = *shared, .caller = caller, .calls = calls, .server = server };
	list_init(&gateway->detached);
	list_init(&gateway->streams);
	upstream_client_init(&gateway->client, loop, &settings->upstream_timeouts);
	if (shared->access_log)
		access_writer_init(&gateway->access_writer, shared->access_log, loop);

	size_t input_count;
	const struct penstock_text *inputs = penstock_rules_inputs(settings->rules, &input_count);
	gateway->body_reader = ps_body_reader_new(inputs, input_count, "body.");
	gateway->routes = settings->routes ? ps_match_state_new(settings->routes) : NULL;
	const struct matcher *method_match = settings->method_rules.matcher;
	gateway->method_match = method_match ? ps_match_state_new(method_match) : NULL;
	gateway->verifier = shared->jwt ? jwt_verifier_new(shared->jwt, &loop->uv) : NULL;
	return gateway->body_reader && (gateway->routes || !settings->routes) && (gateway->verifier || !shared->jwt) &&
	       (gateway->method_match || !method_match) && open_pools(gateway, loop);
}

void gateway_end_detached(struct gateway *gateway)
{
	LIST_FOR_EACH (struct proxied_request, proxied, &gateway->detached, link)
		proxied_end_detached(proxied);
}

void gateway_close(struct gateway *gateway)
{
	gateway_end_detached(gateway);
	for (size_t i = 0; i < gateway->pool_count; i++)
		upstream_pool_close(&gateway->pools[i]);
	upstream_client_close(&gateway->client);
	jwt_verifier_close(gateway->verifier);
	if (gateway->shared.access_log)
		access_writer_close(&gateway->access_writer);
}

void gateway_free(struct gateway *gateway)
{
	ps_match_state_free(gateway->routes);
	ps_match_state_free(gateway->method_match);
	ps_body_reader_free(gateway->body_reader);
	ps_buffer_free(&gateway->resolved_target);
	ps_buffer_free(&gateway->repeat_key);
	ps_buffer_free(&gateway->repeat_costs);
	http_cached_response_free(&gateway->refusal.response);
	free(gateway->pools);
}
