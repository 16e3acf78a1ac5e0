#include "test.h"

#include "net/timer.h"

#define TIMER_COUNT 2000

struct waiter {
	struct timer timer;
	struct record *record;
	bool is_cancelled;
};

struct record {
	struct loop loop;
	const struct waiter *last;
	size_t left;
};

static void expired(struct timer *timer)
{
	const struct waiter *waiter = CONTAINER_OF(timer, struct waiter, timer);
	struct record *record = waiter->record;
	const struct waiter *last = record->last;
	assert_false(waiter->is_cancelled);
	assert_true((int64_t)uv_hrtime() >= timer->deadline.due_ns);
	if (last)
		assert_true(last->timer.deadline.due_ns < timer->deadline.due_ns ||
		            (last->timer.deadline.due_ns == timer->deadline.due_ns && last < waiter));
	record->last = waiter;
	if (!--record->left)
		uv_stop(&record->loop.uv);
}

TEST(timers_microseconds_apart_ring_in_order_and_never_early)
{
	static struct waiter waiters[TIMER_COUNT];
	static struct record record = { .left = TIMER_COUNT };
	struct timer_queue queue;
	uint64_t seed = 1;
	assert_int_equal(ps_loop_init(&record.loop), 0);
	assert_int_equal(ps_timer_queue_init(&queue, &record.loop), 0);

	const int64_t now_ns = (int64_t)uv_hrtime();
	for (size_t i = 0; i < TIMER_COUNT; i++) {
		waiters[i] = (struct waiter){ .timer.expired = expired, .record = &record };
		ps_timer_set(&queue, &waiters[i].timer, now_ns + 20000 * (int64_t)random_below(&seed, 1000));
		struct waiter *leaver = &waiters[random_below(&seed, i + 1)];
		if (i % 3)
			continue;
		record.left -= !leaver->is_cancelled;
		leaver->is_cancelled = true;
		ps_timer_cancel(&queue, &leaver->timer);
	}
	uv_run(&record.loop.uv, UV_RUN_DEFAULT);
	assert_int_equal(queue.heap.first, 0);
	ps_timer_queue_close(&queue);
	ps_loop_close(&record.loop);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(timers_microseconds_apart_ring_in_order_and_never_early),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
