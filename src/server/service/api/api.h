/* The `api` listener, as one worker runs it: decisions as JSON, and forward auth. */
#pragma once

#include "http/server.h"
#include "server/service/common/context.h"

struct api_server {
	struct http_server server;
	const struct service_listener *listener;
	size_t held_body_bytes;   /* in all its requests */
	struct buffer attributes; /* it is used within one event, so the requests share it */
};

void api_open(struct api_server *api, const struct service_listener *listener);
void api_close(struct api_server *api);
