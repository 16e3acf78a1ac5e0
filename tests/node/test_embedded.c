/* penstock/node.h, through public headers alone. A node keeps real time, so the limits here refill over months. */
#include "test.h"

#include <errno.h>
#include <ftw.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../redis/server.h"
#include "penstock/node.h"

#define RULE(count) "- {name: users, key: user, algorithm: token-bucket, rate: " #count "/month}\n"
#define RULES(count) "state_file: state\nrules:\n" RULE(count)

static struct penstock_node *node;
static struct penstock_error error;
static char folder[64], logged[4096];
static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;

static void write_file(const char *path, const char *text)
{
	FILE *file = fopen(path, "we");
	assert_non_null(file);
	fputs(text, file);
	assert_int_equal(fclose(file), 0);
}

static void keep_message(void *context, const char *level, const char *message)
{
	pthread_mutex_lock(&log_lock);
	snprintf((char *)context + strlen(context), sizeof(logged) - strlen(context), "%s: %s\n", level, message);
	pthread_mutex_unlock(&log_lock);
}

static bool was_logged(const char *text)
{
	pthread_mutex_lock(&log_lock);
	const bool is_there = strstr(logged, text);
	pthread_mutex_unlock(&log_lock);
	return is_there;
}

static void open_file(const char *path, bool watch)
{
	const struct penstock_node_options options = { sizeof(options), watch, .log = keep_message, .context = logged };
	assert_int_equal(penstock_node_open(path, &options, &node, &error), 0);
}

static void start(const char *rules)
{
	write_file("rules.yaml", rules);
	open_file("rules.yaml", false);
}

static void stop(void)
{
	assert_int_equal(penstock_node_close(node, &error), 0);
	node = NULL;
}

static int try_check(const char *user, struct penstock_check check, struct penstock_reply *reply)
{
	const struct penstock_attribute attribute = { penstock_text("user"), penstock_text(user) };
	check.size = sizeof(check);
	check.attributes = &attribute;
	check.attribute_count = 1;
	reply->size = sizeof(*reply);
	return penstock_node_check(node, &check, reply, NULL);
}

static struct penstock_reply ask(const char *user, struct penstock_check check)
{
	struct penstock_reply reply;
	assert_int_equal(try_check(user, check, &reply), 0);
	return reply;
}

static struct penstock_reply take(const char *user, uint64_t cost)
{
	return ask(user, (struct penstock_check){ .cost.units = cost });
}

static uint64_t remaining(const char *user)
{
	return ask(user, (struct penstock_check){ .look_only = true }).remaining.units;
}

static void await_remaining(const char *user, uint64_t expected)
{
	for (int tries = 0; tries < 3000 && remaining(user) != expected; tries++)
		usleep(10000);
	assert_int_equal(remaining(user), expected);
}

static int set_limit(const char *user, const char *limit, char id[PENSTOCK_OVERRIDE_ID_SIZE])
{
	const struct penstock_override override = {
		sizeof(override), "users", &user, 1, limit, .duration_ns = PENSTOCK_HOUR
	};
	return penstock_node_set_override(node, &override, id, &error);
}

static int enter_folder(void **state)
{
	(void)state;
	*logged = '\0';
	snprintf(folder, sizeof(folder), "/tmp/penstock-node-XXXXXX");
	return !mkdtemp(folder) || chdir(folder) || setenv("STATE_DIRECTORY", folder, 1);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)status, (void)kind, (void)place;
	return remove(path);
}

