/* What is stored under an idempotency key: that a request has claimed it, or that request's answer. The bytes are the
 * same in Redis and in the state file. */
#pragma once

#include "redis/store/settlement.h"
#include "util/buffer.h"

/* A record's first bytes tell it from every other. */
#define RECORD_ID_BYTES 16

/* The first release wrote records of a fixed size, as bytes in Redis and as words in the state file. All of such a
 * record serves as its answer. */
#define FIRST_RECORD_VERSION 1
#define FIRST_RECORD_BYTES 80
#define FIRST_RECORD_WORDS 14

struct idempotency_record {
	int64_t answered_unix_us; /* 0 for a claim */
	uint64_t nonce;
	uint64_t request_hash;
	struct receipt_id receipt; /* the record holds only until this is refunded. The issuer is 0 if there is none */
	struct penstock_text answer;
};

void ps_idempotency_record_write(const struct idempotency_record *record, struct buffer *out);
/* The answer points into the bytes. Returns: false if they are not a record. */
bool ps_idempotency_record_read(struct penstock_text bytes, struct idempotency_record *record);

void ps_idempotency_record_from_words(const uint64_t words[FIRST_RECORD_WORDS], char bytes[FIRST_RECORD_BYTES]);
