/* Crowds in a waiting room, who come back when they are told to, give or take a slow network. */
#include "fixture.h"
#include "room_visitor.h"

#define TICK (10 * MS)
#define NEVER INT64_MAX

enum {
	CROWD_MAX = 6000,
	SECONDS_MAX = 400,
};

static struct member {
	struct room_client client;
	int64_t next_ns, leaves_ns, admitted_ns;
} crowd[CROWD_MAX];

static struct {
	size_t size;
	int64_t start_ns;
	uint64_t seed;
	bool whole_seconds;          /* as with Retry-After, or a page without JavaScript */
	unsigned strangers_per_tick; /* who throw their tickets away */
	unsigned admitted[SECONDS_MAX], strangers_admitted, knocks;
} run;

static void given_room(const char *limit, const char *room)
{
	char settings[512];
	snprintf(settings, sizeof(settings), "%s, on_refuse: {waiting_room: {%s}}", limit, room);
	given_rule(settings);
	memset(&run, 0, sizeof(run));
	run.start_ns = fixture.now_ns;
}

static void arrive(size_t count, int64_t from_ns, int64_t over_ns)
{
	for (size_t i = 0; i < count; i++)
		crowd[run.size++] =
		        (struct member){ .next_ns = run.start_ns + from_ns + over_ns * (int64_t)i / (int64_t)count,
			                 .leaves_ns = NEVER };
}

static bool try_entry(struct room_client *client)
{
	const bool admitted = try_entry_at(fixture.caller, client);
	run.admitted[(fixture.now_ns + client->answer.wait_ns - run.start_ns) / SECOND] += admitted;
	run.knocks++;
	return admitted;
}

static void act(struct member *member)
{
	member->next_ns = NEVER;
	if (member->client.place.ticket[0] && fixture.now_ns >= member->leaves_ns)
		return;
	if (try_entry(&member->client)) {
		member->admitted_ns = fixture.now_ns;
		return;
	}
	const int64_t told_ns = member->client.answer.retry_after_ns;
	member->next_ns = fixture.now_ns + (run.whole_seconds && told_ns < SECOND ? SECOND : told_ns) +
	                  (int64_t)random_below(&run.seed, 200 * MS);
}

static void play(int seconds)
{
	for (const int64_t end_ns = fixture.now_ns + seconds * SECOND; fixture.now_ns < end_ns;
	     fixture.now_ns += TICK) {
		for (size_t i = 0; i < run.size; i++)
			if (crowd[i].next_ns <= fixture.now_ns)
				act(&crowd[i]);
		for (unsigned i = 0; i < run.strangers_per_tick; i++)
			run.strangers_admitted += try_entry(&(struct room_client){ 0 });
	}
}

static unsigned admitted_between(int from_s, int until_s)
{
	unsigned count = 0;
	while (from_s < until_s)
		count += run.admitted[from_s++];
	return count;
}

/* The longest that anybody was still waiting after a later arrival had been let in. */
static int64_t worst_overtaking(void)
{
	int64_t worst_ns = 0, latest_ns = 0;
	for (size_t i = 0; i < run.size; i++) {
		if (!crowd[i].admitted_ns)
			continue;
		if (latest_ns - crowd[i].admitted_ns > worst_ns)
			worst_ns = latest_ns - crowd[i].admitted_ns;
		if (crowd[i].admitted_ns > latest_ns)
			latest_ns = crowd[i].admitted_ns;
	}
	return worst_ns;
}

TEST(every_algorithm_lets_a_crowd_in_at_its_rate_and_in_order)
{
	static const struct {
		const char *limit;
		bool whole_seconds;
		unsigned least_in_20_s, most_in_20_s;
		int64_t overtaking_ns;
	} cases[] = {
		{ "algorithm: token-bucket, rate: 50/s", false, 990, 1050, 300 * MS },
		{ "algorithm: token-bucket, rate: 50/s", true, 980, 1050, 1200 * MS },
		{ "algorithm: token-bucket, rate: 50/s, capacity: 500", true, 970, 1500, 1200 * MS },
		{ "algorithm: token-bucket, rate: 50/s, capacity: 10", false, 980, 1010, 4 * SECOND },
		{ "algorithm: token-bucket, rate: 50/s, warmup: 5s", false, 980, 1050, 4 * SECOND },
		{ "algorithm: token-bucket, rate: 50/s, capacity: 1", false, 750, 1001, 5 * SECOND },
		{ "algorithm: token-bucket, rate: 1/s", false, 18, 20, 0 },
		{ "algorithm: token-bucket, rate: 1/s, capacity: 2", true, 19, 22, 1200 * MS },
		{ "algorithm: leaky-bucket, rate: 50/s", true, 990, 1001, 1200 * MS },
		{ "algorithm: fixed-window, rate: 50/s", false, 1000, 1000, 300 * MS },
		{ "algorithm: fixed-window, rate: 500/10s", true, 1000, 1000, 1200 * MS },
		{ "algorithm: sliding-window, rate: 50/s", false, 750, 1000, 300 * MS },
	};
	for (size_t i = 0; i < LENGTH_OF(cases); i++) {
		given_room(cases[i].limit, "");
		run.whole_seconds = cases[i].whole_seconds;
		arrive(2500, 0, 3 * SECOND);
		arrive(500, 3 * SECOND, 30 * SECOND);
		play(35);
		assert_in_range(admitted_between(10, 30), cases[i].least_in_20_s, cases[i].most_in_20_s);
		assert_in_range(worst_overtaking(), 0, cases[i].overtaking_ns);
	}
}

