#include "fuzz.h"

#include <getopt.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rules/value/uri.h"

int64_t fuzz_now_ns = FUZZ_START_NS;
static uint64_t random_state;

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	static bool started;
	if (!started)
		fuzz_start();
	started = true;
	fuzz_now_ns = FUZZ_START_NS;
	random_state = 0;
	for (size_t i = 0; i < length; i++)
		random_state = random_state * 31 + bytes[i];
	fuzz((struct penstock_text){ (const char *)bytes, length });
	return 0;
}

void fuzz_fail(const char *file, int line, const char *what)
{
	fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
	abort();
}

void fuzz_compare(const char *file, int line, struct penstock_text a, struct penstock_text b)
{
	if (text_equal(a, b))
		return;
	struct buffer both = { 0 };
	ps_buffer_append_escaped(&both, a);
	buffer_append(&both, TEXT("\nis not the same as\n"));
	ps_buffer_append_escaped(&both, b);
	buffer_append(&both, TEXT("\0"));
	fuzz_fail(file, line, both.bytes);
}

char *fuzz_copy(struct penstock_text bytes)
{
	char *copy = malloc(bytes.length ? bytes.length : 1);
	REQUIRE(copy);
	return bytes.length ? memcpy(copy, bytes.bytes, bytes.length) : copy;
}

struct penstock_text fuzz_take_bytes(struct penstock_text *rest, size_t length)
{
	const struct penstock_text taken = { rest->bytes, length < rest->length ? length : rest->length };
	*rest = text_from(*rest, taken.length);
	return taken;
}

uint64_t fuzz_take(struct penstock_text *rest, size_t count)
{
	const struct penstock_text bytes = fuzz_take_bytes(rest, count);
	uint64_t number = 0;
	for (size_t i = bytes.length; i--;)
		number = number << 8 | (unsigned char)bytes.bytes[i];
	return number;
}

struct penstock_text fuzz_cut(struct penstock_text *rest, struct penstock_text separator)
{
	const char *found = memmem(rest->bytes, rest->length, separator.bytes, separator.length);
	const struct penstock_text first = fuzz_take_bytes(rest, found ? (size_t)(found - rest->bytes) : rest->length);
	fuzz_take_bytes(rest, separator.length);
	return first;
}

size_t fuzz_random(size_t bound)
{
	random_state = random_state * 6364136223846793005u + 1442695040888963407u;
	return (size_t)(random_state >> 33) % bound;
}

const char *fuzz_file(size_t slot, struct penstock_text bytes)
{
	static int files[2];
	static char paths[2][32];
	if (!files[slot]) {
		files[slot] = memfd_create("input", MFD_CLOEXEC);
		snprintf(paths[slot], sizeof(paths[slot]), "/proc/self/fd/%d", files[slot]);
	}
	REQUIRE(pwrite(files[slot], bytes.bytes, bytes.length, 0) == (ssize_t)bytes.length);
	REQUIRE(!ftruncate(files[slot], (off_t)bytes.length));
	return paths[slot];
}

bool fuzz_is_plain(struct penstock_text text)
{
	return text.length && *text.bytes >= ' ' && *text.bytes <= '~' && !memchr(text.bytes, '\r', text.length);
}

struct penstock_text fuzz_as_windows_saves(struct penstock_text text, struct buffer *out)
{
	buffer_clear(out);
	buffer_append(out, TEXT("\xef\xbb\xbf"));
	for (size_t i = 0; i < text.length; i++)
		buffer_append(out, text.bytes[i] == '\n' ? TEXT("\r\n") : (struct penstock_text){ text.bytes + i, 1 });
	return buffer_text(out);
}

struct penstock_text fuzz_resolved(struct penstock_text target, struct buffer *out)
{
	struct penstock_text path, query;
	ps_split_target(fuzz_text(target), &path, &query);
	buffer_clear(out);
	REQUIRE(buffer_reserve(out, path.length + 1));
	out->length = ps_path_resolve(path, true, out->bytes);
	buffer_append(out, TEXT("?"));
	buffer_append(out, fuzz_span(query));
	return buffer_text(out);
}

int fuzz_command(int (*command)(int, char **), const char *const *arguments, struct buffer *output)
{
	char *argv[16] = { 0 }, *printed;
	int argc = 0;
	for (; arguments[argc]; argc++)
		argv[argc] = (char *)arguments[argc];
	size_t length;
	FILE *real = stdout;
	stdout = open_memstream(&printed, &length);
	optind = 0;
	const int status = command(argc, argv);
	fclose(stdout);
	stdout = real;
	buffer_clear(output);
	buffer_append(output, (struct penstock_text){ printed, length });
	free(printed);
	return status;
}

struct penstock_rules *fuzz_rules(const char *yaml)
{
	struct penstock_rules *rules;
	struct penstock_error error;
	if (penstock_rules_parse(penstock_text(yaml), "rules.yaml", &rules, &error))
		fuzz_fail(__FILE__, __LINE__, error.message);
	return rules;
}

static int64_t read_clock(void *context)
{
	(void)context;
	return fuzz_now_ns;
}

const struct penstock_clock fuzz_clock = { .monotonic_ns = read_clock, .unix_ns = read_clock };

struct decider decider_open(struct penstock_rules *rules)
{
	static const unsigned char secret[PENSTOCK_SECRET_SIZE] = { 1 };
	const struct penstock_engine_options options = { .secret = secret, .clock = &fuzz_clock, .local = true };
	struct decider decider;
	REQUIRE(!penstock_engine_new(rules, &options, &decider.engine));
	REQUIRE(!penstock_caller_new(decider.engine, NULL, &decider.caller));
	return decider;
}

void decider_close(struct decider decider)
{
	penstock_caller_free(decider.caller);
	penstock_engine_free(decider.engine);
}

void fuzz_describe(const struct penstock_answer *answer, struct buffer *out)
{
	char text[512];
	snprintf(text, sizeof(text), "%d %d", answer->status, answer->verdict);
	buffer_append(out, penstock_text(text));
	for (size_t i = 0; i < answer->outcome_count; i++) {
		buffer_append(out, TEXT(" "));
		buffer_append(out, penstock_text(answer->outcomes[i].rule->name));
		buffer_append(out, TEXT("="));
		buffer_append(out, (struct penstock_text){ text, penstock_outcome_key(answer, i, text, sizeof(text)) });
		buffer_append(out, TEXT(":"));
		ps_buffer_append_decimal(out, answer->outcomes[i].decision.remaining);
	}
	buffer_append(out, TEXT("\n"));
}
