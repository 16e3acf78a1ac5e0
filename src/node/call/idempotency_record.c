#include "node/call/idempotency_record.h"

#include "core/algorithm/limit.h"
#include "rules/value/quantity.h"

#define RECORD_VERSION 1

/* In Redis, a version byte is followed by the same words, each cut to this many bytes. */
static const uint8_t word_bytes[IDEMPOTENCY_RECORD_WORDS] = { 1, 1, 1, 4, 8, 8, 8, 8, 8, 8, 8, 8, 4, 4 };

void ps_idempotency_record_write(const struct idempotency_record *record, uint64_t words[IDEMPOTENCY_RECORD_WORDS])
{
	words[0] = record->is_answered;
	words[1] = record->verdict;
	words[2] = record->decimals;
	words[3] = record->rule_index;
	words[4] = record->request_hash;
	words[5] = record->rule_hash;
	words[6] = (uint64_t)later(record->due_unix_ns, 0);
	words[7] = (uint64_t)record->wait_ns;
	words[8] = (uint64_t)record->retry_after_ns;
	words[9] = record->remaining;
	words[10] = record->receipt.worker;
	words[11] = record->receipt.nonce;
	words[12] = record->receipt.slot;
	words[13] = record->receipt.expires_unix_s;
}

bool ps_idempotency_record_read(const uint64_t words[IDEMPOTENCY_RECORD_WORDS], struct idempotency_record *record)
{
	*record = (struct idempotency_record){
		.is_answered = words[0],
		.verdict = (uint8_t)words[1],
		.decimals = (uint8_t)words[2],
		.rule_index = (uint32_t)words[3],
		.request_hash = words[4],
		.rule_hash = words[5],
		.due_unix_ns = (int64_t)words[6],
		.wait_ns = (int64_t)words[7],
		.retry_after_ns = (int64_t)words[8],
		.remaining = words[9],
		.receipt = { words[10], words[11], (uint32_t)words[12], (uint32_t)words[13] },
	};
	return words[1] < PENSTOCK_UNAVAILABLE && words[2] <= DECIMALS_MAX &&
	       words[6] <= (uint64_t)(PENSTOCK_TIME_MAX + DRAIN_MAX_NS) && record->wait_ns >= 0 &&
	       record->retry_after_ns >= 0;
}

void ps_idempotency_record_encode(const struct idempotency_record *record, char bytes[IDEMPOTENCY_RECORD_BYTES])
{
	uint64_t words[IDEMPOTENCY_RECORD_WORDS];
	ps_idempotency_record_write(record, words);
	char *at = wire_put(bytes, RECORD_VERSION, 1);
	for (size_t i = 0; i < IDEMPOTENCY_RECORD_WORDS; i++)
		at = wire_put(at, words[i], word_bytes[i]);
}

bool ps_idempotency_record_decode(struct penstock_text bytes, struct idempotency_record *record)
{
	struct wire_reader wire = { bytes, false };
	if (bytes.length != IDEMPOTENCY_RECORD_BYTES || wire_take(&wire, 1) != RECORD_VERSION)
		return false;
	uint64_t words[IDEMPOTENCY_RECORD_WORDS];
	for (size_t i = 0; i < IDEMPOTENCY_RECORD_WORDS; i++)
		words[i] = wire_take(&wire, word_bytes[i]);
	return ps_idempotency_record_read(words, record);
}
