/* Holds the Lua script to the core: after every call, each decision, stored value and expiry must be the core's.
 * With $REDIS_MODULE, the module takes most of the calls and the script the others, on the same keys. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "redis/format/module_command.h"
#include "redis/random_limit.h"
#include "redis/server.h"
#include "redis/store/batch.h"

#define KEYS 2
#define LIMITS 3
#define CALLS_PER_STORY 40
#define CHECKS_MAX 48
#define RING (PENSTOCK_SLOTS_MAX + 1)
#define RECEIPTS 8
#define YEAR_2060 (INT64_C(2840140800) * PENSTOCK_SECOND)

extern const char ps_redis_limits_lua[];

/* The last argument is the time. Expiries are noted and not set, since they are on that clock. */
static const char prelude[] = "local real, time = redis, table.remove(ARGV)\n"
                              "local redis = { call = function(command, ...)\n"
                              "  if command == 'TIME' then return { time:sub(1, -7), time:sub(-6) } end\n"
                              "  if command ~= 'SET' then return real.call(command, ...) end\n"
                              "  local key, value, _, expiry = ...\n"
                              "  real.call('MSET', key, value, key .. 'expiry', expiry)\n"
                              "end }\n";

struct model {
	struct penstock_limit wanted[LIMITS];
	unsigned usual;
	bool exists;
	struct limit_spec spec; /* that the state is in */
	union state *state;
	struct rate_change change;
	int64_t expires_ms;
	char name[KEY_NAME_SIZE];
};

static struct test_server server;
static struct redis_script script;
static struct key_space space;
static struct batch batch;
static struct replay_space room;
static struct model models[KEYS];
static struct limit_check checks[CHECKS_MAX], expected[CHECKS_MAX], receipts[RECEIPTS];
static size_t check_count, receipt_count;
static uint64_t seed, story;
static int64_t now_ns, reached_ns;
static size_t verdicts[3];
static int module_clock; /* a file for module_clock.c, or 0 */

