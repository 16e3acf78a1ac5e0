/* The Redis library cannot report a shortage in a decision: that counts as a failure of the store. So here a node must
 * admit nothing beyond its limits, answer every request, and be as good as new soon after. */
#include "penstock/protection.h"
#include "penstock/redis.h"
#include "penstock/room.h"
#include "redis/store/registry.h"
#include "redis/store/ttl_store.h"
#include "simulation/shortage.h"
#include "simulation/world/faults.h"
#include "simulation/world/scripts.h"
#include "simulation/world/servers.h"

#include <uv.h>

#define RULES                                                                                                          \
	"memory: 4MiB\nrules:\n"                                                                                       \
	"- {name: exact, match: {ask: exact}, algorithm: sliding-window, rate: 2/h}\n"                                 \
	"- {name: fresh, match: {ask: fresh}, algorithm: sliding-window, rate: 2/h}\n"                                 \
	"- {name: part, match: {ask: part}, algorithm: fixed-window, rate: 2/min}\n"                                   \
	"- {name: seat, match: {ask: seat}, concurrency: 1, lease: 1s, on_store_failure: refuse}\n"                    \
	"- {name: rate, match: {ask: seat}, algorithm: token-bucket, rate: 100/s}\n"                                   \
	"- {name: sale, match: {ask: sale}, algorithm: token-bucket, rate: 1/h, on_refuse: {waiting_room: true}}\n"
#define OUTAGE_NS (2 * SECOND)

static struct host host = { .booted_ns = -SECOND, .wall = &fault_plan.redis_clock };
static struct penstock_rules *rules;
static struct penstock_store *store;
static struct penstock_caller *caller;
static bool is_relayed;

static void pass(int64_t ns)
{
	world_run_until(world.now_ns + ns);
}

static bool admits(struct penstock_job *job, const char *what)
{
	const struct penstock_attribute attribute = { penstock_text("ask"), penstock_text(what) };
	*job = (struct penstock_job){ .request = { &attribute, 1, .queues = true } };
	penstock_submit(caller, &job, 1);
	for (const int64_t until_ns = world.now_ns + 4 * TIMEOUT_NS; job->answer.status == -EINPROGRESS;) {
		assert_true(world.now_ns < until_ns);
		pass(MS);
		if (is_relayed)
			penstock_redis_store_dispatch(store);
		penstock_caller_dispatch(caller);
	}
	return job->answer.verdict == PENSTOCK_ALLOW;
}

static unsigned count_admitted(const char *what, unsigned tries)
{
	unsigned admitted = 0;
	for (struct penstock_job job; tries--; penstock_finish(&job))
		admitted += admits(&job, what);
	return admitted;
}

static void ignore_texts(struct fleet_registry *registry, const struct penstock_text *texts, size_t count)
{
	(void)registry, (void)texts, (void)count;
}

static void leave_messages(void)
{
	static struct fleet_registry registry;
	registry = (struct fleet_registry){ "board", ignore_texts, false };
	ps_registry_sync(&registry, store, &(struct registry_entry){ "text", ps_fleet_now_ns(store) / MS + 1000 }, 1,
	                 true);
	ps_ttl_store_send(store,
	                  &(struct ttl_command){ TTL_PUT, .value = penstock_text("text"), .lifetime_ns = SECOND });
}

static void serve(void)
{
	struct penstock_job first, second;
	admits(&first, "exact");
	penstock_cancel(&first);
	pass(MS);
	assert_true(count_admitted("exact", 3) <= 2);
	assert_true(count_admitted("sale", 3) <= 1);
	assert_true(admits(&first, "seat") + admits(&second, "seat") <= 1);
	penstock_finish(&first);
	penstock_finish(&second);
	if (!is_relayed)
		leave_messages();
	world_run_until(OUTAGE_NS);
	assert_true(count_admitted("part", 3) <= 2);
	pass(200 * MS);

	shortage_pause();
	pass(OUTAGE_NS);
	assert_int_equal(count_admitted("fresh", 3), 2);
	assert_int_equal(count_admitted("seat", 1), 1);
}

static void run_a_node(void)
{
	world_begin(1);
	world.host = &host;
	servers_begin();
	network_begin();
	struct penstock_redis *redis;
	struct penstock_engine *engine;
	struct penstock_error error;
	uv_loop_t loop;
	uv_loop_init(&loop);
	const struct penstock_clock clock = host_clock(&host);
	shortage_pause();
	assert_int_equal(penstock_engine_new(
	                         rules, &(struct penstock_engine_options){ .clock = &clock, .shared = true }, &engine),
	                 0);
	shortage_resume();
	MUST_SUCCEED(penstock_redis_open(rules, NULL, &redis, &error));
	MUST_SUCCEED(is_relayed ? penstock_redis_store_new(redis, &store)
	                        : penstock_redis_store_on_loop(redis, &loop, &store));
	MUST_SUCCEED(penstock_caller_new(engine, store, &caller));
	serve();
	penstock_caller_free(caller);
	penstock_engine_free(engine);
	penstock_redis_store_free(store);
	uv_run(&loop, UV_RUN_DEFAULT);
	penstock_redis_close(redis);
	network_end();
	world_end();
}

static void fail_each_allocation_of_a_node(enum topology topology)
{
	fault_plan.topology = topology;
	fault_plan.redis_clock = (struct wall_clock){ .start_ns = 20000 * PENSTOCK_DAY, .step_at_ns = NEVER_NS };
	fault_plan.fault_count = 0;
	fault_plan_add((struct fault){ BUSY, OUTAGE_NS, OUTAGE_NS + 100 * MS, EVERY, EVERY });
	char yaml[2048];
	struct penstock_error error;
	snprintf(yaml, sizeof yaml, "%s" RULES, servers_section());
	assert_int_equal(penstock_rules_parse(penstock_text(yaml), "rules.yaml", &rules, &error), 0);
	assert_true(fail_each_allocation(run_a_node) > 50);
	penstock_rules_free(rules);
}

TEST(a_store_on_a_loop_stays_within_its_limits_and_recovers)
{
	is_relayed = false;
	fail_each_allocation_of_a_node(PRIMARY_AND_REPLICA);
}

TEST(so_does_one_that_works_through_the_nodes_thread_in_a_cluster)
{
	is_relayed = true;
	fail_each_allocation_of_a_node(CLUSTER);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SHORTAGE_TEST(a_store_on_a_loop_stays_within_its_limits_and_recovers),
		SHORTAGE_TEST(so_does_one_that_works_through_the_nodes_thread_in_a_cluster),
	};
	return cmocka_run_group_tests(tests, scripts_start_redis, scripts_stop_redis);
}
