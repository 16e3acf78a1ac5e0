/* The store as C programs use it, on a real server. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
#include <uv.h>

#include "penstock/protection.h"
#include "penstock/redis.h"
#include "redis/server.h"
#include "test.h"
#include "util/macros.h"

#define PATIENT "timeout: 30s"
#define HASTY "timeout: 50ms"
#define TEN_A_DAY "{name: user, key: [user], algorithm: token-bucket, rate: 10/day"

#define EVENTUALLY(condition)                                                                                          \
	for (int tries = 0; !(condition); usleep(2000))                                                                \
	assert_true(++tries < 15000)

struct test_node {
	struct penstock_redis *redis;
	struct penstock_engine *engine;
	struct penstock_store *store;
	struct penstock_caller *caller;
};

struct order {
	struct penstock_job job;
	struct penstock_attribute user;
	bool done;
};

static struct test_server server;

static void add_caller(struct test_node *node, uv_loop_t *loop)
{
	assert_int_equal(loop ? penstock_redis_store_on_loop(node->redis, loop, &node->store)
	                      : penstock_redis_store_new(node->redis, &node->store),
	                 0);
	assert_int_equal(penstock_caller_new(node->engine, node->store, &node->caller), 0);
}

static void free_caller(const struct test_node *node)
{
	penstock_caller_free(node->caller);
	penstock_redis_store_free(node->store);
}

static struct penstock_rules *parse(const char *settings, const char *rule_list)
{
	char text[1024];
	snprintf(text, sizeof text, "redis: {url: 'unix://%s', %s}\nrules: [%s]", server.socket, settings, rule_list);
	struct penstock_rules *rules;
	struct penstock_error error;
	if (penstock_rules_parse(penstock_text(text), "rules.yaml", &rules, &error))
		fail_msg("%s", error.message);
	return rules;
}

static void add_engine(struct test_node *node, struct penstock_rules *rules)
{
	assert_int_equal(penstock_engine_new(rules, &(struct penstock_engine_options){ .shared = true }, &node->engine),
	                 0);
	penstock_rules_free(rules);
	add_caller(node, NULL);
}

static struct test_node open_node(const char *settings, const char *rule_list)
{
	struct penstock_rules *rules = parse(settings, ""); /* with a hard cap, it would wait for other nodes */
	struct penstock_error error;
	struct test_node node = { 0 };
	if (penstock_redis_open(rules, NULL, &node.redis, &error))
		fail_msg("%s", error.message);
	penstock_rules_free(rules);
	add_engine(&node, parse(settings, rule_list));
	EVENTUALLY(penstock_redis_stats(node.redis).nodes);
	EVENTUALLY(penstock_redis_stats(node.redis).by_module == (getenv("REDIS_MODULE") != NULL));
	return node;
}

static void close_node(const struct test_node *node)
{
	free_caller(node);
	penstock_engine_free(node->engine);
	penstock_redis_close(node->redis);
}

static void on_done(struct penstock_job *job)
{
	((struct order *)job->context)->done = true;
}

static void prepare(struct order *order, const char *user, uint64_t cost)
{
	*order = (struct order){ .user = { penstock_text("user"), penstock_text(user) } };
	order->job = (struct penstock_job){
		.request = { .attributes = &order->user, .attribute_count = 1, .cost.units = cost, .look_only = !cost },
		.done = on_done,
		.context = order,
	};
}

static size_t submit(const struct test_node *node, struct order *order, const char *user, uint64_t cost)
{
	prepare(order, user, cost);
	return penstock_submit(node->caller, (struct penstock_job *[]){ &order->job }, 1);
}

static struct penstock_answer decide(const struct test_node *node, const char *user, uint64_t cost)
{
	struct order order;
	prepare(&order, user, cost);
	return penstock_decide(node->caller, &order.job.request);
}

/* Returns: what Redis says is left, or -1 if it was not Redis that answered. */
static int64_t left_in_redis(const struct test_node *node, const char *user)
{
	const uint64_t decided = penstock_redis_stats(node->redis).decided;
	const struct penstock_answer answer = decide(node, user, 0);
	return penstock_redis_stats(node->redis).decided > decided ? (int64_t)answer.remaining.units : -1;
}

