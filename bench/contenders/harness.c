#include "contenders/harness.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/keys.h"
#include "support/timing.h"

#define THREADS_MAX 2
#define ROUND_LENGTH 4000 /* decisions between two readings of the clock */
#define ORDER_LENGTH_MIN 64000
#define ORDER_LENGTH_MAX 4000000

/* Keys are laid out in the order of use, as a server finds each one in the request that it has just read. */
struct order {
	char *keys;
	size_t length, next;
};

struct worker {
	pthread_t thread;
	struct order *order;
	struct latencies *latencies; /* NULL unless it times each call */
	int64_t deadline_ns;
	size_t decisions_max, decisions, admitted;
};

static struct setup given;
static const struct call *call;

void require(bool condition, const char *problem)
{
	if (condition)
		return;
	fprintf(stderr, "%s\n", problem);
	exit(1);
}

void write_key(uint64_t id, char *key, size_t key_bytes)
{
	if (key_bytes < SHORT_KEY_BYTES)
		memcpy(key, &id, key_bytes);
	else
		key_write(id, key, key_bytes);
}

static struct order *order_for(enum key_pattern pattern, size_t thread, size_t threads)
{
	static struct order orders[KEYS_EVER_NEW + 1][THREADS_MAX][THREADS_MAX];
	struct order *order = &orders[pattern][threads - 1][thread];
	if (order->keys)
		return order;
	const uint64_t share = given.keys / threads;
	struct key_stream stream = { pattern, thread * share, share, thread };
	order->length = 2 * share < ORDER_LENGTH_MIN ? ORDER_LENGTH_MIN : 2 * share;
	order->length = order->length > ORDER_LENGTH_MAX ? ORDER_LENGTH_MAX : order->length;
	order->length = pattern == KEYS_EVER_NEW ? share : order->length;
	require(order->length && order->length % ROUND_LENGTH == 0, "the keys do not make whole rounds");
	order->keys = malloc(order->length * given.key_bytes + 1);
	require(order->keys, "out of memory");
	for (size_t index = 0; index < order->length; index++)
		write_key(key_stream_next(&stream), order->keys + index * given.key_bytes, given.key_bytes);
	return order;
}

static void *work(void *context)
{
	struct worker *shared = context;
	struct worker worker = *shared; /* copies, so that two threads write to no common cache line */
	struct order order = *worker.order;
	const size_t step = worker.latencies ? call->stride : ROUND_LENGTH;
	for (int64_t before_ns = wall_ns(); worker.decisions < worker.decisions_max;) {
		worker.admitted += call->repeat(order.keys + order.next * given.key_bytes, given.key_bytes, step);
		worker.decisions += step;
		order.next = order.next + step == order.length ? 0 : order.next + step;
		const int64_t now_ns = wall_ns();
		if (worker.latencies)
			latencies_add(worker.latencies, now_ns - before_ns);
		if (now_ns >= worker.deadline_ns)
			break;
		before_ns = now_ns;
	}
	shared->order->next = (order.next + ROUND_LENGTH - 1) / ROUND_LENGTH * ROUND_LENGTH % order.length;
	shared->decisions = worker.decisions;
	shared->admitted = worker.admitted;
	return NULL;
}

static void take_turn(bool samples, enum key_pattern pattern, size_t threads, int64_t duration_ns)
{
	static struct latencies latencies;
	struct worker workers[THREADS_MAX] = { { .latencies = samples ? &latencies : NULL } };
	memset(&latencies, 0, sizeof latencies);
	for (size_t index = 0; index < threads; index++)
		workers[index].order = order_for(pattern, index, threads);
	const int64_t start_ns = wall_ns();
	for (struct worker *worker = workers; worker < workers + threads; worker++) {
		worker->deadline_ns = pattern == KEYS_EVER_NEW ? INT64_MAX : start_ns + duration_ns;
		worker->decisions_max = pattern == KEYS_EVER_NEW ? worker->order->length : SIZE_MAX;
	}
	if (threads > 1)
		require(!pthread_create(&workers[1].thread, NULL, work, &workers[1]), "cannot start a thread");
	work(&workers[0]);
	if (threads > 1)
		pthread_join(workers[1].thread, NULL);
	const int64_t elapsed_ns = wall_ns() - start_ns;
	printf("%zu %zu %lld %lld %lld %lld\n", workers[0].decisions + workers[1].decisions,
	       workers[0].admitted + workers[1].admitted, (long long)elapsed_ns,
	       (long long)latencies_percentile(&latencies, 99), (long long)latencies_percentile(&latencies, 99.9),
	       (long long)latencies.longest_ns);
}

static void obey(const char *line)
{
	char verb[16], pattern_name[16];
	size_t threads;
	long milliseconds;
	enum key_pattern pattern;
	if (strcmp(line, "forget\n") == 0) {
		forget_keys();
		puts("0");
		return;
	}
	if (sscanf(line, "%15s %15s %zu %ld", verb, pattern_name, &threads, &milliseconds) == 4 &&
	    key_pattern_named(pattern_name, &pattern) && threads >= 1 && threads <= THREADS_MAX)
		take_turn(strcmp(verb, "sample") == 0, pattern, threads, milliseconds * 1000000);
	else
		require(false, "unknown command");
}

static long resident_bytes(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	long pages = 0;
	require(file && fscanf(file, "%*u %ld", &pages) == 1, "cannot read /proc/self/statm");
	fclose(file);
	return pages * sysconf(_SC_PAGESIZE);
}

static const struct call *call_named(const char *name)
{
	for (const struct call *const *list = call_lists; *list; list++)
		for (const struct call *each = *list; each->name; each++)
			if (strcmp(each->name, name) == 0)
				return each;
	return NULL;
}

int main(int argc, char **argv)
{
	require(argc == 7, "usage: CALL ALGORITHM COUNT PERIOD_MS KEYS KEY_BYTES");
	given = (struct setup){ argv[2], strtoull(argv[3], NULL, 10), strtoll(argv[4], NULL, 10) * 1000000,
		                strtoull(argv[5], NULL, 10), strtoul(argv[6], NULL, 10) };
	require(given.key_bytes <= LONG_KEY_BYTES, "the keys are too long");
	call = call_named(argv[1]);
	require(call, "unknown call");
	setvbuf(stdout, NULL, _IOLBF, 0);
	const long before = resident_bytes();
	call->open(&given);
	printf("%ld\n", resident_bytes() - before);
	for (char line[128]; fgets(line, sizeof line, stdin);)
		obey(line);
	return 0;
}
