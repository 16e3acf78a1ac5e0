/* Calls that no node would make, on a real server with the module. test_script.c has those that a node does make. */
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "redis/format/module_command.h"
#include "redis/module/program.h"
#include "redis/random_limit.h"
#include "redis/server.h"

#define STRINGIFY(number) #number
#define TEXT_OF(number) STRINGIFY(number)
#define CALL MODULE_COMMAND " " TEXT_OF(MODULE_VERSION)
#define YEAR_2060 (INT64_C(2840140800) * PENSTOCK_SECOND)

struct text {
	unsigned char bytes[4096];
	size_t length;
};

static struct test_server server;
static redisReply *reply;

/* Returns: the reply, which may be an error, and lasts until the next. */
static const redisReply *call(const char *format, ...)
{
	freeReplyObject(reply);
	va_list arguments;
	va_start(arguments, format);
	reply = redisvCommand(server.admin, format, arguments);
	va_end(arguments);
	if (!reply)
		fail_msg("the server has gone: %s", server.admin->errstr);
	return reply;
}

static void append(struct text *text, const void *bytes, size_t length)
{
	memcpy(text->bytes + text->length, bytes, length);
	text->length += length;
}

static void append_op(struct text *text, enum opcode opcode, const struct penstock_limit *limit, uint64_t cost)
{
	struct limit_spec spec;
	struct packed_op op;
	ps_spec_prepare(&spec, limit);
	ps_op_pack(&op, opcode, &spec, cost, 0, NULL);
	append(text, &op, 1 + (size_t)op.length);
}

/* Operation 0 charges a bucket of 5 a day, and operation 1 is a reset. */
static struct text program_of(const char *steps, size_t length)
{
	const struct penstock_limit limit = { PENSTOCK_TOKEN_BUCKET, 5, .period_ns = PENSTOCK_DAY };
	struct text text = { { (unsigned char)(length / 3) }, 1 };
	append(&text, steps, length);
	append_op(&text, OP_CHARGE, &limit, 1);
	append_op(&text, OP_RESET, &limit, 0);
	return text;
}

#define PROGRAM(steps) program_of(steps, sizeof(steps) - 1)

static const redisReply *run(const char *keys, struct text program)
{
	char format[1024];
	snprintf(format, sizeof format, CALL " %s %%b", keys);
	return call(format, program.bytes, program.length);
}

static long long admissions(const redisReply *answer)
{
	assert_int_equal(answer->type, REDIS_REPLY_ARRAY);
	return answer->element[answer->elements - 1]->integer;
}

static void assert_refused(const redisReply *answer, const char *cause)
{
	assert_int_equal(answer->type, REDIS_REPLY_ERROR);
	if (!strstr(answer->str, cause))
		fail_msg("\"%s\" does not say \"%s\"", answer->str, cause);
	assert_int_equal(server_command(&server, "DBSIZE")->integer, 0);
}

TEST(a_malformed_call_names_its_fault_and_writes_nothing)
{
	const struct text good = PROGRAM("\0\0\1");
	char long_name[200] = { 0 };
	assert_refused(call(MODULE_COMMAND), "takes a version");
	assert_refused(call(CALL), "takes a version");
	assert_refused(call(MODULE_COMMAND " 0 aa %b", good.bytes, good.length), "another version");
	assert_refused(call(MODULE_COMMAND " one aa %b", good.bytes, good.length), "another version");
	assert_refused(run("aa aa", good), "named twice");
	assert_refused(run("a", good), "too short");
	assert_refused(run(memset(long_name, 'a', sizeof long_name - 1), good), "too long");
	assert_refused(run("aa", PROGRAM("\0\0\1\1\0\1")), "not there");
	assert_refused(run("aa", PROGRAM("\0\0\1\0\2\1")), "not there");
	assert_refused(run("aa", PROGRAM("\0\0\1\0\0\0")), "joined to nothing");
	assert_refused(run("aa", PROGRAM("\0\0\0\0\0\1")), "a key twice");
	assert_refused(run("aa bb", PROGRAM("\0\0\0\1\0\2")), "is repeated");
	assert_refused(run("aa bb", PROGRAM("\0\0\0\1\1\1")), "an adjustment");
	for (struct text cut = PROGRAM("\0\0\1\0\1\1"); cut.length--;)
		assert_refused(run("aa", cut), "ERR");
	assert_int_equal(admissions(run("aa", PROGRAM("\0\0\7"))), 5);
}