static void settle(struct order *order, uint64_t cost)
{
	penstock_wait(&order->job);
	assert_int_equal(order->job.answer.verdict, PENSTOCK_ALLOW);
	assert_int_equal(
	        penstock_settle(&order->job, &(struct penstock_request){ .cost.units = cost, .look_only = !cost }), 0);
}

TEST(two_programs_share_one_limit)
{
	const struct test_node first = open_node(PATIENT, TEN_A_DAY "}"), second = open_node(PATIENT, TEN_A_DAY "}");
	assert_int_equal(decide(&first, "ada", 6).remaining.units, 4);
	const struct penstock_answer refusal = decide(&second, "ada", 5);
	assert_int_equal(refusal.verdict, PENSTOCK_DENY);
	assert_in_range(refusal.retry_after_ns, PENSTOCK_DAY / 10 - PENSTOCK_MINUTE, PENSTOCK_DAY / 10);
	assert_int_equal(decide(&second, "ada", 11).verdict, PENSTOCK_NEVER);
	assert_int_equal(decide(&second, "ada", 4).verdict, PENSTOCK_ALLOW);
	assert_int_equal(decide(&second, "bob", 1).remaining.units, 9);
	EVENTUALLY(penstock_redis_stats(first.redis).nodes == 2);
	close_node(&first);
	close_node(&second);
	assert_int_equal(server_command(&server, "EXISTS penstock:{fleet}nodes")->integer, 0);
}

TEST(a_job_completes_through_the_descriptor)
{
	const struct test_node node = open_node(PATIENT, TEN_A_DAY "}");
	struct order order;
	struct pollfd ready = { .fd = penstock_redis_store_fd(node.store), .events = POLLIN };
	assert_int_equal(submit(&node, &order, "ada", 3), 1);
	assert_int_equal(poll(&ready, 1, 30000), 1);
	assert_false(order.done);
	penstock_redis_store_dispatch(node.store);
	assert_true(order.done);
	assert_int_equal(order.job.answer.remaining.units, 7);
	assert_int_equal(poll(&ready, 1, 0), 0);
	penstock_finish(&order.job);
	close_node(&node);
}

TEST(requests_that_arrive_together_share_a_call_and_a_write)
{
	enum {
		ORDERS = 300
	};
	static struct order orders[ORDERS];
	const struct test_node node =
	        open_node(PATIENT, "{name: user, key: [user], algorithm: leaky-bucket, rate: 120/day}");
	struct test_node worker = node;
	uv_loop_t loop;
	uv_loop_init(&loop);
	add_caller(&worker, &loop);
	assert_int_equal(decide(&worker, "eve", 0).verdict, PENSTOCK_ALLOW);
	const uint64_t calls = penstock_redis_stats(node.redis).calls;

	for (size_t i = 0; i < ORDERS; i++)
		submit(&worker, &orders[i], i % 2 ? "ada" : "bob", 1);
	for (size_t i = 0; i < ORDERS; i++) {
		penstock_wait(&orders[i].job);
		assert_int_equal(orders[i].job.answer.verdict, i < 240 ? PENSTOCK_ALLOW : PENSTOCK_DENY);
		assert_int_equal(orders[i].job.answer.wait_ns, i < 240 ? (int64_t)(i / 2) * PENSTOCK_DAY / 120 : 0);
		penstock_finish(&orders[i].job);
	}
	assert_int_equal(penstock_redis_stats(node.redis).calls - calls, 1);
	assert_int_equal(penstock_redis_store_fd(worker.store), -1);
	penstock_redis_store_dispatch(worker.store);
	free_caller(&worker);
	uv_run(&loop, UV_RUN_DEFAULT);
	assert_int_equal(uv_loop_close(&loop), 0);
	close_node(&node);
}

