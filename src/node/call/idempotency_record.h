/* What is known of an idempotency key: that a call has claimed it, or that call's answer. */
#pragma once

#include "core/algorithm/limit.h"
#include "node/call/call.h"

#define IDEMPOTENCY_RECORD_VERSION 1
#define IDEMPOTENCY_RECORD_WORDS 14
#define SAVED_TIME_MAX ((uint64_t)(PENSTOCK_TIME_MAX + DRAIN_MAX_NS))

/* As it is stored, on a shelf or in Redis. */
struct idempotency_record {
	uint8_t version;
	bool is_answered;
	uint8_t verdict, decimals;
	uint32_t rule_index;
	uint64_t request_hash;
	uint64_t rule_hash; /* of its name; in a claim, a nonce */
	int64_t due_unix_ns, wait_ns, retry_after_ns;
	uint64_t remaining;
	struct call_receipt receipt;
};

/* A record on the shelf of answers. */
struct idempotency_entry {
	int64_t expires_ns;
	struct idempotency_record memo;
};

/* For the state file. Returns: false for words that no memo has. */
bool ps_idempotency_record_read(const uint64_t words[IDEMPOTENCY_RECORD_WORDS], struct idempotency_record *memo);
void ps_idempotency_record_write(const struct idempotency_record *memo, uint64_t words[IDEMPOTENCY_RECORD_WORDS]);