TEST(a_call_has_at_most_128_keys_and_255_ops)
{
	char keys[4 * (PROGRAM_KEYS_MAX + 1) + 1];
	for (size_t i = 0; i <= PROGRAM_KEYS_MAX; i++)
		snprintf(keys + 4 * i, 5, "%03zu ", i);
	assert_refused(run(keys, PROGRAM("\0\0\1")), "too many keys");

	const unsigned char reset[3 + FIELD_BYTES] = { 2 + FIELD_BYTES, OP_RESET, value_tag(PENSTOCK_TOTAL) };
	struct text resets = { { 0 }, 1 };
	for (size_t i = 0; i <= PROGRAM_OPS_MAX; i++)
		append(&resets, reset, sizeof reset);
	assert_refused(run("aa", resets), "too many asks");
	resets.length -= sizeof reset;
	assert_int_equal(admissions(run("aa", resets)), 0);
	assert_int_equal(admissions(run(keys + 4, PROGRAM("\x7f\0\1"))), 1);
}

TEST(a_value_that_it_cannot_read_is_left_alone_until_a_reset)
{
	server_command(&server, "SET later %s", "\x21 is a version to come");
	server_command(&server, "SET number 12");
	server_command(&server, "SETRANGE huge 1000000 x");
	const redisReply *answer = run("later number huge", PROGRAM("\0\0\1\1\0\1\2\0\1"));
	assert_int_equal(admissions(answer), 0);
	assert_string_equal(answer->element[1]->str, "12");
	assert_string_equal(server_command(&server, "GET later")->str, "\x21 is a version to come");
	assert_int_equal(server_command(&server, "STRLEN huge")->integer, 1000001);

	assert_int_equal(admissions(run("later number huge", PROGRAM("\0\1\1\1\1\1\2\1\1\2\0\7"))), 5);
	assert_int_equal(server_command(&server, "EXISTS later number")->integer, 0);
	assert_int_equal(admissions(run("huge", PROGRAM("\0\0\1"))), 0);
}

TEST(a_key_of_another_type_is_a_new_key_as_for_the_script)
{
	server_command(&server, "RPUSH list item");
	assert_int_equal(admissions(run("list", PROGRAM("\0\0\7"))), 5);
	assert_int_equal(admissions(run("list", PROGRAM("\0\0\1"))), 0);
}

/* A step of each action, on two keys, under any limits. */
static struct text any_program(uint64_t *seed, enum penstock_algorithm algorithm, int64_t now_ns)
{
	struct text text = { { 5, 0, 0, 3, 0, 1, 0, 1, 0, 1, 0, 2, 1, 1, 3, 1 }, 16 };
	for (enum opcode opcode = OP_CHARGE; opcode <= OP_OVERDRAW; opcode++) {
		const struct penstock_limit limit = any_limit(seed, algorithm, now_ns);
		const struct penstock_mark mark = { now_ns, now_ns + 1000, now_ns + PENSTOCK_SECOND, 0 };
		struct limit_spec spec;
		struct packed_op op;
		ps_spec_prepare(&spec, &limit);
		if (limit.calendar)
			ps_spec_set_windows(&spec, limit.calendar, now_ns);
		const uint64_t cost = any_size(seed, spec.limit.capacity + 1);
		ps_op_pack(&op, opcode, &spec, cost, one_in(seed, 3) ? cost / 2 : 0, one_in(seed, 2) ? &mark : NULL);
		append(&text, &op, 1 + (size_t)op.length);
	}
	return text;
}

static void damage(uint64_t *seed, unsigned char *bytes, size_t length)
{
	for (uint64_t count = 1 + random_below(seed, 2); count--;) {
		const unsigned char extreme = one_in(seed, 2) ? 0 : UINT8_MAX;
		bytes[random_below(seed, length)] = one_in(seed, 2) ? extreme : (unsigned char)random_next(seed);
	}
}

static void damage_value(uint64_t *seed, const char *key)
{
	if (!call("GET %s", key)->len)
		return;
	damage(seed, (unsigned char *)reply->str, reply->len);
	server_command(&server, "SET %s %b EX 3600", key, reply->str, reply->len);
}

