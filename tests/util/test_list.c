#include "test.h"
#include "util/list.h"

struct item {
	char name;
	struct link link;
};

static struct link list;
static struct item items[] = { { .name = 'a' }, { .name = 'b' }, { .name = 'c' }, { .name = 'd' } };

static void given_list(struct link *head, size_t first, size_t end)
{
	list_init(head);
	for (size_t i = first; i < end; i++)
		list_append(head, &items[i].link);
}

static void assert_list(const char *expected)
{
	char names[LENGTH_OF(items) + 1] = "", *end = names;
	LIST_FOR_EACH (struct item, item, &list, link)
		*end++ = item->name;
	assert_string_equal(names, expected);
	for (struct item *item = LIST_LAST(struct item, &list, link); item;
	     item = LIST_BEFORE(struct item, &item->link, &list, link))
		assert_int_equal(item->name, *--end);
	assert_ptr_equal(end, names);
}

TEST(a_loop_may_remove_the_item_that_it_is_at)
{
	given_list(&list, 0, 4);
	LIST_FOR_EACH (struct item, item, &list, link)
		if (item->name != 'c')
			link_remove(&item->link);
	assert_list("c");
}

TEST(popping_gives_the_oldest_and_then_nothing)
{
	given_list(&list, 0, 2);
	assert_ptr_equal(LIST_POP(struct item, &list, link), &items[0]);
	assert_false(link_is_listed(&items[0].link));
	assert_list("b");
	assert_ptr_equal(LIST_POP(struct item, &list, link), &items[1]);
	assert_null(LIST_POP(struct item, &list, link));
	assert_list("");
}

TEST(splicing_keeps_the_order_and_empties_the_source)
{
	for (size_t split = 0; split <= 4; split++) {
		struct link source;
		given_list(&list, 0, split);
		given_list(&source, split, 4);
		list_splice(&list, &source);
		assert_list("abcd");
		assert_true(list_is_empty(&source));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_loop_may_remove_the_item_that_it_is_at),
		cmocka_unit_test(popping_gives_the_oldest_and_then_nothing),
		cmocka_unit_test(splicing_keeps_the_order_and_empties_the_source),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
