#include "test.h"
#include "util/heap.h"

#define ITEMS 50

TEST(the_first_is_the_earliest_and_ties_go_in_order)
{
	struct heap heap = { 0 };
	struct heap_node items[ITEMS] = { 0 };
	uint64_t ranks[ITEMS] = { 0 }, seed = 1;
	for (uint64_t step = 1; step < 100000; step++) {
		const size_t chosen = random_below(&seed, ITEMS);
		const uint64_t due = random_below(&seed, 20), action = random_below(&seed, 4);
		if (action == 0) {
			ps_heap_remove(&heap, &items[chosen]);
			ranks[chosen] = 0;
		} else if (action == 1) {
			const struct heap_node *taken = heap_pop_due(&heap, (int64_t)due);
			if (taken) {
				assert_true(taken->due_ns <= (int64_t)due);
				ranks[taken - items] = 0;
			}
		} else {
			ps_heap_set(&heap, &items[chosen], (int64_t)due);
			ranks[chosen] = due << 32 | step;
		}
		const struct heap_node *first = NULL;
		for (size_t index = 0; index < ITEMS; index++)
			if (ranks[index] && (!first || ranks[index] < ranks[first - items]))
				first = &items[index];
		assert_ptr_equal(heap.first, first);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_first_is_the_earliest_and_ties_go_in_order),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
