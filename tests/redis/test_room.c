/* A waiting room that C programs share. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "penstock/redis.h"
#include "rules/decision/evaluation.h"
#include "rules/room/store_call.h"
#include "rules/room_visitor.h"
#include "server.h"
#include "test.h"

static struct test_server server;

struct program {
	struct penstock_redis *redis;
	struct penstock_engine *engine;
	struct penstock_store *store;
	struct penstock_caller *caller;
	const struct penstock_rule *rule;
};

static struct program start_with(const char *room)
{
	char yaml[300];
	struct program program;
	struct penstock_rules *rules;
	struct penstock_error error;
	snprintf(yaml, sizeof(yaml),
	         "{redis: {url: 'unix://%s', timeout: 30s},"
	         " rules: [{name: r, algorithm: token-bucket, rate: 1/h, on_refuse: {waiting_room: %s}}]}",
	         server.socket, room);
	assert_int_equal(penstock_rules_parse(penstock_text(yaml), "rules.yaml", &rules, &error), 0);
	assert_int_equal(penstock_redis_open(rules, NULL, &program.redis, &error), 0);
	assert_int_equal(
	        penstock_engine_new(rules, &(struct penstock_engine_options){ .shared = true }, &program.engine), 0);
	assert_int_equal(penstock_redis_store_new(program.redis, &program.store), 0);
	assert_int_equal(penstock_caller_new(program.engine, program.store, &program.caller), 0);
	program.rule = penstock_rules_at(rules, 0);
	penstock_rules_free(rules);
	return program;
}

static struct program start(void)
{
	return start_with("true");
}

static void stop(struct program *program)
{
	penstock_caller_free(program->caller);
	penstock_redis_store_free(program->store);
	penstock_engine_free(program->engine);
	penstock_redis_close(program->redis);
}

static int start_server(void **state)
{
	(void)state;
	server_start(&server);
	return 0;
}

static int stop_server(void **state)
{
	(void)state;
	server_stop(&server);
	return 0;
}

TEST(two_programs_have_one_line_and_a_ticket_is_spent_for_both)
{
	struct program programs[2] = { start(), start() };
	struct room_client clients[4] = { 0 };
	assert_true(try_entry_at(programs[0].caller, &(struct room_client){ 0 }));
	for (size_t i = 0; i < 4; i++) {
		assert_false(try_entry_at(programs[i % 2].caller, &clients[i]));
		assert_int_equal(clients[i].place.number, i + 1);
	}
	assert_int_equal(penstock_forget(programs[0].caller, &(struct penstock_request){ 0 }, NULL), 0);
	assert_false(try_entry_at(programs[0].caller, &clients[1]));
	for (size_t use = 0; use < TICKET_USES; use++) {
		assert_int_equal(penstock_forget(programs[use % 2].caller, &(struct penstock_request){ 0 }, NULL), 0);
		assert_true(try_entry_at(programs[use % 2].caller, &clients[0]));
	}
	usleep(150000); /* a copy of the room may be this old */
	assert_false(try_entry_at(programs[0].caller, &clients[0]));
	assert_int_equal(clients[0].place.number, 4);
	assert_int_equal(penstock_room_waiting(programs[0].engine, programs[0].rule), 4);
	stop(&programs[0]);
	stop(&programs[1]);
}

TEST(a_program_that_starts_late_reads_the_whole_line_in_pages)
{
	enum {
		JOBS = 500,
		ROUNDS = 40
	};
	static struct penstock_job jobs[JOBS];
	struct program first = start();
	struct room_client last = { 0 };
	static char tickets[ROUNDS][JOBS][PENSTOCK_TICKET_SIZE];
	assert_true(try_entry_at(first.caller, &(struct room_client){ 0 }));
	for (size_t round = 0; round < ROUNDS; round++) {
		for (int pass = 0; pass < 2; pass++) {
			for (size_t i = 0; i < JOBS; i++) {
				const struct penstock_attribute ticket = { penstock_text(PENSTOCK_TICKET),
					                                   penstock_text(tickets[round][i]) };
				jobs[i].request = (struct penstock_request){ &ticket, 1, .queues = true };
				penstock_submit(first.caller, &(struct penstock_job *){ &jobs[i] }, 1);
			}
			for (size_t i = 0; i < JOBS; i++) {
				penstock_wait(&jobs[i]);
				memcpy(tickets[round][i], jobs[i].answer.place->ticket, PENSTOCK_TICKET_SIZE);
				penstock_finish(&jobs[i]);
			}
		}
	}
	usleep(150000);
	assert_false(try_entry_at(first.caller, &last));
	struct program second = start();
	assert_false(try_entry_at(second.caller, &last));
	assert_in_range(last.place.number, JOBS * ROUNDS - 2, JOBS * ROUNDS + 1);
	stop(&first);
	stop(&second);
}

