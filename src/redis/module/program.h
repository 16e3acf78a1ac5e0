/* Runs the program of one call, as lua/limits.lua does, but with the core's algorithms. It needs no server, so tests
 * and a fuzzer can run it too. */
#pragma once

#include "redis/format/operation.h"

/* The index of a key, and that of an operation, is one byte. */
#define PROGRAM_KEYS_MAX 128
#define PROGRAM_OPS_MAX 255

/* It refers to the bytes that it was read from. */
struct program {
	const struct program_step *steps;
	size_t step_count;
	size_t new_records; /* the most that it can add to one sliding window */
	struct unpacked_op ops[PROGRAM_OPS_MAX];
};

struct program_key {
	const void *value;
	size_t length; /* 0 for a new key */
	size_t new_records;
	bool changed; /* `stored` is to be written, or if it does not exist, to be forgotten */
	struct stored_value stored;
	enum {
		KEY_UNREAD,
		KEY_READ,
		KEY_FOREIGN
	} reading;
};

/* The bytes may be anything. Returns: NULL, or a static phrase that says what is wrong with them. */
const char *ps_program_read(struct program *program, const void *bytes, size_t length, size_t key_count);

/* The bytes that `state` needs for a value of this length. A multiple of 16. */
size_t ps_program_state_bytes(const struct program *program, size_t length);

/* The most bytes that a value of this length can have afterwards. */
static inline size_t program_value_bytes(const struct program *program, size_t length)
{
	return length + VALUE_GROWTH_MAX + (program->new_records - 1) * VALUE_RECORD_BYTES;
}

void ps_program_key_init(const struct program *program, struct program_key *key, const void *value, size_t length,
                         void *state);

/* The values may be anything: one that cannot be read is left alone, and admits nothing.
 * Returns: how many requests were admitted. */
size_t ps_program_run(const struct program *program, struct program_key *keys, int64_t now_ns);
