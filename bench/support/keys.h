/* Seeded streams of keys. Drawing a key and writing it take tens of nanoseconds, so do both outside the timed code. */
#ifndef BENCH_KEYS_H
#define BENCH_KEYS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	SHORT_KEY_BYTES = 16,
	LONG_KEY_BYTES = 128
};

enum key_pattern {
	KEYS_UNIFORM,
	KEYS_ZIPF, /* the nth key's share is log(1 + 1/n), which is close to 1/n */
	KEYS_EVER_NEW,
};

/* Ids from `first` to `first + count - 1`, or for ever-new keys from `first` upwards. `state` starts as the seed. */
struct key_stream {
	enum key_pattern pattern;
	uint64_t first, count, state;
};

/* Returns: whether name is "uniform", "zipf" or "new". */
bool key_pattern_named(const char *name, enum key_pattern *pattern);

uint64_t key_stream_next(struct key_stream *stream);

/* Write "user-000...ID" as exactly `length` bytes, with no terminator. The length is at least SHORT_KEY_BYTES. */
void key_write(uint64_t id, char *text, size_t length);

#endif
