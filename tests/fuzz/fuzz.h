/* What the fuzzers share. Each defines the first two functions. */
#ifndef PENSTOCK_TESTS_FUZZ_H
#define PENSTOCK_TESTS_FUZZ_H

#include <stdlib.h>

#include "penstock/rules.h"
#include "util/buffer.h"

/* Once, before the first input. */
void fuzz_start(void);
void fuzz(struct penstock_text input);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *what);

/* Prints both if they differ. */
#define REQUIRE_SAME(a, b) fuzz_compare(__FILE__, __LINE__, a, b)
void fuzz_compare(const char *file, int line, struct penstock_text a, struct penstock_text b);

static inline struct penstock_text fuzz_text(struct penstock_text span)
{
	return span;
}

static inline struct penstock_text fuzz_span(struct penstock_text text)
{
	return text;
}

/* In memory of just that size, so that ASan sees a read past the end. The caller frees it. */
char *fuzz_copy(struct penstock_text bytes);

/* Returns: the next `count` bytes as a number, with zeros past the end. */
uint64_t fuzz_take(struct penstock_text *rest, size_t count);

/* Returns: the next `length` bytes, or as many as there are. */
struct penstock_text fuzz_take_bytes(struct penstock_text *rest, size_t length);

/* Between the parts of an input. */
#define FUZZ_SEPARATOR TEXT("\n====\n")

/* Like text_cut, with a longer separator. */
struct penstock_text fuzz_cut(struct penstock_text *rest, struct penstock_text separator);

/* A number below `bound`. The sequence depends only on the input. */
size_t fuzz_random(size_t bound);

/* A path that holds these bytes until the next call with that slot, which is 0 or 1. */
const char *fuzz_file(size_t slot, struct penstock_text bytes);

/* Whether it has neither a mark at its start nor a CR. */
bool fuzz_is_plain(struct penstock_text text);
/* With a BOM and CRLF, in `out`. */
struct penstock_text fuzz_as_windows_saves(struct penstock_text text, struct buffer *out);

/* A request target as the rules see it, in `out`: its resolved path, a ? and its query. */
struct penstock_text fuzz_resolved(struct penstock_text target, struct buffer *out);

/* Call a command of the program. Returns: its exit status; `output` gets its stdout. */
int fuzz_command(int (*command)(int, char **), const char *const *arguments, struct buffer *output);

struct penstock_rules *fuzz_rules(const char *yaml);

/* It stands at FUZZ_START_NS before each input, and moves only with fuzz_now_ns. */
#define FUZZ_START_S 1800000000
#define FUZZ_START_NS (FUZZ_START_S * PENSTOCK_SECOND)
extern int64_t fuzz_now_ns;
extern const struct penstock_clock fuzz_clock;

struct decider {
	struct penstock_engine *engine;
	struct penstock_caller *caller;
};

/* On that clock, with a fixed secret. */
struct decider decider_open(struct penstock_rules *rules);
void decider_close(struct decider decider);

/* Append all that an answer says. */
void fuzz_describe(const struct penstock_answer *answer, struct buffer *out);

#endif
