/* penstock/node.h when memory runs out. Each story runs once for every allocation that Penstock makes in it, with that
 * one failing. A step may then fail, but it must say so, and nothing that was used or set may be lost. */
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "penstock/node.h"
#include "simulation/memory.h"
#include "simulation/shortage.h"

#define SECRET "hunter2"
#define RULES(count)                                                                                                   \
	"admin: {show_keys: [plan]}\nrules:\n"                                                                         \
	"- {name: users, key: user, match: {user: '*'}, algorithm: token-bucket, rate: " #count "/month}\n"            \
	"- {name: tokens, key: token, match: {token: '*'}, algorithm: token-bucket, rate: 5/month}\n"                  \
	"- {name: pool, match: {job: '*'}, concurrency: 1}\n"
#define KEPT(count) "state_file: state\n" RULES(count)

static struct penstock_node *node;
static struct penstock_error error;
static char folder[] = "/tmp/penstock-node-XXXXXX";

/* ---- The system ---- */

/* Thousands of saves would wait for the disk. */
int __wrap_fsync(int file)
{
	(void)file;
	return 0;
}

/* The thread that saves the state runs at no fixed point of a story, so its allocations are left alone. Opening and
 * closing a node save by the same code. */
static _Thread_local bool is_saver;
static atomic_bool is_paused;
static bool (*shortage_strikes)(void);

int __real_pthread_cond_clockwait(pthread_cond_t *, pthread_mutex_t *, clockid_t, const struct timespec *);

int __wrap_pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *lock, clockid_t clock,
                                  const struct timespec *deadline)
{
	is_saver = true;
	return __real_pthread_cond_clockwait(condition, lock, clock, deadline);
}

static bool strikes(void)
{
	return !is_saver && !is_paused && shortage_strikes();
}

/* ---- Steps ---- */

static void write_rules(const char *text)
{
	FILE *file = fopen("rules.yaml", "we");
	assert_non_null(file);
	fputs(text, file);
	assert_int_equal(fclose(file), 0);
}

static void empty_folder(void)
{
	DIR *files = opendir(".");
	assert_non_null(files);
	for (const struct dirent *file; (file = readdir(files));)
		unlink(file->d_name);
	closedir(files);
}

/* Memory is plentiful until the story sets is_paused to false. */
static void begin(const char *rules)
{
	shortage_strikes = memory_fails;
	memory_fails = strikes;
	is_paused = true;
	empty_folder();
	write_rules(rules);
}

/* Returns: whether the call failed. It must then have blamed memory, and neither the caller nor a file. */
static bool ran_short(int status)
{
	if (status && !strcasestr(error.message, "memory"))
		fail_msg("status %d: %s", status, error.message);
	assert_true(!status || status == -ENOMEM || status == -EIO || status == -EAGAIN);
	return status;
}

static void open_node(const char *path)
{
	AGAIN_IF(ran_short(penstock_node_open(path, NULL, &node, &error)));
}

/* Returns: whether the state was saved. */
static bool close_node(void)
{
	const bool has_failed = ran_short(penstock_node_close(node, &error));
	if (has_failed)
		shortage_reported("closing");
	return !has_failed;
}

static void reload(void)
{
	while (penstock_node_reload(node, &error)) {
		assert_non_null(strcasestr(error.message, "memory"));
		shortage_reported("reloading");
	}
}

static struct penstock_reply ask(const char *name, const char *value, struct penstock_check check)
{
	const struct penstock_attribute attribute = { penstock_text(name), penstock_text(value) };
	struct penstock_reply reply = { .size = sizeof(reply) };
	check.size = sizeof(check);
	check.attributes = &attribute;
	check.attribute_count = 1;
	AGAIN_IF(ran_short(penstock_node_check(node, &check, &reply, &error)) || reply.verdict == PENSTOCK_UNAVAILABLE);
	return reply;
}

static uint64_t remaining(const char *name, const char *value)
{
	return ask(name, value, (struct penstock_check){ .look_only = true }).remaining.units;
}

static void settle(const char *receipt, const char *cost)
{
	AGAIN_IF(ran_short(penstock_node_settle(node, receipt, cost, PENSTOCK_SUCCESS, &error)));
}

static void set_limit(const char *rule, const char *key, char id[PENSTOCK_OVERRIDE_ID_SIZE])
{
	const struct penstock_override override = {
		sizeof(override), rule, &key, 1, "50/month", .duration_ns = PENSTOCK_HOUR
	};
	int status;
	AGAIN_IF((status = penstock_node_set_override(node, &override, id, &error)) == -EAGAIN || ran_short(status));
}

static bool state_file_holds(const char *text)
{
	static char bytes[1 << 16];
	const int file = open("state", O_RDONLY | O_CLOEXEC);
	const ssize_t length = read(file, bytes, sizeof(bytes));
	close(file);
	assert_in_range(length, 1, sizeof(bytes) - 1);
	return memmem(bytes, (size_t)length, text, strlen(text));
}

