/* The `envoy` listener: unary gRPC calls over HTTP/2. */
#pragma once

#include "server/service/channel.h"

extern const struct channel_protocol grpc_protocol;
