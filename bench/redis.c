/* Usage: bench_redis RULES loop|blocking uniform|zipf|new KEYS IN_FLIGHT DECISIONS
 * Decides requests for values of `user`, as a gateway's worker or a blocking caller does.
 * Prints: how many were admitted, the seconds taken, the latency at 50%, 99% and 99.9% in microseconds, and 1 if the
 * module decided. */
#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

#include "penstock/redis.h"
#include "support/keys.h"
#include "support/timing.h"

struct client {
	struct penstock_job job;
	struct penstock_attribute user;
	uint64_t value;
	int64_t began_ns;
	struct client *next_idle;
};

static struct penstock_caller *caller;
static struct client *idle;
static struct key_stream keys = { .state = 1 };
static struct latencies latencies;
static uint64_t started, finished, admitted;

static void prepare(struct client *client)
{
	started++;
	client->value = key_stream_next(&keys);
	client->user =
	        (struct penstock_attribute){ penstock_text("user"), { (char *)&client->value, sizeof client->value } };
	client->job.request = (struct penstock_request){ .attributes = &client->user, .attribute_count = 1 };
	client->began_ns = wall_ns();
}

static void count(const struct client *client, const struct penstock_answer *answer)
{
	finished++;
	latencies_add(&latencies, wall_ns() - client->began_ns);
	admitted += answer->verdict == PENSTOCK_ALLOW;
}

static void on_done(struct penstock_job *job)
{
	struct client *client = job->context;
	count(client, &job->answer);
	penstock_finish(job);
	client->next_idle = idle;
	idle = client;
}

static void run_on_loop(uv_loop_t *loop, struct client *clients, size_t in_flight, uint64_t decisions)
{
	for (struct client *client = clients; client < clients + in_flight; client++) {
		*client = (struct client){ .job = { .done = on_done, .context = client }, .next_idle = idle };
		idle = client;
	}
	while (finished < decisions) {
		for (size_t turn = 0; turn < in_flight && idle && started < decisions; turn++) {
			struct client *client = idle;
			idle = client->next_idle;
			prepare(client);
			if (!penstock_submit(caller, (struct penstock_job *[]){ &client->job }, 1))
				on_done(&client->job);
		}
		uv_run(loop, idle && started < decisions ? UV_RUN_NOWAIT
		             : finished < decisions      ? UV_RUN_ONCE
		                                         : UV_RUN_NOWAIT);
	}
}

static void run_blocking(struct client *client, uint64_t decisions)
{
	while (finished < decisions) {
		prepare(client);
		const struct penstock_answer answer = penstock_decide(caller, &client->job.request);
		count(client, &answer);
	}
}

static double latency_us(double percent)
{
	return (double)latencies_percentile(&latencies, percent) / 1e3;
}

int main(int argc, char **argv)
{
	static struct client clients[1024];
	struct penstock_error error = { "usage: bench_redis RULES loop|blocking PATTERN KEYS IN_FLIGHT DECISIONS" };
	struct penstock_rules *rules;
	struct penstock_redis *redis;
	struct penstock_engine *engine;
	struct penstock_store *store;
	uv_loop_t *loop = uv_default_loop();
	const bool blocking = argc == 7 && strcmp(argv[2], "blocking") == 0;
	if (argc != 7 || !key_pattern_named(argv[3], &keys.pattern) || penstock_rules_load(argv[1], &rules, &error) ||
	    penstock_redis_open(rules, NULL, &redis, &error) ||
	    penstock_engine_new(rules, &(struct penstock_engine_options){ .shared = true }, &engine) ||
	    (blocking ? penstock_redis_store_new(redis, &store) : penstock_redis_store_on_loop(redis, loop, &store)) ||
	    penstock_caller_new(engine, store, &caller)) {
		fprintf(stderr, "%s\n", error.message);
		return 2;
	}
	keys.count = strtoull(argv[4], NULL, 10);
	const size_t in_flight = strtoull(argv[5], NULL, 10), most = sizeof clients / sizeof *clients;
	const uint64_t decisions = strtoull(argv[6], NULL, 10);
	const int64_t began_ns = wall_ns();
	if (blocking)
		run_blocking(clients, decisions);
	else
		run_on_loop(loop, clients, in_flight < most ? in_flight : most, decisions);
	const struct penstock_redis_stats stats = penstock_redis_stats(redis);
	printf("%lu %f %f %f %f %d\n", admitted, (double)(wall_ns() - began_ns) / 1e9, latency_us(50), latency_us(99),
	       latency_us(99.9), stats.by_module);
	return stats.failed ? 1 : 0;
}
