/* The `envoy` listener: unary gRPC calls over HTTP/2. */
#pragma once

#include "net/connection.h"

/* The context of its server is a struct service_listener. */
extern const struct net_protocol grpc_protocol;
