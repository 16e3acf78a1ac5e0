#include "redis/client/reply.h"

#include <stdlib.h>
#include <string.h>

#include "penstock/limit.h"
#include "util/macros.h"

static const struct {
	const char *prefix;
	enum redis_error error;
} errors[] = {
	{ "NOSCRIPT ", REDIS_ERROR_NO_SCRIPT },
	{ "MOVED ", REDIS_ERROR_MOVED },
	{ "ASK ", REDIS_ERROR_ASK },
	{ "TRYAGAIN ", REDIS_ERROR_TRY_AGAIN },
	{ "FENCED ", REDIS_ERROR_FENCED },
	{ "READONLY ", REDIS_ERROR_REPLICA },
	{ "MASTERDOWN ", REDIS_ERROR_REPLICA },
	{ "CLUSTERDOWN ", REDIS_ERROR_TRANSIENT },
	{ "LOADING ", REDIS_ERROR_TRANSIENT },
	{ "BUSY ", REDIS_ERROR_TRANSIENT },
	{ "OOM ", REDIS_ERROR_TRANSIENT },
	{ "NOREPLICAS ", REDIS_ERROR_TRANSIENT },
	{ "MISCONF ", REDIS_ERROR_TRANSIENT },
	{ "ERR max number of clients", REDIS_ERROR_TRANSIENT },
};

/* Redis 6.2 wraps a command's error in the script's: "ERR Error running script ...: -READONLY You can't ...". */
static const char *innermost(const char *text)
{
	static const char wrapper[] = "ERR Error running script";
	const char *inner = strncmp(text, wrapper, sizeof wrapper - 1) == 0 ? strstr(text, ": -") : NULL;
	return inner ? inner + 3 : text;
}

enum redis_error ps_reply_error(const redisReply *reply)
{
	if (reply->type != REDIS_REPLY_ERROR)
		return REDIS_ERROR_NONE;
	const char *text = innermost(reply->str);
	for (size_t i = 0; i < LENGTH_OF(errors); i++)
		if (strncmp(text, errors[i].prefix, strlen(errors[i].prefix)) == 0)
			return errors[i].error;
	/* A script that empties a key while its slot moves cannot touch it again. That error has no prefix. */
	return strstr(text, "non local key") ? REDIS_ERROR_TRANSIENT : REDIS_ERROR_FAULT;
}

const redisReply *ps_reply_item(const redisReply *reply, size_t index, int type)
{
	if (!reply || reply->type != REDIS_REPLY_ARRAY || index >= reply->elements)
		return NULL;
	return reply->element[index]->type == type ? reply->element[index] : NULL;
}

const redisReply *ps_reply_field(const redisReply *reply, const char *name, int type)
{
	for (size_t i = 0; reply && reply->type == REDIS_REPLY_ARRAY && i < reply->elements; i += 2) {
		const redisReply *field = ps_reply_item(reply, i, REDIS_REPLY_STRING);
		if (field && strcmp(field->str, name) == 0)
			return ps_reply_item(reply, i + 1, type);
	}
	return NULL;
}

bool ps_reply_field_is(const redisReply *reply, const char *name, const char *value)
{
	const redisReply *text = ps_reply_field(reply, name, REDIS_REPLY_STRING);
	return text && strcmp(text->str, value) == 0;
}

bool ps_reply_time(const redisReply *reply, size_t index, int64_t *unix_ns)
{
	const redisReply *item = ps_reply_item(reply, index, REDIS_REPLY_INTEGER);
	if (!item || item->integer < 0 || item->integer > PENSTOCK_TIME_MAX / 1000)
		return false;
	*unix_ns = item->integer * 1000;
	return true;
}

static bool set_endpoint(struct endpoint *target, const char *host, size_t length, long long port,
                         const struct endpoint *asked)
{
	if (!length) {
		host = asked->host;
		length = strlen(host);
	}
	if (length >= ADDRESS_HOST_SIZE || *host == '?' || port < 1 || port > UINT16_MAX)
		return false;
	*target = (struct endpoint){ .port = (uint16_t)port };
	memcpy(target->host, host, length);
	return true;
}

/* An IPv6 address comes without brackets, so the port follows the last colon. */
bool ps_reply_redirection(const redisReply *reply, const struct endpoint *asked, struct endpoint *target)
{
	const char *space = strrchr(reply->str, ' ');
	const char *colon = space ? strrchr(space, ':') : NULL;
	return colon &&
	       set_endpoint(target, space + 1, (size_t)(colon - space - 1), strtoll(colon + 1, NULL, 10), asked);
}

bool ps_reply_endpoint(const redisReply *reply, const struct endpoint *asked, struct endpoint *target)
{
	const redisReply *host = ps_reply_item(reply, 0, REDIS_REPLY_STRING);
	const redisReply *number = ps_reply_item(reply, 1, REDIS_REPLY_INTEGER);
	const redisReply *digits = ps_reply_item(reply, 1, REDIS_REPLY_STRING);
	if (!number && !digits)
		return false;
	const long long port = number ? number->integer : strtoll(digits->str, NULL, 10);
	return set_endpoint(target, host ? host->str : NULL, host ? host->len : 0, port, asked);
}