TEST(an_exhausted_key_is_refused_locally_until_it_is_refunded_or_reset)
{
	const struct test_node node = open_node(PATIENT, TEN_A_DAY "}");
	struct order order;
	submit(&node, &order, "ada", 10);
	penstock_wait(&order.job);
	for (int i = 0; i < 100; i++)
		assert_int_equal(decide(&node, "ada", 1).verdict, PENSTOCK_DENY);
	assert_in_range(penstock_redis_stats(node.redis).refused_locally, 70, 100);
	settle(&order, 8);
	assert_int_equal(decide(&node, "ada", 2).verdict, PENSTOCK_ALLOW);
	assert_int_equal(decide(&node, "ada", 1).verdict, PENSTOCK_DENY);
	assert_int_equal(penstock_forget(node.caller, &order.job.request, NULL), 0);
	assert_int_equal(decide(&node, "ada", 1).remaining.units, 9);
	close_node(&node);
}

TEST(a_retry_at_the_promised_time_passes)
{
	const struct test_node node =
	        open_node(PATIENT, "{name: user, key: [user], algorithm: sliding-window, rate: 1/30ms}");
	for (int round = 0; round < 10; round++) {
		struct penstock_answer answer;
		while ((answer = decide(&node, "ada", 1)).verdict == PENSTOCK_ALLOW)
			continue;
		usleep((useconds_t)(answer.retry_after_ns / 1000 + 1));
		assert_int_equal(decide(&node, "ada", 1).verdict, PENSTOCK_ALLOW);
	}
	close_node(&node);
}

TEST(settling_higher_is_recorded_and_outlives_the_program)
{
	const char *rule = "{name: user, key: [user], algorithm: sliding-window, rate: 10/day}";
	struct test_node node = open_node(PATIENT, rule);
	struct order order;
	submit(&node, &order, "ada", 2);
	settle(&order, 7);
	close_node(&node);
	node = open_node(PATIENT, rule);
	assert_int_equal(left_in_redis(&node, "ada"), 3);
	close_node(&node);
}

TEST(a_cancelled_job_is_given_back_wherever_it_is)
{
	const struct test_node node = open_node(PATIENT, TEN_A_DAY "}");
	struct order unsent, on_its_way, answered;
	submit(&node, &unsent, "ada", 1);
	penstock_cancel(&unsent.job);

	submit(&node, &answered, "ada", 4);
	poll(&(struct pollfd){ .fd = penstock_redis_store_fd(node.store), .events = POLLIN }, 1, 30000);
	penstock_cancel(&answered.job);

	kill(server.pid, SIGSTOP);
	submit(&node, &on_its_way, "bob", 2);
	usleep(20000);
	penstock_cancel(&on_its_way.job);
	kill(server.pid, SIGCONT);
	EVENTUALLY(left_in_redis(&node, "ada") == 10);
	EVENTUALLY(left_in_redis(&node, "bob") == 10);
	assert_false(unsent.done || on_its_way.done || answered.done);
	close_node(&node);
}

static void *take_many(void *argument)
{
	struct test_node *node = argument;
	size_t admitted = 0;
	for (int i = 0; i < 100; i++)
		admitted += decide(node, "ada", 1).verdict == PENSTOCK_ALLOW;
	return (void *)admitted; /* NOLINT(performance-no-int-to-ptr) */
}

TEST(threads_get_exactly_the_limit)
{
	enum {
		THREADS = 16
	};
	const struct test_node node =
	        open_node(PATIENT, "{name: user, key: [user], algorithm: sliding-window, rate: 1000/day, "
	                           "on_store_failure: share}");
	struct test_node workers[THREADS];
	pthread_t threads[THREADS];
	size_t admitted = 0;
	for (size_t i = 0; i < THREADS; i++) {
		workers[i] = node;
		add_caller(&workers[i], NULL);
		pthread_create(&threads[i], NULL, take_many, &workers[i]);
	}
	for (size_t i = 0; i < THREADS; i++) {
		void *count;
		pthread_join(threads[i], &count);
		admitted += (size_t)count;
		free_caller(&workers[i]);
	}
	assert_int_equal(admitted, 1000);
	close_node(&node);
}

