/* One call's work, apart from any server: the steps of lua/limits.lua, taken with the core's algorithms. */
#pragma once

#include "redis/format/operation.h"

/* A key's and an ask's index are one byte each. */
#define PROGRAM_KEYS_MAX 128
#define PROGRAM_ASKS_MAX 255

struct step {
	unsigned char key, ask;
	unsigned char times; /* how many equal requests there are; 0 joins the step to the next, in one request */
};

/* It refers to the bytes that it was read from. */
struct program {
	const struct step *steps;
	size_t step_count;
	struct unpacked_ask asks[PROGRAM_ASKS_MAX];
};

struct program_key {
	const void *value;
	size_t length; /* 0 for a new key */
	bool changed;  /* `stored` is to be written, or if it does not exist, to be forgotten */
	struct stored stored;
	enum {
		KEY_UNREAD,
		KEY_READ,
		KEY_FOREIGN
	} reading;
};

/* The bytes may be anything. Returns: NULL, or a static phrase that says what is wrong with them. */
const char *ps_program_read(struct program *program, const void *bytes, size_t length, size_t key_count);

/* The bytes that `state` needs for a value of this length. A multiple of 16. */
size_t ps_program_state_bytes(size_t length);

void ps_program_key_init(struct program_key *key, const void *value, size_t length, void *state);

/* The values may be anything: one that cannot be read is left alone, and admits nothing.
 * Returns: how many requests were admitted. */
size_t ps_program_run(const struct program *program, struct program_key *keys, int64_t now_ns);
