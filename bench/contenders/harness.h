/* A contender (a program under measurement) in C is harness.c linked with a set of calls to measure. turns.py describes
 * how it is run. */
#ifndef BENCH_HARNESS_H
#define BENCH_HARNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BATCH 32

struct setup {
	const char *algorithm;
	uint64_t count;
	int64_t period_ns;
	uint64_t keys;
	size_t key_bytes; /* 0 for no key, and 8 for an integer */
};

struct call {
	const char *name;
	void (*open)(const struct setup *setup);
	/* Decide `count` keys that lie one after another. Returns: how many were admitted. */
	size_t (*repeat)(const char *keys, size_t key_bytes, size_t count);
	size_t stride; /* the decisions in one call */
};

/* Each contender defines these two. Each list of calls ends with a zeroed call, and call_lists ends with NULL. */
extern const struct call *const call_lists[];
void forget_keys(void);

void require(bool condition, const char *problem);
void write_key(uint64_t id, char *key, size_t key_bytes);

/* Defines repeat_ONE, a loop that calls ONE(key, key_bytes) directly, so that the time of a decision does not include a
 * call through a pointer. */
#define REPEAT(one, stride)                                                                                            \
	static size_t repeat_##one(const char *keys, size_t key_bytes, size_t count)                                   \
	{                                                                                                              \
		size_t admitted = 0;                                                                                   \
		for (size_t index = 0; index < count; index += (stride))                                               \
			admitted += one(keys + index * key_bytes, key_bytes);                                          \
		return admitted;                                                                                       \
	}

#define UNUSED __attribute__((unused))

#endif