/* STORIES in the environment asks for a longer run. */
TEST(damaged_programs_and_values_never_harm_the_server)
{
	const char *asked = getenv("STORIES");
	const uint64_t stories = asked ? strtoull(asked, NULL, 10) : 400;
	size_t refused = 0, admitted = 0;
	for (uint64_t story = 0; story < stories; story++) {
		uint64_t seed = story;
		server_command(&server, "DEL aa bb");
		for (int turn = 0; turn < 6; turn++) {
			struct text program = any_program(&seed, 1 + story % 4, time(NULL) * PENSTOCK_SECOND);
			const bool is_whole = one_in(&seed, 2);
			if (is_whole)
				damage_value(&seed, one_in(&seed, 2) ? "aa" : "bb");
			else
				damage(&seed, program.bytes, program.length);
			if (run("aa bb", program)->type == REDIS_REPLY_ERROR && !is_whole)
				refused++;
			else
				admitted += (size_t)admissions(reply);
		}
		assert_int_not_equal(server_command(&server, "PTTL aa")->integer, -1);
	}
	assert_true(refused > stories / 2 && admitted > stories / 2);
}

/* The module skips the block that follows a bucket's parameters, so that may change freely. */
static void hash_op(crypto_hash_sha256_state *hash, const struct packed_op *op, bool is_bucket)
{
	const size_t spec = 2 + FIELD_BYTES, block = spec + 1 + op->bytes[spec];
	const size_t rest = is_bucket ? block + 1 + op->bytes[block] : block;
	crypto_hash_sha256_update(hash, op->bytes, block);
	crypto_hash_sha256_update(hash, op->bytes + rest, op->length - rest);
}

/* A module stays in its server while nodes are upgraded, and only MODULE_VERSION tells them that it reads otherwise. */
TEST(ops_change_only_with_the_version)
{
	static const char *const digests[] = { [1] = "49efb9b6e6e25b5d", [2] = "98af468b1d6a91a2" };
	const struct penstock_mark mark = { YEAR_2060, YEAR_2060 + 1, YEAR_2060 + PENSTOCK_SECOND, 0 };
	const struct penstock_ramp ramp = { 10, PENSTOCK_MINUTE, YEAR_2060, PENSTOCK_HOUR };
	const struct penstock_limit limits[] = {
		{ PENSTOCK_TOKEN_BUCKET, 50, PENSTOCK_MINUTE, .warmup_ns = PENSTOCK_DAY, .ramp = ramp },
		{ PENSTOCK_LEAKY_BUCKET, 50, PENSTOCK_MINUTE, .max_wait_ns = PENSTOCK_SECOND },
		{ PENSTOCK_SLIDING_WINDOW, 50, PENSTOCK_MINUTE, .slots = 7 },
		{ PENSTOCK_FIXED_WINDOW, 50, PENSTOCK_MINUTE, .from_first_request = true, .ramp = ramp },
		{ .algorithm = PENSTOCK_TOTAL, .count = 50 },
	};
	crypto_hash_sha256_state hash;
	crypto_hash_sha256_init(&hash);
	for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
		for (enum opcode opcode = OP_CHARGE; opcode <= OP_TOP_UP; opcode++) {
			struct limit_spec spec;
			struct packed_op op;
			ps_spec_prepare(&spec, &limits[i]);
			ps_op_pack(&op, opcode, &spec, 3, 4, &mark);
			hash_op(&hash, &op, limit_is_bucket(&spec.limit));
		}
	}
	unsigned char digest[crypto_hash_sha256_BYTES];
	char hex[17];
	crypto_hash_sha256_final(&hash, digest);
	assert_string_equal(sodium_bin2hex(hex, sizeof hex, digest, sizeof hex / 2), digests[MODULE_VERSION]);
}

static int set_up(void **state)
{
	(void)state;
	server_start(&server);
	return 0;
}

static int empty(void **state)
{
	(void)state;
	server_command(&server, "FLUSHALL");
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	freeReplyObject(reply);
	server_stop(&server);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(a_malformed_call_names_its_fault_and_writes_nothing, empty),
		cmocka_unit_test_setup(a_call_has_at_most_128_keys_and_255_ops, empty),
		cmocka_unit_test_setup(a_value_that_it_cannot_read_is_left_alone_until_a_reset, empty),
		cmocka_unit_test_setup(a_key_of_another_type_is_a_new_key_as_for_the_script, empty),
		cmocka_unit_test_setup(damaged_programs_and_values_never_harm_the_server, empty),
		cmocka_unit_test(ops_change_only_with_the_version),
	};
	return cmocka_run_group_tests(tests, set_up, tear_down);
}
