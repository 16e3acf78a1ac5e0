/* What Redis answers, to a whole node with its store. The input is steps; the first byte of each says what it is:
 *   A C F H I S W  from now on, the rest answers AUTH, CLUSTER, the fleet's script, HELLO, INFO, SENTINEL or WAIT
 *   L M            likewise for the scripts that list the key schemas and probe the epoch record
 *   0 to 7         ask that rule, and put the rest where its script's reply has the stored value
 *   a to h         ask that rule, and the rest is its script's whole reply
 *   T, X           time passes; every connection breaks */
#include <errno.h>
#include <hiredis/hiredis.h>

#include "network.h"
#include "penstock/protection.h"
#include "redis/store/process.h"

#define RULES                                                                                                          \
	"rules:\n"                                                                                                     \
	"- {name: r0, match: {r: 0}, algorithm: token-bucket, rate: 5/s, max_wait: 1s}\n"                              \
	"- {name: r1, match: {r: 1}, algorithm: leaky-bucket, rate: 5/3s, confirm: replica}\n"                         \
	"- {name: r2, match: {r: 2}, algorithm: sliding-window, rate: 5/s, slots: 3}\n"                                \
	"- {name: r3, match: {r: 3}, algorithm: fixed-window, rate: 5/day, timezone: Asia/Shanghai}\n"                 \
	"- {name: r4, match: {r: 4}, algorithm: token-bucket, rate: 5/s, warmup: 1min,\n"                              \
	"   ramp: {from: 1/s, start: 2027-01-15T07:59:00Z, over: 1h}}\n"                                               \
	"- {name: r5, match: {r: 5}, algorithm: sliding-window, rate: 5/s, block_for: 1min}\n"                         \
	"- {name: r6, match: {r: 6}, algorithm: token-bucket, rate: 5/s, on_refuse: {waiting_room: true}}\n"           \
	"- {name: r7, match: {r: 7}, concurrency: 5}\n"
#define NOW "1800000000000000"
#define STEPS_MAX 16

static struct penstock_rules *rule_sets[2];
static struct penstock_text answers[26], script_step;

void fuzz_start(void)
{
	rule_sets[0] = fuzz_rules("redis: {url: 'redis://:password@127.0.0.1'}\n" RULES);
	rule_sets[1] = fuzz_rules("redis: {url: 'redis://127.0.0.1', sentinel: {name: main}}\n" RULES);
}

static void append_bulk(struct buffer *out, struct penstock_text value)
{
	buffer_append(out, TEXT("$"));
	ps_buffer_append_decimal(out, value.length);
	buffer_append(out, TEXT("\r\n"));
	buffer_append(out, value);
	buffer_append(out, TEXT("\r\n"));
}

/* A waiting room's call has two keys and one argument, and a permit's has three arguments. The first byte of a value is
 * how many were admitted. */
static void answer_script(const redisReply *command, struct buffer *out)
{
	const bool has_fence = strstr(command->element[3]->str, "}fence");
	const size_t keys = strtoul(command->element[2]->str, NULL, 10) - has_fence;
	struct penstock_text value = script_step;
	if (fuzz_take(&value, 1) >= 'a') {
		buffer_append(out, value);
		script_step = TEXT("");
	} else if (keys == 2 && command->elements == 8) {
		buffer_append(out, TEXT("*5\r\n:1\r\n:0\r\n:0\r\n:" NOW "\r\n:1\r\n"));
	} else if (keys == 2 && command->elements == 6) {
		append_bulk(out, value);
	} else {
		const uint64_t admitted = value.length ? fuzz_take(&value, 1) % 2 : 1;
		buffer_append(out, TEXT("*"));
		ps_buffer_append_decimal(out, keys + 2 + has_fence);
		buffer_append(out, TEXT("\r\n"));
		for (size_t i = 0; i < keys; i++)
			append_bulk(out, value);
		buffer_append(out, admitted ? TEXT(":" NOW "\r\n:1\r\n") : TEXT(":" NOW "\r\n:0\r\n"));
		buffer_append(out, has_fence ? TEXT(":1\r\n") : TEXT(""));
	}
}

static void answer(struct far_end *end, const redisReply *command, struct buffer *out)
{
	const bool is_script = *command->element[0]->str == 'E';
	const char *key = is_script ? command->element[3]->str : "";
	key = strstr(key, "}fence") ? command->element[4]->str : key;
	const int letter = !is_script              ? *command->element[0]->str
	                   : strstr(key, "}forms") ? 'L'
	                   : strstr(key, "}watch") ? 'M'
	                                           : 'F';
	if (is_script && !strstr(key, "{fleet}"))
		answer_script(command, out);
	else if (answers[letter - 'A'].length && (letter != 'H' || end == far_ends || !answers['S' - 'A'].length))
		buffer_append(out, answers[letter - 'A']);
	else if (letter == 'L')
		buffer_append(out, TEXT("*2\r\n:1\r\n$0\r\n\r\n"));
	else if (letter == 'M')
		buffer_append(out, TEXT("*8\r\n:1\r\n:" NOW "\r\n:" NOW "\r\n:" NOW "\r\n:" NOW "\r\n:0\r\n:0\r\n"
		                        "*7\r\n:1\r\n:0\r\n:2\r\n:0\r\n:0\r\n:0\r\n:0\r\n"));
	else if (is_script)
		buffer_append(out, TEXT("*3\r\n$32\r\n\1abcdefghijklmnopqrstuvwxyzabcde\r\n:2\r\n:" NOW "\r\n"));
	else if (letter == 'I')
		append_bulk(out, TEXT("maxmemory_policy:noeviction"));
	else
		buffer_append(out, TEXT(":1\r\n"));
}