TEST(only_the_first_call_waits_for_a_frozen_redis_and_all_are_counted)
{
	const struct test_node node = open_node(HASTY, TEN_A_DAY ", on_store_failure: refuse}");
	EVENTUALLY(left_in_redis(&node, "ada") == 10);
	const uint64_t failed = penstock_redis_stats(node.redis).failed;
	kill(server.pid, SIGSTOP);
	size_t waited = 0;
	for (int i = 0; i < 100; i++) {
		struct order order;
		waited += submit(&node, &order, "ada", 1);
		penstock_wait(&order.job);
		assert_int_equal(order.job.answer.verdict, PENSTOCK_UNAVAILABLE);
		penstock_finish(&order.job);
	}
	assert_in_range(waited, 0, 1);
	assert_int_equal(penstock_redis_stats(node.redis).failed - failed, 100);
	assert_false(penstock_redis_stats(node.redis).healthy);
	kill(server.pid, SIGCONT);
	EVENTUALLY(left_in_redis(&node, "ada") == 10);
	close_node(&node);
}

TEST(what_share_admitted_is_charged_once_though_redis_ran_it_late)
{
	const struct test_node node = open_node("timeout: 300ms", TEN_A_DAY ", on_store_failure: share}");
	EVENTUALLY(left_in_redis(&node, "ada") == 10);
	kill(server.pid, SIGSTOP);
	assert_int_equal(decide(&node, "ada", 2).remaining.units, 8);
	assert_int_equal(decide(&node, "ada", 1).remaining.units, 7);
	struct order cancelled, dearer;
	submit(&node, &cancelled, "ada", 3);
	settle(&cancelled, 0);
	submit(&node, &dearer, "ada", 1);
	settle(&dearer, 3);
	assert_int_equal(penstock_redis_stats(node.redis).owed, 1);
	kill(server.pid, SIGCONT);
	EVENTUALLY(left_in_redis(&node, "ada") >= 0 && !penstock_redis_stats(node.redis).owed);
	assert_int_equal(decide(&node, "ada", 0).remaining.units, 4);
	close_node(&node);
}

TEST(a_cost_above_the_nodes_part_is_unavailable)
{
	const char *rule = TEN_A_DAY ", on_store_failure: share}";
	const struct test_node first = open_node(PATIENT, rule), second = open_node(PATIENT, rule);
	server_stop(&server);
	assert_int_equal(decide(&second, "ada", 6).verdict, PENSTOCK_UNAVAILABLE);
	assert_int_equal(decide(&second, "ada", 11).verdict, PENSTOCK_NEVER);
	assert_int_equal(decide(&second, "ada", 5).verdict, PENSTOCK_ALLOW);
	assert_int_equal(decide(&second, "ada", 1).verdict, PENSTOCK_DENY);
	close_node(&first);
	close_node(&second);
}

TEST(a_nodes_part_carries_over_to_new_rules)
{
	const struct test_node old = open_node(PATIENT, TEN_A_DAY ", on_store_failure: share}");
	struct test_node new = old;
	assert_int_equal(decide(&old, "ada", 7).verdict, PENSTOCK_ALLOW);
	server_stop(&server);
	add_engine(&new, parse(PATIENT, TEN_A_DAY ", capacity: 12, on_store_failure: share}"));
	free_caller(&old);
	penstock_engine_free(old.engine);
	assert_int_equal(decide(&new, "ada", 1).remaining.units, 4);
	close_node(&new);
}

TEST(a_nodes_part_carries_over_to_another_algorithm)
{
	const struct test_node old = open_node(PATIENT, TEN_A_DAY ", on_store_failure: share}");
	struct test_node new = old;
	assert_int_equal(decide(&old, "ada", 7).verdict, PENSTOCK_ALLOW);
	server_stop(&server);
	add_engine(&new, parse(PATIENT, "{name: user, key: [user], algorithm: sliding-window, rate: 10/day, "
	                                "on_store_failure: share}"));
	free_caller(&old);
	penstock_engine_free(old.engine);
	assert_int_equal(decide(&new, "ada", 1).remaining.units, 2);
	close_node(&new);
}