static int leave_folder(void **state)
{
	(void)state;
	stop();
	return nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

TEST(a_key_is_admitted_up_to_its_limit_and_counted)
{
	start(RULES(2));
	assert_int_equal(take("ann", 1).remaining.units, 1);
	assert_int_equal(take("ann", 1).verdict, PENSTOCK_ALLOW);
	const struct penstock_reply refusal = take("ann", 1);
	assert_int_equal(refusal.verdict, PENSTOCK_DENY);
	assert_string_equal(refusal.rule, "users");
	assert_string_equal(refusal.receipt, "");
	assert_true(refusal.retry_after_ns > 14 * PENSTOCK_DAY);
	assert_int_equal(take("bob", 3).verdict, PENSTOCK_NEVER);

	const char *const subjects[] = { NULL, "users" };
	struct penstock_counts counts = { .size = sizeof(counts) };
	for (size_t i = 0; i < 2; i++) {
		assert_int_equal(penstock_node_count(node, subjects[i], &counts, &error), 0);
		assert_true(counts.allowed == 2 && counts.denied == 1 && counts.never == 1 && !counts.unavailable);
	}
	assert_int_equal(penstock_node_count(node, "user", &counts, &error), -ENOENT);
	assert_string_equal(error.message, "there is no rule named `user`; the nearest is `users`");
}

TEST(a_reload_keeps_what_was_used_even_from_another_directory)
{
	start(RULES(5));
	take("ann", 3);
	write_file("rules.yaml", RULES(10));
	assert_int_equal(chdir("/"), 0);
	assert_int_equal(penstock_node_reload(node, &error), 0);
	assert_int_equal(remaining("ann"), 7);
	assert_true(was_logged("info: the program: reloaded"));
}

TEST(a_refused_reload_leaves_the_rules_as_they_were)
{
	start(RULES(5));
	write_file("rules.yaml", "state_file: other\nrules:\n" RULE(10));
	assert_int_equal(penstock_node_reload(node, &error), -EINVAL);
	assert_non_null(strstr(error.message, "rules.yaml:1:1: a change to `state_file` takes a restart"));
	write_file("rules.yaml", "rules: [");
	assert_int_equal(penstock_node_reload(node, NULL), -EINVAL);
	assert_int_equal(remaining("ann"), 5);
	assert_true(was_logged("error: the program: the rules stay as they were"));
}

TEST(a_watched_file_is_reloaded_when_it_changes)
{
	write_file("rules.yaml", RULES(5));
	open_file("rules.yaml", true);
	write_file("rules.yaml", RULES(10));
	await_remaining("ann", 10);
}

TEST(an_override_changes_one_key_until_it_is_ended)
{
	char id[PENSTOCK_OVERRIDE_ID_SIZE];
	start(RULES(5));
	take("ann", 2);
	assert_int_equal(set_limit("ann", "50/month", id), 0);
	assert_int_equal(remaining("ann"), 48);
	assert_int_equal(remaining("bob"), 5);
	assert_true(was_logged("the limit of ann is 50/month"));
	assert_int_equal(penstock_node_end_override(node, id, &error), 0);
	assert_int_equal(remaining("ann"), 3);
	assert_int_equal(penstock_node_end_override(node, id, &error), -ENOENT);
	assert_int_equal(set_limit("ann", "lots", id), -EINVAL);
	assert_int_equal(set_limit("\xff", "50/month", id), -EINVAL);
}

TEST(a_restart_keeps_use_overrides_and_idempotency_keys)
{
	const struct penstock_check order = { .cost.units = 2, .idempotency_key = penstock_text("order-1") };
	char id[PENSTOCK_OVERRIDE_ID_SIZE];
	start(RULES(5));
	ask("ann", order);
	assert_int_equal(set_limit("bob", "50/month", id), 0);
	stop();
	open_file("rules.yaml", false);
	assert_true(ask("ann", order).is_repeat);
	assert_int_equal(remaining("ann"), 3);
	assert_int_equal(remaining("bob"), 50);
}

TEST(a_process_that_dies_loses_no_charge)
{
	write_file("rules.yaml", RULES(5));
	const pid_t child = fork();
	if (!child) {
		struct penstock_reply reply;
		if (!penstock_node_open("rules.yaml", NULL, &node, NULL))
			try_check("ann", (struct penstock_check){ .cost.units = 3 }, &reply);
		raise(SIGKILL);
	}
	assert_int_equal(waitpid(child, NULL, 0), child);
	open_file("rules.yaml", false);
	assert_int_equal(remaining("ann"), 2);
}

TEST(the_default_state_follows_a_moved_rule_file_but_not_a_copy)
{
	start("rules:\n" RULE(5));
	take("ann", 3);
	stop();
	write_file("copy.yaml", "rules:\n" RULE(5));
	open_file("copy.yaml", false);
	assert_int_equal(remaining("ann"), 5);
	stop();
	assert_int_equal(rename("rules.yaml", "moved.yaml"), 0);
	open_file("./moved.yaml", false);
	assert_int_equal(remaining("ann"), 2);
}

TEST(a_receipt_refunds_or_corrects_its_charge_once)
{
	const struct penstock_check order = { .cost.units = 3, .wants_receipt = true };
	start(RULES(10));
	const struct penstock_reply first = ask("ann", order), second = ask("ann", order);
	assert_int_equal(penstock_node_reload(node, &error), 0);
	assert_int_equal(penstock_node_settle(node, second.receipt, "0", PENSTOCK_NO_RESULT, &error), 0);
	assert_int_equal(remaining("ann"), 7);
	assert_int_equal(penstock_node_settle(node, second.receipt, "0", PENSTOCK_NO_RESULT, &error), -ENOENT);
	assert_int_equal(penstock_node_settle(node, first.receipt, "-1", PENSTOCK_NO_RESULT, &error), -EINVAL);
	assert_int_equal(penstock_node_settle(node, first.receipt, "5", PENSTOCK_SUCCESS, &error), 0);
	assert_int_equal(remaining("ann"), 5);
	assert_int_equal(penstock_node_settle(node, "nonsense", NULL, PENSTOCK_NO_RESULT, &error), -ENOENT);
}

TEST(a_check_gives_details_and_a_completion_true_amounts)
{
	start("state_file: none\nrules:\n"
	      "- {name: money, algorithm: fixed-window, rate: 500/month, cost: amount, decimals: 2}\n"
	      "- {name: paced, algorithm: leaky-bucket, rate: 1/h, capacity: 5}\n");
	const struct penstock_attribute amount = { penstock_text("amount"), penstock_text("12.5") };
	struct penstock_detail details[2] = { 0 };
	struct penstock_check check = { sizeof(check),      &amount,         1, .wants_receipt = true,
		                        .details = details, .detail_room = 1 };
	struct penstock_reply reply = { .size = sizeof(reply) };
	assert_int_equal(penstock_node_check(node, &check, &reply, &error), 0);
	assert_int_equal(reply.detail_count, 2);
	assert_string_equal(details[0].rule, "money");
	assert_true(details[0].limit.units == 50000 && details[0].remaining.units == 48750 && !*details[1].rule);

	const struct penstock_attribute truth = { penstock_text("amount"), penstock_text("2") };
	const struct penstock_completion completion = { sizeof(completion), reply.receipt, .amounts = &truth, 1 };
	assert_int_equal(penstock_node_complete(node, &completion, &error), 0);
	check.max_wait_ns = PENSTOCK_MINUTE;
	check.detail_room = 2;
	assert_int_equal(penstock_node_check(node, &check, &reply, &error), 0);
	assert_int_equal(details[0].remaining.units, 49800);
	assert_true(details[0].verdict == PENSTOCK_ALLOW && details[1].verdict == PENSTOCK_DENY);
}

TEST(a_permit_is_held_until_its_receipt_is_ended)
{
	start("state_file: none\nrules:\n- {name: pool, concurrency: 1}\n");
	const struct penstock_reply holder = take("ann", 1);
	assert_int_not_equal(take("bob", 1).verdict, PENSTOCK_ALLOW);
	assert_int_equal(penstock_node_settle(node, holder.receipt, NULL, PENSTOCK_SUCCESS, &error), 0);
	assert_int_equal(take("bob", 1).verdict, PENSTOCK_ALLOW);
}

TEST(a_check_that_waits_returns_when_it_may_go_ahead)
{
	start("state_file: none\nrules:\n- {name: slow, algorithm: leaky-bucket, rate: 50/s, capacity: 10}\n");
	for (int i = 0; i < 3; i++) {
		const struct penstock_reply reply = ask("ann", (struct penstock_check){ .waits = true });
		assert_true(reply.verdict == PENSTOCK_ALLOW && !reply.wait_ns);
	}
}

TEST(a_repeat_gets_the_first_answer_and_is_not_charged)
{
	struct penstock_check order = { .wants_receipt = true, .idempotency_key = penstock_text("order-1") };
	start(RULES(5));
	struct penstock_reply first = ask("ann", order), repeat = ask("ann", order);
	assert_true(!first.is_repeat && repeat.is_repeat);
	assert_string_equal(repeat.receipt, first.receipt);
	assert_int_equal(remaining("ann"), 4);
	assert_int_equal(try_check("bob", order, &repeat), -EEXIST);
	assert_int_equal(repeat.verdict, PENSTOCK_UNAVAILABLE);
}

TEST(nodes_of_a_fleet_share_use_repeats_receipts_and_overrides)
{
	const struct penstock_check order = { .cost.units = 2,
		                              .wants_receipt = true,
		                              .idempotency_key = penstock_text("order-1") };
	struct test_server redis = { 0 };
	char rules[256], id[PENSTOCK_OVERRIDE_ID_SIZE];
	server_start(&redis);
	snprintf(rules, sizeof(rules), "state_file: none\nredis: {url: 'unix://%s', timeout: 5s}\nrules:\n" RULE(5),
	         redis.socket);
	start(rules);
	struct penstock_node *first = node;
	const struct penstock_reply reply = ask("ann", order);
	assert_int_equal(set_limit("bob", "50/month", id), 0);

	open_file("rules.yaml", false);
	assert_true(ask("ann", order).is_repeat);
	assert_int_equal(remaining("ann"), 3);
	await_remaining("bob", 50);
	assert_int_equal(penstock_node_settle(node, reply.receipt, "0", PENSTOCK_NO_RESULT, &error), 0);
	assert_int_equal(remaining("ann"), 5);
	stop();
	assert_int_equal(penstock_node_close(first, &error), 0);
	server_stop(&redis);
}

static void *take_many(void *admitted)
{
	struct penstock_reply reply;
	for (int i = 0; i < 200; i++)
		*(int *)admitted +=
		        !try_check("ann", (struct penstock_check){ 0 }, &reply) && reply.verdict == PENSTOCK_ALLOW;
	return NULL;
}

TEST(threads_share_one_limit_across_reloads)
{
	pthread_t threads[4];
	int admitted[4] = { 0 }, total = 0;
	start(RULES(500));
	for (size_t i = 0; i < 4; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, take_many, &admitted[i]), 0);
	for (size_t i = 0; i < 4; i++) {
		assert_int_equal(penstock_node_reload(node, &error), 0);
		pthread_join(threads[i], NULL);
		total += admitted[i];
	}
	assert_int_equal(total, 500);
}