TEST(places_that_are_abandoned_do_not_leave_the_limit_unused)
{
	given_room("algorithm: token-bucket, rate: 50/s", "");
	arrive(6000, 0, 2 * SECOND);
	for (size_t i = 0; i < run.size; i++)
		if (random_below(&run.seed, 10) < 6)
			crowd[i].leaves_ns = run.start_ns + (int64_t)random_below(&run.seed, 30 * SECOND);
	play(45);
	assert_in_range(admitted_between(0, 45), 45 * 50 * 95 / 100, 46 * 50);
}

TEST(tickets_taken_by_the_thousand_and_dropped_delay_the_next_visitor_by_seconds)
{
	given_room("algorithm: token-bucket, rate: 5/s", "");
	for (int i = 0; i < 200000; i++)
		try_entry(&(struct room_client){ 0 });
	arrive(20, 0, 0);
	play(10);
	for (size_t i = 0; i < run.size; i++)
		assert_in_range(crowd[i].admitted_ns - run.start_ns, 0, 10 * SECOND);
}

TEST(a_flood_that_keeps_no_tickets_gets_the_rate_until_somebody_waits)
{
	given_room("algorithm: token-bucket, rate: 20/s", "");
	run.strangers_per_tick = 50;
	arrive(300, 15 * SECOND, 0);
	play(15);
	assert_in_range(admitted_between(5, 15), 199, 201);
	play(3);
	run.strangers_admitted = 0;
	play(10);
	assert_int_equal(run.strangers_admitted, 0);
	assert_in_range(admitted_between(18, 28), 180, 220);
}

TEST(those_who_come_early_are_shuffled_and_all_go_before_those_who_come_later)
{
	given_room("algorithm: token-bucket, rate: 100/s", "opens_at: 2027-01-04T00:02:00Z");
	arrive(2000, 0, 119 * SECOND);
	arrive(200, 120 * SECOND, SECOND);
	play(120);
	assert_int_equal(admitted_between(0, 120), 0);
	assert_int_equal(crowd[0].client.place.number, 0);
	play(25);
	assert_in_range(admitted_between(120, 130), 990, 1100);

	/* Of the first half let in, each quarter of the early crowd should have 250. */
	unsigned lucky[4] = { 0 };
	int64_t last_early_ns = 0;
	for (size_t i = 0; i < 2000; i++) {
		lucky[i / 500] += crowd[i].admitted_ns < run.start_ns + 129500 * MS;
		last_early_ns = crowd[i].admitted_ns > last_early_ns ? crowd[i].admitted_ns : last_early_ns;
	}
	for (size_t i = 0; i < LENGTH_OF(lucky); i++)
		assert_in_range(lucky[i], 180, 320);
	for (size_t i = 2000; i < run.size; i++)
		assert_true(crowd[i].admitted_ns >= last_early_ns - 1200 * MS);
}

TEST(the_expected_wait_comes_true_and_those_far_back_come_seldom)
{
	static const char *const limits[] = {
		"algorithm: token-bucket, rate: 10/s",
		"algorithm: token-bucket, rate: 15/s, ramp: {from: 2/s, start: 2027-01-04T00:00:30Z, over: 2m}",
	};
	for (size_t i = 0; i < LENGTH_OF(limits); i++) {
		given_room(limits[i], "");
		arrive(2000, 0, 0);
		play(1);
		const int64_t expected_ns = crowd[1999].client.place.wait_ns;
		play(230);
		assert_in_range(crowd[1999].admitted_ns - run.start_ns, expected_ns * 95 / 100,
		                expected_ns * 105 / 100);
		assert_in_range(run.knocks, 2000, 2000 * 20);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(every_algorithm_lets_a_crowd_in_at_its_rate_and_in_order),
		RULES_TEST(places_that_are_abandoned_do_not_leave_the_limit_unused),
		RULES_TEST(tickets_taken_by_the_thousand_and_dropped_delay_the_next_visitor_by_seconds),
		RULES_TEST(a_flood_that_keeps_no_tickets_gets_the_rate_until_somebody_waits),
		RULES_TEST(those_who_come_early_are_shuffled_and_all_go_before_those_who_come_later),
		RULES_TEST(the_expected_wait_comes_true_and_those_far_back_come_seldom),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
