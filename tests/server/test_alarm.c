#include "test.h"

#include "server/base/alarm.h"

#define ALARM_COUNT 2000

struct waiter {
	struct alarm alarm;
	struct record *record;
	bool is_cancelled;
};

struct record {
	struct loop loop;
	const struct waiter *last;
	size_t left;
};

static void ring(struct alarm *alarm)
{
	const struct waiter *waiter = CONTAINER_OF(alarm, struct waiter, alarm);
	struct record *record = waiter->record;
	const struct waiter *last = record->last;
	assert_false(waiter->is_cancelled);
	assert_true((int64_t)uv_hrtime() >= alarm->deadline.due_ns);
	if (last)
		assert_true(last->alarm.deadline.due_ns < alarm->deadline.due_ns ||
		            (last->alarm.deadline.due_ns == alarm->deadline.due_ns && last < waiter));
	record->last = waiter;
	if (!--record->left)
		uv_stop(&record->loop.uv);
}

TEST(alarms_microseconds_apart_ring_in_order_and_never_early)
{
	static struct waiter waiters[ALARM_COUNT];
	static struct record record = { .left = ALARM_COUNT };
	struct alarm_clock clock;
	uint64_t seed = 1;
	assert_int_equal(loop_init(&record.loop), 0);
	assert_int_equal(alarm_clock_init(&clock, &record.loop), 0);

	const int64_t now_ns = (int64_t)uv_hrtime();
	for (size_t i = 0; i < ALARM_COUNT; i++) {
		waiters[i] = (struct waiter){ .alarm.ring = ring, .record = &record };
		alarm_set(&clock, &waiters[i].alarm, now_ns + 20000 * (int64_t)random_below(&seed, 1000));
		struct waiter *leaver = &waiters[random_below(&seed, i + 1)];
		if (i % 3)
			continue;
		record.left -= !leaver->is_cancelled;
		leaver->is_cancelled = true;
		alarm_cancel(&clock, &leaver->alarm);
	}
	uv_run(&record.loop.uv, UV_RUN_DEFAULT);
	assert_int_equal(clock.heap.first, 0);
	alarm_clock_close(&clock);
	loop_close(&record.loop);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(alarms_microseconds_apart_ring_in_order_and_never_early),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
