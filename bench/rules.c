/* A contender that decides by a rule file; turns.py describes how it is run. Its ALGORITHM argument is the rule file's
 * path. Each key becomes a request with five attributes: a POST to /api/v1/buy/KEY on shop.example, with a user and an
 * address of its own. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "contenders/harness.h"
#include "penstock/protection.h"
#include "penstock/room.h"
#include "rules/persist/journal.h"
#include "rules/persist/state_file.h"
#include "support/keys.h"

#define COOKIE_SIZE 128
#define FOLDER "/api/v1/buy/"
#define ADDRESS "100.100.100.100"
#define JOURNAL_BYTES (32 << 20)
#define DECISIONS_PER_RELOAD 5000 /* so that every turn includes a reload */

struct visit {
	struct penstock_job job;
	struct penstock_attribute attributes[6];
	char address[sizeof ADDRESS];
	char user[LONG_KEY_BYTES];
	char path[sizeof FOLDER + LONG_KEY_BYTES];
};

/* One for each of the harness's two threads. */
static struct thread_state {
	_Alignas(128) struct penstock_caller *caller;
	struct penstock_job *jobs[BATCH];
	struct visit visits[BATCH];
} threads[2];

static _Thread_local size_t thread_number = 1;
static struct penstock_rules *rules, *other_rules;
static struct penstock_engine *engine;
static char (*cookies)[COOKIE_SIZE]; /* with each key's pass, by the key's number */

static struct penstock_rules *load(const char *path)
{
	struct penstock_rules *loaded;
	struct penstock_error error;
	require(!penstock_rules_load(path, &loaded, &error), error.message);
	return loaded;
}

static void start_engine(struct penstock_engine *follows)
{
	struct penstock_engine *old = engine;
	require(!penstock_engine_new(rules, &(struct penstock_engine_options){ .follows = follows }, &engine) &&
	                (!follows || !penstock_engine_take_over(engine)),
	        "cannot make an engine");
	for (struct thread_state *thread = threads; thread < threads + 2; thread++) {
		penstock_caller_free(thread->caller);
		require(!penstock_caller_new(engine, NULL, &thread->caller), "cannot make a caller");
	}
	penstock_engine_free(old);
}

void forget_keys(void)
{
	start_engine(NULL);
}

static void prepare(struct visit *visit, size_t key_bytes)
{
	const struct penstock_attribute attributes[] = {
		{ penstock_text("method"), penstock_text("POST") },
		{ penstock_text("host"), penstock_text("shop.example") },
		{ penstock_text("ip"), penstock_text(strcpy(visit->address, ADDRESS)) },
		{ penstock_text("path"), { strcpy(visit->path, FOLDER), strlen(FOLDER) + key_bytes } },
		{ penstock_text("header.x-user-id"), { visit->user, key_bytes } },
	};
	memcpy(visit->attributes, attributes, sizeof attributes);
	visit->job.request = (struct penstock_request){ .attributes = visit->attributes, .attribute_count = 5 };
}

static void write_request(struct visit *visit, const char *key, size_t key_bytes)
{
	memcpy(visit->path + strlen(FOLDER), key, key_bytes);
	memcpy(visit->user, key, key_bytes);
	visit->user[0] = 'U'; /* so that two rules cannot share one hash */
	for (size_t part = 0; part < 4; part++)
		memcpy(visit->address + 4 * part + 1, key + key_bytes - 8 + 2 * part, 2);
}

static bool is_admitted(const struct penstock_answer *answer)
{
	return answer->verdict == PENSTOCK_ALLOW && answer->outcome_count;
}

/* Each function of this type decides the first `count` of a thread's requests. Returns: how many were admitted. */
typedef size_t way_to_decide(struct thread_state *thread, size_t count);

static size_t decide(struct thread_state *thread, size_t count)
{
	size_t admitted = 0;
	for (size_t i = 0; i < count; i++) {
		const struct penstock_answer answer = penstock_decide(thread->caller, &thread->jobs[i]->request);
		admitted += is_admitted(&answer);
	}
	return admitted;
}

static size_t submit_and_report(struct thread_state *thread, size_t count)
{
	size_t admitted = 0;
	for (struct penstock_job **job = thread->jobs; job < thread->jobs + count; job++) {
		penstock_submit(thread->caller, job, 1);
		admitted += is_admitted(&(*job)->answer);
		penstock_report(*job, &(struct penstock_report){ .status = 200 });
		penstock_finish(*job);
	}
	return admitted;
}

static size_t submit_together(struct thread_state *thread, size_t count)
{
	size_t admitted = 0;
	penstock_submit(thread->caller, thread->jobs, count);
	for (size_t i = 0; i < count; i++) {
		admitted += is_admitted(&thread->jobs[i]->answer);
		penstock_finish(thread->jobs[i]);
	}
	return admitted;
}

