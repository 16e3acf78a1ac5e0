/* A state file without its checksum, which is added here so that the code behind it is reached. One that loads must
 * decide, and what is then saved must load again and give the same answers, also to repeated calls and to callers' own
 * limits. After a separator come operators' overrides, which the file holds as its metadata, and after another the
 * records of a journal, which are sealed here too. */
#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <unistd.h>

#include "node/overrides/override_set.h"
#include "redis/fleet/copies.h"
#include "rules/persist/journal.h"
#include "served.h"

#define RULE_COUNT 6

static const char RULES[] =
        "memory: 4MiB\n"
        "resp: {listen: '127.0.0.1:1', memory: 1MiB}\n"
        "rules:\n"
        "- {name: a, key: k, match: {r: 0}, algorithm: token-bucket, rate: 5/s, overrides: {1: 2/h}}\n"
        "- {name: b, match: {r: 1}, algorithm: leaky-bucket, rate: 5/3s, warmup: 1min}\n"
        "- {name: c, match: {r: 2}, algorithm: sliding-window, rate: 2/s, block_for: 1min}\n"
        "- {name: d, match: {r: 3}, algorithm: fixed-window, rate: 5/day, decimals: 2,\n"
        "   timezone: Asia/Shanghai}\n"
        "- {name: e, match: {r: 4}, algorithm: sliding-window, rate: 50/min,\n"
        "   ramp: {from: 10/min, start: 2027-01-15T07:59:00Z, over: 1h}}\n"
        "- {name: f, match: {r: 5}, algorithm: token-bucket, rate: 1/s,\n"
        "   on_refuse: {waiting_room: true}}\n";

static const char SERVICE_CALLS[] = "CL.THROTTLE a 4 1 3600\r\nCL.THROTTLE b 9 7 3 2\r\nCL.THROTTLE a 2 5 60\r\n"
                                    "PENSTOCK.CHECK ID x 1 r 0 k 1\r\nPENSTOCK.CHECK ID y 0.5 r 3\r\n";

static struct penstock_rules *rules;
static struct key_policy key_policy;

/* What the next worker starts from, and what it then has. */
static struct {
	struct penstock_text file, journal;
	struct penstock_engine *engine;
	struct state_extension *extension;
} start;

void fuzz_start(void)
{
	rules = fuzz_rules(RULES);
	REQUIRE(ps_key_policy_read(&key_policy, NULL));
	served_start(RULES);
}

static int replay_journal(const struct saved_state *state)
{
	uint64_t page[JOURNAL_PAGE_WORDS] = { (uint64_t)state->saved_at.monotonic_ns };
	memcpy(page + 1, start.journal.bytes, least(start.journal.length, sizeof(page) - sizeof(*page)));
	for (size_t at = 1, count; at < JOURNAL_PAGE_WORDS && page[at]; at += count) {
		count = JOURNAL_FIXED_WORDS + (page[at] & 0xff);
		if (at + count <= JOURNAL_PAGE_WORDS)
			page[at] = journal_head(ps_journal_salt(start.engine), (int64_t)*page, (uint32_t)page[at],
			                        page + at + 1, count - 1);
	}
	return ps_journal_replay(start.engine, state, start.extension, page, JOURNAL_PAGE_WORDS);
}

static bool export_copy(void *words, struct copy *copy)
{
	return ps_copy_export(copy, words).word_count;
}

/* A copy of a hard cap's key that loads can be saved again. */
static int import_copy(struct state_extension *extension, const struct saved_key *saved, size_t list_length)
{
	static struct copies copies;
	static uint64_t words[SAVED_WORDS_MAX];
	(void)extension, (void)list_length;
	ps_copies_init(memset(&copies, 0, sizeof copies), &(struct key_secret){ 0 });
	const int status = ps_copies_import(&copies, saved, 0);
	for (unsigned shard = 0; shard < SHARDS; shard++)
		ps_copies_walk(&copies, shard, &(uint64_t){ 0 }, export_copy, words);
	ps_copies_destroy(&copies);
	return status;
}

static bool load(struct penstock_engine *engine, struct call_shared *shared)
{
	struct saved_state state;
	if (ps_state_parse(fuzz_text(start.file), &state))
		return false;
	start.engine = engine;
	static struct state_extension store = { .import = import_copy, .is_store = true };
	store.next = ps_call_shared_state(shared);
	start.extension = &store;
	int status = ps_state_load(engine, &state, start.extension);
	if (!status && start.journal.length)
		status = replay_journal(&state);
	REQUIRE(!status || status == -EINVAL || status == -ENOSPC);
	return !status;
}

