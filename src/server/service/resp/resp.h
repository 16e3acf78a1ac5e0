/* The `resp` listener: decisions for any Redis client. */
#pragma once

#include "server/service/channel.h"

extern const struct channel_protocol resp_protocol;
