#include <pthread.h>
#include <stdatomic.h>

#include "fixture.h"
#include "room_visitor.h"
#include "rules/room/room.h"

enum {
	THREADS = 6,
	CLIENTS = 500,
};

static struct room_client clients[CLIENTS], last;
static atomic_uint admissions[CLIENTS];

static void *use_copies(void *caller)
{
	for (size_t i = 0; i < CLIENTS; i++) {
		struct room_client copy = clients[i];
		admissions[i] += try_entry_at(caller, &copy);
	}
	return NULL;
}

TEST(copies_of_a_ticket_on_many_threads_share_its_few_uses)
{
	given_rule(
	        "algorithm: token-bucket, rate: 4000/s, on_refuse: {waiting_room: {opens_at: 2027-01-04T00:00:01Z}}");
	for (size_t i = 0; i < CLIENTS; i++)
		assert_false(try_entry_at(fixture.caller, &clients[i]));
	/* Enough others wait to keep out a copy, which is a newcomer, but they came too late to keep out a guest. */
	fixture.now_ns += SECOND;
	for (size_t i = 0; i < 12000; i++)
		try_entry_at(fixture.caller, &(struct room_client){ 0 });
	assert_false(try_entry_at(fixture.caller, &last));

	pthread_t threads[THREADS];
	struct penstock_caller *callers[THREADS];
	fixture.now_ns += SECOND;
	for (size_t i = 0; i < THREADS; i++) {
		assert_int_equal(penstock_caller_new(fixture.engine, NULL, &callers[i]), 0);
		assert_int_equal(pthread_create(&threads[i], NULL, use_copies, callers[i]), 0);
	}
	for (size_t i = 0; i < THREADS; i++) {
		pthread_join(threads[i], NULL);
		penstock_caller_free(callers[i]);
	}
	for (size_t i = 0; i < CLIENTS; i++)
		assert_int_equal(admissions[i], TICKET_USES);
}

int main(void)
{
	const struct CMUnitTest tests[] = { RULES_TEST(copies_of_a_ticket_on_many_threads_share_its_few_uses) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
