/* An adaptive gate before a simulated backend: so many servers behind one queue, with arrivals at random. */
#include <math.h>

#include "clock.h"
#include "penstock/concurrency.h"
#include "util/heap.h"

#define SERVERS_MAX 512
#define CALLS_MAX 1100

struct backend {
	size_t servers;
	int64_t service_ns;
	bool is_erratic; /* times are exponential, in place of within a quarter of the mean */
	bool fails;
};

struct call {
	struct heap_node end;
	struct penstock_permit permit;
	int64_t began_ns;
	struct call *next_free;
};

static struct penstock_gate *gate;
static struct backend backend;
static int64_t free_at_ns[SERVERS_MAX];
static struct call calls[CALLS_MAX], *free_calls;
static struct heap ends;
static uint64_t seed;

static void begin(struct backend first)
{
	for (struct call *call = calls; call < calls + CALLS_MAX; call++) {
		penstock_permit_release(&call->permit, PENSTOCK_NO_RESULT);
		*call = (struct call){ .next_free = call > calls ? call - 1 : NULL };
	}
	free_calls = &calls[CALLS_MAX - 1];
	penstock_gate_free(gate);
	memset(free_at_ns, 0, sizeof free_at_ns);
	ends = (struct heap){ 0 };
	backend = first;
	now_ns = 0;
	seed = 1;
	const struct penstock_gate_options options = { .limit = PENSTOCK_AUTO, .clock = &fake_clock };
	assert_int_equal(penstock_gate_new(&options, &gate), 0);
}

static double uniform(void)
{
	return (double)(1 + random_below(&seed, 1000000)) / 1000000;
}

static void serve(struct call *call)
{
	int64_t *server = free_at_ns;
	for (size_t index = 1; index < backend.servers; index++)
		if (free_at_ns[index] < *server)
			server = &free_at_ns[index];
	const double spread = backend.is_erratic ? -log(uniform()) : 0.75 + uniform() / 2;
	*server = (*server > now_ns ? *server : now_ns) + (int64_t)((double)backend.service_ns * spread);
	call->began_ns = now_ns;
	ps_heap_set(&ends, &call->end, *server);
}

struct figures {
	double throughput; /* as a share of the capacity */
	double latency;    /* the mean, in service times */
	double shed;
};

/* `load` is in capacities. */
static struct figures run(double load, int64_t length_ns, double reserve)
{
	const double capacity = (double)backend.servers / (double)backend.service_ns;
	double offered = 0, shed = 0, served = 0, total_ns = 0;
	for (const int64_t until_ns = now_ns + length_ns; now_ns < until_ns; offered++) {
		const int64_t arrival_ns = now_ns + (int64_t)(-log(uniform()) / load / capacity);
		for (struct heap_node *end; (end = heap_pop_due(&ends, arrival_ns)); served++) {
			struct call *call = CONTAINER_OF(end, struct call, end);
			now_ns = end->due_ns;
			total_ns += (double)(now_ns - call->began_ns);
			penstock_permit_release(&call->permit, backend.fails ? PENSTOCK_FAILURE : PENSTOCK_SUCCESS);
			call->next_free = free_calls;
			free_calls = call;
		}
		now_ns = arrival_ns;
		struct call *call = free_calls;
		if (penstock_gate_enter(gate, &(struct penstock_claim){ .reserve = reserve }, &call->permit)) {
			free_calls = call->next_free;
			serve(call);
		} else {
			shed++;
		}
	}
	return (struct figures){ served / (double)length_ns / capacity, total_ns / served / (double)backend.service_ns,
		                 shed / offered };
}

static void assert_copes(int64_t settling_ns, int64_t length_ns, double reserve)
{
	run(10, settling_ns, reserve);
	const struct figures figures = run(10, length_ns, reserve);
	if (figures.throughput < 0.9 || figures.latency > 2.3)
		fail_msg("%zu servers: %.2f of capacity at %.2f times the latency\n", backend.servers,
		         figures.throughput, figures.latency);
}

