/* The `api` listener, as one worker runs it: decisions as JSON, and forward auth. */
#pragma once

#include "server/edge/cors.h"
#include "server/edge/jwt.h"
#include "server/http/server.h"
#include "server/service/desk.h"

struct api {
	struct http_server server;
	struct desk *desk;
	const struct door *door;
	size_t held_body_bytes;
	struct buffer attributes, scratch;
};

void api_open(struct api *api, struct desk *desk, const struct door *door);
void api_close(struct api *api);
