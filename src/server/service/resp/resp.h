/* The `resp` listener: decisions for any Redis client. */
#pragma once

#include "net/connection.h"

/* The context of its server is a struct service_listener. */
extern const struct net_protocol resp_protocol;