#define CHECK(actual, wanted)                                                                                          \
	do {                                                                                                           \
		if ((actual) != (wanted))                                                                              \
			fail_msg("story %lu: %s is %ld, not %ld", story, #actual, (long)(actual), (long)(wanted));     \
	} while (0)

static struct moment now(void)
{
	return (struct moment){ now_ns, now_ns };
}

static struct key key_of(size_t index)
{
	return (struct key){ .low = index + 1 };
}

static struct limit ringed(const struct limit_spec *spec)
{
	struct limit limit = spec_limit(spec);
	limit.ring_size = RING;
	return limit;
}

/* ---- The model: the core's functions, called as a keyed limiter calls them ---- */

static void model_forget(struct model *model)
{
	model->exists = false;
	model->change = (struct rate_change){ 0 };
	memset(model->state, 0, sizeof *model->state);
}

static struct stored_value model_stored(const struct model *model)
{
	return (struct stored_value){ model->exists, ringed(&model->spec), model->state, model->change };
}

static struct limit model_adopt(struct model *model, const struct limit_spec *spec)
{
	struct stored_value stored = model_stored(model);
	model->spec = *spec;
	const struct limit limit = ringed(&model->spec);
	ps_stored_set_limit(&stored, &limit, now());
	model->change = stored.change;
	return limit;
}

static void model_decide(struct limit_check *parts, size_t count, bool *noted)
{
	bool admitted = true;
	for (struct limit_check *check = parts; check < parts + count; check++) {
		struct model *model = &models[check->target.local_key.low - 1];
		const struct limit limit = model_adopt(model, &check->target.spec);
		const struct limit_request request = request_sent(check, now_ns);
		check->decision = algorithm_check(&limit, model->state, &request);
		admitted &= check->shadow || check->decision.verdict == PENSTOCK_ALLOW;
		if (model->exists && !(check->repeats && noted[model - models]))
			algorithm_note_refusal(&limit, model->state, &request, check->decision);
		noted[model - models] = check->decision.verdict != PENSTOCK_ALLOW;
	}
	for (struct limit_check *check = parts; check < parts + count; check++) {
		struct model *model = &models[check->target.local_key.low - 1];
		const struct limit limit = ringed(&model->spec);
		const struct limit_request request = request_sent(check, now_ns);
		if ((check->charged = admitted && check->decision.verdict == PENSTOCK_ALLOW && check->cost)) {
			check->decision = algorithm_charge(&limit, model->state, &request, check->decision);
			check->mark = algorithm_mark(&limit, model->state, &request, check->decision.wait_ns);
			algorithm_open(&limit, model->state, &request, check->target.spec.open_ns, &check->mark);
			model->exists = true;
		}
		check->refill_ns = algorithm_refill_time(&limit, model->state, &request, check->decision.remaining);
	}
}

/* ---- Comparing ---- */

static void compare_buckets(const struct stored_value *stored, const struct limit *limit,
                            const struct variable_bucket *wanted)
{
	const struct variable_bucket *actual = &stored->state->variable;
	const int64_t at_ns = wanted->bucket.at_ns;
	CHECK(actual->bucket.at_ns, at_ns);
	CHECK(bucket_stored_level(&stored->limit.rate, &actual->bucket),
	      bucket_stored_level(&limit->rate, &wanted->bucket));
	if (!limit->warmup_ns)
		return;
	CHECK(actual->warmth_ns, wanted->warmth_ns);
	CHECK(actual->queued_until_ns, later(wanted->queued_until_ns, at_ns));
	CHECK(actual->busy_until_ns, later(wanted->busy_until_ns, at_ns));
}

static void compare_records(const struct stored_value *stored, const struct limit *limit,
                            const struct sliding_window *wanted)
{
	const struct sliding_window *actual = &stored->state->sliding;
	CHECK(actual->at_ns, wanted->at_ns);
	CHECK(actual->length, wanted->length);
	for (uint32_t age = 0; age < wanted->length; age++) {
		CHECK(sliding_record(&stored->limit, actual, age)->latest_ns,
		      sliding_record(limit, wanted, age)->latest_ns);
		CHECK(sliding_record(&stored->limit, actual, age)->amount, sliding_record(limit, wanted, age)->amount);
	}
}

/* The first whole millisecond at which the key is as good as new. A level that never drains is kept for a year. */
static int64_t due_expiry_ms(const struct limit *limit, const union state *state)
{
	int64_t expiry_ns = algorithm_expiry(limit, state, now());
	if (limit->warmup_ns)
		expiry_ns = later(expiry_ns, state->bucket.at_ns + 1);
	if (expiry_ns == INT64_MAX)
		expiry_ns = state->bucket.at_ns + PENSTOCK_PERIOD_MAX;
	return (int64_t)divide_up((uint64_t)expiry_ns, PENSTOCK_MILLISECOND);
}

static void compare_key(struct model *model)
{
	const redisReply *reply = server_command(&server, "MGET %s %sexpiry", model->name, model->name);
	const redisReply *value = reply->element[0];
	CHECK(value->len > 0, model->exists);
	if (!model->exists)
		return;
	const struct limit limit = ringed(&model->spec);
	struct stored_value stored = { .state = malloc(ps_stored_bytes(value->len, 0)) };
	CHECK(ps_stored_read(&stored, limit.algorithm, value->str, value->len, 0), true);
	int64_t due_ms = due_expiry_ms(&limit, model->state);
	if (limit_is_bucket(&limit)) {
		const struct stored_value wanted = model_stored(model);
		compare_buckets(&stored, &limit, &model->state->variable);
		CHECK(stored_change_field(&stored), stored_change_field(&wanted));
		due_ms = later(due_ms, model->change.until_ms);
	} else if (limit.algorithm == PENSTOCK_SLIDING_WINDOW) {
		compare_records(&stored, &limit, &model->state->sliding);
	} else if (limit.algorithm == PENSTOCK_TOTAL) {
		CHECK(memcmp(&stored.state->total, &model->state->total, sizeof(struct total)), 0);
		due_ms = PENSTOCK_TIME_MAX / PENSTOCK_MILLISECOND;
	} else {
		CHECK(stored.state->fixed.ends_ns, model->state->fixed.ends_ns);
		CHECK(stored.state->fixed.used, model->state->fixed.used);
		due_ms += WINDOW_GRACE_MS;
	}
	free(stored.state);
	model->expires_ms = reply->element[1]->str ? strtoll(reply->element[1]->str, NULL, 10) : 0;
	if (module_clock && (reply = server_command(&server, "PEXPIRETIME %s", model->name))->integer > 0)
		model->expires_ms = reply->integer;
	CHECK(model->expires_ms, due_ms);
}

static void compare_check(const struct limit_check *actual, const struct limit_check *wanted)
{
	CHECK(actual->evaluated, true);
	CHECK(actual->charged, wanted->charged);
	CHECK(actual->decision.verdict, wanted->decision.verdict);
	CHECK(actual->decision.remaining, wanted->decision.remaining);
	CHECK(actual->decision.wait_ns, wanted->decision.wait_ns);
	CHECK(actual->decision.retry_after_ns, wanted->decision.retry_after_ns);
	CHECK(actual->refill_ns, wanted->refill_ns);
	assert_memory_equal(&actual->mark, &wanted->mark, sizeof wanted->mark);
	verdicts[actual->decision.verdict]++;
}

/* ---- Stories ---- */

static void write_script_call(struct buffer *command)
{
	ps_resp_array(command, 4 + batch.call.key_count + batch.call.argument_count);
	ps_resp_text(command, "EVALSHA");
	ps_resp_text(command, script.sha);
	ps_resp_number(command, batch.call.key_count);
	buffer_append_bytes(command, batch.call.strings.bytes, batch.call.strings.length);
	ps_resp_number(command, (uint64_t)now_ns / NS_PER_US);
}

static void write_module_call(struct buffer *command)
{
	assert_int_equal(pwrite(module_clock, &now_ns, sizeof now_ns, 0), sizeof now_ns);
	ps_resp_array(command, 2 + batch.call.key_count + batch.call.argument_count);
	ps_resp_text(command, MODULE_COMMAND);
	ps_resp_number(command, MODULE_VERSION);
	buffer_append_bytes(command, batch.call.strings.bytes, batch.call.strings.length);
}

static void run_batch(void)
{
	struct buffer command = { 0 };
	ps_batch_seal(&batch);
	(module_clock && !one_in(&seed, 8) ? write_module_call : write_script_call)(&command);
	redisAppendFormattedCommand(server.admin, command.bytes, command.length);
	ps_buffer_free(&command);

	redisReply *reply;
	int64_t redis_ns;
	assert_int_equal(redisGetReply(server.admin, (void **)&reply), REDIS_OK);
	const char *problem = reply->type == REDIS_REPLY_ERROR ? reply->str
	                      : !list_is_empty(&batch.items)   ? ps_batch_replay(&batch, reply, &room, &redis_ns)
	                                                       : NULL;
	if (problem)
		fail_msg("story %lu: %s", story, problem);
	freeReplyObject(reply);
	for (size_t key = 0; key < KEYS; key++)
		compare_key(&models[key]);
}

static struct limit_check any_check(size_t key)
{
	struct model *model = &models[key];
	if (one_in(&seed, 40))
		model->usual = (unsigned)random_below(&seed, LIMITS);
	const struct penstock_limit *wanted = &model->wanted[model->usual];
	struct limit_check check = { .target.local_key = key_of(key), .shadow = one_in(&seed, 10) };
	ps_spec_prepare(&check.target.spec, wanted);
	if (wanted->calendar)
		ps_spec_set_windows(&check.target.spec, wanted->calendar,
		                    now_ns + (int64_t)random_below(&seed, 118 * PENSTOCK_MINUTE) -
		                            59 * PENSTOCK_MINUTE);
	if (wanted->algorithm == PENSTOCK_FIXED_WINDOW)
		ps_spec_close_windows(&check.target.spec, wanted->calendar, reached_ns);
	if (wanted->algorithm == PENSTOCK_TOTAL && !one_in(&seed, 3))
		check.target.spec.open_ns = wanted->period_ns / NS_PER_US * NS_PER_US;
	const uint64_t capacity = check.target.spec.limit.capacity;
	check.cost = one_in(&seed, 20)  ? 0
	             : one_in(&seed, 2) ? any_size(&seed, least(capacity + 1, PENSTOCK_COUNT_MAX))
	                                : capacity / 7 + 1;
	check.headroom = one_in(&seed, 6) ? random_below(&seed, capacity + 1) : 0;
	return check;
}

static void add_request(const struct limit_check *parts, size_t count, bool *noted)
{
	for (size_t i = 0; i < count; i++) {
		struct limit_check *check = &checks[check_count + i];
		*check = parts[i];
		check->joined = i + 1 < count;
		ps_batch_add_check(&batch, &space, check->target.local_key, check);
		expected[check_count + i] = *check;
	}
	model_decide(&expected[check_count], count, noted);
	check_count += count;
}

static void decide_some(void)
{
	bool noted[KEYS] = { false };
	check_count = 0;
	for (uint64_t requests = 1 + random_below(&seed, 4); requests--;) {
		const size_t first = random_below(&seed, KEYS), count = one_in(&seed, 3) ? 2 : 1;
		/* Now and then one key is read twice, as under an override and then under the file's limit. */
		const bool reads_twice = count == 2 && one_in(&seed, 8);
		struct limit_check parts[] = { any_check(first), any_check(reads_twice ? first : 1 - first) };
		if (reads_twice)
			parts[0].cost = parts[1].cost = 0;
		for (uint64_t times = one_in(&seed, 3) ? 1 + random_below(&seed, 6) : 1; times--;)
			add_request(parts, count, noted);
	}
	run_batch();
	for (size_t i = 0; i < check_count; i++) {
		compare_check(&checks[i], &expected[i]);
		if (checks[i].charged)
			receipts[receipt_count < RECEIPTS ? receipt_count++ : random_below(&seed, RECEIPTS)] =
			        checks[i];
	}
}

static void adjust(enum opcode opcode, const struct limit_check *check, uint64_t amount,
                   const struct penstock_mark *mark)
{
	struct packed_op op;
	ps_op_pack(&op, opcode, &check->target.spec, amount, 0, mark);
	ps_batch_add_step(&batch, &space, 0, check->target.local_key, &op);
}

static void refund_one(void)
{
	const size_t index = one_in(&seed, 2) ? receipt_count - 1 : random_below(&seed, receipt_count);
	const struct limit_check check = receipts[index];
	receipts[index] = receipts[--receipt_count];
	struct model *model = &models[check.target.local_key.low - 1];
	const bool only_closes = mark_is_open(check.target.spec.limit.algorithm, &check.mark) && one_in(&seed, 2);
	const uint64_t amount = only_closes ? 0 : one_in(&seed, 2) ? check.cost : any_size(&seed, check.cost);
	struct stored_value stored = model_stored(model);
	const struct penstock_mark *mark = one_in(&seed, 4) ? NULL : &check.mark;
	adjust(OP_REFUND, &check, amount, mark);
	if (model->exists)
		ps_stored_refund(&stored, mark, amount, now());
	model->exists = stored.exists;
}

static void adjust_or_reset(void)
{
	const size_t key = random_below(&seed, KEYS);
	const struct limit_check check = any_check(key);
	if (one_in(&seed, 6)) {
		adjust(OP_RESET, &check, 0, NULL);
		struct limit stored = ringed(&models[key].spec);
		stored.from_first_request = check.target.spec.limit.from_first_request;
		if (!models[key].exists || !ps_window_reset(&stored, models[key].state))
			model_forget(&models[key]);
		return;
	}
	const uint64_t amount = one_in(&seed, 5) ? any_size(&seed, PENSTOCK_COUNT_MAX) : check.cost + !check.cost;
	const struct limit limit = model_adopt(&models[key], &check.target.spec);
	const enum penstock_operation operation = one_in(&seed, 2) ? PENSTOCK_TOP_UP : PENSTOCK_ADD_USE;
	const int64_t then_ns = now_ns - (int64_t)random_below(&seed, (uint64_t)limit.period_ns / 8 * 9);
	const struct penstock_mark past =
	        ps_spec_past_mark(&check.target.spec, models[key].wanted[models[key].usual].calendar, then_ns, now_ns);
	const struct penstock_mark *mark = one_in(&seed, 2) ? &past : NULL;
	adjust(opcode_of(operation), &check, amount, mark);
	models[key].exists |= ps_algorithm_adjust(&limit, models[key].state, operation, amount, mark, now());
}

/* Often to the very microsecond of a retry time, or the one before. Now and then the clock steps back. */
static void pass_time(void)
{
	const struct model *model = &models[random_below(&seed, KEYS)];
	const uint64_t period_us = (uint64_t)model->wanted[model->usual].period_ns / NS_PER_US;
	const int64_t retry_ns = check_count ? checks[check_count - 1].decision.retry_after_ns : 0;
	int64_t step_us = one_in(&seed, 4) ? 0 : (int64_t)random_below(&seed, period_us / any_size(&seed, 100) + 1);
	if (retry_ns && retry_ns < PENSTOCK_PERIOD_MAX && one_in(&seed, 3))
		step_us = (int64_t)(divide_up((uint64_t)retry_ns, NS_PER_US) - random_below(&seed, 2));
	else if (one_in(&seed, 25))
		step_us = -step_us;
	now_ns += step_us * NS_PER_US;
	reached_ns = later(reached_ns, now_ns);
	for (size_t key = 0; key < KEYS; key++) {
		if (models[key].exists && now_ns / PENSTOCK_MILLISECOND > models[key].expires_ms) {
			server_command(&server, "DEL %s", models[key].name);
			model_forget(&models[key]);
		}
	}
}

static void tell_story(enum penstock_algorithm algorithm)
{
	seed = story;
	now_ns = YEAR_2060 + (int64_t)random_below(&seed, PENSTOCK_PERIOD_MAX) / NS_PER_US * NS_PER_US;
	reached_ns = now_ns;
	check_count = receipt_count = 0;
	server_command(&server, "FLUSHALL");
	for (struct model *model = models; model < models + KEYS; model++) {
		const bool other = model > models && one_in(&seed, 3);
		const enum penstock_algorithm its =
		        other ? 1 + (unsigned)random_below(&seed, PENSTOCK_TOTAL) : algorithm;
		const bool is_twin = model > models && one_in(&seed, 3);
		for (size_t i = 0; i < LIMITS; i++)
			model->wanted[i] = is_twin ? models->wanted[i] : any_limit(&seed, its, now_ns);
		model->usual = 0;
		model_forget(model);
	}
	for (size_t call = 0; call < CALLS_PER_STORY; call++) {
		ps_batch_clear(&batch);
		if (receipt_count && one_in(&seed, 4)) {
			refund_one();
			run_batch();
		} else if (one_in(&seed, 5)) {
			for (uint64_t steps = one_in(&seed, 4) ? 6 : 1; steps--;)
				adjust_or_reset();
			run_batch();
		} else {
			decide_some();
		}
		pass_time();
	}
}

/* STORIES in the environment asks for a longer run. */
static void tell_stories(enum penstock_algorithm algorithm)
{
	const char *asked = getenv("STORIES");
	const uint64_t count = asked ? strtoull(asked, NULL, 10) : 40;
	memset(verdicts, 0, sizeof verdicts);
	for (uint64_t i = 0; i < count; i++) {
		story = i * 10 + algorithm;
		tell_story(algorithm);
	}
	for (size_t verdict = 0; verdict < 3; verdict++)
		assert_true(verdicts[verdict] > count);
}

TEST(token_buckets_equal_the_core)
{
	tell_stories(PENSTOCK_TOKEN_BUCKET);
}

TEST(leaky_buckets_equal_the_core)
{
	tell_stories(PENSTOCK_LEAKY_BUCKET);
}

TEST(sliding_windows_equal_the_core)
{
	tell_stories(PENSTOCK_SLIDING_WINDOW);
}

TEST(fixed_windows_equal_the_core)
{
	tell_stories(PENSTOCK_FIXED_WINDOW);
}

TEST(totals_equal_the_core)
{
	tell_stories(PENSTOCK_TOTAL);
}

static struct limit_check charge_first_key(uint64_t cost)
{
	struct limit_check check = { .target.local_key = key_of(0), .cost = cost };
	ps_spec_prepare(&check.target.spec,
	                &(struct penstock_limit){ PENSTOCK_TOKEN_BUCKET, 10, .period_ns = PENSTOCK_SECOND });
	check_count = 0;
	ps_batch_clear(&batch);
	add_request(&check, 1, (bool[KEYS]){ false });
	run_batch();
	return checks[0];
}

static void lose_keys_and_set_clock(int64_t unix_ns)
{
	server_command(&server, "FLUSHALL");
	for (size_t key = 0; key < KEYS; key++)
		model_forget(&models[key]);
	now_ns = unix_ns;
}

TEST(a_charge_that_drained_is_not_refunded_when_the_clock_steps_back_before_it)
{
	lose_keys_and_set_clock(YEAR_2060);
	const struct limit_check drained = charge_first_key(2);
	lose_keys_and_set_clock(YEAR_2060 - 3 * PENSTOCK_SECOND);
	charge_first_key(3);
	struct stored_value stored = model_stored(models);
	ps_stored_refund(&stored, &drained.mark, 2, now());
	ps_batch_clear(&batch);
	adjust(OP_REFUND, &drained, 2, &drained.mark);
	run_batch();
	assert_int_equal(charge_first_key(0).decision.remaining, 7);
}

static int set_up(void **state)
{
	(void)state;
	char *source, number[12];
	module_clock = getenv("REDIS_MODULE") ? memfd_create("clock", 0) : 0;
	snprintf(number, sizeof number, "%d", module_clock);
	setenv("CLOCK_FD", number, 1);
	server_start(&server);
	assert_true(asprintf(&source, "%s%s", prelude, ps_redis_limits_lua) > 0);
	snprintf(script.sha, sizeof script.sha, "%s", server_command(&server, "SCRIPT LOAD %s", source)->str);
	free(source);
	ps_key_space_init(&space, "", "");
	for (size_t key = 0; key < KEYS; key++) {
		models[key].state = malloc(ps_stored_bytes(0, RING));
		ps_key_name(&space, 0, key_of(key), models[key].name);
	}
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	server_stop(&server);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(token_buckets_equal_the_core),
		cmocka_unit_test(leaky_buckets_equal_the_core),
		cmocka_unit_test(sliding_windows_equal_the_core),
		cmocka_unit_test(fixed_windows_equal_the_core),
		cmocka_unit_test(totals_equal_the_core),
		cmocka_unit_test(a_charge_that_drained_is_not_refunded_when_the_clock_steps_back_before_it),
	};
	return cmocka_run_group_tests(tests, set_up, tear_down);
}