TEST(a_reset_reaches_what_was_used_under_another_algorithm)
{
	const struct test_node old = open_node(PATIENT, TEN_A_DAY "}");
	struct test_node new = old;
	struct order order;
	assert_int_equal(decide(&old, "ada", 7).verdict, PENSTOCK_ALLOW);
	assert_int_equal(decide(&old, "bob", 7).verdict, PENSTOCK_ALLOW);
	add_engine(&new, parse(PATIENT, "{name: user, key: [user], algorithm: sliding-window, rate: 10/day}"));
	free_caller(&old);
	penstock_engine_free(old.engine);
	prepare(&order, "ada", 1);
	assert_int_equal(penstock_forget(new.caller, &order.job.request, NULL), 0);
	assert_int_equal(decide(&new, "ada", 1).remaining.units, 9);
	assert_int_equal(decide(&new, "bob", 1).remaining.units, 2);
	close_node(&new);
}

TEST(what_drained_at_another_nodes_faster_rate_is_not_given_back)
{
	const struct test_node slow = open_node(PATIENT, TEN_A_DAY "}"),
	                       fast = open_node(PATIENT,
	                                        "{name: user, key: [user], algorithm: token-bucket, rate: 10/ms}");
	struct order early;
	submit(&slow, &early, "ada", 4);
	penstock_wait(&early.job);
	assert_int_equal(decide(&fast, "ada", 1).verdict, PENSTOCK_ALLOW);
	usleep(5000);
	assert_int_equal(decide(&slow, "ada", 6).remaining.units, 4);
	settle(&early, 0);
	assert_int_equal(left_in_redis(&slow, "ada"), 4);
	close_node(&slow);
	close_node(&fast);
}

TEST(a_debt_is_dropped_once_its_window_is_over)
{
	const struct test_node node =
	        open_node(PATIENT, "{name: user, key: [user], algorithm: fixed-window, rate: 5/100ms}");
	server_stop(&server);
	EVENTUALLY(decide(&node, "ada", 1).verdict == PENSTOCK_ALLOW && penstock_redis_stats(node.redis).owed);
	EVENTUALLY(!penstock_redis_stats(node.redis).owed);
	close_node(&node);
}

/* If this test has to change, so has the format, and what users have stored is at stake. */
static struct penstock_answer adjust(const struct test_node *node, enum penstock_operation operation, uint64_t amount,
                                     int64_t ago_ns)
{
	struct order order;
	prepare(&order, "ada", amount);
	order.job.request.only_rule = decide(node, "ada", 0).rule;
	order.job.request.operation = operation;
	order.job.request.used_unix_ns = ago_ns ? time(NULL) * PENSTOCK_SECOND - ago_ns : 0;
	return penstock_decide(node->caller, &order.job.request);
}

TEST(a_restock_is_done_only_once_redis_has_it)
{
	const struct test_node node = open_node("timeout: 500ms", "{name: stock, key: [user], total: 2}");
	EVENTUALLY(decide(&node, "ada", 2).verdict == PENSTOCK_ALLOW);
	assert_int_equal(decide(&node, "ada", 1).verdict, PENSTOCK_NEVER);
	assert_int_equal(adjust(&node, PENSTOCK_TOP_UP, 10, 0).remaining.units, 10);
	assert_int_equal(adjust(&node, PENSTOCK_ADD_USE, 3, 0).remaining.units, 7);
	assert_int_equal(decide(&node, "ada", 7).verdict, PENSTOCK_ALLOW);

	kill(server.pid, SIGSTOP);
	assert_int_equal(adjust(&node, PENSTOCK_TOP_UP, 10, 0).verdict, PENSTOCK_UNAVAILABLE);
	kill(server.pid, SIGCONT);
	close_node(&node);
}

TEST(a_restock_outlasts_a_change_of_decimals)
{
	const struct test_node old = open_node(PATIENT, "{name: stock, key: [user], total: 6}");
	assert_int_equal(adjust(&old, PENSTOCK_TOP_UP, 10, 0).remaining.units, 16);
	assert_int_equal(decide(&old, "ada", 7).remaining.units, 9);
	const struct test_node node = open_node(PATIENT, "{name: stock, key: [user], total: 6, decimals: 2}");
	EVENTUALLY(left_in_redis(&node, "ada") == 900);
	close_node(&old);
	close_node(&node);
}