TEST(opening_says_what_is_wrong_and_touches_no_signal)
{
	struct penstock_node *other;
	struct sigaction before, after;
	assert_int_equal(penstock_node_open("absent.yaml", NULL, &other, &error), -ENOENT);
	assert_int_equal(penstock_node_open("rules.yaml", &(struct penstock_node_options){ 0 }, &other, &error),
	                 -EINVAL);
	assert_string_equal(error.message, "options.size must be set to the struct's sizeof");
	sigaction(SIGBUS, NULL, &before);
	start(RULES(5));
	sigaction(SIGBUS, NULL, &after);
	assert_ptr_equal(before.sa_sigaction, after.sa_sigaction);
	assert_int_equal(penstock_node_open("rules.yaml", NULL, &other, &error), -EWOULDBLOCK);
	stop();
	write_file("state", "not a state file");
	assert_int_equal(penstock_node_open("rules.yaml", NULL, &other, &error), -EINVAL);
	assert_non_null(strstr(error.message, "It is left as it is"));
}

/* If one of the node's threads took the signal, its default action would end this process. */
static void a_signal_that_the_program_waits_for_goes_to_the_program(void **state)
{
	(void)state;
	start("decision_log: decisions\n" RULES(1));
	assert_int_equal(take("alice", 1).verdict, PENSTOCK_ALLOW);
	sigset_t awaited;
	sigemptyset(&awaited);
	sigaddset(&awaited, SIGUSR1);
	pthread_sigmask(SIG_BLOCK, &awaited, NULL);
	assert_int_equal(kill(getpid(), SIGUSR1), 0);
	int received = 0;
	assert_int_equal(sigwait(&awaited, &received), 0);
	assert_int_equal(received, SIGUSR1);
	pthread_sigmask(SIG_UNBLOCK, &awaited, NULL);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_FOLDER(a_key_is_admitted_up_to_its_limit_and_counted),
		IN_FOLDER(a_reload_keeps_what_was_used_even_from_another_directory),
		IN_FOLDER(a_refused_reload_leaves_the_rules_as_they_were),
		IN_FOLDER(a_watched_file_is_reloaded_when_it_changes),
		IN_FOLDER(an_override_changes_one_key_until_it_is_ended),
		IN_FOLDER(a_restart_keeps_use_overrides_and_idempotency_keys),
		IN_FOLDER(a_process_that_dies_loses_no_charge),
		IN_FOLDER(the_default_state_follows_a_moved_rule_file_but_not_a_copy),
		IN_FOLDER(a_receipt_refunds_or_corrects_its_charge_once),
		IN_FOLDER(a_check_gives_details_and_a_completion_true_amounts),
		IN_FOLDER(a_permit_is_held_until_its_receipt_is_ended),
		IN_FOLDER(a_check_that_waits_returns_when_it_may_go_ahead),
		IN_FOLDER(a_repeat_gets_the_first_answer_and_is_not_charged),
		IN_FOLDER(nodes_of_a_fleet_share_use_repeats_receipts_and_overrides),
		IN_FOLDER(threads_share_one_limit_across_reloads),
		IN_FOLDER(opening_says_what_is_wrong_and_touches_no_signal),
		IN_FOLDER(a_signal_that_the_program_waits_for_goes_to_the_program),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