TEST(it_finds_the_capacity_of_a_backend_that_is_overloaded_from_the_start)
{
	static const size_t sizes[] = { 1, 2, 3, 8, 30, 200 };
	for (size_t index = 0; index < 2 * sizeof sizes / sizeof *sizes; index++) {
		const size_t servers = sizes[index / 2];
		begin((struct backend){ servers, (int64_t)(servers + 1) * MS, index % 2, false });
		assert_copes(2 * SECOND + 100 * backend.service_ns, 60 * SECOND, 0);
	}
}

TEST(it_follows_capacity_and_latency_up_and_down)
{
	static const struct backend changes[] = {
		{ .servers = 40, .service_ns = 10 * MS }, { .servers = 4, .service_ns = 10 * MS },
		{ .servers = 4, .service_ns = 40 * MS },  { .servers = 60, .service_ns = 40 * MS },
		{ .servers = 60, .service_ns = 70 * MS }, { .servers = 8, .service_ns = 4 * MS }
	};
	begin((struct backend){ .servers = 8, .service_ns = 10 * MS });
	assert_copes(2 * SECOND, 5 * SECOND, 0);
	for (size_t index = 0; index < sizeof changes / sizeof *changes; index++) {
		backend = changes[index];
		assert_copes(5 * SECOND, 10 * SECOND, 0);
	}
}

TEST(it_recovers_within_a_second_of_a_stall)
{
	begin((struct backend){ .servers = 8, .service_ns = 5 * MS });
	for (int stall = 0; stall < 10; stall++) {
		for (size_t index = 0; index < backend.servers; index++)
			free_at_ns[index] = now_ns + 3 * SECOND;
		assert_copes(4 * SECOND, 2 * SECOND, 0);
	}
}

TEST(a_stall_in_its_first_measurement_is_soon_forgotten)
{
	for (uint64_t first = 1; first <= 24; first++) {
		begin((struct backend){ .servers = 8, .service_ns = 5 * MS });
		seed = first;
		for (size_t index = 0; index < backend.servers; index++)
			free_at_ns[index] = 3 * SECOND;
		assert_copes(4 * SECOND, SECOND / 2, 0);
	}
}

TEST(a_backend_that_turns_faster_is_not_taken_for_a_larger_one)
{
	begin((struct backend){ .servers = 1, .service_ns = 7 * MS });
	run(10, 5 * SECOND, 0);
	for (int64_t change = 0; change < 20; change++) {
		backend.service_ns = change % 2 ? 4500 * MS / 1000 : 7 * MS;
		assert_copes(SECOND, SECOND + 100 * MS * change, 0);
	}
}

TEST(quick_failures_do_not_pass_for_spare_capacity)
{
	begin((struct backend){ .servers = 8, .service_ns = 10 * MS });
	run(10, 2 * SECOND, 0);
	backend = (struct backend){ .servers = 400, .service_ns = MS, .fails = true };
	run(0.2, SECOND, 0);
	assert_in_range(penstock_gate_status(gate).limit, 1, 16);
}

TEST(low_priority_alone_can_still_use_the_whole_backend)
{
	begin((struct backend){ .servers = 30, .service_ns = 10 * MS });
	assert_copes(2 * SECOND, 5 * SECOND, 0.5);
}

TEST(a_backend_with_room_to_spare_has_next_to_nothing_shed)
{
	for (size_t servers = 8; servers <= 200; servers *= 5) {
		begin((struct backend){ servers, 20 * MS, true, false });
		run(0.6, 2 * SECOND, 0);
		assert_true(run(0.6, 20 * SECOND, 0).shed < 0.002);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_finds_the_capacity_of_a_backend_that_is_overloaded_from_the_start),
		cmocka_unit_test(it_follows_capacity_and_latency_up_and_down),
		cmocka_unit_test(it_recovers_within_a_second_of_a_stall),
		cmocka_unit_test(a_stall_in_its_first_measurement_is_soon_forgotten),
		cmocka_unit_test(a_backend_that_turns_faster_is_not_taken_for_a_larger_one),
		cmocka_unit_test(quick_failures_do_not_pass_for_spare_capacity),
		cmocka_unit_test(low_priority_alone_can_still_use_the_whole_backend),
		cmocka_unit_test(a_backend_with_room_to_spare_has_next_to_nothing_shed),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