TEST(past_use_expires_in_redis_when_it_would_have)
{
	const struct test_node node =
	        open_node(PATIENT, "{name: r, key: [user], algorithm: sliding-window, rate: 500/30day}");
	assert_int_equal(adjust(&node, PENSTOCK_ADD_USE, 200, 0).remaining.units, 300);
	assert_int_equal(adjust(&node, PENSTOCK_ADD_USE, 300, 28 * PENSTOCK_DAY).remaining.units, 0);
	assert_in_range(decide(&node, "ada", 300).retry_after_ns, 2 * PENSTOCK_DAY - PENSTOCK_MINUTE, 2 * PENSTOCK_DAY);
	close_node(&node);
}

TEST(the_stored_format_is_fixed)
{
	static const char record[32] = "\1\1\0\0\0\0\0\0sixteen byte key";
	static const char key[] = "penstock:{0T}7kl0MUAAnjTAzxlW";
	static const char value[] = "\x11"
	                            "\x00\x00\x00\x00\x00\x00\x10" /* in the year 2112, so nothing drains */
	                            "\x00\x80\x64\xf8\x92\x17\x00" /* three units */
	                            "\x0b\x06\x00\x80\x21\xa8\xdb\x07\x01\x01\x01\x0a";
	server_command(&server, "SET penstock:{fleet}record %b", record, sizeof record);
	server_command(&server, "SET %s %b", key, value, sizeof value - 1);
	const struct test_node node = open_node(PATIENT, TEN_A_DAY "}");
	assert_int_equal(decide(&node, "ada", 1).remaining.units, 6);
	const redisReply *stored = server_command(&server, "GET %s", key);
	assert_int_equal(stored->len, sizeof value - 1);
	assert_memory_equal(stored->str + 15, value + 15, stored->len - 15);

	server_command(&server, "SETRANGE %s 0 \x21", key);
	assert_int_equal(decide(&node, "ada", 1).verdict, PENSTOCK_UNAVAILABLE);
	assert_int_equal(decide(&node, "bob", 1).verdict, PENSTOCK_ALLOW);
	assert_int_equal(*server_command(&server, "GET %s", key)->str, 0x21);
	close_node(&node);
}

#define THREE_LOGINS "{name: r, key: user, algorithm: sliding-window, rate: 3/min, refund: 2xx, block_for: 1h}"

static void log_in(const struct test_node *node, struct order *order, const char *user)
{
	submit(node, order, user, 1);
	penstock_wait(&order->job);
}

static void report(struct order *order, unsigned status)
{
	penstock_report(&order->job, &(struct penstock_report){ .status = status });
}

TEST(a_thread_that_only_blocks_locks_a_key_out_for_the_fleet)
{
	const struct test_node first = open_node(PATIENT, THREE_LOGINS), second = open_node(PATIENT, THREE_LOGINS);
	struct order orders[3];
	for (size_t i = 0; i < LENGTH_OF(orders); i++)
		log_in(&first, &orders[i], "eve");
	assert_int_equal(decide(&second, "eve", 1).retry_after_ns, PENSTOCK_SECOND);
	for (size_t i = 0; i < LENGTH_OF(orders); i++) {
		report(&orders[i], 401);
		penstock_finish(&orders[i].job);
	}
	assert_int_equal(penstock_caller_jobs(first.caller), 0);
	EVENTUALLY(decide(&second, "eve", 1).retry_after_ns > 59 * PENSTOCK_MINUTE);
	close_node(&first);
	close_node(&second);
}

TEST(a_failure_that_is_cancelled_does_not_count)
{
	const struct test_node node = open_node(PATIENT, THREE_LOGINS);
	struct order order;
	for (int i = 0; i < 5; i++) {
		log_in(&node, &order, "ann");
		assert_int_equal(order.job.answer.verdict, PENSTOCK_ALLOW);
		report(&order, 502);
		penstock_cancel(&order.job);
	}
	close_node(&node);
}