#define ORDER ((struct penstock_check){ .cost.units = 2, .wants_receipt = true, .idempotency_key = { "order", 5 } })

/* ---- Stories ---- */

static void decide(void)
{
	begin("state_file: none\n" RULES(5));
	is_paused = false;
	open_node("rules.yaml");
	const struct penstock_reply first = ask("user", "ann", ORDER), repeat = ask("user", "ann", ORDER);
	assert_true(!first.is_repeat && repeat.is_repeat);
	assert_int_equal(remaining("user", "ann"), 3);
	settle(repeat.receipt, "1");
	assert_int_equal(remaining("user", "ann"), 4);

	const struct penstock_reply holder = ask("job", "a", (struct penstock_check){ 0 });
	assert_int_equal(holder.verdict, PENSTOCK_ALLOW);
	settle(holder.receipt, NULL);
	assert_int_equal(ask("job", "b", (struct penstock_check){ .waits = true }).verdict, PENSTOCK_ALLOW);
	assert_true(close_node());
}

TEST(a_node_opens_and_charges_each_check_once)
{
	assert_true(fail_each_allocation(decide) > 100);
}

static void start_in_use(char id[PENSTOCK_OVERRIDE_ID_SIZE])
{
	begin(KEPT(5));
	open_node("rules.yaml");
	ask("user", "ann", ORDER);
	set_limit("users", "bob", id);
}

static void change_the_file(void)
{
	char id[PENSTOCK_OVERRIDE_ID_SIZE];
	start_in_use(id);
	write_rules(KEPT(10));
	is_paused = false;
	reload();
	assert_int_equal(remaining("user", "ann"), 8);
	assert_int_equal(remaining("user", "bob"), 50);
	close_node();
}

TEST(a_reload_keeps_what_was_used_and_the_overrides)
{
	assert_true(fail_each_allocation(change_the_file) > 100);
}

static void restart(void)
{
	char id[PENSTOCK_OVERRIDE_ID_SIZE];
	start_in_use(id);
	assert_true(close_node());
	is_paused = false;
	open_node("rules.yaml");
	assert_true(state_file_holds(id));
	assert_true(ask("user", "ann", ORDER).is_repeat);
	assert_int_equal(remaining("user", "ann"), 3);
	assert_int_equal(remaining("user", "bob"), 50);
	close_node();
}

TEST(so_does_a_restart)
{
	assert_true(fail_each_allocation(restart) > 100);
}

static void override_a_secret(void)
{
	char earlier[PENSTOCK_OVERRIDE_ID_SIZE], id[PENSTOCK_OVERRIDE_ID_SIZE];
	start_in_use(earlier);
	is_paused = false;
	set_limit("tokens", SECRET, id);
	assert_int_equal(remaining("token", SECRET), 50);
	assert_int_equal(remaining("user", "bob"), 50);
	const bool is_saved = close_node();
	assert_true(state_file_holds(id) || !is_saved);
	assert_false(state_file_holds(SECRET));
}

TEST(an_override_is_saved_and_its_secret_key_is_not)
{
	assert_true(fail_each_allocation(override_a_secret) > 30);
}

static void end_an_override(void)
{
	char id[PENSTOCK_OVERRIDE_ID_SIZE];
	start_in_use(id);
	is_paused = false;
	AGAIN_IF(ran_short(penstock_node_end_override(node, id, &error)));
	const bool is_saved = close_node();
	assert_false(is_saved && state_file_holds("50/month"));
}

TEST(an_override_that_has_ended_does_not_return)
{
	assert_true(fail_each_allocation(end_an_override) > 10);
}

static void move_the_file(void)
{
	begin(RULES(5));
	open_node("rules.yaml");
	ask("user", "ann", ORDER);
	assert_true(close_node());
	assert_int_equal(rename("rules.yaml", "moved.yaml"), 0);
	is_paused = false;
	open_node("moved.yaml");
	assert_int_equal(remaining("user", "ann"), 3);
	close_node();
}

TEST(the_default_state_follows_a_moved_rule_file)
{
	assert_true(fail_each_allocation(move_the_file) > 100);
}

static int enter_folder(void **state)
{
	(void)state;
	return !mkdtemp(folder) || chdir(folder) || setenv("STATE_DIRECTORY", folder, 1);
}

static int leave_folder(void **state)
{
	(void)state;
	empty_folder();
	return rmdir(folder);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SHORTAGE_TEST(a_node_opens_and_charges_each_check_once),
		SHORTAGE_TEST(a_reload_keeps_what_was_used_and_the_overrides),
		SHORTAGE_TEST(so_does_a_restart),
		SHORTAGE_TEST(an_override_is_saved_and_its_secret_key_is_not),
		SHORTAGE_TEST(an_override_that_has_ended_does_not_return),
		SHORTAGE_TEST(the_default_state_follows_a_moved_rule_file),
	};
	return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
