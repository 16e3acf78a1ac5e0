/* What a Redis client sends. How it is cut into reads must not matter, and the answer must be RESP. */
#include <hiredis/hiredis.h>

#include "served.h"

void fuzz_start(void)
{
	served_start("resp: {listen: '127.0.0.1:1', memory: 1MiB}\n"
	             "rules:\n"
	             "- {name: user, key: user, algorithm: token-bucket, rate: 5/s, decimals: 2}\n"
	             "- {name: queue, match: {job: '*'}, algorithm: leaky-bucket, rate: 2/s}\n"
	             "- {name: pool, match: {db: '*'}, concurrency: 2}\n"
	             "- {name: breaker, match: {to: '*'}, breaker: {failure_count: 1}}\n");
}

/* hiredis knows only RESP2. */
static void require_replies(struct penstock_text heard)
{
	if (memmem(heard.bytes, heard.length, "proto\r\n:3", strlen("proto\r\n:3")))
		return;
	redisReader *reader = redisReaderCreate();
	redisReaderFeed(reader, heard.bytes, heard.length);
	for (void *reply; redisReaderGetReply(reader, &reply) == REDIS_OK && reply;)
		freeReplyObject(reply);
	REQUIRE(!reader->err && reader->pos == reader->len);
	redisReaderFree(reader);
}

void fuzz(struct penstock_text input)
{
	static struct buffer whole, cut;
	served_converse(ENDPOINT_RESP, input, false, &whole);
	served_converse(ENDPOINT_RESP, input, true, &cut);
	REQUIRE_SAME(buffer_text(&whole), buffer_text(&cut));
	require_replies(buffer_text(&whole));
}