static void ask_each_rule(struct penstock_engine *engine, struct buffer *answers)
{
	struct penstock_caller *caller;
	REQUIRE(!penstock_caller_new(engine, NULL, &caller));
	for (size_t i = 0; i < RULE_COUNT * (size_t)3; i++) {
		const struct penstock_attribute attributes[] = { { penstock_text("r"), { &"012345"[i / 3], 1 } },
			                                         { penstock_text("k"), { &"01"[i % 2], 1 } } };
		const struct penstock_answer answer =
		        penstock_decide(caller, &(struct penstock_request){ attributes, 2, .queues = true });
		REQUIRE(!answer.status && answer.wait_ns >= 0 && answer.retry_after_ns >= 0);
		fuzz_describe(&answer, answers);
	}
	penstock_caller_free(caller);
}

static void ask_everything(struct far_end *client, struct buffer *answers)
{
	buffer_clear(answers);
	ask_each_rule(start.engine, answers);
	buffer_clear(&client->heard);
	far_end_send(client, penstock_text(SERVICE_CALLS), false, served_settle);
	buffer_append(answers, buffer_text(&client->heard));
}

static void stop(struct far_end *client)
{
	far_end_hang_up(client, UV_EOF);
	served_settle();
	served_close();
}

/* The caller frees it. */
static struct penstock_text save(void)
{
	const char *path = fuzz_file(0, TEXT(""));
	const int file = open(path, O_WRONLY | O_CLOEXEC);
	char *bytes;
	size_t length;
	REQUIRE(!ps_state_save(start.engine, penstock_text(""), start.extension, file));
	REQUIRE(!ps_read_file(path, (size_t)lseek(file, 0, SEEK_CUR), &bytes, &length) && !close(file));
	return (struct penstock_text){ bytes, length };
}

static void follow_overrides(struct penstock_text metadata, struct buffer *answers)
{
	const int64_t now_ms = fuzz_now_ns / PENSTOCK_MILLISECOND;
	struct override_set overrides;
	ps_overrides_init(&overrides);
	if (metadata.length && ps_overrides_parse(&overrides, fuzz_text(metadata))) {
		ps_overrides_expire(&overrides, now_ms);
		struct penstock_rules *derived = ps_overrides_derive(&overrides, &key_policy, rules, now_ms);
		struct penstock_engine *engine;
		if (!penstock_engine_new(derived, &(struct penstock_engine_options){ .follows = start.engine },
		                         &engine)) {
			REQUIRE(!penstock_engine_take_over(engine));
			ps_overrides_commit(&overrides, &key_policy, engine, now_ms, &ps_process_logger);
			ask_each_rule(engine, answers);
			penstock_engine_free(engine);
		}
		penstock_rules_free(derived);
	}
	ps_overrides_free(&overrides);
}

void fuzz(struct penstock_text input)
{
	static struct buffer answers, after_restart;
	const struct penstock_text file = fuzz_cut(&input, FUZZ_SEPARATOR), metadata = fuzz_cut(&input, FUZZ_SEPARATOR);
	const size_t length = file.length + STATE_CHECKSUM_BYTES;
	unsigned char *sealed = malloc(length);
	memcpy(sealed, file.bytes, file.length);
	crypto_generichash(sealed + file.length, STATE_CHECKSUM_BYTES, sealed, file.length, NULL, 0);
	start.file = (struct penstock_text){ (char *)sealed, length };
	start.journal = input;
	struct far_end *client = served_resume(ENDPOINT_RESP, load);
	free(sealed);
	if (!client)
		return;
	ask_everything(client, &answers);
	/* A repeat of a call that was saved unanswered waits, and would hold up the connection. */
	far_end_hang_up(client, UV_EOF);
	served_settle();
	client = served_connect(ENDPOINT_RESP);
	fuzz_now_ns += (int64_t)fuzz_random(3) * 300 * PENSTOCK_MILLISECOND;
	start.file = save();
	start.journal = TEXT("");
	ask_everything(client, &answers);
	stop(client);

	REQUIRE((client = served_resume(ENDPOINT_RESP, load)));
	free((char *)start.file.bytes);
	ask_everything(client, &after_restart);
	REQUIRE_SAME(buffer_text(&answers), buffer_text(&after_restart));
	follow_overrides(metadata, &answers);
	stop(client);
}
