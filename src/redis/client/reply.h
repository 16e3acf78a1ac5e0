/* Reads Redis's replies: the kinds of error, the items of arrays, and the addresses of other servers. */
#pragma once

#include <hiredis/hiredis.h>

#include "net/address.h"

enum redis_error {
	REDIS_ERROR_NONE,
	REDIS_ERROR_NO_SCRIPT,
	REDIS_ERROR_NO_MODULE, /* never from ps_reply_error: only the caller knows that it asked the module */
	REDIS_ERROR_MOVED,
	REDIS_ERROR_ASK,
	REDIS_ERROR_TRY_AGAIN,
	REDIS_ERROR_FENCED,
	REDIS_ERROR_REPLICA,
	REDIS_ERROR_TRANSIENT, /* loading, busy, full and the like: it may end by itself */
	REDIS_ERROR_FAULT,     /* anything else: credentials, permissions, a key of another type */
};

enum redis_error ps_reply_error(const redisReply *reply);

/* Takes NULL. Returns: the item, or NULL unless `reply` is an array with an item of that type at that index. */
const redisReply *ps_reply_item(const redisReply *reply, size_t index, int type);

/* The value of a name in an array of names and values, such as HELLO gives. Returns: as above. */
const redisReply *ps_reply_field(const redisReply *reply, const char *name, int type);
bool ps_reply_field_is(const redisReply *reply, const char *name, const char *value);

/* An item that is a Unix time in microseconds. Returns: whether it is one that the algorithms can work with. */
bool ps_reply_time(const redisReply *reply, size_t index, int64_t *unix_ns);

/* The server that MOVED or ASK names. `asked` stands in for a host that is left out. Returns: whether there is one. */
bool ps_reply_redirection(const redisReply *reply, const struct endpoint *asked, struct endpoint *target);

/* The server in an array that begins with a host and a port, as Sentinel and CLUSTER SLOTS give them. */
bool ps_reply_endpoint(const redisReply *reply, const struct endpoint *asked, struct endpoint *target);