TEST(a_job_can_be_cancelled_while_it_waits_for_the_room)
{
	struct program program = start();
	struct penstock_job job = { .request.queues = true };
	assert_int_equal(penstock_submit(program.caller, &(struct penstock_job *){ &job }, 1), 1);
	penstock_cancel(&job);
	assert_int_equal(job.answer.status, -ECANCELED);
	assert_true(try_entry_at(program.caller, &(struct room_client){ 0 }));
	stop(&program);
}

TEST(a_pass_whose_request_is_cancelled_takes_up_no_place)
{
	struct program program = start_with("{pass: 1h, max_visitors: 1}");
	struct penstock_job job = { .request.queues = true };
	const struct evaluation *eval = NULL;
	for (penstock_submit(program.caller, &(struct penstock_job *){ &job }, 1);
	     (eval = evaluation_of(&job))->stage != STAGE_PASS_REPLY;)
		program.store->methods->wait(program.store, (struct penstock_store_call *)&eval->call);
	penstock_cancel(&job);
	usleep(300000);
	assert_int_equal(server_command(&server, "ZCARD penstock:{room:r}expiries")->integer, 1);
	assert_true(try_entry_at(program.caller, &(struct room_client){ 0 }));
	stop(&program);
}

TEST(when_redis_loses_its_data_old_tickets_count_for_nothing)
{
	struct program program = start();
	struct room_client first = { 0 }, second = { 0 };
	assert_true(try_entry_at(program.caller, &(struct room_client){ 0 }));
	assert_false(try_entry_at(program.caller, &first) || try_entry_at(program.caller, &second));
	assert_int_equal(server_command(&server, "DEL penstock:{room:r}era")->integer, 1);
	usleep(150000);
	assert_false(try_entry_at(program.caller, &second) || try_entry_at(program.caller, &first));
	assert_int_equal(first.place.number, 2);
	stop(&program);
}

TEST(a_program_that_cannot_read_the_line_lets_nobody_past_it)
{
	server_command(&server, "SET penstock:{room:r}era of-an-unknown-version");
	struct program program = start();
	struct room_client client = { 0 };
	assert_false(try_entry_at(program.caller, &client));
	assert_int_equal(client.answer.verdict, PENSTOCK_UNAVAILABLE);
	server_command(&server, "DEL penstock:{room:r}era");
	assert_true(try_entry_at(program.caller, &client));
	stop(&program);
}

TEST(a_copy_whose_own_clock_is_ahead_keeps_those_who_are_due_back_soon)
{
	enum {
		STORE_S = 1000
	};
	const struct moment now = { PENSTOCK_SECOND, (STORE_S + 2) * PENSTOCK_SECOND };
	struct room_call call = { .kind = ROOM_CALL_READ, .public.reply = calloc(1, 64) };
	assert_int_equal(ps_room_new(&(struct room_settings){ 0 }, true, &call.room), 0);
	assert_int_equal(ps_room_waiting(call.room, now.unix_ns), 0);
	/* The time, no more pages, a secret of zeros, an empty cursor, and one visitor. */
	char *end = wire_put(wire_put(wire_put(call.public.reply, STORE_S * UINT64_C(1000000), 7), 0, 4), 1, 1);
	end = wire_put(wire_put(end + sizeof(struct key_secret) + 1, stamp_of(STORE_S + 2, false), 1), 7, 4);
	call.public.reply_length = (size_t)(end - call.public.reply);
	assert_true(ps_room_call_end(&call, now));
	assert_int_equal(ps_room_waiting(call.room, now.unix_ns), 1);
	ps_room_free(call.room);
}

#define SERVER_TEST(name) cmocka_unit_test_setup_teardown(name, start_server, stop_server)

int main(void)
{
	const struct CMUnitTest tests[] = {
		SERVER_TEST(two_programs_have_one_line_and_a_ticket_is_spent_for_both),
		SERVER_TEST(a_program_that_starts_late_reads_the_whole_line_in_pages),
		SERVER_TEST(a_job_can_be_cancelled_while_it_waits_for_the_room),
		SERVER_TEST(a_pass_whose_request_is_cancelled_takes_up_no_place),
		SERVER_TEST(when_redis_loses_its_data_old_tickets_count_for_nothing),
		SERVER_TEST(a_program_that_cannot_read_the_line_lets_nobody_past_it),
		cmocka_unit_test(a_copy_whose_own_clock_is_ahead_keeps_those_who_are_due_back_soon),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
