/* The order of the words is part of the state file's format. */
#include "node/call/idempotency_record.h"

#include "rules/value/quantity.h"

bool ps_idempotency_record_read(const uint64_t words[IDEMPOTENCY_RECORD_WORDS], struct idempotency_record *memo)
{
	*memo = (struct idempotency_record){ .version = IDEMPOTENCY_RECORD_VERSION,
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
		                             .receipt = { words[10], words[11], (uint32_t)words[12],
		                                          (uint32_t)words[13] } };
	return words[1] < PENSTOCK_UNAVAILABLE && words[2] <= DECIMALS_MAX && words[6] <= SAVED_TIME_MAX &&
	       memo->wait_ns >= 0 && memo->retry_after_ns >= 0;
}

void ps_idempotency_record_write(const struct idempotency_record *memo, uint64_t words[IDEMPOTENCY_RECORD_WORDS])
{
	words[0] = memo->is_answered;
	words[1] = memo->verdict;
	words[2] = memo->decimals;
	words[3] = memo->rule_index;
	words[4] = memo->request_hash;
	words[5] = memo->rule_hash;
	words[6] = (uint64_t)later(memo->due_unix_ns, 0);
	words[7] = (uint64_t)memo->wait_ns;
	words[8] = (uint64_t)memo->retry_after_ns;
	words[9] = memo->remaining;
	words[10] = memo->receipt.worker;
	words[11] = memo->receipt.nonce;
	words[12] = memo->receipt.slot;
	words[13] = memo->receipt.expires_unix_s;
}