static bool serve(struct far_end *end)
{
	const struct penstock_text commands = far_end_unhandled(end);
	if (!commands.length || end->is_closed)
		return false;
	end->handled += commands.length;
	struct buffer out = { 0 };
	redisReader *reader = redisReaderCreate();
	redisReaderFeed(reader, commands.bytes, commands.length);
	for (void *command; redisReaderGetReply(reader, &command) == REDIS_OK && command; freeReplyObject(command))
		answer(end, command, &out);
	REQUIRE(!reader->err && reader->pos == reader->len);
	redisReaderFree(reader);
	far_end_send(end, buffer_text(&out), !fuzz_random(4), NULL);
	ps_buffer_free(&out);
	return true;
}

__typeof__(uv_run) __real_uv_run;

/* Where the loop would sleep, time passes. */
int __wrap_uv_run(uv_loop_t *loop, uv_run_mode mode)
{
	int alive, turns = 0;
	do {
		bool moved = network_connect();
		for (size_t i = 0; i < far_end_count; i++)
			moved |= serve(&far_ends[i]);
		network_pass_time(loop, moved || !uv_backend_timeout(loop) ? 1 : 100);
		alive = __real_uv_run(loop, UV_RUN_NOWAIT);
		REQUIRE(++turns < 10000);
	} while (alive && mode == UV_RUN_DEFAULT);
	return alive;
}

/* The node's thread is never started: this one runs its loop. */
int __wrap_pthread_create(void)
{
	return 0;
}

int __wrap_pthread_join(void)
{
	return 0;
}

static void ask(struct penstock_redis *redis, struct penstock_caller *caller, struct penstock_text step)
{
	const char rule = (char)(*step.bytes >= 'a' ? *step.bytes - 'a' + '0' : *step.bytes);
	const struct penstock_attribute attribute = { penstock_text("r"), { &rule, 1 } };
	struct penstock_job job = { .request = { &attribute, 1, .queues = true } };
	script_step = step;
	penstock_submit(caller, (struct penstock_job *[]){ &job }, 1);
	for (int turns = 0; job.answer.status == -EINPROGRESS; turns++) {
		REQUIRE(turns < 10000);
		uv_run(&redis->loop, UV_RUN_ONCE);
		penstock_caller_dispatch(caller);
	}
	REQUIRE(!job.answer.status && job.answer.wait_ns >= 0 && job.answer.retry_after_ns >= 0);
	REQUIRE(job.answer.remaining.units <= 5 || job.answer.remaining.units == PENSTOCK_UNLIMITED);
	(fuzz_random(2) ? penstock_finish : penstock_cancel)(&job);
}

/* Returns: the next step that is not an answer to keep. */
static struct penstock_text next_step(struct penstock_text *input)
{
	for (;;) {
		const struct penstock_text step = fuzz_cut(input, FUZZ_SEPARATOR);
		if (!step.length || !*step.bytes || !strchr("ACFHILMSW", *step.bytes))
			return step;
		answers[*step.bytes - 'A'] = text_from(step, 1);
	}
}

static void take_steps(struct penstock_redis *redis, struct penstock_caller *caller, struct penstock_text step,
                       struct penstock_text rest)
{
	for (int count = 0; step.length && count < STEPS_MAX; count++, step = next_step(&rest)) {
		for (size_t i = 0; *step.bytes == 'X' && i < far_end_count; i++)
			far_end_hang_up(&far_ends[i], UV_ECONNRESET);
		for (int i = 0; *step.bytes == 'T' && i < 20; i++)
			uv_run(&redis->loop, UV_RUN_ONCE);
		if (*step.bytes && strchr("01234567abcdefgh", *step.bytes))
			ask(redis, caller, step);
	}
}

void fuzz(struct penstock_text input)
{
	memset(answers, 0, sizeof(answers));
	script_step = TEXT("");
	const struct penstock_text first = next_step(&input);
	struct penstock_rules *rules = rule_sets[answers['S' - 'A'].length > 0];
	struct penstock_redis *redis;
	struct penstock_error error;
	if (!penstock_redis_open(rules, NULL, &redis, &error)) {
		const struct penstock_engine_options options = { .clock = &fuzz_clock, .shared = true };
		struct penstock_store *store;
		struct decider decider;
		REQUIRE(!penstock_redis_store_on_loop(redis, &redis->loop, &store));
		REQUIRE(!penstock_engine_new(rules, &options, &decider.engine));
		REQUIRE(!penstock_caller_new(decider.engine, store, &decider.caller));
		take_steps(redis, decider.caller, first, input);
		decider_close(decider);
		penstock_redis_store_free(store);
		penstock_redis_close(redis);
	}
	network_reset();
}
