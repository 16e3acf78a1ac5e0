#include "simulation/world/scripts.h"

#include <stdlib.h>
#include <string.h>

#include "redis/client/client.h"
#include "redis/format/slot.h"
#include "redis/server.h"
#include "test.h"

#define SCRIPTS_MAX 24
#define ARGUMENTS_MAX 512

/* The last argument is the time. Expiries are on that clock, so they are kept in a hash and applied from there. */
static const char frame[] =
        "local real, time = redis, table.remove(ARGV)\n"
        "local now_ms = tonumber(time:sub(1, -4))\n"
        "for index, expiry in ipairs(real.call('HMGET', 'expiries', unpack(KEYS))) do\n"
        "  if expiry and tonumber(expiry) < now_ms then real.call('DEL', KEYS[index]) end\n"
        "  if expiry and real.call('EXISTS', KEYS[index]) == 0 then real.call('HDEL', 'expiries', KEYS[index]) end\n"
        "end\n"
        "local function expire(key, ms) real.call('HSET', 'expiries', key, string.format('%%d', ms)) end\n"
        "local function info() return 'run_id:' .. (real.call('GET', 'process') or 0) end\n"
        "local function add_to_stream(key, ...)\n"
        "  local words, last = { ... }, real.call('XREVRANGE', key, '+', '-', 'COUNT', 1)[1]\n"
        "  local ms = math.max(now_ms, last and tonumber(last[1]:match('^%%d+')) or 0)\n"
        "  for i = 1, #words - 2 do words[i] = words[i] == '*' and string.format('%%d-*', ms) or words[i] end\n"
        "  return real.call('XADD', key, unpack(words))\n"
        "end\n"
        "local function call(command, ...)\n"
        "  if command == 'INFO' then return info() end\n"
        "  local key, value, option, ms = ...\n"
        "  if command == 'TIME' then return { time:sub(1, -7), time:sub(-6) } end\n"
        "  if command == 'PEXPIRE' then return expire(key, now_ms + value) end\n"
        "  if command == 'XADD' then return add_to_stream(...) end\n"
        "  if command == 'EXPIRE' then return expire(key, now_ms + 1000 * value) end\n"
        "  if command ~= 'SET' then return real.call(command, ...) end\n"
        "  real.call('SET', key, value)\n"
        "  if option ~= 'KEEPTTL' then expire(key, ms + (option == 'PX' and now_ms or 0)) end\n"
        "  return { ok = 'OK' }\n"
        "end\n"
        "local redis, keys = { error_reply = real.error_reply, pcall = call, call = call }, { unpack(KEYS) }\n"
        "local reply = (function()\n%s\nend)()\n"
        "for index, expiry in ipairs(real.call('HMGET', 'expiries', unpack(keys))) do\n"
        "  if not expiry and real.call('EXISTS', keys[index]) == 1 then error('a key has no expiry') end\n"
        "end\n"
        "return reply\n";

/* The copy is kept in database 1. */
static const char copy_data[] = "redis.call('SELECT', 1) redis.call('FLUSHDB') redis.call('SELECT', 0)\n"
                                "for _, key in ipairs(redis.call('KEYS', '*')) do\n"
                                "  redis.call('COPY', key, key, 'DB', 1)\n"
                                "end\n";

static struct test_server server;
static struct {
	struct redis_script bare;
	char framed_sha[41];
	bool is_cached; /* by the simulated servers */
} scripts[SCRIPTS_MAX];
static size_t script_count;

int scripts_start_redis(void **state)
{
	(void)state;
	server_start(&server);
	return 0;
}

int scripts_stop_redis(void **state)
{
	(void)state;
	server_stop(&server);
	return 0;
}

static size_t find_script(const char *sha)
{
	size_t index = 0;
	while (index < script_count && strcmp(scripts[index].bare.sha, sha) != 0)
		index++;
	return index;
}

static size_t load_script(const char *source)
{
	struct redis_script bare;
	ps_redis_script_init(&bare, source);
	const size_t index = find_script(bare.sha);
	if (index == script_count) {
		char *framed = NULL;
		assert_true(script_count++ < SCRIPTS_MAX && asprintf(&framed, frame, source) > 0);
		scripts[index].bare = bare;
		snprintf(scripts[index].framed_sha, sizeof scripts[index].framed_sha, "%s",
		         server_command(&server, "SCRIPT LOAD %s", framed)->str);
		free(framed);
	}
	scripts[index].is_cached = true;
	return index;
}

static void write_reply(FILE *out, const redisReply *reply)
{
	if (reply->type == REDIS_REPLY_INTEGER) {
		fprintf(out, ":%lld\r\n", reply->integer);
	} else if (reply->type == REDIS_REPLY_NIL) {
		fputs("$-1\r\n", out);
	} else if (reply->type == REDIS_REPLY_STRING) {
		fprintf(out, "$%zu\r\n", reply->len);
		fwrite(reply->str, 1, reply->len, out);
		fputs("\r\n", out);
	} else if (reply->type == REDIS_REPLY_ARRAY) {
		fprintf(out, "*%zu\r\n", reply->elements);
		for (size_t i = 0; i < reply->elements; i++)
			write_reply(out, reply->element[i]);
	} else if (strcmp(reply->str, FENCE_ERROR) == 0) {
		fprintf(out, "-%s\r\n", reply->str);
	} else {
		fail_msg("a script failed: %s", reply->str);
	}
}

void scripts_run(FILE *out, const redisReply *command, int64_t unix_ns)
{
	const char *named = command->element[1]->str;
	const size_t index = strcmp(command->element[0]->str, "EVAL") == 0 ? load_script(named) : find_script(named);
	if (index == script_count || !scripts[index].is_cached) {
		fputs("-NOSCRIPT No matching script.\r\n", out);
		return;
	}
	char time[24];
	snprintf(time, sizeof time, "%ld", unix_ns / 1000);
	const char *arguments[ARGUMENTS_MAX] = { "EVALSHA", scripts[index].framed_sha };
	size_t lengths[ARGUMENTS_MAX] = { strlen(arguments[0]), strlen(arguments[1]) };
	assert_true(command->elements < ARGUMENTS_MAX);
	for (size_t i = 2; i < command->elements; i++) {
		arguments[i] = command->element[i]->str;
		lengths[i] = command->element[i]->len;
	}
	arguments[command->elements] = time;
	lengths[command->elements] = strlen(time);
	redisReply *reply = redisCommandArgv(server.admin, (int)command->elements + 1, arguments, lengths);
	assert_non_null(reply);
	write_reply(out, reply);
	freeReplyObject(reply);
}

void scripts_copy_data(void)
{
	server_command(&server, "EVAL %s 0", copy_data);
}

void scripts_go_back_to_copy(void)
{
	static unsigned processes;
	server_command(&server, "SWAPDB 0 1");
	server_command(&server, "SET process %u", ++processes);
}

void scripts_forget_slots(unsigned from, unsigned until)
{
	redisReply *keys = redisCommand(server.admin, "KEYS *{*");
	for (size_t i = 0; i < keys->elements; i++) {
		const unsigned slot = ps_redis_slot(keys->element[i]->str, keys->element[i]->len);
		if (slot >= from && slot < until)
			server_command(&server, "DEL %s", keys->element[i]->str);
	}
	freeReplyObject(keys);
}

void scripts_forget_all(void)
{
	server_command(&server, "FLUSHALL");
	for (size_t i = 0; i < script_count; i++)
		scripts[i].is_cached = false;
}