/* A visitor who has no pass yet gets one, and keeps its cookie. */
static size_t decide_with_pass(struct thread_state *thread, size_t count)
{
	size_t admitted = 0;
	for (struct visit *visit = thread->visits; visit < thread->visits + count; visit++) {
		const struct penstock_text user = visit->attributes[4].value;
		char *cookie = cookies[text_number(text_from(user, user.length - 7), INT32_MAX)];
		visit->attributes[5] = (struct penstock_attribute){ TEXT("header.cookie"), penstock_text(cookie) };
		const struct penstock_request request = { visit->attributes, 6, .queues = true };
		const struct penstock_answer answer = penstock_decide(thread->caller, &request);
		if (answer.visit && answer.visit->cookie[0])
			snprintf(cookie, COOKIE_SIZE, "%s=%s", answer.visit->cookie_name, answer.visit->cookie);
		else
			admitted += is_admitted(&answer) && answer.visit;
	}
	return admitted;
}

/* No thread may decide during a reload, so the reload's pause is timed as part of one call. */
static size_t decide_and_reload(struct thread_state *thread, size_t count)
{
	static size_t decisions;
	if ((decisions += count) >= DECISIONS_PER_RELOAD) {
		struct penstock_rules *former = rules;
		rules = other_rules;
		other_rules = former;
		decisions = 0;
		start_engine(engine);
	}
	return decide(thread, count);
}

static size_t repeat(way_to_decide *way, const char *keys, size_t key_bytes, size_t count)
{
	struct thread_state *thread = &threads[thread_number];
	size_t admitted = 0;
	for (size_t first = 0; first < count; first += BATCH) {
		const size_t length = least(count - first, BATCH);
		for (size_t i = 0; i < length; i++)
			write_request(&thread->visits[i], keys + (first + i) * key_bytes, key_bytes);
		admitted += way(thread, length);
	}
	return admitted;
}

#define REPEAT_BY(way)                                                                                                 \
	static size_t repeat_##way(const char *keys, size_t key_bytes, size_t count)                                   \
	{                                                                                                              \
		return repeat(way, keys, key_bytes, count);                                                            \
	}

REPEAT_BY(decide)
REPEAT_BY(submit_and_report)
REPEAT_BY(submit_together)
REPEAT_BY(decide_with_pass)
REPEAT_BY(decide_and_reload)

static void open_engine(const struct setup *setup, bool is_saved)
{
	thread_number = 0;
	rules = load(setup->algorithm);
	start_engine(NULL);
	if (is_saved)
		ps_state_enable(engine);
	for (struct thread_state *thread = threads; thread < threads + 2; thread++) {
		for (size_t i = 0; i < BATCH; i++) {
			prepare(&thread->visits[i], setup->key_bytes);
			thread->jobs[i] = &thread->visits[i].job;
		}
	}
	char keys[BATCH * LONG_KEY_BYTES];
	for (uint64_t first = 0; first < setup->keys; first += BATCH) {
		const size_t count = least(setup->keys - first, BATCH);
		for (size_t i = 0; i < count; i++)
			write_key(first + i, keys + i * setup->key_bytes, setup->key_bytes);
		repeat_submit_together(keys, setup->key_bytes, count);
	}
}

static void open_rules(const struct setup *setup)
{
	open_engine(setup, false);
}

static void open_passes(const struct setup *setup)
{
	open_rules(setup);
	require((cookies = calloc(setup->keys, sizeof *cookies)), "cannot keep the cookies");
	for (uint64_t id = 0; id < setup->keys; id++) {
		char key[LONG_KEY_BYTES];
		write_key(id, key, setup->key_bytes);
		repeat_decide_with_pass(key, setup->key_bytes, 1);
	}
}

/* Reloads alternate between the rule file and PATH.other, which has a different limit. */
static void open_reloading(const struct setup *setup)
{
	char path[4096];
	snprintf(path, sizeof path, "%s.other", setup->algorithm);
	other_rules = load(path);
	open_rules(setup);
}

static void *save_for_ever(void *journal)
{
	FILE *file = tmpfile();
	for (bool saved = file; saved; ps_journal_saved(journal)) {
		saved = !lseek(fileno(file), 0, SEEK_SET) &&
		        !ps_state_save(engine, penstock_text(""), NULL, fileno(file));
	}
	require(false, "cannot save the state");
	return NULL;
}

/* Saves the state as a server with a state file does, but with no pause between saves. */
static void open_saving(const struct setup *setup)
{
	static struct journal journal;
	static uint64_t pages[JOURNAL_BYTES / sizeof(uint64_t)];
	pthread_t saver;
	open_engine(setup, true);
	ps_journal_begin(&journal, engine, memset(pages, 0, sizeof pages), sizeof pages);
	require(!pthread_create(&saver, NULL, save_for_ever, &journal), "cannot start a thread");
}

static const struct call calls[] = {
	{ "rules-decide", open_rules, repeat_decide, 1 },
	{ "rules-report", open_rules, repeat_submit_and_report, 1 },
	{ "rules-batch", open_rules, repeat_submit_together, BATCH },
	{ "rules-pass", open_passes, repeat_decide_with_pass, 1 },
	{ "rules-saving", open_saving, repeat_decide, 1 },
	{ "rules-reloading", open_reloading, repeat_decide_and_reload, 1 },
	{ 0 },
};

const struct call *const call_lists[] = { calls, NULL };
