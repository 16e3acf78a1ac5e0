/* The `api` listener, as one worker runs it: decisions as JSON, and forward auth. */
#pragma once

#include "http/server.h"
#include "node/call/worker.h"
#include "server/frontend/cors.h"
#include "server/frontend/jwt/jwt.h"

struct api_server {
	struct http_server server;
	struct call_worker *worker;
	const struct service_endpoint *endpoint;
	size_t held_body_bytes;
	struct buffer attributes, scratch;
};

void api_open(struct api_server *api, struct call_worker *worker, const struct service_endpoint *endpoint);
void api_close(struct api_server *api);
