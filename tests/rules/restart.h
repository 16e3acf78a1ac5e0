/* Saving the fixture's state, and starting again from it after a stop or a crash. */
#ifndef PENSTOCK_TESTS_RULES_RESTART_H
#define PENSTOCK_TESTS_RULES_RESTART_H

#include <unistd.h>

#include "change.h"
#include "rules/persist/journal.h"
#include "rules/persist/state_file.h"

struct bytes {
	char *at;
	size_t length;
};

static inline void given_saved(const char *yaml)
{
	given(yaml);
	ps_state_enable(fixture.engine);
}

static inline struct bytes save(void)
{
	FILE *file = tmpfile();
	assert_int_equal(ps_state_save(fixture.engine, penstock_text("notes"), NULL, fileno(file)), 0);
	struct bytes bytes = { .length = (size_t)lseek(fileno(file), 0, SEEK_CUR) };
	bytes.at = malloc(bytes.length);
	assert_int_equal(pread(fileno(file), bytes.at, bytes.length, 0), bytes.length);
	fclose(file);
	return bytes;
}

/* As after a reboot: the monotonic clock starts again, and there is another secret. Returns: as ps_state_load. */
static inline int start_with_rules(struct bytes bytes, struct penstock_rules *rules, int64_t unix_ns)
{
	static const struct penstock_clock clock = { .monotonic_ns = fixture_monotonic, .unix_ns = fixture_unix };
	struct saved_state saved;
	close_fixture(NULL);
	fixture.now_ns = 5 * SECOND;
	fixture.wall_step_ns = unix_ns - fixture.now_ns;
	fixture.rules = rules;
	assert_int_equal(penstock_engine_new(fixture.rules, &(struct penstock_engine_options){ .clock = &clock },
	                                     &fixture.engine),
	                 0);
	const int status = ps_state_parse((struct penstock_text){ bytes.at, bytes.length }, &saved)
	                           ? -EINVAL
	                           : ps_state_load(fixture.engine, &saved, NULL);
	assert_int_equal(penstock_caller_new(fixture.engine, NULL, &fixture.caller), 0);
	return status;
}

static inline int start_from(struct bytes bytes, const char *yaml, int64_t unix_ns)
{
	return start_with_rules(bytes, rules_of(yaml), unix_ns);
}

static inline void restart(const char *yaml, int64_t stopped_ns)
{
	const struct bytes bytes = save();
	assert_int_equal(start_from(bytes, yaml, fixture_unix(NULL) + stopped_ns), 0);
	free(bytes.at);
}

#define JOURNAL_PAGES 12

static struct journal journal;
static uint64_t journal_words[JOURNAL_PAGES * JOURNAL_PAGE_WORDS];

/* Returns: the state as it was saved first. */
static inline struct bytes given_journal(const char *yaml)
{
	given_saved(yaml);
	const struct bytes bytes = save();
	ps_journal_begin(&journal, fixture.engine, memset(journal_words, 0, sizeof(journal_words)),
	                 sizeof(journal_words));
	fixture.now_ns += MS;
	return bytes;
}

/* Frees the bytes. */
static inline void crash_and_start_from(struct bytes bytes, const char *yaml)
{
	struct saved_state saved;
	assert_int_equal(start_from(bytes, yaml, fixture_unix(NULL)), 0);
	assert_null(ps_state_parse((struct penstock_text){ bytes.at, bytes.length }, &saved));
	assert_int_equal(ps_journal_replay(fixture.engine, &saved, NULL, journal_words, LENGTH_OF(journal_words)), 0);
	free(bytes.at);
}

#endif
