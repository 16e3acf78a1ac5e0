/* What is known of an idempotency key: that a call has claimed it, or that call's answer. */
#pragma once

#include "core/limit.h"
#include "server/service/call.h"

#define MEMO_VERSION 1
#define MEMO_WORDS 14
#define SAVED_TIME_MAX ((uint64_t)(PENSTOCK_TIME_MAX + DRAIN_MAX_NS))

/* As it is stored, on a shelf or in Redis. */
struct memo {
	uint8_t version;
	bool is_answered;
	uint8_t verdict, decimals;
	uint32_t rule_index;
	uint64_t request_hash;
	uint64_t rule_hash; /* of its name; in a claim, a nonce */
	int64_t due_unix_ns, wait_ns, retry_after_ns;
	uint64_t remaining;
	struct receipt receipt;
};

/* A record on the shelf of answers. */
struct kept_answer {
	int64_t expires_ns;
	struct memo memo;
};

/* For the state file. Returns: false for words that no memo has. */
bool memo_read(const uint64_t words[MEMO_WORDS], struct memo *memo);
void memo_write(const struct memo *memo, uint64_t words[MEMO_WORDS]);
