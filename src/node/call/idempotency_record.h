/* What is stored under an idempotency key: that a call has claimed it, or that call's answer. */
#pragma once

#include "node/call/completion.h"

#define IDEMPOTENCY_RECORD_BYTES 80
#define IDEMPOTENCY_RECORD_WORDS 14

struct idempotency_record {
	bool is_answered;
	uint8_t verdict, decimals;
	uint32_t rule_index;
	uint64_t request_hash;
	uint64_t rule_hash; /* of the rule's name. A claim has a nonce here, which tells it from other claims */
	int64_t due_unix_ns, wait_ns, retry_after_ns;
	uint64_t remaining;
	struct call_receipt receipt;
};

/* As bytes, for Redis, and as words, for the state file. Both orders are stored formats. The readers return false for
 * what is not a valid record. */
void ps_idempotency_record_encode(const struct idempotency_record *record, char bytes[IDEMPOTENCY_RECORD_BYTES]);
bool ps_idempotency_record_decode(struct penstock_text bytes, struct idempotency_record *record);
void ps_idempotency_record_write(const struct idempotency_record *record, uint64_t words[IDEMPOTENCY_RECORD_WORDS]);
bool ps_idempotency_record_read(const uint64_t words[IDEMPOTENCY_RECORD_WORDS], struct idempotency_record *record);