TEST(details_give_what_every_rule_has_left_whichever_refuses)
{
	const struct test_node node =
	        open_node(PATIENT, "{name: a, algorithm: sliding-window, rate: 4/day},"
	                           "{name: b, algorithm: sliding-window, rate: 9/day, scope: local},"
	                           "{name: c, algorithm: sliding-window, rate: 20/day, key: user}");
	assert_int_equal(decide(&node, "ann", 4).verdict, PENSTOCK_ALLOW);
	for (uint64_t cost = 1; cost < 9; cost += 5) {
		struct order order;
		const struct penstock_rule *refuser = decide(&node, "ann", cost).rule;
		prepare(&order, "ann", cost);
		order.job.request.details = true;
		const struct penstock_answer answer = penstock_decide(node.caller, &order.job.request);
		assert_ptr_equal(answer.rule, refuser);
		assert_int_equal(answer.outcome_count, 3);
		for (size_t i = 0; i < 3; i++)
			assert_int_equal(answer.outcomes[i].decision.remaining, ((uint64_t[]){ 0, 5, 16 })[i]);
	}
	close_node(&node);
}

TEST(a_requests_max_wait_takes_no_place_that_it_would_not_wait_for)
{
	for (const char *const *rule =
	             (const char *[]){ "{name: r, algorithm: leaky-bucket, rate: 1/h, capacity: 9}",
	                               "{name: s, algorithm: token-bucket, rate: 1/h, max_wait: 8h}", NULL };
	     *rule; rule++) {
		const struct test_node node = open_node(PATIENT, *rule);
		struct order order;
		unsigned allowed = 0;
		prepare(&order, "ann", 1);
		order.job.request.max_wait_ns = 150 * PENSTOCK_MINUTE;
		for (int i = 0; i < 9; i++)
			allowed += penstock_decide(node.caller, &order.job.request).verdict == PENSTOCK_ALLOW;
		assert_int_equal(allowed, 3);
		assert_in_range(decide(&node, "ann", 1).wait_ns, 179 * PENSTOCK_MINUTE, 180 * PENSTOCK_MINUTE);
		close_node(&node);
	}
}

static int set_up(void **state)
{
	(void)state;
	server_start(&server);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	server_stop(&server);
	return 0;
}

#define WITH_SERVER(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_SERVER(two_programs_share_one_limit),
		WITH_SERVER(a_job_completes_through_the_descriptor),
		WITH_SERVER(requests_that_arrive_together_share_a_call_and_a_write),
		WITH_SERVER(an_exhausted_key_is_refused_locally_until_it_is_refunded_or_reset),
		WITH_SERVER(a_retry_at_the_promised_time_passes),
		WITH_SERVER(settling_higher_is_recorded_and_outlives_the_program),
		WITH_SERVER(a_cancelled_job_is_given_back_wherever_it_is),
		WITH_SERVER(threads_get_exactly_the_limit),
		WITH_SERVER(only_the_first_call_waits_for_a_frozen_redis_and_all_are_counted),
		WITH_SERVER(what_share_admitted_is_charged_once_though_redis_ran_it_late),
		WITH_SERVER(a_cost_above_the_nodes_part_is_unavailable),
		WITH_SERVER(a_nodes_part_carries_over_to_new_rules),
		WITH_SERVER(a_nodes_part_carries_over_to_another_algorithm),
		WITH_SERVER(a_reset_reaches_what_was_used_under_another_algorithm),
		WITH_SERVER(what_drained_at_another_nodes_faster_rate_is_not_given_back),
		WITH_SERVER(a_debt_is_dropped_once_its_window_is_over),
		WITH_SERVER(a_thread_that_only_blocks_locks_a_key_out_for_the_fleet),
		WITH_SERVER(a_failure_that_is_cancelled_does_not_count),
		WITH_SERVER(details_give_what_every_rule_has_left_whichever_refuses),
		WITH_SERVER(a_requests_max_wait_takes_no_place_that_it_would_not_wait_for),
		WITH_SERVER(a_restock_is_done_only_once_redis_has_it),
		WITH_SERVER(a_restock_outlasts_a_change_of_decimals),
		WITH_SERVER(past_use_expires_in_redis_when_it_would_have),
		WITH_SERVER(the_stored_format_is_fixed),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
